"""The items that only cuda-oxide has, or only its recent versions, and how to spot one in an error."""

import re
from typing import NamedTuple

# The `rustc` compiler leaves out Blackwell's instructions. Each pattern of names has the first target that runs them.
_BLACKWELL = {
    r"(?:__)?[tT]cgen05\w*|Tmem(?!Regs)\w+|TensorMemoryHandle|CollectorUsage": "sm_100a",
    r"redux_sync_(?:min|max)\w*_f32|ldmatrix_m\d+n16_\w+|cp_async_bulk_\w*(?:gather4|cg2)\w*": "sm_100a",
    r"tensormap_replace_swizzle_atomicity": "sm_100a",
    r"clc(?:_\w+)?": "sm_100",
    r"mma_\w*(?:e2m[13]|e3m2|f8f6f4)\w*|mma_m16n8k32_f(?:16|32)_e\dm\d_e\dm\d": "sm_120a",
}
_EXCLUSIVE = re.compile("|".join([*_BLACKWELL, "iket|DeviceRepr|tile_export"]))
# cuda-oxide 0.2 may lack these.
_RECENT = re.compile(
    r"f32x2|i16x2|int|iket|DeviceRepr|tile_export|setmaxnreg_\w+|redux_sync_\w+_f32|cvta_generic_to_cluster_\w+"
)
# A user's own items may well have these names.
_COMMON = re.compile(r"clc|iket|int|f32x2|i16x2|Tmem\w+|DeviceRepr|CollectorUsage|tile_export")
_UNRESOLVED = re.compile(r"unresolved import|failed to resolve|cannot find|could not find")
_OWNERS = ("cuda_device", "cuda_intrinsics", "tcgen05")


class Item(NamedTuple):
    """A name of cuda-oxide's that an error mentions."""

    name: str
    is_certain: bool
    """False if the user may mean an item of their own, because the source does not tie the name to `cuda_device`."""

    @property
    def is_exclusive(self) -> bool:
        """Whether the `rustc` compiler lacks it."""
        return _EXCLUSIVE.fullmatch(self.name) is not None

    @property
    def is_recent(self) -> bool:
        """Whether cuda-oxide 0.2 may lack it."""
        return _RECENT.fullmatch(self.name) is not None

    @property
    def blackwell_target(self) -> str:
        """The first architecture that has this item, or an empty string if the item does not need Blackwell."""
        return next((target for names, target in _BLACKWELL.items() if re.fullmatch(names, self.name)), "")


def unresolved_in(message: str) -> list[Item]:
    """Returns the exclusive and the recent items among the names that one of rustc's errors says are unresolved."""
    if not _UNRESOLVED.search(message):
        return []
    # rustc names either a whole path, or an item and then the module in which it looked.
    owner = re.search(r"` in (?:crate |module )?`([\w:]+)`", message)
    items: dict[str, Item] = {}
    for path in re.findall(r"`([\w:]+)`", message[: owner.start() + 1] if owner else message):
        segments = (f"{owner[1]}::{path}" if owner else path).removeprefix("::").split("::")
        # The most specific name explains most. Our `tcgen05` has `stmatrix`, so that module is not what is missing.
        known = [name for name in segments if _EXCLUSIVE.fullmatch(name) or _RECENT.fullmatch(name)]
        if not known or segments == ["tcgen05"] or (known == ["tcgen05"] and "stmatrix" in path):
            continue
        name = known[-1] if known[0] == "tcgen05" else known[0]
        is_certain = segments[0] in _OWNERS or "attribute" in message or not _COMMON.fullmatch(name)
        # A variable named `clc`, or the type `int`, is not a module.
        if is_certain or not name.islower() or re.search("import|module or", message):
            items[name] = Item(name, is_certain)
    return list(items.values())


def occur_in(text: str) -> bool:
    """Returns whether source names an item that only cuda-oxide has."""
    paths = re.findall(r"cuda_(?:device|intrinsics)\s*::\s*(\{[^;]*|\w+)", text)
    imported = {name for path in paths for name in re.findall(r"\w+", path)}
    distinctive = {name for name in re.findall(r"\w+", text) if not _COMMON.fullmatch(name)}
    return any(map(_EXCLUSIVE.fullmatch, (imported | distinctive) - {"tcgen05"}))
