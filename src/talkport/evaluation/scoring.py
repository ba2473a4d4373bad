"""Counts the errors between a text and what a recogniser heard of it."""

import functools
import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass

import opencc
import regex
from rapidfuzz.distance import Levenshtein

from talkport.evaluation.words import UNSPACED, spell_numbers, without_tags

_LETTERS = rf"[[\p{{L}}\p{{N}}\p{{M}}]--[{UNSPACED}]]+"
_WORD = regex.compile(rf"[{UNSPACED}]|{_LETTERS}(?:'{_LETTERS})*", regex.V1)
_DIGITS = regex.compile(r"\d(?:[-., ]{0,2}\d)+")
_MOST_NUMBERS = 20  # that are tried digit by digit
_SAME = str.maketrans("\u2019\u02bc\u0451", "''\u0435")  # apostrophes, and Russian's optional dots


@dataclass(frozen=True)
class Comparison:
    """The words that should have been said and those that were heard, in comparable forms."""

    said: tuple[str, ...]
    heard: tuple[str, ...]

    @property
    def word_errors(self) -> int:
        return Levenshtein.distance(self.said, self.heard)

    @property
    def characters(self) -> int:
        return sum(map(len, self.said))

    @property
    def character_errors(self) -> int:
        return Levenshtein.distance("".join(self.said), "".join(self.heard))

    def differences(self) -> Iterator[tuple[str, str]]:
        """Stretch by stretch, what should have been said and what was heard."""
        for edit in Levenshtein.opcodes(self.said, self.heard):
            said = self.said[edit.src_start : edit.src_end]
            yield " ".join(said), " ".join(self.heard[edit.dest_start : edit.dest_end])


def compare(text: str, heard: str, language: str | None = None) -> Comparison:
    """A recogniser writes "five nine seven" as 597, so a number is read the way that fits."""
    said = comparable(without_tags(text), language)
    best = Comparison(said, comparable(heard, language))
    for number in reversed(list(_DIGITS.finditer(heard))[:_MOST_NUMBERS]):
        digits = "; ".join(filter(str.isdecimal, number[0]))
        other = heard[: number.start()] + digits + heard[number.end() :]
        if (tried := Comparison(said, comparable(other, language))).word_errors < best.word_errors:
            best, heard = tried, other
    return best


def comparable(text: str, language: str | None = None) -> tuple[str, ...]:
    """Its words, without what cannot be heard: case, punctuation, and how a number is written."""
    text = unicodedata.normalize("NFKC", spell_numbers(text, language)).casefold()
    return tuple(_WORD.findall(_simplifier().convert(text.translate(_SAME))))


@functools.cache
def _simplifier() -> opencc.OpenCC:
    """Whisper writes Chinese in either script."""
    return opencc.OpenCC("t2s")
