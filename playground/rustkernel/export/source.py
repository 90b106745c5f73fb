"""The cells as a project's files, and the changes that build.rs makes as it joins them into one module."""

import itertools
import re
from collections.abc import Callable, Iterator, Sequence

from tree_sitter import Node

from rustkernel.export import cells as project_cells
from rustkernel.export import text
from rustkernel.model.artifact import Cell, Request
from rustkernel.syntax import cfg, edits, kernels, standalone, tree, types
from rustkernel.syntax.merging import merge_cells
from rustkernel.syntax.scopes import Scope

# Other crate attributes, such as `no_std` and `forbid`, would be wrong for the host code.
_KEPT_ATTRIBUTE = re.compile(r"(feature|allow|recursion_limit)\b")


class Source:
    """The Rust source of a module that is being exported."""

    def __init__(self, request: Request) -> None:
        (main_cell, *used_cells), self.included_files, self.notes = project_cells.choose(request)
        # The used cells come first, because a macro must be defined before its first use.
        cells = [*used_cells, main_cell]
        texts = [cell.text for cell in cells]
        self.files = dict(zip(_file_names(cells), texts, strict=True))
        """Each cell's text, by the name of its file in src/cells."""
        self.root = Scope.of([cfg.apply(cell, request.features, request.debug).text for cell in texts])
        self.features = sorted({*request.features, *(name for cell in texts for name in cfg.features_tested(cell))})
        """The Cargo features that are on, or that the source tests."""
        self.identifiers = {name for cell in texts for name in tree.identifiers(tree.parse(cell))}
        # Given a single cell, `merge_cells` would leave its crate attributes in place, so an empty cell is added.
        merged, attributes = merge_cells([*map(standalone.adapt, texts), ""])
        self._merged_texts = [_reroot(_without_instance_lists(cell)) for cell in merged[:-1]]
        self.crate_attributes = [attribute for attribute in attributes if _KEPT_ATTRIBUTE.match(attribute)]

    @property
    def has_main(self) -> bool:
        """Whether the source is a whole program, with a `main` that is not a kernel."""
        return project_cells.has_main(self.root)

    def build_script(self, module_attribute: str, linking: str, rewrite: Callable[[str], str]) -> str:
        """Writes build.rs. `module_attribute` goes on the module of the cells, and `linking` is Rust for its `main`.

        `rewrite` makes any further changes to a cell, and must move no line.
        """
        lines = []
        for (file, original), merged in zip(self.files.items(), map(rewrite, self._merged_texts), strict=True):
            changes = (f"({text.rust_string(old)}, {text.rust_string(new)})" for old, new in _changes(original, merged))
            entry = text.comma_list(f"Cell {{ file: {text.rust_string(file)}, changes: &[", changes, "] },")
            lines += [f"    {line}\n" for line in entry.split("\n")]
        attribute = text.rust_string(module_attribute)
        return text.fill_template("build.rs", cells="".join(lines), attribute=attribute, linking=linking)


def enclosing_modules(item: Node) -> list[Node]:
    """Returns the `mod` items around an item, from the outermost to the innermost."""
    modules: list[Node] = []
    ancestor = item.parent
    while ancestor:
        if ancestor.type == "mod_item":
            modules.insert(0, ancestor)
        ancestor = ancestor.parent
    return modules


def path(item: Node, name: str = "") -> str:
    """Returns the path by which launch.rs refers to an item, or to the item called `name` in the same module."""
    names = [*map(tree.name, enclosing_modules(item)), name or tree.name(item)]
    return "::".join(["super", *map(text.identifier, names)])


def is_public(item: Node) -> bool:
    return any(child.type == "visibility_modifier" for child in item.children)


def is_visible(item: Node) -> bool:
    """Tells whether launch.rs may name an item. As a child of the cells' module, it sees private top-level items."""
    _, *nested = [*enclosing_modules(item), item]
    return all(map(is_public, nested))


def is_unsafe(function: Node) -> bool:
    return any("unsafe" in tree.text(child) for child in function.children if child.type == "function_modifiers")


def _file_names(cells: Sequence[Cell]) -> list[str]:
    """Names each cell's file. If several cells would get the same name, all but the last are numbered."""
    stems = [re.sub(r"[^\w-]", "_", cell.name) for cell in cells]
    return [f"{stem}-{index}.rs" if stem in stems[index + 1 :] else f"{stem}.rs" for index, stem in enumerate(stems)]


def _without_instance_lists(source: str) -> str:
    """Removes the types from `#[kernel(f32, i32)]`, so that the launches choose the instances, as in the notebook."""
    generic_kernels = [function for function, _ in kernels.find(Scope.of([source])) if types.generics(function)]
    return edits.apply(source, (edit for function in generic_kernels for edit in kernels.instance_edits(function, ())))


def _reroot(source: str) -> str:
    """Rewrites `crate::` as `crate::cell::`, because what was the crate's root becomes the module `cell`."""
    data = source.encode()
    keywords = (node for node in tree.walk(tree.parse(source)) if tree.text(node) in ("crate", "$crate"))
    for end in sorted({node.end_byte for node in keywords}, reverse=True):
        if data[end:].lstrip().startswith(b"::"):
            data = data[:end] + b"::cell" + data[end:]
    return data.decode()


def _changes(old: str, new: str) -> Iterator[tuple[str, str]]:
    """Yields the replacements that turn one text into another with the same number of lines.

    build.rs applies them in order, each to the first occurrence of its text.
    """

    def needs_change(lines: tuple[str, str]) -> bool:
        old_line, new_line = lines
        # build.rs rewrites `//!` comments itself.
        return old_line != new_line and not old_line.startswith("//!")

    done = ""
    for is_changed, run in itertools.groupby(zip(old.split("\n"), new.split("\n"), strict=True), needs_change):
        old_lines, new_lines = zip(*run, strict=True)
        before = "\n".join(old_lines)
        after = "\n".join(line.rstrip() for line in new_lines) if is_changed else before
        if is_changed:
            # The match takes in preceding text until this place is its first occurrence.
            start = len(done)
            while (done + before).find(done[start:] + before) < start:
                start -= 1
            yield done[start:] + before, done[start:] + after
        done += after + "\n"
