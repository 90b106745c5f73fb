"""Rewrites the errors of cuda-oxide's backend, which have no span and speak of the compiler's internals."""

import re
from typing import NoReturn

from tree_sitter import Node

from rustkernel.compilers import diagnostics
from rustkernel.compilers.crate import Crate
from rustkernel.compilers.simt import llvm_failures, mangling, oxide_items, targets
from rustkernel.errors import Diagnostic, Place
from rustkernel.syntax import kernels, tree
from rustkernel.toolchain import oxide
from rustkernel.toolchain.process import Result

_LOCATION = re.compile(r'"(?:\./)?([^"]+)": line: (\d+), column: (\d+)')
_WRONG_TARGET = re.compile(
    r"cannot lower (?:detected feature (?P<feature>[^;]+)|generated intrinsic `(?P<intrinsic>\w+)`)"
    r".*?requires.*?(?P<arch>sm_\d+[af]?)",
    re.S,
)
_NAME_CLASH = re.compile(r"multiple functions .* normalize to `@(\w+)`", re.S)
_STD_CALL = re.compile(r"FORBIDDEN CRATE.*?Device code calls: ([^║]+)", re.S)
_LLVM_FAILURE = re.compile(r"\b(?:llc|opt|llvm-link)\b[^\n]* failed[^\n]*\n")
# The stages that an error has passed through on its way out of the backend.
_PREAMBLE = re.compile(
    r"\[rustc_codegen_cuda\]|(?:Device codegen|PTX generation|Translation|Lowering|Export) failed:"
    r"|Compilation error:[^\n]*|Unsupported construct:|This is a bug in cuda-oxide.*"
)
# The start of a dump: a Rust value in its `Debug` form, an operation or a value of the backend's IR, or an address.
_INTERNALS = re.compile(
    r"\b[A-Z]\w*(?: \{ |\()|\b(?:builtin|mir|llvm|nvvm)\.[a-z]|Failed operation|[%^!@][\w\"]|\b0x[\da-f]{6}"
    r"|\b(?:v\d+|t\d+:|\w*\dv\d+\w*)(?!\w)|\bcuda_oxide_\w+"
)
# For each pattern in the backend's message: the names in the source that may have caused it, and our own message.
_UNSUPPORTED = {
    r"implemented for: RigidTy\(Dynamic": (
        "dyn|unwrap|expect",
        "cuda-oxide has no trait objects, which `dyn` and `Result::unwrap` use. Use generics or `let … else`",
    ),
    r"core::slice::sort": (r"sort_unstable\w*|select_nth\w*", "cuda-oxide cannot compile `core`'s sort. Write a loop"),
    r"intrinsics::compare_bytes": ("==|!=", "cuda-oxide cannot compare slices. Compare their elements in a loop"),
}
_MAX_REASON_LENGTH = 400
_PRINT_MACROS = ("print", "println", "eprint", "eprintln")


def refuse_crash(crate: Crate, result: Result) -> None:
    """Raises if the backend has stopped with no diagnostic. It refuses a call into `std` in that way, by panicking."""
    if call := _STD_CALL.search(result.stderr):
        _refuse_std(call[1].strip(), crate)
    if result.returncode and not re.search(r'"level":"error[^"]*"', result.stderr):
        panic = re.search(r"panicked at [^\n]*\n([^\n]*)", result.stderr)
        message, place = _any_error(panic[1] if panic else f"it stopped with status {result.returncode}", crate)
        raise crate.error(message, place or crate.place_of_first_kernel())


def improve(diagnostic: Diagnostic, crate: Crate, install: oxide.Install, ir: str) -> Diagnostic:
    """Gives an error from the backend a position and advice, or says that this cuda-oxide is too old for the source.

    `ir` is the LLVM IR, if the backend got as far as writing it.
    """
    if diagnostic.level != "error":
        return diagnostic
    if diagnostic.line:
        return _note_old_version(diagnostic, install)
    if ir and (failure := _LLVM_FAILURE.search(diagnostic.message)):
        return llvm_failures.explain(diagnostic.message[failure.end() :], ir, crate.request).diagnostics[0]
    return tidy(diagnostic, crate)


def tidy(diagnostic: Diagnostic, crate: Crate) -> Diagnostic:
    """Rewrites an error that has no span. Its text gives a position, or only the name of a function."""
    text = re.split(r"\n\s*(?:Error backtrace|const repr)", diagnostic.message)[0]
    message, place = _wrong_target(text, crate) or _name_clash(text, crate) or _any_error(text, crate)
    return diagnostics.make("error", message, crate.request.cells, place or crate.place_of_first_kernel())


def _refuse_std(path: str, crate: Crate) -> NoReturn:
    if re.search(r"\bio::.*print", path):
        if dbg := _first_node(crate, "dbg"):
            advice = "Use `--compiler rustc`, which has it, or print with `cuda_device::gpu_printf!`"
            raise crate.error(f"cuda-oxide cannot compile `dbg!`. {advice}", crate.place(dbg))
        advice = 'Print with `cuda_device::gpu_printf!("{}\\n", x)`'
        raise crate.error(f"a kernel cannot use `println!`. {advice}", _first_use(crate, "|".join(_PRINT_MACROS)))
    name = re.escape(path.rpartition("::")[2])
    if "cmath" in path:
        message = f"cuda-oxide has no GPU version of `{path.rpartition('::')[2]}`. The `rustc` compiler has one"
        raise crate.error(message, _first_use(crate, f"{name}|{name.removesuffix('f')}"))
    message = f"a kernel cannot call `{path}`, because a GPU has no operating system. Use only `core` in device code"
    raise crate.error(message, _first_use(crate, "|".join(re.findall(r"\w\w+", path)[1:])))


def _note_old_version(diagnostic: Diagnostic, install: oxide.Install) -> Diagnostic:
    upgrade = f"Upgrade it ({oxide.PAGE})"
    if re.search(r"(attribute|import|find).*`(cuda_device::)?verify`", diagnostic.message):
        if install.macros_mention("no_oob_idx"):
            return diagnostic
        alternative = "or use the `rustc` compiler, which accepts the attribute but proves nothing"
        return diagnostics.with_help(diagnostic, f"{install.version} predates `#[verify]`. {upgrade}, {alternative}")
    items = oxide_items.unresolved_in(diagnostic.message)
    if names := [item.name for item in items if item.is_recent and not install.device_mentions(item.name)]:
        return diagnostics.with_help(diagnostic, f"{install.version} predates `{'`, `'.join(names)}`. {upgrade}")
    return diagnostic


def _wrong_target(text: str, crate: Crate) -> tuple[str, Place | None] | None:
    if not (match := _WRONG_TARGET.search(text)):
        return None
    # A feature is named after an instruction family, such as `TmaMulticast`, or only after an architecture.
    feature = match["intrinsic"] or re.sub(r"(?<=[a-z])[A-Z].*|\W.*", "", match["feature"], flags=re.S).lower()
    use = _first_node(crate, rf"\w*{re.escape(feature)}\w*") or _first_node(crate, rf"\w*{feature.split('_')[0]}\w*")
    is_named = match["intrinsic"] or use
    subject = f"`{feature}`" if is_named else "an instruction in this source"
    advice = targets.advice(match["arch"].replace("f", "a"))
    return f"{crate.request.arch} does not have {subject}. {advice}", crate.place(use) if use else None


def _name_clash(text: str, crate: Crate) -> tuple[str, Place | None] | None:
    """The backend cuts a symbol at the name of a `#[device]` function, and so loses the generic arguments."""
    clash = _NAME_CLASH.search(text)
    functions = [
        item for item, _ in kernels.find(crate.root, "device") if clash and clash[1].startswith(tree.name(item))
    ]
    if not functions:
        return None
    function = max(functions, key=lambda item: len(tree.name(item)))
    return (
        f"cuda-oxide gives one name to two instances of the code in `{tree.name(function)}`, as it may for a closure "
        "in a generic `#[device]` function. Remove `#[device]`: a kernel can call a plain function too. If the "
        "function needs the thread's index, pass that as an argument",
        crate.place_of_name(function),
    )


def _any_error(text: str, crate: Crate) -> tuple[str, Place | None]:
    text = mangling.demangle_all(text)
    for pattern, (names, message) in _UNSUPPORTED.items():
        if re.search(pattern, text):
            return f"{message}, or use the `rustc` compiler", _first_use(crate, names)
    place = _place_in_message(text, crate)
    text = " ".join(_PREAMBLE.sub("", re.sub(rf"\[{_LOCATION.pattern}\]", "", text)).split())
    reason = _INTERNALS.split(text)[0][:_MAX_REASON_LENGTH].rstrip(" .,:;(`'")
    reason = re.sub(r" (?:for|got|found|of|to)$", "", reason)
    if any(map(oxide_items.occur_in, crate.texts)):
        advice = "Write this in simpler Rust, or try a newer cuda-oxide"
    else:
        advice = "The `rustc` compiler takes more of Rust, and may take this"
    return f"cuda-oxide cannot compile this{f': {reason}' if reason else ''}\n{advice}", place


def _place_in_message(message: str, crate: Crate) -> Place | None:
    cell_indices = {cell.name: index for index, cell in enumerate(crate.request.cells)}
    for file, line, column in _LOCATION.findall(message):
        if file in cell_indices:
            return Place(cell_indices[file], int(line), int(column))
    words = re.findall(r"\w+", message)
    for item, _ in crate.root.everything():
        if item.type == "function_item" and tree.name(item) in words:
            return crate.place_of_name(item)
    return None


def _first_use(crate: Crate, names: str) -> Place | None:
    node = _first_node(crate, names)
    return crate.place(node) if node else crate.place_of_first_kernel()


def _first_node(crate: Crate, names: str) -> Node | None:
    """Returns the first token in a function, or word of its inline assembly, that matches the pattern `names`."""
    for function in (node for item, _ in crate.root.everything() for node in tree.descendants(item, "function_item")):
        for part in filter(None, (tree.field(function, "body"), *tree.attribute_nodes(function))):
            for node in tree.walk(part):
                is_name = node.type.endswith("identifier") or node.type in ("string_content", "dyn", "==", "!=")
                if is_name and re.match(rf"\s*(?:{names})(?!\w)", tree.text(node)):
                    return node
    return None
