"""LLVM's values: constants, instructions, blocks, parameters, functions and globals."""

import ctypes
from collections.abc import Sequence
from typing import TypeAlias

from rustkernel.compilers.rustc.llvm.ir.attributes import Attributes
from rustkernel.compilers.rustc.llvm.ir.capi import (
    Handle,
    array,
    linked_list,
    llvm,
    read_bytes,
    read_text,
    sized,
    take_message,
)
from rustkernel.compilers.rustc.llvm.ir.enums import (
    FLAGS,
    INTEGER_PREDICATES,
    LINKAGES,
    METADATA_TUPLE,
    OPCODES,
    ORDERINGS,
    PTX_KERNEL,
    Kind,
)
from rustkernel.compilers.rustc.llvm.ir.types import Context, Type

Metadata: TypeAlias = "str | Value | tuple[Metadata, ...]"
"""A metadata string, a constant, or a node."""


class Value(Handle):
    __slots__ = ()

    @staticmethod
    def wrap(handle: int) -> "Value":
        """Returns an instance of the subclass for the value's kind."""
        return _SUBCLASSES.get(llvm.GetValueKind(handle), Value)(handle)

    @staticmethod
    def integer(type: Type, number: int) -> "Value":
        """Returns an integer constant. The number may be signed or unsigned, and wraps to the type's width."""
        count = -(-type.width // 64)
        words = (ctypes.c_uint64 * count)(*(number >> 64 * index & 2**64 - 1 for index in range(count)))
        return Value(llvm.ConstIntOfArbitraryPrecision(type.handle, count, words))

    @staticmethod
    def zero(type: Type) -> "Value":
        return Value(llvm.ConstNull(type.handle))

    @staticmethod
    def undef(type: Type) -> "Value":
        return Value(llvm.GetUndef(type.handle))

    @staticmethod
    def poison(type: Type) -> "Value":
        return Value(llvm.GetPoison(type.handle))

    def __repr__(self) -> str:
        return take_message(llvm.PrintValueToString(self.handle)).strip()

    @property
    def type(self) -> Type:
        return Type(llvm.TypeOf(self.handle))

    @property
    def context(self) -> Context:
        return Context(llvm.GetValueContext(self.handle))

    @property
    def name(self) -> str:
        return read_text(llvm.GetValueName2, self.handle)

    @name.setter
    def name(self, name: str) -> None:
        llvm.SetValueName2(self.handle, *sized(name))

    @property
    def opcode(self) -> str:
        """The opcode of an instruction or a constant expression, as the IR spells it. It is empty for other values."""
        is_expression = llvm.GetValueKind(self.handle) == Kind.CONSTANT_EXPRESSION
        return OPCODES[llvm.GetConstOpcode(self.handle)] if is_expression else ""

    @property
    def is_constant(self) -> bool:
        return bool(llvm.IsAConstant(self.handle))

    @property
    def unsigned(self) -> int | None:
        """The value of an integer constant, or None for any other value."""
        if llvm.GetValueKind(self.handle) != Kind.CONSTANT_INTEGER or not (width := self.type.width):
            return None
        if width > 64:
            return int(repr(self).split()[1]) % (1 << width)
        return int(llvm.ConstIntGetZExtValue(self.handle))

    @property
    def signed(self) -> int | None:
        number = self.unsigned
        if number is None:
            return None
        width = self.type.width
        return number - (1 << width) if number >> width - 1 else number

    @property
    def data(self) -> bytes | None:
        """The bytes of a constant array of numbers, or None for any other value."""
        is_data = llvm.GetValueKind(self.handle) == Kind.CONSTANT_DATA_ARRAY
        return read_bytes(llvm.GetRawDataValues, self.handle) if is_data else None

    @property
    def operands(self) -> list["Value"]:
        """The operands of an instruction or a constant. A call's last operand is its callee."""
        if not isinstance(self, Instruction) and not self.is_constant:
            return []
        return [Value.wrap(llvm.GetOperand(self.handle, index)) for index in range(llvm.GetNumOperands(self.handle))]

    @property
    def users(self) -> list["Value"]:
        """The instructions and constants that have this value as an operand, once each. Numbers have no such list."""
        uses = linked_list(llvm.GetFirstUse(self.handle), llvm.GetNextUse)
        return [Value.wrap(user) for user in dict.fromkeys(map(llvm.GetUser, uses))]

    def replace_all_uses_with(self, other: "Value") -> None:
        llvm.ReplaceAllUsesWith(self.handle, other.handle)

    def to_generic_pointer(self) -> "Value":
        """Casts a constant pointer to the generic address space."""
        return Value.wrap(llvm.ConstAddrSpaceCast(self.handle, self.context.pointer().handle))


class Instruction(Value):
    __slots__ = ()

    @property
    def opcode(self) -> str:
        return OPCODES[llvm.GetInstructionOpcode(self.handle)]

    @property
    def block(self) -> "Block":
        return Block(llvm.GetInstructionParent(self.handle))

    @property
    def function(self) -> "Function":
        return self.block.function

    @property
    def next(self) -> "Instruction | None":
        return Instruction.optional(llvm.GetNextInstruction(self.handle))

    @property
    def previous(self) -> "Instruction | None":
        return Instruction.optional(llvm.GetPreviousInstruction(self.handle))

    def set_operand(self, index: int, value: Value) -> None:
        llvm.SetOperand(self.handle, index, value.handle)

    def clone(self) -> "Instruction":
        """Returns a copy with the same operands, flags and metadata. `Builder.insert` puts it into a block."""
        return Instruction(llvm.InstructionClone(self.handle))

    def erase(self) -> None:
        """Deletes the instruction. Any use that is left becomes poison."""
        if llvm.GetFirstUse(self.handle):
            self.replace_all_uses_with(Value.poison(self.type))
        llvm.InstructionEraseFromParent(self.handle)

    def replace_with(self, other: Value) -> None:
        self.replace_all_uses_with(other)
        llvm.InstructionEraseFromParent(self.handle)

    @property
    def predicate(self) -> str:
        """An `icmp`'s predicate, such as `ult`. It is empty for other instructions."""
        return INTEGER_PREDICATES.get(llvm.GetICmpPredicate(self.handle), "")

    @property
    def source_type(self) -> Type:
        """The type that a `getelementptr` indexes, or that an `alloca` allocates."""
        getter = llvm.GetAllocatedType if self.opcode == "alloca" else llvm.GetGEPSourceElementType
        return Type(getter(self.handle))

    @property
    def flags(self) -> frozenset[str]:
        """The flags that can make the result poison, such as `nsw`, `nuw`, `exact` and `inbounds`."""
        bits = FLAGS.get(self.opcode, {}).items()
        return frozenset(flag for flag, (getter, _, bit) in bits if getattr(llvm, getter)(self.handle) & bit)

    @flags.setter
    def flags(self, flags: frozenset[str]) -> None:
        masks: dict[str, int] = {}
        for flag, (_, setter, bit) in FLAGS.get(self.opcode, {}).items():
            masks[setter] = masks.get(setter, 0) | bit * (flag in flags)
        for setter, mask in masks.items():
            getattr(llvm, setter)(self.handle, mask)

    def allow_contraction(self) -> None:
        """Adds the fast-math flag `contract`. This is much quicker than setting `flags`."""
        llvm.SetFastMathFlags(self.handle, llvm.GetFastMathFlags(self.handle) | FLAGS["fadd"]["contract"][2])

    @property
    def alignment(self) -> int:
        return int(llvm.GetAlignment(self.handle))

    @property
    def is_volatile(self) -> bool:
        return self.opcode in ("load", "store", "atomicrmw", "cmpxchg") and bool(llvm.GetVolatile(self.handle))

    @property
    def ordering(self) -> str:
        """The memory ordering of a load, a store, an `atomicrmw` or a fence. It is empty if there is none."""
        has_ordering = self.opcode in ("load", "store", "atomicrmw", "fence")
        return ORDERINGS[llvm.GetOrdering(self.handle)] if has_ordering else ""

    @property
    def sync_scope(self) -> int:
        return int(llvm.GetAtomicSyncScopeID(self.handle))

    @property
    def is_atomic(self) -> bool:
        return self.opcode == "cmpxchg" or bool(self.ordering)

    @property
    def may_write_memory(self) -> bool:
        """As LLVM defines it, so this includes volatile and ordered loads, and assembly with side effects."""
        opcode = self.opcode
        if opcode == "call":
            return all(attributes.may_write_memory for attributes in self._call_attributes())
        return opcode == "store" or self.is_volatile or self.is_atomic

    @property
    def incomings(self) -> list[tuple[Value, "Block"]]:
        """A phi's value for each edge into its block."""
        return [
            (Value.wrap(llvm.GetIncomingValue(self.handle, index)), Block(llvm.GetIncomingBlock(self.handle, index)))
            for index in range(llvm.CountIncoming(self.handle))
        ]

    def add_incoming(self, value: Value, block: "Block") -> None:
        llvm.AddIncoming(self.handle, array([value]), array([block]), 1)

    @property
    def successors(self) -> list["Block"]:
        """A terminator's targets. For a conditional `br`, the target for true is first, and operand 0 is the test."""
        return [Block(llvm.GetSuccessor(self.handle, index)) for index in range(llvm.GetNumSuccessors(self.handle))]

    def set_successor(self, index: int, block: "Block") -> None:
        """Redirects one edge. This does not update any phi."""
        llvm.SetSuccessor(self.handle, index, block.handle)

    @property
    def callee(self) -> "Function | None":
        """The function that a direct call calls, or None for any other instruction."""
        called = Value.wrap(llvm.GetCalledValue(self.handle)) if self.opcode == "call" else None
        return called if isinstance(called, Function) else None

    @property
    def callee_name(self) -> str:
        return callee.name if (callee := self.callee) else ""

    @property
    def arguments(self) -> list[Value]:
        return self.operands[: llvm.GetNumArgOperands(self.handle)]

    @property
    def assembly(self) -> str | None:
        """The text of a call of inline assembly, or None for any other instruction."""
        if self.opcode != "call" or llvm.GetValueKind(called := llvm.GetCalledValue(self.handle)) != Kind.INLINE_ASM:
            return None
        return read_text(llvm.GetInlineAsmAsmString, called)

    @property
    def constraints(self) -> str:
        """The operand constraints of a call of inline assembly."""
        return read_text(llvm.GetInlineAsmConstraintString, llvm.GetCalledValue(self.handle))

    @property
    def has_side_effects(self) -> bool:
        """Whether a call of inline assembly is marked `sideeffect`."""
        return bool(llvm.GetInlineAsmHasSideEffects(llvm.GetCalledValue(self.handle)))

    @property
    def attributes(self) -> Attributes:
        """A call's own function attributes, without those of its callee."""
        return Attributes(self.handle, is_call=True)

    @property
    def argument_attributes(self) -> list[Attributes]:
        return [Attributes(self.handle, index + 1, True) for index in range(llvm.GetNumArgOperands(self.handle))]

    @property
    def is_convergent(self) -> bool:
        return self.opcode == "call" and any("convergent" in attributes for attributes in self._call_attributes())

    def _call_attributes(self) -> list[Attributes]:
        return [self.attributes, callee.attributes] if (callee := self.callee) else [self.attributes]

    def copy_location(self, other: "Instruction") -> None:
        """Gives this instruction the source position of `other`."""
        llvm.InstructionSetDebugLoc(self.handle, llvm.InstructionGetDebugLoc(other.handle))

    @property
    def line(self) -> int:
        """The source line, or 0 if there is none."""
        return int(llvm.GetDebugLocLine(self.handle))

    def metadata(self, kind: str) -> tuple[Metadata, ...] | None:
        """Returns the operands of an attached node. A loop's node is given without its reference to itself."""
        node = llvm.GetMetadata(self.handle, llvm.GetMDKindIDInContext(self.context.handle, *sized(kind)))
        return _read_node(node) if node else None

    def set_metadata(self, kind: str, operands: Sequence[Metadata] | None) -> None:
        """Attaches a node, or removes it. For a loop's hints, use `set_loop_hints`."""
        context = self.context
        self._attach(kind, None if operands is None else _make_metadata(context, tuple(operands)))

    @staticmethod
    def set_loop_hints(latches: Sequence["Instruction"], hints: Sequence[Metadata]) -> None:
        """Gives the branches of a loop's back edges one new `!llvm.loop`, as in `[("llvm.loop.unroll.full",)]`."""
        context = latches[0].context
        itself = llvm.TemporaryMDNode(context.handle, None, 0)
        operands = [Handle(itself), *(Handle(_make_metadata(context, hint)) for hint in hints)]
        node = llvm.MDNodeInContext2(context.handle, array(operands), len(operands))
        llvm.MetadataReplaceAllUsesWith(itself, node)
        for latch in latches:
            latch._attach("llvm.loop", node)

    def _attach(self, kind: str, node: int | None) -> None:
        context = self.context.handle
        value = llvm.MetadataAsValue(context, node) if node else None
        llvm.SetMetadata(self.handle, llvm.GetMDKindIDInContext(context, *sized(kind)), value)


class Block(Value):
    __slots__ = ()

    @property
    def function(self) -> "Function":
        return Function(llvm.GetBasicBlockParent(self.handle))

    @property
    def instructions(self) -> list[Instruction]:
        return list(map(Instruction, linked_list(llvm.GetFirstInstruction(self.handle), llvm.GetNextInstruction)))

    @property
    def phis(self) -> list[Instruction]:
        found, instruction = [], Instruction.optional(llvm.GetFirstInstruction(self.handle))
        while instruction and instruction.opcode == "phi":
            found.append(instruction)
            instruction = instruction.next
        return found

    @property
    def terminator(self) -> Instruction:
        return Instruction(llvm.GetBasicBlockTerminator(self.handle))

    @property
    def successors(self) -> list["Block"]:
        """The target of each edge out of the block, so a block may occur twice."""
        return self.terminator.successors

    @property
    def predecessors(self) -> list["Block"]:
        """The source of each edge into the block, so a block may occur twice."""
        uses = linked_list(llvm.GetFirstUse(self.handle), llvm.GetNextUse)
        return [Instruction(llvm.GetUser(use)).block for use in uses]

    def move_after(self, other: "Block") -> None:
        llvm.MoveBasicBlockAfter(self.handle, other.handle)

    def move_before(self, other: "Block") -> None:
        llvm.MoveBasicBlockBefore(self.handle, other.handle)

    def erase(self) -> None:
        """Deletes a block that nothing branches to. This does not update the phis of its successors."""
        for instruction in reversed(self.instructions):
            instruction.erase()
        llvm.DeleteBasicBlock(self.handle)


class Parameter(Value):
    __slots__ = ()

    @property
    def function(self) -> "Function":
        return Function(llvm.GetParamParent(self.handle))

    @property
    def index(self) -> int:
        return self.function.parameters.index(self)

    @property
    def attributes(self) -> Attributes:
        return Attributes(self.function.handle, self.index + 1)


class Global(Value):
    """A global variable, or a function."""

    __slots__ = ()

    @property
    def value_type(self) -> Type:
        return Type(llvm.GlobalGetValueType(self.handle))

    @property
    def is_declaration(self) -> bool:
        return bool(llvm.IsDeclaration(self.handle))

    @property
    def linkage(self) -> str:
        return LINKAGES[llvm.GetLinkage(self.handle)]

    @linkage.setter
    def linkage(self, linkage: str) -> None:
        # LLVM allows only the default visibility on a local symbol, and PTX has no other.
        llvm.SetVisibility(self.handle, 0)
        llvm.SetLinkage(self.handle, LINKAGES.index(linkage))

    @property
    def alignment(self) -> int:
        return int(llvm.GetAlignment(self.handle))

    @property
    def is_read_only(self) -> bool:
        return bool(llvm.IsGlobalConstant(self.handle))

    @property
    def initialiser(self) -> Value | None:
        handle = llvm.GetInitializer(self.handle)
        return Value.wrap(handle) if handle else None

    def erase(self) -> None:
        llvm.DeleteGlobal(self.handle)

    def replace_with(self, other: Value) -> None:
        self.replace_all_uses_with(other)
        self.erase()


class Function(Global):
    __slots__ = ()

    @property
    def is_kernel(self) -> bool:
        return bool(llvm.GetFunctionCallConv(self.handle) == PTX_KERNEL)

    @property
    def has_debug_info(self) -> bool:
        return bool(llvm.GetSubprogram(self.handle))

    @property
    def attributes(self) -> Attributes:
        return Attributes(self.handle)

    @property
    def parameters(self) -> list[Parameter]:
        return list(map(Parameter, linked_list(llvm.GetFirstParam(self.handle), llvm.GetNextParam)))

    @property
    def parameter_attributes(self) -> list[Attributes]:
        return [Attributes(self.handle, index + 1) for index in range(llvm.CountParams(self.handle))]

    @property
    def blocks(self) -> list[Block]:
        """The blocks, of which the first is the entry."""
        return list(map(Block, linked_list(llvm.GetFirstBasicBlock(self.handle), llvm.GetNextBasicBlock)))

    @property
    def instructions(self) -> list[Instruction]:
        return [instruction for block in self.blocks for instruction in block.instructions]

    @property
    def calls(self) -> list[Instruction]:
        """The direct calls of this function."""
        return [user for user in self.users if isinstance(user, Instruction) and user.callee == self]

    def add_block(self, name: str = "") -> Block:
        return Block(llvm.AppendBasicBlockInContext(self.context.handle, self.handle, name.encode()))

    def erase(self) -> None:
        llvm.DeleteFunction(self.handle)


_SUBCLASSES: dict[int, type[Value]] = {
    Kind.PARAMETER: Parameter,
    Kind.BLOCK: Block,
    Kind.FUNCTION: Function,
    Kind.ALIAS: Global,
    Kind.VARIABLE: Global,
    Kind.INSTRUCTION: Instruction,
}


def _read_node(node: int) -> tuple[Metadata, ...]:
    def read(operand: int) -> Metadata:
        if llvm.IsAMDString(operand):
            return read_text(llvm.GetMDString, operand)
        # Other kinds of node, such as a source position, stay opaque.
        is_tuple = llvm.IsAMDNode(operand) and llvm.GetMetadataKind(llvm.ValueAsMetadata(operand)) == METADATA_TUPLE
        return _read_node(operand) if is_tuple else Value.wrap(operand)

    operands = (ctypes.c_void_p * llvm.GetMDNodeNumOperands(node))()
    llvm.GetMDNodeOperands(node, operands)
    return tuple(read(operand) for operand in operands if operand and operand != node)


def _make_metadata(context: Context, metadata: Metadata) -> int:
    if isinstance(metadata, str):
        return int(llvm.MDStringInContext2(context.handle, *sized(metadata)))
    if isinstance(metadata, Value):
        return int(llvm.ValueAsMetadata(metadata.handle))
    operands = [Handle(_make_metadata(context, operand)) for operand in metadata]
    return int(llvm.MDNodeInContext2(context.handle, array(operands), len(operands)))
