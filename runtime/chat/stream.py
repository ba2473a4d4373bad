"""The iterator that callers of `chat` hold, and what it gives."""

import collections
import functools
import queue
import threading
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from talkport.runtime.chat.parser import ReplyParser, ReplyRules
from talkport.runtime.chat.pieces import Piece
from talkport.runtime.chat.request import Event, TextEnding, TextRequest
from talkport.runtime.chat.speaker import Speaker
from talkport.runtime.chat.tools import ToolCall
from talkport.runtime.reader import Reader
from talkport.runtime.results import Chunk, Speech, join_chunks

_NO_RULES = ReplyRules()


@dataclass(frozen=True, eq=False, kw_only=True)
class ChatChunk:
    """More of a reply: one of `text`, mono `audio` at the model's sample rate, or a `tool_call`."""

    text: str = ""
    audio: NDArray[np.float32] = field(default_factory=lambda: np.empty(0, np.float32))
    tool_call: ToolCall | None = None
    spoken: bool = False  # its text is in the speech


@dataclass(frozen=True, eq=False, kw_only=True)
class Reply:
    """A whole reply. `finish_reason` is the text's, and the speech has its own."""

    text: str
    tokens: tuple[int, ...]
    speech: Speech | None
    finish_reason: TextEnding | Literal["tool_calls"]
    prompt_tokens: int
    cached_tokens: int  # of those, how many an earlier turn had already computed
    tool_calls: tuple[ToolCall, ...] = ()

    @property
    def message(self) -> dict[str, Any]:
        """As the assistant's turn in a conversation that goes on."""
        if calls := [call.as_dict() for call in self.tool_calls]:
            return {"role": "assistant", "content": self.text or None, "tool_calls": calls}
        return {"role": "assistant", "content": self.text}


class Chat(Reader[ChatChunk]):
    """A reply's `ChatChunk`s, which are made from the start, whether or not they are read."""

    def __init__(
        self,
        request: TextRequest,
        submit: Callable[[TextRequest], None],
        spell: Callable[[int], bytes],
        speaker: Speaker | None,
        rules: ReplyRules = _NO_RULES,
    ) -> None:
        self._request, self._speech = request, speaker.pipeline if speaker else None
        # None says that the speech has ended.
        self._events: queue.SimpleQueue[Event | Chunk | None] = queue.SimpleQueue()
        self._unread: collections.deque[ChatChunk] = collections.deque()
        self._text = self._transcript = ""
        self._tokens, self._chunks, self._calls = list[int](), list[Chunk](), list[ToolCall]()
        self._ending: TextEnding | None = None
        self._failure: BaseException | None = None
        self._reading, self._closed, self._speaking = threading.Lock(), False, speaker is not None
        # The thinker's thread parses too, since neither a stop nor the speech may wait for a
        # reader. The reader has its own parser, to get what was held back when it is cancelled.
        self._parser, ahead = ReplyParser(spell, rules), ReplyParser(spell, rules)
        request.listeners += [self._events.put, functools.partial(_follow, ahead, speaker)]
        request.is_complete = lambda: ahead.ended
        submit(request)
        if speaker:
            speaker.start(request, self._events.put)

    def __next__(self) -> ChatChunk:
        with self._reading:
            while not (self._failure or self._closed):
                if self._unread:
                    return self._unread.popleft()
                if self._ending and not self._speaking:
                    break
                self._take(self._events.get())
        if self._failure:
            raise self._failure
        raise StopIteration

    def result(self) -> Reply:
        """Waits for the end, and gives all of the reply, including what was already read."""
        for _ in self:
            pass
        with self._reading:
            while not self._events.empty():  # what was made before it was closed
                self._take(self._events.get())
        speech, ending = None, self._ending or "cancelled"
        if spoken := self._speech:
            whole = vars(replace(join_chunks(self._chunks, spoken.audio), text=self._transcript))
            reason = "cancelled" if self._speaking else spoken.finish_reason or "cancelled"
            speech = Speech(**whole, finish_reason=reason, seed=spoken.seed)
        return Reply(
            text=self._text,
            tokens=tuple(self._tokens),
            speech=speech,
            finish_reason="tool_calls" if self._calls and ending == "stop" else ending,
            prompt_tokens=len(self._request.conversation.tokens),
            cached_tokens=self._request.cached,
            tool_calls=tuple(self._calls),
        )

    def close(self) -> None:
        """Cancel the reply, unless it has already ended, and free its rows."""
        self._closed = True
        if self._speech:
            self._speech.end("cancelled")
        self._request.finish("cancelled")
        self._events.put("cancelled")  # for a reader that waits only for the speech

    def _take(self, event: Event | Chunk | None) -> None:
        match event:
            case Chunk():
                self._chunks.append(event)
                if len(event.audio):
                    self._unread.append(ChatChunk(audio=event.audio))
            case None:
                self._speaking = False
            case BaseException():
                self._failure = event
                self.close()
            case int():
                self._tokens.append(event)
                self._record(self._parser.add(event))
            case _:
                self._ending = self._ending or event
                self._record(self._parser.end(whole=event == "stop"))

    def _record(self, parts: Iterable[Piece | ToolCall]) -> None:
        for part in parts:
            if isinstance(part, ToolCall):
                self._calls.append(part)
                self._unread.append(ChatChunk(tool_call=part))
            elif part.text:
                spoken = part.spoken and self._speech is not None
                self._transcript += part.text if spoken else ""
                if part.shown:
                    self._text += part.text
                    self._unread.append(ChatChunk(text=part.text, spoken=spoken))


def _follow(parser: ReplyParser, speaker: Speaker | None, event: Event) -> None:
    """On the thinker's thread. A cancel or a failure may come on any, so it leaves the parser."""
    if isinstance(event, int):
        parts = parser.add(event)
    elif isinstance(event, BaseException) or event == "cancelled":
        parts = []
    else:
        parts = parser.end(whole=event == "stop")
    if speaker:
        speaker.say(parts)
        if not isinstance(event, int):
            speaker.finish()
