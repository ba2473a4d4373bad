"""`tts-run` on a model that is not yet a bundle."""

import json
import os
import shutil
import socket
import subprocess
from unittest import mock

import pytest

from talkport import TalkportError
from talkport.exporter import source
from talkport.exporter.checkpoint import PICKLE_FILES
from talkport.models import cache
from talkport.models.cache import _cache_key
from tests.cli.hub import REVISION, hub_environment, serve_hub
from tests.support import command_line, error_line, run

DEFAULT = "Qwen/Qwen3-TTS-12Hz-0.6B-CustomVoice"


def test_the_default_model_is_fetched_and_exported_once(checkpoints, tmp_path):
    arguments = "Hello", "--seed", 1, "--max-frames", 3, "-o"
    with serve_hub(DEFAULT, checkpoints("qwen3-tts-wide")) as (port, downloaded):
        environment = hub_environment(port, tmp_path / "hub")
        lines = (command_line("tts-run", *arguments, tmp_path / f"{i}.wav") for i in (1, 2))
        twins = [subprocess.Popen(line, env=environment) for line in lines]
        assert [twin.wait() for twin in twins] == [0, 0]
        (cached,) = (tmp_path / "cache").iterdir()
        assert run("talkport", "verify", cached, env=environment).returncode == 0
    assert "speech_tokenizer/model.safetensors" in downloaded
    source = json.loads((cached / "manifest.json").read_text())["source"]
    assert source == {"name": DEFAULT, "revision": REVISION, "license": "Apache-2.0"}

    shutil.rmtree(tmp_path / "hub")  # and the hub has gone too
    later = run("tts-run", *arguments, tmp_path / "3.wav", env=environment)
    assert (later.returncode, later.stderr) == (0, b"")
    assert len({(tmp_path / f"{i}.wav").read_bytes() for i in (1, 2, 3)}) == 1


@pytest.mark.parametrize("silent", [False, True])
def test_an_unreachable_hub_is_reported_with_what_to_do(tmp_path, silent):
    with socket.socket() as server:
        server.bind(("127.0.0.1", 0))
        if silent:  # accepts the connection and never answers
            server.listen()
        environment = hub_environment(server.getsockname()[1], tmp_path / "hub")
        environment["HF_HUB_ETAG_TIMEOUT"] = "1"
        line = error_line(run("tts-run", "Hello", "-o", tmp_path / "a.wav", env=environment))
    assert f"Cannot fetch {DEFAULT} from the Hugging Face hub" in line
    assert "give its folder" in line
    assert not (tmp_path / "a.wav").exists()


def test_a_refused_or_foreign_model_costs_no_download(checkpoints, copy_of, tmp_path):
    folder = copy_of(checkpoints("qwen3-tts-wide"))
    (folder / "config.json").write_text('{"model_type": "llama"}')
    with serve_hub("some/llama", folder) as (port, downloaded):
        environment = hub_environment(port, tmp_path / "hub")
        refused, foreign = (
            error_line(run("talkport", "export", name, "-o", tmp_path / "b", env=environment))
            for name in ("some/secret", "some/llama")
        )
    assert "HTTP 403" in refused
    assert "Unknown architecture 'llama'" in foreign
    assert downloaded == ["config.json"]


def test_a_transfer_that_breaks_off_is_reported(monkeypatch):
    failure = RuntimeError("Data processing error: CAS Client Error")
    monkeypatch.setattr("talkport.exporter.hub._PAUSES", ())
    monkeypatch.setattr(source, "_download", mock.Mock(side_effect=failure))
    with pytest.raises(TalkportError, match=r"Cannot fetch some/model .*CAS Client Error"):
        source.locate("some/model", screen=print)


def test_a_damaged_bundle_in_the_cache_is_made_again(bundle, monkeypatch):
    export = mock.Mock(side_effect=lambda _, cached, *a, **k: shutil.copytree(bundle, cached))
    monkeypatch.setattr(cache, "run_export", export)
    monkeypatch.setattr(cache, "fetch_bundle", lambda name, destination: False)
    (cache.find_bundle("some/model", None) / "codec.onnx").unlink()
    for _ in range(2):
        assert (cache.find_bundle("some/model", None) / "codec.onnx").exists()
    assert export.call_count == 2


def test_a_folder_is_exported_again_only_when_its_model_changes(checkpoints, copy_of, monkeypatch):
    folder = copy_of(checkpoints("qwen3-tts-wide"))
    key = _cache_key(str(folder))
    (folder / "hello.wav").touch()
    monkeypatch.chdir(folder)
    assert _cache_key(".") == key
    os.utime(folder / "speech_tokenizer" / "model.safetensors", (1, 1))
    assert _cache_key(".") != key
    pickles = [f"{part}/{name}" for part in (".", "speech_tokenizer") for name in PICKLE_FILES]
    adapter = "adapter_config.json", "adapter_model.safetensors", "adapter_model.bin"
    for name in *adapter, *pickles, "chat_template.jinja":
        key = _cache_key(".")
        (folder / name).touch()
        assert _cache_key(".") != key
