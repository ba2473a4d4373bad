"""Type aliases that every layer uses."""

from collections.abc import Callable
from typing import Any

from numpy.typing import NDArray

Array = NDArray[Any]
# Starts a named task, and returns what to call with each further share of it that is done.
Progress = Callable[[str], Callable[[float], None]]


def no_progress(task: str) -> Callable[[float], None]:
    return lambda share: None
