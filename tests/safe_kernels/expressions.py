"""Random integer expressions, in the shapes that people write for indices and guards."""

import random
from typing import NamedTuple

TYPES = ("usize", "i32", "u32", "i64", "u64", "u8")
SHARED_LENGTH = 8
"""The length of the shared array, and the number of threads of a kernel that has one."""


class Variable(NamedTuple):
    name: str
    type: str


class Expressions:
    """Writes expressions over the variables in scope. Most have the kernel's own index type, and so need no cast."""

    def __init__(self, seed: int) -> None:
        self.random = random.Random(seed)
        self.type = self.pick(usize=4, i32=4, u32=3, i64=1)
        self.sizes = [Variable(name, self.some_type(0.1)) for name in "nmk"]
        self.variables: list[Variable] = []
        """The thread's index, the loops' counters and other integers, with the newest last."""
        self.slices = ["a"]
        self.has_shared = False

    def pick(self, *choices, **weighted):
        """Returns one of the arguments, or else the name of a keyword, whose value is its weight."""
        return self.random.choice(choices) if choices else self.random.choices([*weighted], [*weighted.values()])[0]

    def chance(self, probability: float) -> bool:
        return self.random.random() < probability

    def some_type(self, probability: float) -> str:
        """Returns any type with this probability, and otherwise the kernel's own."""
        return self.pick(*TYPES) if self.chance(probability) else self.type

    def cast(self, text: str, source: str, target: str) -> str:
        return text if source == target else f"({text} as {target})"

    def variable(self, kind: str) -> str:
        newest = min(int(self.random.expovariate(0.7)), len(self.variables) - 1)
        return self.cast(*self.variables[-1 - newest], kind)

    def size(self, kind: str) -> str:
        return self.cast(*self.pick(*self.sizes), kind)

    def big(self, kind: str) -> str:
        """Returns the parameter that is often at or near a limit of its type."""
        return self.cast("big", self.type, kind)

    def small(self, kind: str) -> str:
        return f"{self.pick(1, 1, 2, 2, 3, 4, 5, 7, 8)}{kind}"

    def invariant(self, kind: str) -> str:
        return self.size(kind) if self.chance(0.7) else self.small(kind)

    def index(self, kind: str, depth: int = 2) -> str:
        """Returns an expression that is usually small and not negative."""
        if not depth:
            return self.variable(kind)
        x, y = self.index(kind, depth - 1 if self.chance(0.35) else 0), self.variable(kind)
        size, fixed, big, other = self.size(kind), self.invariant(kind), self.big(kind), self.pick(*TYPES)
        families = {
            "plain": [x, f"({x} + {fixed})", f"({x} + {y})", f"({x} * {self.small(kind)})"],
            "affine": [f"({x} * {size} + {y})", f"({y} * {size} + {x})", f"(({y} * {size} + {x}) * {fixed} + 1)"],
            "falling": [f"({size} - 1 - {x})", f"({x} - {fixed})", f"({x} - {y})", f"({x} + {size} - {y})"],
            "divided": [f"({x} % {fixed})", f"({x} / {fixed})", f"({x} / {size} * {fixed} + {x} % {size})"],
            "bitwise": [
                f"({x} & 7)",
                f"({x} >> 1)",
                f"({x} << 1)",
                f"({x} ^ {fixed})",
                f"({x} | 1)",
                f"({x} & {size})",
            ],
            "clamped": [
                *(f"({x} - {fixed}).max(0).min({size} - 1)", f"({x} + {y}).min({size})", f"{x}.max({fixed})"),
                *(
                    f"({x} - {y}).clamp(0, {size} - 1)",
                    f"{x}.saturating_sub({fixed})",
                    f"({x} - {y}).rem_euclid({size})",
                ),
            ],
            "curved": [
                f"({x} * {y})",
                f"({x} * ({x} + 1) / 2 + {y})",
                f"(if {x} < {size} {{ {y} }} else {{ {fixed} }})",
            ],
            "gathered": [self.cast(f"idx[{self.cast(x, kind, 'usize')}]", "u32", kind)],
            "converted": [self.cast(f"({self.cast(x, kind, other)} + {self.invariant(other)})", other, kind)],
            "wrapping": [
                *(f"({x} * {big} + {y})", f"({big} + {x} + {fixed})", f"({x} - {big})", f"(({big} + {x}) % {size})"),
                *(f"(({big} + {x}) as u8 as {kind})", f"(({big} + {x}) / 2 - {big} / 2)", f"({x} * {big} * 2 + {y})"),
            ],
        }
        family = self.pick(
            plain=8,
            affine=8,
            falling=1.5,
            divided=2,
            bitwise=1.5,
            clamped=2,
            curved=1,
            gathered=2,
            converted=1,
            wrapping=1.5,
        )
        return self.pick(*families[family])

    def position(self) -> str:
        """Returns an index of type `usize`."""
        kind = self.some_type(0.08)
        return self.cast(self.index(kind), kind, "usize")

    def load(self, position: str = "") -> str:
        """Returns a `u32` that comes from memory."""
        at, array = position or self.position(), self.pick(*self.slices)
        if self.has_shared and self.chance(0.4):
            # Nothing checks the index of a SharedArray.
            return f"unsafe {{ TILE[{at} % {SHARED_LENGTH}] }}"
        if self.chance(0.85):
            return self.pick(f"{array}[{at}]", f"{array}[{at}]", f"(b[{at}] as u32)", f"a[idx[{at}] as usize]")
        return self.pick(
            *(f"{array}.get({at}).copied().unwrap_or(7)", f"*{array}.get({at}).unwrap()", f"far({array}, {at})"),
            *(f"at({array}, {self.variable('usize')}, {self.size('usize')}, {at})", f"local[{at}]", f"local[{at} & 7]"),
            f"{array}[{array}.len() - 1 - {at}]",
        )

    def value(self) -> str:
        """Returns a `u32` to store or to accumulate."""
        kind, form = self.type, self.pick(one=8, two=5, three=1, divided=1, computed=1)
        if form == "divided":
            quotient = f"({self.cast(self.load(), 'u32', kind)} {self.pick('/', '%')} {self.index(kind)})"
            return self.cast(quotient, kind, "u32")
        if form == "computed":
            return f"(acc ^ {self.cast(self.index(kind), kind, 'u32')})"
        loads = [self.load() for _ in range({"one": 1, "two": 2, "three": 3}[form])]
        return "(" + self.pick(" * ", " + ", " - ", " ^ ").join(loads) + ")"

    def condition(self) -> str:
        kind, form = self.some_type(0.08), self.pick(compared=5, parity=1, loaded=2, length=1, both=1)
        if form == "both":
            return f"({self.condition()} {self.pick('&&', '||')} {self.condition()})"
        if form == "compared":
            limit = self.pick(self.invariant(kind), self.variable(kind))
            return f"{self.index(kind, 1)} {self.pick('<', '<', '<=', '>', '>=', '==', '!=')} {limit}"
        if form == "parity":
            return f"{self.variable(kind)} % {self.small(kind)} == 0"
        return f"({self.load()}) % 4 == 1" if form == "loaded" else f"{self.position()} < a.len()"
