"""Triton Inference Server: writing a model repository, and the Python backend that serves it."""
