"""The host side of a SIMT module's project, which uses the user's own cuda-oxide.

A kernel is launched by the typed method that `#[cuda_module]` generates for it. A cell with no such module is put in
one, if the macro accepts all its kernels. Any other kernel is launched by `cuda_launch!`.
"""

import re
from collections.abc import Mapping, Sequence

from tree_sitter import Node

from rustkernel.errors import Error
from rustkernel.export import cuda_module, host, oxide_settings, oxide_types, samples, simt_guesses, source, text
from rustkernel.export.host import BuildSettings, LaunchCode
from rustkernel.export.oxide_launcher import Launcher, MacroLauncher, TypedLauncher, is_exclusive
from rustkernel.export.samples import NoSample, Sample, SampleArray
from rustkernel.export.source import Source
from rustkernel.isa import ptx
from rustkernel.model import architectures
from rustkernel.model.artifact import Artifact
from rustkernel.model.signature import Generic, Parameter, Signature
from rustkernel.model.tensor_maps import is_descriptor
from rustkernel.runtime.compiled import CompiledKernel
from rustkernel.syntax import grid_constants, kernels, standalone, tree

_MANUAL_LAUNCH_ADVICE = "Launch it with `cuda_host::cuda_launch!`, or by its method in a `#[cuda_module]`."
_MACRO_CALLS = ("macro_invocation", "expression_statement")
_SYNCHRONIZE = "stream.synchronize()?;"


class OxideHost:
    """Launches each kernel with a `TypedLauncher` where that is possible, and otherwise with a `MacroLauncher`."""

    template_folder = "oxide"
    launcher_name = "cuda-oxide"

    def __init__(self, cells: Source, artifact: Artifact) -> None:
        self._root, self._identifiers, self._request = cells.root, cells.identifiers, artifact.request
        self._settings = oxide_settings.Settings()
        self.features: Sequence[str] = ("f16", *standalone.missing_features(list(cells.files.values())))
        self.imports = f"use cuda_core::{{CudaContext, DeviceBuffer, {self._settings.launch_config_path}}};"
        # A kernel that a macro generates has no definition here.
        self._definitions = {tree.name(function): (function, scope) for function, scope in kernels.find(cells.root)}
        self._is_wrapped = cuda_module.can_wrap(cells, artifact.signatures, self._definitions)
        self.module_attribute = "#[cuda_host::cuda_module]" if self._is_wrapped else ""

    def build_settings(self) -> BuildSettings:
        return self._settings.for_request(self._request, self._identifiers)

    def launch_code(self, kernel: CompiledKernel, last_instance: Sequence[str]) -> LaunchCode:
        signature = kernel.signature
        function, _ = self._definitions.get(signature.name, (None, None))
        if problem := _why_unlaunchable(signature, function):
            return host.comment_only(signature, problem, _MANUAL_LAUNCH_ADVICE)

        arguments = list(last_instance[1:]) or [_guess_argument(generic) for generic in signature.generics]
        instance = signature
        if arguments:
            try:
                instance = kernel.module.instance((signature.name, *arguments)).artifact.signatures[0]
            except Error:
                problem = "it is generic, and has not been called. Call it, and export again"
                return host.comment_only(signature, problem, _MANUAL_LAUNCH_ADVICE)
        generics = {
            generic.name: argument.strip("{ }") for generic, argument in zip(signature.generics, arguments, strict=True)
        }
        launcher = self._choose_launcher(instance, list(generics.values()))
        try:
            sample = _find_sample(kernel, launcher, generics, are_guessed=bool(generics) and not last_instance)
            return host.sample_function(signature, sample, self._sample_body(launcher, sample))
        except NoSample as error:
            wrapper = self._wrapper_function(launcher, generics, str(error))
            return wrapper or host.comment_only(signature, str(error), _MANUAL_LAUNCH_ADVICE)

    def _choose_launcher(self, signature: Signature, generic_arguments: Sequence[str]) -> Launcher:
        if signature.name not in self._definitions:
            return MacroLauncher(signature, generic_arguments, self._generated_kernel_path(signature.name))
        function, scope = self._definitions[signature.name]
        modules = source.enclosing_modules(function)
        is_in_cuda_module = bool(modules and tree.attributes(modules[-1], "cuda_module"))
        if not (self._is_wrapped or (is_in_cuda_module and source.is_public(function))):
            return MacroLauncher(signature, generic_arguments, source.path(function))
        # A launcher cannot check the pointers that a `#[grid_constant]` value may hold, so it is unsafe.
        has_grid_constant = self._settings.has_grid_constant and bool(grid_constants.positions(function))
        return TypedLauncher(
            signature,
            generic_arguments,
            module_path=source.path(modules[-1]) if modules else "super",
            settable_constants={tree.name(item) for item in scope.members if tree.attributes(item, "constant")},
            is_load_unsafe=any(tree.attributes(other, "launch_contract") for other, _ in kernels.find(scope)),
            is_kernel_unsafe=source.is_unsafe(function) or has_grid_constant,
        )

    def _generated_kernel_path(self, name: str) -> str:
        """Guesses the path of a kernel that a macro generates. The likeliest macro call is one that has its name."""
        calls = [item for item, _ in self._root.everything() if item.type in _MACRO_CALLS]
        if not calls:
            return f"super::{name}"
        return source.path(next((call for call in calls if name in tree.identifiers(call)), calls[0]), name)

    def _sample_body(self, launcher: Launcher, sample: Sample) -> list[str]:
        launch, signature = sample.launch, launcher.signature
        setup = [
            "let context = CudaContext::new(0)?;",
            "let stream = context.default_stream();",
            launcher.load_statement(),
        ]
        if ptx.parse(launch.artifact.ptx).may_recurse(signature.symbol):
            setup.append("// It may recurse, past the default stack.")
            setup.append(f"context.set_stack_size({architectures.STACK_BYTES})?;")
        for _, constant in signature.constants:
            if constant.name in launcher.settable_constants:
                literal = oxide_types.literal(constant, sample.guess.keywords[constant.name], self._root)
                setup.append(f"module.set_{constant.name.lower()}(&stream, &{literal})?;")

        shapes = {buffer.parameter.name: buffer.shape for buffer in launch.buffers}
        arguments, checks = list[str](), []
        for parameter in signature.parameters:
            value = sample.guess.arguments[parameter.name]
            if isinstance(value, SampleArray):
                statements, as_numbers = _upload(launcher, parameter, value)
                setup += statements
                arguments += launcher.array_arguments(parameter, f"{shapes[parameter.name][-1]}u32", is_borrowed=False)
                if parameter.mutable:
                    checks.append(sample.check_statement(parameter.name, f"&{as_numbers}.to_host_vec(&stream)?"))
            elif launcher.takes_argument(parameter):
                arguments.append(oxide_types.literal(parameter, value, self._root))
        setup.append(f"let config = {launcher.config_value(launch)};")
        return [*setup, *launcher.launch_statements(arguments), _SYNCHRONIZE, *checks]

    def _wrapper_function(self, launcher: Launcher, generics: Mapping[str, str], problem: str) -> LaunchCode | None:
        """Writes a launch that takes its caller's arguments. Returns None if some parameter cannot be passed."""
        signature = launcher.signature
        _, scope = self._definitions.get(signature.name, (None, self._root))
        parameters = ["stream: &std::sync::Arc<cuda_core::CudaStream>", f"config: {launcher.config_type}"]
        arguments: list[str] = []
        for parameter in signature.parameters:
            host_type = oxide_types.host_type(parameter, scope, self._root, generics)
            # Whether a tensor map goes by value or by address depends on the cuda-oxide that builds the project.
            if host_type is None or is_descriptor(parameter) or not launcher.can_pass(parameter):
                return None
            variable, width = host.variable_for(parameter.name), f"{parameter.name}_width"
            parameters.append(f"{variable}: {host_type}")
            if parameter.takes_width:
                parameters.append(f"{width}: u32")
            if parameter.kind in ("slice", "reference"):
                arguments += launcher.array_arguments(parameter, width, is_borrowed=True)
            elif launcher.takes_argument(parameter):
                arguments.append(variable)
        body = ["let context = stream.context();", launcher.load_statement()]
        if signature.constants:
            names = ", ".join(constant.name for _, constant in signature.constants)
            body.append(f"// It reads {names}, which must be filled here, or else be zeros.")
        body += [*launcher.launch_statements(arguments), _SYNCHRONIZE]
        return host.wrapper_function(signature, problem, parameters, body)


def _why_unlaunchable(signature: Signature, function: Node | None) -> str | None:
    """Says why no launch at all can be written for a kernel, or returns None if one can."""
    if not cuda_module.is_launchable_name(signature.name):
        return "cuda-oxide's launchers cannot find a kernel whose name is a keyword, or is not ASCII. Rename it"
    if function:
        if not all(map(source.is_visible, source.enclosing_modules(function))):
            return "it is in a private module. Make that `pub`"
        if signature.generics and not source.is_visible(function):
            return "it is private to its module. Make it `pub`"
    if any(generic.is_callable for generic in signature.generics):
        return "it takes a closure"
    return None


def _guess_argument(generic: Generic) -> str:
    """Returns a likely argument for a generic parameter of a kernel that was never called."""
    if not generic.const:
        return "f32"
    return "true" if generic.const == "bool" else "{ 4 }"


def _python_value(generic: Generic, argument: str) -> object:
    """Converts a generic argument from Rust to the keyword that a call from Python would pass."""
    if not generic.const:
        return argument
    return argument == "true" if generic.const == "bool" else int(argument)


def _find_sample(kernel: CompiledKernel, launcher: Launcher, generics: Mapping[str, str], are_guessed: bool) -> Sample:
    instance = launcher.signature
    if "cooperative" in instance.traits:
        raise NoSample("it needs a cooperative launch, whose grid must suit the GPU")
    if any(map(is_descriptor, instance.parameters)):
        raise NoSample("it takes a tensor map, which the host must make with `cuTensorMapEncodeTiled`")
    keywords = {generic.name: _python_value(generic, generics[generic.name]) for generic in kernel.signature.generics}
    zero_constants = {
        constant.name for _, constant in instance.constants if constant.name not in launcher.settable_constants
    }
    remarks = [samples.GUESSED_GENERICS] if are_guessed else []
    return samples.find_best(kernel, simt_guesses.guesses(instance, keywords, zero_constants, remarks))


def _upload(launcher: Launcher, parameter: Parameter, array: SampleArray) -> tuple[list[str], str]:
    """Returns the statements that put a sample array on the GPU, and an expression for it as a buffer of numbers."""
    assert parameter.layout
    variable, element, data = host.variable_for(parameter.name), array.element, array.to_rust(array.element)
    if element == "bool":
        # cuda-oxide cannot copy a `bool` to a GPU.
        element, data = "u8", f"gpu::bytes({data})"
    binding = f"let {text.mut(is_exclusive(parameter))}{variable}"
    buffer = f"DeviceBuffer::from_host(&stream, &{data})?"
    if parameter.kind != "slice" or re.search(rf"(\[|DisjointSlice<){element}[\]>,]", parameter.rust):
        return [f"{binding} = {buffer};"], variable
    # The slice's elements are not plain numbers, but structs, vectors, atomics or bools.
    regroup = f"unsafe {{ gpu::regroup{launcher.regroup_turbofish(parameter.layout.size)}({variable}) }}"
    statements = [f"let {variable} = {buffer};", f"{binding} = {regroup};"]
    return statements, f"unsafe {{ gpu::regroup::<_, {element}>({variable}) }}"
