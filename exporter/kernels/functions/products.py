"""Linear, Conv and Experts. ONNX Runtime undoes their weights' `panels` once, as it loads."""

from collections.abc import Sequence
from typing import Any

from onnx_ir import DataType, Value

from talkport.exporter.kernels import winograd
from talkport.exporter.kernels.functions.body import Body


def linear(op: Body, x: Value, weights: Value, *optional: Value) -> Sequence[Value]:
    """`before(x) @ matrix.T + bias + residual`, for x [..., inputs]."""
    scales, operand, bias, residual = (*optional, None, None, None, None)[:4]
    rows = op.Flatten(x, axis=-1)
    if op.has("Norm"):
        rows = op.RMSNormalization(rows, operand, epsilon=op.attribute("epsilon"))
    elif op.has("SwiGLU"):
        gate, up = op.Split(rows, axis=1, num_outputs=2, outputs=2)
        rows = op.Mul(op.Mul(gate, op.Sigmoid(gate)), up)
    elif op.has("Snake"):
        rows = _snake(op, rows, operand)
    elif op.has("Pick"):
        weights = op.Gather(weights, operand)
        scales = None if op.has("Float") else op.Gather(scales, operand)
    if op.has("Float"):
        matrix = op.Flatten(op.Transpose(weights, perm=[0, 2, 1, 3]), axis=2)
        y = op.MatMul(rows, matrix)
    elif op.has("Int16"):
        y = _int16_product(op, rows, weights, scales)
    else:
        y = _quantised_product(op, rows, weights, scales)
    y = op.Slice(y, [0], op.size("outputs"), [1])
    y = op.Reshape(y, op.Concat(op.Shape(x, end=-1), op.size("outputs"), axis=0), allowzero=1)
    y = op.Add(y, bias) if op.has("Bias") else y
    return [op.Add(y, residual) if op.has("Residual") else y]


def _quantised_product(op: Body, x: Value, levels: Value, scales: Any) -> Any:
    """The kernels round each block of activations to 16 bits. MatMulNBits is fast only when it
    rounds them to 8, so it is given those 8 and, as a second row, what they left over.
    """
    levels, scales = _in_whole_bytes(op, levels, scales)
    x = op.Pad(x, op.Concat([0], op.Sub(op.size("columns"), op.size("inputs")), axis=0), None, [1])
    blocks = op.Reshape(x, op.Concat([-1], op.size("block"), axis=0))
    step = op.Max(op.Div(op.ReduceMax(op.Abs(blocks), [1]), 127.0), 1e-32)
    coarse = op.Reshape(op.Mul(op.Round(op.Div(blocks, step)), step), op.Shape(x), allowzero=1)
    by_output = op.Concat(op.size("rows"), op.axis(scales, 2), [-1], axis=0)
    both = op.MatMulNBits(
        op.Concat(coarse, op.Sub(x, coarse), axis=0),
        op.Reshape(op.Transpose(levels, perm=[0, 1, 3, 2, 4]), by_output),
        op.Flatten(op.Transpose(scales, perm=[0, 1, 3, 2]), axis=3),
        K=op.attribute("columns"),
        N=op.attribute("rows"),
        bits=_bits(op),
        block_size=op.attribute("block"),
        accuracy_level=4,
    )
    halves = op.Split(both, op.Expand(op.axis(x, 0), [2]), outputs=2)
    return op.Add(op.Add(*halves), _nan_unless_finite(op, x))


def convolution(
    op: Body, x: Value, weights: Value, bias: Value, tail: Value, steps: Value, *optional: Value
) -> Sequence[Value]:
    """Of x [batch, time, channels] after its tail [batch, channels, 1, kept].

    Steps whose `inside` [batch, time] is 0 read as zeros. Row b's tail moves on by `steps[b]`.
    """
    if op.has("Snake"):
        x = _snake(op, x, optional[0])
    if op.has("Masked"):
        x = op.Where(op.Equal(op.Unsqueeze(optional[1], [2]), 0.0), 0.0, x)
    joined = op.Concat(op.Transpose(op.Squeeze(tail, [2]), perm=[0, 2, 1]), x, axis=1)
    if op.has("Int16"):
        y = op.Add(_as_product(op, joined, op.axis(x, 1), weights, optional[2], bias), bias)
    else:
        y = _as_convolution(op, joined, weights, bias)
    return y, _as_signal(op, take_steps(op, joined, steps, op.axis(tail, 3)))


def _as_convolution(op: Body, joined: Value, weights: Value, bias: Value) -> Any:
    if op.has("Winograd"):  # back to [panels, taps, inputs, 16]
        to_taps = winograd.powers().pinverse().tolist()
        weights = op.Einsum(to_taps, weights, equation="tp,pnio->ntio")
    by_output = op.Concat([-1], op.axis(weights, 2), [1], op.axis(weights, 1), axis=0)
    kernel = op.Reshape(op.Transpose(weights, perm=[0, 3, 2, 1]), by_output)
    y = op.Conv(
        _as_signal(op, joined),
        op.Slice(kernel, [0], op.Shape(bias)),
        bias,
        dilations=op.attribute("dilations"),
    )
    return op.Transpose(op.Squeeze(y, [2]), perm=[0, 2, 1])


def _as_product(
    op: Body, joined: Value, length: Value, levels: Value, scales: Value, bias: Value
) -> Any:
    """Of one matrix with the inputs of all the taps, side by side."""
    dilation = op.Gather(op.Constant(value_ints=op.attribute("dilations")), 1)
    offsets = op.Mul(op.counting(op.size("taps")), dilation)
    windows = op.Gather(joined, op.Add(op.Unsqueeze(op.counting(length), [1]), offsets), axis=1)
    y = _int16_product(op, op.Reshape(windows, [0, 0, -1]), levels, scales)
    return op.Slice(y, [0], op.Shape(bias), [2])


def experts(
    op: Body, x: Value, router_logits: Value, gate_up: Value, down: Value, *scales: Value
) -> Sequence[Value]:
    """Of x [batch, length, width]: its best experts' results, weighed by the softmax among them."""

    def by_output(stored: Value, parts: int, *inner: int) -> Any:
        # ONNX Runtime wants the rows of gate and up in alternation.
        split = op.Concat([0, parts, -1], op.Shape(stored, start=2), axis=0)
        turned = op.Transpose(op.Reshape(stored, split), perm=[0, 2, 4, 1, 3, *inner])
        rows = op.Mul(op.size("inner"), 2) if parts == 2 else op.size("outer")
        return op.Reshape(turned, op.Concat([0], rows, [-1], axis=0))

    width, logits = op.axis(x, 2), op.Flatten(router_logits, axis=2)
    wide = op.Pad(x, op.Concat([0], op.Sub(op.size("outer"), width), axis=0), None, [2])
    settings = {
        "k": op.attribute("per_token"),
        "normalize_routing_weights": 1,
        "activation_type": "swiglu",
        "swiglu_fusion": 1,
        "activation_alpha": 1.0,
        "activation_beta": 0.0,
    }
    if op.has("Float"):
        y = op.MoE(wide, logits, by_output(gate_up, 2), None, by_output(down, 1), **settings)
    else:
        gate_up, gate_up_scales = _in_whole_bytes(op, gate_up, scales[0])
        down, down_scales = _in_whole_bytes(op, down, scales[1])
        first = by_output(gate_up, 2, 5), by_output(gate_up_scales, 2)
        second = by_output(down, 1, 5), by_output(down_scales, 1)
        settings |= {"expert_weight_bits": _bits(op), "block_size": op.attribute("block")}
        y = op.QMoE(wide, logits, *first, None, *second, **settings)
    return [op.Slice(y, [0], width, [2])]


def take_steps(op: Body, x: Value, first: Value, count: Value) -> Any:
    """For each row b of x [batch, time, channels], the `count` steps from `first[b]` on."""
    steps = op.Add(op.Unsqueeze(op.Cast(first, to=DataType.INT64), [1]), op.counting(count))
    return op.GatherND(x, op.Unsqueeze(steps, [2]), batch_dims=1)


def _snake(op: Body, x: Value, frequency_gain: Any) -> Any:
    wave = op.Sin(op.Mul(x, op.Gather(frequency_gain, 0)))
    return op.Add(x, op.Mul(op.Mul(wave, wave), op.Gather(frequency_gain, 1)))


def _as_signal(op: Body, x: Value) -> Any:
    return op.Unsqueeze(op.Transpose(x, perm=[0, 2, 1]), [2])


def _bits(op: Body) -> int:
    return 4 if op.has("Int4") else 8


def _int16_product(op: Body, x: Value, levels: Value, scales: Any) -> Any:
    """In floats. Each step on the weights is a copy that ONNX Runtime holds while it loads."""
    blocks, columns = op.axis(scales, 2), op.Mul(op.axis(levels, 2), 2)
    by_block = op.Concat(blocks, op.size("block"), [-1], axis=0)
    by_input = op.Reshape(op.Transpose(levels, perm=[0, 2, 4, 1, 3]), by_block)
    steps = op.Reshape(op.Transpose(scales, perm=[2, 0, 1, 3]), [0, 1, -1])
    matrix = op.Flatten(op.Mul(op.Cast(by_input, to=DataType.FLOAT), steps), axis=2)
    missing = op.Sub(columns, op.Shape(x, start=-1))
    return op.MatMul(op.Pad(x, op.Concat([0], missing, axis=0), None, [-1]), matrix)


def _in_whole_bytes(op: Body, levels: Value, scales: Value) -> tuple[Any, Any]:
    """ONNX Runtime has no 6-bit product, so those levels become the high bits of 8."""
    if not op.has("Int6"):
        return levels, scales

    def shifted(x: Value, direction: str, counts: Any) -> Any:
        return op.BitShift(x, op.Cast(counts, to=DataType.UINT8), direction=direction)

    # [count, panels, groups, lines, outputs, halves, bytes], and then each 3 bytes are 4 levels.
    by_half = op.Transpose(op.Reshape(levels, [0, 0, -1, 3, 16, 2, 2]), perm=[0, 1, 2, 5, 3, 6, 4])
    triples = op.Reshape(by_half, [0, 0, -1, 3, 16])
    low = shifted(op.Gather(triples, [0, 0, 1, 2], axis=3), "RIGHT", [[0], [6], [4], [2]])
    high = shifted(op.Gather(triples, [0, 1, 2, 2], axis=3), "LEFT", [[6], [2], [4], [6]])
    whole = shifted(op.BitwiseOr(low, high), "LEFT", [2])
    return op.Transpose(whole, perm=[0, 1, 2, 4, 3]), op.Mul(scales, 0.25)


def _nan_unless_finite(op: Body, x: Value) -> Any:
    """For each row, 0 or NaN. Rounding could turn a NaN into a number."""
    return op.ReduceSum(op.Sub(x, x), [1])
