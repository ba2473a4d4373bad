"""Valid inputs for a call of each graph, for tools that would otherwise make up random ones.

Random positions, pages and codes lie out of range. Here each row holds one page of the KV cache.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from talkport.engines.gpu.backend import Shape
from talkport.engines.gpu.profiles import paged_shape, round_up
from talkport.engines.manifest import (
    ENCODERS,
    BaseManifest,
    Filters,
    Manifest,
    Role,
    TensorSpec,
    ThinkerManifest,
)
from talkport.types import Array


class Sample(NamedTuple):
    name: str
    graph: str
    shape: Shape


def sample_calls(manifest: BaseManifest, rows: int) -> Iterator[Sample]:
    """As the runtime would shape them for so many requests. A prefill has one."""
    limits, gpu = manifest.limits, manifest.gpu_limits
    batch = round_up(rows, limits.max_batch)
    for name, graph in manifest.graphs.items():
        if graph.cache:
            yield Sample(name, name, paged_shape(limits, gpu, batch, 1, 1))
            yield Sample(f"{name}-prefill", name, paged_shape(limits, gpu, 1, gpu.page_slots, 1))
        elif name == "codec":
            yield Sample(name, name, Shape(min(batch, gpu.codec_rows), limits.max_chunk))
        elif name in ENCODERS:
            yield Sample(name, name, Shape(*(axis[1] for axis in graph.profiles[0].axes)))
        else:
            yield Sample(name, name, Shape(batch))


def sample_input(manifest: Manifest | ThinkerManifest, spec: TensorSpec, shape: Shape) -> Array:
    """A bfloat16 one comes as its bits, in uint16."""
    size, given = spec.sized(*shape), _given(manifest, shape)
    values: Any
    if spec.role is Role.STATE:
        values = 0
    elif spec.dtype == "int32" or spec.name in given:
        values = given[spec.name]
    else:  # embeddings, hidden states, the KV cache and media
        values = np.random.default_rng(0).standard_normal(size, np.float32)
    filled = np.broadcast_to(values, size)
    if spec.dtype == "bfloat16":
        return (filled.astype(np.float32).view(np.uint32) >> 16).astype(np.uint16)
    return filled.astype(spec.dtype)


def _given(manifest: Manifest | ThinkerManifest, shape: Shape) -> dict[str, Any]:
    """The inputs that mean something. The call's last token takes its page's last slot."""
    rows, pages = np.arange(shape.batch), np.arange(shape.pages)
    given: dict[str, Any] = {
        "position": manifest.gpu_limits.page_slots - shape.length,
        "page_table": rows[:, None],
        "page_rows": np.where(pages < shape.batch, pages, -1),
        **dict.fromkeys(["padding", "page_starts", "shift"], 0),
        **dict.fromkeys(["uniform", "redraw", "places"], 0.5),
    }
    if isinstance(manifest, ThinkerManifest):
        return given | {
            "thinker_filters": _filters(manifest.sampling),
            "frames": manifest.graphs["audio"].inputs[0].shape[2],  # a whole chunk of mel frames
            "kept": np.arange(shape.length),
        }
    sampling, counts = manifest.sampling, manifest.audio.code_counts
    size = shape.batch, shape.length, len(counts)
    codes = np.random.default_rng(0).integers(counts, size=size)
    return given | {
        **dict.fromkeys(["codes", "frames"], codes),
        **dict.fromkeys(["forced", "recent"], -1),
        **dict.fromkeys(["count", "end"], shape.length),
        "start": 0,
        "active": 1,
        "step": manifest.audio.lead_steps,
        "penalty": sampling.repetition_penalty,
        "frame": np.where(np.arange(len(counts)), -1, codes[:, 0]),
        "talker_filters": _filters(sampling.talker),
        "predictor_filters": _filters(sampling.predictor or sampling.talker),
    }


def _filters(filters: Filters) -> tuple[float, float, float]:
    """The graphs take an arg-max as a top-k of 1."""
    return (filters.temperature, filters.top_k, filters.top_p) if filters.temperature else (1, 1, 1)
