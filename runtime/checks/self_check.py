"""A few forced frames, stored at export, that a GPU must reproduce before it may speak.

An engine can build and load, and still compute nonsense on some card or driver.
"""

from pathlib import Path
from typing import Any

import numpy as np

from talkport.engines.bundle import Bundle
from talkport.engines.gpu.profiles import buckets
from talkport.engines.interface import Engine
from talkport.errors import EngineError
from talkport.runtime.checks.replay import MAX_LOGIT_ERRORS, Results, compare, replay
from talkport.runtime.generation.request import Request
from talkport.runtime.options import Sampling
from talkport.runtime.prompts.layout import Prompt

FRAMES = 15  # a codec chunk of each length: 1, 2, 4 and 8
# A failed check cannot be overridden, so fp32 is allowed the rounding of a driver that forces TF32.
_LEAST_LIMIT = 0.02


def save_self_check(path: Path, prompt: Prompt, expected: Results) -> None:
    arrays: dict[str, Any] = {"steps": expected.steps, "audio": expected.audio, **expected.logits}
    np.savez(path, embeds=prompt.embeds, codes=prompt.codes, words=prompt.trailing_text, **arrays)


def run_self_check(bundle: Bundle, engine: Engine) -> None:
    manifest = bundle.manifest
    if manifest.self_check is None:
        return
    with np.load(bundle.folder / manifest.self_check) as stored:
        prompt = Prompt(
            stored["embeds"], stored["codes"], stored["words"], lead=1, room=FRAMES, seconds=0
        )
        logits = {stage: stored[stage] for stage in manifest.frame_graphs}
        expected = Results(stored["steps"], logits, stored["audio"])
    limit = max(MAX_LOGIT_ERRORS[manifest.precision], _LEAST_LIMIT)
    # Every batch bucket has its own kernels. This also compiles and captures them before speech.
    for bucket in buckets(manifest.limits.max_batch):
        request = Request(manifest, prompt, Sampling(greedy=True), FRAMES)
        request.draws.forced[:] = expected.steps
        found = replay(engine, manifest, request, row=bucket - 1)
        if not np.array_equal(found.steps, expected.steps):
            raise _wrong(bundle, "it did not take the codes that it was given")
        for result in compare(expected, found, limit):
            if not result.passed:
                figure = f"an SNR of {result.snr_db or 0:.0f} dB"
                if result.logit_error is not None:
                    figure = f"an error of {result.logit_error:.2g}, against a limit of {limit}"
                raise _wrong(
                    bundle, f"the {result.stage}'s results at batch {bucket} have {figure}"
                )


def _wrong(bundle: Bundle, symptom: str) -> EngineError:
    return EngineError(
        f"{bundle.folder} failed its self-check on this GPU: {symptom}. "
        "Another --precision or driver may work."
    )
