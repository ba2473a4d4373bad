"""Sorts a reply's tokens, as they come, into text to speak, text only to show, and tool calls.

Tags and stop texts are found by their spelling, so it makes no difference how the tokens fall.
Reasoning is shown. So is a call that is malformed, cut off, or to a function that was not offered.
"""

import codecs
import re
from collections.abc import Callable, Collection
from dataclasses import dataclass, replace

from talkport.runtime.chat.pieces import HeldText, Piece
from talkport.runtime.chat.tools import ToolCall, parse_call
from talkport.runtime.spacing import space_after

TAGS = THINK, THINK_END, CALL, CALL_END = "<think>", "</think>", "<tool_call>", "</tool_call>"

# An argument may spell the closing tag, so strings are passed over. None spans two lines.
_UP_TO_CALL_END = re.compile(rf'(?:"(?:[^"\\\n]|\\.?)*+"?+|[^"])*?{CALL_END}')
_REMEMBERED = 16  # characters of what was said


@dataclass(frozen=True)
class ReplyRules:
    stops: Collection[str] = ()
    functions: Collection[str] = ()
    parallel_calls: bool = True  # or the first call ends the reply
    opening: str = ""  # of a block, which the prompt has already written


class ReplyParser:
    """For one reply, on one thread. Once it has `ended`, it takes nothing more."""

    def __init__(self, spell: Callable[[int], bytes], rules: ReplyRules) -> None:
        self._spell, self._rules, self.ended = spell, rules, False
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self._unfinished = Piece("")  # tokens that end within a character
        self._before_stops, self._held = HeldText(), HeldText()
        self._held.add([Piece(rules.opening)] if rules.opening else [])
        self._inside: str | None = None  # the tag that is open
        self._gap: list[Piece] = []  # white space beside a tag, which waits for more text
        self._tagged = self._called = False  # so far
        self._said = ""  # the end of it
        self._between: Piece | None = None  # a space, if words must be kept apart by it
        self._sorted: list[Piece | ToolCall] = []

    def add(self, token: int) -> list[Piece | ToolCall]:
        if self.ended:
            return []
        text = self._unfinished.text + self._decoder.decode(self._spell(token))
        self._unfinished = Piece(text, (*self._unfinished.tokens, token))
        return [] if self._decoder.getstate()[0] else self._sort()

    def end(self, *, whole: bool) -> list[Piece | ToolCall]:
        """What was held back. A `whole` reply is one that was not cut short."""
        if self.ended:
            return []
        self.ended, rest = True, self._decoder.decode(b"", final=True)
        self._unfinished = replace(self._unfinished, text=self._unfinished.text + rest)
        return self._sort(whole=whole)

    def _sort(self, *, whole: bool = True) -> list[Piece | ToolCall]:
        self._pass_stops()
        while self._read_call(whole) if self._inside == CALL else self._read_text():
            pass
        if self.ended and not self._called:
            self._give([])
        given, self._sorted = self._sorted, []
        return given

    def _pass_stops(self) -> None:
        waiting, piece, self._unfinished = self._before_stops, self._unfinished, Piece("")
        waiting.add([piece] if piece.tokens else [])
        start, stop = waiting.find(self._rules.stops)
        length = len(waiting.text) if self.ended and not stop else start
        self.ended |= stop is not None
        self._held.add(waiting.take(length, cut=self.ended))

    def _read_text(self) -> bool:
        """Up to the next tag. True if there was one."""
        held = self._held
        if self._inside == THINK:
            start, tag = held.find([THINK_END])
            if tag or self.ended:
                self._inside = None
                self._give(held.take(start + len(tag) if tag else len(held.text)))
            else:
                self._give(held.take(start, cut=False))
            return tag is not None
        if self._tagged and not self._said:
            self._gap += held.take(len(held.text) - len(held.text.lstrip()))
        start, tag = held.find(TAGS)
        words = len(held.text[:start].rstrip())
        if not (tag or self.ended):
            self._say(held.take(words, cut=False))
            return False
        if words and start == len(held.text) and not self._called:
            words = start  # so that its last token stays whole
        self._say(held.take(words))
        self._gap += held.take(start - words)
        self._tagged, self._inside = True, tag if tag in (THINK, CALL) else None
        self._between = self._between or Piece(" ", spoken=True, shown=False)
        if held.text and not self._inside:  # a closing tag alone, or a tag that was cut off
            self._give(held.take(len(tag or held.text)))
        return tag is not None

    def _read_call(self, whole: bool) -> bool:
        """True once it is over. A call that ends a whole reply needs no closing tag."""
        text = self._held.text
        closed = _UP_TO_CALL_END.match(text) if CALL_END in text else None
        if not (closed or self.ended):
            return False
        text = closed[0] if closed else text
        pieces, self._inside = self._held.take(len(text)), None
        written = text.removeprefix(CALL).removesuffix(CALL_END)
        if not ((closed or whole) and (call := parse_call(written, self._rules.functions))):
            self._give(pieces)
            return True
        self._sorted.append(call)
        self._called, self._between = True, Piece(" ", spoken=True)
        self.ended |= not self._rules.parallel_calls
        return self._rules.parallel_calls

    def _say(self, pieces: list[Piece]) -> None:
        if text := "".join(piece.text for piece in pieces):
            self._give([])
            touching = not (self._said[-1:].isspace() or text[0].isspace() or text[0] in ",.;:!?")
            if self._between and touching and space_after(self._said):
                self._sorted.append(self._between)
            self._said, self._between = (self._said + text)[-_REMEMBERED:], None
        self._sorted += [replace(piece, spoken=True) for piece in pieces]

    def _give(self, pieces: list[Piece]) -> None:
        """After the gap, which keeps the spoken words on its two sides apart."""
        self._sorted += [replace(space, spoken=bool(self._said)) for space in self._gap] + pieces
        self._said += "".join(space.text for space in self._gap) if self._said else ""
        self._gap = []
