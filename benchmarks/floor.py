"""The least time that a frame could take on this machine."""

import math
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnx

from talkport.engines.bundle import open_bundle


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
    manifest = open_bundle(bundle).manifest
    paths = [bundle / manifest.graphs[stage].file for stage in manifest.frame_graphs]
    return sum(
        _bytes_read(onnx.load(path, load_external_data=False).graph, manifest.audio.codebooks - 1)
        for path in paths
    )


def _bytes_read(graph: onnx.GraphProto, passes: int) -> float:
    sizes = {
        w.name: math.prod(w.dims) * onnx.helper.tensor_dtype_to_np_dtype(w.data_type).itemsize
        for w in graph.initializer
        if "text_side" not in w.name
    }
    counts = {w.name: w.dims[0] for w in graph.initializer if w.dims}
    looped = [n for loop in graph.node for a in loop.attribute for n in a.g.node]
    heads = [node for node in looped if any(name.startswith("heads.") for name in node.input)]
    uses = [(node, 1.0) for node in graph.node]
    uses += [(node, passes / len(heads) if node in heads else passes) for node in looped]
    total = 0.0
    for node, times in uses:
        if node.op_type.startswith("MatMul") or node.op_type == "QMoE":
            for name in sizes.keys() & node.input:
                routed = [a.i / counts[name] for a in node.attribute if a.name == "k"]
                total += sizes[name] * times * math.prod(routed)
    return total


def matrix_speed() -> float:
    """Float32 operations a second, at best, of NumPy's BLAS on the threads that it is allowed."""
    square, seconds = np.ones((2048, 2048), np.float32), []
    for _ in range(8):
        start = time.perf_counter()
        np.matmul(square, square)
        seconds.append(time.perf_counter() - start)
    return 2 * len(square) ** 3 / min(seconds)
