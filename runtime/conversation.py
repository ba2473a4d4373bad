"""Prompts the talker with what a thinker, running elsewhere, has heard and is replying."""

import operator
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from talkport.engines.bundle import Bundle
from talkport.engines.engine import Array
from talkport.engines.errors import InputError, first_line, warn
from talkport.runtime.families.qwen3_omni import Qwen3Omni
from talkport.runtime.families.script import Tokens, texts
from talkport.runtime.live import Arrivals, Cancellation
from talkport.runtime.narration import Settings
from talkport.runtime.playhead import Playhead
from talkport.runtime.prompt import Prompt, Prompter
from talkport.runtime.scheduler import Scheduler
from talkport.runtime.speech import warn_if_cut
from talkport.runtime.text.checks import EMPTY
from talkport.runtime.utterance import Course, Utterance, Words

_TOKEN_SECONDS = 1.0  # about twice what a word, or a pair of CJK characters, takes


class Reply:
    def __init__(
        self,
        bundle: Bundle,
        prompter: Prompter,
        scheduler: Scheduler,
        heard: tuple[Any, Any, str | None],  # the conversation, its hidden states, the speaker
        reply: Iterable[Any],
        settings: Settings,
    ) -> None:
        bridge = bundle.manifest.text.bridge
        if not (bridge and isinstance(prompter.family, Qwen3Omni)):
            raise InputError("This model has no thinker to take a reply from. Qwen3-Omni has.")
        if isinstance(reply, str | bytes) or not isinstance(reply, Iterable):
            raise InputError(f"The reply must be token ids, not {type(reply).__name__}.")
        self._prompter, self._family, self._scheduler = prompter, prompter.family, scheduler
        self._bridge = bundle.folder / bridge
        self._arrivals = Arrivals(self._reply_tokens(reply), settings.text_timeout)
        self._started = False
        self._utterance = Utterance(
            bundle.manifest,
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
                if reason == "stop" and self._utterance.left_words_unread:
                    warn("The model stopped before it had read all of the reply.")
                if reason:
                    reason = "timeout" if reason == "stop" and self._arrivals.timed_out else reason
                    warn_if_cut(reason, seconds)
                yield chunk, reason
        finally:
            self._arrivals.close()

    def _prompt(self, conversation: Any, hidden_states: Any, speaker: str | None) -> Prompt:
        family, tokens = self._family, self._tokens(conversation, "conversation")
        places = family.heard(tokens)
        positions = texts(tokens[place] for place in places) + family.reply_opening(speaker)
        prompt = self._prompter.embed_prompt(Tokens(positions, family.closing), seconds=0)
        if audio := {i: at for i, at in enumerate(places) if tokens[at] == family.ids.audio}:
            states = self._project(hidden_states, len(tokens), list(audio.values()))
            prompt.embeds[list(audio)] = states
        return prompt

    def _reply_tokens(self, reply: Iterable[Any]) -> Iterator[int]:
        """A piece of `reply` is a token id or several. The end of the turn ends it."""
        for piece in reply:
            for token in self._tokens(piece, "reply"):
                if token == self._family.ids.turn_end:
                    return
                yield token

    def _more_words(self, cancellation: Cancellation) -> Words | None:
        if (token := self._arrivals.take(cancellation)) is not None:
            self._started = True
            return Words(self._prompter.embed([token]), _TOKEN_SECONDS)
        if self._arrivals.ended and not self._started:
            raise InputError("No token came in time." if self._arrivals.timed_out else EMPTY)
        return Words(self._prompter.embed([]), 0, last=True) if self._arrivals.ended else None

    def _tokens(self, given: Any, what: str) -> list[int]:
        # `tolist` also brings a torch tensor off its GPU.
        given = given.tolist() if hasattr(given, "tolist") else given
        while isinstance(given, list) and len(given) == 1 and isinstance(given[0], list):
            given = given[0]  # a batch of one
        try:
            tokens = list(
                map(operator.index, given if isinstance(given, list | tuple) else [given])
            )
        except TypeError as error:
            raise InputError(
                f"The {what} must be the token ids of one sequence: {first_line(error)}."
            ) from error
        if stray := [token for token in tokens if not 0 <= token < self._prompter.vocabulary]:
            raise InputError(
                f"The {what} has the token id {stray[0]}, but this model's ids end at "
                f"{self._prompter.vocabulary - 1}."
            )
        return tokens

    def _project(self, hidden_states: Any, tokens: int, places: list[int]) -> Array:
        with np.load(self._bridge) as stored:
            w1, b1, w2, b2 = stored.values()
        wanted = (
            f"The conversation holds audio, so it needs hidden_states [{tokens}, {w1.shape[1]}]: "
            f"the thinker's after {self._family.ids.hidden_layer} layers, for each of its tokens"
        )
        if hasattr(hidden_states, "detach"):  # torch: NumPy has no bf16 and no GPU
            hidden_states = hidden_states.detach().float().cpu()
        try:
            states = np.asarray(hidden_states, np.float32)
        except (TypeError, ValueError, RuntimeError) as error:
            raise InputError(f"{wanted}, as one array.") from error
        if states.shape not in ((tokens, w1.shape[1]), (1, tokens, w1.shape[1])):
            found = "none" if hidden_states is None else list(states.shape)
            raise InputError(f"{wanted}. It got {found}.")
        inner = states.reshape(tokens, -1)[places] @ w1.T + b1
        projected: Array = inner * (1 + np.tanh(inner / 2)) / 2 @ w2.T + b2  # SiLU
        return projected
