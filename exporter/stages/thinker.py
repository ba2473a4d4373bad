"""The thinker: a language model that reads text, sound and pictures, and samples the next token.

It is cut into graphs of a few layers each, which run one after another. As in the talker, a prefill
and a step are the same graphs.
"""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, replace

from torch import Tensor

from talkport.engines.manifest import Role, TensorSpec
from talkport.exporter.layers.attention import Attention
from talkport.exporter.layers.decoder import DecoderWeights
from talkport.exporter.layers.linear import Linear
from talkport.exporter.layers.sampling import Sampler, status
from talkport.exporter.lowering import Lowering
from talkport.exporter.stages.cached import CachedStage
from talkport.exporter.stages.stage import Tensors, floats, ints, updated
from talkport.exporter.weights import Weight


@dataclass(frozen=True)
class ThinkerWeights:
    decoder: DecoderWeights
    head: Weight
    deep_layers: int  # the first ones, after each of which a picture's tokens get a vector added
    heard_layer: int | None  # a talker takes the states after so many layers


def build_thinker(
    weights: ThinkerWeights, lowering: Lowering, context: int, most_layers: int
) -> Sequence["ThinkerPart"]:
    layers = len(weights.decoder.layers)
    cuts = sorted({*range(0, layers, most_layers), weights.heard_layer or 0, layers})
    return [
        ThinkerPart(weights, range(*span), lowering, context) for span in itertools.pairwise(cuts)
    ]


class ThinkerPart(CachedStage):
    """The part with the last layer also samples."""

    def __init__(
        self, weights: ThinkerWeights, layers: range, lowering: Lowering, context: int
    ) -> None:
        self.name, whole = f"thinker_{layers.start:03}", weights.decoder
        own = replace(whole, layers=whole.layers[layers.start : layers.stop])
        super().__init__(self.name, own, lowering, context)
        self.deep = range(layers.start, min(layers.stop, weights.deep_layers))
        last = layers.stop == len(whole.layers)
        self.head = Linear(weights.head, form=lowering.heads) if last else None

        def stream(after: int) -> TensorSpec:
            name = {weights.heard_layer: "states", 0: "embeds"}.get(after)
            role = Role.HOST if name else Role.LINK
            return floats(name or f"hidden_{after}", "length", whole.width, role=role)

        deep = floats("deep", "length", weights.deep_layers, whole.width)
        self.inputs = (
            stream(layers.start),
            *([deep] if self.deep else []),
            *([floats("thinker_filters", 3), floats("uniform", 1)] if last else []),
            ints("position"),
            *self.cache_inputs,
        )
        logits = floats("thinker_logits", weights.head.shape[0], role=Role.LINK)
        results = (ints("token", 1), ints("thinker_status"), logits)
        self.outputs = (*(results if last else [stream(layers.stop)]), *updated(*self.caches.specs))

    def forward(self, given: Tensors) -> Tensors:
        x = given[self.inputs[0].name]
        attention = self.attention(x, given)
        x, caches = self._read(x, given, attention), self.caches.pack(attention.memory)
        if self.head is None:
            return {self.outputs[0].name: x, **caches}
        hidden = self.decoder.norm(x[:, -1])
        logits = self.head(hidden)
        sampler = Sampler(given["thinker_filters"], logits.shape[1], kernels=self.kernels)
        return {
            "token": sampler.sample(logits, given["uniform"]),
            "thinker_status": status(None, hidden, logits),
            "thinker_logits": logits,
            **caches,
        }

    def read_all(self, x: Tensor, given: Tensors) -> Tensor:
        """The result for every token of whole sequences, with no cache: logits, if it samples."""
        x = self._read(x, given, self.decoder.attender.growing(x, {}, given["shift"]))
        y: Tensor = self.head(self.decoder.norm(x)) if self.head else x
        return y

    def _read(self, x: Tensor, given: Tensors, attention: Attention) -> Tensor:
        for i, layer in enumerate(self.decoder.layers):
            x = layer(x, attention, None, last_only=False)
            if i < len(self.deep):
                x = x + given["deep"][:, :, self.deep[i]]
        return x
