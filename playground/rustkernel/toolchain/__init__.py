"""Finds or installs the programs that the compilers drive."""
