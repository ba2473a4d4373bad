"""`talkport plan` against the bundles that it foretells, and against what was measured."""

import math
import shutil
from unittest import mock

import click
import onnx_ir as ir
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from benchmarks.floor import bytes_per_frame
from talkport import TalkportError
from talkport.cli.plan import parse_size
from talkport.engines.bundle import open_parts
from talkport.engines.gpu.memory import gpu_memory
from talkport.exporter.families import read_model
from talkport.exporter.tensor_files import write_shapes
from tests.checkpoints import make_checkpoint, weights
from tests.cli.commands import invoke, report
from tests.cli.hub import NAME, REVISION, Repository
from tests.reference.chats import CONTEXT
from tests.support import FAMILIES, contents, edit_json
from tests.support.chatting import WHOLE

WIDE = "qwen3-tts-wide"
SMALL = "--context", 512, "--max-batch", 4


def stored(folder):
    """A bundle's bytes without its graphs' nodes and padding, which only a tiny one would show."""
    total = 0
    for part in open_parts(folder).present:
        for name, record in part.manifest.files.items():
            if name.endswith(".onnx") and "unfused" not in name:
                values = ir.load(part.folder / name).graph.initializers.values()
                total += sum(value.const_value.nbytes for value in values)
            elif "onnx" not in name and name not in ("self_check.npz", "chat.npz"):
                total += record.size
    return total


@pytest.mark.parametrize(
    ("name", "precision"), [*((name, "int8") for name in FAMILIES), ("qwen3-tts-base", "fp32")]
)
def test_the_size_and_a_frames_bytes_are_those_of_the_graphs(checkpoints, bundles, name, precision):
    plan = report("plan", checkpoints(name), "--precision", precision, *SMALL)
    # Tracing drops the text side of Higgs's last layer, and here that is one of two.
    spare = 0.1 if name == "higgs-tiny" else 0.01
    assert 0 <= plan["bundle_bytes"] / stored(bundles(name, precision)) - 1 < spare
    # The plan has the norms' scales too, which are not matrices.
    assert plan["frame_bytes"] == pytest.approx(bytes_per_frame(bundles(name, precision)), rel=0.02)


def test_so_are_a_thinkers(checkpoints, bundles):
    options = "--precision", "fp32", "--thinker", "--context", CONTEXT
    plan, folder = report("plan", checkpoints("omni-chat"), *options), bundles("omni-chat", **WHOLE)
    # Tracing drops its rotary tables, which are large beside so few weights.
    assert 0 <= plan["bundle_bytes"] / stored(folder) - 1 < 0.1
    assert plan["thinker_token_bytes"] == pytest.approx(bytes_per_frame(folder / "thinker"), 0.02)


def test_a_gpus_streams_are_what_its_bundle_reserves(checkpoints, bundles):
    options = "--target", "tensorrt", "--precision", "fp32", *SMALL
    (bundle,) = open_parts(bundles(WIDE, target="tensorrt")).present
    plan = report("plan", checkpoints(WIDE), *options)
    assert plan["run_memory"]["streams_bytes"] == gpu_memory(bundle).streams


@pytest.fixture(scope="module")
def full_size(tmp_path_factory):
    """The two Qwen3-TTS presets, with only the shapes of their tensors."""

    def normal(self, name, shape, std, mean=0.0):
        self[name] = torch.empty(shape, dtype=self.dtype, device="meta")

    def save(tensors, path, metadata):
        write_shapes(path, {name: ("BF16", tuple(t.shape)) for name, t in tensors.items()})

    folder = tmp_path_factory.mktemp("full")
    with (
        mock.patch.object(weights.RandomWeights, "normal", normal),
        mock.patch.object(weights, "save_file", save),
    ):
        return {n: make_checkpoint(f"qwen3-tts-{n}", folder / n) for n in ("0.6b", "1.7b")}


# In MB: from the disk, the system's count of a process's peak, and TensorRT-RTX's log.
MEASURED = {
    "0.6b": {"bundle": 1378, "export_memory": 998, "total": 1391},
    "1.7b": {"bundle": 2763, "export_memory": 1001, "total": 2460},
    "0.6b --target tensorrt --max-batch 256": {"bundle": 2054, "weights": 1739, "scratch": 2282},
    "1.7b --target tensorrt --precision int8 --max-batch 4": {
        **{"bundle": 2901, "export_memory": 3448, "build_memory": 5852},
        **{"weights": 2276, "scratch": 388},
    },
}


@pytest.mark.parametrize("line", MEASURED)
def test_the_full_size_models_come_within_a_tenth_of_what_was_measured(full_size, line):
    size, *options = line.split()
    plan = report("plan", full_size[size], *options)
    found = {name: (plan | plan["run_memory"])[f"{name}_bytes"] / 1e6 for name in MEASURED[line]}
    assert found == pytest.approx(MEASURED[line], rel=0.1)


@pytest.mark.parametrize(("target", "size"), [("cpu", 250), ("tensorrt", 90)])
def test_a_listed_batch_is_the_last_that_leaves_a_tenth_spare(checkpoints, target, size):
    line = "plan", checkpoints(WIDE), "--target", target, "--precision"
    plan = report(*line, "int8", "--max-batch", 1, "--memory", f"{size}MB")
    (rows,) = (choice["max_batch"] for choice in plan["choices"] if choice["precision"] == "fp32")
    last, over = (report(*line, "fp32", "--max-batch", n)["run_memory"] for n in (rows, rows + 1))
    assert last["most_bytes"] <= size * 1e6 / 1.1 < over["most_bytes"]
    assert plan["fits"]


def test_too_little_memory_is_said_plainly(checkpoints):
    text = invoke("plan", checkpoints(WIDE), "--memory", "1MB")
    assert (text.count("none fits"), "Fits in 1.0 MB no" in " ".join(text.split())) == (4, True)


@pytest.mark.parametrize("name", [WIDE, "fish-tiny", "higgs-tiny"])
def test_the_hub_sends_no_weights_and_the_download_is_an_exports(hub, checkpoints, copy_of, name):
    """Fish's codec is a pickle, and Higgs's is in another repository."""
    local, folder, others = report("plan", checkpoints(name)), copy_of(checkpoints(name)), {}
    if name == "higgs-tiny":
        others = {"some/codec": moved_codec(folder, "some/codec")}
    repositories = [own := Repository(folder), *others.values()]
    downloaded = hub(own, others=others)
    remote = report("plan", NAME)
    assert [file for file in downloaded if file.endswith((".safetensors", ".pth"))] == []
    assert remote["source"] == local["source"] | {"name": NAME, "revision": REVISION}
    assert remote | {"source": local["source"], "download_bytes": 0} == local
    planning = sum(repository.bytes_sent for repository in repositories)
    shutil.rmtree(folder.with_name("hub"))
    read_model(NAME, None)
    exporting = sum(repository.bytes_sent for repository in repositories) - planning
    assert remote["download_bytes"] == exporting > 2 * planning


def moved_codec(folder, name):
    """Takes a Higgs checkpoint's codec out of it, as it is published."""
    (codec,) = (path for path in folder.iterdir() if path.is_dir())
    named = {"audio_tokenizer": {"audio_tokenizer_name_or_path": name}}
    edit_json(folder / "processor_config.json", lambda fields: fields.update(named))
    repository = Repository(codec)
    shutil.rmtree(codec)
    return repository


@pytest.mark.parametrize("file", ["codec.pth", "model-00001-of-00002.safetensors"])
def test_damaged_weights_on_the_hub_are_named(hub, checkpoints, file):
    assert file in contents(checkpoints("fish-tiny"))
    hub(repository := Repository(checkpoints("fish-tiny")))
    repository.commit({file: b"nothing of the kind"})
    with pytest.raises(TalkportError, match=f"{file} in {NAME} is damaged"):
        invoke("plan", NAME)


def test_it_refuses_what_export_would_and_a_bundle(checkpoints, bundle):
    for arguments, message in [
        ([bundle], "is a bundle already"),
        (["./nowhere"], "neither a folder nor a hub name"),
        (["demo", "--precision", "fp8"], "cpu has no precision fp8"),
        (["demo", "--context", 10**7], "more than this model's"),
        (["demo", "--thinker"], "has no thinker"),
    ]:
        with pytest.raises(TalkportError, match=message):
            invoke("plan", *arguments)


UNITS = {"MB": 1e6, "G": 1e9, "gb": 1e9, "TB": 1e12, "MiB": 2**20, "Gi": 2**30, "GIB": 2**30}


@given(st.integers(1, 99_999), st.sampled_from(["", " ", "\xa0"]), st.sampled_from(sorted(UNITS)))
def test_sizes_are_read_as_people_write_them(tenths, space, unit):
    size = parse_size(f"{tenths / 10:g}{space}{unit}")
    assert math.isclose(size, tenths / 10 * UNITS[unit], abs_tol=1)


@pytest.mark.parametrize("text", ["8", "", "0GB", "-8GB", "24,576MiB", "8 gigs", "nanGB", "8KB"])
def test_a_doubtful_size_is_refused(text):
    with pytest.raises(click.BadParameter, match="such as 8GB"):
        invoke("plan", "demo", f"--memory={text}")
