"""Analyses of LLVM IR that the C API does not offer: dominators, loops, panic checks and symbolic ranges."""
