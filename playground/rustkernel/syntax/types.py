"""From a Rust type in the source to a parameter's kind and memory layout."""

import dataclasses
import re
from collections.abc import Sequence
from dataclasses import dataclass

from tree_sitter import Node

from rustkernel.signature import PRIMITIVES, Field, Layout, Parameter, Space
from rustkernel.syntax import constants, scopes, tree
from rustkernel.syntax.scopes import Scope, Unreadable

Located = tuple[Node, Scope]

_ATOMIC = re.compile(r"(?:Device|Block|System)?Atomic(Bool|[UIF](?:\d+|size))")
_VECTOR = re.compile(r"([UF]\d+)x([248])")
_WRAPPERS = ("Uniform", "MaybeUninit", "Wrapping", "ManuallyDrop", "UnsafeCell", "Cell", "ConstantMemory")
_DEFINITIONS = ("type_item", "struct_item", "enum_item", "union_item")


@dataclass(frozen=True)
class _Type:
    """A type with its aliases and generic parameters looked through."""

    node: Node
    scope: Scope
    name: str = ""
    """Set for a type that the source names but does not define."""
    arguments: Sequence[Located] = ()


def parameter(name: str, node: Node, scope: Scope) -> Parameter:
    """Never fails: a type that Python cannot pass gives an opaque parameter, which says why."""
    rust = tree.without_comments(node)
    try:
        return _parameter(name, rust, _resolve(node, scope))
    except Unreadable as error:
        return Parameter(name, rust, "opaque", problem=str(error))
    except RecursionError:
        return Parameter(name, rust, "opaque", problem="the type is nested too deeply")


def _parameter(name: str, rust: str, kind: _Type) -> Parameter:
    if kind.name == "DisjointSlice" and kind.arguments:
        space = _space(_resolve(*kind.arguments[1])) if kind.arguments[1:] else Space()
        return Parameter(name, rust, "slice", layout(*kind.arguments[0]), mutable=True, space=space)
    if kind.node.type not in ("reference_type", "pointer_type"):
        return Parameter(name, rust, "value", _layout(kind, []))
    target = _inner(kind, "type")
    is_slice = target.node.type == "array_type" and tree.field(target.node, "length") is None
    seen: list[str] = []
    element = _layout(_inner(target, "element") if is_slice else target, seen)
    # What holds an atomic or a cell is written through a shared reference.
    mutable = any(child.type == "mutable_specifier" for child in kind.node.children) or any(
        _ATOMIC.fullmatch(part) or part.endswith("Cell") for part in seen
    )
    if is_slice:
        return Parameter(name, rust, "slice", element, mutable)
    return Parameter(name, rust, "reference" if kind.node.type == "reference_type" else "pointer", element, mutable)


def layout(node: Node, scope: Scope) -> Layout:
    return _layout(_resolve(node, scope), [])


def _space(kind: _Type) -> Space:
    match kind.name, [constants.evaluate(*argument) for argument in kind.arguments]:
        case "Index1D", []:
            return Space()
        case "Index2D", [width]:
            return Space(rank=2, width=width)
        case "Runtime2DIndex", []:
            return Space(rank=2)
        case "WarpIndex", []:
            return Space(by_warp=True)
        case "LinearTiles", [length] if length:
            return Space(tile=(1, length))
        case "RowMajorTiles", [rows, columns, width] if rows and columns:
            return Space(rank=2, width=width, tile=(rows, columns))
        case "RuntimeRowMajorTiles", [rows, columns] if rows and columns:
            return Space(rank=2, tile=(rows, columns))
    raise Unreadable(f"`{kind.name or tree.text(kind.node)}` is not an index space that rustkernel knows")


def _layout(kind: _Type, seen: list[str]) -> Layout:
    """`seen` collects the names of the library types met on the way."""
    node, name = kind.node, kind.name
    seen.append(name)
    if name in PRIMITIVES:
        return PRIMITIVES[name]
    if (atomic := _ATOMIC.fullmatch(name)) and atomic[1].lower() in PRIMITIVES:
        return PRIMITIVES[atomic[1].lower()]
    if name in _WRAPPERS and kind.arguments:
        return _layout(_resolve(*kind.arguments[0]), seen)
    if (vector := _VECTOR.fullmatch(name)) and (lane := PRIMITIVES.get(vector[1].lower())):
        size = lane.size * int(vector[2])
        return Layout(name, size, size, lane, int(vector[2]))
    if name == "PhantomData" or node.type == "unit_type":
        return Layout(name or "()", 0, 1, fields=())
    if node.type == "array_type" and (length := tree.field(node, "length")):
        element, count = _layout(_inner(kind, "element"), seen), constants.evaluate(length, kind.scope)
        return Layout(f"[{element.name}; {count}]", element.size * count, element.align, element, count)
    if node.type == "struct_item":
        return _struct(kind, seen)
    if node.type == "tuple_type":
        raise Unreadable("Rust may reorder the fields of a tuple; use a #[repr(C)] struct")
    if node.type in ("reference_type", "pointer_type"):
        raise Unreadable("Python cannot put a pointer inside another value; make the array a parameter of its own")
    what = name or tree.name(node) or tree.without_comments(node)
    raise Unreadable(f"Python cannot make a `{what}`; pass numbers, arrays of them or #[repr(C)] structs")


def _struct(kind: _Type, seen: list[str]) -> Layout:
    name, body = tree.name(kind.node), tree.field(kind.node, "body")
    if body is not None and body.type == "ordered_field_declaration_list":
        members = [(str(position), member) for position, member in enumerate(body.children_by_field_name("type"))]
    else:
        members = [(tree.name(member), tree.field(member, "type") or member) for member in tree.children(body)]
    if any(tree.attributes(member, "cfg") for member in tree.children(body)):
        raise Unreadable(f"the fields of `{name}` depend on #[cfg]; remove it")
    hints = dict(re.findall(r"(\w+)\s*(?:\(\s*(\w+)\s*\))?", ",".join(tree.attributes(kind.node, "repr"))))
    layouts = [_layout(_resolve(member, kind.scope), seen) for _, member in members]
    if not hints.keys() & {"C", "transparent"} and sum(inner.size > 0 for inner in layouts) > 1:
        raise Unreadable(f"Rust may reorder the fields of `{name}`; put #[repr(C)] on it")
    most = constants.literal(hints["packed"] or "1") if "packed" in hints else None
    fields, end, align = [], 0, constants.literal(hints.get("align") or "1")
    for (label, _), inner in zip(members, layouts, strict=True):
        step = min(inner.align, most or inner.align)
        fields.append(Field(label, end + -end % step, inner))
        end, align = fields[-1].offset + inner.size, max(align, step)
    return Layout(name, end + -end % align, align, fields=tuple(member for member in fields if member.layout.size))


def _inner(kind: _Type, part: str) -> _Type:
    node = tree.field(kind.node, part)
    if node is None:
        raise Unreadable(f"`{tree.text(kind.node)}` is not a whole type")
    return _resolve(node, kind.scope)


def _resolve(node: Node, scope: Scope) -> _Type:
    arguments: list[Located] = []
    if node.type == "generic_type":
        given = tree.children(tree.field(node, "type_arguments"))
        arguments = [(argument, scope) for argument in given if argument.type != "lifetime"]
        node = tree.field(node, "type") or node
    if not node.type.endswith("identifier") and node.type != "primitive_type":
        return _Type(node, scope)
    if tree.text(node) in scope.bound:
        return _resolve(*scope.bound[tree.text(node)])
    found = scope.resolve(scopes.path(node), _DEFINITIONS)
    if isinstance(found, str):
        return _Type(node, scope, found, arguments)
    item, home = found
    defined = _Type(item, bind(item, home, arguments))
    return _inner(defined, "type") if item.type == "type_item" else defined


def generics(item: Node) -> list[Node]:
    """An item's type and const parameters."""
    declared = tree.children(tree.field(item, "type_parameters"))
    return [generic for generic in declared if generic.type in ("type_parameter", "const_parameter")]


def bind(item: Node, scope: Scope, arguments: Sequence[Located]) -> Scope:
    """The scope inside a generic item that is given these arguments."""
    inside = dataclasses.replace(scope, bound={})
    for position, generic in enumerate(generics(item)):
        default = tree.field(generic, "default_type") or tree.field(generic, "value")
        if position < len(arguments):
            inside.bound[tree.name(generic)] = arguments[position]
        elif default:
            inside.bound[tree.name(generic)] = default, inside
    return inside
