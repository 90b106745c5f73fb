"""The rules of docs/internals.md that import-linter cannot state. It checks the layers themselves, in `make lint`."""

import ast
import inspect
import pkgutil
import pydoc
import re
import typing
from importlib import import_module
from pathlib import Path

import pytest

import rustkernel as rk
from rustkernel import display, released
from support import ROOT

PACKAGE = ROOT / "playground/rustkernel"
FILES = {
    ".".join(path.relative_to(folder.parent).with_suffix("").parts).removesuffix(".__init__"): path
    for folder in (PACKAGE, ROOT / "magics/rustkernel_magics")
    for path in sorted(folder.rglob("*.py"))
}
TREES = {name: ast.parse(path.read_text()) for name, path in FILES.items()}
EXPORTED = {name: getattr(rk, name) for name in rk.__all__}
CLASSES = {name: value for name, value in EXPORTED.items() if inspect.isclass(value)}
# These belong to Python, IPython, CuPy and PyTorch.
FOREIGN_MEMBERS = re.compile(r"_(?:replace|make|asdict|fields|getframe|exit|c_contiguous|C|cuda_\w+|\w+_)")


def imports(tree):
    """Every module of ours that a module imports, inside functions and under TYPE_CHECKING too."""
    found = set()
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            found |= {alias.name for alias in node.names}
        elif isinstance(node, ast.ImportFrom):
            members = (f"{node.module}.{alias.name}" for alias in node.names)
            found |= {member if member in FILES else node.module for member in members}
    return found & FILES.keys()


def cycles(graph):
    """The strongly connected components that have more than one node."""

    def reachable(start):
        seen, pending = set(), [start]
        while pending:
            new = graph[pending.pop()] - seen
            seen |= new
            pending += new
        return seen

    reach = {node: reachable(node) for node in graph}
    components = {tuple(sorted(other for other in reach[node] if node in reach[other])) for node in graph}
    return sorted(component for component in components if len(component) > 1)


def foreign_private_accesses(tree):
    """The private attributes that a module uses on other objects than `self`, and does not define itself."""
    own, used = set(), set()
    for node in ast.walk(tree):
        if isinstance(node, ast.FunctionDef | ast.ClassDef):
            own.add(node.name)
        elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            own.add(node.id)
        elif isinstance(node, ast.Attribute):
            (own if ast.unparse(node.value) in ("self", "cls", "super()") else used).add(node.attr)
        elif isinstance(node, ast.ImportFrom):
            used |= {alias.name for alias in node.names}
    return sorted(name for name in used - own if name.startswith("_") and not FOREIGN_MEMBERS.fullmatch(name))


def public_functions():
    yield from ((name, value) for name, value in EXPORTED.items() if inspect.isfunction(value))
    for class_name, kind in CLASSES.items():
        for name in dir(kind):
            member = inspect.getattr_static(kind, name)
            function = getattr(member, "fget", None) or getattr(member, "func", None) or member
            is_public = not name.startswith("_") or name in ("__call__", "__getitem__")
            if is_public and inspect.isfunction(function) and function.__module__.startswith("rustkernel"):
                yield f"{class_name}.{name}", function


def our_types(annotation):
    if inspect.isclass(annotation) and annotation.__module__.startswith("rustkernel"):
        yield annotation
    for argument in typing.get_args(annotation):
        yield from our_types(argument)


def test_the_checks_here_find_what_they_look_for():
    assert cycles({"a": {"b"}, "b": {"a", "c"}, "c": set()}) == [("a", "b")]
    assert imports(ast.parse("def f():\n    from rustkernel.api import kernel")) == {"rustkernel.api.kernel"}
    assert foreign_private_accesses(ast.parse("self._a = run._b; other._a; pair._replace()")) == ["_b"]


def test_no_import_cycle_crosses_a_folder_or_has_over_four_modules():
    found = cycles({name: imports(tree) for name, tree in TREES.items()})
    assert [cycle for cycle in found if len(cycle) > 4 or len({FILES[name].parent for name in cycle}) > 1] == []


def test_no_two_folders_import_each_other():
    """A folder and the folders inside it may: the inner ones use its shared modules, and it chooses among them."""
    graph = {path.parent: set() for path in FILES.values()}
    for name, tree in TREES.items():
        folder, targets = FILES[name].parent, (FILES[target].parent for target in imports(tree))
        graph[folder] |= {target for target in targets if target not in folder.parents and folder not in target.parents}
    assert cycles(graph) == []


def test_at_most_eight_modules_are_outside_the_folders():
    assert len(list(PACKAGE.glob("*.py"))) <= 8


def test_the_tests_mirror_the_folders():
    layers = {path.parent.name for path in PACKAGE.glob("*/__init__.py")}
    assert layers - {path.parent.name for path in Path(__file__).parent.glob("*/test_*.py")} == set()


def test_no_module_uses_the_private_members_of_another():
    assert {name: found for name, tree in TREES.items() if (found := foreign_private_accesses(tree))} == {}


def test_only_the_devices_compare_a_device_name():
    def compares_a_name(node):
        sides = [node.left, *node.comparators] if isinstance(node, ast.Compare) else []
        parts = [part for side in sides for part in getattr(side, "elts", [side])]
        return any(isinstance(part, ast.Constant) and part.value in ("sim", "gpu", "isolated") for part in parts)

    callers = {name: tree for name, tree in TREES.items() if not name.startswith("rustkernel.devices")}
    assert [
        f"{name}:{node.lineno}" for name in callers for node in ast.walk(callers[name]) if compares_a_name(node)
    ] == []


def test_every_result_has_a_view_that_exists():
    for name in FILES.keys() & {
        "rustkernel.apps.puzzles.judge",
        "rustkernel.measure.versions",
        "rustkernel.measure.panel",
    }:
        import_module(name)
    assert {kind.__name__ for kind in display.Displayable.__subclasses__()} == set(display.HTML)
    for name in (
        *display.HTML.values(),
        *display.WIDGETS.values(),
        *display.FIGURES.values(),
        *display.PROJECTS.values(),
    ):
        assert callable(pkgutil.resolve_name(f"rustkernel.{name}"))


@pytest.mark.parametrize("path", released.MOVED)
def test_a_released_module_path_resolves(path):
    module, (_, names) = import_module(f"rustkernel.{path}"), released.MOVED[path]
    assert all(callable(getattr(module, name)) for name in names.split())


@pytest.mark.filterwarnings("ignore:Widget.*is deprecated")
@pytest.mark.parametrize("name", CLASSES)
def test_help_shows_no_private_parameter(name):
    kind = CLASSES[name]
    constructor = inspect.signature(kind.__init__).parameters.values()
    assert [one.name for one in constructor if one.name.startswith("_")] == []
    assert {found for one in constructor for found in our_types(one.annotation)} <= set(CLASSES.values())
    assert re.findall(r"[(,] ?(_[a-z]\w*)(?=[:=,)])", pydoc.render_doc(kind, renderer=pydoc.plaintext)) == []


def test_every_type_that_a_public_function_returns_is_exported():
    returned = {
        (name, found)
        for name, function in public_functions()
        for found in our_types(typing.get_type_hints(function, localns=CLASSES).get("return"))
    }
    assert len(returned) > 10
    assert sorted(f"{name} -> {kind.__name__}" for name, kind in returned if kind not in CLASSES.values()) == []


def test_every_public_name_has_a_docstring():
    assert [name for name, value in (*CLASSES.items(), *public_functions()) if not value.__doc__] == []
