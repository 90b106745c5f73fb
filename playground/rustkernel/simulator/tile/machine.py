"""Runs a grid of tile blocks, a batch at a time. Blocks that take different branches continue in separate frames."""

import functools
import math
from collections.abc import Callable, Generator, Mapping, Sequence
from typing import Any

import numpy as np

from rustkernel.errors import TIMEOUT_HINT, KernelFault, KernelPanic, KernelTimeout, MemoryFault, Place, Unsupported
from rustkernel.simulator.events import BasicBlockEvent, BranchEvent, InstructionEvent
from rustkernel.simulator.memory import BadAccess, Memory
from rustkernel.simulator.monitor import Monitor, Pauses
from rustkernel.simulator.ptx.forms import unsigned
from rustkernel.simulator.regions import Array
from rustkernel.simulator.sampling import Workload
from rustkernel.simulator.tile import accesses, arithmetic, frames, opcodes, undefined
from rustkernel.simulator.tile.frames import Exit, Frame, Tainted, View, rearrange
from rustkernel.simulator.tile.printing import Printer
from rustkernel.simulator.tile.program import Op, Program, Region
from rustkernel.simulator.watchdog import Overdue

# Enough elements to hide Python's cost for each operation, and few enough to stay in cache.
BATCH_ELEMENTS = 1 << 17

_RegionRun = Generator[InstructionEvent, None, list[Exit]]
"""Runs a region or a control-flow operation. It yields at each pause, and returns the ways in which blocks left."""

_EMPTY_REGION = Region([], [])


class _TileInstructionEvent(InstructionEvent):
    """Tile IR's values are named `%` and their number."""

    def __init__(self, op: Op, frame: Frame, memory: Memory, entry: Op) -> None:
        super().__init__(op, op.place, frame.blocks, memory)
        self._op, self._frame, self.scope = op, frame, entry

    @property
    def inputs(self) -> list[str]:
        return [f"%{number}" for number in self._op.operands]

    @property
    def outputs(self) -> list[str]:
        return [f"%{number}" for number in self._op.results]

    def read(self, name: str) -> Any:
        """Returns a copy of a tile, or a `View` for a view of a tensor."""

        def for_each_block(array: Array) -> Array:
            return np.broadcast_to(array, (len(self.lanes), *array.shape[1:])).copy()

        if not (name.startswith("%") and name[1:].isdigit()):
            raise KeyError(name)
        value = frames.data(self._frame[int(name[1:])])
        return View(*map(for_each_block, value)) if isinstance(value, View) else for_each_block(value)


class Machine:
    """One launch of a tile kernel."""

    def __init__(self, program: Program, memory: Memory, statics: Mapping[str, int], monitor: Monitor) -> None:
        """`statics` gives the address of each of the program's globals."""
        self._program, self._memory, self._monitor = program, memory, monitor
        self._checker, self.printer = undefined.Checker(program, monitor), Printer()
        self._reduction_depth = 0
        """Inside the region of a reduction, the "blocks" of a frame are really pairs of elements."""
        grid = monitor.grid.shape
        self._special: dict[str, Callable[..., list[Any]]] = {
            "Assert": self._assert,
            "Assume": self._assume,
            "GetGlobal": lambda frame, op: [np.array([statics[op.attributes["name"]]], np.uint64)],
            "GetNumTileBlocks": lambda frame, op: list(np.array(grid, np.int32)[:, None]),
            "GetTileBlockId": lambda frame, op: list(
                np.array(np.unravel_index(self._block_numbers[frame.blocks], grid, "F"), np.int32)
            ),
            "Print": self._print,
            "Reduce": self._reduce,
            "Scan": self._scan,
            **dict.fromkeys((*opcodes.ORDERING, "Debug"), lambda frame, op, *values: []),
        }
        self._control: dict[str, Callable[..., _RegionRun]] = {"If": self._if, "For": self._for, "Loop": self._loop}

    def run(self, parameters: Sequence[bytes]) -> Pauses:
        """Returns the generator that runs the launch."""
        program = self._program
        (body,) = program.entry.regions
        arguments = [
            np.frombuffer(data, program.types[value].dtype)
            for value, data in zip(body.arguments, parameters, strict=True)
        ]

        def run_batch(block_numbers: Array) -> Pauses:
            self._block_numbers = block_numbers
            yield from self._region(Frame(np.arange(len(block_numbers))), body, arguments)

        # A block that spins must see the whole of another's work, so such blocks run one at a time.
        blocks_per_batch = 1 if program.spins else max(BATCH_ELEMENTS // program.largest_tile, 1)
        # A tile block costs about as much as one thread for every few elements of its largest tile.
        workload = Workload(self._monitor.grid.block_count, max(program.largest_tile // 4, 1), not program.spins)
        return self._monitor.execute(run_batch, self._memory, workload, blocks_per_batch, tracks_taint=False)

    def _region(self, frame: Frame, region: Region, arguments: Sequence[Any]) -> _RegionRun:
        """Runs a region in a frame that is its own."""
        frame.update(zip(region.arguments, arguments, strict=True))
        exits: list[Exit] = []
        watchdog, subscribers = self._monitor.watchdog, self._monitor.subscribers
        is_observed = (subscribers.on_instruction or subscribers.on_basic_block) and not self._reduction_depth
        try:
            self._monitor.step()
        except Overdue as error:
            place = next((op.place for op in region.body if op.place), None)
            raise self._fault(KernelTimeout, str(error), TIMEOUT_HINT, frame, place, 0) from None
        for op in region.body:
            watchdog.place = op.place or watchdog.place
            operands = [frame[value] for value in op.operands]
            transfers_control = op.name in opcodes.EXITS or op.name in opcodes.CONTROL
            if not transfers_control:
                frame.update(zip(op.results, self._execute(frame, op, operands), strict=True))
            if is_observed:
                describe = functools.partial(_TileInstructionEvent, op, frame, self._memory, self._program.entry)
                for on_basic_block in subscribers.on_basic_block:
                    on_basic_block(BasicBlockEvent((op,), frame.blocks, describe))
                if subscribers.on_instruction:
                    yield from self._monitor.publish_instruction(describe())
            if not transfers_control:
                continue
            if op.name in opcodes.EXITS:
                return [*exits, Exit(op.name, frame.blocks, operands)]
            inner_exits = yield from self._control[op.name](frame, op, *operands)
            exits += [exit for exit in inner_exits if exit.opcode != "Yield"]
            if not (continuing := [exit for exit in inner_exits if exit.opcode == "Yield"]):
                return exits
            merged = frames.merge(continuing)
            if len(merged.blocks) != len(frame.blocks):
                frame = frame.nested(merged.blocks)
            frame.update(zip(op.results, merged.values, strict=True))
        return [*exits, Exit("Yield", frame.blocks, [])]

    def _execute(self, frame: Frame, op: Op, operands: Sequence[Any]) -> list[Any]:
        """Returns the results of an operation that does not transfer control."""
        try:
            if compute := arithmetic.TABLE.get(op.name):
                if op.name in ("Extract", "Insert"):
                    operands = self._checked_slice_operands(frame, op, operands)
                return [undefined.compute(op, compute, operands)]
            if access := accesses.TABLE.get(op.name):
                return access(accesses.Context(self._memory, self._monitor, self._checker, frame.blocks), op, *operands)
            if op.name not in self._special:
                raise Unsupported(f"the simulator has no `{op.name}` operation")
            return self._special[op.name](frame, op, *operands)
        except BadAccess as error:
            raise self._fault(MemoryFault, str(error), error.hint, frame, op.place, error.position) from None
        except Unsupported as error:
            where = f" ({self._monitor.watchdog.describe(op.place)})" if op.place else ""
            raise Unsupported(f"{str(error).split(' (line')[0]}{where}. Run this kernel on a GPU.") from None

    def _checked_slice_operands(self, frame: Frame, op: Op, operands: Sequence[Any]) -> list[Any]:
        """Checks the indices of an `Extract` or an `Insert`, which count slices."""
        part, whole = op.operand_types[:2] if op.name == "Insert" else (op.result_types[0], op.operand_types[0])
        first = len(operands) - len(part.shape)
        indices = [self._checker.require(index, "is used as an index", op, frame.blocks) for index in operands[first:]]
        for axis, (index, side, step) in enumerate(zip(indices, whole.shape, part.shape, strict=True)):
            if not (fits := (index >= 0) & (index < side // step)).all():
                row = int(np.argmin(fits))
                message = f"`{op.name.lower()}` is given slice {index[row]} of axis {axis}, which has {side // step}"
                raise self._fault(KernelFault, message, "Its indices count slices, not elements.", frame, op.place, row)
        return [*operands[:first], *indices]

    def _if(self, frame: Frame, op: Op, condition: Any) -> _RegionRun:
        if self._reduction_depth and isinstance(condition, Tainted):
            # Here a branch only chooses a row's result, and that row may never be stored.
            origins = np.broadcast_to(condition.origins, frame.blocks.shape)
            exits = yield from self._if(frame, op, condition.data)
            return [_tainted(exit, origins[np.searchsorted(frame.blocks, exit.blocks)]) for exit in exits]
        condition, exits = self._checker.require(condition, "decides a branch", op, frame.blocks), []
        if not self._reduction_depth:
            for on_branch in self._monitor.subscribers.on_branch:
                on_branch(BranchEvent(op.place, frame.blocks, condition))
        for is_taken, region in zip((condition, ~condition), [*op.regions, _EMPTY_REGION], strict=False):
            if is_taken.any():
                blocks = frame.blocks[np.broadcast_to(is_taken, frame.blocks.shape)]
                exits += yield from self._region(frame.nested(blocks), region, [])
        return exits

    def _for(self, frame: Frame, op: Op, *operands: Any) -> _RegionRun:
        start, _, step = (self._checker.require(bound, "bounds a loop", op, frame.blocks) for bound in operands[:3])
        is_unsigned = op.has_flag("unsigned_cmp")
        self._require(step != 0 if is_unsigned else step > 0, KernelFault, "a loop's step is not positive", frame, op)
        finished, state = [], Exit("Continue", frame.blocks, [start, *operands[3:]])
        while True:
            inner, values = frame.nested(state.blocks), state.values
            index, limit = values[0], frames.data(inner[op.operands[1]])
            if is_unsigned:
                index, limit = unsigned(index), unsigned(limit)
            continues = np.broadcast_to(index < limit, state.blocks.shape)
            if not continues.all():
                results = [frames.pick(value, ~continues) for value in values[1:]]
                finished.append(Exit("Yield", state.blocks[~continues], results))
                if not continues.any():
                    return finished
                inner = frame.nested(state.blocks[continues])
                values = [frames.pick(value, continues) for value in values]
            next_index = values[0] + frames.data(inner[op.operands[2]])
            exits = yield from self._region(inner, op.regions[0], values)
            finished += [exit for exit in exits if exit.opcode == "Return"]
            if not (continuing := [exit for exit in exits if exit.opcode != "Return"]):
                return finished
            merged = frames.merge(continuing)
            next_index = frames.pick(next_index, np.isin(inner.blocks, merged.blocks))
            state = Exit("Continue", merged.blocks, [next_index, *merged.values])

    def _loop(self, frame: Frame, op: Op, *carried: Any) -> _RegionRun:
        finished, continuing = [], [Exit("Continue", frame.blocks, list(carried))]
        while continuing:
            state = frames.merge(continuing)
            exits = yield from self._region(frame.nested(state.blocks), op.regions[0], state.values)
            continuing = [exit for exit in exits if exit.opcode in ("Continue", "Yield")]
            finished += [Exit("Yield", exit.blocks, exit.values) for exit in exits if exit.opcode == "Break"]
            finished += [exit for exit in exits if exit.opcode == "Return"]
        return finished

    def _reduce(self, frame: Frame, op: Op, *tiles: Any) -> list[Any]:
        axis = op.attributes["dim"] + 1
        partial = [rearrange(lambda array: np.moveaxis(array, axis, -1), tile) for tile in tiles]
        # Every side of a tile is a power of two.
        while frames.data(partial[0]).shape[-1] > 1:
            partial = self._combine(frame, op, _last_axis(partial, np.s_[::2]), _last_axis(partial, np.s_[1::2]))
        return _last_axis(partial, 0)

    def _scan(self, frame: Frame, op: Op, *tiles: Any) -> list[Any]:
        axis, direction = op.attributes["dim"] + 1, slice(None, None, -1 if op.attributes["reverse"] else 1)
        partial = [rearrange(lambda array: np.moveaxis(array, axis, -1)[..., direction], tile) for tile in tiles]
        stride = 1
        while stride < frames.data(partial[0]).shape[-1]:
            tails = self._combine(frame, op, _last_axis(partial, np.s_[:-stride]), _last_axis(partial, np.s_[stride:]))
            heads = _last_axis(partial, np.s_[:stride])
            partial = [rearrange(_concatenate, head, tail) for head, tail in zip(heads, tails, strict=True)]
            stride *= 2
        return [rearrange(lambda array: np.moveaxis(array[..., direction], -1, axis), tile) for tile in partial]

    def _combine(self, frame: Frame, op: Op, earlier: Sequence[Any], later: Sequence[Any]) -> list[Any]:
        """Runs a reduction's region on all pairs of elements at once, as if each pair were a block."""
        if (addition := _float_addition(op.regions[0])) and Tainted not in map(type, (*earlier, *later)):
            # Most reductions are sums, and a sum needs no frame.
            return [arithmetic.TABLE[addition.name](addition, earlier[0], later[0])]
        shape = (len(frame.blocks), *frames.data(earlier[0]).shape[1:])
        rows = np.repeat(np.arange(shape[0]), math.prod(shape[1:]))
        tiles = (tile for pair in zip(earlier, later, strict=True) for tile in pair)
        flat = [rearrange(lambda array: np.broadcast_to(array, shape).reshape(-1), tile) for tile in tiles]
        self._reduction_depth += 1
        exits = _run_without_pausing(self._region(Frame(np.arange(len(rows)), frame, rows), op.regions[0], flat))
        self._reduction_depth -= 1
        results = frames.merge(exits).values
        return [rearrange(lambda array: np.broadcast_to(array, len(rows)).reshape(shape), value) for value in results]

    def _assert(self, frame: Frame, op: Op, condition: Any) -> list[Any]:
        holds = self._checker.require(condition, "decides an assertion", op, frame.blocks)
        self._require(holds, KernelPanic, op.attributes["message"], frame, op)
        return []

    def _assume(self, frame: Frame, op: Op, value: Any) -> list[Any]:
        # Assumptions about a view, or about a tile with undefined elements, are not checked.
        if not isinstance(value, np.ndarray):
            return [value]

        def check(holds: Array, assumption: str) -> None:
            message = f"the compiler was told to assume that this is {assumption}, and it is not"
            self._require(holds, KernelFault, message, frame, op)

        claim = op.attributes["predicate"]
        if divisor := claim.get("divisor"):
            every = np.arange(0, value.shape[claim["along"] + 1], claim["every"]) if claim["every"] else None
            multiples = value if every is None else value.take(every, claim["along"] + 1)
            check(multiples.astype(np.int64) % divisor == 0, f"a multiple of {divisor}")
        for bound, compare in (("least", np.greater_equal), ("most", np.less_equal)):
            if claim.get(bound) is not None:
                check(compare(value, claim[bound]), f"at {bound} {claim[bound]}")
        for axis, size in enumerate(claim.get("groups", ()), 1):
            group_heads = value.take(np.arange(value.shape[axis]) // size * size, axis)
            check(value == group_heads, f"equal in groups of {size}")
        return [value]

    def _print(self, frame: Frame, op: Op, *values: Any) -> list[Any]:
        self.printer.add(op.attributes["str"], list(map(frames.data, values)), len(frame.blocks))
        return []

    def _require(self, holds: Array, kind: type[KernelFault], message: str, frame: Frame, op: Op) -> None:
        if not holds.all():
            raise self._fault(kind, message, "", frame, op.place, int(np.argmin(holds.reshape(len(holds), -1).all(1))))

    def _fault(
        self, kind: type[KernelFault], message: str, hint: str, frame: Frame, place: Place | None, row: int
    ) -> KernelFault:
        return self._monitor.fault(kind, message, place, int(frame.blocks[row]) % len(self._block_numbers), hint)


def _run_without_pausing(run: _RegionRun) -> list[Exit]:
    """Runs a reduction's region. It publishes no instructions, so it never pauses."""
    try:
        while True:
            next(run)
    except StopIteration as end:
        exits: list[Exit] = end.value
        return exits


def _float_addition(region: Region) -> Op | None:
    """Returns a region's only operation, if all that the region does is to add its two floats."""
    match region.body:
        case [addition, end] if addition.name == "AddF" and end.operands == addition.results:
            return addition if addition.operands == region.arguments else None
    return None


def _last_axis(tiles: Sequence[Any], index: int | slice) -> list[Any]:
    """Indexes the last axis of each tile."""
    return [rearrange(lambda array: array[..., index], tile) for tile in tiles]


def _concatenate(head: Array, tail: Array) -> Array:
    return np.concatenate([np.broadcast_to(head, (*tail.shape[:-1], head.shape[-1])), tail], -1)


def _tainted(exit: Exit, origins: Array) -> Exit:
    """Marks an exit's values as undefined in the rows that have an origin."""
    values = [frames.taint(frames.data(value), np.maximum(frames.origins(value), origins)) for value in exit.values]
    return Exit(exit.opcode, exit.blocks, values)
