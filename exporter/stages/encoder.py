"""The encoder: one whole clip of mono audio to its codes, for cloning a voice."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from talkport.engines.manifest import Role, TensorSpec
from talkport.exporter.layers.decoder import Decoder
from talkport.exporter.layers.linear import Linear, Table
from talkport.exporter.layers.ops import to_sequence
from talkport.exporter.lowering import EXACT
from talkport.exporter.stages.codec import Windowed
from talkport.exporter.stages.stage import Stage, Tensors
from talkport.exporter.weights import Weight, derive

_EXAMPLE_FRAMES = 9


@dataclass(frozen=True)
class Codebook:
    """The code with the best score for `project(x)` is taken, and its row of `table` from x."""

    project: nn.Module
    score: Linear
    table: Weight


@dataclass(frozen=True)
class EncoderParts:
    # For clips of up to so many frames: from a signal of samples to one with a step for each frame.
    network: Callable[[int], nn.Module]
    codebooks: Sequence[Codebook]
    sample_rate: int
    frame_samples: int
    speaker: nn.Module | None = None  # from the same signal to a vector of the talker's width


def nearest(codes: Weight) -> Linear:
    """Scores that are highest for the row at the least distance."""
    return Linear(codes, derive(lambda rows: rows.square().sum(1) / -2, codes))


class Encoder(Stage):
    def __init__(self, parts: EncoderParts, max_frames: int, talker_width: int) -> None:
        super().__init__()
        self.example_length = _EXAMPLE_FRAMES * parts.frame_samples + parts.frame_samples // 3
        self.network = parts.network(max_frames)
        self.projections = nn.ModuleList(book.project for book in parts.codebooks)
        self.scores = nn.ModuleList(book.score for book in parts.codebooks)
        self.tables = nn.ModuleList(Table(book.table, torch.float32) for book in parts.codebooks)
        self.inputs = (TensorSpec("audio", "float32", ("length",), Role.HOST),)
        self.outputs = (TensorSpec("codes", "int32", ("frames", len(self.tables)), Role.HOST),)
        self.speaker = parts.speaker
        if self.speaker:
            self.outputs += (TensorSpec("speaker", "float32", (talker_width,), Role.HOST),)

    def forward(self, given: Tensors) -> Tensors:
        audio = given["audio"].reshape(1, 1, 1, -1)
        residual, codes = to_sequence(self.network(audio))[0], []
        for project, score, table in zip(self.projections, self.scores, self.tables, strict=True):
            codes.append(score(project(residual)).argmax(1))
            residual = residual - table(codes[-1])
        speaker = {"speaker": self.speaker(audio)} if self.speaker else {}
        return {"codes": torch.stack(codes, 1).int(), **speaker}


class ClipTransformer(nn.Module):
    """A windowed transformer over a whole sequence of up to `positions` steps."""

    def __init__(self, transformer: Windowed, positions: int) -> None:
        super().__init__()
        self.decoder, self.window = (
            Decoder(transformer.decoder, EXACT, positions),
            transformer.window,
        )

    def forward(self, x: Tensor) -> Tensor:
        y: Tensor = self.decoder(x, self.decoder.attender.banded(x, self.window))
        return y
