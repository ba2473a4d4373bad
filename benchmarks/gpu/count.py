"""Estimate what a frame costs a GPU, by counting. It needs no GPU, and measures no time.

The real scheduler and executor serve sentences on a device that does nothing. Each launch that they
make is priced by walking its graph with the shapes that it was given.
"""

import argparse
import functools
import math
import random
from collections import Counter
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import onnx_ir as ir
import torch

from talkport import Sampling
from talkport.engines.bundle import Bundle, open_bundle
from talkport.engines.gpu import executor
from talkport.engines.gpu.backend import Binding, Shape
from talkport.engines.gpu.cuda import Enqueue
from talkport.engines.manifest import Manifest, Role
from talkport.runtime.generation.request import Request
from talkport.runtime.generation.worker import Worker
from talkport.runtime.prompts.builder import PromptBuilder
from talkport.runtime.prompts.layout import Prompt
from tests.engines.gpu.torch_runner.graph import TorchGraph

# A sentence of 20 words, which takes 5 to 11 s.
PROMPT_TOKENS, FRAMES, BUDGET_SECONDS = 35, (60, 140), 22
_VIEWS = {"Reshape", "Unsqueeze", "Squeeze", "Flatten", "Transpose", "Identity", "Expand"}
_FUSED = {"Cast", "DequantizeLinear"}  # into the product that reads them
_PRODUCTS = {"MatMul", "Conv", "Attention"}


def price(bundle: Bundle, name: str, shape: Shape) -> Counter[str]:
    """The bytes that one launch reads, by kind, and its arithmetic.

    Weights and caches count each time that a node reads them, and a lookup counts the rows that it
    takes. Activations count where a product reads them, as if all other nodes were fused.
    """
    spec, cost = bundle.manifest.graphs[name], Counter[str]()
    model = ir.load(bundle.folder / spec.file)
    # A value's kind, and the bytes of each element as it is stored.
    stored = {n: ("weights", v.dtype.itemsize) for n, v in model.graph.initializers.items()}
    for tensor in spec.inputs:
        if tensor.role.per_row:
            kind = "cache" if tensor.role is Role.CACHE else "state"
            stored[tensor.name] = kind, 2 if tensor.dtype.endswith("16") else 4

    def observe(node: ir.Node, inputs: list[torch.Tensor], outputs: list[torch.Tensor]) -> None:
        operator, result = node.op_type, outputs[0]
        sources = [stored.get(value.name) if value else None for value in node.inputs]
        if sources[0] and operator in _VIEWS | _FUSED | {"Slice", "TensorScatter"}:
            stored[node.outputs[0].name] = sources[0]
            return
        for source, x in zip(sources, inputs, strict=False):
            if source:
                cost[source[0]] += int((result if "Gather" in operator else x).numel() * source[1])
            elif operator in _PRODUCTS and x is not None:
                cost["activations"] += x.nbytes
        if operator == "MatMul":
            cost["flops"] += 2 * result.numel() * inputs[0].shape[-1]
        elif operator == "Conv":
            cost["flops"] += 2 * result.numel() * math.prod(inputs[1].shape[1:])
        elif operator == "Attention":
            cost["flops"] += 4 * result.numel() * inputs[1].shape[2]
        elif operator == "Mul" and any(source and source[0] == "cache" for source in sources):
            cost["flops"] += 2 * result.numel()  # with the sum after it
            cost["activations"] += inputs[0].nbytes

    inputs = {
        s.name: torch.empty(s.sized(*shape), dtype=getattr(torch, s.dtype), device="meta")
        for s in spec.inputs
    }
    TorchGraph(model, "meta", observe=observe).run(inputs)
    return cost


class CountingDevice:
    """In place of a `Device`, its streams and a `Backend`. Every result is zero."""

    def __init__(self, bundle: Bundle) -> None:
        self.cost, self.gpu = Counter[str](), mock.Mock()
        self._price = functools.cache(functools.partial(price, bundle))

    def prepare(self, binding: Binding) -> Enqueue:
        return lambda: self.cost.update(self._price(binding.graph, binding.shape))

    def accelerate(self, binding: Binding, enqueue: Enqueue) -> Enqueue:
        return enqueue

    def stream_of(self, graph: str) -> "CountingDevice":
        return self

    def allocate(self, size: int) -> int:
        return 0

    def allocate_pinned(self, size: int) -> Any:
        return np.zeros(size, np.uint8)

    def download(self, host: Any, address: int) -> None:
        host.fill(0)

    def copy(self, destination: int, source: int, size: int) -> None:
        self.cost["moves"] += size

    def copy_strided(self, to: int, source: int, size: int, pitch: int, count: int) -> None:
        self.cost["moves"] += size * count

    def __getattr__(self, name: str) -> Any:
        return lambda *arguments: None


class Sentence(Request):
    """As long as the real tokenizer would make it, and with the budget that its text would get."""

    def __init__(self, manifest: Manifest, like: Prompt, frames: int) -> None:
        embeds, codes = (
            np.resize(x, (PROMPT_TOKENS, x.shape[1])) for x in (like.embeds, like.codes)
        )
        prompt = Prompt(embeds, codes, like.trailing_text[-1:], 1, like.room, BUDGET_SECONDS)
        super().__init__(manifest, prompt, Sampling(seed=0))
        self.frames = frames


def count(bundle: Bundle, batch: int, steps: int = 400) -> Counter[str]:
    """For a frame of `batch` sentences, each of which is followed by another when it ends.

    Prefill is left out, as it belongs to no frame. The pages that it displaces are counted.
    """
    manifest, rng, total = bundle.manifest, random.Random(0), Counter[str]()
    device, like = CountingDevice(bundle), PromptBuilder(bundle).build("Hi.")
    with mock.patch.object(executor, "Device", return_value=device):
        worker = Worker(executor.GpuEngine(bundle, 0, lambda bundle, device: device), manifest)
    scheduler = worker.scheduler
    slot_bytes = sum(s.bytes(1, 1) // s.sized(1, 1)[2] for s in manifest.graphs["talker"].cache)
    for index in range(batch):  # the first ones end at all times, as if they had begun before
        worker.submit(Sentence(manifest, like, 1 + index * FRAMES[1] // batch))
    step, choose, chosen = -FRAMES[1], scheduler.next_batch, []  # those before 0 are a warm-up
    scheduler.next_batch = lambda: chosen.append(choose()) or chosen[-1]
    while step < steps:
        device.cost.clear()
        worker.run_next_batch()
        kind, rows, _ = chosen.pop() or ("", [], 0)
        if kind == "step":
            step, requests = step + 1, [scheduler.running[row] for row in rows]
            device.cost.update(rows=len(rows), live=slot_bytes * sum(r.position for r in requests))
            for request in requests:
                if len(request.steps) >= request.frames:
                    request.stopped = True
                    worker.submit(Sentence(manifest, like, rng.randint(*FRAMES)))
        if step > 0:
            total.update({"moves": device.cost["moves"]} if kind == "prefill" else device.cost)
    return Counter({name: value / steps for name, value in total.items()})


def frame_weights(bundle: Bundle) -> float:
    """The talker's, the predictor's once a pass, and the codec's share of its longest chunk."""
    graphs, chunk = bundle.manifest.graphs, bundle.manifest.limits.max_chunk
    weights = {name: price(bundle, name, Shape(1))["weights"] for name in graphs}
    return sum(weights[g] * graphs[g].repeats / (chunk if g == "codec" else 1) for g in graphs)


def table(bundle: Bundle, batches: list[int]) -> list[list[str]]:
    weights, counts = frame_weights(bundle), [count(bundle, batch) for batch in batches]

    def row(label: str, figure: Any, form: str = "{:.2f}") -> list[str]:
        return [label, *(form.format(figure(found)) for found in counts)]

    def read(cost: Counter[str]) -> float:
        return sum(cost[kind] for kind in ("weights", "cache", "state", "moves"))

    return [
        ["Sentences at once", *map(str, batches)],
        row("Rows in a step", lambda cost: cost["rows"], "{:.0f}"),
        row("The frame's weights, GB", lambda cost: weights / 1e9),
        row("Live KV cache, GB", lambda cost: cost["live"] / 1e9),
        *(
            row(f"Read: {kind}, GB", lambda cost, kind=kind: cost[kind] / 1e9)
            for kind in ("weights", "cache", "state", "moves")
        ),
        row("Those four ÷ weights", lambda cost: read(cost) / weights),
        row("Those four ÷ (weights + 2 live cache)", lambda c: read(c) / (weights + 2 * c["live"])),
        row("Read: activations, GB", lambda cost: cost["activations"] / 1e9),
        row("All five ÷ weights", lambda cost: (read(cost) + cost["activations"]) / weights),
        row("Arithmetic, GFLOP", lambda cost: cost["flops"] / 1e9, "{:,.0f}"),
    ]


def markdown(rows: list[list[str]]) -> str:
    lines = [rows[0], ["---"] * len(rows[0]), *rows[1:]]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def report(bundle: Bundle) -> str:
    most = bundle.manifest.limits.max_batch
    return markdown(table(bundle, sorted({1, min(32, most), most})))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("bundle", type=Path, help="for a GPU; its engines need not be built")
    print(report(open_bundle(parser.parse_args().bundle)))


if __name__ == "__main__":
    main()
