"""A request's text, whole or still arriving, as pieces of segments."""

from collections.abc import Callable, Iterable

from talkport.engines.errors import InputError
from talkport.engines.manifest import TestVoice
from talkport.runtime.live import Arrivals, Cancellation
from talkport.runtime.text.checks import EMPTY, check_text
from talkport.runtime.text.cleaning import Cleaner, clean
from talkport.runtime.text.segments import WORD, Piece, Segmenter
from talkport.runtime.text.vocabulary import ClosedVocabulary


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
        text: str | Iterable[str],
        segmenter: Segmenter | None,
        test_voice: TestVoice | None,
        timeout: float,
        check_open: Callable[[], None],
    ) -> None:
        raw, self._segmenter = segmenter is None, segmenter or Unsplit()
        self._rewrite = ClosedVocabulary(test_voice).rewrite if test_voice and not raw else str
        self._cleaner = Cleaner(raw=raw, hasty=bool(segmenter and segmenter.hasty))
        self._said_something = False
        self._arrivals: Arrivals[str] | None = None
        if isinstance(text, str | bytes) or not isinstance(text, Iterable):
            text = check_text(text, "text")
            self._add(text if raw else clean(text), last=True)
        else:
            fragments = (check_text(piece, "text") for piece in text)
            self._arrivals = Arrivals(fragments, timeout, check_open)

    @property
    def exhausted(self) -> bool:
        return self._segmenter.exhausted

    @property
    def timed_out(self) -> bool:
        return self._arrivals is not None and self._arrivals.timed_out

    def take(self, cancellation: Cancellation, *, eager: bool) -> Piece | None:
        """None if the text is exhausted, or the wait for more is cancelled."""
        while not ((piece := self._segmenter.next(eager=eager)) or self.exhausted):
            assert self._arrivals
            if (fragment := self._arrivals.take(cancellation)) is not None:
                self._add(self._cleaner.feed(fragment), last=False)
            elif self._arrivals.ended:
                self._add(self._cleaner.finish(), last=True)
            else:
                break
        return piece

    def close(self) -> None:
        if self._arrivals:
            self._arrivals.close()

    def _add(self, text: str, *, last: bool) -> None:
        text = self._rewrite(text)
        self._said_something = self._said_something or bool(clean(text[:10_000]))
        if last and not (self._said_something or self.timed_out):
            raise InputError(EMPTY)
        self._segmenter.feed(text, last=last)
