"""Plays audio on the default device while more of it is being made."""

import contextlib
import math
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

from talkport.cli.head_start import MOST_BUFFERED, HeadStart
from talkport.console import say
from talkport.errors import TalkportError, first_line
from talkport.runtime.audio.files import Write, resampled
from talkport.types import Array

_BLOCK_SECONDS = 0.1  # an interruption waits for one of these
_AHEAD_BLOCKS = round(1.25 * MOST_BUFFERED / _BLOCK_SECONDS)  # a chunk's last block is short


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
    def playing(
        self,
        model_rate: int,
        expected: Callable[[], float],
        speed: float = 1,
        worked: Callable[[], float | None] = lambda: None,
    ) -> Iterator[Write]:
        """The block ends when all has been heard. `HeadStart` says what the arguments mean."""
        opening = self._sounddevice.OutputStream
        with (
            self._explained(),
            opening(self._rate, channels=1, dtype="float32") as device,
            contextlib.closing(_Blocks(device.write, self._rate)) as blocks,
        ):
            head_start, told = HeadStart(time.monotonic(), speed, worked()), False

            def write(audio: Array) -> None:
                nonlocal told
                head_start.add(time.monotonic(), len(audio) / model_rate, expected(), worked())
                blocks.hold_until(head_start.start_at)
                if head_start.too_slow and not told:
                    told = True
                    say(
                        f"This machine takes {head_start.pace:.1f} s to make a second of speech, "
                        f"so playback waits about {max(head_start.wait, 1):.0f} s to avoid gaps."
                    )
                write_resampled(audio)

            with resampled(blocks.put, model_rate, self._rate) as write_resampled:
                yield write
            blocks.play_down_to(0)

    @contextlib.contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except self._sounddevice.PortAudioError as error:
            raise TalkportError(
                f"Cannot play on the default audio device ({first_line(error)}). Use -o instead."
            ) from error


class _Blocks:
    """A bounded queue of audio, which a thread gives to `play` unless it is being held back."""

    def __init__(self, play: Callable[[Array], object], rate: int) -> None:
        self._play, self._size = play, int(_BLOCK_SECONDS * rate)
        self._thread, self._changed = ThreadPoolExecutor(1), threading.Condition()
        self._queued: deque[Future[None]] = deque()
        self._held_until, self._closed = -math.inf, False

    def put(self, audio: Array) -> None:
        for start in range(0, len(audio), self._size):
            block = audio[start : start + self._size]
            self._queued.append(self._thread.submit(self._play_in_time, block))
            self.play_down_to(_AHEAD_BLOCKS)

    def hold_until(self, moment: float) -> None:
        with self._changed:
            self._held_until = moment
            self._changed.notify()

    def play_down_to(self, count: int) -> None:
        """No more can come while this waits, so it ends a hold."""
        while self._queued and (self._queued[0].done() or len(self._queued) > count):
            if not self._queued[0].done():
                self.hold_until(-math.inf)
            self._queued.popleft().result()

    def close(self) -> None:
        self._closed = True
        self.hold_until(-math.inf)
        self._thread.shutdown(cancel_futures=True)

    def _play_in_time(self, block: Array) -> None:
        with self._changed:
            while (seconds := self._held_until - time.monotonic()) > 0:
                self._changed.wait(seconds)
        if not self._closed:
            self._play(block)
