"""Runs a few frames with their logits read back, and compares them with what was expected.

Free-running speech cannot be compared across precisions, since one different code changes all that
follows. So both sides are given the same codes.
"""

import math
from dataclasses import dataclass

import numpy as np

from talkport.engines.interface import Engine
from talkport.engines.manifest import Manifest, Precision
from talkport.runtime.generation.codec import CodecRunner
from talkport.runtime.generation.request import Request, frames_of
from talkport.runtime.generation.talker import TalkerRunner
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
    "int4": 0.5,
}


@dataclass(frozen=True)
class Results:
    """What a bundle, or the checkpoint, computed for one request."""

    steps: Array  # int32 [steps, codebooks]: the codes as they were drawn
    logits: dict[str, Array]  # by stage: [steps, draws, vocabulary]
    audio: Array


@dataclass(frozen=True)
class Comparison:
    """How near one stage came to what was expected."""

    stage: str
    passed: bool
    logit_error: float | None = None
    top1_agreement: float | None = None
    snr_db: float | None = None


def replay(engine: Engine, manifest: Manifest, request: Request, row: int = 0) -> Results:
    """Run `request` until it stops or its draws run out. Nothing else may be using the engine."""
    talker, codec = TalkerRunner(engine, manifest, {row: request}), CodecRunner(engine, manifest)
    talker.reset(row)
    logits: dict[str, list[Array]] = {stage: [] for stage in manifest.frame_graphs}
    while len(request.steps) < len(request.draws.forced) and not request.stopped:
        call = talker.advance(row)
        if isinstance(request.outcome, BaseException):
            raise request.outcome
        for stage, kept in logits.items():
            if len(kept) < len(request.steps):
                kept.append(call.read(f"{stage}_logits")[row - call.rows.start])
    codes = frames_of(request.steps, manifest.audio)
    codec.reset(row)
    # Chunks of 1, 2, 4 frames and so on, since each length may have kernels of its own.
    ends = np.cumsum([min(2**i, manifest.limits.max_chunk) for i in range(len(codes))], dtype=int)
    chunks = np.split(codes, ends[ends < len(codes)])
    audio = [codec.decode_alone(row, chunk, last=chunk is chunks[-1]) for chunk in chunks]
    stacked = {stage: np.array(kept) for stage, kept in logits.items()}
    return Results(np.array(request.steps), stacked, np.concatenate(audio))


def compare(expected: Results, found: Results, max_logit_error: float) -> list[Comparison]:
    """A logit error is a share of the logits' spread: near 1 for unrelated results."""

    def logits(stage: str, wanted: Array, got: Array) -> Comparison:
        error = _rms(got - wanted) / _rms(wanted - wanted.mean(-1, keepdims=True))
        agreement = float(np.mean(got.argmax(-1) == wanted.argmax(-1)))
        return Comparison(stage, error <= max_logit_error, error, agreement)

    snr = 20 * math.log10(_rms(expected.audio) / _rms(found.audio - expected.audio))
    return [
        *(logits(stage, wanted, found.logits[stage]) for stage, wanted in expected.logits.items()),
        Comparison("codec", snr >= MIN_CODEC_DECIBELS, snr_db=snr),
    ]


def _rms(values: Array) -> float:
    """Never 0, and huge for a NaN, so that ratios of these stay finite."""
    rms = math.sqrt(np.mean(np.square(values, dtype=np.float64)))
    return max(rms, 1e-30) if math.isfinite(rms) else 1e30
