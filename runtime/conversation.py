"""Prompts the talker with what a thinker, running elsewhere, has heard and is replying."""

import operator
from collections.abc import Iterable, Iterator
from typing import Any

from talkport.engines.errors import InputError, first_line
from talkport.runtime.bridge import Bridge
from talkport.runtime.families.qwen3_omni import Qwen3Omni
from talkport.runtime.families.script import Tokens, texts
from talkport.runtime.live import Arrivals, Cancellation
from talkport.runtime.playhead import Playhead
from talkport.runtime.prompt import Prompt, Prompter
from talkport.runtime.scheduler import Scheduler
from talkport.runtime.settings import Settings
from talkport.runtime.speech import warn_if_cut
from talkport.runtime.text.checks import EMPTY
from talkport.runtime.utterance import Course, Utterance, Words

_TOKEN_SECONDS = 1.0  # about twice what a word, or a pair of CJK characters, takes


class Reply:
    def __init__(
        self,
        prompter: Prompter,
        scheduler: Scheduler,
        bridge: Bridge | None,
        heard: tuple[Any, Any, str | None],  # the conversation, its hidden states, the speaker
        reply: Iterable[Any],
        settings: Settings,
    ) -> None:
        if not (bridge and isinstance(prompter.family, Qwen3Omni)):
            raise InputError("This model has no thinker to take a reply from. Qwen3-Omni has.")
        if isinstance(reply, str | bytes) or not isinstance(reply, Iterable):
            raise InputError(f"The reply must be token ids, not {type(reply).__name__}.")
        self._prompter, self._family, self._scheduler = prompter, prompter.family, scheduler
        self._bridge = bridge
        tokens = _reply_tokens(reply, self._family.ids.turn_end, prompter.vocabulary)
        self._arrivals = Arrivals(tokens, settings.text_timeout, scheduler.check_open)
        self._started = False
        self._utterance = Utterance(
            prompter.manifest,
            self._prompt(*heard),
            settings.sampling,
            settings.max_frames,
            self._more_words,
        )

    def play(self, cancellation: Cancellation) -> Course:
        seconds = 0.0
        try:
            for chunk, reason in self._utterance.run(self._scheduler, cancellation, Playhead()):
                seconds += len(chunk.audio) / chunk.sample_rate
                if reason:
                    self._utterance.warn_if_stopped_early("the reply")
                    reason = "timeout" if reason == "stop" and self._arrivals.timed_out else reason
                    warn_if_cut(reason, seconds)
                yield chunk, reason
        finally:
            self._arrivals.close()

    def _prompt(self, conversation: Any, hidden_states: Any, speaker: str | None) -> Prompt:
        family = self._family
        tokens = _tokens(conversation, "conversation", self._prompter.vocabulary)
        places = family.heard(tokens)
        positions = texts(tokens[place] for place in places) + family.reply_opening(speaker)
        prompt = self._prompter.embed_prompt(Tokens(positions, family.closing), seconds=0)
        if audio := {i: at for i, at in enumerate(places) if tokens[at] == family.ids.audio}:
            prompt.embeds[list(audio)] = self._bridge.project(
                hidden_states, len(tokens), family.ids.hidden_layer, list(audio.values())
            )
        return prompt

    def _more_words(self, cancellation: Cancellation) -> Words | None:
        if (token := self._arrivals.take(cancellation)) is not None:
            self._started = True
            return Words(self._prompter.embed([token]), _TOKEN_SECONDS)
        if self._arrivals.ended and not self._started:
            raise InputError("No token came in time." if self._arrivals.timed_out else EMPTY)
        return Words(self._prompter.embed([]), 0, last=True) if self._arrivals.ended else None


def _reply_tokens(reply: Iterable[Any], turn_end: int, vocabulary: int) -> Iterator[int]:
    """A piece of `reply` is a token id or several. The end of the turn ends it."""
    for piece in reply:
        for token in _tokens(piece, "reply", vocabulary):
            if token == turn_end:
                return
            yield token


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
