"""Runs the talker, and the code predictor after it, on some rows of the batch.

A row that a call leaves out is paused: it keeps its state, and can go on later.
"""

from collections.abc import Collection, Iterable, Mapping
from typing import Any

import numpy as np

from talkport.engines.interface import Call, Engine
from talkport.engines.manifest import Manifest, Role, Status
from talkport.errors import EngineError
from talkport.runtime.generation.request import Request
from talkport.types import Array

_PREFILL = ("talker",)
# As plain numbers: after a frame has swept the caches, looking up an enum member is slow.
_STOPPED, _NOT_FINITE = int(Status.STOPPED), int(Status.NOT_FINITE)
# Each call takes only those inputs that its graphs have.
_IDLE = {"active": 0, "embeds": 0, "codes": -1, "uniform": 0, "forced": -1, "penalty": 1}
_IDLE |= {"talker_filters": 1, "predictor_filters": 1, "step": 0, "recent": -1, "redraw": -1}


class TalkerRunner:
    """Fills the graphs' inputs from `requests`, which is by row, and records what they sampled."""

    def __init__(self, engine: Engine, manifest: Manifest, requests: Mapping[int, Request]) -> None:
        self._engine, self._graphs, self._requests = engine, manifest.frame_graphs, requests
        self._max_prefill = manifest.limits.max_prefill

    def reset(self, row: int) -> None:
        self._engine.clear("talker", row, Role.STATE)

    def advance(self, row: int) -> Call:
        return self.prefill(row) if self._requests[row].prefill_left else self.step([row])

    def prefill(self, row: int, most: int | None = None) -> Call:
        """Prefill the next piece of a row's prompt. The last piece also samples the first frame."""
        request = self._requests[row]
        piece = slice(request.position, request.position + (most or self._max_prefill))
        embeds, codes = request.prompt.embeds[piece].copy(), request.prompt.codes[piece]
        first_text = piece.start - (len(request.prompt.embeds) - request.prompt.lead)
        for i in range(max(-first_text, 0), len(embeds)):
            embeds[i] += request.text_at(first_text + i)
        last = piece.stop >= len(request.prompt.embeds)
        call = self._run({row: (embeds, codes)}, len(embeds), sample=last)
        if not last:  # a talker may take a call's last token for audio, so it is read again
            request.position -= 1
        return call

    def step(self, rows: Collection[int]) -> Call:
        """One decode step, which samples a frame for each of `rows`."""
        requests = {row: self._requests[row] for row in rows}
        tokens = {row: (r.text_at(r.next_token), r.steps[-1]) for row, r in requests.items()}
        return self._run(tokens, 1, sample=True)

    def _run(self, tokens: Mapping[int, tuple[Array, Array]], length: int, *, sample: bool) -> Call:
        graphs = self._graphs if sample else _PREFILL
        call = self._engine.bind(graphs, tokens.keys(), length)
        arrays = call.arrays
        names, recent = _IDLE.keys() & arrays.keys(), arrays.get("recent")
        columns = [(name, arrays[name]) for name in (*names, "position")]
        for index, row in enumerate(call.rows):
            request = self._requests.get(row)
            if request is not None and row in tokens:
                values = _inputs(request, *tokens[row], recent, sample)
            else:  # an idle row still writes its cache, so it is aimed at its next unused slot
                values = _IDLE | {"position": request.position if request else 0}
            for name, column in columns:
                column[index] = values[name]
        call.run()
        self._record(call, graphs, tokens, length, sample=sample)
        return call

    def _record(
        self, call: Call, graphs: tuple[str, ...], rows: Iterable[int], length: int, *, sample: bool
    ) -> None:
        arrays = call.arrays
        statuses = {graph: arrays[f"{graph}_status"].tolist() for graph in graphs}
        frames = arrays["frame"].copy()
        for row in rows:
            request, index = self._requests[row], row - call.rows.start
            request.position += length
            graph, status = _first_ending(statuses, index)
            if status == _NOT_FINITE:
                # Masked or not, a NaN left in the cache would poison the row's next request.
                self._engine.clear(graph, row, Role.CACHE)
                request.finish(not_finite(graph, len(request.steps)))
            elif sample and status == _STOPPED:
                request.stopped = True
            elif sample:
                request.steps.append(frames[index])


def _first_ending(statuses: Mapping[str, list[int]], index: int) -> tuple[str, int | None]:
    """The graph that stopped or failed on a row, and which. Later ones ran on its leavings."""
    for graph, status in statuses.items():
        if status[index] in (_STOPPED, _NOT_FINITE):
            return graph, status[index]
    return "", None


def not_finite(stage: str, frame: int) -> EngineError:
    return EngineError(
        f"The {stage} produced NaN or infinity at frame {frame}. "
        "`talkport verify` finds damaged files and activations that overflow."
    )


def _inputs(
    request: Request, embeds: Array, codes: Array, recent: Array | None, active: bool
) -> dict[str, Any]:
    draws, step = request.draws, len(request.steps)
    return {
        "active": active,
        "position": request.position,
        "embeds": embeds,
        "codes": codes,
        "step": step,
        "recent": -1 if recent is None else _recent_codes(request, recent.shape[1]),
        "talker_filters": draws.talker_filters,
        "predictor_filters": draws.predictor_filters,
        "penalty": draws.penalty,
        "uniform": draws.uniform[step],
        "redraw": draws.redraw[step],
        "forced": draws.forced[step],
    }


def _recent_codes(request: Request, window: int) -> Array:
    """The last rows of codes, reaching into the prompt and past its start if need be."""
    rows = request.steps[-window:]
    if len(rows) < window:
        codes = request.prompt.codes
        padding = [np.full_like(codes[0], -1)] * window
        rows = [*padding, *codes[codes[:, 0] >= 0][-window:], *rows]
    return np.array(rows[-window:])
