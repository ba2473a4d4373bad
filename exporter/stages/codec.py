"""The codec: frames of codes to audio, the same whatever the chunks they arrive in.

Row b holds `count[b]` valid frames that follow `start[b]` earlier ones. Its state moves on by
exactly that count, so a row may be short or empty. Audio past its count is meaningless, and so are
an utterance's first `delay_samples`. A codec that looks ahead is flushed with frames past `end[b]`.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

import torch
import torch.nn.functional as F
from torch import Tensor

from talkport.engines.manifest import Role
from talkport.exporter.layers.channels_last import channels_last
from talkport.exporter.layers.convolution import Chain
from talkport.exporter.layers.decoder import Decoder, DecoderWeights
from talkport.exporter.layers.ops import to_sequence, to_signal
from talkport.exporter.layers.streaming import Carrier, Clock, Tails
from talkport.exporter.lowering import EXACT, Lowering, Panels
from talkport.exporter.stages.stage import (
    CodeTables,
    LayerMemory,
    PackedState,
    Stage,
    Tensors,
    floats,
    ints,
    updated,
)
from talkport.exporter.weights import Constant, Weight, known


@dataclass(frozen=True)
class Windowed:
    decoder: DecoderWeights
    window: int  # the tokens that each one sees, itself included


@dataclass(frozen=True, kw_only=True)
class CodecParts:
    """Code lookup, `front`, a transformer if there is one, then `back`."""

    tables: Sequence[Weight]
    front: Chain = field(default_factory=Chain)
    transformer: Windowed | None = None
    back: Chain
    tanh: bool = False
    sample_rate: int
    clock: Clock  # of the audio
    flushed: bool = False  # whether the samples that the delay holds back are wanted at the end

    @property
    def lookahead_frames(self) -> int:
        return math.ceil(self.clock.delay / self.clock.rate) if self.flushed else 0


class Codec(Stage):
    def __init__(self, parts: CodecParts, max_frames: int, lowering: Lowering = EXACT) -> None:
        super().__init__()
        self.frame_samples, self.delay, self.tanh = parts.clock.rate, parts.clock.delay, parts.tanh
        self.lookahead, self._kernels = parts.lookahead_frames, lowering.kernels
        positions = max_frames + self.lookahead
        self.counting = Constant(known(torch.arange(positions, dtype=torch.int32)))
        self.tables = CodeTables(parts.tables, EXACT.tables)
        chains = parts.front, parts.back
        if isinstance(form := lowering.matrices, Panels):
            chains = channels_last(parts.front, form), channels_last(parts.back, form)
        self.front, self.back = chains
        self.decoder: Decoder | None = None
        state = [
            floats(name, carrier.channels, 1, carrier.tail, role=Role.STATE)
            for name, carrier in self._carriers().items()
        ]
        if parts.transformer:
            weights, window = parts.transformer.decoder, parts.transformer.window
            self.decoder = Decoder(weights, lowering, positions + window)
            row = window - 1, weights.heads.key_value * weights.heads.size
            layers = len(weights.layers)
            self.windows = LayerMemory("codec", layers, ("batch", *row), Role.STATE, torch.float32)
            state += self.windows.specs
        self._packed = PackedState("codec_state", state) if lowering.pooled else None
        if self._packed:
            state = [self._packed.spec]
        self.inputs = (
            ints("frames", "length", len(parts.tables)),
            ints("start"),
            ints("count"),
            *[ints("end")] * parts.flushed,
            *state,
        )
        self.outputs = (floats("audio", "length", self.frame_samples), *updated(*state))

    def forward(self, given: Tensors) -> Tensors:
        if not self._packed:
            return self._decode(given)
        return self._packed.pack(self._decode(self._packed.unpack(given)))

    def _decode(self, given: Tensors) -> Tensors:
        frames, start, count = given["frames"], given["start"], given["count"]
        batch, length, _ = frames.shape
        carriers, state = self._carriers(), {}
        numbers = start[:, None] + self.counting.value[:length]
        tails = Tails(
            {c: given[name] for name, c in carriers.items()}, numbers, count, given.get("end")
        )
        x = self.front(to_signal(self.tables.summed(frames, in_order=self._kernels)), tails)
        if self.decoder:
            windows = self.windows.unpack(given)
            attention = self.decoder.attender.windowed(frames, windows, start, count)
            x = to_signal(self.decoder(to_sequence(x), attention))
            state = self.windows.pack(attention.memory)
        audio = self.back(x, tails).reshape(batch, length, self.frame_samples)
        bounded = audio.tanh() if self.tanh else audio.clamp(-1, 1)
        return {
            # Bounding alone would turn an overflow into full-scale noise; this keeps it a NaN.
            "audio": torch.where(audio.abs() < torch.inf, bounded, torch.nan),
            **state,
            **{f"next_{name}": tails.tails[carrier] for name, carrier in carriers.items()},
        }

    def read_all(self, frames: Tensor) -> Tensor:
        """The audio of one whole utterance [frames, codebooks]."""
        padded = F.pad(frames, (0, 0, 0, self.lookahead))
        given = {
            spec.name: torch.zeros(spec.sized(1, len(padded)), dtype=getattr(torch, spec.dtype))
            for spec in self.inputs
        }
        given["frames"] = padded[None]
        if "end" in given:
            given["end"] += len(frames)
        audio = self.forward(given)["audio"].flatten()
        return audio[self.delay :][: len(frames) * self.frame_samples]

    def _carriers(self) -> dict[str, Carrier]:
        carriers = [m for m in self.modules() if isinstance(m, Carrier) and m.tail]
        return {f"codec_tail_{i}": carrier for i, carrier in enumerate(carriers)}
