"""Progress bars, in a terminal or a notebook."""

import contextlib
import warnings
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from tqdm import tqdm


@contextlib.contextmanager
def bar(what: str, **style: Any) -> Iterator["tqdm[Any]"]:
    with warnings.catch_warnings(action="ignore"):
        from tqdm.auto import tqdm

    with tqdm(desc=what, mininterval=0.5, **style) as shown:
        yield shown
