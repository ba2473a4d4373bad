"""Runs a bundle's ONNX graphs with torch's operators, for a GPU that has no TensorRT or provider.

The executor, its streams and its CUDA graphs are the real ones. The kernels are torch's, one or
more for each node, so its speed says little about TensorRT's.
"""
