"""Everything talkport raises on purpose. Each message is one line that a user can act on."""

import contextlib
import math
import numbers
import sys
import warnings
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from typing import TypeVar

T = TypeVar("T")

# `warnings.catch_warnings` would change them for every thread.
_handler: ContextVar[Callable[[str], object] | None] = ContextVar("handler", default=None)
_refusing = ContextVar("refusing", default=False)


class TalkportError(Exception):
    """The base of talkport's errors."""


class InputError(TalkportError, ValueError):
    """The text or an option cannot be used."""


class CheckpointError(TalkportError, ValueError):
    """The checkpoint cannot be fetched, is damaged, or is of an unknown kind."""


class BundleError(TalkportError, ValueError):
    """The bundle is missing, damaged, or too new."""


class EngineError(TalkportError, RuntimeError):
    """A back end is unavailable, or a stage failed while running."""


class BusyError(TalkportError, RuntimeError):
    """The queue is full. The same request may work later."""


class TalkportWarning(UserWarning):
    """An option was ignored, or speech was cut short."""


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


def check_count(name: str, value: int | None, least: int, most: float = math.inf) -> None:
    if value is not None and not (isinstance(value, numbers.Integral) and least <= value <= most):
        wanted = f"of {least} or more" if most == math.inf else f"from {least} to {most}"
        raise InputError(f"{name} is {value!r}, but it must be a whole number {wanted}.")


def first_line(error: BaseException) -> str:
    """A library's message, cut to fit inside one of ours."""
    return (str(error).strip().splitlines() or [type(error).__name__])[0].rstrip(".")
