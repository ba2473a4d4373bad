"""One prompt's way through the scheduler, as its reader sees it."""

from collections.abc import Generator
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from talkport.engines.engine import Array
from talkport.engines.manifest import Manifest
from talkport.runtime.families.script import CLOSING_WORDS
from talkport.runtime.frames import Request
from talkport.runtime.live import Cancellation
from talkport.runtime.playhead import Playhead
from talkport.runtime.prompt import Prompt
from talkport.runtime.sampling import Sampling, plan_draws
from talkport.runtime.scheduler import Scheduler
from talkport.runtime.speech import Chunk, FinishReason
from talkport.runtime.task import LARGEST_CHUNK, Speaking, Starved, frame_limit

_WORDS_AHEAD = 2 * LARGEST_CHUNK  # enough that a row need not pause between its reader's visits

# Chunks, the last of which comes with the reason. Closing it gives back all that it holds.
Course = Generator[tuple[Chunk, FinishReason | None], None, None]


@dataclass(frozen=True)
class Words:
    vectors: Array  # float32 [tokens, width]
    seconds: float  # that they add to the budget
    last: bool = False


class MoreWords(Protocol):
    def __call__(self, *, wait: bool) -> Words | None:
        """The next of the words that are still arriving. None if there are none yet."""


class Utterance:
    def __init__(
        self,
        manifest: Manifest,
        prompt: Prompt,
        sampling: Sampling,
        max_frames: int | None,
        more_words: MoreWords | None = None,
    ) -> None:
        self._audio, self._max_frames, self._more_words = manifest.audio, max_frames, more_words
        frames, _ = frame_limit(max_frames, prompt.seconds / self._audio.frame_seconds, prompt.room)
        draws = plan_draws(sampling, manifest, prompt.room if more_words else frames)
        self._request = Request(prompt, draws, more_words is not None)

    @property
    def left_words_unread(self) -> bool:
        request = self._request
        return request.more_words or request.next_word < len(request.words) - CLOSING_WORDS

    def run(self, scheduler: Scheduler, cancellation: Cancellation, playhead: Playhead) -> Course:
        """The scheduler runs ahead to the end, so that a slow reader does not keep a row."""
        request = self._request
        task = Speaking(request, self._audio, self._max_frames, cancellation, playhead)
        # No row is held until there is enough to start on.
        while request.starved and not cancellation.requested:
            self._take_words(task, wait=True)
        if cancellation.requested:
            return
        cancellation.wake = scheduler.wake
        try:
            scheduler.submit(task)
            while not cancellation.requested:
                if self._read_ahead(task):
                    scheduler.wake()
                if (message := scheduler.receive(task)) is None:
                    return
                if isinstance(message, Starved):
                    self._wait_for_words(task, message.words)
                    scheduler.wake()
                elif isinstance(message, tuple):
                    yield message
                    if message[1]:
                        return
        finally:
            task.abandoned = True
            scheduler.wake()

    def _read_ahead(self, task: Speaking) -> bool:
        """Take words that are already there. Returns whether there were any."""
        request, before = self._request, len(self._request.words)
        while request.more_words and len(request.words) < request.next_word + _WORDS_AHEAD:
            if request.stopped or not self._take_words(task, wait=False):
                break
        return len(request.words) > before

    def _wait_for_words(self, task: Speaking, had: int) -> None:
        while len(self._request.words) == had and not task.cancelled:
            self._take_words(task, wait=True)

    def _take_words(self, task: Speaking, *, wait: bool) -> bool:
        assert self._more_words
        if (words := self._more_words(wait=wait)) is None:
            return False
        task.allow(words.seconds)
        self._request.add_words(words.vectors, last=words.last)
        return True


def joined(chunks: list[Chunk], manifest: Manifest) -> Chunk:
    no_codes = np.empty((0, manifest.audio.codebooks), np.int32)
    return Chunk(
        audio=np.concatenate([np.empty(0, np.float32), *(chunk.audio for chunk in chunks)]),
        sample_rate=manifest.audio.sample_rate,
        codes=np.concatenate([no_codes, *(chunk.codes for chunk in chunks)]),
    )
