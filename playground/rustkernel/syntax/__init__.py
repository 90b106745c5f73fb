"""Reads Rust source with tree-sitter, for what PTX does not say: names, element types and mutability."""
