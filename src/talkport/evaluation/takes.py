"""Speaks each sentence with each seed, and has the judges listen."""

import contextlib
import functools
import heapq
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from talkport.errors import EngineError, InputError
from talkport.evaluation.judges import Recognizer, SpeakerModel
from talkport.evaluation.scoring import Comparison, compare
from talkport.evaluation.sentences import Sentence
from talkport.evaluation.words import as_read
from talkport.runtime.audio.pauses import audible_span
from talkport.runtime.options import Sampling, SpeechOptions
from talkport.runtime.results import Chunk, join_chunks
from talkport.runtime.synthesizer import Synthesizer
from talkport.types import Array
from talkport.warnings import redirected_warnings, warn

Advance = Callable[[float], None]

FAILED = "failed"  # in place of a finish reason
_KEPT = 5  # worst takes of a bundle, with their audio
_ROUND = 32  # takes that are spoken before any is judged, so that the judges do not slow them
_WARM_UP_FRAMES = 3
_NO_LANGUAGE = "the language is ignored."  # by a model, though the recogniser goes by it


@dataclass(frozen=True, eq=False, kw_only=True)
class Take:
    """One sentence with one seed."""

    sentence: Sentence
    seed: int
    finish_reason: str
    seconds: float  # of audio
    sounding_seconds: float  # from its first sound to its last
    work_seconds: float
    first_audio_seconds: float | None
    heard: str = ""
    comparison: Comparison = Comparison((), ())  # noqa: RUF009
    similarity: float | None = None

    @property
    def ran_away(self) -> bool:
        return self.finish_reason in ("budget", "context")

    @property
    def badness(self) -> tuple[float, ...]:
        errors = self.comparison.word_errors / max(len(self.comparison.said), 1)
        return self.ran_away, errors, -(self.similarity or 0)


@dataclass(frozen=True)
class Evaluation:
    """Of one bundle."""

    bundle: str
    takes: list[Take]
    worst: list[tuple[Take, Chunk]]


def check_sentences(
    sentences: Sequence[Sentence],
    options: SpeechOptions,
    tts: Synthesizer,
    name: str,
    advance: Advance,
) -> None:
    """Refuses now what would end a long run later. Each kind of warning is given once."""
    with redirected_warnings((warnings := list[str]()).append):
        for sentence in sentences:
            try:
                tts.open(sentence.text, **sentence.options(options)).close()
            except InputError as error:
                raise InputError(f"{name}, sentence {sentence.name}: {error}") from error
            advance(1 / len(sentences))
    for warning in dict.fromkeys(warnings):
        if not warning.endswith(_NO_LANGUAGE):
            warn(warning)


class Evaluator:
    """Gives every bundle the same sentences, seeds and judges.

    With a `speaker_model`, a take is compared with the clip `similar_to`, or else its own.
    """

    def __init__(
        self,
        sentences: Sequence[Sentence],
        options: SpeechOptions,
        seeds: int,
        recognizer: Recognizer,
        speaker_model: SpeakerModel | None = None,
        similar_to: Path | None = None,
    ) -> None:
        self._sentences, self._options, self._seeds = sentences, options, seeds
        self._recognizer, self._speaker_model = recognizer, speaker_model
        clips = {sentence: similar_to or sentence.clip for sentence in sentences}
        embed = functools.cache(speaker_model.embed_clip) if speaker_model else None
        self._voices: dict[Sentence, Array] = {
            sentence: embed(clip) for sentence, clip in clips.items() if embed and clip
        }

    def evaluate(self, tts: Synthesizer, name: str, advance: Advance) -> Evaluation:
        opening = self._sentences[0]
        warm_up = opening.options(self._options, max_frames=_WARM_UP_FRAMES)
        with contextlib.suppress(EngineError), redirected_warnings(_drop):
            list(tts.open(opening.text, **warm_up))
        first = (self._options.sampling or Sampling()).seed or 0
        # No two share a seed, or a model that invents its voice would have only a few.
        plan = list(enumerate((s for s in self._sentences for _ in range(self._seeds)), first))
        takes, worst = list[Take](), list[tuple[Take, Chunk]]()
        for start in range(0, len(plan), _ROUND):
            spoken = []
            for seed, sentence in plan[start : start + _ROUND]:
                spoken.append(self._speak(tts, sentence, seed % 2**64))
                advance(0.5 / len(plan))
            for take, speech in spoken:
                takes.append(self._judge(take, speech))
                worst = heapq.nlargest(_KEPT, [*worst, (takes[-1], speech)], lambda t: t[0].badness)
                advance(0.5 / len(plan))
        return Evaluation(name, takes, worst)

    def _speak(self, tts: Synthesizer, sentence: Sentence, seed: int) -> tuple[Take, Chunk]:
        """As a listener gets it: alone, streamed, and so with no second attempt."""
        chunks, first_audio, failure = list[Chunk](), None, None
        options = sentence.options(self._options, seed=seed)
        with redirected_warnings(_drop), tts.open(sentence.text, **options) as stream:
            start = time.perf_counter()
            try:
                for chunk in stream:
                    if first_audio is None and len(chunk.audio):
                        first_audio = time.perf_counter() - start
                    chunks.append(chunk)
            except EngineError as error:  # such as a NaN, which is a finding
                failure = error
            work = time.perf_counter() - start
        if failure:
            warn(f"Sentence {sentence.name} failed with seed {seed}. {failure}")
        speech = join_chunks(chunks, tts.manifest.audio)
        onset, offset = audible_span(speech.audio)
        take = Take(
            sentence=sentence,
            seed=seed,
            finish_reason=stream.finish_reason or FAILED,
            seconds=speech.duration,
            sounding_seconds=(offset - onset) / speech.sample_rate,
            work_seconds=work,
            first_audio_seconds=first_audio,
        )
        return take, speech

    def _judge(self, take: Take, speech: Chunk) -> Take:
        options, similarity = self._options, None
        heard = self._recognizer.transcribe(speech.audio, speech.sample_rate, options.language)
        text = as_read(take.sentence.text, plain=options.plain or options.raw)
        if self._speaker_model and take.sentence in self._voices and speech.audio.any():
            voice = self._speaker_model.embed(speech.audio, speech.sample_rate)
            similarity = float(voice @ self._voices[take.sentence])
        comparison = compare(text, heard, options.language)
        return replace(take, heard=heard, comparison=comparison, similarity=similarity)


def _drop(warning: str) -> None:
    """A cut is counted, and `check_sentences` has given the other warnings."""
