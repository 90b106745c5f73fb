"""Random safe kernels, whose oracle is the same source compiled for the host. scripts/fuzz_kernels.py runs them."""
