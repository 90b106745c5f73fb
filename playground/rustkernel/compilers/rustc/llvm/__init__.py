"""Everything between rustc's LLVM IR and PTX. It runs in a helper process, which `helper.py` keeps warm."""
