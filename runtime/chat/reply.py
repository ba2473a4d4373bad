"""Prompts the talker with what a thinker has heard and is replying."""

import operator
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from talkport.errors import InputError, first_line
from talkport.runtime.chat.conversation import shifts
from talkport.runtime.chat.request import TextRequest
from talkport.runtime.model import Model
from talkport.runtime.prompts.bridge import Bridge
from talkport.runtime.prompts.builder import PromptBuilder
from talkport.runtime.prompts.layout import Prompt, Tokens, texts
from talkport.runtime.prompts.qwen3_omni import Qwen3Omni
from talkport.runtime.text.segments import TextSegment
from talkport.types import Array

_TURNS_SOUGHT = 2  # among the kept prefixes


class ReplyPrompt:
    """The talker's prompt for a conversation, which lacks the thinker's states for its media."""

    def __init__(
        self, prompts: PromptBuilder, bridge: Bridge | None, conversation: Any, speaker: str | None
    ) -> None:
        speaker, family = prompts.choose_speaker(speaker), prompts.family
        if not (bridge and isinstance(family, Qwen3Omni)):
            raise InputError("This model has no thinker to take a reply from. Qwen3-Omni has.")
        self._bridge, self._ids, self._vocabulary = bridge, family.ids, prompts.vocabulary
        self._gaps = {*prompts.encode("\n"), *prompts.encode("\n\n")}
        self._tokens = _tokens(conversation, "conversation", prompts.vocabulary)
        self.heard = family.heard(self._tokens)  # the places in the conversation that it reads
        heard = [self._tokens[place] for place in self.heard]
        positions = texts(heard) + family.reply_opening(speaker)
        prompt = prompts.embed_prompt(Tokens(positions, family.closing, shared=len(heard)), 0)
        turns = tuple(i for i, token in enumerate(heard) if i and token == family.ids.turn_start)
        self._prompt, self.length = (
            replace(prompt, shared_earlier=turns[-_TURNS_SOUGHT:]),
            len(positions),
        )

    def with_states(self, states_at: Callable[[list[int]], Array]) -> Prompt:
        """`states_at` gives the thinker's [places, width] for places in the conversation."""
        kinds = self._ids.audio, self._ids.image, self._ids.video
        media = np.flatnonzero(np.isin(np.take(self._tokens, self.heard), kinds))
        if media.size:
            states = states_at([self.heard[i] for i in media])
            # One clip or picture at a time: a matmul's rounding depends on its number of rows,
            # and an earlier turn's kept prefix is found only by its exact values.
            pieces = np.split(states, np.flatnonzero(np.diff(media) > 1) + 1)
            self._prompt.embeds[media] = np.concatenate(list(map(self._bridge.project, pieces)))
        return self._prompt

    def with_callers_states(self, hidden_states: Any) -> Prompt:
        sizes = len(self._tokens), self._ids.hidden_layer
        return self.with_states(lambda at: self._bridge.check_states(hidden_states, *sizes)[at])

    def read_reply(self, reply: Iterable[Any]) -> Iterator[TextSegment]:
        """A piece of `reply` is a token id or several. The end of the turn ends it.

        Reasoning and tool calls are left out, and so are line ends between them and the first word.
        """
        ends, awaited, begun, skipped = dict(self._ids.unspoken), None, False, False
        for piece in reply:
            for token in _tokens(piece, "reply", self._vocabulary):
                if token == self._ids.turn_end:
                    return
                if awaited is not None:
                    awaited = None if token == awaited else awaited
                elif token in ends or token in ends.values():
                    awaited, skipped = ends.get(token), True
                elif begun or not (skipped and token in self._gaps):
                    begun = True
                    yield TextSegment("", tokens=(token,))


def chat_prompt(
    model: Model, request: TextRequest, reply_start: int, speaker: str | None
) -> Callable[[], Prompt]:
    """The talker's, for once the thinker has read the conversation. Bad input raises at once."""
    conversation, states = request.conversation, request.states
    prompt = ReplyPrompt(model.prompts, model.bridge, conversation.tokens[:reply_start], speaker)
    heard, ranks = np.array(prompt.heard), np.cumsum(conversation.encoded) - 1
    # The talker reads only the user's turns, so their pictures come at other places.
    pictures = {
        int(np.searchsorted(heard, start)): media
        for start, media in conversation.media.items()
        if start in heard and not media.in_order_for_talker
    }
    return lambda: replace(
        prompt.with_states(lambda places: np.concatenate(states)[ranks[places]]),
        shift=shifts(prompt.length, pictures)[:-1],
        scope=request.scope,
    )


def _tokens(given: Any, what: str, vocabulary: int) -> list[int]:
    # `tolist` also brings a torch tensor off its GPU.
    given = given.tolist() if hasattr(given, "tolist") else given
    while isinstance(given, list) and len(given) == 1 and isinstance(given[0], list):
        given = given[0]  # a batch of one
    try:
        tokens = list(map(operator.index, given if isinstance(given, list | tuple) else [given]))
    except TypeError as error:
        raise InputError(
            f"The {what} must be the token ids of one sequence: {first_line(error)}."
        ) from error
    if stray := [token for token in tokens if not 0 <= token < vocabulary]:
        raise InputError(
            f"The {what} has the token id {stray[0]}, but this model's ids end at {vocabulary - 1}."
        )
    return tokens
