"""Writes the files that a bundle which speaks and one which thinks both have."""

import importlib.metadata
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import msgspec
import numpy as np
import torch

from talkport.engines.bundle import record_file
from talkport.engines.gpu.profiles import plan_profiles
from talkport.engines.manifest import (
    EXPORT_REVISION,
    BaseManifest,
    GpuLimits,
    GraphSpec,
    Source,
    TextFiles,
)
from talkport.exporter import tracing
from talkport.exporter.families.common.packing import pack_tokenizer
from talkport.exporter.families.model import Model, ThinkerModel
from talkport.exporter.options import ExportOptions
from talkport.exporter.source import Located
from talkport.exporter.stages.stage import Stage
from talkport.exporter.unfused import write_unfused
from talkport.exporter.weights import Weight, narrowed
from talkport.types import Progress

SELF_CHECK_FILE = "self_check.npz"

SomeManifest = TypeVar("SomeManifest", bound=BaseManifest)


@dataclass(frozen=True)
class Writer:
    folder: Path
    source: Located
    options: ExportOptions
    progress: Progress

    def write_graph(self, name: str, stage: Stage, gpu: GpuLimits | None) -> GraphSpec:
        """Without `gpu`, it runs on the CPU."""
        advance, options = self.progress(f"Exporting the {name}"), self.options
        spec = GraphSpec(f"{name}.onnx", stage.inputs, stage.outputs, stage.repeats, stage.profiles)
        tracing.save(tracing.trace(stage), self.folder / spec.file, advance)
        if gpu is None:
            return spec
        tuned = options.target == "tensorrt" and not stage.profiles
        return msgspec.structs.replace(
            spec,
            profiles=plan_profiles(name, options.limits, gpu) if tuned else stage.profiles,
            tf32=name == "codec" and options.precision != "fp32",
            unfused_file=write_unfused(self.folder / spec.file),
        )

    def write_text(self, tokenizer: dict[str, Any], table: Sequence[Weight]) -> TextFiles:
        files = TextFiles("tokenizer.json", "text_table.npy")
        definition = json.dumps(tokenizer, ensure_ascii=False, separators=(",", ":"))
        (self.folder / files.tokenizer).write_text(definition, "utf-8")
        if packed := pack_tokenizer(tokenizer):
            (self.folder / "tokenizer.safetensors").write_bytes(packed)
            files = msgspec.structs.replace(files, packed_tokenizer="tokenizer.safetensors")
        self._write_table(table, self.folder / files.table)
        return files

    def manifest_fields(
        self, model: Model | ThinkerModel, graphs: Mapping[str, GraphSpec], gpu: GpuLimits | None
    ) -> dict[str, Any]:
        """Those of a `BaseManifest`, once the files are written."""
        self.progress("Computing the checksums")
        options, paths = self.options, sorted(filter(Path.is_file, self.folder.iterdir()))
        return {
            "talkport_version": importlib.metadata.version("talkport"),
            "family": model.family,
            "fingerprint": model.fingerprint(),
            "weights_sha256": model.weights_sha256(),
            "source": self._describe_source(model),
            "target": options.target,
            "precision": options.precision,
            "limits": options.limits,
            "graphs": dict(graphs),
            "kernels": 0 if gpu else 1,
            "export_revision": EXPORT_REVISION,
            "gpu": gpu,
            "tags": model.tags or msgspec.UNSET,
            "files": {path.name: record_file(path) for path in paths},
        }

    def with_self_check(self, manifest: SomeManifest) -> SomeManifest:
        """Once SELF_CHECK_FILE is written."""
        files = manifest.files | {SELF_CHECK_FILE: record_file(self.folder / SELF_CHECK_FILE)}
        return msgspec.structs.replace(manifest, self_check=SELF_CHECK_FILE, files=files)

    def _describe_source(self, model: Model | ThinkerModel) -> Source:
        lora, codec = self.options.lora, model.codec_source if isinstance(model, Model) else None
        return Source(
            self.source.name,
            self.source.revision,
            model.license,
            lora.resolve().name if lora else msgspec.UNSET,
            f"{codec.name}@{codec.revision}" if codec and codec.revision else msgspec.UNSET,
        )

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
