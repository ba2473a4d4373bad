"""The operators of the C++ library in kernels/, as the exporter sees them.

`nodes` puts one into a traced graph, and `panels` lays out its weights. `functions` then adds the
ONNX function that specifies it, and that stock ONNX Runtime runs in its place.
"""
