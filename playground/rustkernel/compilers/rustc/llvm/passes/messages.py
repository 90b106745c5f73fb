"""Records the items of a message, which model/messages.py assembles on the host.

An item is a kind and two 64-bit values. It goes to a sink, which is the panic record or one message in the print log.
runtime.ll records an item by calling a function named `rk.item <kind>`, which `link_runtime` then defines.
"""

from rustkernel.compilers import snippets
from rustkernel.compilers.rustc.llvm.ir import Builder, Function, Instruction, Module, Type, Value
from rustkernel.model import record_layouts

_PLACEHOLDERS = {
    "LOG_SYMBOL": record_layouts.PRINT_SYMBOL,
    "LOG_CAPACITY": record_layouts.PRINT_CAPACITY_BYTES,
    "MESSAGE_TAG": record_layouts.PRINT_MESSAGE_TAG,
    "DBG_TAG": record_layouts.PRINT_DBG_TAG,
    "MESSAGE_CAPACITY": record_layouts.PRINT_MAX_ITEMS * record_layouts.PRINT_ITEM_BYTES,
}
_ITEM_PREFIX = "rk.item "


def link_runtime(module: Module) -> None:
    """Links what the module needs of runtime.ll, and defines the function for each kind of item."""
    if not any(function.name.startswith("rk.") for function in module.functions):
        return
    if module.function("rk.print"):
        pointer, word = module.context.pointer(), module.context.integer(64)
        module.declare("rk.log_item", module.context.void.function([pointer, word, word, pointer]))
    module.link_text(snippets.render("runtime.ll", **_PLACEHOLDERS))
    for function in module.functions:
        if function.name.startswith(_ITEM_PREFIX):
            _define_item(module, module.redefine(function))


def _define_item(module: Module, function: Function) -> None:
    """Unless the module prints a message, the only sink is the panic record."""
    kind, (sink, *values) = function.name.removeprefix(_ITEM_PREFIX), function.parameters
    build = Builder.at_end(function.blocks[0])
    if log_item := module.function("rk.log_item"):
        to_log, to_panic = function.add_block(), function.add_block()
        panic_sink = module.variable("rk.panic_sink") or Value.zero(sink.type)
        build.cond_br(build.icmp("eq", sink, panic_sink), to_panic, to_log)
        build = Builder.at_end(to_log)
        build.call(log_item, sink, *values, module.add_string(kind))
        build.ret()
        build = Builder.at_end(to_panic)
    mark(build, f"panic.item $0, $1, {kind}", *values)
    build.ret()


def mark(build: Builder, text: str, *values: Value) -> None:
    """Adds one of the pseudo-instructions that simt/panics.py expands."""
    build.assembly(text, ",".join("l" for _ in values), *values).attributes.add("nomerge")


def call(module: Module, build: Builder, name: str, *arguments: Value, result: Type | None = None) -> Instruction:
    """Calls a function of runtime.ll."""
    type = (result or module.context.void).function([argument.type for argument in arguments])
    return build.call(module.declare(f"rk.{name}", type), *arguments)


def record(module: Module, build: Builder, formatter: Value, kind: str, first: Value, second: Value) -> None:
    """Records an item in the sink of a `fmt::Formatter`."""
    call(module, build, f"item {kind}", build.load(formatter.type, formatter), first, second)
