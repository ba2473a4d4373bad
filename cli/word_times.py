"""`--word-times`: the aligner that it loads, and what it adds to subtitles."""

import bisect
import html
import itertools
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from typing import TYPE_CHECKING

import click

from talkport import Aligner, Chunk, Word
from talkport.evaluation.aligner import as_written
from talkport.evaluation.pretrained import ALIGNER
from talkport.evaluation.words import without_tags

if TYPE_CHECKING:
    from talkport.cli.books.subtitles import Cue


def word_times_options(command: Callable[..., None]) -> Callable[..., None]:
    flag = click.option("--word-times", is_flag=True, help="Time each word. Needs [eval].")
    model = click.option("--aligner", help=f"The CTC model for that, in place of {ALIGNER}.")
    return flag(model(command))


def load_aligner(word_times: bool, model: str | None) -> Aligner | None:
    return Aligner(model or ALIGNER) if word_times or model else None


class WordTimer:
    """Hears a recording's segments as they are made, and then gives each cue its words."""

    def __init__(self, aligner: Aligner | None, language: str | None) -> None:
        self._aligner, self._language, self._spoken = aligner, language, list[Word]()

    def hear(self, segment: Chunk, start: int) -> None:
        """It starts at that sample."""
        if self._aligner:
            words = self._aligner.words([segment], language=self._language)
            self._spoken += (word.later(start / segment.sample_rate) for word in words)

    def with_words(self, cue: "Cue") -> "Cue":
        first, last = (
            bisect.bisect(self._spoken, time, key=lambda word: (word.start + word.end) / 2)
            for time in (cue.start, cue.end)
        )
        words = as_written(self._spoken[first:last], cue.text) if first < last else []
        return replace(cue, words=tuple(word.later(-cue.start) for word in words))


def cues_by_word(cues: Iterable[tuple[int, "Cue"]]) -> Iterator[tuple[int, "Cue"]]:
    """For SubRip, which has no times inside a cue. A cue with no words stays as it is."""
    extra = 0
    for number, cue in cues:
        words = (word.later(cue.start) for word in cue.words)
        parts = [replace(cue, text=w.text, start=max(w.start, 0), end=w.end) for w in words] or [
            cue
        ]
        yield from enumerate(parts, number + extra)
        extra += len(parts) - 1


def stamped(wrapped: str, cue: "Cue", spell: Callable[[float], str]) -> str:
    """A cue's wrapped text as WebVTT has it: escaped, and with a time before each later word."""
    untagged = without_tags(cue.text)  # or a word's letters might be found inside a tag
    said = (not b.isspace() for a, b in zip(cue.text, untagged, strict=True) if not a.isspace())
    places = [*itertools.compress((i for i, c in enumerate(wrapped) if not c.isspace()), said)]
    unspaced, found = "".join(untagged.split()), 0
    pieces, done, last_ms = list[str](), 0, 1
    for number, word in enumerate(cue.words):
        start = unspaced.index(letters := "".join(word.text.split()), found)
        found, ms = start + len(letters), round(1000 * word.start)
        if number and last_ms < ms < 1000 * (cue.end - cue.start) - 1:  # as the format demands
            time = spell(cue.start + word.start).replace(",", ".")
            pieces += html.escape(wrapped[done : places[start]], quote=False), f"<{time}>"
            done, last_ms = places[start], ms + 1
    return "".join(pieces) + html.escape(wrapped[done:], quote=False)
