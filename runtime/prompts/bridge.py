"""Turns a thinker's hidden states into the talker's inputs."""

import functools
from typing import Any

import numpy as np

from talkport.engines.bundle import Bundle
from talkport.errors import InputError
from talkport.types import Array


class Bridge:
    """A two-layer MLP, read when a conversation first holds audio."""

    def __init__(self, bundle: Bundle, file: str) -> None:
        self._bundle, self._file = bundle, file

    def project(self, hidden_states: Any, tokens: int, layer: int, places: list[int]) -> Array:
        """From the caller's [tokens, thinker width] to float32 [places, talker width]."""
        w1, b1, w2, b2 = self._weights
        wanted = (
            f"The conversation holds audio, so it needs hidden_states [{tokens}, {w1.shape[1]}]: "
            f"the thinker's after {layer} layers, for each of its tokens"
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

    @functools.cached_property
    def _weights(self) -> list[Array]:
        with self._bundle.reading(), np.load(self._bundle.folder / self._file) as stored:
            return list(stored.values())
