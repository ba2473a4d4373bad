"""A first download, from a hub on loopback that has hiccups, refusals and files to spare."""

import errno
import shutil
import threading
from unittest import mock

import huggingface_hub
import pytest
from huggingface_hub import constants

from talkport import TalkportError
from talkport.exporter.families import read_model, read_models
from talkport.models.cache import DEMO_BUNDLE
from talkport.models.hub import fetch_bundle
from tests.checkpoints.fine_tunes import flatten_fish, write_adapter
from tests.cli.hub import DROP, NAME, listed_files
from tests.support import contents
from tests.support.chatting import WHOLE

QWEN = "qwen3-tts-wide"


def failing(failure, part="", method="", times=float("inf"), after=0):
    """For that many requests whose paths contain `part`, `after` some that succeed."""
    seen = []

    def fault(given, path):
        if part not in path or not given.startswith(method):
            return None
        seen.append(path)
        return failure if after < len(seen) <= after + times else None

    fault.seen = seen
    return fault


PLACES = [("", "HEAD"), ("/tree/", "GET"), ("00002-of", "HEAD"), ("00002-of", "GET")]


@pytest.mark.parametrize("failure", [429, 503, DROP])
@pytest.mark.parametrize("place", PLACES, ids=str)
def test_one_hiccup_does_not_end_it(hub, checkpoints, failure, place):
    hub(checkpoints(QWEN), fault := failing(failure, *place, times=1))
    assert contents(read_model(NAME, None)[0].folder).items() <= contents(checkpoints(QWEN)).items()
    assert len(fault.seen) > 1


def test_nor_does_one_that_the_library_hides(hub, checkpoints):
    hub(checkpoints(QWEN), failing(503, "/tree/", times=1, after=1))
    assert (read_model(NAME, None)[0].folder / "generation_config.json").exists()


def test_a_slow_hub_gets_the_time_that_the_user_allows(hub, checkpoints, monkeypatch):
    hub(checkpoints(QWEN), lambda _, path: threading.Event().wait(0.2 * ("main" in path)) or None)
    monkeypatch.setattr(constants, "HF_HUB_ETAG_TIMEOUT", 0.01)
    with pytest.raises(TalkportError, match="timed out"):
        read_model(NAME, None)
    monkeypatch.setattr(constants, "HF_HUB_ETAG_TIMEOUT", 60)
    assert read_model(NAME, None)[1].family == "qwen3_tts"


@pytest.mark.parametrize("failure", [429, 503, DROP])
@pytest.mark.parametrize("file", ["manifest.json", "talker.onnx.data"])
def test_nor_does_one_end_that_of_a_bundle(hub, tmp_path, failure, file):
    hub(DEMO_BUNDLE, failing(failure, file, times=1))
    assert fetch_bundle(NAME, tmp_path / "bundle")
    assert listed_files(tmp_path / "bundle") == contents(DEMO_BUNDLE)


CAUSES = {
    r"limiting this machine's requests \(HTTP 429\)": (429, ""),
    r"failing \(HTTP 503\)": (503, "/tree/"),
    r"refused that name \(HTTP 401\)": (401, ""),
    r"has it but refused model-00002-of-00003.safetensors \(HTTP 403\)": (403, "00002-of"),
    "has no config.json at its top": (404, "config.json"),
    "Check the connection": (DROP, ""),
}


@pytest.mark.parametrize("message", CAUSES)
def test_a_lasting_failure_is_named(hub, checkpoints, message):
    hub(checkpoints(QWEN), failing(*CAUSES[message]))
    with pytest.raises(TalkportError, match=message) as error:
        read_model(NAME, None)
    assert "\n" not in str(error.value)


def test_a_full_disk_is_not_blamed_on_the_hub(hub, checkpoints, monkeypatch):
    hub(checkpoints(QWEN))
    full = OSError(errno.ENOSPC, "No space left on device")
    monkeypatch.setattr(huggingface_hub.file_download, "http_get", mock.Mock(side_effect=full))
    with pytest.raises(TalkportError, match=r"No space left.*HF_HOME"):
        read_model(NAME, None)


def test_a_failing_hub_is_not_taken_to_have_no_bundle(hub, tmp_path):
    hub(DEMO_BUNDLE, failing(503))
    with pytest.raises(TalkportError, match="HTTP 503"):
        fetch_bundle(NAME, tmp_path / "bundle")


@pytest.mark.parametrize("failure", [503, DROP])
def test_only_a_whole_earlier_download_stands_in(hub, checkpoints, tmp_path, failure):
    hub(checkpoints(QWEN))
    folder = read_model(NAME, None)[0].folder
    hub(checkpoints(QWEN), failing(failure))
    assert not fetch_bundle(NAME, tmp_path / "bundle")
    assert read_model(NAME, None)[0].folder == folder
    (folder / "speech_tokenizer" / "model.safetensors").unlink()
    with pytest.raises(TalkportError, match="Cannot fetch"):
        read_model(NAME, None)


@pytest.mark.parametrize("name", [QWEN, "higgs-tiny", "fish-tiny", "merged fish"])
def test_other_training_steps_are_not_fetched(hub, checkpoints, copy_of, name):
    folder = copy_of(checkpoints(name.replace("merged fish", "fish-tiny")))
    if name == "merged fish":
        flatten_fish(folder)
    needed = set(contents(folder))
    shutil.copytree(folder, folder.with_name("step")).rename(folder / "checkpoint-epoch-0")
    (folder / "trainer_state.json").write_text("[]")
    downloaded = hub(folder)
    assert needed >= set(contents(read_model(NAME, None)[0].folder)) >= set(downloaded)


def test_nor_is_a_codec_that_the_user_gave(hub, checkpoints):
    downloaded = hub(checkpoints(QWEN))
    read_model(NAME, checkpoints(QWEN) / "speech_tokenizer")
    assert [file for file in downloaded if "speech_tokenizer" in file] == []


def test_nor_are_a_bundles_neighbours(hub, bundles, copy_of, tmp_path):
    needed = listed_files(folder := copy_of(bundles("omni-chat", **WHOLE)))
    shutil.copytree(DEMO_BUNDLE, folder / "int4")
    (folder / "thinker" / "audio.engine").touch()
    downloaded = hub(folder)
    assert fetch_bundle(NAME, tmp_path / "bundle")
    assert (listed_files(tmp_path / "bundle"), set(downloaded)) == (needed, set(needed))


def test_an_adapter_beside_the_weights_is_fetched(hub, checkpoints, copy_of):
    folder = copy_of(checkpoints(QWEN))
    hub(write_adapter(folder, {"talker.codec_head": (1088, 96)}))
    assert read_model(NAME, None)[1].adapter


def test_an_adapter_alone_is_called_that(hub, tmp_path):
    hub(write_adapter(tmp_path / "lora", {"talker.codec_head": (1088, 96)}))
    with pytest.raises(TalkportError, match=r"holds a LoRA adapter.*--lora"):
        read_model(NAME, None)


def test_a_mistyped_adapter_costs_no_download(hub, checkpoints, tmp_path):
    downloaded = hub(checkpoints(QWEN))
    with pytest.raises(TalkportError, match=r"not a folder with adapter_config\.json"):
        read_models(NAME, None, thinker=None, lora=tmp_path / "typo")
    assert downloaded == []
