"""Cuts cleaned text into segments that a model can speak in one go, as the text arrives.

A segment ends with its paragraph, or with the first sentence that makes it long enough.
"""

import bisect
import collections
import math
import re
from collections.abc import Callable
from dataclasses import dataclass

import regex

from talkport.runtime.text.boundaries import (
    CLAUSE,
    PARAGRAPH,
    SENTENCE,
    WORD,
    Boundary,
    boundaries,
    ends_sentence,
    keeping_spans,
    last_resorts,
    word_ends,
)
from talkport.runtime.text.languages import language_code

_WORTH_SAYING = re.compile(r"[^\W\d]{3}|[^\W\d].*[^.]\Z")
_FLUSHED = "\x1e"  # ends a segment as a line end does; cleaned text has none of its own
_MARKED = "\x1f"  # the same, and stands for a pause that was asked for
_LINE = re.compile(f"([^\n{_FLUSHED}{_MARKED}]*)([\n{_FLUSHED}{_MARKED}]?)")
_LAST_WORD = regex.compile(
    r"(\S*?)([.:]|[\p{Sentence_Terminal}\u2026]|\.\.+)[^\p{L}\p{N}]*\Z",
)
# Seconds without text that end a sentence: one which looks finished and, if each is a segment, has
# a space after it; one which looks finished; and one which only may be.
_BRIEF_WAIT, _SHORT_WAIT, _LONG_WAIT = 0.05, 0.3, 2.0
# Shares of the longest segment.
_ENOUGH, _NEARLY_FULL, _LEAST_TAIL = 0.45, 0.75, 0.15
_WINDOW = 2000  # characters; more than any segment holds
_HINDSIGHT = 8  # characters past a segment's limit, by which a run with no boundary is cut


@dataclass(frozen=True)
class TextSegment:
    """A segment, or the next part of one."""

    text: str
    pause: float | None = None  # seconds of silence after it. None: the segment goes on
    ready: bool = False  # it was added as it is, and not cut from a text
    tokens: tuple[int, ...] = ()  # a thinker's, in place of text


class Segmenter:
    """A segment's `length` may not exceed 1. The cuts are the same however the text arrives.

    With `streamed`, words are fed to the model before their segment's end is known, until it is
    nearly full. With `by_sentence`, each sentence is a segment. With `as_first`, it cuts where
    projects of version 1 have their cuts: also inside short spans, before an attribution, and
    however little is left.
    """

    def __init__(
        self,
        language: str,
        length: Callable[[str], float],
        *,
        streamed: bool,
        by_sentence: bool,
        as_first: bool = False,
    ) -> None:
        self._language = language_code(language)
        self._length, self.streamed, self.by_sentence = length, streamed, by_sentence
        # The length from which each kind of boundary ends a segment.
        self._least = {SENTENCE: 0.0 if by_sentence else _ENOUGH}
        self._least |= {CLAUSE: _NEARLY_FULL} if streamed else {}
        self._as_first, self._marks = as_first, collections.deque[float]()
        self._text, self._ended = "", False
        self._start = self._given = 0  # where the open segment starts, and how much of it is out
        self._quoted = False  # whether its paragraph has an odd number of " before it

    @property
    def exhausted(self) -> bool:
        return self._ended and self._start >= len(self._text) and not self._given

    def feed(self, text: str, *, last: bool = False) -> None:
        """`text` ends in a whole word, as that of a `Cleaner` does."""
        self._text, self._start, self._ended = self._text[self._start :] + text, 0, last

    def flush(self) -> None:
        """End a segment with the text so far."""
        self._text += _FLUSHED

    def add_pause(self, seconds: float) -> None:
        """End a segment with the text so far. One with no text then asks for so much silence."""
        self._text = (
            self._text[: self._start + self._given]
            + self._text[self._start + self._given :].rstrip(" ")
            + _MARKED
        )
        self._marks.append(seconds)

    def idle_timeout(self, recent: str) -> float:
        """How long a pause after this text must last to be taken for the end of a sentence."""
        if not (last := _LAST_WORD.search(recent)):
            return math.inf
        word, mark = last.groups()
        if mark == ":" or (mark == "." and word[-1:].isdigit()):
            return _LONG_WAIT
        if ends_sentence(" ".join(recent[: last.end(2)].split()), self._language):
            return _BRIEF_WAIT if self.by_sentence and recent[-1].isspace() else _SHORT_WAIT
        return _LONG_WAIT if word.isalpha() and word.islower() else math.inf  # "no.", not "Dr."

    def next(self, *, eager: bool) -> TextSegment | None:
        """The rest of the open segment if its end is known, or else if `eager` what is sure."""
        while not self._given and self._text[self._start : self._start + 1].isspace():
            self._start += 1
            if self._text[self._start - 1] == _MARKED:
                return TextSegment("", self._marks.popleft(), ready=True)
        line = _LINE.match(self._text, self._start, self._start + _WINDOW)
        assert line
        text, ending = line.groups()
        if not text:
            return None
        if cut := self._find_end(text, bool(ending) or self._ended or len(text) == _WINDOW):
            end, pause = cut
            self._quoted = pause != PARAGRAPH and self._quoted ^ bool(text.count('"', 0, end) % 2)
            if pause == PARAGRAPH and ending == _MARKED:
                pause = WORD
            elif pause == PARAGRAPH and ending == _FLUSHED:
                pause = SENTENCE if _LAST_WORD.search(text[-20:]) else WORD
            segment = TextSegment(text[self._given : end], pause)
            self._start, self._given = self._start + end, 0
            return segment
        if eager and (sure := self._sure(text)) > self._given:
            segment, self._given = TextSegment(text[self._given : sure]), sure
            return segment
        return None

    def _find_end(self, text: str, complete: bool) -> Boundary | None:
        passed, found = [], boundaries(text, self._language, self._given, quoted=self._quoted)
        if not self._as_first:
            found = keeping_spans(text, found, self._language, quoted=self._quoted)
        for boundary in found:
            passed.append(boundary)
            if (least := self._least.get(boundary.pause)) is None:
                continue
            if (length := self._length(said := text[: boundary.place])) > 1:
                break
            if length >= least and _WORTH_SAYING.search(said):  # not a list's number alone
                return boundary
        judged = text if complete else text[: max(word_ends(text), default=0)]
        length, tail = self._length(judged), 0 if self._as_first else _LEAST_TAIL
        if len(judged) < _WINDOW and length <= (1 if complete else 1 + tail):
            return Boundary(len(text), PARAGRAPH) if complete else None
        most = min(length - tail, 1) if len(judged) < _WINDOW else 1
        first = max(self._sure(text) if self.streamed else 0, self._given, 1)
        fitting = passed[: self._count_within(text, [place for place, _ in passed], most)]
        if choices := [boundary for boundary in fitting if boundary.place >= first]:
            return max(choices, key=lambda boundary: (boundary.pause, boundary.place))
        return self._force_end(text, first, most, complete)

    def _force_end(self, text: str, first: int, most: float, complete: bool) -> Boundary | None:
        places = range(first + 1, _WINDOW - _HINDSIGHT)
        limit = first + bisect.bisect(places, most, key=lambda place: self._length(text[:place]))
        limit = min(limit, len(text))
        if len(text) < limit + _HINDSIGHT and not complete:
            return None
        for choices in last_resorts(text[: limit + _HINDSIGHT]):
            if found := [place for place in choices if first <= place <= limit]:
                return Boundary(found[-1], WORD)
        return Boundary(limit, WORD)

    def _sure(self, text: str) -> int:
        """How much of `text` is in the open segment whatever follows, and tokenises alone."""
        ends = [n for n in word_ends(text) if text[n - 1].isalnum() or text[n : n + 1] in " "]
        ends = ends if any(map(str.isalnum, text)) else []  # it may turn out to say nothing
        return [0, *ends][self._count_within(text, ends, _NEARLY_FULL)]

    def _count_within(self, text: str, places: list[int], most: float) -> int:
        if not places or self._length(text[: places[-1]]) <= most:
            return len(places)
        return bisect.bisect(places, most, key=lambda place: self._length(text[:place]))
