"""The stream that callers hold: text is pushed in, and chunks of audio are read out."""

import threading
from collections.abc import AsyncIterable, Callable, Iterable, Iterator

from talkport.errors import InputError
from talkport.runtime.pipeline import Pipeline
from talkport.runtime.pump import Source, pump, pump_async
from talkport.runtime.reader import Reader, in_thread
from talkport.runtime.results import Chunk, FinishReason
from talkport.runtime.text.inbox import FLUSH, End


class Stream(Reader[Chunk]):
    """One speech, made from the first read on and a few segments ahead of it.

    Any thread may push text while another reads. Pushing never waits for the speech, and does
    nothing once that has ended.
    """

    def __init__(
        self, pipeline: Pipeline, source: Source | None = None, *, skip_empty: bool = False
    ) -> None:
        self._pipeline, self._source, self._reading = pipeline, source, threading.Lock()
        chunks = pipeline.run()  # which does not hold this object, so that dropping it cancels
        self._chunks = (c for c in chunks if len(c.audio) or len(c.codes) or not skip_empty)

    @property
    def sample_rate(self) -> int:
        return self._pipeline.audio.sample_rate

    @property
    def seed(self) -> int:
        """Which gives the same speech again."""
        return self._pipeline.seed

    @property
    def finish_reason(self) -> FinishReason | None:
        """None until the speech has ended, and if it failed."""
        return self._pipeline.finish_reason

    @property
    def cuts(self) -> tuple[str, ...]:
        """The warning for each place where words were left unsaid."""
        return tuple(self._pipeline.cuts)

    @property
    def progress(self) -> float:
        """The share of a whole text, or of the added segments, that has been spoken."""
        if self.finish_reason not in (None, "cancelled"):
            return 1
        segments = self._pipeline.segments
        return min(segments.spoken / segments.characters, 1) if segments.characters else 0

    def add_text(self, text: str | None) -> None:
        """More of the text, cut anywhere. What the model cannot say is raised by a read."""
        if text is not None:
            self._pipeline.segments.add_text(text)

    def add_segment(self, text: str, pause: float = 0.0) -> None:
        """Speak `text` as it is and in one go, after `pause` seconds of silence.

        Its seed comes from its words, and not from its place. With no words, it is only a pause.
        """
        self._pipeline.segments.add_segment(text, pause)

    def split(self, texts: Iterable[str]) -> Iterator[list[tuple[str, float]]]:
        """Each text's clean segments, for `add_segment`, and the pause that belongs after each."""
        return self._pipeline.segments.split(texts)

    def flush(self) -> None:
        """Speak all the text so far, without waiting for more."""
        self._pipeline.inbox.put(FLUSH)

    def finish(self) -> None:
        """No more text will come. The stream ends once all of it has been read."""
        self._pipeline.inbox.put(End.FINISHED)

    def cancel(self) -> None:
        """Stop within a frame, and free the row. Safe in any thread or a signal handler."""
        self._pipeline.end("cancelled")

    close = cancel

    def __next__(self) -> Chunk:
        with self._reading:
            source, self._source = self._source, None
            if isinstance(source, Iterable):
                pump(source, self._pipeline.inbox)
            elif source is not None:
                self._pipeline.inbox.put(InputError("Read an async text with `async for`."))
            return next(self._chunks)

    async def __anext__(self) -> Chunk:
        if isinstance(source := self._source, AsyncIterable):
            self._source = None
            pump_async(source, self._pipeline.inbox)
        return await super().__anext__()


class AsyncStream(Reader[Chunk]):
    """A `Stream` that is opened by the first read, as cloning a voice for it would block."""

    def __init__(self, open: Callable[[], Stream]) -> None:
        self._open, self._closed, self._failed = open, False, False
        self._stream: Stream | None = None

    @property
    def finish_reason(self) -> FinishReason | None:
        if self._stream is None:
            return "cancelled" if self._closed and not self._failed else None
        return self._stream.finish_reason

    def close(self) -> None:
        self._closed = True
        if self._stream:
            self._stream.close()

    def __next__(self) -> Chunk:
        raise InputError("Read this stream with `async for`, or use `stream`.")

    async def __anext__(self) -> Chunk:
        try:
            if not (self._stream or self._closed):
                self._stream = await in_thread(self._open)
        except BaseException as error:
            self._closed, self._failed = True, isinstance(error, Exception)
            raise
        if self._closed or not self._stream:
            self.close()
            raise StopAsyncIteration
        return await anext(self._stream)
