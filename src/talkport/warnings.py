"""Issues talkport's warnings, and lets a command or a server take them for one request."""

import contextlib
import sys
import warnings
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from typing import TypeVar

from talkport.errors import InputError, TalkportWarning

T = TypeVar("T")

# `warnings.catch_warnings` would change them for every thread.
_handler: ContextVar[Callable[[str], object] | None] = ContextVar("handler", default=None)
_refusing = ContextVar("refusing", default=False)


def warn(message: str) -> None:
    """From the line outside talkport that led here."""
    if handler := _handler.get():
        handler(message)
        return
    level = 2
    while sys._getframe(level - 1).f_back and _is_ours(sys._getframe(level - 1).f_globals):
        level += 1
    warnings.warn(message, TalkportWarning, stacklevel=level)


def ignore(reason: str, option: str) -> None:
    if _refusing.get():
        raise InputError(f"{reason}, so leave {option} out.")
    warn(f"{reason}, so {option} is ignored.")


def redirected_warnings(
    handler: Callable[[str], object],
) -> contextlib.AbstractContextManager[None]:
    """Within this block, and on this thread or task alone, `handler` takes our warnings."""
    return _setting(_handler, handler)


def refusing_ignored_options() -> contextlib.AbstractContextManager[None]:
    """For servers, whose clients would not see a warning."""
    return _setting(_refusing, True)


@contextlib.contextmanager
def _setting(variable: ContextVar[T], value: T) -> Iterator[None]:
    token = variable.set(value)
    try:
        yield
    finally:
        variable.reset(token)


def _is_ours(module: dict[str, object]) -> bool:
    return str(module.get("__name__")).startswith("talkport.")
