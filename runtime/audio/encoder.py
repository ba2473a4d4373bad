"""Turns audio into the bytes of a format, piece by piece, for sending."""

import contextlib
import io
import threading

from talkport.errors import TalkportError
from talkport.runtime.audio.files import audio_writer
from talkport.types import Array


class AudioEncoder:
    """The results of `encode` and then `finish` join to a file. Any thread may call them.

    If `whole`, all of it comes from `finish`, under a header that gives its true length.
    """

    def __init__(
        self, suffix: str, model_rate: int, sample_rate: int | None, *, whole: bool
    ) -> None:
        self._whole, self._outbox = whole, io.BytesIO()
        self._lock, self._writer = threading.Lock(), contextlib.ExitStack()
        self._write = self._writer.enter_context(
            audio_writer(self._outbox, suffix, model_rate, sample_rate, pipe=not whole)
        )

    def encode(self, audio: Array) -> bytes:
        with self._lock:
            self._write(audio)
            return b"" if self._whole else self._take()

    def finish(self) -> bytes:
        """Also frees the encoder."""
        with self._lock:
            self._write = lambda audio: None  # a cancelled speech's thread may bring one more chunk
            self._writer.close()
            return self._take()

    def discard(self) -> None:
        """Free an encoder whose speech may have failed, and it too."""
        with contextlib.suppress(TalkportError):
            self.finish()

    def _take(self) -> bytes:
        data = self._outbox.getvalue()
        self._outbox.truncate(self._outbox.seek(0))
        return data
