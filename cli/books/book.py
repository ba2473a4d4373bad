"""A book as its readers give it: chapters of blocks, and all that was left out of them."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal, NamedTuple, get_args

from talkport.errors import InputError

Keepable = Literal[
    "notes", "licence", "contents", "non-linear", "deleted", "hidden", "pictures", "reasoning"
]
Kind = Keepable | Literal["page number", "note mark", "ruby", "markup"]
KEEPABLE: tuple[Keepable, ...] = get_args(Keepable)


class Omissions:
    """Words leave a document only through `take`, so that the user can be shown them all."""

    def __init__(self, keep: Collection[str] = ()) -> None:
        self.keep = keep
        self.taken: list[tuple[Kind, str]] = []

    def take(self, kind: Kind, text: str) -> str:
        """What stays of `text`: nothing, unless its kind is kept."""
        if kind in self.keep:
            return text
        if text.strip():
            self.taken.append((kind, text))
        return ""


class Block(NamedTuple):
    """A paragraph, a list item, a table's row, or a heading."""

    text: str
    level: int = 0  # of a heading, from 1
    lines: tuple[str, ...] = ()  # if its text runs on over line breaks


@dataclass
class Chapter:
    title: str
    blocks: list[Block]


@dataclass
class Book:
    chapters: list[Chapter]
    title: str = ""
    author: str = ""
    cover: bytes = field(default=b"", repr=False)

    @property
    def text(self) -> str:
        return "\n\n".join(block.text for chapter in self.chapters for block in chapter.blocks)

    def title_of(self, index: int) -> str:
        return self.chapters[index].title or f"Chapter {index + 1}"

    def only(self, chosen: Sequence[tuple[int, int | None]]) -> "Book":
        """Of each first to last chapter, from 1. The others are emptied, so the numbers stay."""
        count = len(self.chapters)
        if (highest := max(last or first for first, last in chosen)) > count:
            raise InputError(
                f"There is no chapter {highest}. They go from 1 to {count}, as --dry-run shows."
            )
        numbers = {n for first, last in chosen for n in range(first, (last or count) + 1)}
        chapters = enumerate(self.chapters, 1)
        return replace(
            self, chapters=[c if n in numbers else Chapter(c.title, []) for n, c in chapters]
        )
