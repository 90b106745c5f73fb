"""Runs single matrix instructions. The fragment layouts are written element by element, as in the PTX ISA."""

import ml_dtypes
import numpy as np

from wrapping import wrap

DTYPES = {"f16": np.float16, "bf16": ml_dtypes.bfloat16, "tf32": np.float32, "f32": np.float32, "f64": np.float64}
DTYPES |= {
    "e4m3": ml_dtypes.float8_e4m3fn,
    "e5m2": ml_dtypes.float8_e5m2,
    "s32": np.int32,
    "s8": np.int8,
    "u8": np.uint8,
}
SUB_BYTE = {"s4": 4, "u4": 4, "b1": 1}
RANGES = {"s8": (-128, 128), "u8": (0, 256), "s4": (-8, 8), "u4": (0, 16), "b1": (0, 2), "s32": (-(10**6), 10**6)}
SHARED_BYTES = 42 << 10


def bits(kind):
    return SUB_BYTE.get(kind) or 8 * np.dtype(DTYPES[kind]).itemsize


def exact_values(rng, kind, *shape):
    """Whole numbers, which are small enough for every sum of products to be exact in any float type."""
    return rng.integers(*RANGES.get(kind, (-4, 5)), shape).astype(np.float64)


def to_bytes(values, kind):
    """Packs the last axis, with the first element in the lowest bits."""
    if kind not in SUB_BYTE:
        return np.ascontiguousarray(values.astype(DTYPES[kind])).view(np.uint8)
    fields = values.astype(np.int64)[..., None] >> np.arange(SUB_BYTE[kind]) & 1
    return np.packbits(fields.reshape(*values.shape[:-1], -1), -1, bitorder="little")


def a_element(kind, rows, lane, i):
    """The row and the column of A that element `i` of a lane's fragment is."""
    group, thread, size = lane >> 2, lane % 4, bits(kind)
    if size >= 32:
        return group + 8 * (i % 2), thread + 4 * (i // 2)
    run = 32 // size
    if rows == 8:
        return group, thread * run + i
    return group + (8 if i % (2 * run) >= run else 0), thread * run + i % run + (4 * run if i >= 2 * run else 0)


def b_element(kind, lane, i):
    run = max(32 // bits(kind), 1)
    return lane % 4 * run + i % run + i // run * 4 * run, lane >> 2


def c_element(lane, i):
    return (lane >> 2) + (8 if i % 4 >= 2 else 0), lane % 4 * 2 + i % 2 + i // 4 * 8


def coordinates(element, size):
    """An index that takes each lane's fragment from the last axes of some matrices of `size` elements."""
    table = np.array([[element(lane, i) for i in range(size // 32)] for lane in range(32)])
    return ..., *np.moveaxis(table, -1, 0)


class Kernel:
    """The PTX around one instruction. Each operand is an array with a row of bytes for each thread."""

    def __init__(self):
        self.arrays, self.before, self.after = [], [], []

    def fragment(self, rows, register_bits=32):
        """Returns the operand whose registers are loaded from these rows, and are stored there at the end."""
        number, size = len(self.arrays), register_bits // 8
        self.arrays.append(rows.reshape(-1).copy())
        names = [f"%m{number}_{index}" for index in range(rows.shape[-1] // size)]
        self.before.append(f".reg .b{register_bits} {', '.join(names)};")
        self.before.append(f"mad.wide.u32 %a{number}, %index, {rows.shape[-1]}, %a{number};")
        for index, name in enumerate(names):
            self.before.append(f"ld.global.b{register_bits} {name}, [%a{number}+{size * index}];")
            self.after.append(f"st.global.b{register_bits} [%a{number}+{size * index}], {name};")
        return f"{{{', '.join(names)}}}"

    def shared(self, images, threads):
        """Fills `tile`, whose address is in `%tile`, from each block's image, and copies it back at the end."""
        number, size = len(self.arrays), images.shape[-1]
        self.arrays.append(images.reshape(-1).copy())
        self.before += [
            f".shared .align 1024 .b8 tile[{size}]; .reg .b32 %tile, %own; .reg .b64 %low, %high;",
            "mov.u32 %tile, tile; mov.u32 %own, %tid.x;",
            f"mad.wide.u32 %a{number}, %block, {size}, %a{number}; mad.wide.u32 %a{number}, %own, 16, %a{number};",
            "mad.lo.u32 %own, %own, 16, %tile;",
        ]
        self.after.append("bar.sync 0;")
        for at in range(0, size, 16 * threads):
            pair, ours, theirs = "{%low, %high}", f"[%own+{at}]", f"[%a{number}+{at}]"
            self.before.append(f"ld.global.v2.b64 {pair}, {theirs}; st.shared.v2.b64 {ours}, {pair};")
            self.after.append(f"ld.shared.v2.b64 {pair}, {ours}; st.global.v2.b64 {theirs}, {pair};")
        self.before.append("fence.proxy.async; bar.sync 0;")

    def build(self, body):
        return wrap("\n".join([*self.before, body, *self.after]), ["ptr"] * len(self.arrays), "sm_90a")

    def run(self, body, blocks, threads, device):
        """Returns the arrays as the kernel leaves them."""
        self.build(body).on(device)[blocks, threads](*self.arrays)
        return self.arrays


def from_fragments(data, kind, index, shape):
    """Gathers the matrices of `shape` from the bytes of their fragments."""
    matrices = np.zeros(shape)
    matrices[index] = data.view(DTYPES[kind]).reshape(matrices[index].shape)
    return matrices


def mma(name, a, b, c, device):
    """Runs `mma.sync.aligned.{name}` on four warps in two blocks, each with its own matrices."""
    d_kind, a_kind, b_kind, c_kind = (word for word in name.split(".") if word in DTYPES | SUB_BYTE)
    (m, k), kernel, size = a.shape[1:], Kernel(), 64 if a_kind == "f64" else 32
    in_c = coordinates(c_element, m * 8)
    operands = [
        (c * 0, d_kind, in_c),
        (a, a_kind, coordinates(lambda lane, i: a_element(a_kind, m, lane, i), m * k)),
        (b, b_kind, coordinates(lambda lane, i: b_element(b_kind, lane, i), k * 8)),
        (c, c_kind, in_c),
    ]
    fragments = [kernel.fragment(to_bytes(matrix[index], kind), size) for matrix, kind, index in operands]
    result = kernel.run(f"mma.sync.aligned.{name} {', '.join(fragments)};", len(a) // 2, 64, device)[0]
    return from_fragments(result, d_kind, in_c, c.shape)


def place(image, matrix, kind, start, swizzle, is_transposed, base_offset=0):
    """Writes a matrix of (M or N) × K into an image of shared memory, as boxes of a TMA copy. Returns its descriptor.

    Boxes lie apart, so that the two byte offsets differ from each other and from what a dense tile would have.
    """
    width, rows = swizzle or 16, to_bytes(matrix.T if is_transposed else matrix, kind)
    pattern = start // 128 * 128 if base_offset else 0
    across_count, box = -(-rows.shape[1] // width), 8 * width
    across, down = (2 * box, (2 * across_count + 1) * box) if is_transposed or not swizzle else (0, box)
    if is_transposed and swizzle > 32:
        across, down = 2 * box, box
    for row, column in np.ndindex(len(rows), rows.shape[1] // 16):
        address = start + row // 8 * down + column * 16 // width * across + row % 8 * width + column * 16 % width
        address ^= (address - pattern) // 128 % (width // 16) * 16
        image[address : address + 16] = rows[row, column * 16 : column * 16 + 16]
    leading, stride = (down, across) if is_transposed and not swizzle else (across, down)
    mode = {0: 0, 128: 1, 64: 2, 32: 3}[swizzle]
    return start >> 4 | leading >> 4 << 16 | stride >> 4 << 32 | base_offset << 49 | mode << 62


def wgmma(kinds, a, b, c, device, swizzle=128, transposes=(0, 0), in_registers=False, signs=(1, 1), keeps=1, shift=0):
    """Runs one wgmma in each of two blocks. `shift` moves both matrices on by that many bytes."""
    d_kind, a_kind, b_kind = kinds.removeprefix("satfinite.").split(".")[:3]
    (blocks, k, n), kernel = b.shape, Kernel()
    in_c, images = coordinates(c_element, 16 * n), np.zeros((blocks, SHARED_BYTES), np.uint8)
    d = kernel.fragment(to_bytes(c.reshape(-1, 16, n)[in_c], d_kind))
    for image, left, right in zip(images, a, b, strict=True):
        a_descriptor = place(image, left, a_kind, shift, swizzle, transposes[0], shift // 128)
        b_descriptor = place(image, right.T, b_kind, (9 << 10) + shift, swizzle, transposes[1], shift // 128)
    in_a = coordinates(lambda lane, i: a_element(a_kind, 16, lane, i), 16 * k)
    a_operand = kernel.fragment(to_bytes(a.reshape(-1, 16, k)[in_a], a_kind)) if in_registers else "%left"
    kernel.shared(images, 128)
    options = [
        "%keeps",
        *(signs if d_kind != "s32" else ()),
        *(transposes[in_registers:] if bits(a_kind) == 16 else ()),
    ]
    body = f"""
        .reg .b64 %left, %right; .reg .pred %keeps; setp.ne.u32 %keeps, {keeps}, 0;
        cvt.u64.u32 %low, %tile; and.b64 %low, %low, 0x3FFFF; shr.u64 %low, %low, 4;
        add.u64 %left, %low, {a_descriptor:#x}; add.u64 %right, %low, {b_descriptor:#x};
        wgmma.fence.sync.aligned;
        wgmma.mma_async.sync.aligned.m64n{n}k{k}.{kinds} {d}, {a_operand}, %right, {", ".join(map(str, options))};
        wgmma.commit_group.sync.aligned;
        wgmma.wait_group.sync.aligned 0;
    """
    result = kernel.run(body, blocks, 128, device)[0]
    return from_fragments(result, d_kind, in_c, (4 * blocks, 16, n)).reshape(c.shape)
