"""ONNX's Loop, for stages that run on the CPU.

torch's own loops cannot carry a tensor whose shape changes. So a body is traced once, in line,
between two marker nodes, and `nest` then moves it into a subgraph.
"""

import itertools
from collections.abc import Callable, Sequence

import onnx_ir as ir
import torch
from torch import Tensor

_MARKERS = "markers"
Body = Callable[[Tensor, Sequence[Tensor]], tuple[Sequence[Tensor], Sequence[Tensor]]]


def loop(count: int, body: Body, carried: Sequence[Tensor], varying: int) -> Sequence[Tensor]:
    """Repeat `carried, results = body(index, carried)`, and stack each result along a new axis 0.

    `index` is int64 []. The carried tensors' last axis but one may change its size, which `body`
    must not ask for. `varying` is any traced size, to stand for it.
    """
    index, *inner = torch.onnx.ops.symbolic_multi_out(
        f"{_MARKERS}::Enter",
        list(carried),
        dtypes=[torch.int64, *(x.dtype for x in carried)],
        shapes=[(), *((*x.shape[:-2], varying, x.shape[-1]) for x in carried)],
        version=1,
    )
    following, results = body(index, inner)
    return torch.onnx.ops.symbolic_multi_out(
        f"{_MARKERS}::Repeat",
        [torch.tensor(count), index, *following, *results],
        dtypes=[x.dtype for x in results],
        shapes=[(count, *x.shape) for x in results],
        version=1,
    )


def nest(graph: ir.Graph) -> None:
    """Replace each pair of markers, and what lies between them, with a Loop."""
    for marker in [node for node in graph if (node.domain, node.op_type) == (_MARKERS, "Repeat")]:
        count, index, *outputs = (value for value in marker.inputs if value)
        enter = index.producer()
        assert enter
        body = _take_body(graph, enter, marker, outputs)
        repeat = ir.node(
            "Loop", [count, None, *enter.inputs], {"body": body}, num_outputs=len(outputs)
        )
        for i, value in enumerate(repeat.outputs):
            value.name = f"{marker.name}_{i}"
        graph.insert_before(marker, repeat)
        for old, new in zip(marker.outputs, repeat.outputs[len(enter.inputs) :], strict=True):
            new.type, new.shape = old.type, old.shape
            old.replace_all_uses_with(new)
        graph.remove([enter, marker], safe=True)
    graph.opset_imports.pop(_MARKERS, None)


def _take_body(
    graph: ir.Graph, enter: ir.Node, marker: ir.Node, outputs: list[ir.Value]
) -> ir.Graph:
    """The nodes that depend on the loop. Weights stay outside: ONNX's checker would refuse a
    subgraph whose own data file is a hard or a symbolic link.
    """
    inside, nodes = set(enter.outputs), []
    for node in itertools.takewhile(lambda node: node is not marker, graph):
        if inside.intersection(node.inputs):
            inside.update(node.outputs)
            nodes.append(node)
    graph.remove(nodes)
    index, *carried = (ir.Value(name=v.name, type=v.type, shape=v.shape) for v in enter.outputs)
    ir.convenience.replace_all_uses_with(enter.outputs, [index, *carried])
    going, still_going = (ir.val(f"{marker.name}_{n}", ir.DataType.BOOL, []) for n in ("in", "out"))
    nodes.append(ir.node("Identity", [going], outputs=[still_going]))
    return ir.Graph([index, going, *carried], [still_going, *outputs], nodes=nodes, name="body")
