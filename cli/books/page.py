"""Reads a page of HTML into blocks of text, as a browser would lay them out."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from talkport.cli.books.book import Block, Kind, Omissions
from talkport.cli.books.formulas import DOWN, LEVEL, UP, levelled, math_text
from talkport.cli.books.markup import Target
from talkport.cli.books.roles import BLOCKS, PAGE_MARK, Role, Styles
from talkport.cli.books.wrapping import Hyphens, runs_of_lines
from talkport.runtime.text.cleaning import clean

_LINE, _CELL = "\ufdd3", "\ufdd4"  # in a block's text
_WITHOUT_MARKS = str.maketrans(dict.fromkeys([_LINE, _CELL, UP, DOWN, LEVEL], " "))
_LEVELS = {f"h{level}": level for level in range(1, 7)}
_SECTIONS = "notes", "licence", "contents"  # which a table of contents may list
_TYPED_NUMBER = re.compile(r"\(?(?:\d{1,3}|[a-z]|[ivx]+)[.)]\s")  # where a style hides the list's
_LONGEST_MARK, _LONGEST_FORMULA = 30, 2000  # characters


class _Break(NamedTuple):
    level: int  # of the block that starts here


class _Anchor(NamedTuple):
    id: str


class _Initial(NamedTuple):
    letter: str


class _Number(NamedTuple):
    text: str  # of a list's item, which opens its first block


class _Formula(str):
    """All of one MathML element."""


_Piece = str | _Break | _Anchor | _Initial | _Number


class _Open(NamedTuple):
    role: Role
    start: int  # among the pieces
    links: int  # that were opened before it
    left_out_as: Kind | None


@dataclass
class Page:
    blocks: list[Block] = field(default_factory=list)
    # By each id: the first block from there on, or None in a section that is left out.
    places: dict[str, int | None] = field(default_factory=dict)
    title: str = ""
    author: str = ""
    lost_a_section: bool = False


def read_page(
    markup: str, omissions: Omissions, styles: Styles | None = None, *, drawing: bool = False
) -> Page:
    """`styles` are those of linked style sheets. A `drawing` is a page of SVG."""
    reader = _Reader(omissions, styles.copy() if styles else Styles(), drawing)
    reader.parse(markup)
    page, pieces = reader.page, reader.pieces
    for place, piece in enumerate(pieces):
        if isinstance(piece, _Initial):
            _write_initial(pieces, place, piece.letter, omissions)
    hyphens, texts, level, number = Hyphens(_text(pieces)), list[str](), 0, ""
    for piece in *pieces, _Break(0):
        if isinstance(piece, str):
            texts.append(piece)
        elif isinstance(piece, _Anchor):
            page.places.setdefault(piece.id, len(page.blocks))
        elif isinstance(piece, _Number):
            number = piece.text and number + piece.text
        elif isinstance(piece, _Break):
            if text := "".join(texts).strip():
                text = PAGE_MARK.sub(lambda mark: omissions.take("page number", mark[0]), text)
                text = hyphens.join(levelled(text, omissions))
                page.blocks += _blocks(text if _TYPED_NUMBER.match(text) else number + text, level)
                number = ""
            texts, level = [], piece.level
    return page


class _Reader(Target):
    """Keeps the page as a flat list, whose end an element may rewrite when it closes."""

    def __init__(self, omissions: Omissions, styles: Styles, drawing: bool) -> None:
        self.page, self.pieces = Page(), list[_Piece]()
        self._omissions, self._styles, self._drawing = omissions, styles, drawing
        self._open, self._links, self._formulas, self._leaving_out = list[_Open](), 0, 0, False

    def data(self, text: str) -> None:
        self.pieces.append(text)

    def comment(self, text: str) -> None:
        self._omissions.take("markup", "" if text.startswith("?xml") else text)

    def opened(self, name: str, attributes: Mapping[str, str]) -> None:
        role = Role(name, attributes)
        kind = None if self._leaving_out or (self._drawing and name == "svg") else role.left_out_as
        kind = None if kind in self._omissions.keep else kind
        self.pieces += [_Break(_LEVELS.get(name, 0))] if name in BLOCKS else []
        self.pieces += " " * role.is_apart(self._styles)
        is_item = name == "li" and not kind
        number = self._open[-1].role.number(role, self._styles) if is_item else ""
        self._open.append(_Open(role, len(self.pieces), self._links, kind))
        self.pieces.append("")  # room for UP or DOWN
        self._leaving_out |= bool(kind)
        self._links += role.is_link
        self._formulas += name == "math"
        self.pieces += [_Anchor(attributes[key]) for key in ("id", "name") if key in attributes]
        if name in ("br", "td", "th"):
            self.pieces.append(_LINE if name == "br" else _CELL)
        elif number:
            self.pieces.append(_Number(number))
        elif name == "img" and role.initial:
            self.pieces.append(_Initial(role.initial))
        elif name == "img" and (alt := self._omissions.take("pictures", attributes.get("alt", ""))):
            self.pieces.append(f" {alt} ")
        elif name == "meta" and attributes.get("name", "").lower() == "author":
            self.page.author = self.page.author or attributes.get("content", "")

    def closed(self) -> None:
        role, start, _, kind = element = self._open.pop()
        if kind:
            self._leave_out(element, kind)
            self._leaving_out = False
        elif self._leaving_out:
            pass
        elif self._formulas:
            self._write_formula(role, start)
        elif role.attributes or role.name in ("sup", "sub"):
            self._judge(element)
        self._formulas -= role.name == "math"
        self.pieces += [_Break(0)] if role.name in BLOCKS else " " * role.is_apart(self._styles)
        self.pieces += [_Number("")] if role.name == "li" else []

    def _judge(self, element: _Open) -> None:
        """What may be a mark is one only if it holds no more than a mark would."""
        role, start, links, _ = element
        raised, text = role.is_raised(self._styles), self._short_text(start, _LONGEST_MARK)
        around = [outer.start for outer in self._open[-2:] if raised and outer.role.is_link]
        linked = self._links > links or text in (self._short_text(s, _LONGEST_MARK) for s in around)
        if text and role.is_page_number(text):
            self._leave_out(element, "page number")
        elif text and ((raised and linked) or role.is_note_mark(text, self._before(start))):
            self._leave_out(element, "note mark")
        elif (raised or role.name == "sub") and self.pieces[start + 1 : start + 2] != [UP]:
            self.pieces[start] = UP if raised else DOWN
            self.pieces.append(LEVEL)

    def _leave_out(self, element: _Open, kind: Kind) -> None:
        inside = self.pieces[element.start :]
        text = _text(piece.letter if isinstance(piece, _Initial) else piece for piece in inside)
        anchors = [piece for piece in inside if isinstance(piece, _Anchor)]
        self._omissions.take(kind, text)
        if element.role.name == "title":
            self.page.title = self.page.title or clean(text)
        elif element.role.name == "style":
            self._styles.add(text)
        elif kind in _SECTIONS:
            self.page.places |= dict.fromkeys(anchor.id for anchor in anchors)
            self.page.lost_a_section, anchors = True, []
        # It may have held the only space between two words.
        gap = kind != "ruby" and (text[:1].isspace() or text[-1:].isspace())
        self.pieces[element.start :] = *anchors, " " * gap

    def _write_formula(self, role: Role, start: int) -> None:
        if (text := self._short_text(start, _LONGEST_FORMULA)) is None:
            self.pieces.append(" ")
            return
        inside = self.pieces[start:]
        children: list[str] = [piece.strip() for piece in inside if isinstance(piece, _Formula)]
        if any(type(piece) is str and piece.strip() for piece in inside):
            children = [text]
        text = math_text(role.name, role.attributes, children)
        apart = role.name != "math" or self._before(start).isalnum()
        self.pieces[start:] = [_Formula(" " * apart + text)]

    def _short_text(self, start: int, most: int) -> str | None:
        """From this piece on. None if there is more, or more than one block."""
        if len(self.pieces) - start > most:
            return None
        inside = self.pieces[start:]
        if any(isinstance(p, _Break) or len(p) > 100 * most for p in inside):
            return None
        return text if len(text := " ".join(_text(inside).split())) <= most else None

    def _before(self, start: int) -> str:
        return _text(self.pieces[max(start - 6, 0) : start])[-1:]


def _text(pieces: Iterable[_Piece]) -> str:
    texts = (p if isinstance(p, str) else " " * isinstance(p, _Break) for p in pieces)
    return "".join(texts).translate(_WITHOUT_MARKS)


def _write_initial(pieces: list[_Piece], place: int, letter: str, omissions: Omissions) -> None:
    """A letter that is a picture opens the next text, unless that has its first letter too."""
    pieces[place], apart = letter, False
    for later, piece in enumerate(pieces[place + 1 : place + _LONGEST_MARK], place + 1):
        apart |= isinstance(piece, _Break)
        if isinstance(piece, str) and (words := piece.lstrip()):
            repeated = letter[-1].isupper() and (words if apart else piece).startswith(letter)
            if repeated or (apart and words[:2].istitle()):
                pieces[place] = omissions.take("pictures", letter)
            elif apart:
                pieces[place], pieces[later] = "", letter + words
            return


def _blocks(text: str, level: int) -> list[Block]:
    """A line break ends a block, unless the sentence goes on after it."""
    rows = text.replace(_LINE, " " if level else _LINE).split(_LINE)
    lines = [clean(_with_commas(row)).replace("\n", " ") for row in rows]
    if len(lines) == 1:
        return [Block(line, level) for line in lines if line]
    runs = runs_of_lines(lines)
    return [Block(clean("\n".join(run)), level, run if run[1:] else ()) for run in runs]


def _with_commas(row: str) -> str:
    cells = [cell for cell in map(str.strip, row.split(_CELL)) if cell]
    return " ".join([cell.removesuffix(",") + "," for cell in cells[:-1]] + cells[-1:])
