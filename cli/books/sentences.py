"""Turns a book into the sentences to speak, each with the pause before it."""

import unicodedata
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

import regex

from talkport import InputError
from talkport.cli.books.book import Block, Book
from talkport.runtime.options import SpeechOptions
from talkport.runtime.text.boundaries import PARAGRAPH, SENTENCE
from talkport.runtime.text.marks import PAUSE_MARK, mark_seconds
from talkport.runtime.text.segments import Segmenter, TextSegment

_CHAPTER, _BEFORE_HEADING, _AFTER_HEADING = 2.0, 1.5, 1.0  # seconds of silence
_LONGEST_SENTENCE = 400  # characters
_LISTED = 5  # sentences, in an error
_UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Line_Break=SA}"  # each counts as a word
_WORD = regex.compile(rf"[{_UNSPACED}]|[^\W{_UNSPACED}]+")

Split = Callable[[Iterable[str]], Iterator[list[tuple[str, float]]]]  # as `Stream.split`


@dataclass(frozen=True)
class Sentence:
    text: str  # as it is written
    segments: tuple[str, ...]  # as the model is given it; several only if it is too long for one
    pauses: tuple[float, ...]  # seconds of silence before each of them
    chapter: int


def list_sentences(
    book: Book, split: Split, options: SpeechOptions, as_first: bool
) -> tuple[list[Sentence], float]:
    """Also the seconds of silence after the last. All of the text is checked."""
    parts = list(_parts(book, options, as_first))
    splits = split(part.text for _, part, _ in parts if part.text)
    sentences: list[Sentence] = []
    usual = asked = 0.0  # since the last segment, by the layout and by marks
    for chapter, part, marked in parts:
        asked += marked
        if not part.text:
            usual = max(usual, part.pause or 0) if sentences else 0
        elif cut := next(splits):
            segments, after = zip(*cut, strict=True)
            sentences.append(Sentence(part.text, segments, (asked or usual, *after[:-1]), chapter))
            usual, asked = SENTENCE if part.pause == PARAGRAPH else part.pause or 0, 0
    return sentences, asked


def _parts(
    book: Book, options: SpeechOptions, as_first: bool
) -> Iterator[tuple[int, TextSegment, float]]:
    """Each chapter's sentences and, with no text, its usual pauses and the seconds of its marks."""
    for number, chapter in enumerate(book.chapters):
        yield number, TextSegment("", _CHAPTER), 0
        for block in _by_lines(chapter.blocks) if as_first else chapter.blocks:
            yield number, TextSegment("", _BEFORE_HEADING if block.level else PARAGRAPH), 0
            pieces = PAUSE_MARK.split(block.text) if options.pauses else [block.text]
            for place, text in enumerate(pieces):
                if place % 2:  # a mark does not follow the speed
                    yield number, TextSegment(""), mark_seconds(text) * options.speed
                    continue
                segmenter = Segmenter(
                    options.language or "auto",
                    _length,
                    streamed=False,
                    by_sentence=True,
                    as_first=as_first,
                )
                segmenter.feed(text.strip(), last=True)
                while sentence := segmenter.next(eager=False):
                    yield number, sentence, 0
            yield number, TextSegment("", _AFTER_HEADING if block.level else PARAGRAPH), 0


def _by_lines(blocks: list[Block]) -> Iterator[Block]:
    """Projects of version 1 have a cut at each line break."""
    return (Block(line, block.level) for block in blocks for line in block.lines or [block.text])


def find_sentence(sentences: list[Sentence], name: str) -> Sentence:
    """By its number in the subtitles, or by some of its words."""
    if name.strip().isdecimal():
        if not 1 <= int(name[:20]) <= len(sentences):
            raise InputError(f"There is no sentence {name}. They go from 1 to {len(sentences)}.")
        return sentences[int(name) - 1]
    wanted = _words(name)
    found = {
        n: s for n, s in enumerate(sentences, 1) if wanted.strip() and wanted in _words(s.text)
    }
    found = {n: s for n, s in found.items() if wanted == _words(s.text)} or found
    if not found:
        raise InputError(f"No sentence has the words {name!r}. Give some as they are written.")
    if len({sentence.segments for sentence in found.values()}) > 1:
        listed = "; ".join(f"{n}: {s.text[:50]}" for n, s in list(found.items())[:_LISTED])
        raise InputError(
            f"{len(found)} sentences have the words {name!r}. Give more, or a number. {listed}"
        )
    return next(iter(found.values()))


def without_pauses(text: str) -> str:
    return " ".join(PAUSE_MARK.sub(" ", text).split())


def _words(text: str) -> str:
    """With a space on both sides of each, so that only whole ones match."""
    return f" {' '.join(_WORD.findall(unicodedata.normalize('NFC', text).casefold()))} "


def _length(text: str) -> float:
    return len(text) / _LONGEST_SENTENCE
