"""The talker: reads prompt tokens or the last step's codes, and samples the first of the next.

Prefill (many tokens) and the step (one token) are one graph, so that a GPU holds its weights once.
A row that is not `active` keeps its sampling history, and writes its cache only from `position` on.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from talkport.engines.manifest import Role
from talkport.exporter.layers.attention import Attention
from talkport.exporter.layers.decoder import DecoderWeights
from talkport.exporter.layers.linear import Linear
from talkport.exporter.layers.sampling import status
from talkport.exporter.lowering import Lowering
from talkport.exporter.stages.cached import CachedStage
from talkport.exporter.stages.rules import Rules, Sampled
from talkport.exporter.stages.stage import (
    CodeTables,
    Tensors,
    floats,
    ints,
    updated,
)
from talkport.exporter.weights import Weight


@dataclass(frozen=True)
class TalkerWeights:
    tables: Sequence[Weight]  # one for each codebook; their sum is a step's input
    decoder: DecoderWeights
    head: Weight  # [num_samples * vocabulary, width]
    rules: Rules


class Talker(CachedStage):
    def __init__(self, weights: TalkerWeights, lowering: Lowering, context: int) -> None:
        super().__init__("talker", weights.decoder, lowering, context)
        self.codebooks, self.rules = len(weights.tables), weights.rules
        self.tables = CodeTables(weights.tables, lowering.tables)
        self.head = Linear(weights.head, form=lowering.heads)

        num_samples, (logits, width) = self.rules.num_samples, weights.head.shape
        self.inputs = (
            floats("embeds", "length", width),
            ints("codes", "length", self.codebooks),
            ints("position"),
            floats("talker_filters", 3),
            floats("uniform", self.codebooks),
            ints("forced", self.codebooks),
            *self.rules.inputs,
            *self.cache_inputs,
        )
        self.outputs = (
            ints("frame", self.codebooks),
            ints("talker_status"),
            floats("hidden", width, role=Role.LINK),
            floats("talker_logits", num_samples, logits // num_samples, role=Role.LINK),
            *self.rules.outputs,
            *updated(*self.caches.specs),
        )

    def forward(self, given: Tensors) -> Tensors:
        embeds = given["embeds"]
        attention = self.attention(embeds, given)
        # TensorRT would keep a second copy of the weights that only the last token goes through.
        hidden = self._read(embeds, given["codes"], attention, last_only=self.kernels)[:, -1]
        logits = self.head(hidden)
        sampled: Sampled = self.rules(logits, given, kernels=self.kernels)
        # ONNX Runtime cannot pad integers on a GPU, and would make a constant on the host.
        later = given["forced"][:, self.rules.num_samples :] * 0 - 1
        return {
            "frame": torch.cat([sampled.codes, later], 1) if later.shape[1] else sampled.codes,
            "talker_status": status(sampled.stopped, hidden, logits),
            "hidden": hidden,
            "talker_logits": self._by_codebook(logits),
            **sampled.state,
            **self.caches.pack(attention.memory),
        }

    def read_all(self, embeds: Tensor, codes: Tensor) -> tuple[Tensor, Tensor]:
        """The hidden state and logits after every token of whole sequences, with no cache."""
        hidden = self._read(embeds, codes, self.decoder.attender.growing(embeds, {}))
        return hidden, self._by_codebook(self.head(hidden))

    def _read(
        self, embeds: Tensor, codes: Tensor, attention: Attention, *, last_only: bool = False
    ) -> Tensor:
        x = embeds + self.tables.summed(codes, in_order=self.kernels)
        hidden: Tensor = self.decoder(x, attention, codes[:, :, :1] < 0, last_only=last_only)
        return hidden

    def _by_codebook(self, logits: Tensor) -> Tensor:
        return torch.unflatten(logits, -1, (self.rules.num_samples, -1))
