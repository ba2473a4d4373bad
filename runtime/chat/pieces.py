"""A reply's text with the tokens that spell it, held back while it may be the start of a mark."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass


@dataclass(frozen=True)
class Piece:
    """Whole characters. It has no `tokens` if it was cut out of them."""

    text: str
    tokens: tuple[int, ...] = ()
    spoken: bool = False
    shown: bool = True


class HeldText:
    def __init__(self) -> None:
        self.text, self._pieces = "", list[Piece]()

    def add(self, pieces: Iterable[Piece]) -> None:
        for piece in pieces:
            self._pieces.append(piece)
            self.text += piece.text

    def find(self, marks: Collection[str]) -> tuple[int, str | None]:
        """Where the first mark to be completed starts, and which it is.

        Without one: where one might be starting, or else the text's end, and None.
        """
        text = self.text
        if found := [(at + len(mark), at, mark) for mark in marks if (at := text.find(mark)) >= 0]:
            return min(found)[1:]
        ends = range(max(len(text) - max(map(len, marks), default=0), 0), len(text))
        starts = (at for at in ends if any(mark.startswith(text[at:]) for mark in marks))
        return next(starts, len(text)), None

    def take(self, length: int, *, cut: bool = True) -> list[Piece]:
        """The first characters. Unless it may `cut`, a piece that reaches past them stays."""
        taken, pieces = [], self._pieces
        while pieces and len(pieces[0].text) <= length:
            length -= len(pieces[0].text)
            taken.append(pieces.pop(0))
        if cut and length:
            taken.append(Piece(pieces[0].text[:length]))
            pieces[0] = Piece(pieces[0].text[length:])
        self.text = self.text[sum(len(piece.text) for piece in taken) :]
        return taken
