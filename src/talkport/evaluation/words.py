"""What counts as a word, for timing and for scoring alike."""

import contextlib

import regex

from talkport.errors import InputError
from talkport.runtime.text.cleaning import TAG, clean
from talkport.runtime.text.markdown import MarkdownStripper
from talkport.runtime.text.markup import without_markup
from talkport.runtime.text.normalizing import normalizer

# Scripts without spaces, in which each character stands for a word.
UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}\u30fc\p{Thai}"
_OPENER = r"\p{Ps}\p{Pi}"
_WORD = regex.compile(
    rf"[{_OPENER}]*[{UNSPACED}][[\p{{M}}\p{{P}}]--[{_OPENER}]]*|[^\s{UNSPACED}]+", regex.V1
)
_SAYABLE = regex.compile(r"[\p{L}\p{N}\p{Sc}\p{Sm}&%@]")
_TAG = regex.compile(TAG)


def as_read(text: str, *, plain: bool) -> str:
    """Without what a reader does not see: reasoning, markup, and the wrapping of lines."""
    return clean(text if plain else MarkdownStripper().feed(without_markup(text), last=True))


def without_tags(text: str) -> str:
    """Spaces take the place of each [laugh] or <|speaker:1|>, so nothing else moves."""
    return _TAG.sub(lambda tag: " " * len(tag[0]), text)


def find_words(text: str) -> list[regex.Match[str]]:
    """Each has the punctuation that touches it."""
    return [word for word in _WORD.finditer(without_tags(text)) if _SAYABLE.search(word[0])]


def spell_numbers(text: str, language: str | None) -> str:
    """In a language that has no speller, they stay as they are."""
    with contextlib.suppress(InputError):
        return normalizer(language).spell(text)
    return text
