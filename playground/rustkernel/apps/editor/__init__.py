"""Completion and documentation for the Rust in a cell, and `%rustkernel doc`.

`reader` turns source into `items`. `indexer` applies it to the real crates, and `libraries` loads the result.
`names` resolves paths among those items. `value_types` and `inference` work out enough types to list a value's methods.
`cursor` and `cell` read half-typed code. `assistant` answers the editor from all of these, and from `analyzer`.
"""
