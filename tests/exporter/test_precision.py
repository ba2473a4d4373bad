"""What int8 and int4 cost, measured under forced codes."""

import numpy as np
import onnx
import pytest
import torch

from talkport.exporter import quantize
from talkport.exporter.layers.linear import Linear
from talkport.exporter.lowering import Blocks, Rotated
from talkport.exporter.stages.stage import floats
from talkport.exporter.weights import known
from tests.exporter.single_stage import compile_stage
from tests.support import Rig, cosine, snr

TEXT = "Hello there, world."


def compile_linear(folder, weight, form):
    return compile_stage(
        folder,
        (floats("x", weight.shape[1]),),
        (floats("y", weight.shape[0]),),
        lambda stage, given: [stage.linear(given["x"])],
        linear=Linear(known(torch.from_numpy(weight)), form=form),
    )


def gaussian(seed, *shape):
    return np.random.RandomState(seed).standard_normal(shape).astype(np.float32)


# Rounding leaves a noise of step**2 / 12. With peaks near 2.8 and 2.3 deviations, that is 44 dB for
# 8 bits, less 3 for rounding the activations too, and 21.5 dB for 4. Rows of 320 peak near 3.1
# deviations and their pairs near 4, which together is 38.8 dB.
@pytest.mark.parametrize(
    ("form", "decibels"), [(Blocks(8, 128), 40), (Blocks(4, 32), 21), (Rotated(), 38)]
)
def test_the_error_is_that_of_rounding(tmp_path, form, decibels):
    weight, x = gaussian(0, 200, 300), gaussian(1, 9, 300)  # the last block is ragged
    weight[3] = 0
    (y,) = compile_linear(tmp_path, weight, form)(x=x)
    assert snr(x @ weight.T, y) > decibels
    assert not y[:, 3].any()


def test_a_spike_costs_only_its_own_block_of_its_own_token(tmp_path):
    weight, x = gaussian(0, 200, 512), gaussian(1, 2, 512)
    x[0, 5], weight[:, :128] = 1.9e5, 0
    (y,) = compile_linear(tmp_path, weight, Blocks(8, 128))(x=x)
    assert min(map(snr, x @ weight.T, y)) > 39


def test_rotation_spreads_an_outlier_and_each_token_has_its_own_scale(tmp_path):
    weight, x = gaussian(0, 200, 512), gaussian(1, 5, 512)
    x[0, 5], x[1, 5], x[2], x[3] = 40, 1e4, 1.9e5 * x[2], 0
    run = compile_linear(tmp_path, weight, Rotated())
    (y,) = run(x=x)
    # Unspread, a step of 40 / 127 against a signal of 2 would leave 27 dB.
    assert min(map(snr, x[:3] @ weight.T, y[:3])) > 36
    assert not y[3].any()
    np.testing.assert_array_equal(y[4:], run(x=x[4:])[0])


def test_rotation_does_not_hide_an_infinity(tmp_path):
    x = gaussian(1, 2, 512)
    x[0, 70], x[1, 511] = np.inf, -np.inf
    (y,) = compile_linear(tmp_path, gaussian(0, 200, 512), Rotated())(x=x)
    assert not np.isfinite(y).all(1).any()


def test_no_two_products_overflow_sixteen_bits(tmp_path):
    weight = np.ones((16, 64), np.float32)  # rotation leaves it, and so every level, the same
    levels = quantize.by_output_in_pairs(known(torch.from_numpy(weight)))[0].read().int()
    assert (levels[:, 0::2] + levels[:, 1::2]).abs().max() * 255 < 2**15
    (y,) = compile_linear(tmp_path, weight, Rotated())(x=weight[:2])
    np.testing.assert_allclose(y, 64, rtol=1 / 64)


def test_searched_int4_scales_beat_plain_rounding():
    blocks = quantize.split_blocks(torch.from_numpy(gaussian(0, 64, 256)), 32)

    def errors(scales):
        return (quantize.round_blocks(blocks, scales, 4) * scales[..., None] - blocks).square()

    plain = errors(blocks.abs().amax(-1) / 7)
    assert errors(quantize.find_scales(blocks, 4)).sum() < 0.8 * plain.sum()


@pytest.mark.parametrize(
    ("name", "precision", "form", "least"),
    [
        ("qwen3-tts-wide", "int8", "frame", 0.999),
        ("qwen3-tts-wide", "int8", "step", 0.999),
        ("qwen3-tts-spiked", "int8", "frame", 0.999),
        ("qwen3-tts-wide", "int4", "frame", 0.95),
    ],
)
def test_quantised_logits_stay_near_fp32(bundles, name, precision, form, least):
    exact = Rig(bundles(name))
    codes = exact.solo(exact.request(TEXT), steps=20)
    quantised = Rig(bundles(name, precision, predictor=form))
    both = (rig.forced_logits(codes, text=TEXT) for rig in (exact, quantised))
    for expected, found in zip(*both, strict=True):
        assert least < cosine(expected, found).mean() < 1
    assert snr(exact.decode(codes, 8), quantised.decode(codes, 8)) > 100  # the codec stays fp32


def test_int4_leaves_the_predictor_and_the_heads_at_8_bits(bundles):
    def bits(graph):
        path = bundles("qwen3-tts-wide", "int4") / f"{graph}.onnx"
        nodes = onnx.load(path, load_external_data=False).graph.node
        nodes = [*nodes, *(inner for n in nodes for a in n.attribute for inner in a.g.node)]
        blocks = [a.i for node in nodes for a in node.attribute if a.name == "bits"]
        return blocks + [8 for node in nodes if node.op_type == "MatMulIntegerToFloat"]

    assert bits("talker") == [4] * 8 + [8]
    assert set(bits("predictor")) == {8}
    assert bits("codec") == []
