"""Sample, which samples as the classes in `layers.sampling` do."""

from collections.abc import Sequence

from onnx_ir import DataType, Value

from talkport.exporter.kernels.functions.body import Body


def sample(op: Body, logits: Value, filters: Value, uniform: Value) -> Sequence[Value]:
    """int32 [batch, 1], from logits [batch, codes], filters [batch, 3] and uniform [batch, 1]."""
    temperature, top_k, top_p = op.Split(filters, axis=1, num_outputs=3, outputs=3)
    centred = op.Sub(logits, op.ReduceMax(logits, [1]))
    weights = op.Exp(op.Div(centred, temperature))
    ranked = op.Exp(centred) if op.has("LateTemperature") else weights

    count = op.Min(op.axis(logits, 1), op.size("max_top_k"))
    top, _ = op.TopK(ranked, count, outputs=2)
    no_top_k = op.Equal(top_k, 0.0)
    in_top_k = op.Or(op.Less(op.Cast(op.counting(count), to=DataType.FLOAT), top_k), no_top_k)
    open_ended = op.And(no_top_k, op.Less(count, op.axis(logits, 1)))
    cumulative, total = op.CumSum(op.Where(in_top_k, top, 0.0), 1), op.ReduceSum(ranked, [1])
    if op.has("LateTemperature"):
        within = op.LessOrEqual(cumulative, op.Mul(top_p, total))
        within = op.Or(within, op.GreaterOrEqual(top_p, 1.0))
    else:
        total = op.Where(open_ended, total, op.Gather(cumulative, [-1], axis=1))
        within = op.Less(op.Sub(cumulative, top), op.Mul(top_p, total))
    kept = op.And(in_top_k, within)
    lightest = op.ReduceMin(op.Where(kept, top, 1.0), [1])
    lightest = op.Where(op.And(open_ended, op.Gather(kept, [-1], axis=1)), 0.0, lightest)

    cumulative = op.CumSum(op.Where(op.GreaterOrEqual(ranked, lightest), weights, 0.0), 1)
    passed = op.Greater(cumulative, op.Mul(uniform, op.Gather(cumulative, [-1], axis=1)))
    return [op.Cast(op.ArgMax(op.Cast(passed, to=DataType.FLOAT), axis=1), to=DataType.INT32)]
