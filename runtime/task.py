"""What the scheduler is asked to do, and the queue on which each task's results go back.

The scheduler's thread moves a task on. Other threads only add words, and use its `outbox`.
"""

import abc
import math
import queue

from talkport.engines.engine import Array
from talkport.engines.manifest import AudioFormat
from talkport.runtime.codec import CodecRows
from talkport.runtime.frames import Request, frames_of
from talkport.runtime.live import Cancellation
from talkport.runtime.playhead import Playhead
from talkport.runtime.speech import Chunk, FinishReason

LARGEST_CHUNK = 8  # frames; longer ones would delay audio for little gain in speed


# None says that the task is over, and has no more to give.
Message = tuple[Chunk, FinishReason | None] | BaseException | None


class Task(abc.ABC):
    """Frames for one row of the codec. With a `request`, the talker's same row draws them."""

    request: Request | None = None

    def __init__(self, cancellation: Cancellation, playhead: Playhead) -> None:
        self.outbox: queue.SimpleQueue[Message] = queue.SimpleQueue()
        self.playhead = playhead
        self.sent = 0  # frames that the codec has had
        self.abandoned = False  # by its reader
        self._cancellation = cancellation

    @property
    def cancelled(self) -> bool:
        return self.abandoned or self._cancellation.requested

    @property
    @abc.abstractmethod
    def pending(self) -> int:
        """Frames that are ready for the codec."""

    @property
    @abc.abstractmethod
    def due(self) -> bool:
        """Whether they should wait no longer."""

    @abc.abstractmethod
    def next_codes(self) -> tuple[Array, bool]:
        """The pending frames, and whether the codec is to be flushed after them."""

    @abc.abstractmethod
    def record(self, codes: Array, samples: Array, codec: CodecRows, row: int) -> Message:
        """Those frames were decoded. Returns what to tell the reader, if anything."""

    @property
    @abc.abstractmethod
    def finished(self) -> bool: ...


class Speaking(Task):
    """One utterance, in chunks that grow a frame at a time: doubling would starve a player."""

    request: Request

    def __init__(
        self,
        request: Request,
        audio: AudioFormat,
        max_frames: int | None,
        cancellation: Cancellation,
        playhead: Playhead,
    ) -> None:
        super().__init__(cancellation, playhead)
        self.request, self._audio, self._max_frames = request, audio, max_frames
        self._lead_steps, self._size = audio.lead_steps, 1
        self._chunk_end = audio.lookahead_frames + 1
        self._reason: FinishReason | None = None
        self._seconds = 0.0
        self.allow(request.prompt.seconds)

    def allow(self, seconds: float) -> None:
        """Add to the budget."""
        self._seconds += seconds
        self._limit = frame_limit(
            self._max_frames, self._seconds / self._audio.frame_seconds, self.request.prompt.room
        )

    @property
    def pending(self) -> int:
        return max(len(self.request.steps) - self._lead_steps - self.sent, 0)

    @property
    def due(self) -> bool:
        request = self.request
        made = len(request.steps) - self._lead_steps
        if made >= self._chunk_end or self._ending(made):
            return True
        return request.more_words and made > self.sent and request.starved

    @property
    def finished(self) -> bool:
        return self._reason is not None

    def next_codes(self) -> tuple[Array, bool]:
        self._reason = self._ending(len(self.request.steps) - self._lead_steps)
        return frames_of(self.request.steps[self.sent :], self._audio), self.finished

    def record(self, codes: Array, samples: Array, codec: CodecRows, row: int) -> Message:
        self.sent, self._size = self.sent + len(codes), min(self._size + 1, LARGEST_CHUNK)
        self._chunk_end = max(self.sent, self._audio.lookahead_frames) + self._size
        rate = self._audio.sample_rate
        self.playhead.deliver(len(samples) / rate)
        return Chunk(audio=samples, sample_rate=rate, codes=codes), self._reason

    def _ending(self, made: int) -> FinishReason | None:
        if self.request.stopped:
            return "stop"
        frames, reason = self._limit
        return reason if made >= frames else None


class Priming(Task):
    """Runs a voice's frames through the codec, for the state that they leave."""

    def __init__(self, codes: Array) -> None:
        super().__init__(Cancellation(), Playhead())
        self.state: dict[str, Array] = {}
        self._codes = codes

    @property
    def pending(self) -> int:
        return min(len(self._codes) - self.sent, LARGEST_CHUNK)

    @property
    def due(self) -> bool:
        return True

    @property
    def finished(self) -> bool:
        return not self.pending

    def next_codes(self) -> tuple[Array, bool]:
        return self._codes[self.sent :][: self.pending], False

    def record(self, codes: Array, samples: Array, codec: CodecRows, row: int) -> Message:
        self.sent += len(codes)
        if self.finished:
            self.state = codec.state(row)
        return None


def frame_limit(max_frames: int | None, budget: float, room: int) -> tuple[int, FinishReason]:
    """The frames after which an utterance is cut, and why."""
    frames = max_frames or math.ceil(budget)
    if frames > room:
        return room, "context"
    return frames, "max_frames" if max_frames else "budget"
