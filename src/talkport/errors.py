"""Everything talkport raises on purpose. Each message is one line that a user can act on."""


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


class StageError(EngineError):
    """A stage ran, and its results are wrong."""

    def __init__(self, message: str, stage: str = "") -> None:
        super().__init__(message)
        self.stage = stage


class BusyError(TalkportError, RuntimeError):
    """The queue is full. The same request may work later."""


class TalkportWarning(UserWarning):
    """An option was ignored, or speech was cut short."""


def first_line(error: BaseException) -> str:
    """A library's message, cut to fit inside one of ours."""
    return (str(error).strip().splitlines() or [type(error).__name__])[0].rstrip(".")
