"""A module as a Cargo project: its cells, and a host program that launches their kernels with NVIDIA's launcher."""
