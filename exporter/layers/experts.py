"""A mixture of experts, in which a few tokens read only the experts that they are routed to."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from talkport.exporter import quantize
from talkport.exporter.kernels.nodes import call_kernel
from talkport.exporter.kernels.panels import PanelStack, padded
from talkport.exporter.layers.expert_matrices import Down, GateUp
from talkport.exporter.layers.linear import Linear
from talkport.exporter.layers.mlp import MLP, MLPWeights
from talkport.exporter.layers.norm import RMSNorm
from talkport.exporter.layers.ops import cast, reshape_end, swiglu
from talkport.exporter.lowering import FLOAT32, FLOAT_PANELS, Floats, Lowering, Panels
from talkport.exporter.weights import Constant, Weight, concatenate, known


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
        self.share_read = weights.per_token / len(weights.experts)  # by one token
        form = lowering.matrices
        self.routed = (
            ExpertKernel(weights, form) if isinstance(form, Panels) else _Routed(weights, lowering)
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


class _Routed(nn.Module):
    """Standard operators, at shapes that the routing does not change, as a CUDA graph needs.

    In a small step, each token reads its own experts. Any other call would read them all anyway, so
    it takes them for one wide MLP, and masks those that a token did not choose. The way that a call
    does not go is given no tokens, and TensorRT leaves it out of that profile.
    """

    def __init__(self, weights: ExpertWeights, lowering: Lowering) -> None:
        super().__init__()
        self._weights, self.per_token, experts = weights, weights.per_token, weights.experts
        up, down, fused = lowering.matrices, lowering.down, lowering.fuses_sums
        assert isinstance(up, Floats)
        assert isinstance(down, Floats)
        self.gate_up = GateUp([(e.gate, e.up) for e in experts], up, fuses_sums=fused)
        self.down = Down([e.down for e in experts], down, fuses_sums=fused)
        self.numbers = Constant(known(torch.arange(len(experts))))
        # Unless it is fused, a lookup reads an expert, writes a copy, and then reads that.
        self._most_rows = len(experts) // self.per_token // (1 if fused else 3)

    def forward(self, x: Tensor, router_logits: Tensor) -> Tensor:
        batch, length, width = x.shape
        best, chosen = (
            reshape_end(v, 0, -1, self.per_token) for v in router_logits.topk(self.per_token)
        )
        given = reshape_end(x, 0, -1, width), chosen, best.softmax(1)
        if not torch.compiler.is_exporting():
            return self._one_by_one(*given).reshape(x.shape)
        # All the tokens or none, in arithmetic that TensorRT can settle from a profile's range.
        small = torch.sym_min(1, max(self._most_rows, 1) // batch)  # type: ignore[no-untyped-call]
        few = batch * (1 // length) * small
        parts = self._own(*(v[:few] for v in given)), self._masked(*(v[few:] for v in given))
        return torch.cat(parts).reshape(x.shape)

    def _own(self, tokens: Tensor, chosen: Tensor, shares: Tensor) -> Tensor:
        inside = swiglu(self.gate_up.of_chosen(tokens, chosen))
        return self.down.of_chosen(inside * shares[:, :, None], chosen)

    def _masked(self, tokens: Tensor, chosen: Tensor, shares: Tensor) -> Tensor:
        matches = cast(chosen[:, :, None] == self.numbers.value, torch.float32)
        shares = (matches * shares[:, :, None]).sum(1)[:, :, None]  # [tokens, experts, 1]
        # This changes nothing. But TensorRT would join two matmuls of one input, this and a shared
        # expert's, by copying both matrices.
        tokens = torch.where(chosen[:, :1] >= 0, tokens, 0.0)
        # An expert may overflow on a token that did not choose it.
        inside = torch.where(shares == 0, 0.0, swiglu(self.gate_up.of_all(tokens)) * shares)
        return self.down.of_all(inside)

    def _one_by_one(self, tokens: Tensor, chosen: Tensor, shares: Tensor) -> Tensor:
        """For the reference, which should read and hold no more than it needs."""
        y = torch.zeros_like(tokens)
        for number in set(chosen.flatten().tolist()):
            expert, (token, rank) = self._weights.experts[number], torch.where(chosen == number)
            gate, up = (F.linear(tokens[token], w.read()) for w in (expert.gate, expert.up))
            y[token] += F.linear(F.silu(gate) * up, expert.down.read()) * shares[token, rank, None]
        return y
