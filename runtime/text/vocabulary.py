"""Keeps a demo voice to the words, and the spellings, that it was trained on."""

import re

from talkport.engines.manifest import DemoVoice
from talkport.errors import InputError

_DIGITS = "zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine"
_PIECES = re.compile(r"[0-9]+|[^\W_0-9]+(?:['\u2019][^\W_]+)*|[.!?,;:\n]")
_MARKS = {";": ",", ":": ","}


class ClosedVocabulary:
    """Rewrites cleaned text, fragment by fragment. Numerals are read digit by digit."""

    def __init__(self, voice: DemoVoice) -> None:
        self._words = voice.words
        self._last = "\n"

    def rewrite(self, text: str) -> str:
        pieces = []
        for piece in _PIECES.findall(text):
            if piece[0].isalnum():
                pieces.append(("" if self._last == "\n" else " ") + self._spell(piece))
            elif self._last[0].isalnum() or (piece == "\n" != self._last):
                pieces.append(_MARKS.get(piece, piece))
            else:
                continue
            self._last = piece
        return "".join(pieces)

    def _spell(self, word: str) -> str:
        if word.isascii() and word.isdigit():
            return "ten" if word == "10" else " ".join(_DIGITS[int(digit)] for digit in word)
        if word.lower() not in self._words:
            raise InputError(
                f"This demo voice cannot say {word[:40]!r}. "
                f"It knows only: {', '.join(self._words)}."
            )
        return word.capitalize() if word[0].isupper() else word.lower()
