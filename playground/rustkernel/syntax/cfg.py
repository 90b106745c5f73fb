"""Applies `#[cfg]` and `#[cfg_attr]` to the text of a source, so that every compiler and every reader sees the same.

cuda-oxide compiles kernels as part of a host crate, so they see the host's `target_os` and the like, and source is
written to expect that. rustc's NVPTX target has other values, which no flag can unset.
"""

import functools
import itertools
import platform
import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from tree_sitter import Node

from rustkernel.errors import ArgumentError
from rustkernel.syntax import edits, tree
from rustkernel.syntax.edits import Edit

HOST = (
    *("unix", 'target_family="unix"', 'target_os="linux"', 'target_env="gnu"', 'target_vendor="unknown"'),
    f'target_arch="{platform.machine()}"',
)
"""The options that the host sets and the NVPTX target does not, as rustc's `--cfg` spells them."""

_BASELINE_CPU_FEATURES = {"x86_64": ("fxsr", "sse", "sse2"), "aarch64": ("neon",)}
_TARGET_OPTIONS = {
    *HOST,
    *('target_abi=""', 'target_endian="little"', 'target_pointer_width="64"', 'panic="unwind"'),
    *(f'target_has_atomic="{width}"' for width in ("8", "16", "32", "64", "ptr")),
    *(f'target_feature="{name}"' for name in _BASELINE_CPU_FEATURES.get(platform.machine(), ())),
}
_TARGET_OPTION = re.compile(r"(?:unix|windows)$|(?:target_\w+|panic)=")
_GPU_OPTIONS = ('target_arch="nvptx64"', 'target_os="cuda"', 'target_vendor="nvidia"')
_MAY_HAVE_CFG = re.compile(r"\bcfg|#\s*\[\s*(?:test|bench)\b")
_MAY_HAVE_KERNEL = re.compile(r"\b(?:kernel|entry)\s*[(\]]")
_FEATURE_NAME = re.compile(r"\w[\w+.-]*")
# The search for the features that would enable a kernel tries every subset of this many.
_MAX_SEARCHED_FEATURES = 10

_Tokens = Sequence[Node]


class RemovedKernel(NamedTuple):
    """A kernel that is compiled only under a condition which is false."""

    name: str
    line: int
    column: int
    condition: str
    turn_on: tuple[str, ...]
    turn_off: tuple[str, ...]
    """With `turn_on`, the smallest change of features that enables the kernel. Both are empty if none does."""


class Configured(NamedTuple):
    """A source with its conditions applied. No line has moved."""

    text: str
    removed_kernels: tuple[RemovedKernel, ...] = ()
    gpu_tests: tuple[tuple[str, int, int], ...] = ()
    """Each test for a GPU target, such as `target_arch = "nvptx64"`, with its line and column. They are all false."""


def feature_names(features: str | Iterable[str]) -> tuple[str, ...]:
    """Returns the sorted names in a `features=` argument. As for Cargo, commas or spaces may separate several."""
    # A dict such as {"fast": False} would turn its keys on.
    is_list = isinstance(features, Iterable) and not isinstance(features, str | bytes | Mapping)
    entries = list(features) if is_list else [features]
    names = set()
    for entry in entries:
        if not isinstance(entry, str):
            raise ArgumentError(f'`features` takes names, such as ["fast"], but it got {entry!r}.')
        names.update(entry.replace(",", " ").split())
    for name in sorted(names):
        if not _FEATURE_NAME.fullmatch(name):
            fix = "Use only letters, digits and `_-+.`"
            if "/" in name:
                fix = "Give a dependency's feature with the dependency, as in `name@version+feature`"
            raise ArgumentError(f"{name!r} is not the name of a feature. {fix}.")
    return tuple(sorted(names))


def features_tested(source: str) -> set[str]:
    """Returns the features that a source's conditions name."""
    return set(re.findall(r'\bfeature\s*=\s*r?#*"([^"]*)"', source))


def apply(source: str, features: Collection[str] = (), debug: bool = False) -> Configured:
    """Blanks out whatever has a false `#[cfg]`, and every test. Expands each `#[cfg_attr]`.

    Where only rustc can finish the job, as in `cfg!` or in a macro, each option that describes the target is replaced
    by its value. rustc must be given the features too. `debug` sets `debug_assertions`.
    """
    enabled = _feature_options(features) | ({"debug_assertions"} if debug else set())
    return _apply(source, enabled) if _MAY_HAVE_CFG.search(source) else Configured(source)


def _feature_options(features: Iterable[str]) -> frozenset[str]:
    return frozenset(f'feature="{name}"' for name in features)


@functools.lru_cache(maxsize=1024)
def _apply(source: str, enabled: frozenset[str]) -> Configured:
    gpu_tests = tuple(
        (option, *tree.line_and_column(tokens[0], source))
        for tokens in _options_in(tree.parse(source))
        if (option := _option(tokens)) in _GPU_OPTIONS
    )
    removed: list[RemovedKernel] = []
    if edits.can_edit(tree.parse(source)):
        # A `cfg_attr` may hold a `cfg`, or another `cfg_attr`.
        while changes := list(_cfg_attr_edits(source, enabled, removed)):
            source = edits.apply(source, changes)
        source = edits.apply(source, _cfg_edits(source, enabled, removed))
    values = [
        (tokens[0].start_byte, tokens[-1].end_byte, "true" if option in _TARGET_OPTIONS else "false")
        for tokens in _options_in(tree.parse(source))
        if _TARGET_OPTION.match(option := _option(tokens))
    ]
    return Configured(edits.apply(source, values), tuple(dict.fromkeys(removed)), gpu_tests)


def _cfg_attr_edits(source: str, enabled: frozenset[str], removed: list[RemovedKernel]) -> Iterator[Edit]:
    for attribute, name, arguments in _attributes(tree.parse(source)):
        if name != "cfg_attr" or not arguments or (holds := _evaluate(arguments[0], enabled)) is None:
            continue
        condition, *contents = arguments
        if not holds or not contents:
            yield edits.replace(attribute)
            if any(re.match(r"(\w*::)*(kernel|entry)\b", _option(content)) for content in contents):
                removed.append(_removed_kernel(_target(attribute), [condition], enabled, source))
            continue
        opening = "#![" if attribute.type == "inner_attribute_item" else "#["
        yield attribute.start_byte, contents[0][0].start_byte, opening
        for before, after in itertools.pairwise(contents):
            yield before[-1].end_byte, after[0].start_byte, f"] {opening}"
        yield contents[-1][-1].end_byte, attribute.end_byte, "]"


def _cfg_edits(source: str, enabled: frozenset[str], removed: list[RemovedKernel]) -> Iterator[Edit]:
    root = tree.parse(source)
    conditions: list[tuple[Node, _Tokens]] = []
    for attribute, name, arguments in _attributes(root):
        if name in ("test", "bench") and not arguments:
            yield edits.remove(_target(attribute))
        elif name == "cfg" and len(arguments) == 1 and (holds := _evaluate(arguments[0], enabled)) is not None:
            conditions.append((_target(attribute), arguments[0]))
            yield edits.replace(attribute) if holds else _removal(_target(attribute))
    for function in tree.descendants(root, "function_item") if conditions and _MAY_HAVE_KERNEL.search(source) else ():
        if tree.attributes(function, "kernel") or tree.attributes(function, "entry"):
            around = [tokens for node, tokens in conditions if node.start_byte <= function.start_byte < node.end_byte]
            if not all(_evaluate(condition, enabled) for condition in around):
                removed.append(_removed_kernel(function, around, enabled, source))


def _attributes(root: Node) -> Iterator[tuple[Node, str, list[_Tokens]]]:
    """Yields each attribute outside macros that is a condition or marks a test, with its name and its arguments."""
    for name in _identifiers(root, rb"cfg|cfg_attr|test|bench"):
        attribute = name.parent
        if not attribute or attribute.type != "attribute" or attribute.child(0) != name:
            continue
        if attribute.parent and _has_known_target(attribute.parent):
            yield attribute.parent, tree.text(name), _split(tree.field(attribute, "arguments"))


def _has_known_target(attribute: Node) -> bool:
    """Returns whether the tree shows what an attribute applies to. If it does not, the condition is left to rustc.

    tree-sitter rejects an attribute in a pattern or a closure's parameters, and takes a macro's braces for an operand.
    """
    parent, target = attribute.parent or attribute, _target(attribute)
    if target.type == "parameter" or parent.type in ("source_file", "declaration_list"):
        return True
    if parent.is_error or parent.type == "tuple_expression" or any(child.is_error for child in parent.children):
        return False
    first = target
    while first.type != "macro_invocation" and first.children:
        first = first.children[0]
    is_operand = first.parent is not None and first != target and first.parent.type != "expression_statement"
    return not (parent.type == "block" and is_operand and tree.text(first).endswith("}"))


def _identifiers(root: Node, pattern: bytes) -> Iterator[Node]:
    """Yields the identifiers that match a pattern. Searching the text is much quicker than walking the tree."""
    for match in re.finditer(rb"\b(?:%b)\b" % pattern, root.text or b""):
        node = root.descendant_for_byte_range(root.start_byte + match.start(), root.start_byte + match.end())
        if node and node.type == "identifier" and node.text == match[0]:
            yield node


def _target(attribute: Node) -> Node:
    """Returns the item, statement, field or the like that an attribute applies to."""
    parent = attribute.parent or attribute
    if attribute.type == "inner_attribute_item":
        is_body = parent.parent is not None and parent.parent.type.endswith(("_item", "expression_statement"))
        return parent.parent if parent.parent and is_body else parent
    if parent.type in ("match_arm", "field_initializer", "shorthand_field_initializer"):
        return parent
    # tree-sitter takes a second attribute on a parameter for an error beside it.
    node = parent if parent.is_error else attribute
    if node.parent and node.parent.type == "parameters":
        while node.next_named_sibling and (node.is_error or node.type == "attribute_item" or tree.is_comment(node)):
            node = node.next_named_sibling
    # A tuple struct's field has no node of its own, so its visibility comes between the attribute and the type.
    while node.next_named_sibling and (node.type in ("attribute_item", "visibility_modifier") or tree.is_comment(node)):
        node = node.next_named_sibling
    return node


def _removal(target: Node) -> Edit:
    start, end, _ = edits.remove(target)
    if (previous := target.prev_named_sibling) and previous.type == "visibility_modifier":
        start = edits.remove(previous)[0]
    if target.type == "parameter" and target.parent:
        separators = (child.end_byte for child in target.parent.children if child.type in ("(", ","))
        start = max(position for position in separators if position <= target.start_byte)
    return start, end, ""


def _removed_kernel(function: Node, conditions: list[_Tokens], enabled: frozenset[str], source: str) -> RemovedKernel:
    texts = [_spelling(condition, source) for condition in conditions]
    tested = sorted(features_tested(" ".join(texts)))[:_MAX_SEARCHED_FEATURES]
    changes = (set(names) for count in range(len(tested)) for names in itertools.combinations(tested, count + 1))
    fixes = (names for names in changes if all(_evaluate(c, enabled ^ _feature_options(names)) for c in conditions))
    change = next(fixes, set())
    turn_off = {name for name in change if _feature_options([name]) <= enabled}
    failed = [text for text, condition in zip(texts, conditions, strict=True) if not _evaluate(condition, enabled)]
    return RemovedKernel(
        tree.name(function),
        *tree.line_and_column(tree.field(function, "name") or function, source),
        failed[0] if len(failed) == 1 else f"all({', '.join(failed)})",
        tuple(sorted(change - turn_off)),
        tuple(sorted(turn_off)),
    )


def _evaluate(tokens: _Tokens, enabled: Collection[str]) -> bool | None:
    """Returns whether a condition holds, or None if it is malformed. That is left for rustc to report."""
    if len(tokens) == 2 and tokens[1].type == "token_tree":
        operator, values = tree.text(tokens[0]), [_evaluate(operand, enabled) for operand in _split(tokens[1])]
        if None in values or (operator == "not" and len(values) != 1):
            return None
        return {"all": all(values), "any": any(values), "not": not any(values)}.get(operator)
    option = _option(tokens)
    if not re.fullmatch(r'[^\W\d]\w*(="[^"\\]*")?', option):
        return None
    return option == "true" or option in _TARGET_OPTIONS or option in enabled


def _options_in(root: Node) -> Iterator[_Tokens]:
    """Yields the tokens of each option, such as `unix` or `feature = "x"`, in every condition of a source."""
    for name in _identifiers(root, rb"cfg|cfg_attr|cfg_select"):
        # The name may be the end of a path, as in `core::cfg!`.
        following = (name.parent if name.parent and name.parent.type == "scoped_identifier" else name).next_sibling
        is_macro = following is not None and following.type == "!"
        arguments = following.next_sibling if following and is_macro else following
        if arguments is None or arguments.type != "token_tree":
            continue
        if name.text == b"cfg_select":
            pending = list(_arm_conditions(arguments))
        elif is_macro or _is_in_attribute(name):
            pending = _split(arguments)[:1]
        else:
            continue
        for tokens in pending:
            if len(tokens) == 2 and tokens[1].type == "token_tree":
                pending += _split(tokens[1])
            else:
                yield tokens


def _is_in_attribute(node: Node) -> bool:
    ancestor = node.parent
    while ancestor and ancestor.type == "token_tree":
        if tree.text(ancestor).startswith("[") and tree.text(ancestor.prev_sibling) in ("#", "!"):
            return True
        ancestor = ancestor.parent
    return ancestor is not None and ancestor.type == "attribute"


def _arm_conditions(arms: Node) -> Iterator[_Tokens]:
    """Yields the condition before each `=>` of a `cfg_select!`."""
    tokens: list[Node] = []
    for token in arms.children[1:-1]:
        if token.type == "=>" and tokens:
            yield tokens
        if token.type in ("=>", ",") or tree.text(token).startswith("{"):
            tokens = []
        elif not tree.is_comment(token):
            tokens.append(token)


def _split(arguments: Node | None) -> list[_Tokens]:
    """Returns the tokens between a pair of brackets, split at the commas."""
    tokens = [token for token in arguments.children[1:-1] if not tree.is_comment(token)] if arguments else []
    return [list(run) for is_comma, run in itertools.groupby(tokens, lambda token: token.type == ",") if not is_comma]


def _option(tokens: _Tokens) -> str:
    """Returns tokens as text without spaces, and with a raw string written as an ordinary one."""
    return re.sub(r'=r#*(".*")#*$', r"=\1", "".join(map(tree.text, tokens)))


def _spelling(tokens: _Tokens, source: str) -> str:
    return " ".join(source.encode()[tokens[0].start_byte : tokens[-1].end_byte].decode().split())
