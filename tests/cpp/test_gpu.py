"""The GPU executor on a stand-in device, and on onnxruntime-gpu over stub CUDA libraries."""

import os
from unittest import mock

import msgspec
import numpy as np
import onnx
import pytest

from talkport.engines.bundle import open_bundle, record_file
from talkport.engines.gpu import records
from talkport.engines.gpu.backend import Shape
from talkport.engines.gpu.cuda import Gpu
from talkport.engines.gpu.profiles import choose_profile
from tests.cpp.probe import (
    AS_PYTHON,
    BUILD,
    BUNDLE_ERROR,
    ENGINE_ERROR,
    OK,
    OUT_OF_MEMORY,
    SANITIZED,
    check_refused,
    probe,
)
from tests.engines.gpu import stubs
from tests.reference.recording import RECORDED, load_recording
from tests.release.archives import unpack
from tests.support import FAMILIES, edit_json, seeded, snr

pytestmark = pytest.mark.cpp

WITH_CUDA = os.environ.get("TALKPORT_CUDA") == "ON"  # as it always is in CI
REQUEST = {"text": "Hello there. " * 40, "seed": "1", "top_k": 5, "max_frames": 14}


@pytest.fixture(scope="module")
def gpu_bundle(bundles):
    return bundles("qwen3-tts-wide", target="tensorrt")


@pytest.mark.parametrize("sanitized", [False, True])
def test_the_executor_speaks_as_the_cpu_does(gpu_bundle, bundle, python_models, sanitized):
    # The sanitized build's ONNX Runtime is too old for the GPU's graphs and their self-check.
    build, folder = (SANITIZED, bundle) if sanitized else (BUILD, gpu_bundle)
    (answer,) = probe("simulate", [REQUEST | {"streams": 5}], build, bundle=folder)
    assert answer["status"] == OK, answer["message"]
    speeches = [
        python_models(bundle).speak(REQUEST["text"], sampling=seeded(n), max_frames=14, raw=True)
        for n in range(1, 6)
    ]
    assert answer["codes"].tolist() == [code for each in speeches for code in each.codes.flat]
    audio = np.concatenate([each.audio for each in speeches])
    assert snr(audio, answer["audio"]) > 60  # the two targets have different operators
    assert set(answer["batches"]) == {1, 2, 4}


@pytest.mark.parametrize("family", FAMILIES[1:])
def test_every_familys_rows_keep_apart(bundles, family):
    """The self-check compares each row of a batch with the same request alone."""
    request = REQUEST | {"text": "Hi.", "max_frames": 3}
    (answer,) = probe("simulate", [request], bundle=bundles(family, target="tensorrt"))
    assert (answer["status"], answer.get("rows")) == (OK, 4), answer.get("message")


@pytest.mark.parametrize(
    ("swapped", "stage"),
    [("page_table", "talker"), ("codes", "talker"), ("predictor_filters", "predictor")],
)
def test_rows_that_are_mixed_up_fail_the_self_check(gpu_bundle, swapped, stage):
    (answer,) = probe("simulate", [REQUEST | {"swap": swapped}], bundle=gpu_bundle)
    check_refused(answer, ENGINE_ERROR, f"self-check on this GPU: the {stage}")


def test_a_step_and_each_length_of_chunk_are_recorded_once(bundle):
    """This bundle has no self-check. Its chunks of 1 to 4 frames take three lengths."""
    (answer,) = probe("simulate", [REQUEST], bundle=bundle)
    assert answer["captures"] == 4


@pytest.mark.parametrize("version", [1, 2, 4])
def test_stored_gpu_bundles_give_upstreams_codes(tmp_path, version):
    unpack(tmp_path, f"gpu-bundle-{version}")
    case = load_recording(RECORDED / "qwen3-tts-wide.npz")[0]["plain-whole"]
    request = case.options | {"greedy": True, "streams": 2}
    (answer,) = probe("simulate", [request], bundle=tmp_path / "bundle")
    np.testing.assert_array_equal(answer["codes"], np.tile(case.codes.ravel(), 2))


def test_after_a_failed_capture_it_warns_once_and_launches_directly(gpu_bundle):
    captured, direct = probe(
        "simulate", [{}, {"refuse_capture": True}], bundle=gpu_bundle, **REQUEST
    )
    assert (direct["captures"], direct["warnings"].count("launches will cost more")) == (0, 1)
    np.testing.assert_array_equal(direct["audio"], captured["audio"])


def test_a_card_that_is_too_small_is_refused_before_anything_is_allocated(gpu_bundle, copy_of):
    bundle = open_bundle(copy_of(gpu_bundle))
    record = records.EngineRecord("TensorRT 11", None, "", 1, None, scratch_bytes=900 * 10**6)
    records.save_engine(bundle, "codec", memoryview(b"x"), record)
    jobs = [{"free_bytes": size} for size in (1000, 800 * 10**6, 10**9, 10**10)]
    tiny, small, enough, ample = probe("simulate", jobs, bundle=bundle.folder, **REQUEST)
    check_refused(tiny, OUT_OF_MEMORY, "has 0 MB free. Export with a narrower --precision")
    check_refused(small, OUT_OF_MEMORY, "has 800 MB free. `talkport build --max-batch 1`")
    assert (enough["rows"], ample["rows"]) == (1, 4)


def test_a_stream_that_gets_the_last_ones_state_fails_the_self_check(gpu_bundle):
    (answer,) = probe("simulate", [REQUEST | {"keep_state": True}], bundle=gpu_bundle)
    check_refused(answer, ENGINE_ERROR, "self-check on this GPU: the codec's results")


def edit_graph(folder, name, operator, change):
    model = onnx.load(folder / f"{name}.onnx", load_external_data=False)
    for node in model.graph.node:
        if node.op_type == operator:
            change(node)
    onnx.save(model, folder / f"{name}.onnx")
    record_again(folder / f"{name}.onnx")


def record_again(path):
    record = {path.name: msgspec.to_builtins(record_file(path))}
    edit_json(path.with_name("manifest.json"), lambda fields: fields["files"].update(record))


@pytest.mark.parametrize("stage", ["talker", "predictor"])
def test_a_sampler_that_sums_from_the_wrong_end_fails_the_self_check(gpu_bundle, copy_of, stage):
    def reverse(node):
        del node.attribute[:]
        node.attribute.append(onnx.helper.make_attribute("reverse", 1))

    edit_graph(folder := copy_of(gpu_bundle), stage, "CumSum", reverse)
    (answer,) = probe("simulate", [REQUEST], bundle=folder)
    check_refused(answer, ENGINE_ERROR, f"the {stage} samples the wrong codes")


def test_fused_attention_that_fails_the_self_check_is_written_out(bundles, copy_of):
    folder = copy_of(bundles("qwen3-tts-wide", "fp16", target="cuda"))
    flatten = onnx.helper.make_attribute("scale", 1e-6)
    edit_graph(folder, "predictor", "Attention", lambda node: node.attribute.append(flatten))
    (answer,) = probe("simulate", [REQUEST], bundle=folder)
    assert answer["status"] == OK, answer["message"]
    assert "Trying the predictor without fused attention" in answer["warnings"]


@pytest.mark.skipif(not WITH_CUDA, reason="The GPU back end needs the CUDA toolkit to build.")
@pytest.mark.parametrize("family", FAMILIES)
def test_on_the_real_provider_a_frame_is_graph_launches_on_our_stream(bundles, tmp_path, family):
    folder, log = bundles(family, "bf16", target="cuda"), tmp_path / "log"
    env = stubs.environment(log) | {"ASAN_OPTIONS": "detect_leaks=0"}  # the stubs free nothing
    (answer,) = probe("launch", [{}], AS_PYTHON, env, bundle=folder, text="Hi.")
    assert answer["status"] == OK, answer["message"]
    stubs.check_log(stubs.read_log(log), open_bundle(folder).manifest, streams=1)


@pytest.mark.parametrize(
    ("name", "share", "words"),
    [
        ("talker", 1.03, "talker's"),
        ("predictor", 1.03, "predictor's"),
        ("audio", 1.004, "codec's"),
        ("late_talker", 1.03, "talker's"),
    ],
)
def test_results_just_outside_the_limits_fail_the_self_check(
    gpu_bundle, copy_of, name, share, words
):
    path = copy_of(gpu_bundle) / "self_check.npz"
    with np.load(path) as stored:
        arrays = dict(stored)
    np.savez(path, **arrays | {name: arrays[name] * np.float32(share)})
    record_again(path)
    (answer,) = probe("simulate", [REQUEST], bundle=path.parent)
    check_refused(answer, ENGINE_ERROR, f"self-check on this GPU: the {words} results")


@pytest.mark.parametrize("graph", ["talker", "codec"])
def test_engine_records_are_read_as_python_writes_them(gpu_bundle, copy_of, graph):
    bundle, version = open_bundle(copy_of(gpu_bundle)), "TensorRT 11.1.0.106"
    source = records.source_sha256(bundle, graph)
    good = records.EngineRecord(f"{version}.post1", Gpu("Simulated", (8, 9)), source, 3, None, None)

    def check(**changes):
        records.save_engine(
            bundle, graph, memoryview(b"abc"), msgspec.structs.replace(good, **changes)
        )
        return probe("check_engine", [{"graph": graph, "tensorrt": version}], bundle=bundle.folder)[
            0
        ]

    profiles, limits = bundle.manifest.graphs[graph].profiles, bundle.manifest.limits
    paged = (16, 8) if graph == "talker" else ()
    lengths = range(1, 1 + (limits.max_chunk if graph == "codec" else limits.max_prefill))
    assert check()["profiles"].tolist() == [
        choose_profile(profiles, Shape(1, n, *paged)) for n in lengths
    ]
    check_refused(check(size=4), BUNDLE_ERROR, "is damaged")
    check_refused(check(source_sha256="0"), BUNDLE_ERROR, "from another graph")
    check_refused(check(tensorrt="TensorRT-RTX 1.7", gpu=None), BUNDLE_ERROR, "by TensorRT-RTX 1.7")
    check_refused(check(gpu=Gpu("Simulated", (9, 0))), BUNDLE_ERROR, "compute capability 9.0")


def test_a_gpu_bundle_never_falls_back_to_the_cpu(bundles, gpu_bundle):
    jobs = [{"bundle": gpu_bundle}, {"bundle": bundles("qwen3-tts-wide", target="cuda")}]
    tensorrt, cuda = probe("speak", jobs, text="Hi.")
    check_refused(tensorrt, ENGINE_ERROR, "-DTALKPORT_TENSORRT=ON")
    check_refused(cuda, ENGINE_ERROR, "-DTALKPORT_CUDA=ON")
    with mock.patch.dict(os.environ, CUDA_VISIBLE_DEVICES=""):
        (cuda,) = probe("speak", jobs[1:], SANITIZED, text="Hi.")
    check_refused(cuda, ENGINE_ERROR, "No GPU can be used" if WITH_CUDA else "-DTALKPORT_CUDA=ON")
