"""The comparison and selection instructions, which take both integers and floats."""

from collections.abc import Callable

import numpy as np

from rustkernel.simulator.ptx import floats, rounding
from rustkernel.simulator.ptx.forms import Form, Operation, Table, builds, dtype, is_float, on_halves
from rustkernel.simulator.regions import Array

TABLE: Table = {}

_COMPARISONS: dict[str, Callable[[Array, Array], Array]] = {
    "eq": np.equal,
    "ne": lambda a, b: (a < b) | (a > b) if a.dtype.kind == "f" else a != b,
    "lt": np.less,
    "le": np.less_equal,
    "gt": np.greater,
    "ge": np.greater_equal,
    "lo": np.less,
    "ls": np.less_equal,
    "hi": np.greater,
    "hs": np.greater_equal,
    # These hold when either side is NaN.
    "equ": lambda a, b: ~((a < b) | (a > b)),
    "neu": np.not_equal,
    "ltu": lambda a, b: ~(a >= b),
    "leu": lambda a, b: ~(a > b),
    "gtu": lambda a, b: ~(a <= b),
    "geu": lambda a, b: ~(a < b),
    "nan": lambda a, b: np.isnan(a) | np.isnan(b),
    "num": lambda a, b: ~(np.isnan(a) | np.isnan(b)),
}
_COMBINATIONS = {"and": np.logical_and, "or": np.logical_or, "xor": np.logical_xor}


@builds(TABLE, "setp", "set")
def _compare(form: Form) -> Operation:
    kind, comparison = floats.scalar(form.type), _COMPARISONS[form.need(*_COMPARISONS)]
    flushes, combination = form.take("ftz"), form.take(*_COMBINATIONS)
    form.require(kind == form.type or (form.op == "set" and not combination))

    def test(a: Array, b: Array, *other: Array) -> Array:
        if flushes:
            a, b = floats.flush(a), floats.flush(b)
        result = comparison(floats.numeric(a, kind), floats.numeric(b, kind))
        return _COMBINATIONS[combination](result, other[0]) if combination else result

    sources = [kind, kind, "pred"] if combination else [kind, kind]
    if form.op == "setp":
        return Operation("pred", sources, test if flushes or combination or kind == "bf16" else comparison)
    result = form.types[0]
    each = "u16" if kind != form.type and not is_float(result) else floats.scalar(result)
    true = rounding.narrow(np.ones(1), each) if is_float(each) else np.array([-1]).astype(dtype(each))

    def choose(*values: Array) -> Array:
        return test(*values) * true

    if kind != form.type:
        return Operation(result, [form.type] * 2, on_halves(choose, kind))
    return Operation(result, sources, choose)


@builds(TABLE, "selp")
def _select(form: Form) -> Operation:
    return Operation(form.type, [form.type, form.type, "pred"], lambda a, b, condition: np.where(condition, a, b))


@builds(TABLE, "slct")
def _select_by_sign(form: Form) -> Operation:
    kind = form.types[0]
    return Operation(kind, [kind, kind, form.type], lambda a, b, c: np.where(c >= 0, a, b))
