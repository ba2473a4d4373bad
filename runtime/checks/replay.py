"""Runs a few frames with their logits read back, and compares them with what was expected.

Free-running speech cannot be compared across precisions, since one different code changes all that
follows. So both sides are given the same codes.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from talkport.engines.interface import Call, Engine
from talkport.engines.manifest import Manifest, Precision
from talkport.runtime.checks.sampling import count_wrong_codes
from talkport.runtime.generation.codec import CodecRunner
from talkport.runtime.generation.request import Request, frames_of
from talkport.runtime.generation.talker import TalkerRunner
from talkport.runtime.options import Sampling
from talkport.runtime.prompts.layout import Prompt
from talkport.types import Array

MIN_CODEC_DECIBELS = 50.0
# None is tuned on the published weights. Those for 16 bits are a few times the rounding of a
# trained decoder. That for int8 leaves room for the 69% top-1 agreement that has been reported for
# a real predictor that sounded clean, which with Gaussian logits is an error of 0.2.
MAX_LOGIT_ERRORS: dict[Precision, float] = {
    "fp32": 0.002,
    "fp16": 0.02,
    "bf16": 0.1,
    "int8": 0.25,
    "fp8": 0.35,
    "int6": 0.35,
    "int4": 0.5,
}


@dataclass(frozen=True)
class Results:
    """What a bundle, or the checkpoint, computed for one request."""

    steps: Array  # int32 [steps, codebooks]: the codes as they were sampled
    logits: dict[str, Array]  # by stage: [steps, codes, vocabulary]
    audio: Array


@dataclass(frozen=True)
class Comparison:
    """How near one stage came to what was expected."""

    stage: str
    passed: bool
    logit_error: float | None = None
    top1_agreement: float | None = None
    snr_db: float | None = None


def forced(manifest: Manifest, prompt: Prompt, steps: Array) -> Request:
    """A request that takes these codes in place of its own."""
    frames = len(steps) - manifest.audio.lead_steps
    request = Request(manifest, prompt, Sampling(greedy=True), frames)
    request.plan.forced[:] = steps
    return request


class Replay:
    """Runs copies of one request as a batch, and reports on the last.

    Nothing else may be using the engine. As a context, it gives the rows back.
    """

    def __init__(self, engine: Engine, manifest: Manifest, copies: Sequence[Request]) -> None:
        self._engine, self._manifest, self._requests = engine, manifest, dict(enumerate(copies))
        self._talker = TalkerRunner(engine, manifest, self._requests)

    def results(self) -> Results:
        """Run until the request stops or its plan runs out."""
        rows, manifest = list(self._requests), self._manifest
        request, gpu = self._requests[rows[-1]], manifest.gpu_limits
        fitting = gpu.pages_for(manifest.limits.context) // gpu.pages_for(request.prefill_left)
        size = min(gpu.prefill_rows, fitting)
        for row in rows:
            self._talker.reset(row)
        for group in (rows[start : start + size] for start in range(0, len(rows), size)):
            while self._requests[group[0]].prefill_left:
                call = self._checked(self._talker.prefill(group))
        logits: dict[str, list[Array]] = {stage: [] for stage in manifest.frame_graphs}
        while not request.stopped:
            for stage, kept in logits.items():
                kept.append(call.read(f"{stage}_logits")[call.rows.index(rows[-1])].copy())
            if len(request.steps) == len(request.plan.forced):
                break
            call = self._checked(self._talker.step(rows))
        stacked = {stage: np.array(kept) for stage, kept in logits.items()}
        audio = self._decode(frames_of(request.steps, manifest.audio))
        return Results(np.array(request.steps), stacked, audio)

    def wrong_codes(self, drawable: Array) -> dict[str, int]:
        """After `results` of forced codes: how many codes each stage then samples wrongly."""
        return count_wrong_codes(self._talker, self._manifest, self._requests, drawable)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        for row in self._requests:
            self._engine.release(row)

    def _checked(self, call: Call) -> Call:
        for request in self._requests.values():
            if isinstance(request.outcome, BaseException):
                raise request.outcome
        return call

    def _decode(self, codes: Array) -> Array:
        """In chunks of 1, 2, 4 frames and so on, since each length may have kernels of its own."""
        codec, longest = CodecRunner(self._engine, self._manifest), self._manifest.limits.max_chunk
        rows = list(self._requests)[-self._manifest.gpu_limits.codec_rows :]
        for row in rows:
            codec.reset(row)
        ends = np.cumsum([min(2**i, longest) for i in range(len(codes))], dtype=int)
        chunks = np.split(codes, ends[ends < len(codes)])
        audio = [
            codec.start(dict.fromkeys(rows, chunk), rows * (chunk is chunks[-1])).audio()[rows[-1]]
            for chunk in chunks
        ]
        return np.concatenate(audio)


def compare(expected: Results, found: Results, max_logit_error: float) -> list[Comparison]:
    return [
        *(
            compare_logits(stage, wanted, found.logits[stage], max_logit_error)
            for stage, wanted in expected.logits.items()
        ),
        compare_signal("codec", expected.audio, found.audio, MIN_CODEC_DECIBELS),
    ]


def compare_logits(stage: str, wanted: Array, got: Array, max_error: float) -> Comparison:
    """A logit error is a share of the logits' spread: near 1 for unrelated results."""
    error = _rms(got - wanted) / _rms(wanted - wanted.mean(-1, keepdims=True))
    agreement = float(np.mean(got.argmax(-1) == wanted.argmax(-1)))
    return Comparison(stage, error <= max_error, error, agreement)


def compare_signal(stage: str, wanted: Array, got: Array, least_decibels: float) -> Comparison:
    snr = 20 * math.log10(_rms(wanted) / _rms(got - wanted))
    return Comparison(stage, bool(snr >= least_decibels), snr_db=snr)


def _rms(values: Array) -> float:
    """Never 0, and huge for a NaN, so that ratios of these stay finite."""
    rms = math.sqrt(np.mean(np.square(values, dtype=np.float64)))
    return max(rms, 1e-30) if math.isfinite(rms) else 1e30
