"""The iterator that callers of `chat` hold, and what it gives."""

import codecs
import contextvars
import functools
import queue
import threading
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from talkport.runtime.chat.request import Event, TextEnding, TextRequest
from talkport.runtime.pipeline import Pipeline
from talkport.runtime.reader import Reader
from talkport.runtime.results import Chunk, Speech, join_chunks
from talkport.runtime.text.inbox import End
from talkport.runtime.text.segments import TextSegment


@dataclass(frozen=True, eq=False, kw_only=True)
class ChatChunk:
    """More of a reply: `text`, or mono `audio` at the model's sample rate. The other is empty."""

    text: str
    audio: NDArray[np.float32]


@dataclass(frozen=True, eq=False, kw_only=True)
class Reply:
    """A whole reply. `finish_reason` is the text's, and the speech has its own."""

    text: str
    tokens: tuple[int, ...]
    speech: Speech | None
    finish_reason: TextEnding
    prompt_tokens: int
    cached_tokens: int  # of those, how many an earlier turn had already computed


class Chat(Reader[ChatChunk]):
    """A reply's `ChatChunk`s, which are made from the start, whether or not they are read."""

    def __init__(
        self,
        request: TextRequest,
        submit: Callable[[TextRequest], None],
        spell: Callable[[int], bytes],
        speech: Pipeline | None,
    ) -> None:
        self._request, self._spell, self._speech = request, spell, speech
        # None says that the speech has ended.
        self._events: queue.SimpleQueue[Event | Chunk | None] = queue.SimpleQueue()
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self._text, self._tokens, self._chunks = "", list[int](), list[Chunk]()
        self._ending: TextEnding | None = None
        self._failure: BaseException | None = None
        self._reading, self._closed, self._speaking = threading.Lock(), False, speech is not None
        request.listeners.append(self._events.put)
        if speech:
            request.listeners.append(functools.partial(_push, speech, request.tokens))
        submit(request)
        if speech:
            run, work = contextvars.copy_context().run, [_speak, speech, request, self._events.put]
            threading.Thread(target=run, args=work, daemon=True).start()

    def __next__(self) -> ChatChunk:
        with self._reading:
            while not (self._failure or self._closed or (self._ending and not self._speaking)):
                if chunk := self._take(self._events.get()):
                    return chunk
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
        speech = None
        if spoken := self._speech:
            whole = vars(replace(join_chunks(self._chunks, spoken.audio), text=self._text))
            reason = "cancelled" if self._speaking else spoken.finish_reason or "cancelled"
            speech = Speech(**whole, finish_reason=reason, seed=spoken.seed)
        return Reply(
            text=self._text,
            tokens=tuple(self._tokens),
            speech=speech,
            finish_reason=self._ending or "cancelled",
            prompt_tokens=len(self._request.conversation.tokens),
            cached_tokens=self._request.cached,
        )

    def close(self) -> None:
        """Cancel the reply, unless it has already ended, and free its rows."""
        self._closed = True
        if self._speech:
            self._speech.end("cancelled")
        self._request.finish("cancelled")
        self._events.put("cancelled")  # for a reader that waits only for the speech

    def _take(self, event: Event | Chunk | None) -> ChatChunk | None:
        text = ""
        match event:
            case Chunk():
                self._chunks.append(event)
                return ChatChunk(text="", audio=event.audio) if len(event.audio) else None
            case None:
                self._speaking = False
            case BaseException():
                self._failure = event
                self.close()
            case int():
                self._tokens.append(event)
                text = self._decoder.decode(self._spell(event))
            case _:
                self._ending, text = self._ending or event, self._decoder.decode(b"", final=True)
        self._text += text
        return ChatChunk(text=text, audio=np.empty(0, np.float32)) if text else None


def _push(speech: Pipeline, tokens: list[int], event: Event) -> None:
    """On the thinker's thread."""
    if isinstance(event, int):
        speech.inbox.put(TextSegment("", tokens=(event,)))
    elif tokens:
        speech.inbox.put(End.FINISHED)
    else:  # there is nothing to say
        speech.end("stop")


def _speak(speech: Pipeline, request: TextRequest, tell: Callable[..., None]) -> None:
    try:
        for chunk in speech.run():
            tell(chunk)
        tell(None)
    except BaseException as error:  # raised again in the reader's thread
        tell(error)
        request.finish("cancelled")
