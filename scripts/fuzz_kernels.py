"""Compares random safe kernels with the same source compiled for the host, and prints each kernel that disagrees."""

import argparse
import collections
import importlib
import sys
from pathlib import Path


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("count", type=int, nargs="?", default=100, help="how many kernels to try (default: 100)")
    parser.add_argument("--seed", type=int, default=0, help="the first kernel's seed")
    parser.add_argument("--batch", type=int, default=25, help="how many kernels share a module (default: 25)")
    parser.add_argument("--device", choices=["sim", "gpu"], default="sim")
    parser.add_argument("--debug", action="store_true", help="turn overflow checks on")
    parser.add_argument("--compile-only", action="store_true", help="only fill the cache, for a machine with no Rust")
    parser.add_argument("--show", action="store_true", help="only print the kernels")
    options = parser.parse_args()
    sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
    comparison, generator = (importlib.import_module(f"safe_kernels.{name}") for name in ("comparison", "generator"))

    seeds = range(options.seed, options.seed + options.count)
    if options.show:
        print(*(generator.generate(seed).source for seed in seeds), sep="\n")
        return 0
    counts, failures = collections.Counter[str](), 0
    for start in range(0, len(seeds), options.batch):
        batch = comparison.Batch(seeds[start : start + options.batch], **({"debug": True} if options.debug else {}))
        for report in () if options.compile_only else batch.failures(options.device):
            print(report, end="\n\n", flush=True)
            failures += 1
        counts += batch.counts
    launches = ", ".join(f"{count} {sort}" for sort, count in sorted(counts.items())) or "none"
    print(f"{failures} of {len(seeds)} kernels disagree with the host. Launches: {launches}.")
    return int(failures > 0)


if __name__ == "__main__":
    sys.exit(main())
