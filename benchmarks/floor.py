"""The least time that a frame could take on this machine."""

import math
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnx


def read_bandwidth(threads: int) -> float:
    """Bytes a second, at best, with each thread scanning a gigabyte of its own."""
    blocks = [np.ones(1 << 28, np.int32) for _ in range(threads)]
    seconds = []
    with ThreadPoolExecutor(threads) as pool:
        for _ in range(5):
            start = time.perf_counter()
            list(pool.map(np.max, blocks))
            seconds.append(time.perf_counter() - start)
    return sum(block.nbytes for block in blocks) / min(seconds)


def bytes_per_frame(bundle: Path) -> float:
    """The matrices that a step multiplies by, counted at each use."""
    total = 0.0
    for path in bundle / "talker.onnx", bundle / "predictor.onnx":
        graph = (
            onnx.load(path, load_external_data=False).graph if path.exists() else onnx.GraphProto()
        )
        weights = {
            weight.name: weight for weight in graph.initializer if "text_side" not in weight.name
        }
        for node in graph.node:
            if node.op_type not in ("MatMul", "MatMulNBits", "QMoE"):
                continue
            for weight in (weights[name] for name in node.input if name in weights):
                item = onnx.helper.tensor_dtype_to_np_dtype(weight.data_type).itemsize
                routed = [a.i / weight.dims[0] for a in node.attribute if a.name == "k"]
                total += math.prod(weight.dims) * item * math.prod(routed)
    return total


def matrix_speed() -> float:
    """Float32 operations a second, at best, of NumPy's BLAS on the threads that it is allowed."""
    square, seconds = np.ones((2048, 2048), np.float32), []
    for _ in range(8):
        start = time.perf_counter()
        np.matmul(square, square)
        seconds.append(time.perf_counter() - start)
    return 2 * len(square) ** 3 / min(seconds)
