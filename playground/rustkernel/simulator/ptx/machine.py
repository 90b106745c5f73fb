"""Runs a grid, a batch of blocks at a time, and decides which threads go next."""

import collections
import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from rustkernel import ptx
from rustkernel.errors import BarrierDivergence, KernelFault, MemoryFault, Place, Triple, Unsupported
from rustkernel.ptx import Instruction
from rustkernel.simulator.memory import Array, BadAccess, Memory
from rustkernel.simulator.ptx import decoder, operands, warps
from rustkernel.simulator.ptx.flow import WAITS, Block, Code
from rustkernel.simulator.ptx.image import Image, label, pointer
from rustkernel.simulator.ptx.lanes import Frame, Group, Registers, merge

# Enough lanes to hide Python's cost for each instruction, and few enough that the live registers stay in cache.
BATCH_LANES = 1 << 15
BATCH_BYTES = 64 << 20
DEEPEST_CALL = 1000

Spot = tuple[int, ...]
"""Where a group stands: the calling block and the callee of each call that it is inside, then its block's rank."""


class Halted(Exception):
    """A thread ran `exit`, and `Grid.is_over` said that the launch has failed."""


@dataclass(frozen=True)
class Grid:
    image: Image
    entry: str
    memory: Memory
    """The image's memory, and the arrays."""
    parameters: Sequence[bytes]
    blocks: Triple
    threads: Triple
    shared_bytes: int
    is_over: Callable[[], bool]

    @functools.cached_property
    def static_shared_bytes(self) -> int:
        return self.image.program.shared_bytes(self.entry)


def run(grid: Grid) -> None:
    code, threads, blocks = grid.image.code(grid.entry), math.prod(grid.threads), math.prod(grid.blocks)
    symbols = {}
    for declared, value in zip(code.function.parameters, grid.parameters, strict=True):
        region = grid.memory.add("a parameter", "param", declared.size, writable=False)
        region.data[0, : declared.size] = np.frombuffer(value, np.uint8)
        symbols[declared.name] = pointer(region.base)
    variables = (one for function in grid.image.program.reachable(grid.entry) for one in function.variables.values())
    stack = sum(variable.size for variable in variables if variable.space != "shared")
    block_bytes = grid.shared_bytes + grid.static_shared_bytes + threads * stack + 1
    step = max(min(BATCH_LANES // threads, BATCH_BYTES // block_bytes), 1)
    with np.errstate(all="ignore"):
        for first in range(0, blocks, step):
            Batch(grid, first, min(step, blocks - first)).run(Frame(code, symbols))


class Batch:
    """Blocks that run together, with their shared and local memory."""

    def __init__(self, grid: Grid, first: int, blocks: int) -> None:
        self.grid: Grid = grid
        self.first = first
        self.clock: int = 0
        self.threads = math.prod(grid.threads)
        self.warps = -(-self.threads // 32)
        self.lanes = np.arange(blocks * self.threads).reshape(blocks, self.threads)
        self.memory = Memory(grid.memory)
        self._addresses: dict[object, Array] = {}
        self._alive = np.ones(self.lanes.shape, bool)
        self._ready: dict[Spot, list[Group]] = collections.defaultdict(list)
        self._polling: list[tuple[Group, Block]] = []
        self._meeting: dict[Spot, list[Group]] = collections.defaultdict(list)

    def run(self, frame: Frame) -> None:
        self._send(Group(self, self.lanes, frame, [Registers(frame.code.blank)]), frame.code.blocks[0])
        while self._ready or self._wake():
            spot = min(self._ready)
            groups = self._ready.pop(spot)
            block = groups[0].frame.code.blocks[spot[-1]]
            self._execute(merge(groups, block.live), block)

    def address(self, group: Group, name: str) -> Array:
        """Where a variable lies. Shared and local memory are laid out on first use."""
        frame, image = group.frame, self.grid.image
        if (known := frame.symbols.get(name, image.addresses.get(name))) is not None:
            return known
        variable = frame.code.function.variables.get(name) or image.program.variables.get(name)
        if variable is None:
            raise Unsupported(f"the simulator has no `{name}`")
        if variable.space != "shared":
            return self.allocate((name, frame.code, len(frame.path)), label(name), "local", variable.size)
        if variable.external:
            return self.allocate(None, "dynamic shared memory", "shared", self.grid.shared_bytes)
        return self.allocate(name, label(name), "shared", variable.size)

    def allocate(self, key: object, name: str, space: str, size: int) -> Array:
        """The address of a region with a copy for each block or thread, which is made once for each `key`."""
        if key not in self._addresses:
            copies = len(self.lanes) if space == "shared" else self.lanes.size
            self._addresses[key] = pointer(self.memory.add(name, space, size, copies).base)
        return self._addresses[key]

    def _execute(self, group: Group, block: Block) -> None:
        code, registers, instruction = group.frame.code, group.registers, block.end
        self.clock += 1
        try:
            if block.steps is None:
                steps = []
                for instruction, dead in zip(block.body, code.deaths(block), strict=True):
                    steps.append((decoder.action(instruction, code), instruction, dead))
                block.steps = steps
            for action, instruction, dead in block.steps:  # noqa: B007
                action(group)
                for name in dead:
                    registers.pop(name, None)
            instruction = block.end
            self._leave(group, block)
        except BadAccess as error:
            raise self._fault(MemoryFault, str(error), instruction, group, error.position) from None
        except Unsupported as error:
            place = _place(instruction, group)
            raise Unsupported(f"{error}{f' (line {place.line})' if place else ''}. Run this kernel on a GPU.") from None

    def _leave(self, group: Group, block: Block) -> None:
        end, code = block.end, group.frame.code
        if end is None or (end.op == "bra" and not end.guard):
            self._send(group, block.successors[0], block)
        elif end.op == "bra":
            self._branch(group, block, _reader(code, end.guard, "pred")(group))
        elif end.op in WAITS:
            self._meeting[(*group.frame.path, block.rank)].append(group)
            if group.is_whole:
                self._meet((*group.frame.path, block.rank), None)
        elif end.op == "brx":
            for index, part in _by_value(group, _reader(code, end.operands[0], "u32")(group)):
                self._send(part, block.successors[index], block)
        elif end.op == "call":
            self._call(group, block, end)
        elif end.op == "ret" and group.frame.caller:
            caller = group.frame.caller
            following = caller.code.blocks[group.frame.path[-2]].successors[0]
            self._send(Group(self, group.lanes, caller, group.stack[:-1]), following)
        else:
            self._alive.reshape(-1)[slice(None) if group.is_whole else group.lanes] = False
            if end.op == "exit" and not end.modifiers and self.grid.is_over():
                raise Halted

    def _send(self, group: Group, block: Block, origin: Block | None = None) -> None:
        # Threads that may be waiting for a lock let all the others run before they look again.
        if block.polls and origin and origin.rank >= block.rank and not group.is_whole:
            self._polling.append((group, block))
        else:
            self._ready[(*group.frame.path, block.rank)].append(group)

    def _branch(self, group: Group, block: Block, taken: Array) -> None:
        target, following = block.successors
        count = np.count_nonzero(taken)
        if count in (0, taken.size):
            self._send(group, target if count else following, block)
        else:
            taken = group.flat(taken)
            self._send(group.select(np.flatnonzero(taken), target.live), target, block)
            self._send(group.select(np.flatnonzero(~taken), following.live), following, block)

    def _call(self, group: Group, block: Block, call: Instruction) -> None:
        frame, image, given = group.frame, self.grid.image, list(call.operands)
        results = ptx.members(given.pop(0)) if given[0].startswith("(") else []
        arguments = ptx.members(given[1]) if given[1:] and given[1].startswith("(") else []
        if len(group.stack) > DEEPEST_CALL:
            raise BadAccess(f"stack overflow: calls are nested {DEEPEST_CALL} deep", 0)
        if given[0] in image.program.external:
            raise Unsupported(f"the simulator has no `{given[0]}` function")
        places = [self.address(group, name) for name in (*results, *arguments)]
        for address, part in _by_value(group, _reader(frame.code, given[0], "u64")(group)):
            if address not in image.callees:
                raise self._fault(MemoryFault, f"call of {address:#x}, where there is no function", call, part, 0)
            code = image.code(image.callees[address])
            declared = (*code.function.results[: len(results)], *code.function.parameters)
            symbols = {variable.name: place for variable, place in zip(declared, places, strict=False)}
            inner = Frame(code, symbols, (*frame.path, block.rank, address), frame)
            self._send(Group(self, part.lanes, inner, [*part.stack, Registers(code.blank)]), code.blocks[0])

    def _wake(self) -> bool:
        """Once nothing can run: frees the threads whose wait is over. False when every thread has finished."""
        if self._meeting:
            waiting = {spot: self._gathered(spot) for spot in self._meeting}
            for spot, free in self._free(waiting).items():
                self._meet(spot, free)
        for group, block in self._polling:
            self._send(group, block)
        self._polling.clear()
        if self._meeting and not self._ready:
            group, block, _ = self._gathered(min(self._meeting))
            message = "these threads wait here for others, which wait somewhere else"
            raise self._fault(BarrierDivergence, message, block.end, group, 0)
        return bool(self._ready)

    def _gathered(self, spot: Spot) -> tuple[Group, Block, warps.Meeting]:
        groups = self._meeting[spot]
        code = groups[0].frame.code
        block = code.blocks[spot[-1]]
        groups[:] = [merge(groups, block.live)]
        return groups[0], block, _meeting(code, block.end)

    def _free(self, waiting: dict[Spot, tuple[Group, Block, warps.Meeting]]) -> dict[Spot, Array]:
        """Which lanes have been joined by all for whom they wait. Threads that have left count as come."""
        alive = np.packbits(np.pad(self._alive, [(0, 0), (0, -self.threads % 32)]), bitorder="little").view(np.uint32)
        # Plain barriers pair up across the arms of a branch. Threads that exchange values must be at one instruction.
        come: dict[object, Array] = collections.defaultdict(lambda: np.zeros_like(alive))
        kinds = {spot: spot if meeting.action else bool(meeting.members) for spot, (_, _, meeting) in waiting.items()}
        for spot, (group, _, _) in waiting.items():
            come[kinds[spot]] |= warps.masks(group)
        free = {}
        for spot, (group, _, meeting) in waiting.items():
            absent = alive & ~come[kinds[spot]]
            if meeting.members:
                free[spot] = absent[warps.seats(group) >> 5] & group.flat(meeting.members(group)) == 0
            else:
                free[spot] = group.flat(~absent.reshape(-1, self.warps).any(axis=1)[group.blocks])
        return free

    def _meet(self, spot: Spot, free: Array | None) -> None:
        group, block, meeting = self._gathered(spot)
        going, staying = (group, None) if free is None else group.split(free, block.live)
        del self._meeting[spot]
        if staying:
            self._meeting[spot].append(staying)
        if going:
            if meeting.action:
                meeting.action(going)
            self._send(going, block.successors[0])

    def _fault(
        self, kind: type[KernelFault], message: str, instruction: Instruction | None, group: Group, position: int
    ) -> KernelFault:
        block, thread = divmod(int(group.lanes.reshape(-1)[position]), self.threads)
        where = _unravel(self.first + block, self.grid.blocks), _unravel(thread, self.grid.threads)
        return kind(message, _place(instruction, group), *where)


_reader = functools.lru_cache(maxsize=4096)(operands.reader)


@functools.lru_cache(maxsize=1024)
def _meeting(code: Code, instruction: Instruction) -> warps.Meeting:
    return decoder.meeting(instruction, code)


def _by_value(group: Group, values: Array) -> list[tuple[int, Group]]:
    distinct = np.unique(values).tolist()
    if len(distinct) == 1:
        return [(distinct[0], group)]
    everything, flat = frozenset(group.registers), group.flat(values)
    return [(value, group.select(np.flatnonzero(flat == value), everything)) for value in distinct]


def _place(instruction: Instruction | None, group: Group) -> Place | None:
    """An instruction's place in the source, or failing that the place of the call that led to it."""
    place, frame = instruction.place if instruction else None, group.frame
    while not place and frame.caller:
        call = frame.caller.code.blocks[frame.path[-2]].end
        place, frame = call.place if call else None, frame.caller
    return place


def _unravel(number: int, sides: Triple) -> Triple:
    return number % sides[0], number // sides[0] % sides[1], number // (sides[0] * sides[1])
