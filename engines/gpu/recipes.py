"""Writes the commands that build and run a bundle's graphs with Polygraphy and trtexec."""

import shlex
from dataclasses import dataclass
from pathlib import Path

from talkport.engines.bundle import Bundle, ThinkerBundle
from talkport.engines.gpu.profiles import choose_profile
from talkport.engines.gpu.samples import Sample, sample_input
from talkport.engines.manifest import GraphSpec, Profile, Role, TensorSpec

_LOADER_FILE = "load_inputs.py"
_LOADER = '''"""Gives Polygraphy the inputs that lie beside this file."""

from pathlib import Path

import numpy as np

INPUTS = {{
{inputs}}}


def read(file, dtype, shape):
    path = Path(__file__).with_name(file)
    if dtype != "bfloat16":
        return np.fromfile(path, dtype).reshape(shape)
    import torch  # NumPy has no bfloat16

    return torch.from_numpy(np.fromfile(path, "int16")).view(torch.bfloat16).reshape(shape)


def load_data():
    yield {{name: read(*stored) for name, stored in INPUTS.items()}}
'''
_BOUNDS = "min", "opt", "max"


@dataclass(frozen=True)
class Recipe:
    graph: str
    shape: dict[str, int]  # of the sample inputs, by axis
    profile: int  # of the graph's, the one that serves them
    commands: dict[str, list[str]]  # by script. They run in the recipe's folder.


def write_recipe(bundle: Bundle | ThinkerBundle, sample: Sample, folder: Path) -> Recipe:
    graph, shape = bundle.manifest.graphs[sample.graph], sample.shape
    folder.mkdir()
    for file, spec in {_input_file(spec): spec for spec in graph.inputs}.items():
        sample_input(bundle.manifest, spec, shape).tofile(folder / file)
    stored = {s.name: (_input_file(s), s.dtype, s.sized(*shape)) for s in graph.inputs}
    lines = "".join(f"    {name!r}: {entry!r},\n" for name, entry in stored.items())
    (folder / _LOADER_FILE).write_text(_LOADER.format(inputs=lines))

    model, index = str(bundle.folder / graph.file), choose_profile(graph.profiles, shape)
    settings = ["--strongly-typed", "--max-aux-streams", "0", *["--tf32"] * graph.tf32]
    profiles = [_polygraphy_profile(graph, profile) for profile in graph.profiles]
    convert = ["convert", model, "--convert-to", "trt", "-o", f"{sample.graph}.engine"]
    run = ["run", model, "--data-loader-script", _LOADER_FILE]
    commands = {
        "convert.sh": ["polygraphy", *convert, *(w for p in profiles for w in p), *settings],
        "run.sh": ["polygraphy", *run, *profiles[index], *settings],
        "trtexec.sh": ["trtexec", f"--onnx={model}", *_trtexec_options(graph, index, sample)],
    }
    for name, words in commands.items():
        text = f'#!/bin/sh\ncd "$(dirname "$0")" || exit\nexec {shlex.join(words)} "$@"\n'
        (folder / name).write_text(text, "utf-8", "surrogateescape", newline="\n")
        (folder / name).chmod(0o755)
    sizes = {axis: size for axis, size in shape._asdict().items() if axis in graph.axes}
    return Recipe(sample.graph, sizes, index, commands)


def _input_file(spec: TensorSpec) -> str:
    """The KV cache's many tensors share one, which for a large batch saves gigabytes."""
    return "cache.bin" if spec.role is Role.CACHE else f"{spec.name}.bin"


def _polygraphy_profile(graph: GraphSpec, profile: Profile) -> list[str]:
    words = []
    for bound, sizes in zip(_BOUNDS, zip(*profile.axes, strict=True), strict=True):
        words.append(f"--trt-{bound}-shapes")
        words += [f"{s.name}:[{','.join(map(str, s.sized(*sizes)))}]" for s in graph.inputs]
    return words


def _trtexec_options(graph: GraphSpec, profile: int, sample: Sample) -> list[str]:
    def shapes(sizes: tuple[int, ...]) -> str:
        return ",".join(f"{s.name}:{'x'.join(map(str, s.sized(*sizes)))}" for s in graph.inputs)

    bounds = zip(_BOUNDS, zip(*graph.profiles[profile].axes, strict=True), strict=True)
    return [
        *(f"--{bound}Shapes={shapes(sizes)}" for bound, sizes in bounds),
        f"--shapes={shapes(sample.shape)}",
        f"--loadInputs={','.join(f'{s.name}:{_input_file(s)}' for s in graph.inputs)}",
        "--stronglyTyped",
        "--maxAuxStreams=0",
        *["--noTF32"] * (not graph.tf32),
    ]
