"""Reads the debug information of a module that is in memory."""

import ctypes
import functools
import re
from collections.abc import Iterator
from typing import NamedTuple

from rustkernel.compilers.rustc.llvm.ir.capi import linked_list, llvm, take_message
from rustkernel.compilers.rustc.llvm.ir.module import Module
from rustkernel.compilers.rustc.llvm.ir.values import Function, Global, Instruction, Value
from rustkernel.compilers.simt.debug_info import DebugInfo, DebugNode

_DECLARE = 1
_NODE = re.compile(r"(?:<0x\w+> = )?(?:distinct )?!\w*[({](.*)[)}]", re.S)


class Declaration(NamedTuple):
    """A `#dbg_declare` record."""

    address: Value
    variable: DebugNode
    operations: list[str]
    """The DWARF expression that leads from the address to the variable."""


class DebugRecords(DebugInfo):
    """The C API has no accessor for most fields of a node. But it prints a node, with its operands as addresses."""

    def __init__(self, module: Module) -> None:
        super().__init__("")
        self._context = module.context.handle
        self._node = functools.cache(self._read)

    def get(self, reference: str) -> DebugNode | None:
        return self._node(int(reference[1:-1], 16)) if reference.startswith("<0x") else None

    def location(self, instruction: Instruction) -> DebugNode | None:
        """Returns the position of an instruction in its own function. For inlined code that is the call's."""
        location = llvm.InstructionGetDebugLoc(instruction.handle)
        while location and (call := llvm.DILocationGetInlinedAt(location)):
            location = call
        return self._node(location) if location else None

    def subprogram(self, function: Function) -> DebugNode | None:
        return self._node(handle) if (handle := llvm.GetSubprogram(function.handle)) else None

    def static(self, variable: Global) -> DebugNode | None:
        """Returns the description of a global variable."""
        count = ctypes.c_size_t()
        entries = llvm.GlobalCopyAllMetadata(variable.handle, ctypes.byref(count))
        nodes = [self._node(llvm.ValueMetadataEntriesGetMetadata(entries, index)) for index in range(count.value)]
        llvm.DisposeValueMetadataEntries(entries)
        return next(filter(None, (node.child("var") for node in nodes)), None)

    def declarations(self, instruction: Instruction) -> Iterator[Declaration]:
        """Yields the records that stand before an instruction, leaving out those of inlined code."""
        for record in linked_list(llvm.GetFirstDbgRecord(instruction.handle), llvm.GetNextDbgRecord):
            is_inlined = llvm.DILocationGetInlinedAt(llvm.DbgRecordGetDebugLoc(record))
            is_wanted = llvm.DbgRecordGetKind(record) == _DECLARE and not is_inlined
            if is_wanted and (address := llvm.DbgVariableRecordGetValue(record, 0)):
                expression = self._text(llvm.DbgVariableRecordGetExpression(record))
                variable = self._node(llvm.DbgVariableRecordGetVariable(record))
                yield Declaration(Value.wrap(address), variable, re.findall(r"\w+", expression))

    def _read(self, handle: int) -> DebugNode:
        return DebugNode(self, self._text(handle))

    def _text(self, handle: int) -> str:
        printed = take_message(llvm.PrintValueToString(llvm.MetadataAsValue(self._context, handle)))
        match = _NODE.fullmatch(printed.strip())
        return match[1] if match else ""
