"""The disk and the memory that one export takes, from its stages as they would be traced."""

from dataclasses import dataclass, replace
from typing import NamedTuple

from talkport.engines.gpu.memory import stream_bytes
from talkport.engines.gpu.profiles import plan_limits
from talkport.engines.manifest import GraphSpec, Limits, Manifest, Role, ThinkerManifest
from talkport.exporter import speech, thinker
from talkport.exporter.families import Models
from talkport.exporter.families.model import Model, ThinkerModel
from talkport.exporter.options import PAGE_SLOTS, ExportOptions
from talkport.exporter.planning import sizes
from talkport.exporter.stages.codec import Codec
from talkport.exporter.stages.stage import Stage

_SENTENCE_SLOTS = 150  # 50 tokens and 100 frames
_STREAMED_FRAMES = 8  # in a CPU's codec call
_SELF_CHECK_SLOTS = 4096  # at most
# These were fitted to peaks on Linux. docs/releasing.md says how near they come.
_RUNTIME_BYTES = 150_000_000  # Python, the libraries, the graphs and a prefill's tensors
_EXPORTER_BYTES = 900_000_000  # torch, and a trace
_BUILDER_BYTES = 900_000_000
_TOKENIZER_COPIES = 25  # of its files' size, as Python's objects
_CHECK_BYTES, _CHECK_WIDTHS = 600_000, 80  # that the self-check holds for each slot
_ENGINE_COPIES = 3.3  # of a graph's weights


@dataclass(frozen=True, kw_only=True)
class Memory:
    """Of the device that runs the bundle."""

    weights_bytes: int
    streams_bytes: int  # the KV cache and state: all of a GPU's, or a sentence in each CPU row
    scratch_bytes: int | None  # on a CPU, with the process itself. The target cuda's is not known.
    total_bytes: int
    most_bytes: int  # on a CPU, once every context is full and all of the bundle has been read


@dataclass(frozen=True, kw_only=True)
class Part:
    """The speech of a bundle, or its thinker."""

    model: Model | ThinkerModel
    stages: dict[str, Stage]
    weights_bytes: int
    tokenizer_bytes: int
    host_bytes: int  # of all the files that a GPU does not load
    step_bytes: int

    @property
    def prefix_contexts(self) -> int:
        return (Manifest if isinstance(self.model, Model) else ThinkerManifest).prefix_contexts


class _Costs(NamedTuple):
    streams: int
    scratch: int
    growth: int


class Footprint:
    def __init__(self, models: Models, options: ExportOptions) -> None:
        self._speech, self.options = models.speech, options
        self.parts = [_measure(model, options) for model in models if model]
        self._stages = [stage for part in self.parts for stage in part.stages.values()]
        self.bundle_bytes = sum(part.weights_bytes + part.host_bytes for part in self.parts)

    def run_memory(self, rows: int) -> Memory:
        limits, target = replace(self.options, max_batch=rows).limits, self.options.target
        costs = [(_on_cpu if target == "cpu" else _on_gpu)(part, limits) for part in self.parts]
        streams, scratch, growth = map(sum, zip(*costs, strict=True))
        known = {"cpu": scratch + _RUNTIME_BYTES, "tensorrt": scratch}.get(target)
        weights = sum(part.weights_bytes for part in self.parts)
        total = weights + streams + (known or 0)
        return Memory(
            weights_bytes=weights,
            streams_bytes=streams,
            scratch_bytes=known,
            total_bytes=total,
            most_bytes=total + growth,
        )

    def export_memory(self) -> int:
        """The exporter itself, and the most that one of its steps holds."""
        held = [sizes.largest_tensor_bytes(self._stages)]
        if (model := self._speech) and self.options.calibrates:
            options = speech.draft_options(model)
            draft = Footprint(Models(model, None), options)
            held.append(draft.run_memory(options.limits.max_batch).total_bytes)
        if model and self.options.target != "cpu":
            slots = min(self.options.limits.context, _SELF_CHECK_SLOTS)
            width = model.talker.decoder.width * sizes.FLOAT
            held.append(slots * (_CHECK_BYTES + _CHECK_WIDTHS * width))
        tokenizers = _TOKENIZER_COPIES * sum(part.tokenizer_bytes for part in self.parts)
        return _EXPORTER_BYTES + tokenizers + max(held)

    def build_memory(self) -> int:
        return _BUILDER_BYTES + round(_ENGINE_COPIES * max(map(sizes.stored_bytes, self._stages)))


def _measure(model: Model | ThinkerModel, options: ExportOptions) -> Part:
    tokenizer = sizes.tokenizer_bytes(model)
    table = sizes.float_bytes(model.text_table) // (1 if options.precision == "fp32" else 2)
    host = tokenizer + table
    if isinstance(model, Model):
        stages = speech.build_stages(model, options)
        host += sizes.float_bytes(model.bridge)
        if model.encoder:
            host += sizes.stored_bytes(speech.build_encoder(model, model.encoder, options)[0])
    else:
        stages = thinker.build_stages(model, options)
    return Part(
        model=model,
        stages=stages,
        weights_bytes=sizes.stored_bytes(*stages.values()),
        tokenizer_bytes=tokenizer,
        host_bytes=host,
        step_bytes=sizes.step_bytes(stages, model, options),
    )


def _on_cpu(part: Part, limits: Limits) -> _Costs:
    """Memory is taken only as it is written or read."""
    stages, rows = part.stages.values(), limits.max_batch
    cache, state = (sizes.row_bytes(stages, role) for role in (Role.CACHE, Role.STATE))
    filled = cache * min(_SENTENCE_SLOTS, limits.context) // limits.context
    codecs = (stage for stage in stages if isinstance(stage, Codec))
    return _Costs(
        streams=rows * (filled + state),
        scratch=sum(sizes.codec_call_bytes(codec, _STREAMED_FRAMES) for codec in codecs),
        growth=rows * (cache - filled) + part.prefix_contexts * cache + part.host_bytes,
    )


def _on_gpu(part: Part, limits: Limits) -> _Costs:
    gpu = plan_limits(limits, PAGE_SLOTS, thinker=isinstance(part.model, ThinkerModel))
    graphs = {name: GraphSpec(name, s.inputs, s.outputs) for name, s in part.stages.items()}
    places = gpu.pages + gpu.pages_for(part.prefix_contexts * limits.context) + 1
    return _Costs(
        streams=stream_bytes(graphs, limits.max_batch, gpu, places),
        scratch=sizes.tensorrt_scratch_bytes(part.stages.values(), limits, gpu),
        growth=0,
    )
