"""What stages store, read and hold, in bytes. It is all counted from shapes."""

import json
import math
from collections.abc import Iterable, Iterator, Mapping
from typing import TypeVar

from torch import nn

from talkport.engines.gpu.backend import Shape
from talkport.engines.gpu.profiles import SHORTEST_SPAN, paged_shape
from talkport.engines.manifest import GpuLimits, Limits, Role
from talkport.exporter.families.model import BaseModel, Model
from talkport.exporter.layers.decoder import Decoder, Layer
from talkport.exporter.layers.experts import Experts
from talkport.exporter.layers.linear import Linear
from talkport.exporter.layers.streaming import Carrier
from talkport.exporter.lowering import predictor_lowering
from talkport.exporter.options import ExportOptions
from talkport.exporter.stages.cached import CachedStage
from talkport.exporter.stages.codec import Codec
from talkport.exporter.stages.stage import Stage
from talkport.exporter.weights import Constant, Weight

SomeModule = TypeVar("SomeModule", bound=nn.Module)

FLOAT = 4
_MERGE_BYTES = 16  # in the packed tokenizer
_LIVE_SIGNALS = 4  # in a codec's unit: its input, that with its tail, a convolution's result, a sum


def stored_bytes(*modules: nn.Module | None) -> int:
    return sum(map(_constant_bytes, _within(filter(None, modules), Constant)))


def _constant_bytes(constant: Constant) -> int:
    weight = constant.weight
    return math.prod(weight.shape) * (constant.bits or 8 * weight.dtype.itemsize) // 8


def float_bytes(weights: Iterable[Weight]) -> int:
    return sum(math.prod(weight.shape) for weight in weights) * FLOAT


def tokenizer_bytes(model: BaseModel) -> int:
    """In both of its forms."""
    definition = json.dumps(model.tokenizer, ensure_ascii=False, separators=(",", ":")).encode()
    return len(definition) + _MERGE_BYTES * len(model.tokenizer["model"].get("merges", ()))


def row_bytes(stages: Iterable[Stage], role: Role) -> int:
    """Of one row's state or whole cache. If the cache is paged, of one page."""
    return sum(spec.bytes(1, 1) for stage in stages for spec in stage.inputs if spec.role is role)


def step_bytes(stages: Mapping[str, Stage], model: BaseModel, options: ExportOptions) -> int:
    """The matrices that one row's frame, or a thinker's token, goes through, at each use."""
    cached = [stage for stage in stages.values() if isinstance(stage, CachedStage)]
    total = sum(_pass_bytes(s.decoder) + stored_bytes(getattr(s, "head", None)) for s in cached)
    if isinstance(model, Model) and (predictor := model.predictor):
        form = predictor_lowering(options.target, options.precision).heads
        head = stored_bytes(Linear(predictor.heads[0], form=form))
        (decoder,) = _within([stages["predictor"]], Decoder)
        total += (_pass_bytes(decoder) + head) * len(predictor.heads)
        total += stored_bytes(stages["predictor"].get_submodule("projection"))
    return total


def _pass_bytes(decoder: Decoder) -> int:
    """A step takes neither a layer's text side, nor the experts that it is not routed to."""
    total = 0
    for layer in _within([decoder], Layer):
        total += stored_bytes(layer.qkv, layer.output, layer.side)
        if isinstance(experts := layer.side.mlp, Experts):
            total -= round(stored_bytes(experts.routed) * (1 - experts.share_read))
    return total


def largest_tensor_bytes(stages: Iterable[Stage]) -> int:
    return max(map(_constant_bytes, _within(stages, Constant)))


def codec_call_bytes(codec: Codec, frames: int) -> int:
    """A row's signals where they are widest, and its new state."""
    widest = max(carrier.channels * carrier.rate for carrier in _within([codec], Carrier))
    return _LIVE_SIGNALS * widest * frames * FLOAT + row_bytes([codec], Role.STATE)


def tensorrt_scratch_bytes(stages: Iterable[Stage], limits: Limits, gpu: GpuLimits) -> int:
    """The codec runs beside the others, which share theirs. Of those, a predictor needs least."""
    span = gpu.pages_for(limits.context)
    calls = [
        paged_shape(limits, gpu, limits.max_batch, 1, span),
        paged_shape(limits, gpu, 1, limits.max_prefill, span),
        paged_shape(limits, gpu, gpu.prefill_rows, limits.max_prefill, SHORTEST_SPAN),
    ]
    shared, own = 0, 0
    for stage in stages:
        if isinstance(stage, CachedStage):
            shared = max(shared, *(_decoder_scratch(stage, call, gpu) for call in calls))
        elif isinstance(stage, Codec):
            own = codec_call_bytes(stage, limits.max_chunk) * gpu.codec_rows
    return shared + own


def _decoder_scratch(stage: CachedStage, call: Shape, gpu: GpuLimits) -> int:
    """TensorRT reads the windows that all layers rewrite before it runs the first.

    Beside those it holds one layer's attention scores and their softmax.
    """
    slots = gpu.page_slots
    windows = row_bytes([stage], Role.CACHE) * call.pages * min(call.length, slots) // slots
    queries = call.batch * call.length * stage.decoder.attender.heads.query
    return windows + 2 * queries * call.span * slots * FLOAT


def _within(modules: Iterable[nn.Module], kind: type[SomeModule]) -> Iterator[SomeModule]:
    return (part for module in modules for part in module.modules() if isinstance(part, kind))
