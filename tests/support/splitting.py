"""A splitter on its own, with a clock that moves only when it is told to."""

from talkport.runtime.text.inbox import Inbox
from talkport.runtime.text.segments import Segmenter
from talkport.runtime.text.splitter import Splitter
from talkport.runtime.text.tags import Tags


class Clock:
    now = 0.0

    def __call__(self):
        return self.now


class LiveText:
    def __init__(self, *fragments, timeout=30, streamed=False, by_sentence=False, **options):
        self.clock = Clock()
        self.inbox = Inbox(timeout, self.clock)
        segmenter = Segmenter(
            "auto", lambda text: len(text) / 400, streamed=streamed, by_sentence=by_sentence
        )
        self.splitter = Splitter(self.inbox, segmenter, Tags({}), **options)
        self.put(*fragments)

    def put(self, *fragments):
        for fragment in fragments:
            self.inbox.put(fragment)

    def at(self, seconds):
        """The texts of the segments that are complete by then."""
        self.clock.now = seconds
        return [segment.text for segment in iter(self.splitter.next, None)]
