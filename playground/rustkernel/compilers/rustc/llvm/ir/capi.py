"""Binds LLVM's C API with ctypes. `llvm.GetOperand` is `LLVMGetOperand`."""

import ctypes
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, Self

# Each key is a prototype: the result, and then the parameters. `p` is a handle or another pointer, `s` a string, `i` an
# int, a bool or an enum, `q` a size_t or a uint64_t, and `v` void.
_PROTOTYPES = {
    "v:": """InitializeNVPTXTargetInfo InitializeNVPTXTarget InitializeNVPTXTargetMC InitializeNVPTXAsmPrinter
        EnablePrettyStackTrace""",
    "p:": "ContextCreate CreatePassBuilderOptions",
    "v:p": """ContextDispose DisposeMessage DisposeErrorMessage DisposeMemoryBuffer DisposeModule DisposeBuilder
        DisposePassBuilderOptions InstructionEraseFromParent InstructionRemoveFromParent DeleteBasicBlock
        DeleteFunction DeleteGlobal GlobalClearMetadata DisposeValueMetadataEntries""",
    "p:p": """TypeOf GetTypeContext GetValueContext GetModuleContext GetModuleDataLayout GetElementType GetReturnType
        VoidTypeInContext HalfTypeInContext FloatTypeInContext DoubleTypeInContext PrintTypeToString PrintValueToString
        PrintModuleToString GetErrorMessage GetBufferStart GetDiagInfoDescription CloneModule CreateBuilderInContext
        GetFirstUse GetNextUse GetUser GetFirstFunction GetNextFunction GetFirstGlobal GetNextGlobal
        GetFirstGlobalAlias GetNextGlobalAlias GetFirstParam GetNextParam GetParamParent GetFirstBasicBlock
        GetNextBasicBlock GetBasicBlockParent GetBasicBlockTerminator GetFirstInstruction GetNextInstruction
        GetPreviousInstruction GetInstructionParent GetGlobalParent GlobalGetValueType GetInitializer GetSubprogram
        InstructionClone InstructionGetDebugLoc GetCalledValue GetCalledFunctionType GetGEPSourceElementType
        GetAllocatedType ValueAsMetadata IsAMDNode IsAMDString IsAConstant GetUndef GetPoison ConstNull
        BuildUnreachable BuildRetVoid GetInsertBlock GetDataLayoutStr DILocationGetInlinedAt GetFirstDbgRecord
        GetNextDbgRecord DbgRecordGetDebugLoc DbgVariableRecordGetVariable DbgVariableRecordGetExpression""",
    "i:p": """GetTypeKind GetIntTypeWidth GetPointerAddressSpace GetVectorSize CountParamTypes CountParams GetValueKind
        GetInstructionOpcode GetConstOpcode GetNumOperands GetNumArgOperands GetNumSuccessors CountIncoming
        GetICmpPredicate GetNSW GetNUW GetExact GetNNeg GetIsDisjoint GetICmpSameSign GEPGetNoWrapFlags
        GetFastMathFlags GetVolatile GetOrdering GetAtomicSyncScopeID GetAlignment GetLinkage IsDeclaration
        IsGlobalConstant GetFunctionCallConv GetInlineAsmHasSideEffects GetMDNodeNumOperands GetDiagInfoSeverity
        GetIntrinsicID GetDebugLocLine GetMetadataKind StripModuleDebugInfo DbgRecordGetKind""",
    "q:p": "ConstIntGetZExtValue GetEnumAttributeValue GetBufferSize",
    "v:pi": """SetNSW SetNUW SetExact SetNNeg SetIsDisjoint SetICmpSameSign GEPSetNoWrapFlags SetFastMathFlags
        SetVolatile SetAlignment SetLinkage SetVisibility SetExternallyInitialized SetGlobalConstant
        SetFunctionCallConv SetInstructionCallConv SetUnnamedAddress PassBuilderOptionsSetLoopUnrolling
        PassBuilderOptionsSetLoopVectorization PassBuilderOptionsSetLoopInterleaving
        PassBuilderOptionsSetSLPVectorization SetTargetMachineAsmVerbosity""",
    "p:pi": """IntTypeInContext PointerTypeInContext VectorType GetOperand GetSuccessor GetIncomingValue
        GetIncomingBlock GetMetadata GetAggregateElement DbgVariableRecordGetValue ValueMetadataEntriesGetMetadata""",
    "v:pp": """ReplaceAllUsesWith MetadataReplaceAllUsesWith InstructionSetDebugLoc SetCurrentDebugLocation2
        PositionBuilderAtEnd PositionBuilderBefore InsertIntoBuilder MoveBasicBlockAfter MoveBasicBlockBefore
        GetParamTypes GetMDNodeOperands SetInitializer""",
    "p:pp": """GetValueName2 GetInlineAsmAsmString GetInlineAsmConstraintString GetStringAttributeValue GetMDString
        GetRawDataValues MetadataAsValue ConstAddrSpaceCast BuildBr BuildRet GlobalCopyAllMetadata""",
    "i:pi": "GetCallSiteAttributeCount",
    "i:pp": "LinkModules2",
    "q:pp": "ABISizeOfType StoreSizeOfType",
    "p:pq": "ArrayType2",
    "p:ps": "GetNamedFunction GetNamedGlobal",
    "i:sq": "GetEnumAttributeKindForName LookupIntrinsicID",
    "i:psi": "GetMDKindIDInContext",
    "i:psq": "GetSyncScopeID",
    "i:pip": "VerifyModule",
    "i:ppp": "GetBitcodeModuleInContext2 ParseBitcodeInContext2",
    "i:spp": "GetTargetFromTriple CreateMemoryBufferWithContentsOfFile",
    "i:pppp": "ParseIRInContext",
    "i:ppipp": "TargetMachineEmitToMemoryBuffer",
    "v:ips": "ParseCommandLineOptions",
    "v:ppp": "ContextSetDiagnosticHandler AddCase",
    "v:pii": "RemoveEnumAttributeAtIndex RemoveCallSiteEnumAttribute",
    "v:pip": "SetOperand SetSuccessor SetMetadata AddAttributeAtIndex AddCallSiteAttribute GetCallSiteAttributes",
    "v:psq": "SetValueName2",
    "v:pisi": "RemoveStringAttributeAtIndex RemoveCallSiteStringAttribute",
    "v:pppi": "AddIncoming",
    "p:pii": "GetEnumAttributeAtIndex GetCallSiteEnumAttribute",
    "p:pip": "ConstIntOfArbitraryPrecision CreateTypeAttribute",
    "p:piq": "CreateEnumAttribute",
    "p:ppq": "MDNodeInContext2 TemporaryMDNode",
    "p:pps": "AppendBasicBlockInContext BuildFreeze BuildPhi BuildAlloca",
    "p:ppp": "BuildStore",
    "p:psp": "AddFunction",
    "p:psq": "MDStringInContext2",
    "p:sqs": "CreateMemoryBufferWithMemoryRangeCopy",
    "p:pisi": "GetStringAttributeAtIndex GetCallSiteStringAttribute",
    "p:piis": "BuildFenceSyncScope",
    "p:pipq": "GetIntrinsicDeclaration",
    "p:ppii": "FunctionType",
    "p:ppis": "BuildExtractValue",
    "p:pppp": "BuildCondBr",
    "p:ppps": "BuildLoad2 BuildExtractElement",
    "p:ppsi": "AddGlobalInAddressSpace",
    "p:pspp": "RunPasses RunPassesOnFunction",
    "p:psqi": "ConstStringInContext2",
    "p:pipps": "BuildBinOp BuildICmp BuildFCmp BuildCast",
    "p:pppps": "BuildSelect BuildInsertElement",
    "p:psisi": "CreateStringAttribute",
    "p:ppppis": "BuildCall2 BuildGEP2",
    "p:psssiii": "CreateTargetMachine",
    "p:psqsqiiii": "GetInlineAsm",
}
_C_TYPES = {"p": ctypes.c_void_p, "s": ctypes.c_char_p, "i": ctypes.c_int, "q": ctypes.c_uint64, "v": None}


class LLVMError(Exception):
    """LLVM has refused a module, or a pipeline of passes. The message is LLVM's own."""


class _Functions:
    """Has an attribute for each function in the table, once `load` has run."""

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(f"LLVM{name} is not bound. Call `load` first, or add its prototype.")


llvm = _Functions()


def load(library: Path, options: Sequence[str] = ()) -> None:
    """Loads libLLVM, and sets its command-line options, which hold for the whole process."""
    if not vars(llvm):
        shared_object = ctypes.CDLL(str(library))
        for prototype, names in _PROTOTYPES.items():
            result, parameters = prototype.split(":")
            for name in names.split():
                function = getattr(shared_object, f"LLVM{name}")
                function.restype, function.argtypes = _C_TYPES[result], [_C_TYPES[letter] for letter in parameters]
                setattr(llvm, name, function)
        for part in ("TargetInfo", "Target", "TargetMC", "AsmPrinter"):
            getattr(llvm, f"InitializeNVPTX{part}")()
    arguments = [argument.encode() for argument in ("llvm", *options)]
    llvm.ParseCommandLineOptions(len(arguments), (ctypes.c_char_p * len(arguments))(*arguments), b"")


class Handle:
    """An object that LLVM owns. Two handles are equal if they point at the same object."""

    __slots__ = ("handle",)

    def __init__(self, handle: int) -> None:
        self.handle = handle

    @classmethod
    def optional(cls, handle: int | None) -> Self | None:
        return cls(handle) if handle else None

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Handle) and self.handle == other.handle

    def __hash__(self) -> int:
        return self.handle


def array(items: Sequence[Handle]) -> "ctypes.Array[ctypes.c_void_p]":
    return (ctypes.c_void_p * len(items))(*(item.handle for item in items))


def sized(text: str) -> tuple[bytes, int]:
    """Returns a string and its length, as most functions take them."""
    data = text.encode(errors="surrogateescape")
    return data, len(data)


def read_bytes(getter: Callable[..., int | None], handle: int) -> bytes:
    """Calls a function that returns a pointer to some bytes, and stores their length."""
    length = ctypes.c_size_t()
    return ctypes.string_at(getter(handle, ctypes.byref(length)) or 0, length.value)


def read_text(getter: Callable[..., int | None], handle: int) -> str:
    return read_bytes(getter, handle).decode(errors="surrogateescape")


def take_message(pointer: int | None) -> str:
    """Returns the text of a string that LLVM has allocated, and frees the string."""
    text = ctypes.string_at(pointer).decode(errors="replace") if pointer else ""
    llvm.DisposeMessage(pointer)
    return text


def linked_list(first: int | None, following: Callable[[int], int | None]) -> Iterator[int]:
    while first:
        yield first
        first = following(first)
