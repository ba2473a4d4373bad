"""What differs between operating systems: paths, pipes, locks, open files, and the kernels' build.

It needs only the cpu, chat and serve extras, and pytest:

    pytest --confcutdir tests/systems tests/systems
"""

import contextlib
import io
import json
import os
import re
import shutil
import subprocess
import sys
import sysconfig
import time
import urllib.request
from pathlib import Path

import av
import numpy as np
import pytest
import soundfile
from websockets.sync.client import connect

import talkport
from talkport.engines import kernels
from talkport.models.cache import DEMO_BUNDLE
from talkport.runtime.audio.clips import read_clip
from tests.release.archives import unpack

STORY = "".join(f"Call me, {i}. Thank you very much.\n\n" for i in range(10))


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    (place := tmp_path / "Zoë's 声音 [1]").mkdir()
    monkeypatch.chdir(place)
    monkeypatch.setenv("TALKPORT_CACHE", str(tmp_path / "cache"))
    return place


def start(name, *arguments, **variables):
    line = [Path(sysconfig.get_path("scripts"), name), *map(str, arguments)]
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    return subprocess.Popen(line, env=os.environ | variables, **pipes)


def finish(process, given=b""):
    output, messages = process.communicate(given, timeout=300)
    assert process.returncode == 0, messages
    return output


def speak(*arguments, given=b"", **variables):
    return finish(start("tts-run", "-m", "demo", "--seed", 1, *arguments, **variables), given)


def names(folder):
    return sorted(path.name for path in folder.iterdir())


def test_a_stored_bundle_clones_and_gives_upstreams_codes(folder):
    unpack(folder, "bundle-1-voice-1")
    with np.load("upstream.npz") as upstream, talkport.load(folder / "bundle") as tts:
        options = json.loads(str(upstream["options"]))
        tts.clone((upstream["clip"], 24000), str(upstream["transcript"]), raw=True).save("é.voice")
        for voice in "me.voice", "é.voice":
            greedy = talkport.Sampling(greedy=True)
            speech = tts.speak(voice=voice, sampling=greedy, raw=True, **options)
            np.testing.assert_array_equal(speech.codes, upstream["codes"])


def test_a_clip_decodes_though_its_tag_is_not_utf_8():
    with soundfile.SoundFile("a.flac", "w", 8000, 1) as file:
        file.title = "cafe"
        file.write(np.sin(np.arange(8000)) / 2)
    data = Path("a.flac").read_bytes().replace(b"cafe", b"caf\xe9")
    assert len(read_clip(data, 8000, 99_999)) == 8000


def test_the_fastest_kernels_give_the_codes_of_the_portable_ones():
    assert kernels.installed_kernels().instruction_set
    speak("Hello.", "-o", "a.wav", "--save-codes", "fastest.npy")
    speak("Hello.", "-o", "a.wav", "--save-codes", "portable.npy", TALKPORT_KERNELS="portable")
    np.testing.assert_array_equal(np.load("fastest.npy"), np.load("portable.npy"))


@pytest.mark.filterwarnings("ignore:The speech was cut")
@pytest.mark.parametrize("stored", ["bundle-1-voice-1", "chat-bundle-3"])
def test_a_closed_model_holds_none_of_its_files(folder, stored):
    unpack(folder, stored)
    with talkport.load(folder / "bundle") as model:
        if stored.startswith("chat"):
            model.chat("Hello", max_tokens=3, max_frames=3).result()
        else:
            model.speak("Hi.", voice=model.clone((np.sin(np.arange(9e3)), 8000)), max_frames=3)
    if sys.platform == "linux":  # which would remove them all the same
        opened = [os.path.realpath(link) for link in Path("/proc/self/fd").iterdir()]
        assert str(folder) not in "".join(opened) + Path("/proc/self/maps").read_text("utf-8")
    shutil.rmtree((folder / "bundle").rename("moved"))
    assert "moved" not in names(folder)


def test_the_text_is_not_expanded_as_a_path_would_be():
    Path("say.txt").write_text("~ = hello\n%PATH% = world\ns*t = yes")
    for text, meant in ("~", "hello"), ("%PATH%", "world"), ("s*t", "yes"):
        speak(text, "--pronounce", "say.txt", "-o", "given.wav")
        speak(meant, "--pronounce", "say.txt", "-o", "meant.wav")
        assert Path("given.wav").read_bytes() == Path("meant.wav").read_bytes()


def test_pipes_carry_bytes_as_they_are():
    speak("Hello world.", "-o", "a.wav", "--layout", "whole")
    piped = speak("-o", "-", "--layout", "whole", given="Hel\x1alo\r\nworld.".encode("utf-16"))
    heard, meant = (soundfile.read(file)[0] for file in (io.BytesIO(piped), "a.wav"))
    np.testing.assert_allclose(heard, meant, atol=2**-15)  # a stream is decoded in other chunks


def test_a_report_survives_a_code_page_that_lacks_the_models_name(folder):
    manifest = shutil.copytree(DEMO_BUNDLE, folder / "bundle") / "manifest.json"
    fields = json.loads(manifest.read_bytes())
    fields["source"]["name"] = "声音"
    manifest.write_text(json.dumps(fields))
    assert b" ?? " in finish(start("talkport", "info", "bundle", PYTHONIOENCODING="cp1252"))


def test_every_format_replaces_an_older_file(folder):
    outputs = [f"é.{suffix}" for suffix in ("aac", "flac", "m4b", "mp3", "ogg", "wav")]
    for name in outputs:
        Path(name).write_text("older")
        speak("Hello world.", "-o", name)
        with av.open(name) as container:
            assert 0.5 < sum(f.samples / f.sample_rate for f in container.decode(audio=0)) < 3
    assert names(folder) == outputs


def test_a_killed_job_goes_on_and_leaves_only_its_file(folder):
    Path("a.txt").write_text(STORY * 3)
    with start("tts-run", "-m", "demo", "--seed", 1, "-f", "a.txt", "-o", "a.wav") as process:
        while not list(folder.glob(".talkport-job-*/*/1-*.npz")):
            assert process.poll() is None
            time.sleep(0.005)
        process.kill()
    for name in "a.wav", "b.wav":
        speak("-f", "a.txt", "-o", name)
    assert Path("a.wav").read_bytes() == Path("b.wav").read_bytes()
    assert names(folder) == ["a.txt", "a.wav", "b.wav"]


def test_two_runs_of_a_batch_take_turns(folder):
    Path("a.csv").write_bytes(b"text\r\n" + b"Hello world.\r\n" * 8)
    for run in [start("tts-run", "-m", "demo", "--batch", "a.csv", "-o", "out") for _ in "ab"]:
        finish(run)
    assert names(folder / "out") == [".talkport-outputs", *(f"{n:04}.wav" for n in range(1, 9))]


def test_a_row_is_never_written_to_a_device(folder):
    Path("a.csv").write_text("text,output\nHello.,NUL\nHello.,what?")
    process = start("tts-run", "-m", "demo", "--batch", "a.csv", "-o", "out")
    refused = process.communicate()[1].count(b"must be a file's name")
    assert (refused, len(names(folder / "out"))) == ((2, 0) if os.name == "nt" else (0, 2))


def test_a_book_keeps_its_project_and_names_its_chapters(folder):
    Path("a.md").write_text("# One: yes?\n\nHello.\n\n# Two\n\nGood morning.")
    for _ in range(2):
        speak("-f", "a.md", "--project", "kept", "-o", "{chapter}.mp3", "--loudness", -19)
    assert names(folder) == [".talkport-outputs", "01 One yes.mp3", "02 Two.mp3", "a.md", "kept"]


@contextlib.contextmanager
def served():
    with start("talkport", "serve", "demo", "--port", 0, "--voices", "voices") as process:
        try:
            addresses = (re.search(rb"http://(\S+)/v1", line) for line in process.stderr)
            yield next(filter(None, addresses))[1].decode()
        finally:
            process.terminate()


def test_the_server_speaks_over_http_and_a_websocket():
    fields = {"seed": 1, "response_format": "pcm"}
    expected = soundfile.read(io.BytesIO(speak("Hello.", "-o", "-")), dtype="int16")[0].tobytes()
    with served() as address:
        body = json.dumps(fields | {"input": "Hello."}).encode()
        headers = {"Content-Type": "application/json"}
        request = urllib.request.Request(f"http://{address}/v1/audio/speech", body, headers)
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request) as response:
            assert response.read() == expected
        with connect(f"ws://{address}/v1/realtime", proxy=None) as socket:
            assert json.loads(socket.recv(60))["type"] == "session.created"
