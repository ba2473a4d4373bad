"""Writes the bundle that speaks: the talker, the predictor, the codec and any cloning encoder."""

import math
import shutil
import tempfile
from dataclasses import replace
from pathlib import Path

import msgspec
import numpy as np

from talkport.engines.bundle import Bundle, write_manifest
from talkport.engines.manifest import BaseManifest, Cloning, Manifest
from talkport.exporter.calibration import calibrate
from talkport.exporter.calibration.takes import record_takes
from talkport.exporter.families.model import Model
from talkport.exporter.lowering import codec_lowering, predictor_lowering, talker_lowering
from talkport.exporter.options import MAX_CHUNK, ExportOptions
from talkport.exporter.reference import Reference
from talkport.exporter.stages.codec import Codec
from talkport.exporter.stages.encoder import Encoder, EncoderParts
from talkport.exporter.stages.predictor import build_predictor
from talkport.exporter.stages.stage import Stage
from talkport.exporter.stages.talker import Talker
from talkport.exporter.writer import SELF_CHECK_FILE, Writer
from talkport.runtime.checks.self_check import save_self_check
from talkport.runtime.prompts.builder import PromptBuilder

_LONGEST_CLIP_SECONDS = 60
_BRIDGE_FILE = "bridge.npz"
_DRAFT_ROWS, _DRAFT_CONTEXT = 8, 1024


def build_stages(model: Model, options: ExportOptions) -> dict[str, Stage]:
    kind, context = (options.target, options.precision), options.limits.context
    stages: dict[str, Stage] = {"talker": Talker(model.talker, talker_lowering(*kind), context)}
    if model.predictor:
        lowering = predictor_lowering(*kind)
        stages["predictor"] = build_predictor(options.predictor, model.predictor, lowering)
    # A short row is padded to the longest chunk, past its last real frame.
    frames = context + MAX_CHUNK
    return stages | {"codec": Codec(model.codec, frames, codec_lowering(*kind))}


def build_encoder(model: Model, parts: EncoderParts, options: ExportOptions) -> tuple[Stage, int]:
    """And the samples in its longest clip."""
    samples = _LONGEST_CLIP_SECONDS * parts.sample_rate
    samples = min(samples, options.limits.context * parts.frame_samples)
    frames = math.ceil(samples / parts.frame_samples)
    return Encoder(parts, frames, model.talker.decoder.width), samples


def draft_options(model: Model) -> ExportOptions:
    """Of the bundle that speaks to calibrate."""
    return ExportOptions(max_batch=_DRAFT_ROWS, context=min(_DRAFT_CONTEXT, model.max_context))


def write_speech(writer: Writer, model: Model, thinker: BaseManifest | None) -> Bundle:
    """`thinker` is the one that it speaks for."""
    with tempfile.TemporaryDirectory(dir=writer.folder) as scratch:
        rounded = _calibrated(writer, model, Path(scratch)) if writer.options.calibrates else model
        return _write(writer, model, rounded, thinker)


def _write(writer: Writer, model: Model, rounded: Model, thinker: BaseManifest | None) -> Bundle:
    options, folder, gpu = writer.options, writer.folder, writer.options.gpu_limits
    stages = build_stages(rounded, options)
    graphs = {name: writer.write_graph(name, stage, gpu) for name, stage in stages.items()}
    cloning = _write_encoder(writer, model)
    text = writer.write_text(model.tokenizer, model.text_table)
    if model.bridge:
        np.savez(folder / _BRIDGE_FILE, *(weight.read().numpy() for weight in model.bridge))
        text = msgspec.structs.replace(text, bridge=_BRIDGE_FILE)
    manifest = Manifest(
        **writer.manifest_fields(model, graphs, gpu),
        predictor_form=options.predictor,
        audio=model.audio,
        sampling=model.sampling,
        voices=model.voices,
        text=text,
        prompt=model.prompt,
        cloning=cloning,
        thinker=thinker.fingerprint if thinker else msgspec.UNSET,
        thinker_weights_sha256=thinker.weights_sha256 if thinker else "",
    )
    if gpu:
        writer.progress("Computing the self-check")
        prompt = PromptBuilder(Bundle(folder, manifest)).build("Hi.")
        reference = Reference(rounded, manifest.limits.context)  # so it judges the device alone
        path = folder / SELF_CHECK_FILE
        save_self_check(path, manifest, prompt, reference.run, reference.drawable)
        manifest = writer.with_self_check(manifest)
    write_manifest(folder, manifest)
    return Bundle(folder, manifest)


def _calibrated(writer: Writer, model: Model, scratch: Path) -> Model:
    """An int8 draft of the bundle speaks first, as its weights are mapped and never held."""
    options = draft_options(model)
    (folder := scratch / "draft").mkdir()
    drafter = Writer(
        folder, writer.source, options, lambda step: writer.progress(f"{step} (draft)")
    )
    draft = write_speech(drafter, replace(model, encoder=None), None)
    takes = record_takes(draft, writer.progress("Speaking, to calibrate"))
    shutil.rmtree(folder)
    kind = writer.options.target, writer.options.precision
    talker, predictor = talker_lowering(*kind).matrices, predictor_lowering(*kind).matrices
    grids = talker.grid, talker.grid if predictor == talker else None
    return calibrate(model, takes, grids, scratch, writer.progress)


def _write_encoder(writer: Writer, model: Model) -> Cloning | None:
    if (parts := model.encoder) is None:
        return None
    encoder, samples = build_encoder(model, parts, writer.options)
    return Cloning(writer.write_graph("encoder", encoder, None), parts.sample_rate, samples)
