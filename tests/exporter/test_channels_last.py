"""The CPU's form of a vocoder, against torch's own convolutions."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F

from talkport.exporter.layers.channels_last import channels_last
from talkport.exporter.layers.convolution import CausalConv, Chain, Snake, Unit, Upsample
from talkport.exporter.layers.streaming import Carrier, Clock, Tails
from talkport.exporter.lowering import FLOAT_PANELS, INT16_PANELS
from talkport.exporter.stages.stage import floats, ints
from talkport.exporter.weights import known
from tests.exporter.single_stage import compile_stage
from tests.support import snr

WIDTH, STRIDE = 64, 17  # enough for Winograd's method


@pytest.mark.parametrize(("form", "decibels"), [(FLOAT_PANELS, 100), (INT16_PANELS, 60)])
def test_unequal_chunks_in_a_batch_equal_one_direct_pass(tmp_path, form, decibels):
    torch.manual_seed(0)
    x = torch.randn(2, WIDTH, 40)
    up = torch.randn(WIDTH, WIDTH, 2 * STRIDE) / 10, torch.randn(WIDTH)
    expected, blocks = x, []
    for taps in 3, 1:
        conv = torch.randn(WIDTH, WIDTH, taps) / 10, torch.randn(WIDTH)
        expected = F.conv1d(F.pad(expected, (taps - 1, 0)), *conv)
        blocks.append(CausalConv(*map(known, conv), Clock()))
    expected = F.conv_transpose1d(expected, *up, stride=STRIDE)[..., :-STRIDE]
    blocks.append(Upsample(*map(known, up), Clock(), STRIDE))
    for dilation in 1, 3, 9:
        parts, y = [], expected
        for taps in 7, 1:
            frequency, gain = torch.rand(2, WIDTH)
            conv = torch.randn(WIDTH, WIDTH, taps) / 20, torch.randn(WIDTH)
            y = y + gain[:, None] * torch.sin(frequency[:, None] * y) ** 2
            y = F.conv1d(F.pad(y, ((taps - 1) * dilation, 0)), *conv, dilation=dilation)
            parts.append(Snake(known(frequency), known(gain)))
            parts.append(CausalConv(*map(known, conv), Clock(STRIDE), dilation))
        expected = expected + y
        blocks.append(Unit(*parts))

    chain = channels_last(Chain(blocks), form)
    assert not any(isinstance(module, CausalConv) for module in chain.modules())
    carriers = [m for m in chain.modules() if isinstance(m, Carrier) and m.tail]
    carriers = {f"tail{i}": carrier for i, carrier in enumerate(carriers)}
    specs = [floats(name, WIDTH, 1, carrier.tail) for name, carrier in carriers.items()]

    def forward(_, given):
        tails = Tails({c: given[name] for name, c in carriers.items()}, None, given["count"], None)
        return [chain(given["x"], tails).reshape(*given["x"].shape, STRIDE), *tails.tails.values()]

    inputs = floats("x", WIDTH, 1, "length"), ints("count"), *specs
    outputs = [floats("y", WIDTH, 1, "length", STRIDE)]
    outputs += [floats(f"next_{spec.name}", *spec.shape[1:]) for spec in specs]
    run = compile_stage(tmp_path, inputs, tuple(outputs), forward, chain=chain)
    state, done = [np.zeros(spec.sized(2, 1), np.float32) for spec in specs], np.zeros(2, int)
    found = [[], []]
    for counts in (1, 1), (2, 7), (0, 3), (16, 9), (21, 20):
        chunk = np.zeros((2, WIDTH, 1, max(counts)), np.float32)
        for row, count in enumerate(counts):
            chunk[row, :, 0, :count] = x[row, :, done[row] : done[row] + count]
        y, *state = run(x=chunk, count=np.int32(counts), **dict(zip(carriers, state, strict=True)))
        for row, count in enumerate(counts):
            found[row].append(y[row, :, 0, :count].reshape(WIDTH, -1))
        done += counts
    assert snr(expected.numpy(), np.array([np.concatenate(parts, 1) for parts in found])) > decibels
