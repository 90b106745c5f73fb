"""Runs a compiler's output in NumPy, with every memory access checked."""
