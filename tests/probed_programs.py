"""Random programs with loops, shadowing, helpers and divergence, whose host build logs a variable after each line."""

import collections
import ctypes
import random
from pathlib import Path

import numpy as np

from safe_kernels import oracle

THREADS, INPUTS = 40, 16
_NAMES = {"u32": ("a", "b", "c"), "f32": ("p", "q")}
_MOST_RECORDS = 1 << 16


class Program:
    """One kernel and its helpers. Each line has the variable to look at after it, or None."""

    def __init__(self, seed):
        self.name, self._random, self.lines, self._helpers = f"seeded_{seed}", random.Random(seed), [], []
        for number in range(2):
            self._function(f"helper_{seed}_{number}", size=3)
        self._function(f"body_{seed}", size=7)
        self.body = self._helpers[-1]

    def _function(self, name, size):
        self._add(f"fn {name}(x: &[u32], t: u32, mut a: u32, seen: &mut u32) -> u32 {{")
        self._add("let mut b = t ^ 5;", "b")
        self._add("let mut c = x[t as usize % x.len()];", "c")
        self._add("let mut p = t as f32 * 0.3;", "p")
        self._add("let mut q = 1.5f32;", "q")
        self._add("let mut bins = [0u32; 4];")
        self._block(size, depth=0, in_loop=False)
        self._add("a ^ b ^ c ^ bins[1] ^ (p + q) as u32")
        self._add("}")
        self._helpers.append(name)

    def _add(self, text, probe=None):
        self.lines.append((text, probe))

    def _value(self, kind):
        choose = self._random.choice
        first, second = choose(_NAMES[kind]), choose(_NAMES[kind])
        if kind == "f32":
            return choose(
                [f"{first} * 0.37 + {second}", f"{first} - ({self._value('u32')} % 9) as f32", f"{first} / 3.0"]
            )
        options = [
            f"{first}.wrapping_mul(31).wrapping_add({second})",
            f"({first} >> 2 ^ t)",
            f"x[{first} as usize % x.len()]",
            f"({first} % 7 + {second} % 5)",
            f"x.iter().take(t as usize % 4).map(|v| v % 9 + {first} % 9).sum::<u32>()",
            f"(if {self._condition()} {{ {first} }} else {{ 3 }})",
        ]
        return choose(options + [f"{helper}(x, t, {first}, seen)" for helper in self._helpers])

    def _condition(self):
        return self._random.choice(["t % 3 == 0", "a % 2 == 1", "b < c", "t > 17 && c % 4 != 0", "p > q || t == 2"])

    def _block(self, size, depth, in_loop):
        choose = self._random.choice
        for _ in range(size):
            kind = choose(["u32", "u32", "f32"])
            name = choose(_NAMES[kind])
            nested = ["if", "for", "while", "loop", "match", "block", "let if"] * (depth < 2)
            shape = choose(["shadow", "assign", "assign", "array", "reference", "swap", *nested, *["jump"] * in_loop])
            if shape == "shadow":
                self._add(f"let mut {name} = {self._value(kind)};", name)
            elif shape == "assign":
                self._add(f"{name} = {self._value(kind)};", choose([name, name, "c", "q"]))
            elif shape == "array":
                self._add(f"bins[t as usize % 4] ^= {self._value('u32')};", "bins")
            elif shape == "reference":
                self._add("*seen += 1;", "seen")
            elif shape == "swap":
                self._add("core::mem::swap(&mut b, &mut c);", "b")
            elif shape == "jump":
                self._add(f"if {self._condition()} {{")
                self._add(choose(["break;", "continue;", "return b;"]))
                self._add("}")
            else:
                self._nested(shape, depth + 1, in_loop)

    def _nested(self, shape, depth, in_loop):
        if shape == "for":
            self._add("for i in 0..t % 4 {", "i")
        elif shape in ("while", "loop"):
            self._add("let mut left = b % 4;", "left")
            self._add("while left > 0 {" if shape == "while" else "loop {")
            if shape == "loop":
                self._add("if left == 0 { break; }")
            self._add("left -= 1;", "left")
        elif shape == "match":
            self._add("match a.checked_sub(c) {")
            self._add("Some(gap) => {")
            self._add("b ^= gap;", "gap")
        else:
            start = len(self.lines)
            self._add({"if": f"if {self._condition()} {{", "block": "{", "let if": "let mut c = if t < 9 {"}[shape])
        self._block(2, depth, shape in ("for", "while", "loop") or (in_loop and shape != "let if"))
        if shape in ("if", "match"):
            for text in ["} else {"] if shape == "if" else ["}", "None => {"]:
                self._add(text)
            self._block(1, depth, in_loop)
        if shape == "let if":
            for text in ("a % 100", "} else {", "b % 10"):
                self._add(text)
            # The value belongs to the line on which the statement starts.
            self._add("};", ("c", len(self.lines) - start))
        else:
            self._add("} }" if shape == "match" else "}")


class Batch:
    """The programs of some seeds, as one module for the device and one library for the host."""

    def __init__(self, seeds):
        self.programs = [Program(seed) for seed in seeds]
        device, host = ["#![allow(warnings)]", "use cuda_device::{DisjointSlice, kernel, thread};"], []
        self.probes = collections.defaultdict(list)
        """The line and the variable of each probe, by kernel."""
        for program in self.programs:
            for text, probe in program.lines:
                device.append(text)
                if probe:
                    name, lines_back = probe if isinstance(probe, tuple) else (probe, 0)
                    self.probes[program.name].append((len(device) - lines_back, name))
                    text += f" {name}.probe({len(device) - lines_back});"
                host.append(text)
            call = f"{program.body}(x, t, t * 3, &mut 0)"
            device.append(
                f"#[kernel] pub fn {program.name}(x: &[u32], mut out: DisjointSlice<u32>) {{ "
                f"let t = thread::threadIdx_x(); *out.get_mut(thread::index_1d()).unwrap() = {call}; }}"
            )
            host.append(f"export!({program.name}, |x, t| {call});")
        self.source = "\n".join(device)
        prelude = (Path(__file__).parent / "kernels/probes_host.rs").read_text()
        self._library = ctypes.CDLL(str(oracle.find_or_build("\n".join([prelude, *host]))))

    def on_host(self, kernel, x, thread):
        """Returns what one thread logs: for each line, the numbers of its variable, one run after another."""
        records = np.zeros((_MOST_RECORDS, 2))
        pointers = (ctypes.c_void_p(array.ctypes.data) for array in (x, records))
        count = self._library[kernel](*pointers, len(x), len(records), thread)
        logged = collections.defaultdict(list)
        for line, value in records[:count].tolist():
            logged[int(line)].append(value)
        return logged
