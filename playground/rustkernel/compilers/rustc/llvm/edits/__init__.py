"""Changes to LLVM IR that several passes make, or that make up one pass."""
