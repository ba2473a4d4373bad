"""The GPU memory that a bundle takes, and what would fit where it does not."""

import shlex
from collections.abc import Mapping
from dataclasses import dataclass

from talkport.engines.bundle import BaseBundle
from talkport.engines.gpu.cuda import Device, Gpu
from talkport.engines.gpu.profiles import buckets, resized
from talkport.engines.gpu.records import read_record
from talkport.engines.manifest import BaseManifest, GpuLimits, GraphSpec, Precision
from talkport.errors import EngineError

# Of a decoder's matrices, with their scales. A predictor never has fewer than 8.
_BITS: dict[Precision, float] = {
    "fp32": 32,
    "fp16": 20,
    "bf16": 16,
    "fp8": 10,
    "int8": 8,
    "int4": 4.25,
}
HEADROOM = 1.1  # in advice, for kernels, CUDA graphs and the error of an estimate


@dataclass(frozen=True)
class GpuMemory:
    """In bytes. CUDA's own share comes on top."""

    weights: int
    streams: int  # the KV cache and the state of all rows
    scratch: int | None  # known only from engines

    @property
    def total(self) -> int:
        return self.weights + self.streams + (self.scratch or 0)


def prefix_pages(manifest: BaseManifest) -> int:
    return manifest.gpu.pages_for(manifest.prefix_slots) if manifest.gpu else 0


def pool_places(manifest: BaseManifest) -> int:
    """One is always free, for two pages to change places by."""
    return manifest.gpu_limits.pages + prefix_pages(manifest) + 1


def gpu_memory(
    bundle: BaseBundle, rows: int | None = None, precision: Precision | None = None
) -> GpuMemory:
    """From its engines, or else its files. For other `rows` or `precision`, an estimate."""
    own = bundle.manifest
    manifest, precision = resized(own, rows) if rows else own, precision or own.precision
    weights, scratches = 0.0, {}
    for name, graph in own.graphs.items():
        record = read_record(bundle, name)
        on_disk = sum(r.size for file, r in own.files.items() if file.startswith(graph.file))
        least = 0 if graph.cache else 32 if name == "codec" else 8
        share = max(_BITS[precision], least) / max(_BITS[own.precision], least)
        weights += ((record and record.weights_bytes) or on_disk) * share
        if record and record.scratch_bytes is not None:
            scratches[name] = record.scratch_bytes
    scratch = None
    if len(scratches) == len(own.graphs):  # the codec runs beside the others, which share theirs
        codec = scratches.pop("codec", 0) * manifest.gpu_limits.codec_rows
        scratch = codec // own.gpu_limits.codec_rows + max(scratches.values())
    rows, places = manifest.limits.max_batch, pool_places(manifest)
    streams = stream_bytes(manifest.graphs, rows, manifest.gpu_limits, places)
    return GpuMemory(round(weights), streams, scratch)


def check_memory(bundle: BaseBundle, device: Device) -> None:
    """Before anything is allocated."""
    needed, free = gpu_memory(bundle), device.free_memory()
    if free is not None and needed.total > free:
        raise EngineError(
            f"{bundle.folder} needs {needed.total / 1e9:.3g} GB of GPU memory, of which "
            f"{needed.weights / 1e9:.3g} are weights, but {device.gpu.name} has {free / 1e9:.3g} "
            f"GB free. {_advice(bundle, device, free)}"
        )


def _advice(bundle: BaseBundle, device: Device, free: int) -> str:
    manifest = bundle.manifest
    for precision in manifest.precision, *_narrower(manifest.precision, device.gpu):
        for rows in reversed(buckets(manifest.limits.max_batch)):
            if gpu_memory(bundle, rows, precision).total * HEADROOM > free:
                continue
            options = f"--max-batch {rows}"
            if precision != manifest.precision:
                target = "tensorrt" if precision.startswith("int") else manifest.target
                options = f"--target {target} --precision {precision} {options}"
            elif manifest.target == "tensorrt" and manifest.has_spans:
                line = f"talkport build {shlex.quote(str(bundle.folder))} --device {device.index}"
                return f"It should fit after: {line} {options}"
            return f"It should fit if exported with {options}."
    return "Free some memory, or export with a smaller --context."


def _narrower(precision: Precision, gpu: Gpu) -> list[Precision]:
    choices: list[Precision] = ["bf16", "int8", "int4"] if gpu.has_bf16 else ["fp16"]
    return [choice for choice in choices if _BITS[choice] < _BITS[precision]]


def stream_bytes(graphs: Mapping[str, GraphSpec], rows: int, gpu: GpuLimits, places: int) -> int:
    """The KV cache, with so many `places` in its pool, and the state of all rows."""
    size = 0
    for name, graph in graphs.items():
        batch = gpu.codec_rows if name == "codec" else rows
        size += sum(spec.bytes(1, 1) for spec in graph.cache) * places
        size += sum(spec.bytes(2 * batch + rows, 1) for spec in graph.state)
    return size
