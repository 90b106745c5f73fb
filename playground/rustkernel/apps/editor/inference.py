"""Works out the types of a function's variables and expressions, from left to right and without checking them."""

import re
from collections.abc import Callable, Iterator

from tree_sitter import Node

from rustkernel.apps.editor import names, value_types
from rustkernel.apps.editor.items import Item
from rustkernel.apps.editor.value_types import Member, Type, Types
from rustkernel.syntax import tree

_COMPARISONS = ("==", "!=", "<", "<=", ">", ">=", "&&", "||")
_RANGES = {(True, True): "Range", (True, False): "RangeFrom", (False, True): "RangeTo", (False, False): "RangeFull"}
# The value of one of these is that of its first or last part.
_WRAPPERS = {"parenthesized_expression": 0, "expression_statement": 0, "else_clause": 0, "unsafe_block": 0}
_WRAPPERS |= {"reference_expression": -1, "if_expression": 1, "match_expression": 1, "match_block": 0, "match_arm": -1}


class Inference:
    """The variables of one place in a function."""

    def __init__(self, known: Types, scope: Item, self_type: Type | None = None) -> None:
        self.types, self.scope = known, scope
        self.variables: dict[str, Type | None] = {}
        self._bindings = {"Self": self_type}

    def read_type(self, text: str) -> Type | None:
        return self.types.read(text, self.scope, self._bindings)

    def declare(self, pattern: Node | None, value: Type | None) -> list[str]:
        """Adds the variables of a pattern that matches a value of this type, and returns their names."""
        declared = dict(self._destructure(pattern, value)) if pattern else {}
        self.variables.update(declared)
        return list(declared)

    def declare_let(self, statement: Node) -> list[str]:
        """Adds the variables of a `let` or a parameter."""
        value = self.read_type(tree.text(tree.field(statement, "type"))) or self.of(tree.field(statement, "value"))
        return self.declare(tree.field(statement, "pattern"), value)

    def item_of(self, iterable: Type | None) -> Type | None:
        """Returns the type that a `for` loop over this one yields."""
        return self.types.associated(iterable, "Item")

    def at_path(self, path: str) -> list[Member]:
        """Returns what a path means. It may end in an associated item, as `f32::MAX` does."""
        owner_path, _, name = re.sub(r"::\s*<[^:]*>$", "", path).rpartition("::")
        owner = self.read_type(owner_path.replace("::<", "<"))
        members = self.types.member(owner, name)
        return members or [Member(item, {}) for item in self.types.names.resolve(path, self.scope)]

    def of(self, expression: Node | None) -> Type | None:
        """Returns an expression's type."""
        if expression is None:
            return None
        if expression.type in _WRAPPERS:
            parts, index = tree.children(expression), _WRAPPERS[expression.type]
            return self.of(parts[index]) if len(parts) > max(index, 0) else None
        rule: Callable[[Node], Type | None] | None = getattr(self, f"_of_{expression.type}", None)
        return rule(expression) if rule else None

    def _of_identifier(self, node: Node) -> Type | None:
        if (name := tree.text(node).removeprefix("r#")) in self.variables:
            return self.variables[name]
        return next((self._value(member) for member in self.at_path(name) if member.item.kind != "module"), None)

    _of_self = _of_scoped_identifier = _of_identifier

    def _value(self, member: Member) -> Type | None:
        """Returns the type of a constant, or of the call of a function or a constructor."""
        item = member.item
        if item.kind == "variant" and item.parent:
            return Type(item.parent)
        return Type(item) if item.kind == "struct" else self.types.of_member(member)

    def _of_integer_literal(self, node: Node) -> Type | None:
        text = tree.text(node)
        if node.type == "float_literal" or re.fullmatch(r"[\d_]+f\d\d", text):
            return self.read_type("f64" if text.endswith("f64") else "f32")
        suffix = re.search(r"[iu](\d+|size)$", text)
        return self.read_type(suffix[0] if suffix else "i32")

    _of_float_literal = _of_integer_literal

    def _of_boolean_literal(self, node: Node) -> Type | None:
        return self.read_type("bool")

    def _of_char_literal(self, node: Node) -> Type | None:
        return self.read_type("char")

    def _of_string_literal(self, node: Node) -> Type | None:
        return self.read_type("str")

    def _of_type_cast_expression(self, node: Node) -> Type | None:
        return self.read_type(tree.text(tree.field(node, "type")))

    def _of_struct_expression(self, node: Node) -> Type | None:
        return self.read_type(tree.text(tree.field(node, "name")).replace("::<", "<"))

    def _of_tuple_expression(self, node: Node) -> Type | None:
        return Type(value_types.TUPLE, tuple(map(self.of, tree.children(node))))

    def _of_array_expression(self, node: Node) -> Type | None:
        return Type(value_types.ARRAY, tuple(map(self.of, tree.children(node)[:1])))

    def _of_unary_expression(self, node: Node) -> Type | None:
        operand = self.of(node.named_child(0))
        is_pointer = operand and operand.item in (value_types.CONST_POINTER, value_types.MUT_POINTER)
        return operand.argument() if operand and is_pointer else operand

    def _of_try_expression(self, node: Node) -> Type | None:
        return operand.argument() if (operand := self.of(node.named_child(0))) else None

    def _of_binary_expression(self, node: Node) -> Type | None:
        operator = tree.text(tree.field(node, "operator"))
        operands = tree.children(node)[: 1 if operator in ("<<", ">>") else 2]
        return self.read_type("bool") if operator in _COMPARISONS else self._common_type(operands)

    def _common_type(self, operands: list[Node]) -> Type | None:
        """A literal takes the type of the other operand."""
        typed = [operand for operand in operands if not operand.type.endswith("literal")] or operands
        return next(filter(None, map(self.of, typed)), None)

    def _of_range_expression(self, node: Node) -> Type | None:
        name = _RANGES[node.children[0].is_named, node.children[-1].is_named]
        found = self.read_type(f"core::ops::{name}")
        return Type(found.item, (self._common_type(tree.children(node)),)) if found else None

    def _of_index_expression(self, node: Node) -> Type | None:
        indexed, index = self.of(node.named_child(0)), node.named_children[-1]
        if indexed and indexed.item in (value_types.SLICE, value_types.ARRAY):
            return (
                Type(value_types.SLICE, indexed.arguments) if index.type == "range_expression" else indexed.argument()
            )
        return self.types.associated(indexed, "Output", "Index")

    def _of_field_expression(self, node: Node) -> Type | None:
        return self._field(self.of(tree.field(node, "value")), tree.text(tree.field(node, "field")))

    def _field(self, owner: Type | None, name: str) -> Type | None:
        if owner and owner.item is value_types.TUPLE:
            return owner.argument(int(name)) if name.isdecimal() else None
        fields = self.types.fields(owner) if owner else ()
        return next((self.types.of_member(field) for field in fields if field.item.name == name), None)

    def _of_call_expression(self, node: Node) -> Type | None:
        callee, written = node.children[0], list[Node]()
        if callee.type == "generic_function":
            callee, written = callee.children[0], tree.children(tree.field(callee, "type_arguments"))
        if callee.type == "field_expression":
            receiver, name = self.of(tree.field(callee, "value")), tree.text(tree.field(callee, "field"))
            found = self.types.member(receiver, name)
        else:
            found = [member for member in self.at_path(tree.text(callee)) if member.item.kind != "module"]
        if not found:
            return None
        function, bindings = found[0]
        if function.kind == "variant" and function.parent and function.parent.name == "Option":
            return Type(function.parent, tuple(map(self.of, tree.children(tree.field(node, "arguments")))))
        arguments = zip(function.generics, written, strict=False)
        given = {generic.name: self.read_type(tree.text(argument)) for generic, argument in arguments}
        return self._value(Member(function, {**bindings, **given}))

    def _of_block(self, node: Node) -> Type | None:
        statements, outer = tree.children(node), dict(self.variables)
        for statement in statements:
            if statement.type == "let_declaration":
                self.declare_let(statement)
        value = self.of(statements[-1]) if statements else None
        self.variables = outer
        return value

    def _destructure(self, pattern: Node, value: Type | None) -> Iterator[tuple[str, Type | None]]:
        parts, text = tree.children(pattern), tree.text(pattern).removeprefix("r#")
        if pattern.type in ("identifier", "shorthand_field_identifier", "self"):
            # In a pattern, a capitalised name is a variant or a constant.
            yield from [] if text[:1].isupper() else [(text, value)]
        elif pattern.type == "tuple_pattern":
            elements = [child for child in pattern.children if child.is_named or child.type == "_"]
            for index, element in enumerate(elements):
                yield from self._destructure(element, self._field(value, str(index)))
        elif pattern.type in ("tuple_struct_pattern", "struct_pattern"):
            variants = value.item.by_name.get(names.segments(tree.text(parts[0]))[-1], []) if value else []
            elements = [child for child in pattern.children[1:] if child.is_named or child.type == "_"]
            for index, element in enumerate(elements):
                name = tree.name(element) if element.type == "field_pattern" else str(index)
                fields = [field for variant in variants for field in variant.by_name.get(name, ())]
                inner = self.types.of_member(Member(fields[0], value_types.bind(value))) if fields and value else None
                yield from self._destructure(element, inner or self._field(value, name))
        elif pattern.type == "slice_pattern":
            for part in parts:
                yield from self._destructure(part, value.argument() if value else None)
        elif pattern.type.endswith("pattern"):
            for part in parts[:1] if pattern.type == "match_pattern" else parts:
                yield from self._destructure(part, value)
