"""Speaks a text of any length in one voice, segment by segment."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from talkport.engines.engine import Array
from talkport.runtime.audio.pauses import Pauses
from talkport.runtime.continuity import Continuity
from talkport.runtime.families import ANY_SPEAKER_TAG
from talkport.runtime.families.script import Script
from talkport.runtime.live import Cancellation
from talkport.runtime.playhead import Playhead
from talkport.runtime.prompt import Prompter
from talkport.runtime.sampling import choose_seed, derived_seed
from talkport.runtime.scheduler import Scheduler
from talkport.runtime.settings import Settings
from talkport.runtime.speech import CUT_SHORT, Chunk, FinishReason, warn_if_cut
from talkport.runtime.text.checks import text_seconds
from talkport.runtime.text.feed import TextFeed
from talkport.runtime.text.segments import Piece, Segmenter
from talkport.runtime.utterance import Course, Utterance, Words, joined

_ATTEMPTS = 3
_LONGEST_SECONDS = 50.0  # of a segment's budget: about 400 letters, or 25 s of speech


@dataclass(frozen=True)
class Segment:
    text: str
    chunk: Chunk  # with the pause before it
    reason: FinishReason
    kept: bool = False  # from an earlier run


class Narration:
    """Bad input raises when one is made. `script` holds all but the text."""

    def __init__(
        self,
        prompter: Prompter,
        scheduler: Scheduler,
        text: str | Iterable[str],
        script: Script,
        settings: Settings,
    ) -> None:
        self._prompter, self._scheduler, self._manifest = prompter, scheduler, prompter.manifest
        self._settings, self._continuity = settings, Continuity(prompter, script)
        live, streamed = not isinstance(text, str), script.layout == "streamed"
        self._eager = live and streamed  # a segment may start before its end
        segmenter = None
        if not settings.raw:
            hasty = live and not streamed
            segmenter = Segmenter(script.language, self._load, streamed=streamed, hasty=hasty)
        elif not live:  # it must fit as it is
            prompter.embed_script(replace(script, text=prompter.check_length(text, "text")))
        test_voice = self._manifest.voices.test_voice
        self._feed = TextFeed(
            text, segmenter, test_voice, settings.text_timeout, scheduler.check_open
        )
        self._length = len(text) if isinstance(text, str) else math.inf
        self._pauses = Pauses(self._manifest.audio.sample_rate)
        self._cancellation, self._playhead = Cancellation(), Playhead()
        self._pieces: list[Piece] = []  # of the open segment
        self._pause = 0.0  # before it
        self._index = self._frames = self._samples = 0  # so far
        self.seed = choose_seed(settings.sampling)
        self.share_done = 0.0
        self.finish_reason: FinishReason = "stop"

    @property
    def finished(self) -> bool:
        ended = self._feed.exhausted or (self._settings.raw and self._index > 0)
        return ended or self._frames == self._settings.max_frames or self._cancellation.requested

    def play(self, cancellation: Cancellation) -> Course:
        """Chunks as they are made, which rules out a second attempt."""
        self._cancellation = cancellation
        try:
            while self._open_segment():
                codes = []
                for chunk, reason in self._attempt(0):
                    codes.append(chunk.codes)
                    chunk = self._heard(chunk, last=reason is not None)
                    if reason:
                        self._close_segment(np.concatenate(codes), reason)
                    yield chunk, self.finish_reason if reason and self.finished else None
            if not cancellation.requested:
                yield joined([], self._manifest), self.finish_reason
        finally:
            self._feed.close()

    def record(self, done: Iterable[Segment] = ()) -> Iterator[Segment]:
        """Whole segments, each tried again if it runs away. Those already `done` come first."""
        done = iter(done)
        try:
            while self._open_segment():
                if (segment := next(done, None)) and segment.text == self._text:
                    self._pauses.heard(segment.chunk.audio)
                    self._samples += len(segment.chunk.audio)
                else:
                    segment, done = self._best_attempt(), iter(())
                self._close_segment(segment.chunk.codes, segment.reason)
                yield segment
        finally:
            self._feed.close()

    def _best_attempt(self) -> Segment:
        while self._pieces[-1].pause is None:  # nothing is heard before its end anyway
            self._next_piece(self._cancellation)
        once = self._settings.raw or self._settings.sampling.greedy
        for attempt in range(1 if once else _ATTEMPTS):
            chunks, reasons = zip(*self._attempt(attempt), strict=True)
            if reasons[-1] not in CUT_SHORT:
                break
        return Segment(
            self._text, self._heard(joined(list(chunks), self._manifest), last=True), reasons[-1]
        )

    def _attempt(self, attempt: int) -> Course:
        settings, going_on = self._settings, self._pieces[-1].pause is None
        sampling = replace(settings.sampling, seed=derived_seed(self.seed, self._index, attempt))
        frames = settings.max_frames and settings.max_frames - self._frames
        more_words = self._more_words if going_on else None
        prompt = self._prompter.embed_script(self._continuity.script(self._text))
        utterance = Utterance(self._manifest, prompt, sampling, frames, more_words)
        for chunk, reason in utterance.run(self._scheduler, self._cancellation, self._playhead):
            if reason and not settings.raw:
                utterance.warn_if_stopped_early(repr(self._text[:40]))
            yield chunk, reason

    @property
    def _text(self) -> str:
        text = "".join(piece.text for piece in self._pieces)
        return text if self._settings.raw else text.lstrip()

    def _next_piece(self, cancellation: Cancellation) -> Piece | None:
        if piece := self._feed.take(cancellation, eager=True):
            self._pieces.append(piece)
        return piece

    def _more_words(self, cancellation: Cancellation) -> Words | None:
        if (piece := self._next_piece(cancellation)) is None:
            return None
        vectors = self._prompter.embed(self._prompter.encode(piece.text))
        return Words(vectors, text_seconds(piece.text), last=piece.pause is not None)

    def _open_segment(self) -> bool:
        # The rest of a segment that ended before its text did is spoken as the next one.
        while not self.finished:
            if (piece := self._feed.take(self._cancellation, eager=self._eager)) is None:
                break
            self._pieces = [piece]
            if self._has_words(self._text) or piece.pause is None:
                self._pauses.open_segment(self._pause)
                return True
            self._continuity.note(self._text, None)  # it may have a speaker tag
        self._note_timeout()
        return False

    def _has_words(self, text: str) -> bool:
        """A row of stars between scenes is only a pause, unless it is all that there is."""
        alone = self._index == 0 and self._feed.exhausted
        return alone or any(map(str.isalnum, ANY_SPEAKER_TAG.sub("", text)))

    def _close_segment(self, codes: Array, reason: FinishReason) -> None:
        self._index, self._frames = self._index + 1, self._frames + len(codes)
        text, self._pause = self._text, self._pieces[-1].pause or 0.0
        self.share_done = min(self.share_done + (len(text) + 1) / self._length, 1)
        warn_if_cut(reason, self._samples / self._manifest.audio.sample_rate)
        if self.finish_reason not in CUT_SHORT:
            spent = self._frames == self._settings.max_frames and not self._feed.exhausted
            self.finish_reason = "max_frames" if spent else reason
        self._continuity.note(text, codes if reason == "stop" else None)
        if self._feed.exhausted:
            self._note_timeout()

    def _note_timeout(self) -> None:
        if self._feed.timed_out and self.finish_reason == "stop":
            self.finish_reason = "timeout"
            warn_if_cut("timeout", self._samples / self._manifest.audio.sample_rate)

    def _heard(self, chunk: Chunk, *, last: bool) -> Chunk:
        if not self._settings.raw:
            chunk = replace(chunk, audio=self._pauses.take(chunk.audio, last=last))
        self._samples += len(chunk.audio)
        return chunk

    def _load(self, text: str) -> float:
        """How much of the longest segment `text` takes."""
        if test_voice := self._manifest.voices.test_voice:
            return len(text.split()) / test_voice.max_words
        seconds = text_seconds(text)
        frames = min(
            seconds / self._manifest.audio.frame_seconds, self._settings.max_frames or math.inf
        )
        slots = len(self._prompter.encode(text)) + frames
        return max(seconds / _LONGEST_SECONDS, slots / max(self._continuity.room, 1))
