"""Writes an ONNX function as Python: `op.Add(x, 1.0)` appends a node, and gives its output."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import onnx_ir as ir

_CONTRIBUTED = "GroupQueryAttention", "MatMulNBits", "MoE", "QMoE"  # ONNX Runtime's own


class Body:
    """Of the function that `node` calls. It must also serve every other node of that name."""

    def __init__(self, node: ir.Node) -> None:
        self._node = node
        self._nodes: list[ir.Node] = []
        self.inputs = [ir.Value(name=f"input_{i}") for i in range(len(node.inputs))]

    def has(self, part: str) -> bool:
        return part in self._node.op_type

    def attribute(self, name: str) -> ir.Attr:
        """The calling node's, to be passed on as an attribute."""
        return ir.RefAttr(name, name, self._node.attributes[name].type)

    def size(self, name: str) -> ir.Value:
        """The same as an int64 [1]."""
        value: ir.Value = self.Unsqueeze(self.Constant(value_int=self.attribute(name)), [0])
        return value

    def axis(self, x: ir.Value, axis: int) -> ir.Value:
        """Its size, as an int64 [1]."""
        value: ir.Value = self.Shape(x, start=axis, end=axis + 1)
        return value

    def counting(self, size: ir.Value) -> ir.Value:
        value: ir.Value = self.Range(0, self.Squeeze(size), 1)
        return value

    def __getattr__(self, operator: str) -> Callable[..., Any]:
        return functools.partial(self._append, operator)

    def finish(self, outputs: Sequence[ir.Value], opset: int) -> ir.Function:
        imports = {"": opset} | {node.domain: 1 for node in self._nodes if node.domain}
        graph = ir.Graph(self.inputs, outputs, nodes=self._nodes, opset_imports=imports)
        declared = [ir.Attr(a.name, a.type, None) for a in self._node.attributes.values()]
        return ir.Function(self._node.domain, self._node.op_type, graph=graph, attributes=declared)

    def _append(self, operator: str, *inputs: Any, outputs: int = 1, **attributes: Any) -> Any:
        for name, given in attributes.items():
            if isinstance(given, ir.Attr) and given.ref_attr_name:
                attributes[name] = ir.RefAttr(name, given.ref_attr_name, given.type)
        domain = "com.microsoft" if operator in _CONTRIBUTED else ""
        values = list(map(self._value, inputs))
        node = ir.node(operator, values, attributes, domain=domain, num_outputs=outputs)
        self._nodes.append(node)
        return node.outputs[0] if outputs == 1 else node.outputs

    def _value(self, given: Any) -> ir.Value | None:
        """Python's floats become float32 constants, and its integers int64."""
        if given is None or isinstance(given, ir.Value):
            return given
        array = np.array(given)
        array = array.astype(np.float32 if array.dtype.kind == "f" else np.int64)
        value: ir.Value = self.Constant(value=ir.tensor(array))
        return value
