"""What a worker and its scheduler know of a request, whether it is for speech or for text."""

import abc
from collections.abc import Callable

from talkport.runtime.audio.clock import PlaybackClock


class Task(abc.ABC):
    """It holds one row from admission until it is finished. By default, it has no audio."""

    codec_only = flushed = False
    ahead = False  # its caller has an earlier one in progress, so it takes no place in the queue
    deferred = False  # it is ahead of a listener, so it gets spare time only, and no codec yet
    frames_sent = 0  # to the codec
    priority = 0.0  # lower goes first: the decode steps for which later arrivals may go ahead

    def __init__(self, clock: PlaybackClock | None = None) -> None:
        self.clock = clock or PlaybackClock()
        self.position = 0  # KV cache slots filled
        self.wake_worker: Callable[[], None] = lambda: None

    @abc.abstractmethod
    def finish(self, outcome: BaseException, /) -> None:
        """It takes no lock, so any thread, a signal handler or a finaliser may call it."""

    @property
    @abc.abstractmethod
    def finished(self) -> bool: ...

    @property
    @abc.abstractmethod
    def prefill_left(self) -> int: ...

    @property
    @abc.abstractmethod
    def slots_expected(self) -> int:
        """The KV cache that it is likely to fill."""

    @property
    def starved(self) -> bool:
        """It must pause until more of its input arrives."""
        return False

    @property
    def idle(self) -> bool:
        """It has been starved for so long that another should have its row."""
        return False

    @property
    def all_sampled(self) -> bool:
        """It needs no more steps."""
        return False

    @property
    def backlog(self) -> bool:
        """It has more frames for the codec than one chunk takes, from when it was deferred."""
        return False

    @property
    def chunk_due(self) -> bool:
        return False

    @property
    def frames_pending(self) -> int:
        return 0
