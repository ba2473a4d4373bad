"""Finds when each word of a text is heard in its speech."""

import itertools
import os
import threading
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

import numpy as np
import regex

from talkport.console import needing_extra
from talkport.errors import CheckpointError
from talkport.evaluation.ctc import force_align
from talkport.evaluation.pretrained import ALIGNER, AudioModel, loading, resample
from talkport.evaluation.words import as_read, find_words, spell_numbers, without_tags
from talkport.runtime.audio.pauses import audible_span
from talkport.runtime.results import Chunk, Speech, Word
from talkport.runtime.text.checks import check_text
from talkport.types import Array

_WINDOW_SECONDS = 30  # that the model hears at once, since attention is quadratic
_CONTEXT_SECONDS = 0.5  # on each side of a window
_REACH_SECONDS = 0.3  # at most, from a word's outer letters to its edges
_LULL_SECONDS = 0.02
_PUNCTUATION = regex.compile(r"\p{P}")


class Aligner:
    """Times words with a CTC recogniser that spells by letter. It needs the `eval` extra.

    Args:
        model: Its name on the hub, or its folder. Letters that it lacks are romanised.
        device: Where torch runs it, such as "cuda".
    """

    def __init__(self, model: str | os.PathLike[str] = ALIGNER, *, device: str = "cpu") -> None:
        with needing_extra("eval", "Timing words"):
            import anyascii
            import rapidfuzz  # noqa: F401
        with loading(model, "aligner", device) as (place, options):
            from transformers import AutoModelForCTC, AutoTokenizer

            self._model = AudioModel(AutoModelForCTC, place, options, device)
            tokenizer = AutoTokenizer.from_pretrained(place, **options)
        vocabulary: dict[str, int] = tokenizer.get_vocab()
        self._letters = {k.lower(): i for k, i in vocabulary.items() if len(k) == 1 and k.isalpha()}
        self._blanks = [i for k, i in vocabulary.items() if k in (tokenizer.pad_token, "|", "'")]
        if not (self._letters and self._blanks):
            raise CheckpointError(f"{model} does not spell by letter. Give a model like {ALIGNER}.")
        self._romanize, self._lock = anyascii.anyascii, threading.Lock()

    def words(
        self,
        speech: Speech | Iterable[Chunk],
        text: str | None = None,
        *,
        language: str | None = None,
        plain: bool = False,
        cut: bool = False,
    ) -> tuple[Word, ...]:
        """Each word, in seconds from the start of the speech.

        Args:
            speech: A `Speech`, a stream, or all of a stream's chunks.
            text: What was given to be spoken. By default, the speech's own, which may be rewritten.
            language, plain: Those of the speech. The first decides how numbers are read.
            cut: The speech ended early, so words that are not heard are left out. A `Speech`
                says so itself.
        """
        if isinstance(speech, Speech):
            cut, speech = cut or speech.finish_reason != "stop", _chunks(speech)
        written = None if text is None else as_read(check_text(text, "text"), plain=plain)
        spoken, start = list[Word](), 0.0
        for segment in _segments(speech):
            with self._lock:  # one at a time, to leave cores and memory for speech
                spoken += (w.later(start) for w in self._align(segment, language, cut))
            start += segment.duration
        words = spoken if written is None else as_written(spoken, written, cut=cut)
        return tuple(Word(w.text, round(w.start, 3), round(w.end, 3)) for w in words)

    def _align(self, segment: Chunk, language: str | None, cut: bool) -> list[Word]:
        words, rate = [word[0] for word in find_words(segment.text)], self._model.sample_rate
        audio = resample(segment.audio, segment.sample_rate, rate)
        if not (words and len(audio)):
            return []
        scores, places = self._listen(audio)
        # Two more tokens: any letter, for what cannot be spelled, and a blank that is no letter.
        groups = list(self._letters.values()), self._blanks
        scores = np.column_stack([scores, *(scores[:, group].max(1) for group in groups)])
        wildcard, blank = scores.shape[1] - 2, scores.shape[1] - 1
        spellings = [self._spell(spell_numbers(word, language), wildcard) for word in words]
        path = force_align(scores, list(itertools.chain(*spellings)), blank, cut=cut)
        owners = np.repeat(np.arange(len(words)), list(map(len, spellings)))[path[path >= 0]]
        letters = [places[path >= 0][owners == owner] for owner in np.unique(owners)]
        spans = _widen([(int(each[0]), int(each[-1])) for each in letters], audio, rate)
        return [Word(w, a / rate, b / rate) for w, (a, b) in zip(words, spans, strict=False)]

    def _spell(self, word: str, wildcard: int) -> list[int]:
        known = (c if c in self._letters else self._romanize(c).lower() for c in word.lower())
        return [self._letters.get(c, wildcard) for c in "".join(known) if c.isalnum()] or [wildcard]

    def _listen(self, audio: Array) -> tuple[Array, Array]:
        """Logits [frames, vocabulary] for the audible part, and each frame's middle sample."""
        rate, (first, last) = self._model.sample_rate, audible_span(audio)
        context, window = round(_CONTEXT_SECONDS * rate), _WINDOW_SECONDS * rate
        padded, scores, places = np.pad(audio, context), [], []
        for start in range(first, last, window):
            end = min(start + window, last)
            logits = self._model.run(heard := padded[start : end + 2 * context], "logits")
            middles = start - context + (np.arange(len(logits)) + 0.5) * len(heard) / len(logits)
            scores.append(logits[own := (start <= middles) & (middles < end)])
            places.append(middles[own])
        return np.concatenate(scores), np.concatenate(places)


def _chunks(speech: Speech) -> Iterator[Chunk]:
    """One for each segment, since the cost of aligning grows with the square of the length."""
    starts = [round(segment.start * speech.sample_rate) for segment in speech.segments[1:]]
    for segment, audio in zip(speech.segments, np.split(speech.audio, starts), strict=False):
        yield replace(speech, audio=audio, text=segment.text)


def _segments(chunks: Iterable[Chunk]) -> Iterator[Chunk]:
    """Each with all of its audio. A cancelled stream's last one has no end."""
    held: list[Chunk] = []
    for chunk in itertools.chain(chunks, [None]):
        held += [chunk] if chunk else []
        if held and (chunk is None or chunk.ends_segment):
            yield replace(held[-1], audio=np.concatenate([each.audio for each in held]))
            held = []


def _widen(spans: list[tuple[int, int]], audio: Array, rate: int) -> Iterator[tuple[int, int]]:
    """CTC marks only an instant of each letter. A word takes the sound up to the lull beside it."""
    width, reach = round(_LULL_SECONDS * rate), round(_REACH_SECONDS * rate)
    power = np.convolve(np.square(audio), np.ones(width))[width // 2 :]
    lulls = [a + int(power[a:b].argmin()) for (_, a), (b, _) in itertools.pairwise(spans)]
    for (first, last), before, after in zip(spans, [0, *lulls], [*lulls, len(audio)], strict=False):
        start, end = max(first - reach, before), min(last + reach, after)
        onset, offset = audible_span(audio[start:end])
        yield start + onset, start + offset


def as_written(spoken: Sequence[Word], text: str, *, cut: bool = False) -> list[Word]:
    """Gives the times of the words that a model was shown to those of `text`, which led to them.

    A stretch that was rewritten into another number of words, as a date is, becomes one.
    """
    from rapidfuzz.distance import Levenshtein

    written, words, i, j = find_words(text), list[Word](), 0, 0
    keys = [_key(word[0]) for word in written], [_key(word.text) for word in spoken]
    for block in Levenshtein.opcodes(*keys).as_matching_blocks():
        old, new = written[i : block.a], spoken[j : block.b]
        i, j = block.a + block.size, block.b + block.size
        if cut and not block.size:  # all the text that was never reached is in this last stretch
            old = old[:1]
        pairs = list(zip(written[block.a : i], spoken[block.b : j], strict=True))
        if len(old) == len(new):
            pairs[:0] = zip(old, new, strict=True)
        elif old and new:
            phrase = " ".join(without_tags(text[old[0].start() : old[-1].end()]).split())
            words.append(Word(phrase, new[0].start, new[-1].end))
        elif new and words:  # such as the dollars of "$5 million"
            words[-1] = replace(words[-1], end=new[-1].end)
        words += (replace(heard, text=word[0]) for word, heard in pairs)
    return words


def _key(word: str) -> str:
    return _PUNCTUATION.sub("", word).casefold()
