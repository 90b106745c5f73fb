"""The conversion instructions: `cvt` between any two numeric types, and `cvta` between address spaces."""

import numpy as np

from rustkernel.isa.ptx import bits
from rustkernel.simulator.addresses import WINDOWS
from rustkernel.simulator.ptx import floats, fp8, rounding
from rustkernel.simulator.ptx.forms import Form, Operation, Table, builds, dtype, is_float, join, on_halves
from rustkernel.simulator.regions import Array

TABLE: Table = {}

_TO_INTEGER = ("rni", "rzi", "rmi", "rpi")


@builds(TABLE, "cvta")
def _convert_address(form: Form) -> Operation:
    sign = -1 if form.take("to") else 1
    space = form.need("global", "shared", "shared::cta", "shared::cluster", "local", "const", "param").split("::")[0]
    if space == "global":
        return Operation(form.type, [form.type], lambda address: address)
    shift = np.array([sign * WINDOWS[space] % 2**64], np.uint64).astype(dtype(form.type))
    return Operation(form.type, [form.type], lambda address: address + shift)


@builds(TABLE, "cvt")
def _convert(form: Form) -> Operation:
    if pair := form.take(*(f"{kind}x2" for kind in fp8.VALUES)):
        modifiers = form.instruction.modifiers
        is_source = form.type in modifiers[: modifiers.index(pair)]
        return (_from_fp8 if is_source else _to_fp8)(form, floats.scalar(pair))
    types = ["tf32", *form.types] if form.take("tf32") else form.types
    form.require(len(types) == 2)
    target, source = types
    if is_float(target) or target == "tf32":
        return _to_float(form, target, source)
    return _float_to_integer(form, target, source) if is_float(source) else _between_integers(form, target, source)


def _between_integers(form: Form, target: str, source: str) -> Operation:
    target_dtype = dtype(target)
    if not form.take("sat"):
        return Operation(target, [source], lambda a: a.astype(target_dtype))
    target_range, source_range = np.iinfo(target_dtype), np.iinfo(dtype(source))
    return Operation(
        target,
        [source],
        lambda a: a.clip(max(target_range.min, source_range.min), min(target_range.max, source_range.max)).astype(
            target_dtype
        ),
    )


def _float_to_integer(form: Form, target: str, source: str) -> Operation:
    to_integer, flushes = rounding.TO_INTEGER[form.need(*_TO_INTEGER)[:2]], form.take("ftz")
    form.take("sat")  # A conversion to an integer saturates with or without this modifier.
    target_dtype = dtype(target)
    limits = np.iinfo(target_dtype)
    nan_result = np.array(1 << bits(target) - 1 if "64" in target + source else 0, np.uint64).astype(target_dtype)

    def convert(a: Array) -> Array:
        rounded = to_integer(rounding.widen(floats.flush(a) if flushes else a, source))
        saturated = np.where(
            rounded >= limits.max, target_dtype.type(limits.max), np.maximum(rounded, limits.min).astype(target_dtype)
        )
        return np.where(np.isnan(rounded), nan_result, saturated)

    return Operation(target, [source], convert)


def _to_float(form: Form, target: str, source: str) -> Operation:
    kind, mode, integral = floats.scalar(target), form.take(*floats.MODES, "rna") or "rn", form.take(*_TO_INTEGER)
    flushes, limit, stays_finite = form.take("ftz"), form.take("sat", "relu"), form.take("satfinite")
    form.require(not source.endswith("x2") and target != "f32x2")

    def convert(a: Array) -> Array:
        if is_float(source):
            wide = rounding.widen(floats.flush(a) if flushes and source == "f32" else a, source)
            wide = rounding.TO_INTEGER[integral[:2]](wide) if integral else wide
        elif bits(source) < 64:
            wide = a.astype(np.float64)
        else:
            halves = (a >> 32).astype(np.float64) * 2.0**32, (a & 0xFFFFFFFF).astype(np.float64)
            wide = rounding.direct(*rounding.two_sum(*halves), mode) if kind == "f64" else rounding.odd_sum(*halves)
        if stays_finite:
            wide = wide.clip(-rounding.largest(kind), rounding.largest(kind))
        result = rounding.narrow(wide, kind, mode)
        result = floats.flush(result) if flushes and kind == "f32" else result
        return floats.clamp(result, kind, limit) if limit else result

    if kind == target:
        return Operation("f32" if target == "tf32" else target, [source], convert)
    return Operation(target, [source] * 2, lambda high, low: join(convert(low), convert(high)))


def _to_fp8(form: Form, kind: str) -> Operation:
    """Packs two f32s, or the halves of an f16x2, into a pair of 8-bit floats."""
    form.need("rn")
    form.need("satfinite")
    form.require(form.types in (["f32"], ["f16x2"]))
    is_relu = form.take("relu")

    def convert(a: Array) -> Array:
        return fp8.encode((floats.clamp(a, "f32", "relu") if is_relu else a).astype(np.float64), kind)

    if form.type == "f16x2":
        return Operation("b16", ["f16x2"], on_halves(convert, "f16"))
    return Operation("b16", ["f32"] * 2, lambda high, low: join(convert(low), convert(high)))


def _from_fp8(form: Form, kind: str) -> Operation:
    form.need("rn")
    form.require(form.types == ["f16x2"])
    table = floats.clamp(fp8.VALUES[kind], "f16", "relu") if form.take("relu") else fp8.VALUES[kind]
    return Operation("f16x2", ["b16"], on_halves(table.take, "u8"))
