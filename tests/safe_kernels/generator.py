"""Writes a random safe kernel for a seed. Each statement has a line of its own, so a panic's line identifies it."""

import contextlib
import itertools
from collections.abc import Iterator
from typing import NamedTuple

from safe_kernels.expressions import SHARED_LENGTH, Expressions, Variable

TICK = "/* loop */"
"""Starts each loop's body. The oracle counts iterations here."""
ARRAYS = {"a": "u4", "b": "i4", "idx": "u4", "f": "f4", "out": "u4", "counts": "u4", "result": "u4"}
_ARRAY_PARAMETERS = (
    "a: &[u32], b: &[i32], idx: &[u32], f: &[f32], out: &mut [u32], counts: &[DeviceAtomicU32], "
    "mut result: DisjointSlice<u32>"
)


class Kernel(NamedTuple):
    name: str
    seed: int
    source: str
    types: tuple[str, ...]
    """The types of the parameters `n`, `m`, `k` and `big`."""
    layout: str
    """Who may write each element of `out`. If `interleaved` or `shared`, thread `t` owns those at `t` modulo `stride`.

    If `rows`, it owns the `t`th run of `n * m` elements. If `single`, there is only one thread.
    """
    has_first: bool
    """Whether `first` is added to the thread's index, so that any thread of a launch can be launched alone."""


def generate(seed: int) -> Kernel:
    return _Writer(seed).kernel(seed)


class _Writer(Expressions):
    def __init__(self, seed: int) -> None:
        super().__init__(seed)
        self.layout = self.pick(single=4, interleaved=3, rows=1, shared=1.5)
        self.lines: list[str] = []
        self.depth, self.labels, self.numbers = 1, list[str](), itertools.count()
        self.budget = self.random.randint(2, 7)
        """How many more statements to write, roughly."""

    def kernel(self, seed: int) -> Kernel:
        has_first = self.layout != "shared" and self.chance(0.6)
        self.define(
            f"(thread::index_1d().get() as {self.type}){f' + first as {self.type}' * has_first}", self.type, "t"
        )
        self.write("let (mut acc, mut sum, mut local) = (1u32, 0f32, [3u32; 8]);")
        if self.layout == "rows":
            self.write("let width = n as usize * m as usize;")
            self.write("let out = &mut out[t as usize * width..][..width];")
        if self.layout == "shared":
            self.rounds()
        else:
            straight_line = self.chance(0.2)
            while self.budget > 0:
                self.statement(loop_weight=0 if straight_line else 30)
        self.write("if let Some(o) = result.get_mut(thread::index_1d()) {")
        self.write("    *o = acc ^ sum.to_bits() ^ local[acc as usize % 8];")
        self.write("}")
        types = (*(size.type for size in self.sizes), self.type)
        scalars = ", ".join(f"{name}: {kind}" for name, kind in zip(("n", "m", "k", "big"), types, strict=True))
        header = f"#[kernel]\npub fn k{seed}({scalars}, first: u32, stride: u32,\n    {_ARRAY_PARAMETERS}) {{"
        return Kernel(f"k{seed}", seed, "\n".join([header, *self.lines, "}\n"]), types, self.layout, has_first)

    def write(self, line: str) -> None:
        self.lines.append("    " * self.depth + line)

    def name(self, prefix: str) -> str:
        return f"{prefix}{next(self.numbers)}"

    def define(self, value: str, kind: str, name: str = "", mutable: bool = False) -> str:
        name = name or self.name("v")
        self.write(f"let {'mut ' * mutable}{name}: {kind} = {value};")
        self.variables.append(Variable(name, kind))
        return name

    @contextlib.contextmanager
    def block(self, opening: str, *variables: Variable, label: str = "") -> Iterator[None]:
        outer = self.variables, self.slices, self.labels
        self.write(f"{label}: {opening} {{ {TICK}" if label else f"{opening} {{")
        self.variables, self.slices = [*self.variables, *variables], [*self.slices]
        self.labels = [*self.labels, label] if label else self.labels
        self.depth += 1
        yield
        self.depth -= 1
        self.variables, self.slices, self.labels = outer
        self.write("}")

    def loop(self, opening: str, *variables: Variable) -> contextlib.AbstractContextManager[None]:
        return self.block(opening, *variables, label=self.name("'l"))

    def body(self) -> None:
        for _ in range(self.pick(1, 1, 2, 2, 3)):
            self.statement(loop_weight=(8, 8, 3, 0)[min(len(self.labels), 3)])
            if self.budget < 0:
                break

    def statement(self, loop_weight: float) -> None:
        self.budget -= 1
        nesting = self.budget >= 0 and self.depth < 6
        form = self.pick(
            accumulate=7,
            store=4,
            atomic=0.7,
            other=2,
            leave=1.2 if self.labels else 0.3,
            guard=2.5 * nesting,
            branch=2 * nesting,
            for_loop=loop_weight * nesting,
            while_loop=loop_weight * 0.3 * nesting,
            iterator=loop_weight * 0.1 * nesting,
        )
        getattr(self, form)()

    def accumulate(self, position: str = "") -> None:
        if self.chance(0.2):
            # The floats are small integers, so their sum is exact whether or not a multiplication is fused.
            self.write(f"sum += f[{position or self.position()}] * f[{self.position()}];")
        else:
            value = self.load(position) if position else self.value()
            self.write(self.pick(f"acc = acc * 31 + {value};", f"acc += {value};", f"acc = acc.max({value}) ^ 5;"))

    def store(self) -> None:
        at = self.position()
        if self.layout in ("interleaved", "shared"):
            # `stride` is a power of two, so threads stay apart even if this wraps round.
            kind = self.pick(self.type, "usize")
            at = f"({self.index(kind)} * stride as {kind} + t as {kind}) as usize"
        self.write(f"out[{at}] {self.pick('=', '=', '+=')} {self.pick(self.value(), 'acc')};")

    def atomic(self) -> None:
        self.write(f"counts[{self.position()}].fetch_add({self.pick('1', 'acc', self.value())}, Relaxed);")

    def other(self) -> None:
        kind, form = self.some_type(0.15), self.pick(index=3, local=1, slice=2, check=1.5, copy=0.4)
        if form == "index":
            self.define(self.index(kind), kind)
            self.accumulate()
        elif form == "local":
            self.write(f"local[{self.position()}{self.pick('', ' % 8')}] = {self.value()};")
        elif form == "slice":
            start, length, name = self.position(), self.size("usize"), self.name("row")
            part = self.pick(f"{start}..", f"{start}..{start} + {length}", f"..={start}", f"{start}..][..{length}")
            self.write(f"let {name} = &{self.pick(*self.slices)}[{part}];")
            self.slices += [name, name]
            self.accumulate()
        elif form == "check":
            index = self.index(kind)
            self.write(
                self.pick(f"assert!({index} < 60);", f'assert!({index} != {self.size(kind)} + 9, "at {{}}", {index});')
            )
        else:
            self.write(f"local[..{self.size('usize')} / 2].copy_from_slice(&a[{self.position()}..][..n as usize / 2]);")

    def leave(self) -> None:
        jumps = [f"{jump} {label}" for label in [*self.labels, *self.labels[-1:]] for jump in ("break", "continue")]
        # A thread that returns would skip the barriers that follow.
        jumps += ["return"] * (self.layout != "shared")
        with self.block(f"if {self.condition()}"):
            self.write(f"{self.pick(*jumps)};" if jumps else "acc += 1;")

    def guard(self) -> None:
        """Writes an access that only its guard keeps in bounds, or that the guard misses by one."""
        kind = self.type
        x, offset, width = self.variable(kind), self.invariant(kind), self.size(kind)
        form = self.pick(window=3, shifted=2, length=1)
        if form == "shifted":
            condition, index = f"{x} {self.pick('>=', '>=', '>=', '>', '+ 1 >=')} {offset}", f"({x} - {offset})"
        else:
            row = self.variable(kind)
            x = self.define(self.pick(f"{x} - {offset}", f"{x} + {self.variable(kind)} - {offset}"), kind)
            condition = f"{x} >= 0 && {x} {self.pick('<', '<', '<=')} {width}"
            index = self.pick(x, f"({row} * {width} + {x})")
            condition = f"({x} as usize) < a.len()" if form == "length" else condition
        with self.block(f"if {condition}"):
            self.accumulate(self.cast(index, kind, "usize"))
            if self.chance(0.4):
                self.body()
        if form != "shifted":
            self.variables.pop()

    def branch(self) -> None:
        with self.block(f"if {self.condition()}"):
            self.body()
        if self.chance(0.5):
            with self.block("else"):
                self.body()

    def for_loop(self) -> None:
        kind, counter = self.some_type(0.12), self.name("i")
        size, outer, big = self.size(kind), self.variable(kind), self.big(kind)
        row = [self.cast(f"idx[{self.cast(outer, kind, 'usize')} + {step}]", "u32", kind) for step in (0, 1)]
        ranges = {
            "whole": [("0", size), ("0", size), ("1", size), ("0", f"{size} - 1"), (self.invariant(kind), size)],
            "constant": [("0", self.small(kind)), ("0", f"16{kind}")],
            "triangular": [("0", outer), (outer, size), (f"{outer} + 1", size), (outer, f"{outer} + {size}")],
            "centred": [(f"0 - {size} / 2", f"{size} / 2"), (f"{outer} - 1", f"{outer} + 1")],
            "loaded": [row, ("0", row[0])],
            "length": [("0", self.cast(f"{self.pick(*self.slices)}.len().min(20)", "usize", kind))],
            "limit": [(big, f"{big} + {size}"), (f"{big} - {size}", big), (f"{kind}::MAX - {size}", f"{kind}::MAX")],
        }
        family = self.pick(whole=10, constant=3, triangular=4, centred=1.5, loaded=1.5, length=1, limit=1.5)
        start, end = self.pick(*ranges[family])
        adapters = self.pick(*[""] * 9, ".rev()", ".rev()", ".step_by(2)", ".step_by(k as usize)", ".rev().step_by(3)")
        if kind == "i64" or kind == "u64":
            adapters = adapters.replace(".rev().step_by", ".step_by")
        with self.loop(
            f"for {counter} in ({start}{self.pick('..', '..', '..', '..=')}{end}){adapters}", Variable(counter, kind)
        ):
            if family in ("centred", "limit") and self.chance(0.85):
                self.variables.pop()
                self.define(f"{counter} - ({start})", kind)
            self.body()

    def while_loop(self) -> None:
        kind, form = self.some_type(0.1), self.pick(rising=4, falling=2, meeting=1, doubling=1, search=1, wrapping=1)
        size, step = self.size(kind), self.pick("1", self.invariant(kind))
        starts = {"falling": size, "doubling": "1", "wrapping": self.big(kind), "search": "0"}
        i = self.define(starts.get(form) or self.pick("0", self.variable(kind)), kind, mutable=True)
        j = self.define(size if form in ("meeting", "search") else self.index(kind, 1), kind, mutable=True)
        condition, advance = {
            "rising": (
                f"{i} {self.pick('<', '<', '<=', '!=')} {size}",
                f"{i} += {step}; {j} += {self.invariant(kind)};",
            ),
            "falling": (f"{i} > 0", f"{i} -= {step}; {j} += 1;"),
            "meeting": (f"{i} < {j}", f"{i} += 1; {j} -= 1;"),
            "doubling": (f"{i} < {size} * 4", f"{i} *= 2; {j} += {i};"),
            "wrapping": (f"{i} != {self.big(kind)} + {size}", f"{i} += 1; {j} += 1;"),
            "search": (
                f"{i} < {j}",
                f"let h = ({i} + {j}) / 2; if a[h as usize] % 2 == 0 {{ {i} = h + 1 }} else {{ {j} = h }}",
            ),
        }[form]
        if self.chance(0.15):
            condition += f" && a[{j} as usize] % 8 != 0"
        advances_first = self.chance(0.3)
        with self.loop(f"while {condition}"):
            if advances_first:
                self.write(advance)
            self.body()
            if not advances_first:
                self.write(advance)

    def iterator(self) -> None:
        counter, item, array = self.name("i"), self.name("x"), f"{self.pick(*self.slices)}[..{self.size('usize')}]"
        items, use = self.pick(
            (f"{array}.iter()", f"*{item}"),
            (f"{array}.iter().zip(b)", f"*{item}.0 * *{item}.1 as u32"),
            (f"{array}.chunks({self.invariant('usize')})", f"{item}[0]"),
            (f"{array}.windows(2)", f"{item}[1] - {item}[0]"),
        )
        with self.loop(f"for ({counter}, {item}) in {items}.enumerate()", Variable(counter, "usize")):
            self.write(f"acc = acc * 3 + {use};")
            self.body()

    def rounds(self) -> None:
        """Writes rounds in which every thread fills its element of a shared array, and then any thread reads any."""
        self.write(f"static mut TILE: SharedArray<u32, {SHARED_LENGTH}> = SharedArray::UNINIT;")
        while self.budget > 0:
            with contextlib.ExitStack() as scope:
                if self.chance(0.6):
                    counter = Variable(self.name("i"), self.type)
                    scope.enter_context(self.loop(f"for {counter.name} in 0..{self.size(self.type)} / 2", counter))
                    # A jump out of this loop would skip a barrier.
                    self.labels = []
                self.write(f"let mine = {self.value()};")
                self.write("unsafe { TILE[thread::threadIdx_x() as usize] = mine };")
                if self.chance(0.5):
                    self.accumulate()
                self.write("thread::sync_threads();")
                self.has_shared = True
                self.body()
                self.has_shared = False
                self.write("thread::sync_threads();")
