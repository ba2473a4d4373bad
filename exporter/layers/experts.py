"""A mixture of experts, in which a call reads only the experts that its tokens are routed to."""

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
from talkport.exporter.layers.ops import cast, reshape_end, swiglu
from talkport.exporter.lowering import FLOAT32, FLOAT_PANELS, Floats, Lowering, Matrix, Panels
from talkport.exporter.weights import Constant, Weight, concatenate, known, narrowed


@dataclass(frozen=True)
class ExpertWeights:
    """Of the softmax of `router`, the best `per_token` shares are scaled up to add to 1."""

    router: Weight
    experts: Sequence[MLPWeights]
    per_token: int
    shared: MLPWeights | None = None  # for every token, times the sigmoid of `shared_gate`
    shared_gate: Weight | None = None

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
        self.shared_gate = weights.shared_gate and Linear(weights.shared_gate, form=exact)
        self.shared = weights.shared and MLP(weights.shared, lowering)
        form = lowering.matrices
        self.routed = (
            ExpertKernel(weights, form)
            if isinstance(form, Panels)
            else _Gathered(weights, lowering)
        )

    def forward(self, residual: Tensor, norm: RMSNorm) -> Tensor:
        x = norm(residual)
        y: Tensor = self.routed(x, self.router(x))
        if self.shared and self.shared_gate:
            y = y + self.shared(x) * self.shared_gate(x).sigmoid()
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
            whole = (quantize.zero_padded(w, rows, columns) for w in matrices)
            return PanelStack(concatenate(*whole), count, form)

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
    """Standard operators, at shapes that the routing does not change, as a CUDA graph needs.

    A call copies out as many experts as its tokens could have chosen, the chosen ones first, and
    multiplies every token by them all. So a lone token reads only its own, and a prefill reads each
    expert once, in large products.
    """

    def __init__(self, weights: ExpertWeights, lowering: Lowering) -> None:
        super().__init__()
        self._weights, self.per_token, experts = weights, weights.per_token, weights.experts
        gate_up = concatenate(*(part for expert in experts for part in (expert.gate, expert.up)))
        self.gate_up = _Matrices(gate_up, len(experts), lowering.matrices)
        self.down = _Matrices(concatenate(*(e.down for e in experts)), len(experts), lowering.down)
        self.numbers = Constant(known(torch.arange(len(experts))))

    def forward(self, x: Tensor, router_logits: Tensor) -> Tensor:
        count, width, inner = self._weights.sizes
        tokens = reshape_end(x, 0, -1, width)
        best, chosen = reshape_end(router_logits, 0, -1, count).topk(self.per_token)
        if not torch.compiler.is_exporting():
            return self._one_by_one(tokens, chosen, best.softmax(1)).reshape(x.shape)
        matches = cast(chosen[:, :, None] == self.numbers.value, torch.float32)
        by_demand = matches.sum((0, 1)).topk(count).indices
        taken = by_demand[: tokens.shape[0] * self.per_token]
        shares = (matches * best.softmax(1)[:, :, None]).sum(1)  # [tokens, experts]
        shares = F.embedding(taken, shares.t())[:, :, None]  # [taken, tokens, 1]

        gate_up = reshape_end(self.gate_up(taken), 0, -1, width)
        inside = cast(cast(tokens, gate_up.dtype) @ gate_up.t(), torch.float32)
        inside = swiglu(reshape_end(inside, 1, -1, 2 * inner)).transpose(0, 1)
        down = reshape_end(self.down(taken), 1, width, inner).transpose(1, 2)
        outputs = cast(cast(inside, down.dtype) @ down, torch.float32)
        # An expert may overflow on a token that did not choose it.
        return torch.where(shares == 0, 0.0, outputs * shares).sum(0).reshape(x.shape)

    def _one_by_one(self, tokens: Tensor, chosen: Tensor, shares: Tensor) -> Tensor:
        """For the reference, which should read and hold no more than it needs."""
        y = torch.zeros_like(tokens)
        for number in set(chosen.flatten().tolist()):
            expert, (token, rank) = self._weights.experts[number], torch.where(chosen == number)
            gate, up = (F.linear(tokens[token], w.read()) for w in (expert.gate, expert.up))
            y[token] += F.linear(F.silu(gate) * up, expert.down.read()) * shares[token, rank, None]
        return y


class _Matrices(nn.Module):
    """Looks up some of `count` matrices, each as one row."""

    def __init__(self, stacked: Weight, count: int, form: Matrix) -> None:
        super().__init__()
        assert isinstance(form, Floats)
        self.dtype, self.count = form.dtype, count
        if form.stored:  # as int8 even for fp8, since the products take the copies in 16 bits
            self.rows, self.scales = map(Constant, quantize.by_output(stacked, form.dtype))
        else:
            self.rows = Constant(narrowed(stacked, form.dtype))

    def forward(self, taken: Tensor) -> Tensor:
        rows = self.rows.value
        if rows.dtype == torch.int8:  # TensorRT keeps int8 only if this comes before the lookup
            inputs = [rows, self.scales.value]
            rows = torch.onnx.ops.symbolic(
                "DequantizeLinear", inputs, {"axis": 0}, dtype=self.dtype, shape=rows.shape
            )
        return F.embedding(taken, rows.reshape(self.count, -1))
