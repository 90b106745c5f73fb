"""LLVM's in-memory IR, through its C API. Call `load` once before using anything else.

LLVM checks no arguments, so a misuse crashes the process. An object must not be used after it has been erased, or
after one of LLVM's passes has run on its function.
"""

from rustkernel.compilers.rustc.llvm.ir.attributes import Attributes
from rustkernel.compilers.rustc.llvm.ir.builder import Builder
from rustkernel.compilers.rustc.llvm.ir.capi import LLVMError, load
from rustkernel.compilers.rustc.llvm.ir.module import Module
from rustkernel.compilers.rustc.llvm.ir.types import Context, Type
from rustkernel.compilers.rustc.llvm.ir.values import Block, Function, Global, Instruction, Metadata, Parameter, Value

__all__ = [
    "Attributes",
    "Block",
    "Builder",
    "Context",
    "Function",
    "Global",
    "Instruction",
    "LLVMError",
    "Metadata",
    "Module",
    "Parameter",
    "Type",
    "Value",
    "load",
]
