"""Everything talkport raises on purpose. Each message is one line that a user can act on."""

import contextlib
from collections.abc import Iterator


class TalkportError(Exception):
    """The base of talkport's errors."""


class InputError(TalkportError, ValueError):
    """The text or an option cannot be used."""


class CheckpointError(TalkportError, ValueError):
    """The checkpoint cannot be fetched, is damaged, or is of an unknown kind."""


class BundleError(TalkportError, ValueError):
    """The bundle is missing, unreadable, damaged, or too new."""


class DamagedBundleError(BundleError):
    """Its files are missing or changed, so no talkport can use it, now or later."""


class EngineError(TalkportError, RuntimeError):
    """A back end is unavailable, or a stage failed while running."""


class StageError(EngineError):
    """A stage ran, and its results are wrong."""

    def __init__(self, message: str, stage: str = "") -> None:
        super().__init__(message)
        self.stage = stage


class BusyError(TalkportError, RuntimeError):
    """The queue is full. The same request may work later."""


class TalkportWarning(UserWarning):
    """An option was ignored, or speech was cut short."""


@contextlib.contextmanager
def os_errors_as(kind: type[TalkportError], failure: str) -> Iterator[None]:
    """`failure` opens the message, and the system's reason ends it."""
    try:
        yield
    except OSError as error:
        place = f" ({error.filename})" if error.filename else ""
        raise kind(f"{failure}: {error.strerror or first_line(error)}{place}.") from error


def first_line(error: BaseException) -> str:
    """A library's message, cut to fit inside one of ours."""
    return (str(error).strip().splitlines() or [type(error).__name__])[0].rstrip(".")
