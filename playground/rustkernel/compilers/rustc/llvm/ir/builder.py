"""Makes instructions."""

from collections.abc import Sequence
from typing import Self

from rustkernel.compilers.rustc.llvm.ir.capi import LLVMError, array, llvm, sized
from rustkernel.compilers.rustc.llvm.ir.enums import INTEGER_PREDICATES, OPCODES, ORDERINGS
from rustkernel.compilers.rustc.llvm.ir.types import Context, Type
from rustkernel.compilers.rustc.llvm.ir.values import Block, Function, Instruction, Value

_NUMBERS = {word: number for table in (OPCODES, INTEGER_PREDICATES, ORDERINGS) for number, word in table.items()}
_builders: dict[Context, list[int]] = {}


class Builder:
    """Inserts instructions at one place, with one source position.

    LLVM folds an operation on constants, so many methods may return a constant. Where a method takes an int as an
    operand, the int gets the type of the other operand.
    """

    def __init__(self, context: Context) -> None:
        self.context = context
        self._handle = llvm.CreateBuilderInContext(context.handle)
        _builders.setdefault(context, []).append(self._handle)

    @staticmethod
    def dispose_all(context: Context) -> None:
        """Frees a context's builders, which must come before the context is freed.

        Freeing a builder writes to its source position, which the context owns. So the garbage collector cannot do it.
        """
        for handle in _builders.pop(context, []):
            llvm.DisposeBuilder(handle)

    @classmethod
    def before(cls, instruction: Instruction) -> Self:
        """Returns a builder that inserts before an instruction, with that instruction's source position."""
        builder = cls(instruction.context)
        llvm.PositionBuilderBefore(builder._handle, instruction.handle)
        return builder.located_at(instruction)

    @classmethod
    def after(cls, instruction: Instruction) -> Self:
        """Returns a builder that inserts after an instruction and any phis, with that instruction's source position."""
        following = instruction.next
        while following and following.opcode == "phi":
            following = following.next
        return (cls.before(following) if following else cls.at_end(instruction.block)).located_at(instruction)

    @classmethod
    def at_end(cls, block: Block) -> Self:
        builder = cls(block.context)
        llvm.PositionBuilderAtEnd(builder._handle, block.handle)
        return builder

    def located_at(self, instruction: Instruction) -> Self:
        """Gives the instructions that follow the source position of `instruction`."""
        llvm.SetCurrentDebugLocation2(self._handle, llvm.InstructionGetDebugLoc(instruction.handle))
        return self

    @property
    def block(self) -> Block:
        return Block(llvm.GetInsertBlock(self._handle))

    def insert(self, instruction: Instruction) -> Instruction:
        """Puts a clone here, or moves an instruction here from its block. It keeps its name and its source position."""
        name, location = instruction.name, llvm.InstructionGetDebugLoc(instruction.handle)
        if llvm.GetInstructionParent(instruction.handle):
            llvm.InstructionRemoveFromParent(instruction.handle)
        llvm.InsertIntoBuilder(self._handle, instruction.handle)
        llvm.InstructionSetDebugLoc(instruction.handle, location)
        instruction.name = name
        return instruction

    def integer(self, width: int, number: int) -> Value:
        return Value.integer(self.context.integer(width), number)

    def binary(self, opcode: str, left: Value, right: Value | int, *flags: str) -> Value:
        operands = left.handle, _like(left, right).handle
        result = Value.wrap(llvm.BuildBinOp(self._handle, _NUMBERS[opcode], *operands, b""))
        if flags and isinstance(result, Instruction):
            result.flags = frozenset(flags)
        return result

    def icmp(self, predicate: str, left: Value, right: Value | int) -> Value:
        operands = left.handle, _like(left, right).handle
        return Value.wrap(llvm.BuildICmp(self._handle, _NUMBERS[predicate], *operands, b""))

    def select(self, condition: Value, if_true: Value, if_false: Value | int) -> Value:
        operands = condition.handle, if_true.handle, _like(if_true, if_false).handle
        return Value.wrap(llvm.BuildSelect(self._handle, *operands, b""))

    def cast(self, opcode: str, value: Value, type: Type) -> Value:
        """Makes a cast such as `zext`. A value that already has the type is returned as it is."""
        return Value.wrap(llvm.BuildCast(self._handle, _NUMBERS[opcode], value.handle, type.handle, b""))

    def freeze(self, value: Value) -> Instruction:
        return Instruction(llvm.BuildFreeze(self._handle, value.handle, b""))

    def gep(self, source_type: Type, pointer: Value, *indices: Value | int) -> Value:
        """Makes a `getelementptr` with no flags. An int is an `i64`."""
        values = [self.integer(64, index) if isinstance(index, int) else index for index in indices]
        arguments = source_type.handle, pointer.handle, array(values), len(values)
        return Value.wrap(llvm.BuildGEP2(self._handle, *arguments, b""))

    def extract_value(self, aggregate: Value, index: int) -> Value:
        return Value.wrap(llvm.BuildExtractValue(self._handle, aggregate.handle, index, b""))

    def extract_element(self, vector: Value, lane: int) -> Value:
        return Value.wrap(llvm.BuildExtractElement(self._handle, vector.handle, self.integer(32, lane).handle, b""))

    def insert_element(self, vector: Value, element: Value, lane: int) -> Value:
        operands = vector.handle, element.handle, self.integer(32, lane).handle
        return Value.wrap(llvm.BuildInsertElement(self._handle, *operands, b""))

    def phi(self, type: Type, incomings: Sequence[tuple[Value, Block]] = ()) -> Instruction:
        phi = Instruction(llvm.BuildPhi(self._handle, type.handle, b""))
        for value, block in incomings:
            phi.add_incoming(value, block)
        return phi

    def alloca(self, type: Type) -> Instruction:
        return Instruction(llvm.BuildAlloca(self._handle, type.handle, b""))

    def load(self, type: Type, pointer: Value, alignment: int = 0) -> Instruction:
        return _aligned(llvm.BuildLoad2(self._handle, type.handle, pointer.handle, b""), alignment)

    def store(self, value: Value, pointer: Value, alignment: int = 0) -> Instruction:
        return _aligned(llvm.BuildStore(self._handle, value.handle, pointer.handle), alignment)

    def fence(self, ordering: str, sync_scope: int) -> Instruction:
        return Instruction(llvm.BuildFenceSyncScope(self._handle, _NUMBERS[ordering], sync_scope, b""))

    def call(self, function: Function, *arguments: Value) -> Instruction:
        call = self._call(function.value_type, function.handle, arguments)
        llvm.SetInstructionCallConv(call.handle, llvm.GetFunctionCallConv(function.handle))
        return call

    def intrinsic(self, name: str, overloads: Sequence[Type], *arguments: Value) -> Instruction:
        """Calls an intrinsic, as in `intrinsic("llvm.umin", [a.type], a, b)`."""
        if not (number := llvm.LookupIntrinsicID(*sized(name))):
            raise LLVMError(f"there is no intrinsic {name}")
        module = llvm.GetGlobalParent(self.block.function.handle)
        declaration = llvm.GetIntrinsicDeclaration(module, number, array(overloads), len(overloads))
        return self.call(Function(declaration), *arguments)

    def assembly(
        self,
        text: str,
        constraints: str = "",
        *arguments: Value,
        result: Type | None = None,
        has_side_effects: bool = True,
    ) -> Instruction:
        """Calls inline assembly."""
        type = (result or self.context.void).function([argument.type for argument in arguments])
        callee = llvm.GetInlineAsm(type.handle, *sized(text), *sized(constraints), has_side_effects, False, 0, False)
        return self._call(type, callee, arguments)

    def br(self, target: Block) -> Instruction:
        return Instruction(llvm.BuildBr(self._handle, target.handle))

    def cond_br(self, condition: Value, if_true: Block, if_false: Block) -> Instruction:
        return Instruction(llvm.BuildCondBr(self._handle, condition.handle, if_true.handle, if_false.handle))

    def ret(self, value: Value | None = None) -> Instruction:
        return Instruction(llvm.BuildRet(self._handle, value.handle) if value else llvm.BuildRetVoid(self._handle))

    def unreachable(self) -> Instruction:
        return Instruction(llvm.BuildUnreachable(self._handle))

    @classmethod
    def replace_phi(cls, phi: Instruction, incomings: Sequence[tuple[Value, Block]]) -> Instruction:
        """Replaces a phi with a new one, because the C API cannot remove an edge from a phi or change its block."""
        name, replacement = phi.name, cls.before(phi).phi(phi.type, incomings)
        phi.replace_with(replacement)
        replacement.name = name
        return replacement

    @classmethod
    def split_before(cls, instruction: Instruction) -> Block:
        """Moves what comes before an instruction into a new block, and returns that block.

        The new block gets the edges into the old one, and ends with a branch to it. So no phi has to change.
        """
        tail = instruction.block
        head = tail.function.add_block()
        head.move_before(tail)
        for predecessor in set(tail.predecessors):
            branch = predecessor.terminator
            for index, target in enumerate(branch.successors):
                if target == tail:
                    branch.set_successor(index, head)
        builder, instructions = cls.at_end(head), tail.instructions
        for moved in instructions[: instructions.index(instruction)]:
            builder.insert(moved)
        builder.located_at(instruction).br(tail)
        return head

    def _call(self, type: Type, callee: int, arguments: Sequence[Value]) -> Instruction:
        return Instruction(llvm.BuildCall2(self._handle, type.handle, callee, array(arguments), len(arguments), b""))


def _like(model: Value, operand: Value | int) -> Value:
    return Value.integer(model.type, operand) if isinstance(operand, int) else operand


def _aligned(access: int, alignment: int) -> Instruction:
    if alignment:
        llvm.SetAlignment(access, alignment)
    return Instruction(access)
