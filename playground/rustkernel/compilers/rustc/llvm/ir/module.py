"""A module of LLVM IR for one GPU architecture: parsing, linking, optimising and emitting PTX."""

import contextlib
import ctypes
import functools
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Self

from rustkernel.compilers.rustc.llvm.ir.builder import Builder
from rustkernel.compilers.rustc.llvm.ir.capi import Handle, LLVMError, linked_list, llvm, sized, take_message
from rustkernel.compilers.rustc.llvm.ir.enums import LINKAGES, OPCODES
from rustkernel.compilers.rustc.llvm.ir.types import Context, Type
from rustkernel.compilers.rustc.llvm.ir.values import Function, Global, Instruction, Value

_TRIPLE = b"nvptx64-nvidia-cuda"
_RETURN_STATUS = 2
_ERROR_SEVERITY = 0


class Module(Handle, contextlib.AbstractContextManager["Module"]):
    """Owns its context, so leaving a `with` statement frees everything that was made for the module."""

    def __init__(self, text: str, cpu: str = "sm_90", features: str = "") -> None:
        self.context = Context(llvm.ContextCreate())
        self._machine = _target_machine(cpu, features)
        self._errors: list[str] = []
        self._handler = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_void_p)(self._diagnose)
        llvm.ContextSetDiagnosticHandler(self.context.handle, self._handler, None)
        try:
            super().__init__(self._parse(text))
        except LLVMError:
            self.__exit__()
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *details: object) -> None:
        Builder.dispose_all(self.context)
        llvm.ContextDispose(self.context.handle)

    def __str__(self) -> str:
        return take_message(llvm.PrintModuleToString(self.handle))

    @property
    def functions(self) -> list[Function]:
        return list(map(Function, linked_list(llvm.GetFirstFunction(self.handle), llvm.GetNextFunction)))

    @property
    def definitions(self) -> list[Function]:
        return [function for function in self.functions if not function.is_declaration]

    @property
    def kernels(self) -> list[Function]:
        return [function for function in self.functions if function.is_kernel]

    @property
    def variables(self) -> list[Global]:
        return list(map(Global, linked_list(llvm.GetFirstGlobal(self.handle), llvm.GetNextGlobal)))

    def function(self, name: str) -> Function | None:
        return Function.optional(llvm.GetNamedFunction(self.handle, name.encode()))

    def variable(self, name: str) -> Global | None:
        return Global.optional(llvm.GetNamedGlobal(self.handle, name.encode()))

    def instructions(self, *opcodes: str) -> list[Instruction]:
        """Returns every instruction with one of these opcodes. This is much quicker than filtering all of them."""
        wanted = {number for number, opcode in OPCODES.items() if opcode in opcodes}
        found, opcode_of, following = [], llvm.GetInstructionOpcode, llvm.GetNextInstruction
        for function in linked_list(llvm.GetFirstFunction(self.handle), llvm.GetNextFunction):
            for block in linked_list(llvm.GetFirstBasicBlock(function), llvm.GetNextBasicBlock):
                instruction = llvm.GetFirstInstruction(block)
                while instruction:
                    if opcode_of(instruction) in wanted:
                        found.append(Instruction(instruction))
                    instruction = following(instruction)
        return found

    @property
    def calls(self) -> list[Instruction]:
        """Every call of a function, a pointer or inline assembly, but not those of intrinsics, which are most."""
        calls = self.instructions("call")
        return [call for call in calls if not llvm.GetIntrinsicID(llvm.GetCalledValue(call.handle))]

    def calls_of(self, name: str) -> list[Instruction]:
        return callee.calls if (callee := self.function(name)) else []

    def declare(self, name: str, type: Type) -> Function:
        """Returns the function of that name, after declaring it if there is none."""
        return self.function(name) or Function(llvm.AddFunction(self.handle, name.encode(), type.handle))

    def redefine(self, function: Function) -> Function:
        """Replaces a function with an internal one of the same name and type, which has one empty block."""
        name, replacement = function.name, Function(llvm.AddFunction(self.handle, b"", function.value_type.handle))
        llvm.SetFunctionCallConv(replacement.handle, llvm.GetFunctionCallConv(function.handle))
        function.replace_with(replacement)
        replacement.name, replacement.linkage = name, "internal"
        replacement.attributes.add("alwaysinline")
        replacement.add_block()
        return replacement

    def add_variable(self, name: str, type: Type, space: int, alignment: int, initialiser: Value | None) -> Global:
        """Adds a variable whose contents LLVM must not assume. Without an initialiser it is a declaration."""
        variable = llvm.AddGlobalInAddressSpace(self.handle, type.handle, name.encode(), space)
        llvm.SetAlignment(variable, alignment)
        if initialiser:
            llvm.SetInitializer(variable, initialiser.handle)
            llvm.SetExternallyInitialized(variable, True)
        return Global(variable)

    def add_string(self, text: str) -> Global:
        """Adds a constant C string."""
        data = Value(llvm.ConstStringInContext2(self.context.handle, *sized(text), False))
        string = Global(llvm.AddGlobalInAddressSpace(self.handle, data.type.handle, b"rk.string", 0))
        llvm.SetInitializer(string.handle, data.handle)
        llvm.SetGlobalConstant(string.handle, True)
        string.linkage = "private"
        return string

    def size_of(self, type: Type) -> int:
        """Returns the bytes between the elements of an array of the type."""
        return int(llvm.ABISizeOfType(llvm.GetModuleDataLayout(self.handle), type.handle))

    def link_text(self, text: str) -> None:
        """Adds the definitions that this module needs from some IR."""
        layout = ctypes.string_at(llvm.GetDataLayoutStr(self.handle)).decode()
        self._link_needed(self._parse(f'target datalayout = "{layout}" {text}'))

    def link_bitcode(self, files: Sequence[Path]) -> None:
        """Adds the definitions that this module needs from files that may need each other.

        Of a single file, only the functions that are needed are ever read.
        """
        library = self._read_bitcode(files[0], is_lazy=len(files) == 1)
        for file in files[1:]:
            llvm.LinkModules2(library, self._read_bitcode(file, is_lazy=False))
            self._raise_errors()
        self._link_needed(library)

    def verify(self) -> None:
        message = ctypes.c_void_p()
        is_broken = llvm.VerifyModule(self.handle, _RETURN_STATUS, ctypes.byref(message))
        report = take_message(message.value)
        if is_broken:
            raise LLVMError(report)

    def run_passes(
        self, pipeline: str, function: Function | None = None, *, unroll: bool = True, has_target: bool = True
    ) -> None:
        """Runs a pipeline, written as for `opt -passes`, on the module or on one function.

        Without `unroll`, a `default<…>` pipeline unrolls only the loops that have a hint. Without `has_target`, the
        passes do not know that the code is for a GPU.
        """
        options = llvm.CreatePassBuilderOptions()
        llvm.PassBuilderOptionsSetLoopUnrolling(options, unroll)
        llvm.PassBuilderOptionsSetSLPVectorization(options, True)
        run = llvm.RunPassesOnFunction if function else llvm.RunPasses
        error = run((function or self).handle, pipeline.encode(), self._machine if has_target else None, options)
        llvm.DisposePassBuilderOptions(options)
        if error:
            message = llvm.GetErrorMessage(error)
            self._errors.append(ctypes.string_at(message).decode(errors="replace"))
            llvm.DisposeErrorMessage(message)
        self._raise_errors()

    def emit_ptx(self) -> str:
        """Generates code. This changes the module, which is of no further use."""
        message, buffer = ctypes.c_void_p(), ctypes.c_void_p()
        outputs = ctypes.byref(message), ctypes.byref(buffer)
        if llvm.TargetMachineEmitToMemoryBuffer(self._machine, self.handle, 0, *outputs):
            raise LLVMError(take_message(message.value))
        ptx = ctypes.string_at(llvm.GetBufferStart(buffer), llvm.GetBufferSize(buffer))
        llvm.DisposeMemoryBuffer(buffer)
        self._raise_errors()
        return ptx.decode(errors="replace")

    def _parse(self, text: str) -> int:
        module, message = ctypes.c_void_p(), ctypes.c_void_p()
        buffer = llvm.CreateMemoryBufferWithMemoryRangeCopy(*sized(text), b"")
        if llvm.ParseIRInContext(self.context.handle, buffer, ctypes.byref(module), ctypes.byref(message)):
            raise LLVMError(take_message(message.value))
        return module.value or 0

    def _read_bitcode(self, file: Path, is_lazy: bool) -> int:
        module, buffer, message = ctypes.c_void_p(), ctypes.c_void_p(), ctypes.c_void_p()
        if llvm.CreateMemoryBufferWithContentsOfFile(os.fsencode(file), ctypes.byref(buffer), ctypes.byref(message)):
            raise LLVMError(f"error: {file.name} cannot be read: {take_message(message.value)}")
        read = llvm.GetBitcodeModuleInContext2 if is_lazy else llvm.ParseBitcodeInContext2
        read(self.context.handle, buffer, ctypes.byref(module))
        # A lazy module keeps its buffer.
        if not is_lazy:
            llvm.DisposeMemoryBuffer(buffer)
        self._raise_errors()
        return module.value or 0

    def _link_needed(self, library: int) -> None:
        # The C API has no `--only-needed`, but the linker takes a `linkonce` definition only if something uses it.
        external, linkonce = LINKAGES.index("external"), LINKAGES.index("linkonce_odr")
        functions = linked_list(llvm.GetFirstFunction(library), llvm.GetNextFunction)
        for symbol in (*functions, *linked_list(llvm.GetFirstGlobal(library), llvm.GetNextGlobal)):
            if llvm.GetLinkage(symbol) == external and not llvm.IsDeclaration(symbol):
                llvm.SetLinkage(symbol, linkonce)
        llvm.LinkModules2(self.handle, library)
        self._raise_errors()

    def _diagnose(self, diagnostic: int, _: int) -> None:
        if llvm.GetDiagInfoSeverity(diagnostic) == _ERROR_SEVERITY:
            self._errors.append("error: " + take_message(llvm.GetDiagInfoDescription(diagnostic)))

    def _raise_errors(self) -> None:
        errors, self._errors = self._errors, []
        if errors:
            raise LLVMError("\n".join(errors))


@functools.cache
def _target_machine(cpu: str, features: str) -> int:
    target, message = ctypes.c_void_p(), ctypes.c_void_p()
    if llvm.GetTargetFromTriple(_TRIPLE, ctypes.byref(target), ctypes.byref(message)):
        raise LLVMError(take_message(message.value))
    machine = llvm.CreateTargetMachine(target, _TRIPLE, cpu.encode(), features.encode(), 3, 0, 0)
    # The comments give the source position of each inlined instruction.
    llvm.SetTargetMachineAsmVerbosity(machine, True)
    return int(machine)
