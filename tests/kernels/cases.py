"""Seeded nodes of every operator and variant, in sizes that fit no vector, panel or tile."""

import functools
import itertools
from dataclasses import dataclass, field, replace

import numpy as np
import torch

from talkport.exporter.kernels.panels import PanelMatrix, by_panel
from talkport.exporter.kernels.winograd import at_points
from talkport.exporter.layers.attention import Rotary
from talkport.exporter.layers.experts import ExpertKernel, ExpertWeights
from talkport.exporter.layers.mlp import MLPWeights
from talkport.exporter.lowering import FLOAT_PANELS, INT16_PANELS, Panels
from talkport.exporter.weights import known

FORMS = Panels(8, 128), Panels(8, 32), Panels(6, 64), Panels(4, 32), FLOAT_PANELS


@dataclass(frozen=True)
class Case:
    name: str
    inputs: list
    attributes: dict
    batched: tuple = (0,)  # the inputs whose first axis is the batch
    outputs: int = 1
    weights: tuple = field(default=(), repr=False)  # those that are constants in a graph

    def rows(self, chosen):
        given = enumerate(self.inputs)
        return replace(
            self, inputs=[x if x is None or i not in self.batched else x[chosen] for i, x in given]
        )

    def changed(self, index, value):
        return replace(self, inputs=[*self.inputs[:index], value, *self.inputs[index + 1 :]])


class Random(np.random.RandomState):
    def floats(self, *shape, scale=1.0):
        return self.normal(0, scale, shape).astype(np.float32)

    def matrix(self, outputs, inputs):
        return known(torch.from_numpy(self.floats(outputs, inputs, scale=inputs**-0.5)))

    def ints(self, low, high, *shape):
        return self.randint(low, high + 1, shape).astype(np.int32)

    def snake(self, channels):
        return self.uniform(0.1, 3, (2, channels)).astype(np.float32)


def stored(stack):
    return stack.weights.value.numpy(), stack.scales and stack.scales.value.numpy()


def linear(random, form, before, bias, residual, rows=None, inputs=None, outputs=None):
    rows = random.choice([2, 3, 5, 7, 9, 13, 22]) if rows is None else rows
    inputs, outputs = inputs or random.randint(3, 400), outputs or random.randint(1, 120)
    count = 3 if before == "Pick" else 1
    matrix = PanelMatrix([random.matrix(outputs, inputs) for _ in range(count)], form)
    operands = {"Norm": random.floats(inputs), "Snake": random.snake(inputs), "Pick": np.int64([2])}
    return Case(
        f"{before}Linear{bias}{residual}{form.type_name}",
        [
            random.floats(rows, 1, inputs * (2 if before == "SwiGLU" else 1), scale=2),
            *stored(matrix),
            operands.get(before),
            random.floats(outputs) if bias else None,
            random.floats(rows, 1, outputs) if residual else None,
        ],
        matrix.attributes | {"epsilon": 0.25},
        batched=(0, 5),
        weights=(1, 2),
    )


def convolution(random, snake, masked, length, taps, dilation, frame_steps=0):
    batch, channels, outputs = 3, random.choice([5, 37, 101]), random.randint(1, 70)
    kernel = torch.from_numpy(random.floats(outputs, channels, taps, scale=0.1))
    return Case(
        f"{snake}{masked}{'Winograd' * bool(frame_steps)}Conv",
        [
            random.floats(batch, length, channels),
            (at_points(kernel) if frame_steps else by_panel(kernel.transpose(1, 2))).numpy(),
            random.floats(outputs),
            random.floats(batch, channels, 1, (taps - 1) * dilation),
            np.int32([length, 0, length // 2]),
            random.snake(channels) if snake else None,
            np.float32(random.rand(batch, length) < 0.8) if masked else None,
        ],
        {"dilations": [1, dilation], "frame_steps": frame_steps},
        batched=(0, 3, 4, 6),
        outputs=2,
    )


def int16_convolution(random, snake, masked, length, taps, dilation):
    case = convolution(random, snake, masked, length, taps, dilation)
    channels, outputs = case.inputs[0].shape[2], len(case.inputs[2])
    levels, scales = stored(PanelMatrix([random.matrix(outputs, taps * channels)], INT16_PANELS))
    return replace(
        case,
        name=f"{snake}{masked}Int16Conv",
        inputs=[*case.changed(1, levels).inputs, scales],
        attributes={"dilations": [1, dilation], "taps": taps, "block": INT16_PANELS.block},
    )


def experts(random, form, length):
    count, width, inner = 7, random.randint(20, 200), random.randint(20, 150)
    shapes = (inner, width), (inner, width), (width, inner)
    mlps = [MLPWeights(*itertools.starmap(random.matrix, shapes)) for _ in range(count)]
    weights = ExpertWeights(random.matrix(count, width), mlps, 3, None, None)
    kernel = ExpertKernel(weights, form)
    (gate_up, gate_up_scales), (down, down_scales) = stored(kernel.gate_up), stored(kernel.down)
    x, logits = random.floats(3, length, width), random.floats(3, length, count)
    return Case(
        f"Experts{form.type_name}",
        [x, logits, gate_up, down, gate_up_scales, down_scales],
        kernel.sizes | {"per_token": 3},
        batched=(0, 1),
        weights=(2, 3, 4, 5),
    )


def _tokens(random, batch, length, heads, size):
    tables = [table.numpy() for table in Rotary.of(100, size).tables(60)]
    qkv = random.floats(batch, length, (heads[0] + 2 * heads[1]) * size)
    return [qkv, *tables], {"heads": heads[0], "key_value_heads": heads[1], "epsilon": 0.25}


def cached_attention(random, norm, shifted, heads, size, length, slots, last):
    inputs, attributes = _tokens(random, len(last), length, heads, size)
    caches = random.floats(2, len(last), heads[1], slots, size)
    for row, end in enumerate(last):
        caches[:, row, :, end + 1 - length :] = 0  # as the function leaves unused slots
    inputs += [*caches, np.int32(last), *random.floats(2 * bool(norm), size)]
    if shifted:
        angles = random.floats(len(last), length, size // 2, scale=3)
        inputs[1:3] = np.cos(angles), np.sin(angles)
        return Case(f"{norm}ShiftedCachedAttention", inputs, attributes, range(6), 3)
    return Case(f"{norm}CachedAttention", inputs, attributes, (0, 3, 4, 5), 3, (1, 2))


def window_attention(random, heads, size, length, kept):
    inputs, attributes = _tokens(random, 3, length, heads, size)
    inputs += [*random.floats(2, 3, kept, heads[1] * size)]
    inputs += [np.int32([0, 2, 33]), np.int32([length, 0, length // 2])]
    return Case("WindowAttention", inputs, attributes, (0, 3, 4, 5, 6), 3, (1, 2))


def sample(random, late, vocabulary, cap):
    filters = list(itertools.product([0.3, 1, 2], [0, 1, 5, cap], [0.05, 0.8, 1]))
    logits = random.floats(len(filters), vocabulary, scale=2)
    logits[random.rand(*logits.shape) < 0.1] = -np.inf
    logits[::2] = logits[::2].round()  # which makes ties
    inputs = [logits, np.float32(filters), np.float32(random.rand(len(filters), 1))]
    return Case(f"{late}Sample", inputs, {"max_top_k": cap}, (0, 1, 2))


@functools.cache
def cases(operator):
    random, product = Random(0), itertools.product
    if operator == "Linear":
        parts = ["", "Norm", "SwiGLU", "Snake", "Pick"], ["", "Bias"], ["", "Residual"]
        forms = *FORMS, INT16_PANELS
        found = [linear(random, *variant) for variant in product(forms, *parts)]
        # No rows; and enough rows, inputs and outputs for several tasks.
        sizes = (0, 40, 20), (149, 131, 50), (5, 1100, 150)
        return found + [linear(random, f, "Norm", "", "", *s) for f, s in product(forms, sizes)]
    if operator == "Conv":
        sizes = (1, 7, 9), (13, 2, 1), (50, 3, 3), (5, 7, 9, 5), (34, 7, 1, 17), (75, 7, 3, 25)
        parts = product(["", "Snake"], ["", "Masked"], sizes)
        found = [convolution(random, snake, masked, *sizes) for snake, masked, sizes in parts]
        parts = product(["", "Snake"], ["", "Masked"], [(1, 7, 9), (13, 2, 1), (50, 3, 3)])
        found += [
            int16_convolution(random, snake, masked, *sizes) for snake, masked, sizes in parts
        ]
        return found + [convolution(random, "Snake", "", 301, 7, 9, steps) for steps in (0, 43)]
    if operator == "Experts":
        return [experts(random, form, length) for form, length in product(FORMS, [1, 5])]
    if operator == "CachedAttention":
        # A step, a piece of a prompt, whole sequences, and a cache that grows.
        calls = (1, 37, [0, 36, 17]), (7, 37, [20]), (5, 0, [4, 4]), (1, 3, [3, 3])
        variants = product(["", "Norm"], [False, True])
        parts = product(variants, [((6, 2), 16), ((3, 3), 80), ((2, 1), 144)], calls)
        return [cached_attention(random, *name, *heads, *call) for name, heads, call in parts]
    if operator == "WindowAttention":
        parts = product([((6, 2), 10), ((3, 3), 64)], [(1, 5), (11, 5), (3, 22)])
        return [window_attention(random, *heads, *sizes) for heads, sizes in parts]
    parts = product(["", "LateTemperature"], [(7, 7), (203, 203), (203, 19)])
    return [sample(random, late, *sizes) for late, sizes in parts]


OPERATORS = "Linear", "Conv", "Experts", "CachedAttention", "WindowAttention", "Sample"
