"""Live text: the requests that share a sequence id are the fragments of one speech."""

import codecs
import queue
import time
from collections.abc import Iterator

from talkport import FLUSH
from talkport.errors import InputError
from talkport.runtime.serving.triton.inputs import Request

CANCELLED = "The request was cancelled."
_MOST_MEBIBYTES = 16  # of a live text, since Triton cannot make its client wait
_REMEMBERED_SECONDS = 30  # after a speech, for the fragments that were already on their way


class Sequence:
    """One speech's requests. Triton's thread adds them, and its stream iterates over their text."""

    def __init__(self, first: Request) -> None:
        self._options = first.options
        self._requests: queue.SimpleQueue[Request | None] = queue.SimpleQueue()
        self._size = 0  # bytes of text
        self.takes_text = True
        self.cancellation: str | None = None  # the message for its client
        self.closed_at: float | None = None
        self.add(first)

    def add(self, request: Request) -> None:
        if request.inputs.get("cancel"):
            self.cancellation = CANCELLED
        elif not self.takes_text:
            raise InputError("This sequence has ended. Send sequence_start to begin another.")
        elif self.closed_at is None:
            self._count(request)
            self._requests.put(request)
            if request.ends:
                self._requests.put(None)
        self.takes_text &= not request.ends

    def close(self) -> None:
        """Its speech is over, so its reader is woken, and its text and clip are let go of."""
        requests, self._requests = self._requests, queue.SimpleQueue()
        self.closed_at, self._options = time.monotonic(), {}
        for waited_on in requests, self._requests:
            waited_on.put(None)

    def __iter__(self) -> Iterator[str]:
        """A bad fragment fails the whole speech, which would otherwise lack its words."""
        decode = codecs.getincrementaldecoder("utf-8-sig")().decode  # a cut may split a character
        for request in iter(self._requests.get, None):
            request.check_names()
            for name, value in request.options.items():
                if value != self._options.get(name):
                    raise InputError(f"{name} cannot change after a sequence's first request.")
            try:
                yield decode(request.inputs.get("text", b""), request.ends)
            except UnicodeDecodeError as error:
                raise InputError("text is not valid UTF-8. Encode it as UTF-8.") from error
            if request.inputs.get("flush"):
                yield FLUSH

    def _count(self, request: Request) -> None:
        self._size += len(request.inputs.get("text", b""))
        if self._size > _MOST_MEBIBYTES << 20 and not (request.starts and request.ends):
            self.cancellation = f"The live text is over {_MOST_MEBIBYTES} MiB. Send it as several."
            raise InputError(self.cancellation)


class Sequences:
    """Those of one instance. It is `reachable` if Triton sends all of a sequence to that one."""

    def __init__(self, *, reachable: bool) -> None:
        self._reachable = reachable
        self._by_id: dict[int | str, Sequence] = {}

    def take(self, request: Request) -> Sequence | None:
        """The sequence that `request` starts, if it does."""
        if not (self._reachable or (request.starts and request.ends)):
            raise InputError(
                "This model has several instances, among which Triton would scatter live text. "
                "Give it one instance, or write it with `talkport triton --sequences`."
            )
        earlier = self._by_id.get(request.sequence_id)
        if not request.starts:
            if not earlier:
                raise InputError(
                    "No sequence with this id is open here. Send sequence_start with its first "
                    "request, and all of its requests on one gRPC stream."
                )
            earlier.add(request)
            return None
        if earlier and earlier.takes_text:  # as Triton's sequence batcher ends it
            earlier.cancellation = "Another sequence started with this one's id."
        sequence = Sequence(request)
        if request.sequence_id:
            self._forget_old_ones()
            self._by_id[request.sequence_id] = sequence
        return sequence

    def _forget_old_ones(self) -> None:
        since = time.monotonic() - _REMEMBERED_SECONDS
        self._by_id = {
            key: sequence
            for key, sequence in self._by_id.items()
            if sequence.closed_at is None or sequence.closed_at > since
        }
