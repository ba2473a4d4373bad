"""A request's text, whole or still arriving, as pieces of segments."""

from collections.abc import Iterable

from talkport.engines.manifest import TestVoice
from talkport.errors import InputError
from talkport.runtime.text.checks import EMPTY, check_text
from talkport.runtime.text.cleaning import Cleaner, clean
from talkport.runtime.text.inbox import GiveUp, Inbox
from talkport.runtime.text.segments import WORD, Piece, Segmenter
from talkport.runtime.text.vocabulary import ClosedVocabulary

Text = str | Iterable[str] | Inbox[str]


class Unsplit:
    """In place of a `Segmenter`: all the text is one segment."""

    def __init__(self) -> None:
        self._text, self._ended = "", False
        self.exhausted = False

    def feed(self, text: str, *, last: bool = False) -> None:
        self._text, self._ended = self._text + text, last

    def next(self, *, eager: bool) -> Piece | None:
        if self.exhausted or not (self._ended or (eager and self._text.strip())):
            return None
        piece = Piece(self._text, WORD if self._ended else None)
        self._text, self.exhausted = "", self._ended
        return piece


class TextFeed:
    """Without a `segmenter` the text is raw. Whole text is checked at once."""

    def __init__(
        self,
        text: Text,
        segmenter: Segmenter | None,
        test_voice: TestVoice | None,
        timeout: float,
    ) -> None:
        raw, self._segmenter = segmenter is None, segmenter or Unsplit()
        self._rewrite = ClosedVocabulary(test_voice).rewrite if test_voice and not raw else str
        self._cleaner = Cleaner(raw=raw, hasty=bool(segmenter and segmenter.hasty))
        self._said_something, self._timeout = False, timeout
        self._inbox: Inbox[str] | None = None
        if isinstance(text, Inbox):
            self._inbox = text
        elif isinstance(text, Iterable) and not isinstance(text, str | bytes):
            self._inbox = Inbox(text)
        else:
            text = check_text(text, "text")
            self._add(text if raw else clean(text), last=True)

    @property
    def exhausted(self) -> bool:
        return self._segmenter.exhausted

    @property
    def timed_out(self) -> bool:
        return self._inbox is not None and self._inbox.timed_out

    def take(self, give_up: GiveUp, *, eager: bool) -> Piece | None:
        """None if the text is exhausted, or the wait for more is given up."""
        while not ((piece := self._segmenter.next(eager=eager)) or self.exhausted):
            assert self._inbox
            if (fragment := self._inbox.take(give_up, self._timeout)) is not None:
                self._add(self._cleaner.feed(check_text(fragment, "text")), last=False)
            elif self._inbox.ended:
                self._add(self._cleaner.finish(), last=True)
            else:
                break
        return piece

    def close(self) -> None:
        if self._inbox:
            self._inbox.close()

    def _add(self, text: str, *, last: bool) -> None:
        text = self._rewrite(text)
        self._said_something = self._said_something or bool(clean(text[:10_000]))
        if last and not (self._said_something or self.timed_out):
            raise InputError(EMPTY)
        self._segmenter.feed(text, last=last)
