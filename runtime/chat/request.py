"""One conversation on its way through the thinker, with all of its progress."""

from collections.abc import Callable
from typing import Literal

import numpy as np

from talkport.engines.manifest import Filters, ThinkerManifest
from talkport.runtime.chat.conversation import Conversation
from talkport.runtime.generation.sampling import graph_filters, uniforms
from talkport.runtime.generation.task import Task
from talkport.types import Array

TextEnding = Literal["stop", "max_tokens", "context", "cancelled"]
Event = int | TextEnding | BaseException  # a token, or how the reply ended

_LIKELY_TOKENS = 256


class TextRequest(Task):
    """Its `listeners` are told each token, and then the outcome. They must not block."""

    def __init__(
        self,
        manifest: ThinkerManifest,
        conversation: Conversation,
        filters: Filters,
        seed: int,
        max_tokens: int | None,
        scope: bytes = b"",
    ) -> None:
        super().__init__()
        self.scope = scope  # only requests of one scope share what they have computed
        self.conversation, self.stops = conversation, manifest.ids.stops
        self.listeners: list[Callable[[Event], None]] = []
        self.is_complete: Callable[[], bool] = lambda: False  # as at a stop text
        room = manifest.limits.context - len(conversation.tokens)
        self._limit = min(max_tokens or room, room)
        self._at_limit: TextEnding = "max_tokens" if self._limit == max_tokens else "context"
        self.uniform = uniforms(seed, self._limit, 1)
        self.filters = graph_filters(filters, self.uniform)
        self.tokens: list[int] = []  # of the reply
        self.cached = 0  # tokens of the conversation that an earlier one had left
        self.states: list[Array] = []  # for a talker: [tokens, width] at the encoders' tokens
        self.outcome: TextEnding | BaseException | None = None

    def finish(self, outcome: TextEnding | BaseException, /) -> None:
        if self.outcome is None:
            self.outcome = outcome
            self._tell(outcome)
            self.wake_worker()

    def add_token(self, token: int) -> None:
        if token in self.stops:
            self.finish("stop")
        elif not self.finished:
            self.tokens.append(token)
            self._tell(token)
            if self.is_complete():
                self.finish("stop")
            elif len(self.tokens) == self._limit:
                self.finish(self._at_limit)

    @property
    def finished(self) -> bool:
        return self.outcome is not None

    @property
    def prefill_left(self) -> int:
        return max(len(self.conversation.tokens) - self.position, 0)

    @property
    def slots_expected(self) -> int:
        return len(self.conversation.tokens) + min(self._limit, _LIKELY_TOKENS)

    def contents(self) -> Array:
        """int64 [slots, 4]: all that decides what each slot of its KV cache holds, or will."""
        conversation = self.conversation
        keys = np.concatenate([conversation.keys, np.array(self.tokens, np.int64)])
        shift = conversation.shift[np.minimum(np.arange(len(keys)), len(conversation.keys))]
        return np.column_stack([keys, shift.view(np.int32)])

    def _tell(self, event: Event) -> None:
        for listener in self.listeners:
            listener(event)
