"""Turns a thinker's hidden states into the talker's inputs."""

import functools
from typing import Any

import numpy as np

from talkport.engines.bundle import Bundle
from talkport.errors import InputError
from talkport.types import Array


class Bridge:
    """A two-layer MLP, read when a conversation first holds media."""

    def __init__(self, bundle: Bundle, file: str) -> None:
        self._bundle, self._file = bundle, file

    def check_states(self, hidden_states: Any, tokens: int, layer: int) -> Array:
        """A caller's, as float32 [tokens, thinker width]."""
        width = self._weights[0].shape[1]
        wanted = (
            f"The conversation holds media, so it needs hidden_states [{tokens}, {width}]: "
            f"the thinker's after {layer} layers, for each of its tokens"
        )
        if hasattr(hidden_states, "detach"):  # torch: NumPy has no bf16 and no GPU
            hidden_states = hidden_states.detach().float().cpu()
        try:
            states = np.asarray(hidden_states, np.float32)
        except (TypeError, ValueError, RuntimeError) as error:
            raise InputError(f"{wanted}, as one array.") from error
        if states.shape not in ((tokens, width), (1, tokens, width)):
            found = "none" if hidden_states is None else list(states.shape)
            raise InputError(f"{wanted}. It got {found}.")
        return states.reshape(tokens, width)

    def project(self, states: Array) -> Array:
        w1, b1, w2, b2 = self._weights
        inner = states @ w1.T + b1
        projected: Array = inner * (1 + np.tanh(inner / 2)) / 2 @ w2.T + b2  # SiLU
        return projected

    @functools.cached_property
    def _weights(self) -> list[Array]:
        with self._bundle.reading(self._file), np.load(self._bundle.folder / self._file) as stored:
            return list(stored.values())
