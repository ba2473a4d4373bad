"""Runs the thinker's graphs, and its encoders as a prefill reaches their tokens."""

from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from talkport.engines.interface import Call, Engine
from talkport.engines.manifest import Role, Status
from talkport.errors import StageError
from talkport.runtime.chat.conversation import Reader
from talkport.runtime.chat.prompter import Prompter
from talkport.runtime.chat.request import TextRequest
from talkport.types import Array

_IDLE = {"embeds": 0, "deep": 0, "shift": 0, "uniform": 0, "thinker_filters": 1, "padding": 0}


class ThinkerRunner:
    """Fills the graphs' inputs from `requests`, which is by row, and records what they sampled."""

    def __init__(
        self, engine: Engine, prompter: Prompter, requests: Mapping[int, TextRequest]
    ) -> None:
        self._engine, self._requests, self._embed = engine, requests, prompter.embed
        self._graphs = prompter.manifest.frame_graphs
        self._deep_layers = prompter.manifest.graphs["vision"].outputs[0].sized(1, 1)[1] - 1
        self._readers: dict[int, tuple[Reader, Array]] = {}  # with the tokens that are encoded

    def reset(self, row: int) -> None:
        conversation = self._requests[row].conversation
        reader = Reader(conversation, self._embed, self._engine.encode, self._deep_layers)
        self._readers[row] = reader, conversation.encoded

    def release(self, row: int) -> None:
        self._readers.pop(row, None)
        self._engine.release(row)

    def prefill(self, row: int, most: int) -> Call:
        """The next piece of a conversation. The last piece also samples the reply's first token."""
        request, (reader, encoded) = self._requests[row], self._readers[row]
        start, length = request.position, min(most, request.prefill_left)
        call = self._run({row: reader.read(start, start + length)}, length)
        if "states" in call.arrays:
            states = call.arrays["states"][call.rows.index(row)]
            request.states.append(states[encoded[start : start + length]])
        self._record(call, [row], length)
        return call

    def step(self, rows: Collection[int]) -> Call:
        requests = {row: self._requests[row] for row in rows}
        inputs = {
            row: {"embeds": self._embed(np.array(r.tokens[-1])), "shift": r.conversation.shift[-1]}
            for row, r in requests.items()
        }
        call = self._run(inputs, 1)
        self._record(call, rows, 1)
        return call

    def _run(self, inputs: Mapping[int, Mapping[str, Array]], length: int) -> Call:
        slots = {row: self._requests[row].position + length for row in inputs}
        call = self._engine.bind(self._graphs, slots, length)
        for index, row in enumerate(call.rows):
            request = None if row is None else self._requests.get(row)
            # A paused row may write its cache, so it is aimed at its next unused slot.
            values: dict[str, Any] = _IDLE | {"position": request.position if request else 0}
            if request and row is not None and row in inputs:
                values |= inputs[row]
                values["thinker_filters"] = request.filters
                values["uniform"] = request.uniform[len(request.tokens)]
            for name in values.keys() & call.arrays.keys():
                call.arrays[name][index] = values[name]
        call.start()
        call.wait()
        return call

    def _record(self, call: Call, rows: Collection[int], length: int) -> None:
        for row in rows:
            request, index = self._requests[row], call.rows.index(row)
            request.position += length
            if call.arrays["thinker_status"][index] == Status.NOT_FINITE:
                # Masked or not, a NaN left in the cache would poison the next request to get it.
                for graph in self._graphs:
                    self._engine.clear(graph, row, Role.CACHE)
                advice = "`talkport verify` finds damaged files and activations that overflow."
                message = f"The thinker produced NaN or infinity at token {request.position}."
                request.position = 0  # so that none of it is kept
                request.finish(StageError(f"{message} {advice}", "thinker"))
            elif not request.prefill_left:
                request.add_token(int(call.arrays["token"][index, 0]))
