"""Compares a bundle, on its own device, with the checkpoint that it came from."""

import contextlib
import functools
from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from pathlib import Path

import torch

from talkport.engines.bundle import BaseBundle, Bundle, Parts, ThinkerBundle, open_parts
from talkport.engines.manifest import BaseManifest, GraphSpec, Role
from talkport.engines.targets import open_engine
from talkport.errors import InputError
from talkport.exporter import thinker
from talkport.exporter.families import Models, read_models
from talkport.exporter.families.model import Model, ThinkerModel
from talkport.exporter.layers.linear import Linear
from talkport.exporter.model_name import is_demo
from talkport.exporter.options import ExportOptions
from talkport.exporter.reference import Reference, text_rows
from talkport.exporter.speech import build_stages
from talkport.exporter.stages.codec import Codec
from talkport.exporter.stages.stage import Stage
from talkport.runtime.chat.prompter import Prompter
from talkport.runtime.checks.replay import MAX_LOGIT_ERRORS, Comparison, Replay, compare, forced
from talkport.runtime.checks.sample_text import sample_text
from talkport.runtime.checks.self_check import random_steps
from talkport.runtime.checks.thinker import compare as compare_thinker
from talkport.runtime.checks.thinker import make_probe, run_probe
from talkport.runtime.generation.request import Request
from talkport.runtime.options import Sampling
from talkport.runtime.prompts.builder import PromptBuilder
from talkport.types import Progress, no_progress

_OPENING_FRAMES = 2  # after which no family's rules hold a code back


@dataclass(frozen=True, kw_only=True)
class StageReport(Comparison):
    # Of the values around matrix products, the one that comes nearest to overflowing its type.
    largest_activation: float | None = None
    type_range: float | None = None
    wrong_draws: int | None = None  # codes that its own logits could not have given


def verify(
    folder: Path,
    *,
    text: str | None,
    frames: int,
    checkpoint: str | None = None,
    codec: Path | None = None,
    lora: Path | None = None,
    device: int | None = None,
    progress: Progress = no_progress,
) -> list[StageReport]:
    """Each of its stages, against the same stage of the checkpoint in float32."""
    parts = open_parts(folder, hash_all=True)
    models = _read_source(parts, checkpoint, codec, lora)
    if [part is None for part in parts] != [model is None for model in models]:
        raise _not_its_checkpoint(folder)
    reports = []
    if parts.thinker and models.thinker:
        reports += _verify_thinker(parts.thinker, models.thinker, device, progress)
    if parts.speech and models.speech:
        reports += _verify_speech(parts.speech, models.speech, text, frames, device, progress)
    return reports


def _verify_thinker(
    bundle: ThinkerBundle, model: ThinkerModel, device: int | None, progress: Progress
) -> list[StageReport]:
    """Both read a made-up conversation that holds a sound and a picture."""
    manifest, prompter = bundle.manifest, Prompter(bundle)
    _check_shapes(bundle, thinker.build_stages(model, _options(manifest)))
    progress("Running the bundle's thinker")
    with contextlib.closing(open_engine(bundle, device=device)) as engine:
        (found,), wrong = run_probe(engine, prompter)
    progress("Running the checkpoint's thinker")
    expected = thinker.run_reference(model, make_probe(prompter))
    results = compare_thinker(expected, found, MAX_LOGIT_ERRORS[manifest.precision])
    return [
        _with_wrong_codes(StageReport(**asdict(result)), {"thinker": wrong}) for result in results
    ]


def _verify_speech(
    bundle: Bundle,
    model: Model,
    text: str | None,
    frames: int,
    device: int | None,
    progress: Progress,
) -> list[StageReport]:
    """The bundle speaks `text`, and the checkpoint's modules are then given the codes it drew."""
    manifest = bundle.manifest
    stages = build_stages(model, replace(_options(manifest), predictor=manifest.predictor_form))
    # Any form of the codec is float32, and the plain one names its layers as the reference does.
    stages["codec"] = Codec(model.codec, manifest.limits.context)
    _check_shapes(bundle, stages)
    text = text or sample_text(manifest)
    prompts = PromptBuilder(bundle)
    reference = Reference(model, manifest.limits.context)
    progress("Running the bundle")
    with contextlib.closing(open_engine(bundle, device=device)) as engine:
        request = Request(manifest, prompts.build(text), Sampling(seed=0), frames)
        (found,) = Replay(engine, manifest, [request]).results()
        steps = random_steps(manifest.audio, manifest.audio.lead_steps + _OPENING_FRAMES)
        opening = Replay(engine, manifest, [forced(manifest, prompts.build("Hi."), steps)])
        opening.results()
        wrong_draws = opening.wrong_codes(reference.drawable)

    progress("Running the checkpoint")
    exact_prompt = PromptBuilder(bundle, functools.partial(text_rows, model.text_table)).build(text)
    expected = reference.run(exact_prompt, found.steps)
    reports = [
        _report(result, stages[result.stage], reference.peaks.get(result.stage, {}))
        for result in compare(expected, found, MAX_LOGIT_ERRORS[manifest.precision])
    ]
    return [_with_wrong_codes(report, wrong_draws) for report in reports]


def _with_wrong_codes(report: StageReport, wrong_draws: Mapping[str, int]) -> StageReport:
    wrong = wrong_draws.get(report.stage)
    return replace(report, wrong_draws=wrong, passed=report.passed and not wrong)


def _check_shapes(bundle: BaseBundle, stages: Mapping[str, Stage]) -> None:
    graphs = bundle.manifest.graphs
    if list(map(_dimensions, stages.values())) != list(map(_dimensions, graphs.values())):
        raise _not_its_checkpoint(bundle.folder)


def _not_its_checkpoint(folder: Path) -> InputError:
    return InputError(f"That is not the checkpoint of {folder}: their shapes differ.")


def _dimensions(graph: Stage | GraphSpec) -> list[object]:
    """What a graph's inputs say of its model, however its cache and state are laid out."""
    caches = [spec.shape[1::2] for spec in graph.inputs if spec.role is Role.CACHE]
    state = sum(spec.bytes(1, 1) for spec in graph.inputs if spec.role is Role.STATE)
    others = [s for s in graph.inputs if not (s.role.per_row or s.name.startswith(("page", "pad")))]
    return [caches, state, others]


def _options(manifest: BaseManifest) -> ExportOptions:
    context = manifest.limits.context
    return ExportOptions(target=manifest.target, precision=manifest.precision, context=context)


def _read_source(
    parts: Parts, checkpoint: str | None, codec: Path | None, lora: Path | None
) -> Models:
    bundle = parts.main
    source = bundle.manifest.source
    if checkpoint is None and source.revision is None and not is_demo(source.name):
        raise InputError(
            f"{bundle.folder} was exported from a folder named {source.name}. "
            "Say where that is with --checkpoint."
        )
    if source.lora and not lora:
        raise InputError(
            f"{bundle.folder} was exported with an adapter in a folder named {source.lora}. "
            "Say where that is with --lora."
        )
    revision = None if checkpoint else source.revision
    name, codec = checkpoint or source.name, codec or (Path(source.codec) if source.codec else None)
    return read_models(name, codec, revision, thinker=bool(parts.thinker), lora=lora)[1]


def _report(result: Comparison, stage: Stage, peaks: dict[str, float]) -> StageReport:
    pairs = [
        (peaks[name], torch.finfo(module.dtype).max)
        for name, module in stage.named_modules()
        if isinstance(module, Linear)
    ]
    if not pairs:
        return StageReport(**asdict(result))
    peak, limit = max(pairs, key=lambda pair: pair[0] / pair[1])
    result = replace(result, passed=result.passed and peak < limit)
    return StageReport(**asdict(result), largest_activation=peak, type_range=limit)
