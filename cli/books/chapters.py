"""Finds a book's chapters by its headings, and the book itself within its licence."""

import collections
import unicodedata
from collections.abc import Iterable

import regex

from talkport.cli.books.book import Block, Book, Chapter, Omissions
from talkport.runtime.text.marks import PAUSE_MARK

_CHAPTER = "chapter|kapitel|chapitre|cap[ií]tulo|capitolo|глава"
_ORDINAL = r"\d+[.º°]?|[\w-]+(?:tes|ième|[dmnrtv]o|ая|ья)|premier|primer|tercer"
_ALONE = "pr[oó]log(?:ue|o)?|ep[ií]log(?:ue|o)?|épilogue|пролог|эпилог|프롤로그|에필로그"
_TITLE = r"(?:[.:]|(?: ?[.:] | ?[-\u2013\u2014] ?).{1,60}| \p{Lu}[^.!?]{0,60})?"
_COUNTED = r"第 ?(?:\P{Numeric_Type=None}|[两〇]){1,9} ?"
_HEADING = regex.compile(
    rf"(?i:(?:{_CHAPTER}) [\w-]+|(?:{_ORDINAL}) (?:{_CHAPTER})|{_ALONE}){_TITLE}"
    # Only 章 is sure without a gap after it: 第一回合 is a first round, and 第二节课 a lesson.
    rf"|(?:{_COUNTED}[章回卷巻部篇幕节節话話]|[序終终]章|楔子|尾声|プロローグ|エピローグ"
    r"|제 ?\d+ ?[장화부])(?:[\s:.\uff1a\u3001-][^\u3002.]{0,40})?"
    rf"|{_COUNTED}章[^\p{{Terminal_Punctuation}}]{{1,20}}"
)
_GUTENBERG = regex.compile(
    r"(?i)(\*{3} ?(?:START|END) OF TH(?:E|IS) PROJECT GUTENBERG E-?(?:BOOK|TEXT)[^*]{0,300}\*{3}"
    r"|End of (?:the |this )?Project Gutenberg(?:['\u2019]s| E-?book| E-?text)"
    r"[^*]{0,300}(?:\Z|(?=\*{3})))"
)


def is_heading(line: str) -> bool:
    """Such as "Chapter 3", in any of the models' languages."""
    return bool(len(line) < 200 and _HEADING.fullmatch(unicodedata.normalize("NFC", line)))


def by_headings(blocks: list[Block]) -> Book:
    """Chapters start at the highest level of heading that comes more than once."""
    levels = collections.Counter(block.level for block in blocks if block.level)
    top = min((level for level, count in levels.items() if count > 1), default=0)
    chapters: list[Chapter] = []
    for block in blocks:
        # A title or a part's heading, with no text of its own, opens the next chapter.
        if not chapters or (0 < block.level <= top and not chapters[-1].blocks[-1].level):
            chapters.append(Chapter("", []))
        if block.level and (not chapters[-1].title or block.level <= top):
            chapters[-1].title = block.text
        chapters[-1].blocks.append(block)
    titled = blocks and levels[blocks[0].level] == 1
    return Book(with_words(chapters), blocks[0].text if titled else "")


def with_words(chapters: Iterable[Chapter]) -> list[Chapter]:
    """One that says nothing joins a neighbour, so that those that are heard count from 1."""
    spoken, waiting = list[Chapter](), list[Block]()
    for chapter in chapters:
        waiting += chapter.blocks
        if any(any(map(str.isalnum, PAUSE_MARK.sub("", b.text))) for b in chapter.blocks):
            spoken.append(Chapter(chapter.title, waiting))
            waiting = []
    spoken = spoken or [Chapter("", [])]
    spoken[-1].blocks += waiting
    return spoken


def without_licence(blocks: list[Block], omissions: Omissions) -> list[Block]:
    """Block for block, with only the text between Project Gutenberg's START and END lines."""
    parted = [_GUTENBERG.split(block.text) for block in blocks]
    marks = [mark for pieces in parted for mark in pieces[1::2] if mark[0] == "*"]
    if not marks or "licence" in omissions.keep:
        return blocks
    inside, trimmed = not _starts(marks[0]), []
    for block, pieces in zip(blocks, parted, strict=True):
        kept = []
        for place, piece in enumerate(pieces):
            inside = _starts(piece) if place % 2 else inside
            kept.append(piece if inside and not place % 2 else omissions.take("licence", piece))
        text = "".join(kept)
        trimmed.append(block if text == block.text else Block(text.strip(), block.level))
    return trimmed


def _starts(mark: str) -> bool:
    return mark.lstrip("* ").upper().startswith("START")
