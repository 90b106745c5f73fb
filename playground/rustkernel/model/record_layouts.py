"""The layouts of the two global variables through which a SIMT kernel reports to the host.

The compilers generate the PTX that writes them. panic_record.py and print_log.py read them.
"""

from collections.abc import Callable

Peek = Callable[[int, int], bytes | None]
"""Reads a number of bytes at a device address. Returns None if the host cannot reach them."""

PANIC_SYMBOL = "__rustkernel_panic"
"""The panic record. The first thread that panics claims the record, and later ones only exit.

| Offset | Contents                                                                                   |
|--------|--------------------------------------------------------------------------------------------|
| 0      | u32: 1 + the panic's index in `Artifact.sites`, or 0 while no thread has panicked          |
| 4      | u32: the number of items in the message. 8 unused bytes follow                             |
| 16     | 4 × u32: the thread's x, y and z, and padding                                              |
| 32     | 4 × u32: the block's x, y and z, and padding                                               |
| 48     | 2 × u64: the values that replace `<a>` and `<b>` in the site's text                        |
| 64     | The items of the message. Each is two u64 values, then a u32 index into `Artifact.sites`   |
"""
PANIC_HEADER_BYTES = 64
PANIC_ITEM_BYTES = 32
PANIC_MAX_ITEMS = 512
"""The last slot takes every item that does not fit, so the host never reads that slot."""
PANIC_BYTES = PANIC_HEADER_BYTES + PANIC_MAX_ITEMS * PANIC_ITEM_BYTES

PRINT_SYMBOL = "__rustkernel_printed"
"""The print log, which has a header and then one record for each call of `gpu_printf!` or `dbg!`.

The header is two u64 values: the bytes of records that threads have reserved, and the number of calls.
A record is the address of the format string and the size of the arguments, as two u64 values, and then the arguments,
padded to a multiple of 8 bytes.

For a message in Rust's own format, one of the two tags below stands in for the format string. The arguments are then
the x, y and z of the block and of the thread, as six u32 values, and the items of the message. Each is two u64 values
and the address of its kind, which is a C string.
"""
PRINT_HEADER_BYTES = 16
PRINT_CAPACITY_BYTES = 1 << 18
"""The space for records, after the header."""
PRINT_BYTES = PRINT_HEADER_BYTES + PRINT_CAPACITY_BYTES
PRINT_MESSAGE_TAG = 1
PRINT_DBG_TAG = 2
PRINT_ITEM_BYTES = 24
PRINT_MAX_ITEMS = 1024
"""The most items of one message that are saved."""

MAX_ELEMENTS_SHOWN = 100
"""The most elements of one array or slice that a message records."""
