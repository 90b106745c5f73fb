"""Times the launches of estimates/corpus.py on this GPU, and stores the times in estimates/measured/.

With `--compile-only` it only fills the cache, and needs no GPU.
"""

import json
import statistics
import sys
from pathlib import Path

from estimates.corpus import cases
from estimates.microbenchmarks import card_name

import rustkernel as rk
from rustkernel import devices
from rustkernel.api.kernel import unwrap

FOLDER = Path(__file__).with_name("estimates") / "measured"


def main() -> None:
    times = {}
    for case in cases():
        try:
            if "--compile-only" in sys.argv:
                case.kernel().specialize(*case.args)
                continue
            launch = unwrap(case.kernel().on("gpu")).prepare(case.args)
            samples = devices.for_launch(launch).sample(launch, is_quick=True)
        except rk.Error as error:
            print(f"{case.key} failed: {error}", flush=True)
            continue
        times[case.key] = float(f"{statistics.median(samples.cold):.4g}")
        FOLDER.mkdir(exist_ok=True)
        (FOLDER / f"{card_name()}.json").write_text(json.dumps(times, indent=1, ensure_ascii=False) + "\n")


if __name__ == "__main__":
    main()
