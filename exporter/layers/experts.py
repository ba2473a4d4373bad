"""A mixture of experts, in which a token is multiplied only by the experts it is routed to."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from talkport.exporter import quantize
from talkport.exporter.layers.linear import Linear
from talkport.exporter.layers.mlp import MLP, MLPWeights, swiglu
from talkport.exporter.layers.ops import cast
from talkport.exporter.lowering import Blocks, Floats, Lowering, Matrix, Rotated
from talkport.exporter.weights import Constant, Weight, concatenate, derive, narrowed

_SMALLEST_BLOCK = 16  # that ONNX Runtime's kernels take


@dataclass(frozen=True)
class ExpertWeights:
    """Of the softmax of `router`, the best `per_token` shares are scaled up to add to 1."""

    router: Weight
    experts: Sequence[MLPWeights]
    per_token: int
    shared: MLPWeights  # for every token, times the sigmoid of `shared_gate`
    shared_gate: Weight

    @property
    def sizes(self) -> tuple[int, int, int]:
        """How many experts there are, and their outer and inner widths."""
        return len(self.experts), self.router.shape[1], self.experts[0].gate.shape[0]


class Experts(nn.Module):
    def __init__(self, weights: ExpertWeights, lowering: Lowering) -> None:
        super().__init__()
        # Both stay in float32: a rounded router would choose other experts.
        self.router, self.shared_gate = Linear(weights.router), Linear(weights.shared_gate)
        self.shared = MLP(weights.shared, lowering)
        self.routed = (_Fused if lowering.fused else _Gathered)(weights, lowering)

    def forward(self, x: Tensor) -> Tensor:
        y: Tensor = self.routed(x, self.router(x)) + self.shared(x) * self.shared_gate(x).sigmoid()
        return y


class _Fused(nn.Module):
    """ONNX Runtime's operators, which want the rows of gate and up in alternation."""

    def __init__(self, weights: ExpertWeights, lowering: Lowering) -> None:
        super().__init__()
        count, width, inner = weights.sizes
        gates = concatenate(*(expert.gate for expert in weights.experts))
        ups = concatenate(*(expert.up for expert in weights.experts))
        gate_up = derive(lambda *both: torch.stack(both, 1).flatten(0, 1), gates, ups)
        down = concatenate(*(expert.down for expert in weights.experts))
        self.attributes: dict[str, Any] = {
            "k": weights.per_token,
            "normalize_routing_weights": 1,
            "activation_type": "swiglu",
            "swiglu_fusion": 1,
            "activation_alpha": 1.0,
            "activation_beta": 0.0,
        }
        form, stored = lowering.matrices, [gate_up, down]
        if isinstance(form, Rotated):  # the operator takes only blocks
            form = Blocks(8, 128)
        self.quantised = False
        # Blocks cannot be padded here, so they must divide both widths.
        if isinstance(form, Blocks) and math.gcd(width, inner) % _SMALLEST_BLOCK == 0:
            size, self.quantised = math.gcd(form.size, width, inner), True
            self.attributes |= {"expert_weight_bits": form.bits, "block_size": size}
            stored = [part for w in stored for part in quantize.by_block(w, form.bits, size)]
        self.stored = nn.ModuleList(
            Constant(derive(lambda w: w.reshape(count, len(w) // count, -1), w)) for w in stored
        )

    def forward(self, x: Tensor, router_logits: Tensor) -> Tensor:
        values: list[Any] = [constant.value for constant in self.stored]
        half = len(values) // 2  # between the two matrices goes the first one's bias
        return torch.onnx.ops.symbolic(
            f"com.microsoft::{'QMoE' if self.quantised else 'MoE'}",
            [x, router_logits.flatten(0, 1), *values[:half], None, *values[half:]],
            self.attributes,
            dtype=x.dtype,
            shape=x.shape,
            version=1,
        )


class _Gathered(nn.Module):
    """Standard operators. Each token gets its own copy of its experts, so calls must be short."""

    def __init__(self, weights: ExpertWeights, lowering: Lowering) -> None:
        super().__init__()
        self.per_token, experts = weights.per_token, weights.experts
        gate_up = concatenate(*(part for expert in experts for part in (expert.gate, expert.up)))
        self.gate_up = _Matrices(gate_up, len(experts), lowering.matrices)
        self.down = _Matrices(concatenate(*(e.down for e in experts)), len(experts), lowering.down)

    def forward(self, x: Tensor, router_logits: Tensor) -> Tensor:
        best, chosen = router_logits.topk(self.per_token)  # [batch, length, per_token]
        outputs: Tensor = self.down(swiglu(self.gate_up(x[:, :, None], chosen)), chosen)
        return (outputs * best.softmax(-1)[..., None]).sum(2)


class _Matrices(nn.Module):
    """Multiplies `x` [..., inputs] by the matrices that `chosen` [...] names."""

    def __init__(self, stacked: Weight, count: int, form: Matrix) -> None:
        super().__init__()
        assert isinstance(form, Floats)
        self.dtype, self.count = form.dtype, count
        if form.int8:
            self.rows, self.scales = map(Constant, quantize.by_output(stacked, form.dtype))
        else:
            self.rows = Constant(narrowed(stacked, form.dtype))

    def forward(self, x: Tensor, chosen: Tensor) -> Tensor:
        rows = self.rows.value
        if rows.dtype == torch.int8:  # TensorRT keeps int8 only if this comes before the lookup
            inputs = [rows, self.scales.value]
            rows = torch.onnx.ops.symbolic(
                "DequantizeLinear", inputs, {"axis": 0}, dtype=self.dtype, shape=rows.shape
            )
        matrices = nn.functional.embedding(chosen, rows.reshape(self.count, -1))
        matrices = torch.unflatten(matrices, -1, (-1, rows.shape[1]))
        return cast(torch.squeeze(matrices @ cast(x, self.dtype)[..., None], -1), torch.float32)
