"""Runs rustfmt and clippy on our crates, and rustfmt on the other Rust files, with rustkernel's own toolchain."""

import subprocess
import sys

from rustkernel.toolchain import crates, rust, tile

FOR_THE_GPU = [f"--target={crates.TARGET}", "-Zbuild-std=core"]
# Each check is a folder of templates/crates, a cargo subcommand, and that subcommand's arguments.
CHECKS = [
    ("oxide", "fmt", ["--check"]),
    ("oxide", "clippy", ["-q", "--", "-Dwarnings"]),
    ("tile", "fmt", ["--check"]),
    ("tile", "clippy", ["-q", "--locked", "--", "-Dwarnings"]),
    ("simt", "fmt", ["--check"]),
    ("simt", "clippy", ["-q", "--locked", "-pcuda-device-macros", "--", "-Dwarnings"]),
    ("simt", "clippy", ["-q", "--locked", "-pcuda-device", "-pcuda-intrinsics", *FOR_THE_GPU, "--", "-Dwarnings"]),
]
FILES_OUTSIDE_CRATES = ("gallery/**/*.rs", "puzzles/*.rs", "export/**/*.rs")


def main() -> int:
    toolchain = rust.find_or_install()
    environment = {**tile.build_settings(toolchain).environment, "CARGO": str(toolchain.cargo)}
    for crate, subcommand, arguments in CHECKS:
        # Running `cargo fmt` or `cargo clippy` would prefer the user's own copy of that subcommand.
        command = [str(toolchain.sysroot / f"bin/cargo-{subcommand}"), subcommand, *arguments]
        if status := subprocess.run(command, cwd=crates.TEMPLATES / "crates" / crate, env=environment).returncode:
            return status
    files = [file for pattern in FILES_OUTSIDE_CRATES for file in crates.TEMPLATES.glob(pattern)]
    return subprocess.run([toolchain.sysroot / "bin/rustfmt", "--check", "--edition=2024", *files]).returncode


if __name__ == "__main__":
    sys.exit(main())
