"""Where a paragraph may be cut, and how long a pause belongs there.

Each gap between two words is judged by the text before it and the one word after it. So nothing
that arrives later can move a boundary.
"""

import functools
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

import regex
import sentencex

from talkport.runtime.text.cleaning import TAG

# Seconds of silence after a segment, by what it ends at.
PARAGRAPH, SENTENCE, CLAUSE, WORD = 0.7, 0.35, 0.15, 0.0

_FOOTNOTE = r"\[[0-9]{1,3}\]"
_WORD = regex.compile(rf"{TAG}|[\p{{L}}\p{{N}}][\p{{L}}\p{{N}}\p{{M}}]*")
_UNSPACED = regex.compile(r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Line_Break=SA}\u30fc]\p{M}*")
_ENDS_UNSPACED = regex.compile(_UNSPACED.pattern, regex.REVERSE)
_STOP = r"\p{Sentence_Terminal}\u2026"
_BREAK = r"\p{Terminal_Punctuation}\u2026"  # stops, commas and colons
_DASH, _OPENER = "\u2013\u2014", r"\p{Ps}\p{Pi}\xa1\xbf"
# The marks of a gap that go with the word before it. French sets them off by spaces.
_SPACED_END = regex.compile(rf"\S*(?: [^\s{_OPENER}{_DASH}-]+)*(?= \P{{M}}| \Z)")
_UNSPACED_END = regex.compile(rf"\S*[{_BREAK}{_DASH}][^\s{_OPENER}]*")
_CLAUSE_MARK = regex.compile(rf"[{_BREAK}{_DASH})]")
_LAST_STOP = regex.compile(  # matched backwards
    rf"(?r)(?P<words>(?:\S+ )?\S*)(?P<stop>(?: ?[{_STOP}])++)"
    rf"(?P<closers>(?:{_FOOTNOTE}|[^\p{{L}}\p{{N}}{_BREAK}])*)"
)
_ENCLOSING = regex.compile(r"(?!(?<=\w)['\u2019]\w)[\p{Ps}\p{Pe}\p{Quotation_Mark}]")
_INITIAL_OR_ITEM = regex.compile(r"(?:(?<!\S)\p{Cased_Letter}|(?:\A|[.!?:] )[0-9]{1,2})\Z")
_THOUSANDS = regex.compile(r"(?<=[0-9]) [0-9]{3}(?![0-9])")
# German writes "the 3rd" as "der 3.", and the noun after it with a capital.
_ORDINAL = regex.compile(
    r"(?i)\b(?:am|im|vom|zum|zur|beim|ins|ab|bis|zu|und|d(?:er|ie|as|en|em|es)"
    r"|(?:[dkms]?ein|ihr|unser|jed|dies)(?:e[mnrs]?)?) [0-9]{1,3}\Z"
)
# Japanese and Korean go on with these after a quoted sentence.
_QUOTING = "\u3068", "\u3063", "\ud558\uace0", "\ud558\uba70", "\ub77c\uace0", "\ub77c\uba70"
_WHOLE = regex.compile(rf"{TAG}|(?:[.,\uff0e\u70b9]?[\p{{N}}\P{{Numeric_Type=None}}]){{2,30}}")
# sentencex ends a sentence at any full stop before a word such as "The", but not before a name.
_ANY_NAME = "Quill"
# Whose abbreviations count when no language is given. Italian's include "it", "is" and "on".
_ANY_LANGUAGE = "en", "de", "es", "fr", "pt", "ru"
_CONTEXT = 80  # characters before a gap
# A gap is in a short span if that was opened a little before it. These are matched backwards.
_IN_SPAN = regex.compile(
    r"(?r)(?:\[\p{L}[^\[\]]{0,200}|<\|phoneme_start\|>(?:(?!<\|phoneme_end).){0,200})"
)
_QUOTES = "\u201c\u201d\u201e\xab\xbb\u300c\u300d"
_IN_QUOTE = regex.compile(  # German closes with English's opener, and opens with French's closer
    r"(?r)(?:[\u201e\u300c]|(?<![\p{Latin}\p{Cyrillic}\p{N}.!?,\u2026])[\u201c\xab]|\xbb(?=\p{L}))"
    rf"[^{_QUOTES}]{{0,60}}"
)
_AFTER_STRAIGHT_QUOTE = regex.compile(r'(?r)"[^"]{0,60}')
# A quoted question or cry, and then a word with a capital or of a script that has none.
_ATTRIBUTION = regex.compile(
    r"(?<=[?!\uff1f\uff01]\p{Quotation_Mark}{1,2}) ?(?:(\p{Lu}\p{Ll}*)|\p{Lo})"
)
_CLOSING_TAG = regex.compile(r"\[\w+ end\]|</|<SE_e>|<\|phoneme_end")
_ENDS_OPENING_TAG = regex.compile(r"(?r)\[\w+ start\]|<SE(?:_[se])?>")


class Boundary(NamedTuple):
    place: int
    pause: float


def word_ends(text: str) -> list[int]:
    return [word.end() for word in _WORD.finditer(text)]


def boundaries(
    text: str, language: str | None, start: int = 0, *, quoted: bool = False
) -> Iterator[Boundary]:
    """In order, from `start`. The marks after the last word of `text` are not judged.

    If it is `quoted`, a straight quotation mark before `text` is still open.
    """
    words = _WORD.finditer(text)
    left = next(words, None)
    for right in words:
        assert left
        if left.end() >= start and (found := _judge(text, left, right, language, quoted)):
            yield found
        left = right


def keeping_spans(
    text: str, found: Iterable[Boundary], language: str | None, *, quoted: bool
) -> Iterator[Boundary]:
    """Without those inside a tag or its span.

    A sentence is only a clause in a short quotation, or before what may say who spoke it.
    """
    for place, pause in found:
        following = place + (text[place] == " ")
        if _IN_SPAN.match(text, 0, place) or _ENDS_OPENING_TAG.match(text, 0, place):
            continue
        if _CLOSING_TAG.match(text, following):
            continue
        if pause == SENTENCE:
            odd = (text.count('"', 0, place) + quoted) % 2
            if (
                _IN_QUOTE.match(text, 0, place)
                or (odd and _AFTER_STRAIGHT_QUOTE.match(text, 0, place))
                or _may_be_attributed(text, place, language)
            ):
                pause = CLAUSE
        yield Boundary(place, pause)


def ends_sentence(text: str, language: str | None, following: str = _ANY_NAME) -> bool:
    """Whether one ends with `text`, if the word `following` comes next."""
    if not (last := _LAST_STOP.match(text, max(len(text) - _CONTEXT, 0))):
        return False
    words, stop, closers = last.groups()
    if following[0].islower() or (closers and following.startswith(_QUOTING)):
        return False
    if stop != ".":
        trails_off = not stop.strip(". \u2026")
        return not trails_off or (following[0].isupper() and following != "I")
    if _INITIAL_OR_ITEM.search(words) or (language in ("de", None) and _ORDINAL.search(words)):
        return False
    sentence = _ENCLOSING.sub(" ", words).rstrip() + stop
    following = following if following[0].isupper() else _ANY_NAME

    def says(code: str, word: str) -> bool:
        return str(sentencex.segment(code, f"{sentence} {word}")[-1]).strip() == word

    if language in ("en", None) and not says("en", _ANY_NAME):
        return says("en", following)
    return all(says(code, following) for code in ({language, "en"} if language else _ANY_LANGUAGE))


def last_resorts(text: str) -> Iterator[list[int]]:
    """For a run with no boundary: between its words, then beside its marks, then anywhere."""
    inside = {n for whole in _WHOLE.finditer(text) for n in range(*whole.span())[1:]}
    anywhere = [character.end() for character in regex.finditer(r"\X", text)]
    characters = [n for n in anywhere if n not in inside]  # a tag or a number
    if _UNSPACED.search(text):
        place, phrases = 0, _phrase_finder(text)(text)
        places = {place := place + len(phrase) for phrase in phrases}
        yield [n for n in characters if n in places and _UNSPACED.match(text, n)]
    marks = regex.finditer(r" |(?<!\p{N})\p{P}(?=[\p{L}\p{N}])", text)
    yield sorted({mark.end() - (mark[0] == " ") for mark in marks}.intersection(characters))
    yield characters
    yield anywhere


def _may_be_attributed(text: str, place: int, language: str | None) -> bool:
    """As in `"Is it late?" Nora asked.` Europe's other languages put the verb first."""
    if not (found := _ATTRIBUTION.match(text, place)):
        return False
    if (word := found[1]) in (None, "I"):
        return True
    return language in ("en", None) and not ends_sentence("Dr.", "en", word)  # as before "The"


def _judge(
    text: str, left: regex.Match[str], right: regex.Match[str], language: str | None, quoted: bool
) -> Boundary | None:
    gap = text[left.end() : right.start()]
    if " " in gap:
        marks = None if _THOUSANDS.match(text, left.end()) else _SPACED_END.match(gap)
    else:
        marks = _UNSPACED_END.match(gap) if _parts_words(left[0], gap, right[0]) else None
    if not marks:
        return None
    place = left.end() + marks.end()
    if " " not in gap and text[place - 1] == '"' and (text.count('"', 0, place) + quoted) % 2:
        place -= 1  # with no spaces, only the count shows that this mark opens
    if gap == " ":
        return Boundary(place, WORD)
    if ends_sentence(text[:place], language, right[0]):
        return Boundary(place, SENTENCE)
    if gap == ". " and not ends_sentence(text[:place], language):  # an abbreviation's
        return Boundary(place, WORD)
    return Boundary(place, CLAUSE if _CLAUSE_MARK.search(gap) else WORD)


def _parts_words(left: str, gap: str, right: str) -> bool:
    """As opposed to the marks inside 3.14 and example.com."""
    wide = "\u3001\u3002\uff01\uff1b\uff1f" + "\uff0c\uff1a" * (not (left[-1] + right[0]).isdigit())
    unspaced = _UNSPACED.match(right) or _ENDS_UNSPACED.match(left)
    return bool(unspaced) or any(mark in gap for mark in wide) or not right[0].isalnum()  # a tag


def _phrase_finder(text: str) -> Callable[[str], list[str]]:
    kana, thai = (regex.search(rf"\p{{{script}}}", text) for script in ("Hiragana", "Thai"))
    return _load_phrases("japanese" if kana else "thai" if thai else "simplified_chinese")


@functools.cache
def _load_phrases(language: str) -> Callable[[str], list[str]]:
    import budoux

    parser: budoux.Parser = getattr(budoux, f"load_default_{language}_parser")()
    return parser.parse
