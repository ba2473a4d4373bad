"""Undoes the wrapping of a text, all of which is at hand."""

import functools
import itertools
import re
from collections.abc import Iterator, Sequence

import regex

from talkport.cli.books.chapters import is_heading
from talkport.runtime.text.wrapping import ShortLines, columns

_HYPHENATED = re.compile(r"\b([^\W\d_]+)([-\u2010\xad])[ \t]*\n[ \t]*([^\W\d_]+)")
_WORD_OR_PAIR = re.compile(r"\b(?=([^\W\d_]+)(-[^\W\d_]+)?)")
# Halves that are nearly always written with their hyphen.
_FIRST_HALF = re.compile(
    r"(twen|thir|for|fif|six|seven|eigh|nine)ty|self|half|well|quasi"
    r"|dix|vingt|(tre|(quar|cinqu|soix)a)nte|demi|peut|celui|celle|ceux|guarda|кое"
)
_SECOND_HALF = re.compile(r"mêmes?|là|vous|nous|moi|toi|feira|lhes?|нибудь|либо|таки")
_CONJUNCTIONS = "and", "und", "oder"  # as in "pre- and post-war"
_ENDS_SENTENCE = regex.compile(r"(?r)[\p{Sentence_Terminal}\u2026][\p{Pe}\p{Pf}\p{Pi}\"']*")


def unwrap(text: str) -> str:
    """A line that ends well before the margin, such as a title, becomes a paragraph."""
    lines = [line.rstrip() for line in re.split(r"\r\n?|\n", text)]
    widest = max(columns(line[:100]) for line in lines)
    # Some files have a paragraph on each line, and no blank line even beside a heading.
    lines = [
        f"\n{line}\n" if _stands_alone(above, line, below) else line
        for above, line, below in zip(["", *lines], lines, [*lines[1:], ""], strict=False)
    ]
    text = ShortLines(widest).feed("\n".join(lines), last=True)
    return Hyphens(text).join(text)


def runs_of_lines(lines: Sequence[str]) -> Iterator[tuple[str, ...]]:
    """Lines that were broken on purpose, as verse is, grouped where a sentence runs through."""
    widest, start = max(columns(line[:100]) for line in lines), 0
    for end, (above, below) in enumerate(itertools.pairwise([*lines, ""]), 1):
        if not below or _ends_before(above, below) or _is_short(above, below, widest):
            yield from filter(all, [tuple(lines[start:end])])
            start = end


def _ends_before(above: str, below: str) -> bool:
    return not above or (bool(_ENDS_SENTENCE.match(above)) and not below.lstrip()[:1].islower())


def _is_short(above: str, below: str, widest: int) -> bool:
    return "\n\n" in ShortLines(widest).feed(f"{above}\n{below}", last=True)


def _stands_alone(above: str, line: str, below: str) -> bool:
    crowded = bool(above or below) and not below.lstrip()[:1].islower()
    return crowded and is_heading(line.strip()) and _ends_before(above, line)


class Hyphens:
    """Tells a word that a line's end broke from a compound, by how the rest of a text spells it."""

    def __init__(self, text: str) -> None:
        self._text = text

    def join(self, text: str) -> str:
        return _HYPHENATED.sub(self._whole, text) if "\n" in text else text

    @functools.cached_property
    def _spellings(self) -> set[str]:
        found = _WORD_OR_PAIR.finditer(_HYPHENATED.sub(" ", self._text).casefold())
        return {spelling for word in found for spelling in (word[1], word[1] + (word[2] or ""))}

    def _whole(self, broken: re.Match[str]) -> str:
        (first, hyphen, rest), (start, end) = broken.groups(), broken.span()
        left, right, text = first.casefold(), rest.casefold(), broken.string
        if hyphen == "\xad":
            return first + rest
        beside = text[start - 1 : start], text[end : end + 1]
        if rest[0].isupper() or "-" in beside or f"{left}-{right}" in self._spellings:
            return f"{first}-{rest}"
        if left + right in self._spellings:
            return first + rest
        if right in _CONJUNCTIONS:
            return f"{first}- {rest}"
        both_words = all(len(half) > 3 and half in self._spellings for half in (left, right))
        usual = _FIRST_HALF.fullmatch(left) or _SECOND_HALF.fullmatch(right)
        return f"{first}-{rest}" if both_words or usual else first + rest
