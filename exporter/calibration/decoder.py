"""Takes tokens through a decoder one layer at a time, and rounds each layer by what it read.

A balance is undone in whatever made that input, a norm or the matrix before, so the graph is the
same and does no more work.
"""

import functools
from collections.abc import Callable
from dataclasses import replace

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from talkport.exporter.calibration.rounding import Rounder, balance_of, moments_of
from talkport.exporter.layers.attention import Heads
from talkport.exporter.layers.decoder import Decoder, DecoderWeights, LayerWeights, SideWeights
from talkport.exporter.layers.experts import ExpertWeights
from talkport.exporter.layers.mlp import MLPWeights
from talkport.exporter.lowering import EXACT
from talkport.exporter.weights import Weight, known


@torch.no_grad()
def calibrate_decoder(
    weights: DecoderWeights,
    x: Tensor,
    rounder: Rounder,
    advance: Callable[[float], None],
    real: Tensor | None = None,
    is_text: Tensor | None = None,
) -> tuple[DecoderWeights, Tensor]:
    """The rounded decoder, and what the exact one makes of `x` [batch, length, width].

    `real` and `is_text` [batch, length] mark the tokens that count, and those of a text side.
    """
    decoder, layers = Decoder(weights, EXACT, x.shape[1]), []
    real = torch.ones(x.shape[:2], dtype=torch.bool) if real is None else real
    is_text = torch.zeros_like(real) if is_text is None else is_text
    read: dict[str, Tensor] = {}  # by the latest layer: [tokens, inputs]

    def note(name: str, module: nn.Module, inputs: tuple[Tensor, ...]) -> None:
        read[name] = inputs[0][real]

    for layer, given in zip(decoder.layers, weights.layers, strict=True):
        for name in "qkv", "output", "side.mlp_norm":
            layer.get_submodule(name).register_forward_pre_hook(functools.partial(note, name))
        x = layer(x, decoder.attender.growing(x, {}), is_text[..., None], last_only=False)
        rounded = _attention(given, read["qkv"], read["output"], weights.heads, rounder)
        normed = F.rms_norm(read["side.mlp_norm"], x.shape[-1:], eps=weights.norm_eps)
        if text_side := rounded.text_side:
            rounded = replace(rounded, text_side=_side(text_side, normed[is_text[real]], rounder))
            normed = normed[~is_text[real]]
        layers.append(replace(rounded, side=_side(rounded.side, normed, rounder)))
        advance(1 / len(weights.layers))
    return replace(weights, layers=layers), decoder.norm(x)


def _attention(
    layer: LayerWeights, x: Tensor, attended: Tensor, heads: Heads, rounder: Rounder
) -> LayerWeights:
    moments, balance = _measure(attended)
    # Query heads that share a value head must share its balance.
    by_head = balance.view(heads.key_value, -1, heads.size)
    shared = by_head.log().mean(1, keepdim=True).exp()
    (output,) = rounder.round([layer.output.read()], moments, shared.expand_as(by_head).flatten())
    moments, balance = _measure(x)
    matrices = [layer.query.read(), layer.key.read(), layer.value.read() / shared.view(-1, 1)]
    query, key, value = rounder.round(matrices, moments, balance)

    def balanced(side: SideWeights) -> SideWeights:
        return replace(side, attention_norm=_times(side.attention_norm, 1 / balance))

    side, text_side = balanced(layer.side), layer.text_side and balanced(layer.text_side)
    return replace(
        layer, query=query, key=key, value=value, output=output, side=side, text_side=text_side
    )


def _side(side: SideWeights, normed: Tensor, rounder: Rounder) -> SideWeights:
    """`normed` lacks the norm's own scale."""
    moments, balance = _measure(x := normed * side.mlp_norm.read())
    mlp: MLPWeights | ExpertWeights
    if isinstance(side.mlp, MLPWeights):
        mlp = _mlp(side.mlp, x, moments, balance, rounder)
    else:
        mlp = _experts(side.mlp, x, moments, balance, rounder)
    return replace(side, mlp=mlp, mlp_norm=_times(side.mlp_norm, 1 / balance))


def _mlp(
    mlp: MLPWeights, x: Tensor, moments: Tensor | None, balance: Tensor, rounder: Rounder
) -> MLPWeights:
    gate, up = mlp.gate.read(), mlp.up.read()
    inner_moments, inner = _measure(F.silu(F.linear(x, gate), inplace=True).mul_(F.linear(x, up)))
    return MLPWeights(
        *rounder.round([gate, up / inner[:, None]], moments, balance),
        *rounder.round([mlp.down.read()], inner_moments, inner),
    )


def _experts(
    mix: ExpertWeights, x: Tensor, moments: Tensor | None, balance: Tensor, rounder: Rounder
) -> ExpertWeights:
    chosen = F.linear(x, mix.router.read()).topk(mix.per_token).indices
    tokens = (x[(chosen == number).any(1)] for number in range(len(mix.experts)))
    return replace(
        mix,
        router=_times(mix.router, balance),
        experts=[
            _mlp(expert, own, moments_of(own), balance, rounder)
            for expert, own in zip(mix.experts, tokens, strict=True)
        ],
        shared=mix.shared and _mlp(mix.shared, x, moments, balance, rounder),
        shared_gate=mix.shared_gate and _times(mix.shared_gate, balance),
    )


def _measure(x: Tensor) -> tuple[Tensor | None, Tensor]:
    """The moments of some inputs, and their balance."""
    moments = moments_of(x)
    return moments, torch.ones(x.shape[1]) if moments is None else balance_of(moments.diagonal())


def _times(small: Weight, factors: Tensor) -> Weight:
    return known(small.read() * factors)
