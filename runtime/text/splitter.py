"""Turns a stream's text, whole or still arriving, into clean segments. It never waits."""

import math
from collections.abc import Sequence
from dataclasses import replace

from talkport.engines.manifest import DemoVoice
from talkport.errors import InputError
from talkport.runtime.text.boundaries import WORD
from talkport.runtime.text.checks import EMPTY, check_text
from talkport.runtime.text.cleaning import Cleaner, clean
from talkport.runtime.text.inbox import FLUSH, End, Inbox
from talkport.runtime.text.markdown import MarkdownStripper
from talkport.runtime.text.marks import PauseMarks
from talkport.runtime.text.markup import MarkupStripper
from talkport.runtime.text.reasoning import ReasoningFilter
from talkport.runtime.text.rewriting import Rewriter
from talkport.runtime.text.segments import Segmenter, TextSegment
from talkport.runtime.text.tags import Tags, TagShield
from talkport.runtime.text.vocabulary import ClosedVocabulary
from talkport.runtime.text.wrapping import ShortLines

_RECENT = 100  # characters, by which to tell whether a sentence has ended


class _Unsplit:
    """In place of a `Segmenter`: all the text is one segment."""

    def __init__(self) -> None:
        self._text, self._ended = "", False
        self.exhausted = False

    def feed(self, text: str, *, last: bool = False) -> None:
        self._text, self._ended = self._text + text, last

    def next(self, *, eager: bool) -> TextSegment | None:
        if self.exhausted or not (self._ended or (eager and self._text.strip())):
            return None
        segment = TextSegment(self._text, WORD if self._ended else None)
        self._text, self.exhausted = "", self._ended
        return segment


class Splitter:
    """Without a `segmenter` the text is raw.

    A whole text is cleaned and checked at once. An inbox is taken from only as segments are asked
    for, so a fault in it is raised after the segments before it. The `rewriters` take cleaned text,
    in turn. With a `marks_speed`, pause marks last as long as they say at that speed.
    """

    def __init__(
        self,
        text: str | Inbox,
        segmenter: Segmenter | None,
        tags: Tags,
        demo_voice: DemoVoice | None = None,
        *,
        markdown: bool = False,
        idle_flush: bool = True,
        rewriters: Sequence[Rewriter] = (),
        marks_speed: float | None = None,
    ) -> None:
        raw, self._segmenter = segmenter is None, segmenter or _Unsplit()
        self._tags, self._idle_flush = tags, idle_flush
        self._rewriters, self._marks, self._marks_speed = rewriters, PauseMarks(), marks_speed
        self._rewrite = ClosedVocabulary(demo_voice).rewrite if demo_voice and not raw else str
        self._shield = TagShield(tags.fragile) if tags.fragile and not raw else None
        markdown = markdown and not raw
        self._reasoning = ReasoningFilter(tags.occur_in) if markdown else None
        self._readers: list[TagShield | MarkupStripper | ShortLines | MarkdownStripper] = []
        self._readers += [self._shield] if self._shield else []
        self._readers += [MarkupStripper(tags.occur_in)] if markdown else []
        self._readers += [] if raw else [ShortLines()]
        self._readers += [MarkdownStripper()] if markdown else []
        by_sentence = bool(segmenter and segmenter.by_sentence and not segmenter.streamed)
        self._cleaner = Cleaner(raw=raw, by_sentence=by_sentence)
        self._recent = self._held = ""  # the latter may end inside a tag
        self._failure: BaseException | None = None
        self._blank, self.timed_out = True, False
        self._inbox = text if isinstance(text, Inbox) else Inbox(math.inf)
        if not isinstance(text, Inbox):
            self._blank = _is_blank(check_text(text, "text"))
            text = self._without_markup(self._without_reasoning(text, last=True), last=True)
            self._add(text if raw else clean(text), last=True)

    @property
    def exhausted(self) -> bool:
        return self._segmenter.exhausted

    def next(self, *, eager: bool = False, early: bool = False) -> TextSegment | None:
        """The rest of the open segment or, if `eager`, what is sure of it. None if it must wait.

        If it is asked for `early`, no timeout starts and no fault is raised.
        """
        while segment := self._next(eager, early):
            text = self._held + (self._shield.restore if self._shield else str)(segment.text)
            # Each part is tokenised by itself, so those that a tag runs across are joined.
            self._held = text if segment.pause is None and self._tags.may_be_open(text) else ""
            if not self._held:
                self._inbox.stop_waiting()
                return replace(segment, text=text)
        return None

    def _next(self, eager: bool, early: bool) -> TextSegment | None:
        while not ((segment := self._segmenter.next(eager=eager)) or self.exhausted):
            if early and (self._failure or self._inbox.empty):
                return None
            if self._failure:
                raise self._failure
            match item := self._inbox.take(self._idle_timeout()):
                case None:
                    return None
                case TextSegment():
                    self._blank = False
                    return item
                case BaseException():
                    self._failure = item
                case _:
                    try:
                        self._read(item)
                    except InputError as error:
                        self._failure = error
        return segment

    def _read(self, item: str | End) -> None:
        if isinstance(item, End):
            self.timed_out = item is End.TIMED_OUT
            self._add(self._rest(self._without_reasoning("", last=True)), last=True)
        elif item is not FLUSH:
            if not _is_blank(check_text(item, "text")):  # which may be sent only to keep a line up
                self._blank = False
                self._inbox.stop_waiting()
            item = self._without_reasoning(item)
            if item.strip() or not self._recent[-1:].isspace():
                self._recent = (self._recent + item)[-_RECENT:]
            self._add(self._cleaner.feed(self._without_markup(item)), last=False)
        elif isinstance(self._segmenter, Segmenter):
            self._add(self._rest(), last=False, flush=True)
            self._segmenter.flush()
            self._recent = ""

    def _idle_timeout(self) -> float:
        if self._idle_flush and isinstance(self._segmenter, Segmenter):
            return self._segmenter.idle_timeout(self._recent)
        return math.inf

    def _rest(self, text: str = "") -> str:
        return self._cleaner.feed(self._without_markup(text, last=True)) + self._cleaner.finish()

    def _without_reasoning(self, text: str, *, last: bool = False) -> str:
        return self._reasoning.feed(text, last=last) if self._reasoning else text

    def _without_markup(self, text: str, *, last: bool = False) -> str:
        for reader in self._readers:
            text = reader.feed(text, last=last)
        return text

    def _add(self, text: str, *, last: bool, flush: bool = False) -> None:
        if last and self._blank and not self.timed_out:
            raise InputError(EMPTY)
        speed, segmenter = self._marks_speed, self._segmenter
        for words, pause in self._marks.feed(text, last=last or flush) if speed else [(text, None)]:
            for rewriter in self._rewriters:
                words = rewriter.feed(words, last=last or flush or pause is not None)
            segmenter.feed(self._rewrite(words), last=last and pause is None)
            if pause is not None and speed and isinstance(segmenter, Segmenter):
                segmenter.add_pause(pause * speed)


def _is_blank(text: str) -> bool:
    return not (clean(text[:10_000]) or clean(text))
