"""One prompt's way through the scheduler, as its reader sees it."""

import threading
from collections.abc import Callable, Generator
from dataclasses import dataclass

import numpy as np

from talkport.engines.engine import Array
from talkport.engines.errors import warn
from talkport.engines.manifest import Manifest
from talkport.runtime.families.script import CLOSING_WORDS
from talkport.runtime.frames import Request
from talkport.runtime.live import Cancellation
from talkport.runtime.playhead import Playhead
from talkport.runtime.prompt import Prompt
from talkport.runtime.sampling import Sampling, plan_draws
from talkport.runtime.scheduler import Scheduler
from talkport.runtime.speech import Chunk, FinishReason
from talkport.runtime.task import Speaking, frame_limit

# Chunks, the last of which comes with the reason. Closing it gives back all that it holds.
Course = Generator[tuple[Chunk, FinishReason | None], None, None]


@dataclass(frozen=True)
class Words:
    vectors: Array  # float32 [tokens, width]
    seconds: float  # that they add to the budget
    last: bool = False


# Waits for the next of the words that are still arriving. None if it is cancelled meanwhile.
MoreWords = Callable[[Cancellation], Words | None]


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

    def warn_if_stopped_early(self, what: str) -> None:
        """For when it has ended. `what` names its words."""
        request = self._request
        unread = request.more_words or request.next_word < len(request.words) - CLOSING_WORDS
        if request.stopped and unread:
            warn(f"The model stopped before it had read all of {what}.")

    def run(self, scheduler: Scheduler, cancellation: Cancellation, playhead: Playhead) -> Course:
        """It goes on to its end whether or not it is read, so that a slow reader keeps no row."""
        task = Speaking(self._request, self._audio, self._max_frames, cancellation, playhead)
        # No row is held until there is enough to start on.
        while self._request.starved and not cancellation.requested:
            self._take_words(task, cancellation)
        if cancellation.requested:
            return
        cancellation.wake, over = scheduler.wake, Cancellation()
        feeder = threading.Thread(target=self._feed, args=[task, scheduler, over], daemon=True)
        try:
            scheduler.submit(task)
            if live := self._request.more_words:
                feeder.start()
            while (message := scheduler.receive(task)) and not message[1]:
                yield message
            over.request()
            if message:
                if live:
                    feeder.join()  # the rest of the text is the next utterance's
                yield message
        finally:
            over.request()
            task.abandoned = True
            scheduler.wake()

    def _feed(self, task: Speaking, scheduler: Scheduler, over: Cancellation) -> None:
        request = self._request
        most = request.prompt.lead + request.prompt.room + self._audio.lead_steps
        try:
            while request.more_words and len(request.words) <= most and not over.requested:
                self._take_words(task, over)
                scheduler.wake()
        except BaseException as error:  # raised again in the reader's thread
            task.outbox.put(error)
            task.abandoned = True
            scheduler.wake()

    def _take_words(self, task: Speaking, cancellation: Cancellation) -> None:
        assert self._more_words
        if words := self._more_words(cancellation):
            task.allow(words.seconds)
            self._request.add_words(words.vectors, last=words.last)


def joined(chunks: list[Chunk], manifest: Manifest) -> Chunk:
    no_codes = np.empty((0, manifest.audio.codebooks), np.int32)
    return Chunk(
        audio=np.concatenate([np.empty(0, np.float32), *(chunk.audio for chunk in chunks)]),
        sample_rate=manifest.audio.sample_rate,
        codes=np.concatenate([no_codes, *(chunk.codes for chunk in chunks)]),
    )
