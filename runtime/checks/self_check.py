"""A few forced frames, stored at export, that a GPU must reproduce before it may speak.

An engine can build and load, and still compute nonsense on some card or driver. A stage that does
is given a second chance with its fallback graph: without fused attention, and without TF32.
"""

from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from talkport.engines.bundle import Bundle, ThinkerBundle
from talkport.engines.gpu.fallback import fall_back
from talkport.engines.gpu.profiles import buckets
from talkport.engines.interface import Engine
from talkport.engines.manifest import AudioFormat, BaseManifest, Manifest
from talkport.engines.targets import open_engine
from talkport.errors import StageError
from talkport.runtime.chat.prompter import Prompter
from talkport.runtime.checks import thinker
from talkport.runtime.checks.replay import (
    MAX_LOGIT_ERRORS,
    Comparison,
    Replay,
    Results,
    compare,
    forced,
)
from talkport.runtime.generation.sampling import uniforms
from talkport.runtime.prompts.layout import Prompt
from talkport.types import Array

_FRAMES = 15  # a codec chunk of each length: 1, 2, 4 and 8
_LONGEST = 4096  # slots; the fp32 results for more would take an export too long
# A failed check cannot be overridden, so fp32 is allowed the rounding of a driver that forces TF32.
_LEAST_LIMIT = 0.02


def random_steps(audio: AudioFormat, count: int, seed: int = 0) -> Array:
    steps: Array = (uniforms(seed, count, audio.codebooks) * audio.code_counts).astype(np.int32)
    return steps


def save_self_check(
    path: Path,
    manifest: Manifest,
    prompt: Prompt,
    reference: Callable[[Prompt, Array], Results],
    drawable: Array,
) -> None:
    steps = random_steps(manifest.audio, _FRAMES + manifest.audio.lead_steps)
    room = min(manifest.limits.context, _LONGEST) - len(prompt.embeds) - len(steps)
    filler = random_steps(manifest.audio, max(room, 0), seed=1)
    expected, late = reference(prompt, steps), reference(_lengthened(prompt, filler), steps)
    arrays: dict[str, Any] = {"steps": steps, "audio": expected.audio, **expected.logits}
    arrays |= {"drawable": drawable.astype(np.int32), "filler": filler}
    arrays |= {"late_talker": late.logits["talker"]}
    np.savez(path, embeds=prompt.embeds, codes=prompt.codes, words=prompt.trailing_text, **arrays)


def open_checked_engine(
    bundle: Bundle | ThinkerBundle, threads: int | None, device: int | None
) -> Engine:
    while True:
        engine = open_engine(bundle, threads, device)
        try:
            engine.warm_up()
            if isinstance(bundle, Bundle):
                _check(bundle, engine)
            else:
                _check_thinker(bundle, engine)
        except BaseException as error:
            engine.close()
            if not isinstance(error, StageError):
                raise
            if not (fallback := fall_back(bundle, error, device)):
                raise StageError(
                    f"{bundle.folder} failed its self-check on this GPU: {error} "
                    "Another --precision or driver may work.",
                    error.stage,
                ) from error
            bundle = fallback
        else:
            return engine


def _check(bundle: Bundle, engine: Engine) -> None:
    manifest, limits = bundle.manifest, bundle.manifest.gpu_limits
    if manifest.self_check is None:
        return
    with np.load(bundle.folder / manifest.self_check) as file:
        stored: Mapping[str, Array] = dict(file)
    prompt = Prompt(stored["embeds"], stored["codes"], stored["words"], 1, _FRAMES, seconds=0)
    steps = stored["steps"]
    expected = Results(steps, {s: stored[s] for s in manifest.frame_graphs}, stored["audio"])
    most = limits.pages // limits.pages_for(len(prompt.embeds) + len(steps))
    # Every batch bucket has its own kernels.
    for rows in buckets(min(manifest.limits.max_batch, most)):
        with Replay(
            engine, manifest, [forced(manifest, prompt, steps) for _ in range(rows)]
        ) as run:
            _compare(manifest, expected, run.results(), f"at batch {rows}")
            wrong = run.wrong_codes(stored["drawable"]) if "drawable" in stored else {}
        if stage := next(filter(wrong.get, wrong), None):
            raise StageError(f"the {stage} samples the wrong codes at batch {rows}.", stage)
    if "filler" in stored:  # which format 1 lacks
        late = _lengthened(prompt, stored["filler"])
        expected = replace(expected, logits={"talker": stored["late_talker"]})
        with Replay(engine, manifest, [forced(manifest, late, steps)]) as run:
            _compare(manifest, expected, run.results(), "at the end of the context")


def _check_thinker(bundle: ThinkerBundle, engine: Engine) -> None:
    manifest = bundle.manifest
    if manifest.self_check is None:
        return
    with np.load(bundle.folder / manifest.self_check) as file:
        expected, prompter, limit = dict(file), Prompter(bundle), _limit(manifest)
    gpu = manifest.gpu_limits
    most = gpu.pages // gpu.pages_for(len(thinker.make_probe(prompter).tokens))
    for rows in buckets(min(manifest.limits.max_batch, most)):
        found, wrong = thinker.run_probe(engine, prompter, rows)
        _require(thinker.compare(expected, found, limit), limit, f"at batch {rows}")
        if wrong:
            raise StageError(f"the thinker samples the wrong tokens at batch {rows}.", "thinker")


def _lengthened(prompt: Prompt, filler: Array) -> Prompt:
    embeds = np.pad(prompt.embeds, ((0, len(filler)), (0, 0)))
    return replace(prompt, embeds=embeds, codes=np.concatenate([prompt.codes, filler]))


def _compare(manifest: Manifest, expected: Results, found: Results, where: str) -> None:
    if not np.array_equal(found.steps, expected.steps):
        raise StageError("it did not take the codes that it was given.", "talker")
    _require(compare(expected, found, _limit(manifest)), _limit(manifest), where)


def _limit(manifest: BaseManifest) -> float:
    return max(MAX_LOGIT_ERRORS[manifest.precision], _LEAST_LIMIT)


def _require(results: list[Comparison], limit: float, where: str) -> None:
    for result in results:
        if not result.passed:
            figure = f"an SNR of {result.snr_db or 0:.0f} dB"
            if result.logit_error is not None:
                figure = f"an error of {result.logit_error:.2g}, against a limit of {limit}"
            raise StageError(f"the {result.stage}'s results {where} have {figure}.", result.stage)
