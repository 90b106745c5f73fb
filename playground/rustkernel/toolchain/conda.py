"""Installs the pinned Rust from conda-forge. It runs as a program of its own, so that Ctrl-C can stop a download.

It prints `total N`, the bytes to fetch, then `done N` as they come.
"""

import asyncio
import shutil
import sys
from pathlib import Path

import rattler


class _Reporter(rattler.InstallerReporter):
    def __init__(self) -> None:
        self.fetched: list[int] = []

    def on_download_start(self, cache_entry: int) -> int:
        self.fetched.append(0)
        return len(self.fetched) - 1

    def on_download_progress(self, download_idx: int, progress: int, total: int | None) -> None:
        if progress - self.fetched[download_idx] > 1 << 20 or progress == total:
            self.fetched[download_idx] = progress
            print("done", sum(self.fetched), flush=True)


async def install(prefix: Path, specs: list[str]) -> None:
    downloads = prefix / ".downloads"
    records = await rattler.solve(
        ["conda-forge"], specs, gateway=rattler.Gateway(downloads), virtual_packages=rattler.VirtualPackage.detect()
    )
    print("total", sum(record.size or 0 for record in records), flush=True)
    reporter = _Reporter()  # type: ignore[abstract]  # The methods that it leaves out do nothing.
    await rattler.install(records, prefix, cache_dir=downloads, show_progress=False, reporter=reporter)
    for unused in (downloads, prefix / "share/doc"):
        shutil.rmtree(unused, ignore_errors=True)


if __name__ == "__main__":
    try:
        asyncio.run(install(Path(sys.argv[1]), sys.argv[2:]))
    except Exception as error:  # rattler's errors share no base class.
        sys.exit(" ".join(str(error).split()))
