"""A checkpoint in, a bundle out."""

import importlib.metadata
import json
import math
import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import msgspec
import numpy as np
import torch

from talkport.engines.bundle import Bundle, peek_manifest, record_file, write_manifest
from talkport.engines.gpu.builder import Builder
from talkport.engines.gpu.profiles import plan_profiles
from talkport.engines.manifest import (
    EXPORT_REVISION,
    FORMAT_VERSION,
    KERNELS_REVISION,
    Cloning,
    GpuLimits,
    GraphSpec,
    Limits,
    Manifest,
    Source,
    TextFiles,
)
from talkport.errors import InputError, TalkportError
from talkport.exporter import staging, tracing
from talkport.exporter.families import read_model
from talkport.exporter.families.common.tokenizer import pack_tokenizer
from talkport.exporter.families.model import Model
from talkport.exporter.layers.experts import ExpertWeights
from talkport.exporter.lowering import codec_lowering, predictor_lowering, talker_lowering
from talkport.exporter.options import MAX_CHUNK, ExportOptions
from talkport.exporter.reference import Reference
from talkport.exporter.source import Located
from talkport.exporter.stages.codec import Codec
from talkport.exporter.stages.encoder import Encoder
from talkport.exporter.stages.predictor import build_predictor
from talkport.exporter.stages.stage import Stage
from talkport.exporter.stages.talker import Talker
from talkport.exporter.unfused import write_unfused
from talkport.exporter.weights import Weight, narrowed
from talkport.runtime.checks import self_check
from talkport.runtime.prompts.builder import PromptBuilder
from talkport.types import Progress, no_progress

_SELF_CHECK_FILE = "self_check.npz"
_LONGEST_CLIP_SECONDS = 60
_GATHERED_EXPERTS_PREFILL = 32  # tokens: on a GPU, each takes scratch for a copy of its experts


def export(
    model: str,
    destination: Path,
    options: ExportOptions,
    progress: Progress = no_progress,
    *,
    keep_existing: bool = False,
) -> None:
    """With `keep_existing`, a bundle that another export finished meanwhile is left as it is."""
    destination = Path(os.path.realpath(destination))
    staging.check_destination(destination)
    builder = Builder(options.device) if options.builds_engines else None
    if builder:
        builder.check_precision(options.precision)
    job = _Job(*read_model(model, options.codec), options, progress)
    if options.context > job.model.max_context:
        raise InputError(
            f"A context of {options.context} is more than this model's {job.model.max_context}."
        )
    try:
        with staging.exclusive(destination):
            if keep_existing and peek_manifest(destination) is not None:
                return
            with staging.staged(destination) as folder:
                bundle = job.write(folder)
                if builder:
                    builder.build(bundle, progress)
    except OSError as error:
        raise TalkportError(
            f"Cannot write the bundle {destination}: {error.strerror or error}. "
            "Nothing there was changed."
        ) from error


def build_stages(model: Model, options: ExportOptions) -> dict[str, Stage]:
    kind = options.target, options.precision
    stages: dict[str, Stage] = {
        "talker": Talker(model.talker, talker_lowering(*kind), options.context)
    }
    if model.predictor:
        lowering = predictor_lowering(*kind)
        stages["predictor"] = build_predictor(options.predictor, model.predictor, lowering)
    # A short row is padded to the longest chunk, past its last real frame.
    frames = options.context + MAX_CHUNK
    return stages | {"codec": Codec(model.codec, frames, codec_lowering(options.target))}


@dataclass(frozen=True)
class _Job:
    source: Located
    model: Model
    options: ExportOptions
    progress: Progress

    @property
    def _gathers_experts(self) -> bool:
        mlp = self.model.talker.decoder.layers[0].side.mlp
        return self.options.target != "cpu" and isinstance(mlp, ExpertWeights)

    @property
    def _limits(self) -> Limits:
        limits = self.options.limits
        if self._gathers_experts:
            return msgspec.structs.replace(limits, max_prefill=_GATHERED_EXPERTS_PREFILL)
        return limits

    @property
    def _gpu_limits(self) -> GpuLimits | None:
        limits = self.options.gpu_limits
        if limits and self._gathers_experts:
            return msgspec.structs.replace(limits, prefill_rows=1)
        return limits

    def write(self, folder: Path) -> Bundle:
        model, options = self.model, self.options
        stages = build_stages(model, options)
        graphs = {name: self._write_graph(name, stage, folder) for name, stage in stages.items()}
        cloning, text = self._write_encoder(folder), self._write_text_files(folder)
        manifest = Manifest(
            format_version=FORMAT_VERSION if self._gpu_limits else 1,
            talkport_version=importlib.metadata.version("talkport"),
            family=model.family,
            fingerprint=model.fingerprint(),
            source=Source(self.source.name, self.source.revision, model.license),
            target=options.target,
            precision=options.precision,
            predictor_form=options.predictor,
            limits=self._limits,
            audio=model.audio,
            sampling=model.sampling,
            voices=model.voices,
            text=text,
            prompt=model.prompt,
            graphs=graphs,
            cloning=cloning,
            kernels=KERNELS_REVISION if options.target == "cpu" else 0,
            export_revision=EXPORT_REVISION,
            gpu=self._gpu_limits,
            files={path.name: record_file(path) for path in sorted(folder.iterdir())},
        )
        if options.target != "cpu":
            manifest = self._add_self_check(Bundle(folder, manifest))
        write_manifest(folder, manifest)
        return Bundle(folder, manifest)

    def _add_self_check(self, bundle: Bundle) -> Manifest:
        self.progress("Computing the self-check")
        manifest, path = bundle.manifest, bundle.folder / _SELF_CHECK_FILE
        prompt = PromptBuilder(bundle).build("Hi.")
        reference = Reference(self.model, manifest.limits.context)
        self_check.save_self_check(path, manifest, prompt, reference.run, reference.drawable)
        files = manifest.files | {path.name: record_file(path)}
        return msgspec.structs.replace(manifest, self_check=path.name, files=files)

    def _write_graph(self, name: str, stage: Stage, folder: Path) -> GraphSpec:
        advance = self.progress(f"Exporting the {name}")
        spec = GraphSpec(f"{name}.onnx", stage.inputs, stage.outputs, stage.repeats)
        tracing.save(tracing.trace(stage), folder / spec.file, advance)
        if (gpu := self._gpu_limits) is None or isinstance(stage, Encoder):
            return spec
        tuned = self.options.target == "tensorrt"
        return msgspec.structs.replace(
            spec,
            profiles=plan_profiles(name, self._limits, gpu) if tuned else (),
            tf32=name == "codec" and self.options.precision != "fp32",
            unfused_file=write_unfused(folder / spec.file),
        )

    def _write_encoder(self, folder: Path) -> Cloning | None:
        if (parts := self.model.encoder) is None:
            return None
        samples = _LONGEST_CLIP_SECONDS * parts.sample_rate
        samples = min(samples, self.options.context * parts.frame_samples)
        encoder = Encoder(
            parts, math.ceil(samples / parts.frame_samples), self.model.talker.decoder.width
        )
        return Cloning(self._write_graph("encoder", encoder, folder), parts.sample_rate, samples)

    def _write_text_files(self, folder: Path) -> TextFiles:
        model = self.model
        files = TextFiles(
            "tokenizer.json", "text_table.npy", "bridge.npz" if model.bridge else None
        )
        tokenizer = json.dumps(model.tokenizer, ensure_ascii=False, separators=(",", ":"))
        (folder / files.tokenizer).write_text(tokenizer, "utf-8")
        if packed := pack_tokenizer(model.tokenizer):
            (folder / "tokenizer.safetensors").write_bytes(packed)
            files = msgspec.structs.replace(files, packed_tokenizer="tokenizer.safetensors")
        self._write_table(model.text_table, folder / files.table)
        if files.bridge:
            np.savez(folder / files.bridge, *(weight.read().numpy() for weight in model.bridge))
        return files

    def _write_table(self, blocks: Sequence[Weight], path: Path) -> None:
        advance = self.progress("Exporting the text table")
        dtype = torch.float32 if self.options.precision == "fp32" else torch.float16
        header = {
            "descr": torch.empty(0, dtype=dtype).numpy().dtype.str,
            "fortran_order": False,
            "shape": (sum(block.shape[0] for block in blocks), blocks[0].shape[1]),
        }
        # Plain writes: through a memory map, a full disk would be a crash instead of an error.
        with path.open("wb") as file:
            np.lib.format.write_array_header_1_0(file, header)
            for block in blocks:
                file.write(narrowed(block, dtype).read().numpy().tobytes())
                advance(1 / len(blocks))
