"""Plays audio on the default device while more of it is being made."""

import contextlib
from collections import deque
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

from talkport.errors import TalkportError, first_line
from talkport.runtime.audio.files import Write, resampled
from talkport.types import Array

_BLOCK_SECONDS = 0.1  # an interruption waits for one of these
_AHEAD_BLOCKS = 300


class Player:
    """Making one checks that there is something to play on."""

    def __init__(self) -> None:
        try:
            import sounddevice
        except (ImportError, OSError) as error:
            raise TalkportError(
                f"Cannot play: {first_line(error)}. Install talkport with its [play] extra, and "
                "on Linux PortAudio (libportaudio2)."
            ) from error
        self._sounddevice: Any = sounddevice
        with self._explained():
            self._rate = int(sounddevice.query_devices(kind="output")["default_samplerate"])

    @contextlib.contextmanager
    def playing(self, model_rate: int) -> Iterator[Write]:
        """The block ends when all has been heard."""
        queued: deque[Future[Any]] = deque()
        thread, size = ThreadPoolExecutor(1), int(_BLOCK_SECONDS * self._rate)

        def wait_until(left: int) -> None:
            while len(queued) > left:
                queued.popleft().result()

        def write(audio: Array) -> None:
            for start in range(0, len(audio), size):
                queued.append(thread.submit(device.write, audio[start : start + size]))
                wait_until(_AHEAD_BLOCKS)

        opening = self._sounddevice.OutputStream
        with self._explained(), opening(self._rate, channels=1, dtype="float32") as device:
            try:
                with resampled(write, model_rate, self._rate) as write_resampled:
                    yield write_resampled
                wait_until(0)
            finally:
                thread.shutdown(cancel_futures=True)

    @contextlib.contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except self._sounddevice.PortAudioError as error:
            raise TalkportError(
                f"Cannot play on the default audio device ({first_line(error)}). Use -o instead."
            ) from error
