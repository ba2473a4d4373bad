"""Spells out numbers, dates, times, money and units, and leaves all else as it is.

The words are CLDR's: numbers through unicode-rbnf; months, units and plurals through Babel.
What is ambiguous, or takes an inflection that the text does not show, stays in digits.
"""

import functools
import itertools
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

import regex

from talkport.console import needing_extra
from talkport.errors import InputError
from talkport.runtime.text import rewriting
from talkport.runtime.text.languages import language_code, language_name

if TYPE_CHECKING:
    from talkport.runtime.text.normalizing.speller import Speller

# Korean picks between two sets of numerals by the noun, and Russian declines them by the syntax.
_CODES = ("zh", "en", "fr", "de", "it", "ja", "pt", "es")

_SCRIPTS = {  # the first that occurs decides; None has no speller
    regex.compile(r"[\p{Hiragana}\p{Katakana}円]"): "ja",
    regex.compile(r"[\p{Hangul}\p{Cyrillic}]"): None,
    regex.compile(r"\p{Han}"): "zh",
}
_DIGIT = regex.compile(r"\d")
_SENTENCE_END = regex.compile(r"(?:[.!?]\s|[\n\u3002\uff01\uff1f])\Z")


def normalizer(language: str | None) -> rewriting.Speller:
    """For a name such as "german" or a code such as "de-AT". None and "auto" go by the script."""
    if language is None or language.strip().casefold() == "auto":
        return _ByScript()
    code = language_code(language)
    if code not in _CODES:
        raise InputError(
            f"Numbers cannot be spelled out in {language!r}. Turn normalize off, or use one of: "
            f"{', '.join(map(language_name, _CODES))}."
        )
    region = regex.search(r"[-_]([A-Z]{2}|419)(?![A-Z0-9])", language.upper())
    return _speller(code, region[1] if region else None)


class _ByScript:
    """Chooses for each sentence, so that live text need not wait for its end."""

    def __init__(self) -> None:
        self._english = _speller("en", None)

    def spell(self, text: str) -> str:
        ends = [0, *self._cuts(text), len(text)]
        return "".join(self._spell(text[start:end]) for start, end in itertools.pairwise(ends))

    def settled(self, text: str) -> int:
        return max(self._cuts(text), default=0)

    def _cuts(self, text: str) -> Iterator[int]:
        start, foreign = 0, False
        for end in self._english.cuts(text):
            phrase, start = text[start:end], end
            foreign = foreign or any(script.search(phrase) for script in _SCRIPTS)
            # After a number, one more word may yet show another script.
            if _SENTENCE_END.search(phrase) or not (foreign or _DIGIT.search(phrase)):
                foreign = False
                yield end

    def _spell(self, text: str) -> str:
        code = next((code for script, code in _SCRIPTS.items() if script.search(text)), "en")
        return _speller(code, None).spell(text) if code else text


@functools.lru_cache(maxsize=32)
def _speller(code: str, region: str | None) -> "Speller":
    with needing_extra("full", "Spelling out numbers"):
        from talkport.runtime.text.normalizing import east_asian, english, german, romance
    spellers: dict[str, Callable[[str, str | None], Speller]] = {
        "de": german.German,
        "en": english.English,
        "es": romance.Spanish,
        "fr": romance.French,
        "it": romance.Italian,
        "ja": east_asian.Japanese,
        "pt": romance.Portuguese,
        "zh": east_asian.Chinese,
    }
    return spellers[code](code, region)
