"""What each of our operators computes, in operators that stock ONNX Runtime has.

These functions are the kernels' specification, their oracle in the tests, and the slower path of an
installation that has no kernels. The parts of a node's name choose among a function's variants.
"""

from collections.abc import Callable, Sequence

import onnx_ir as ir

from talkport.exporter.kernels.functions.attention import cached_attention, window_attention
from talkport.exporter.kernels.functions.body import Body
from talkport.exporter.kernels.functions.products import convolution, experts, linear
from talkport.exporter.kernels.functions.sample import sample
from talkport.exporter.kernels.nodes import DOMAIN

_DEFINITIONS: dict[str, Callable[..., Sequence[ir.Value]]] = {
    "CachedAttention": cached_attention,
    "Conv": convolution,
    "Experts": experts,
    "Linear": linear,
    "Sample": sample,
    "WindowAttention": window_attention,
}


def add_functions(model: ir.Model) -> None:
    """Define each of our operators that the model uses."""
    used = {node.op_type: node for node in model.graph.all_nodes() if node.domain == DOMAIN}
    for name, node in used.items():
        (define,) = (define for part, define in _DEFINITIONS.items() if part in name)
        body = Body(node)
        function = body.finish(define(body, *body.inputs), model.opset_imports[""])
        model.functions[function.identifier()] = function
        model.opset_imports.update(function.opset_imports)
