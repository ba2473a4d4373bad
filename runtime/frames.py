"""The frame loop: the talker and any predictor, for requests that each hold a row."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from talkport.engines.engine import Array, Call, Engine
from talkport.engines.errors import EngineError
from talkport.engines.manifest import AudioFormat, Manifest, Role, Status
from talkport.runtime.families.script import CLOSING_WORDS
from talkport.runtime.prompt import Prompt
from talkport.runtime.sampling import Draws

_PREFILL = ("talker",)
# As plain numbers: after a frame has swept the caches, looking up an enum member is slow.
_STOPPED, _NOT_FINITE = int(Status.STOPPED), int(Status.NOT_FINITE)
# Each call takes only those inputs that its graphs have.
_IDLE = {"active": 0, "embeds": 0, "codes": -1, "uniform": 0, "forced": -1, "penalty": 1}
_IDLE |= {"talker_filters": 1, "predictor_filters": 1, "step": 0, "recent": -1, "redraw": -1}


@dataclass
class Request:
    prompt: Prompt
    draws: Draws
    more_words: bool = False  # while they still arrive, the prompt's closing words are held back
    words: list[Array] = field(init=False)
    position: int = 0  # cache slots filled
    steps: list[Array] = field(default_factory=list)  # the codes that each drew: int32 [codebooks]
    stopped: bool = False
    error: EngineError | None = None

    def __post_init__(self) -> None:
        self.words = list(self.prompt.words[: -CLOSING_WORDS if self.more_words else None])

    def add_words(self, vectors: Array, *, last: bool) -> None:
        """Safe while another thread takes steps."""
        self.words.extend([*vectors, *(self.prompt.words[-CLOSING_WORDS:] if last else ())])
        self.more_words = not last

    @property
    def prefilling(self) -> bool:
        return self.position < len(self.prompt.embeds)

    @property
    def next_word(self) -> int:
        return self.prompt.lead - 1 + len(self.steps)

    @property
    def starved(self) -> bool:
        """It must pause until its next word is there."""
        return self.more_words and self.next_word >= len(self.words)

    def word(self, index: int) -> Array:
        return self.words[min(index, len(self.words) - 1)]

    def recent(self, window: int) -> Array:
        """The last rows of codes, reaching into the prompt and past its start if need be."""
        rows = self.steps[-window:]
        if len(rows) < window:
            codes = self.prompt.codes
            rows = [
                *[np.full_like(codes[0], -1)] * window,
                *codes[codes[:, 0] >= 0][-window:],
                *rows,
            ]
        return np.array(rows[-window:])


def frames_of(steps: Sequence[Array] | Array, audio: AudioFormat) -> Array:
    """The frames that these steps complete, as the codec takes them."""
    drawn = np.array(steps, np.int32).reshape(-1, audio.codebooks)
    if audio.lead_steps:
        index = np.arange(len(drawn) - audio.lead_steps)[:, None] + audio.code_delays
        drawn = np.take_along_axis(drawn, index, 0)
    # A model with delays can draw its start and end markers anywhere.
    return np.asarray(np.minimum(drawn, np.subtract(audio.code_counts, 1)), np.int32)


class FrameLoop:
    """Rows that a call leaves out are paused: they keep their state, and can go on later."""

    def __init__(self, engine: Engine, manifest: Manifest) -> None:
        self._engine, self._graphs = engine, manifest.frame_graphs
        self._max_prefill = manifest.limits.max_prefill
        self._requests: dict[int, Request] = {}

    def admit(self, row: int, request: Request) -> None:
        self._engine.clear("talker", row, Role.STATE)
        self._requests[row] = request

    def release(self, row: int) -> None:
        self._requests.pop(row, None)

    def advance(self, row: int) -> Call:
        return self.prefill(row) if self._requests[row].prefilling else self.step([row])

    def prefill(self, row: int, most: int | None = None) -> Call:
        """Read the next piece of a row's prompt. The last piece is also the first step."""
        request = self._requests[row]
        piece = slice(request.position, request.position + (most or self._max_prefill))
        embeds, codes = request.prompt.embeds[piece].copy(), request.prompt.codes[piece]
        first_word = piece.start - (len(request.prompt.embeds) - request.prompt.lead)
        for i in range(max(-first_word, 0), len(embeds)):
            embeds[i] += request.word(first_word + i)
        last = piece.stop >= len(request.prompt.embeds)
        call = self._run({row: (embeds, codes)}, len(embeds), draw=last)
        if not last:  # a talker may take a call's last token for audio, so it is read again
            request.position -= 1
        return call

    def step(self, rows: Collection[int]) -> Call:
        """Draw once more for each of `rows`."""
        requests = {row: self._requests[row] for row in rows}
        tokens = {row: (r.word(r.next_word), r.steps[-1]) for row, r in requests.items()}
        return self._run(tokens, 1, draw=True)

    def _run(self, tokens: Mapping[int, tuple[Array, Array]], length: int, *, draw: bool) -> Call:
        graphs = self._graphs if draw else _PREFILL
        call = self._engine.bind(graphs, tokens.keys(), length)
        arrays = call.arrays
        names, recent = _IDLE.keys() & arrays.keys(), arrays.get("recent")
        columns = [(name, arrays[name]) for name in (*names, "position")]
        for index, row in enumerate(call.rows):
            request = self._requests.get(row)
            if request is not None and row in tokens:
                values = _inputs(request, *tokens[row], recent, draw)
            else:  # an idle row still writes its cache, so it is aimed at its next unused slot
                values = _IDLE | {"position": request.position if request else 0}
            for name, column in columns:
                column[index] = values[name]
        call.run()
        self._record(call, graphs, tokens, length, draw=draw)
        return call

    def _record(
        self, call: Call, graphs: tuple[str, ...], rows: Iterable[int], length: int, *, draw: bool
    ) -> None:
        arrays = call.arrays
        statuses = {graph: arrays[f"{graph}_status"].tolist() for graph in graphs}
        frames = arrays["frame"].copy()
        for row in rows:
            request, index = self._requests[row], row - call.rows.start
            request.position += length
            graph, status = _first_ending(statuses, index)
            if status == _NOT_FINITE:
                request.error = not_finite(graph, len(request.steps))
                # Masked or not, a NaN left in the cache would poison the row's next request.
                self._engine.clear(graph, row, Role.CACHE)
            elif draw and status == _STOPPED:
                request.stopped = True
            elif draw:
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
        "recent": -1 if recent is None else request.recent(recent.shape[1]),
        "talker_filters": draws.talker_filters,
        "predictor_filters": draws.predictor_filters,
        "penalty": draws.penalty,
        "uniform": draws.uniform[step],
        "redraw": draws.redraw[step],
        "forced": draws.forced[step],
    }
