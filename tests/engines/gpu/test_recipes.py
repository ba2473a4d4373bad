"""The recipes, run by the real Polygraphy. trtexec needs a GPU, so only its arguments are read."""

import os
import runpy
import subprocess
import sys
from pathlib import Path
from unittest import mock

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from polygraphy.comparator import RunResults

from talkport import TalkportError
from talkport.engines.bundle import open_bundle, open_parts
from talkport.engines.gpu.pages import PagePool
from tests.cli.commands import invoke, report
from tests.support import contents
from tests.support.chatting import WHOLE

WIDE = "qwen3-tts-wide"


def inputs_of(folder):
    (inputs,) = runpy.run_path(str(folder / "load_inputs.py"))["load_data"]()
    return inputs


def script(path, *arguments, tools=Path(sys.executable).parent):
    environment = os.environ | {"PATH": f"{tools}:{os.defpath}", "POLYGRAPHY_USE_TENSORRT_RTX": "1"}
    result = subprocess.run([path, *arguments], env=environment, capture_output=True, check=False)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout.decode()


@pytest.mark.parametrize("name", [WIDE, "fish-tiny", "higgs-tiny", "omni-chat"])
def test_every_graph_computes_on_its_sample_within_its_profile(bundles, tmp_path, name):
    folder = bundles(name, target="tensorrt", **(WHOLE if name == "omni-chat" else {}))
    written = report("recipes", folder, "-o", tmp_path / "out", "--batch", 3)
    graphs = {g: part for part in open_parts(folder).present for g in part.manifest.graphs}
    assert {recipe["graph"] for recipe in written.values()} == graphs.keys()
    for sample, recipe in written.items():
        part = graphs[recipe["graph"]]
        graph, shape = part.manifest.graphs[recipe["graph"]], {"batch": 1, "length": 1}
        assert graph.profiles[recipe["profile"]].admits(**shape | recipe["shape"])
        session = onnxruntime.InferenceSession(part.folder / graph.file)
        results = session.run(None, inputs_of(tmp_path / "out" / sample))
        for spec, result in zip(graph.outputs, results, strict=True):
            assert np.isfinite(result).all()
            if spec.name.endswith("_status"):
                assert (result != 2).all()
            elif result.dtype == np.float32:
                assert result.any()


def test_the_pages_are_as_the_executor_would_describe_them(bundles, tmp_path):
    manifest = open_bundle(folder := bundles(WIDE, target="tensorrt")).manifest
    invoke("recipes", folder, "-o", tmp_path, "--batch", 4)
    given = {k: v for k, v in inputs_of(tmp_path / "talker").items() if k.startswith("page_")}
    pool = PagePool(mock.Mock(allocate=int), manifest.cache, manifest.gpu, manifest.gpu.pages)
    slots = dict(enumerate(inputs_of(tmp_path / "talker")["position"] + 1))
    pool.gather(dict(zip(slots, pool.needed(slots), strict=True)), len(given["page_rows"]))
    pool.describe(list(slots), expected := {k: np.empty_like(v) for k, v in given.items()})
    np.testing.assert_equal(given, expected)


@pytest.mark.tensorrt
def test_polygraphy_runs_a_graph_from_any_folder(bundles, copy_of, tmp_path):
    folder = copy_of(bundles(WIDE, target="tensorrt")).rename(tmp_path / "it's $HOME, 声")
    invoke("recipes", folder, "-o", out := tmp_path / "my recipes")
    script(out / "talker" / "run.sh", "--onnxrt", "--validate", "--save-outputs", "out.json")
    ((found,),) = RunResults.load(str(out / "talker" / "out.json")).values()
    session = onnxruntime.InferenceSession(folder / "talker.onnx")
    (logits,) = session.run(["talker_logits"], inputs_of(out / "talker"))
    np.testing.assert_allclose(found["talker_logits"], logits, atol=1e-5)


@pytest.mark.tensorrt
def test_polygraphy_builds_every_profile_and_takes_the_bfloat16_cache(bundles, tmp_path):
    folder = bundles(WIDE, "bf16", target="tensorrt", max_batch=1)
    graph = open_bundle(folder).manifest.graphs["talker"]
    invoke("recipes", folder, "-o", tmp_path)
    log = script(tmp_path / "talker" / "convert.sh")
    assert log.count("page_table [min=") == len(graph.profiles) == 2
    assert (tmp_path / "talker" / "talker.engine").stat().st_size
    cache = inputs_of(tmp_path / "talker")[graph.cache[0].name]
    assert cache.dtype == torch.bfloat16
    assert cache.float().std() == pytest.approx(1, abs=0.05)


def test_trtexec_gets_a_shape_and_a_file_of_that_size_for_each_input(bundles, tmp_path):
    folder = bundles(WIDE, "bf16", target="tensorrt", max_batch=1)
    invoke("recipes", folder, "-o", out := tmp_path / "out")
    (tmp_path / "trtexec").write_text('#!/bin/sh\nprintf "%s\\n" "$@"\n')
    (tmp_path / "trtexec").chmod(0o755)
    for sample in out.iterdir():
        words = script(sample / "trtexec.sh", "--verbose", tools=tmp_path).splitlines()
        options = dict(word.partition("=")[::2] for word in words)
        assert ("--noTF32" in options, words[-1]) == (sample.name != "codec", "--verbose")
        least, given, most, files = (
            dict(pair.split(":") for pair in options[f"--{name}"].split(","))
            for name in ("minShapes", "shapes", "maxShapes", "loadInputs")
        )
        for value in onnx.load(options["--onnx"], load_external_data=False).graph.input:
            sizes = np.array([spec[value.name].split("x") for spec in (least, given, most)], int)
            assert (np.diff(sizes, axis=0) >= 0).all()
            kind = onnx.helper.tensor_dtype_to_np_dtype(value.type.tensor_type.elem_type)
            assert (sample / files[value.name]).stat().st_size == sizes[1].prod() * kind.itemsize


def test_a_mistake_writes_nothing(bundles, bundle, tmp_path):
    folder = bundles(WIDE, target="tensorrt")
    (tmp_path / "mine").write_bytes(b"kept")
    for arguments, message in [
        ([folder, "-o", tmp_path], "is in use"),
        ([folder, "-o", tmp_path / "mine"], "is in use"),
        ([folder, "-o", tmp_path / "out", "--batch", 5], "at most 4 rows"),
        ([bundle, "-o", tmp_path / "out"], "exported for cpu.*--target tensorrt"),
        (["demo", "-o", tmp_path / "out"], "is a checkpoint"),
    ]:
        with pytest.raises(TalkportError, match=message):
            invoke("recipes", *arguments)
    assert (contents(tmp_path), len(list(tmp_path.iterdir()))) == ({"mine": b"kept"}, 1)
