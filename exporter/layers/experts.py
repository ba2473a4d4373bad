"""A mixture of experts, in which a token is multiplied only by the experts it is routed to."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from talkport.exporter import quantize
from talkport.exporter.kernels.nodes import call_kernel
from talkport.exporter.kernels.panels import PanelStack, padded
from talkport.exporter.layers.linear import Linear
from talkport.exporter.layers.mlp import MLP, MLPWeights
from talkport.exporter.layers.norm import RMSNorm
from talkport.exporter.layers.ops import cast, swiglu
from talkport.exporter.lowering import FLOAT32, FLOAT_PANELS, Floats, Lowering, Matrix, Panels
from talkport.exporter.weights import Constant, Weight, concatenate, derive, narrowed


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
        exact = FLOAT_PANELS if lowering.kernels else FLOAT32
        self.router = Linear(weights.router, form=exact)
        self.shared_gate = Linear(weights.shared_gate, form=exact)
        self.shared = MLP(weights.shared, lowering)
        form = lowering.matrices
        self.routed = (
            ExpertKernel(weights, form)
            if isinstance(form, Panels)
            else _Gathered(weights, lowering)
        )

    def forward(self, residual: Tensor, norm: RMSNorm) -> Tensor:
        x = norm(residual)
        y: Tensor = self.routed(x, self.router(x)) + self.shared(x) * self.shared_gate(x).sigmoid()
        return residual + y


class ExpertKernel(nn.Module):
    """Both widths are padded to whole blocks, which the operator's function needs.

    There are at least two, as ONNX Runtime 1.24 misreads the scales of a single one.
    """

    def __init__(self, weights: ExpertWeights, form: Panels) -> None:
        super().__init__()
        count, *widths = weights.sizes
        outer, inner = (max(padded(width, form.block), 2 * form.block) for width in widths)

        def stack(matrices: Sequence[Weight], rows: int, columns: int) -> PanelStack:
            def pad(w: Tensor) -> Tensor:
                return F.pad(w, (0, columns - w.shape[1], 0, rows - w.shape[0]))

            return PanelStack(concatenate(*(derive(pad, w) for w in matrices)), count, form)

        self.gate_up = stack([w for e in weights.experts for w in (e.gate, e.up)], inner, outer)
        self.down = stack([expert.down for expert in weights.experts], outer, inner)
        self.name, self.per_token = f"Experts{form.type_name}", weights.per_token
        self.sizes = {"outer": outer, "inner": inner, "block": form.block}

    def forward(self, x: Tensor, router_logits: Tensor) -> Tensor:
        stacks = self.gate_up, self.down
        stored = [stack.weights.value for stack in stacks] + [s.scale_values for s in stacks]
        attributes = self.sizes | {"per_token": self.per_token}
        return call_kernel(self.name, [x, router_logits, *stored], attributes, x.shape)[0]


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
        copies = x[:, :, None].expand(-1, -1, self.per_token, -1)
        outputs: Tensor = self.down(swiglu(self.gate_up(copies, chosen)), chosen)
        return (outputs * best.softmax(-1)[..., None]).sum(2)


class _Matrices(nn.Module):
    """Multiplies `x` [..., inputs] by the matrices that `chosen` [...] names."""

    def __init__(self, stacked: Weight, count: int, form: Matrix) -> None:
        super().__init__()
        assert isinstance(form, Floats)
        self.dtype, self.count = form.dtype, count
        if form.stored == "int8":  # fp8 gains nothing where a token has matrices of its own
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
        if not torch.compiler.is_exporting():  # by expert, as a long text's copies would not fit
            matrices = torch.unflatten(rows, 0, (self.count, -1))
            y = x.new_empty(*chosen.shape, matrices.shape[1])
            for expert in set(chosen.flatten().tolist()):
                y[chosen == expert] = x[chosen == expert] @ matrices[expert].t()
            return y
        matrices = nn.functional.embedding(chosen, rows.reshape(self.count, -1))
        matrices = torch.unflatten(matrices, -1, (-1, rows.shape[1]))
        return cast(torch.squeeze(matrices @ cast(x, self.dtype)[..., None], -1), torch.float32)
