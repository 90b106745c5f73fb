"""A PTX module loaded into the simulator: its code, and the variables that outlast a launch."""

import functools
import re
from collections.abc import Sequence

import numpy as np

from rustkernel.errors import Unsupported
from rustkernel.isa import ptx
from rustkernel.model.artifact import Static
from rustkernel.simulator.addresses import FUNCTIONS
from rustkernel.simulator.memory import Memory
from rustkernel.simulator.ptx import literals
from rustkernel.simulator.ptx.flow import Code
from rustkernel.simulator.regions import Array, Region

# `0xFF00(generic(table)+8)` is the second byte of an address.
_ADDRESS = re.compile(r"(?:(0x\w+)\()?(generic\()?([\w$%]+)\)?(?:\+(\d+))?\)?")


class Image:
    """A module's functions and its global and constant variables."""

    def __init__(self, text: str, statics: Sequence[Static] = ()) -> None:
        self.program = ptx.parse(text)
        self._declared = {static.symbol: static for static in statics}
        self.memory = Memory()
        self.statics: dict[str, Region] = {}
        self._codes: dict[str, Code] = {}
        self._is_inspected: dict[str, bool] = {}
        self._ops: dict[str, frozenset[str]] = {}
        # A function's address is only ever called or compared.
        self.callees = {FUNCTIONS + 16 * number: name for number, name in enumerate(self.program.functions)}
        self.addresses = {name: pointer(address) for address, name in self.callees.items()}
        """The address of each function and variable, in its own state space."""
        persistent = [variable for variable in self.program.variables.values() if variable.space != "shared"]
        for variable in persistent:
            static, writable = self.static(variable.name), variable.space != "const"
            region = self.memory.add(static.name, variable.space, variable.size, variable.align, 1, writable, static)
            region.may_be_realigned = functools.partial(self.inspects_address, variable.name)
            self.statics[variable.name], self.addresses[variable.name] = region, pointer(region.address)
        for variable in persistent:
            data = b"".join(self._initial_value(text, variable.type).tobytes() for text in variable.initial)
            self.statics[variable.name].contents[: len(data)] = np.frombuffer(data, np.uint8)

    def static(self, symbol: str) -> Static:
        """Returns what the compiler recorded about a variable, or a record that has only its PTX name."""
        return self._declared.get(symbol) or Static(symbol, symbol)

    def code(self, name: str) -> Code:
        """Returns a function's control flow, which is analysed on first use."""
        if name not in self._codes:
            if name not in self.program.functions:
                raise Unsupported(f"the simulator has no `{name}` function")
            self._codes[name] = Code(self.program.functions[name], self.program.variables)
        return self._codes[name]

    def inspects_address(self, symbol: str) -> bool:
        """Whether any code may do more with a variable's address than add to it and access memory through it."""
        if symbol not in self._is_inspected:
            users = [name for name, function in self.program.functions.items() if symbol in function.mentions]
            initial = " ".join(text for variable in self.program.variables.values() for text in variable.initial)
            self._is_inspected[symbol] = symbol in ptx.names(initial) or any(
                self.code(name).inspects_address(symbol) for name in users
            )
        return self._is_inspected[symbol]

    def ops(self, entry: str) -> frozenset[str]:
        """Returns the opcodes of a kernel and of the functions that it may call."""
        if entry not in self._ops:
            functions = self.program.reachable(entry)
            self._ops[entry] = frozenset(instruction.op for function in functions for instruction in function.body)
        return self._ops[entry]

    def _initial_value(self, text: str, kind: str) -> Array:
        """Evaluates one item of a variable's initialiser, which is a constant or an address."""
        if (value := literals.literal(text, kind)) is not None:
            return value
        match = _ADDRESS.fullmatch(text)
        if not match or match[3] not in self.addresses:
            raise Unsupported(f"the simulator cannot evaluate the initial value `{text}`")
        is_generic = match[2] and match[3] in self.statics
        start = pointer(self.statics[match[3]].base) if is_generic else self.addresses[match[3]]
        address, mask = start + np.uint64(match[4] or 0), int(match[1] or "0xFF", 16)
        return (address >> mask.bit_length() - 8).astype(f"u{ptx.bits(kind) // 8}")


def pointer(address: int) -> Array:
    """Returns an address in the form that a register holds."""
    return np.array([address], np.uint64)
