"""Runs the talker, and the code predictor after it, on some rows of the batch.

A row that a call leaves out is paused: it keeps its state, and can go on later.
"""

from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

import numpy as np

from talkport.engines.interface import Call, Engine
from talkport.engines.manifest import Manifest, Role, Status
from talkport.errors import StageError
from talkport.runtime.generation.request import Request
from talkport.types import Array

_PREFILL = ("talker",)
# As plain numbers: after a frame has swept the caches, looking up an enum member is slow.
_STOPPED, _NOT_FINITE = int(Status.STOPPED), int(Status.NOT_FINITE)
# Each call takes only those inputs that its graphs have.
_IDLE = {"active": 0, "embeds": 0, "codes": -1, "uniform": 0, "forced": -1, "penalty": 1}
_IDLE |= {"talker_filters": 1, "predictor_filters": 1, "step": 0, "recent": -1, "redraw": -1}
_IDLE |= {"padding": 0, "shift": 0}


class _Piece(NamedTuple):
    """A row's tokens in one call."""

    embeds: Array
    codes: Array
    length: int = 1
    samples: bool = True

    def padded(self, length: int) -> "_Piece":
        """At the front, since the talker samples from a call's last token."""
        before = (length - self.length, 0), (0, 0)
        embeds, codes = np.pad(self.embeds, before), np.pad(self.codes, before, constant_values=-1)
        return self._replace(embeds=embeds, codes=codes)


class TalkerRunner:
    """Fills the graphs' inputs from `requests`, which is by row, and records what they sampled."""

    def __init__(self, engine: Engine, manifest: Manifest, requests: Mapping[int, Request]) -> None:
        self._engine, self._graphs, self._requests = engine, manifest.frame_graphs, requests
        self._max_prefill = manifest.limits.max_prefill

    def reset(self, row: int) -> None:
        self._engine.release(row)
        self._engine.clear("talker", row, Role.STATE)

    def prefill(self, rows: Collection[int], most: int | None = None) -> Call:
        """The next piece of each row's prompt. A last piece also samples the first frame."""
        pieces, most = {}, most or self._max_prefill
        for row in rows:
            request = self._requests[row]
            end = request.position + most
            if request.position + 1 < request.piece_end < end:
                end = request.piece_end
            embeds, codes = request.prompt_piece(request.position, end)
            pieces[row] = _Piece(embeds, codes, len(embeds), request.prefill_left == len(embeds))
        length = max(piece.length for piece in pieces.values())
        call = self._run({row: piece.padded(length) for row, piece in pieces.items()}, length)
        for row, piece in pieces.items():
            if not piece.samples:  # a talker may take a call's last token for audio
                self._requests[row].position -= 1  # so it is read again
        return call

    def step(self, rows: Collection[int]) -> Call:
        """One decode step, which samples a frame for each of `rows`."""
        requests = {row: self._requests[row] for row in rows}
        pieces = {row: _Piece(r.text_at(r.next_token), r.steps[-1]) for row, r in requests.items()}
        return self._run(pieces, 1)

    def _run(self, pieces: Mapping[int, _Piece], length: int) -> Call:
        graphs = self._graphs if any(piece.samples for piece in pieces.values()) else _PREFILL
        slots = {row: self._requests[row].position + piece.length for row, piece in pieces.items()}
        call = self._engine.bind(graphs, slots, length)
        arrays = call.arrays
        names, recent = _IDLE.keys() & arrays.keys(), arrays.get("recent")
        columns = [(name, arrays[name]) for name in (*names, "position")]
        values: dict[str, Any]
        for index, row in enumerate(call.rows):
            if row is None or row not in self._requests:
                values = _IDLE | {"position": 0}
            elif row in pieces:
                request = self._requests[row]
                values = _inputs(request, pieces[row], length, recent)
                if "shift" in names:
                    values["shift"] = request.shift_at(slots[row] - length, slots[row])
            else:  # a paused row may write its cache, so it is aimed at its next unused slot
                values = _IDLE | {"position": self._requests[row].position}
            for name, column in columns:
                column[index] = values[name]
        call.start()
        call.wait()
        self._record(call, graphs, pieces)
        return call

    def _record(self, call: Call, graphs: tuple[str, ...], pieces: Mapping[int, _Piece]) -> None:
        arrays = call.arrays
        statuses = {graph: arrays[f"{graph}_status"].tolist() for graph in graphs}
        frames = arrays["frame"].copy()
        for index, row in enumerate(call.rows):
            if row is None or row not in pieces:
                continue
            request, piece = self._requests[row], pieces[row]
            request.position += piece.length
            graph, status = _first_ending(statuses, index)
            if status == _NOT_FINITE:
                # Masked or not, a NaN left in the cache would poison the next request to get it.
                self._engine.clear(graph, row, Role.CACHE)
                request.finish(not_finite(graph, len(request.steps)))
            elif piece.samples and status == _STOPPED:
                request.stopped = True
            elif piece.samples:
                request.steps.append(frames[index])


def _first_ending(statuses: Mapping[str, list[int]], index: int) -> tuple[str, int | None]:
    """The graph that stopped or failed on a row, and which. Later ones ran on its leavings."""
    for graph, status in statuses.items():
        if status[index] in (_STOPPED, _NOT_FINITE):
            return graph, status[index]
    return "", None


def not_finite(stage: str, frame: int) -> StageError:
    return StageError(
        f"The {stage} produced NaN or infinity at frame {frame}. "
        "`talkport verify` finds damaged files and activations that overflow.",
        stage,
    )


def _inputs(request: Request, piece: _Piece, length: int, recent: Array | None) -> dict[str, Any]:
    plan, step = request.plan, len(request.steps)
    return {
        "active": piece.samples,
        "position": request.position,
        "padding": length - piece.length,
        "embeds": piece.embeds,
        "codes": piece.codes,
        "step": step,
        "recent": -1 if recent is None else _recent_codes(request, recent.shape[1]),
        "talker_filters": plan.talker_filters,
        "predictor_filters": plan.predictor_filters,
        "penalty": plan.penalty,
        "uniform": plan.uniform[step],
        "redraw": plan.redraw[step],
        "forced": plan.forced[step],
    }


def _recent_codes(request: Request, window: int) -> Array:
    """The last rows of codes, reaching into the prompt and past its start if need be."""
    rows = request.steps[-window:]
    if len(rows) < window:
        codes = request.prompt.codes
        padding = [np.full_like(codes[0], -1)] * window
        rows = [*padding, *codes[codes[:, 0] >= 0][-window:], *rows]
    return np.array(rows[-window:])
