"""A decoder layer's SwiGLU network."""

from dataclasses import dataclass

from torch import Tensor, nn

from talkport.exporter.layers.linear import Linear
from talkport.exporter.layers.norm import RMSNorm
from talkport.exporter.lowering import Lowering
from talkport.exporter.weights import Weight, concatenate


@dataclass(frozen=True)
class MLPWeights:
    gate: Weight
    up: Weight
    down: Weight


class MLP(nn.Module):
    def __init__(self, weights: MLPWeights, lowering: Lowering) -> None:
        super().__init__()
        self.gate_up = Linear(concatenate(weights.gate, weights.up), form=lowering.matrices)
        self.down = Linear(weights.down, form=lowering.down)

    def forward(self, x: Tensor, norm: RMSNorm | None = None) -> Tensor:
        """With a `norm`, this is the whole residual branch: `x + mlp(norm(x))`."""
        gate_up = self.gate_up.fused(x, norm=norm)
        return self.down.fused(gate_up, gated=True, residual=x if norm else None)
