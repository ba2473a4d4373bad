"""A list of words and phrases, and what to say in their place."""

import bisect
import re
import unicodedata
from collections.abc import Iterator, Mapping

import regex

from talkport.errors import InputError
from talkport.runtime.text.checks import check_text
from talkport.runtime.text.cleaning import clean

_LETTER = r"[^\W\u0e00-\u0eff\u3040-\u9fff]"  # Thai, Japanese and Chinese have no word ends
_EDGE = regex.compile(f"(?<!{_LETTER})|(?!{_LETTER})")  # whose letters include combining marks
_MOST_ENTRIES, _LONGEST_PHRASE, _LONGEST_SAYING = 10_000, 100, 500
# A sign with spaces around it comes first, as the phrase may have one too.
_SIGNS = re.compile(r"([^\t]*?)\s=>?\s(.*)"), re.compile(r"(.*?)(?:\t\s*=>?|=>?|\t)(.*)")
_REMARK = re.compile(r"\t|\s(?:#(?!\d)|//)")
_QUOTED = re.compile(r"[\"'`\u201c\u2018\u201e\xab](.+)[\"'`\u201d\u2019\u201c\xbb][,;]?")


class Pronunciations:
    """An entry in lower case is for any case. One with a capital must match exactly."""

    def __init__(self, sayings: Mapping[str, str]) -> None:
        """`sayings` are as `check_sayings` gives them."""
        self._sayings, self._sorted = sayings, sorted({phrase.lower() for phrase in sayings})

    def settled(self, text: str) -> int:
        """`text` ends in a whole word. Only what may begin a longer entry is held back."""
        return sum(len(written) for written, _ in self._read(text, more=True))

    def spell(self, text: str) -> str:
        return "".join(said for _, said in self._read(text, more=False))

    def _read(self, text: str, *, more: bool) -> Iterator[tuple[str, str]]:
        """Each stretch, as written and as said. It stops at one that `more` text could change."""
        edges, first = [edge.start() for edge in _EDGE.finditer(text)], 0
        while first + 1 < len(edges):
            end, said = first + 1, None
            for last in range(end, len(edges)):
                phrase = _key(text[edges[first] : edges[last]])
                if found := self._sayings.get(phrase) or self._sayings.get(phrase.lower()):
                    end, said = last, found
                if not self._begins_an_entry(phrase.lower()):
                    break
            else:
                if more:
                    return
            written, first = text[edges[first] : edges[end]], end
            yield written, said or written

    def _begins_an_entry(self, start: str) -> bool:
        after = bisect.bisect(self._sorted, start)
        return after < len(self._sorted) and self._sorted[after].startswith(start)


def check_sayings(given: object) -> dict[str, str]:
    """Cleaned, as the text will be."""
    if not isinstance(given, Mapping):
        raise InputError(
            f"pronounce is a {type(given).__name__}, but it must map words to what to say, "
            'such as {"Nguyen": "win"}.'
        )
    if len(given) > _MOST_ENTRIES:
        raise InputError(
            f"pronounce has {len(given):,} entries, but at most {_MOST_ENTRIES:,} are taken."
        )
    sayings: dict[str, str] = {}
    for phrase, saying in given.items():
        check_text(phrase, "phrase to pronounce", _LONGEST_PHRASE)
        check_text(saying, "pronunciation", _LONGEST_SAYING)
        _add(sayings, phrase, saying, f"pronounce's entry {phrase!r}")
    return sayings


def read_pronunciations(text: str, origin: str) -> dict[str, str]:
    """Lines of `word = what to say`. A tab does for the sign, as a spreadsheet copies it.

    Quotes around either side go, and so does a remark: a further column, or what follows a #.
    """
    sayings: dict[str, str] = {}
    for number, line in enumerate(map(str.strip, text.splitlines()), 1):
        if clean(line) and not line.startswith(("#", "//", "```")):
            sides = next(filter(None, (sign.match(line) for sign in _SIGNS)), None)
            phrase, saying = sides.groups() if sides else (line, "")
            saying = _REMARK.split(f" {saying.strip()}")[0]
            _add(sayings, _unquoted(phrase), _unquoted(saying), f"{origin}, line {number}")
    return sayings


def _unquoted(side: str) -> str:
    return quoted[1] if (quoted := _QUOTED.fullmatch(side.strip())) else side


def _add(sayings: dict[str, str], phrase: str, saying: str, place: str) -> None:
    phrase, saying = (" ".join(clean(side).split()) for side in (phrase, saying))
    if not (phrase and saying):
        raise InputError(f"{place} must be like: Nguyen = win")
    if sayings.setdefault(_key(phrase), saying) != saying:
        raise InputError(f"{place} gives {phrase!r} a second pronunciation.")


def _key(phrase: str) -> str:
    return unicodedata.normalize("NFC", phrase.replace("\u2019", "'"))
