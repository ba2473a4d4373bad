"""What has been pushed into a stream and not yet taken, and how long more has been waited for.

It never blocks, and has no lock. Any thread may put, while one at a time takes.
"""

import collections
import enum
import math
import time
from collections.abc import Callable

from talkport.runtime.text.segments import TextSegment

_BACKLOG = 256  # items, from which a pump waits


class _Flush(str):
    """An empty text, so that it does no harm to a caller who joins the fragments."""

    __slots__ = ()

    def __repr__(self) -> str:
        return "talkport.FLUSH"


FLUSH: str = _Flush()  # as a fragment: all the text before it is spoken without waiting for more


class End(enum.Enum):
    FINISHED = enum.auto()
    TIMED_OUT = enum.auto()


# A fragment of text, a segment that needs no splitting, the end, or the failure of their source.
Item = str | TextSegment | End | BaseException


def _nothing() -> None:
    pass


class Inbox:
    """The text ends by itself once more of it has been wanted for `timeout` seconds."""

    def __init__(self, timeout: float, clock: Callable[[], float] = time.monotonic) -> None:
        self._timeout, self._clock = timeout, clock
        self._items: collections.deque[Item] = collections.deque()
        self._wanted_at = self._deadline = math.inf
        self.finished = self.closed = False
        self.on_put: Callable[[], object] = _nothing
        self.on_room: Callable[[], object] = _nothing  # it is no longer full, or it was closed

    @property
    def full(self) -> bool:
        return len(self._items) >= _BACKLOG and not self.closed

    @property
    def empty(self) -> bool:
        return not self._items

    @property
    def seconds_left(self) -> float:
        """Until `take` has something to give, even if nothing is put."""
        return max(self._deadline - self._clock(), 0)

    def put(self, item: Item | None) -> None:
        """None is skipped: the text of an OpenAI delta may be that."""
        if not (item is None or self.finished or self.closed):
            self.finished = isinstance(item, End | BaseException)
            self._items.append(item)
            self.on_put()

    def take(self, idle_timeout: float) -> Item | None:
        """The next item, if any. A wait of `idle_timeout` seconds counts as a `FLUSH`."""
        if self._items:
            item = self._items.popleft()
            if len(self._items) == _BACKLOG - 1:
                self.on_room()
            return item
        self._wanted_at = min(self._wanted_at, now := self._clock())
        self._deadline = self._wanted_at + min(idle_timeout, self._timeout)
        if now < self._deadline:
            return None
        return FLUSH if idle_timeout < self._timeout else End.TIMED_OUT

    def stop_waiting(self) -> None:
        """Words came. The timeouts count again from the next `take` that finds nothing."""
        self._wanted_at = self._deadline = math.inf

    def close(self) -> None:
        """Nothing more is accepted, and the stream is let go of."""
        self.closed, self.on_put = True, _nothing
        self.on_room()
