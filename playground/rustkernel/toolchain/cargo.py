"""Runs cargo to build the crates that cells are compiled against, and keeps the results so that each is built once."""

import functools
import hashlib
import json
import re
import shutil
import sys
import tempfile
import tomllib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from rustkernel import progress
from rustkernel.errors import ArgumentError, ToolchainError
from rustkernel.toolchain import home, process, scratch
from rustkernel.toolchain.rust import Rust

_DEPENDENCY = re.compile(r"([A-Za-z][\w-]*)@(=?\d[\w.-]*)((?:\+[\w-]+)*)", re.ASCII)
# Cargo's defaults for the release profile. A template's manifest may override them, and the user's settings may not.
_DEFAULT_PROFILE: dict[str, object] = {"opt-level": 3, "debug": 0, "debug-assertions": False, "overflow-checks": False}
_DEFAULT_PROFILE |= {"lto": False, "panic": "unwind", "strip": "debuginfo"}
# The `-C` option of rustc for each key of a profile.
_CODEGEN_OPTIONS = {key: key for key in ("opt-level", "debug-assertions", "overflow-checks", "codegen-units")}
_CODEGEN_OPTIONS["debug"] = "debuginfo"
# The messages that cargo prints before a long silence, and what we tell the user about each.
_WAIT_NOTICES = {
    "Blocking waiting for file lock": "Waiting for another cargo process to release its lock on Cargo's package cache.",
    "spurious network error": "cargo cannot reach its registry, and is trying again.",
}


@dataclass(frozen=True)
class Build:
    """The toolchain, target, rustc flags and environment with which cargo runs."""

    rust: Rust
    target: str | None
    """None builds for the host, and lets a crate that macros also use be built only once."""
    flags: tuple[str, ...]
    environment: Mapping[str, str]


@dataclass(frozen=True)
class Libraries:
    """A folder of built crates."""

    folder: Path
    externs: Mapping[str, Path]
    """The file of each crate that a cell may refer to, by the crate's name."""

    def arguments(self) -> list[str]:
        """Returns the arguments that make these crates available to rustc."""
        return [f"-Ldependency={self.folder}", *(f"--extern={name}={file}" for name, file in self.externs.items())]

    def with_alias(self, alias: str, name: str) -> "Libraries":
        """Returns a copy in which the crate `name` is also available as `alias`."""
        return Libraries(self.folder, {**self.externs, alias: self.externs[name]})


class Output(NamedTuple):
    """A file that cargo has built."""

    package: str
    crate: str
    file: Path


def requirement(text: str) -> str:
    """Turns `name@version`, followed by any number of `+feature`, into a line for Cargo.toml."""
    match = _DEPENDENCY.fullmatch(text)
    if not match:
        raise ArgumentError(f"A dependency is CRATE@VERSION, such as libm@0.2, but this is `{text}`.")
    # A crate's default features usually ask for `std`.
    features = json.dumps(match[3].split("+")[1:])
    return f'{match[1]} = {{ version = "{match[2]}", default-features = false, features = {features} }}'


def find_or_build(
    build: Build,
    template: Path,
    lines: Sequence[str],
    dependencies: Sequence[str],
    identity: str,
    tables: Sequence[str] = (),
) -> Libraries:
    """Returns a template's crate and its dependencies, which are built the first time that they are needed.

    `lines` and the user's `dependencies` are added to the template's Cargo.toml, and then any further `tables`.
    `identity` names the toolchain.
    """
    lines = [*lines, *map(requirement, dependencies)]
    key = [identity, [*lines, *tables], (template / "src/lib.rs").read_text()]
    digest = hashlib.sha256(ascii(key).encode()).hexdigest()
    fill = functools.partial(_build_into, build, template, lines, tables)
    folder = home.find_or_create(f"crates-{digest[:16]}", "the cell's crates", fill)
    externs: dict[str, str] = json.loads((folder / "externs.json").read_text())
    return Libraries(folder, {extern: folder / file for extern, file in externs.items()})


def _build_into(build: Build, template: Path, lines: Sequence[str], tables: Sequence[str], folder: Path) -> None:
    names = [line.split()[0] for line in lines]
    with tempfile.TemporaryDirectory(dir=folder) as workspace:
        project = copy_template(template, Path(workspace))
        with (project / "Cargo.toml").open("a") as manifest:
            print(*lines, *tables, sep="\n", file=manifest)
        externs = {}
        for package, crate, file in run(build, project, f"Building {', '.join(names)} (once)"):
            kept = keep_output(file, folder)
            # A cell may use the direct dependencies, and the template's own crate, whose file name has no hash.
            if package in names or "-" not in file.name:
                externs[crate] = kept.name
        (folder / "externs.json").write_text(json.dumps(externs))


def copy_template(template: Path, workspace: Path) -> Path:
    """Copies a project for one build. Each build gets a copy, because a killed build's cargo may still be writing."""
    return Path(shutil.copytree(template, workspace / template.name, ignore=shutil.ignore_patterns("target")))


def keep_output(file: Path, folder: Path) -> Path:
    """Copies a built crate into `folder`, and returns the copy."""
    # For a workspace member, cargo reports a file with no hash in its name. The copy gets `-0` in place of a hash.
    return Path(shutil.copy(file, folder / (file.name if "-" in file.name else f"{file.stem}-0{file.suffix}")))


def run(
    build: Build,
    project: Path,
    title: str,
    *options: str,
    suffixes: Sequence[str] = (".rlib",),
    steps: int | None = None,
) -> list[Output]:
    """Builds a project, under a progress bar that has this title and expects `steps` crates.

    Returns the procedural macros, and the files that were built for the target and have one of the `suffixes`.
    """
    target = build.target or _override_of_configured_target(build, project)
    command = [str(build.rust.cargo), "build", "--release", *(["--target", target] if target else []), *options]
    command += ["--message-format=json-render-diagnostics", "--color=never"]
    outputs, log, pending_notices = list[Output](), list[str](), dict(_WAIT_NOTICES)
    with (
        progress.bar(title, total=steps, unit=" crates") as bar,
        process.start(command, env=_environment(build, project), cwd=project, merge_stderr=True) as cargo,
    ):
        for line in cargo.stdout or ():
            if not line.startswith("{"):
                log.append(line)
                for phrase in [phrase for phrase in pending_notices if phrase in line]:
                    print(pending_notices.pop(phrase), file=sys.stderr, flush=True)
            elif (message := json.loads(line))["reason"] == "compiler-artifact":
                outputs += _outputs(message, target, suffixes)
                bar.update()
        if cargo.wait():
            if scratch.mentions_full_disk("".join(log)):
                raise OSError("No space left on device")
            first_error = next((index for index, line in enumerate(log) if line.startswith("error")), 0)
            report = "".join(log[first_error : first_error + 25]).replace(str(project), ".")
            raise ToolchainError(f"cargo failed with {build.rust.version}:\n{report}{_advice(report)}")
        bar.total = bar.n
    return outputs


def _override_of_configured_target(build: Build, project: Path) -> str | None:
    """Returns the host's target if the user's Cargo configuration has a default target, and otherwise None."""
    command = [str(build.rust.cargo), "-Zunstable-options", "config", "get", "build.target"]
    return build.rust.host if process.run(command, env=build.environment, cwd=project).returncode == 0 else None


def _environment(build: Build, project: Path) -> dict[str, str]:
    """Returns an environment in which the user's Cargo configuration cannot change the code that is built."""
    profile, per_package = _release_profile(project)
    # The user's config.toml may set the profile for single packages too, and only rustc's flags override that.
    flags = [
        f"-C{option}={profile[key]}" for key, option in _CODEGEN_OPTIONS.items() if key in profile.keys() - per_package
    ]
    flags += build.flags
    flags += [f"--remap-path-prefix={path}=" for path in (project, build.rust.sysroot / "lib/rustlib/src/rust/library")]
    return {
        **build.environment,
        # The linker's temporary files go beside the build, so that a full disk is always RUSTKERNEL_HOME's disk.
        "TMPDIR": str(project),
        "CARGO_ENCODED_RUSTFLAGS": "\x1f".join(flags),
        "CARGO_INCREMENTAL": "0",
        "CARGO_TARGET_DIR": "target",
        "CARGO_BUILD_BUILD_DIR": "target",
        "CARGO_TERM_QUIET": "false",
        **{f"CARGO_PROFILE_RELEASE_{key.upper().replace('-', '_')}": value for key, value in profile.items()},
    }


def _release_profile(project: Path) -> tuple[dict[str, str], set[str]]:
    """Returns the profile's settings, and the keys that the manifest also sets for single packages."""
    overrides = tomllib.loads((project / "Cargo.toml").read_text()).get("profile", {}).get("release", {})
    profile = {
        key: str(value).lower() for key, value in (_DEFAULT_PROFILE | overrides).items() if not isinstance(value, dict)
    }
    return profile, {key for settings in overrides.get("package", {}).values() for key in settings}


def _outputs(message: dict[str, Any], target: str | None, suffixes: Sequence[str]) -> list[Output]:
    """Returns the wanted files in one of cargo's `compiler-artifact` messages."""
    if "custom-build" in message["target"]["kind"]:
        return []
    # A package's id ends in `#name@version`, or in `name#version` if its folder has the package's name.
    package = re.findall(r"([\w-]+)[@#]\d[^@#]*$", message["package_id"])[0]
    return [
        Output(package, message["target"]["name"].replace("-", "_"), file)
        for file in map(Path, message["filenames"])
        if file.suffix == ".so" or (file.suffix in suffixes and (not target or target in file.parts))
    ]


def _advice(report: str) -> str:
    if "crate for `std`" in report or "crate for `alloc`" in report:
        return "A GPU has no `std` and no heap. Use a crate that needs neither."
    if re.search("no matching package|failed to select", report):
        return "Check the crate's name, version and features on crates.io."
    if "linking with" in report or re.search("linker .* not found", report):
        return "The C linker failed. With a toolchain of your own, install one: `apt install build-essential`."
    return "It needs crates.io the first time: try again with a network, or name a mirror in ~/.cargo/config.toml."
