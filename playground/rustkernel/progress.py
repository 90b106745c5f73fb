"""Progress bars, in a terminal or a notebook."""

import contextlib
import os
import warnings
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from tqdm import tqdm


@contextlib.contextmanager
def bar(what: str, **style: Any) -> Iterator["tqdm[Any]"]:
    with warnings.catch_warnings(action="ignore"):
        from tqdm.auto import tqdm

    # tqdm heeds its own setting only in a terminal.
    with tqdm(desc=what, mininterval=0.5, disable=bool(os.environ.get("TQDM_DISABLE")), **style) as shown:
        yield shown
