"""Calls of cuTile-rs kernels: their generics, their variants, and the checks of cuTile's own launcher."""
