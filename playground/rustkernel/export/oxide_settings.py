"""The build settings that point a project at the user's own cuda-oxide. They never fetch or build that compiler."""

import dataclasses
import os
import textwrap
from collections.abc import Set
from pathlib import Path

from rustkernel import compilers
from rustkernel.errors import CompileError, ToolchainError
from rustkernel.export import host, text
from rustkernel.export.host import BuildSettings
from rustkernel.model.artifact import Request
from rustkernel.syntax import grid_constants
from rustkernel.toolchain import cargo, nvidia, oxide, oxide_layouts, rust, tile
from rustkernel.toolchain.oxide_layouts import read_toml

_REQUIRED_CRATES = ("cuda-core", "cuda-device", "cuda-host")
# The project depends on each of these crates only if a cell names it.
_OPTIONAL_CRATES = ("cuda-async", "cuda-bindings", "cuda-intrinsics", "cuda-macros")
_PROFILE_FLAGS = ("-Cdebug-assertions", "-Coverflow-checks")
_SHARED_BACKEND_NOTE = (
    "This project uses the backend that `cargo oxide` shares between projects. A project on another commit of "
    "cuda-oxide replaces that backend, and this project's crates then no longer match it. If so, export again."
)


class Settings:
    """The settings of a project for the installed cuda-oxide. If none works, the paths in them are placeholders."""

    def __init__(self) -> None:
        try:
            self.install, self._problem = oxide.find(), f"cuda-oxide is not installed. See {oxide.PAGE}."
        except ToolchainError as error:
            self.install, self._problem = None, str(error)
        paths = (self.install.backend, self.install.source) if self.install else oxide.default_paths()
        self._backend, self._source = paths

    @property
    def launch_config_path(self) -> str:
        """The path in `cuda_core` of the type that the launchers take. Some versions of that crate have two."""
        is_nested = self.install and self.install.macros_mention("cuda_core::simt::LaunchConfig")
        return "simt::LaunchConfig" if is_nested else "LaunchConfig"

    @property
    def has_grid_constant(self) -> bool:
        return self.install is None or self.install.macros_mention("grid_constant")

    def for_request(self, request: Request, identifiers: Set[str]) -> BuildSettings:
        """Returns the settings for a module's request. `identifiers` are all those that occur in its source."""
        crates = [*_REQUIRED_CRATES, *(crate for crate in _OPTIONAL_CRATES if crate.replace("-", "_") in identifiers)]
        dependencies = [self._dependency(crate, is_async="cuda-async" in crates) for crate in crates]
        dependencies += [*map(cargo.requirement, request.dependencies), *oxide.manifest_tables(request.dependencies)]
        # Stable Rust takes the `-Z` flags and `#![feature]` only with RUSTC_BOOTSTRAP.
        variables = {"RUSTC_BOOTSTRAP": "1", "CUDA_OXIDE_TARGET": request.arch, **_toolkit_variables()}
        if not request.fma:
            variables[oxide.NO_FMA_VARIABLE] = "1"
        flags = oxide.flags(self._backend)
        if request.debug:
            # Flags would reach every crate, so a profile turns the checks on.
            flags = [flag for flag in (*flags, *rust.DEBUG_FLAGS) if not flag.startswith(_PROFILE_FLAGS)]
            dependencies.append(text.read_template("oxide/debug.toml").rstrip())
        config = [
            "[build]",
            "# Naming the target keeps the backend off the macros and build scripts.",
            f'target = "{rust.HOST}"',
            text.comma_list("rustflags = [", map(text.toml_string, flags), "]"),
            "",
            *host.env_table(variables),
        ]
        files, notes = {}, []
        if self.install:
            files["rust-toolchain.toml"] = f"[toolchain]\nchannel = {text.toml_string(self.install.channel)}\n"
            warning = _compile_warning(request, self.install)
            if self._backend == oxide.default_paths()[0]:
                notes.append(_SHARED_BACKEND_NOTE)
        else:
            warning = (
                f"{self._problem} This project cannot be built without it, and the paths in the project are "
                "placeholders. Export again once `rustkernel doctor` finds cuda-oxide."
            )
        warnings = [warning] if warning else []
        linking = text.fill_template("oxide/linking.rs")
        rewrite = str if self.has_grid_constant else grid_constants.as_values
        return BuildSettings(dependencies, config, files, warnings, notes, linking, rewrite)

    def _dependency(self, crate: str, is_async: bool) -> str:
        """Returns a line of Cargo.toml for one of NVIDIA's crates."""
        origin = self._origin(crate)
        fields = [f"{key} = {text.toml_string(value)}" for key, value in origin.items()]
        if crate == "cuda-host" and is_async:
            fields.append('features = ["async"]')
        # The `cuda-core` that cuda-oxide shares with cuTile-rs copies an `f16` only with this feature.
        if crate == "cuda-core" and (
            "path" not in origin or read_toml(Path(origin["path"], "Cargo.toml"), "features", "f16") is not None
        ):
            fields.append('features = ["f16"]')
        return f"{crate} = {{ {', '.join(fields)} }}"

    def _origin(self, crate: str) -> dict[str, str]:
        """Returns the keys that tell Cargo where a crate is. It must be the very copy that `cuda-host` depends on.

        The host's crates have been in `crates/`, then on crates.io, and now at the root of the repository.
        """
        # For a time, the root of the repository held cuda-oxide's workspace.
        workspace = self._source if (self._source / "Cargo.toml").is_file() else oxide_layouts.repository(self._source)
        declared = read_toml(workspace / "Cargo.toml", "workspace", "dependencies") or {}
        entry = declared.get(crate, {})
        entry = {"version": entry} if isinstance(entry, str) else entry
        if "path" in entry:
            return {"path": os.path.normpath(workspace / entry["path"])}
        if remote := {key: entry[key] for key in ("version", "git", "rev", "tag", "branch") if key in entry}:
            return remote
        folders = [self._source / "crates" / crate, self._source.parent / crate]
        return {"path": str(next(filter(Path.is_dir, folders), folders[0]))}


def _toolkit_variables() -> dict[str, object]:
    """Returns the variables that let rustkernel's own wheels stand in for a CUDA toolkit."""
    variables: dict[str, object] = {}
    # Without libdevice, cuda-oxide makes no PTX for a kernel that calls `sqrt`, and yet reports success.
    if libdevice := nvidia.find(nvidia.LIBDEVICE):
        variables["CUDA_OXIDE_LIBDEVICE"] = libdevice
    is_installed = any(any(Path("/usr/local").glob(f"{name}/include")) for name in ("cuda", "cuda-13*"))
    has_toolkit = is_installed or os.environ.keys() & {"CUDA_TOOLKIT_PATH", "CUDA_HOME"}
    if not has_toolkit and not tile.missing_packages() and (toolchain := rust.find()):
        variables |= tile.bindgen_environment(toolchain)
    return variables


def _compile_warning(request: Request, install: oxide.Install) -> str | None:
    """Returns a warning if cuda-oxide refuses the source, as it may because `rustc` accepts more of Rust."""
    if request.compiler == "oxide":
        return None
    try:
        compilers.find_or_build(dataclasses.replace(request, compiler="oxide"))
    except CompileError as error:
        diagnostic = error.diagnostics[0]
        place = f"line {diagnostic.line}: " if diagnostic.line else ""
        message = textwrap.shorten(diagnostic.message.split("\n")[0], 300).rstrip(".")
        return f"{install.version} refuses this source, so the project will not build as it is: {place}{message}."
    return None
