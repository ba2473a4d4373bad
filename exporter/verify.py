"""Compares a bundle, on its own device, with the checkpoint that it came from."""

import contextlib
import functools
from dataclasses import asdict, dataclass, replace
from pathlib import Path

import torch

from talkport.engines.bundle import Bundle, open_bundle
from talkport.engines.manifest import GraphSpec, Role
from talkport.engines.targets import open_engine
from talkport.errors import InputError
from talkport.exporter.export import build_stages
from talkport.exporter.families import read_model
from talkport.exporter.families.model import Model
from talkport.exporter.layers.linear import Linear
from talkport.exporter.options import ExportOptions
from talkport.exporter.reference import Reference, text_rows
from talkport.exporter.stages.codec import Codec
from talkport.exporter.stages.stage import Stage
from talkport.runtime.checks.replay import MAX_LOGIT_ERRORS, Comparison, Replay, compare, forced
from talkport.runtime.checks.sample_text import sample_text
from talkport.runtime.checks.self_check import random_steps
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
    device: int | None = None,
    progress: Progress = no_progress,
) -> list[StageReport]:
    """The bundle speaks `text`, and the checkpoint's modules are then given the codes it drew."""
    bundle = open_bundle(folder, hash_all=True)
    manifest = bundle.manifest
    model = _read_source(bundle, checkpoint, codec)
    stages = build_stages(model, _options(bundle))
    # Any form of the codec is float32, and the plain one names its layers as the reference does.
    stages["codec"] = Codec(model.codec, manifest.limits.context)
    if list(map(_dimensions, stages.values())) != list(map(_dimensions, manifest.graphs.values())):
        raise InputError(f"That is not the checkpoint of {folder}: their shapes differ.")
    text = text or sample_text(manifest)
    prompts = PromptBuilder(bundle)
    reference = Reference(model, manifest.limits.context)
    progress("Running the bundle")
    with contextlib.closing(open_engine(bundle, device=device)) as engine:
        request = Request(manifest, prompts.build(text), Sampling(seed=0), frames)
        found = Replay(engine, manifest, [request]).results()
        steps = random_steps(manifest.audio, manifest.audio.lead_steps + _OPENING_FRAMES)
        opening = Replay(engine, manifest, [forced(manifest, prompts.build("Hi."), steps)])
        opening.results()
        wrong_draws = opening.wrong_draws(reference.drawable)

    progress("Running the checkpoint")
    exact_prompt = PromptBuilder(bundle, functools.partial(text_rows, model.text_table)).build(text)
    expected = reference.run(exact_prompt, found.steps)
    reports = [
        _report(result, stages[result.stage], reference.peaks.get(result.stage, {}))
        for result in compare(expected, found, MAX_LOGIT_ERRORS[manifest.precision])
    ]
    return [
        replace(report, wrong_draws=wrong, passed=report.passed and not wrong)
        for report in reports
        for wrong in [wrong_draws.get(report.stage)]
    ]


def _dimensions(graph: Stage | GraphSpec) -> list[object]:
    """What a graph's inputs say of its model, however its cache and state are laid out."""
    caches = [spec.shape[1::2] for spec in graph.inputs if spec.role is Role.CACHE]
    state = sum(spec.bytes(1, 1) for spec in graph.inputs if spec.role is Role.STATE)
    others = [s for s in graph.inputs if not (s.role.per_row or s.name.startswith(("page", "pad")))]
    return [caches, state, others]


def _options(bundle: Bundle) -> ExportOptions:
    manifest = bundle.manifest
    return ExportOptions(
        target=manifest.target,
        precision=manifest.precision,
        predictor=manifest.predictor_form,
        context=manifest.limits.context,
    )


def _read_source(bundle: Bundle, checkpoint: str | None, codec: Path | None) -> Model:
    source = bundle.manifest.source
    if checkpoint is None and source.revision is None:
        raise InputError(
            f"{bundle.folder} was exported from a folder named {source.name}. "
            "Say where that is with --checkpoint."
        )
    revision = None if checkpoint else source.revision
    return read_model(checkpoint or source.name, codec, revision)[1]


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
