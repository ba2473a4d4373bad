"""A real Triton server, streaming to `tritonclient`."""

import base64
import contextlib
import functools
import json
import shutil
import sys
import urllib.error
import urllib.request
from dataclasses import fields
from pathlib import Path

import numpy as np
import pytest
import soundfile

import talkport
from talkport import Sampling, TalkportWarning
from talkport.engines.bundle import open_bundle
from talkport.engines.kernels import installed_kernels
from talkport.models.cache import DEMO_BUNDLE
from tests.engines.gpu.simulated import Simulator
from tests.reference.recording import make_clip
from tests.release.archives import unpack_triton_repository
from tests.serving.triton.client import Call, LiveCall, connect, load
from tests.serving.triton.commands import run_example, save_voice, write_repository
from tests.serving.triton.server import PATIENCE, Server, eventually
from tests.support import ROOT, corrupt_weight, snr
from tests.support.media import movie_file
from tests.support.numbers import NUMBERS, SAYINGS

pytestmark = pytest.mark.triton

MODEL = "talkport"
ROWS, QUEUE = 4, 10  # of each of its two instances
# Rows of a batch differ from solo runs in the last of float32's 24 bits. One wrong code is far
# below this.
SAME_DECIBELS = 80
SHORT = {"text": "Hello there.", "seed": 1, "top_k": 5, "max_frames": 12}
# Hours of speech, from a model that never stops by itself.
ENDLESS = {"text": "This goes on and on. " * 5000, "seed": 1, "top_k": 5}


@pytest.fixture(scope="module")
def server(bundle, tmp_path_factory):
    """Its repository was moved, and the bundle that it came from is gone."""
    folder = tmp_path_factory.mktemp("triton")
    source = shutil.copytree(bundle, folder / "bundle")
    write_repository(source, folder / "written", "--instances", 2, "--max-queue", QUEUE)
    shutil.rmtree(source)
    with Server((folder / "written").rename(folder / "moved"), folder / "log") as running:
        assert load(running, MODEL) is None
        yield running


@pytest.fixture(scope="module")
def tts(bundle):
    with talkport.load(bundle) as loaded:
        yield loaded


def from_library(tts, text, **options):
    sampling = {f.name: options.pop(f.name) for f in fields(Sampling) if f.name in options}
    stream = tts.stream(text, sampling=Sampling(**sampling), **options)
    return np.concatenate([chunk.audio for chunk in stream]), stream.finish_reason


def assert_as_library(answer, tts, **request):
    audio, reason = from_library(tts, **request)
    assert (answer.error, answer.reasons) == (None, [reason])
    assert answer.responses[-1].as_numpy("finish_reason") == [reason.encode()]
    assert set(answer.output("sample_rate")) == {tts.sample_rate}
    assert snr(audio, answer.audio) > SAME_DECIBELS


def generate_stream(server, model, request):
    url = f"http://{server.http}/v2/models/{model}/generate_stream"
    with urllib.request.urlopen(url, json.dumps(request).encode(), PATIENCE) as page:
        return [json.loads(line.removeprefix(b"data: ")) for line in page if line.strip()]


def ended(server, outcome):
    return server.total(MODEL, "speeches_total", outcome=outcome)


def test_concurrent_requests_with_every_option_equal_the_library(server, tts):
    changes = [
        {},
        {"seed": 2**64 - 1, "speaker": tts.speakers[-1].upper(), "max_frames": 30},
        {"text": "你好，世界。 Grüße!", "language": tts.languages[-1]},
        {"instruct": "Whisper."},
        {"layout": "streamed", "text": "  Hello,   **there**.", "raw": True},
        {"temperature": 0.3, "top_p": 0.7, "repetition_penalty": 0.01},
        {"predictor_temperature": 0.2, "predictor_top_k": 3, "predictor_top_p": 0.6},
    ]
    requests = [SHORT | change for change in changes]
    requests.append({"text": "Greedy.", "greedy": True, "max_frames": 20})
    calls = [Call(server, MODEL, **request) for request in requests]
    for answer, request in zip([call.answer() for call in calls], requests, strict=True):
        assert_as_library(answer, tts, **request)
        assert sum(len(response.as_numpy("audio")) > 0 for response in answer.responses) > 1


def test_the_text_controls_give_the_speech_of_the_text_that_they_stand_for(server, tts):
    for language, text, spoken in NUMBERS:
        options = SHORT | ({"language": language} if language in tts.languages else {})
        answer = Call(server, MODEL, **options | {"text": text, "normalize": True}).answer()
        assert_as_library(answer, tts, **options | {"text": spoken})
    changes = {"text": "Nguyen [pause 1s] here.", "pauses": True}
    answer = Call(server, MODEL, **SHORT | changes, pronounce=json.dumps(SAYINGS)).answer()
    assert_as_library(answer, tts, **SHORT | {"text": "win"})


def test_a_repository_from_the_first_release_speaks(server, tmp_path):
    shutil.copytree(unpack_triton_repository(tmp_path) / MODEL, server.repository / "stored")
    assert load(server, "stored") is None
    answer = Call(server, "stored", **SHORT, voice="me").answer()
    live = LiveCall(server, "stored", **SHORT | {"text": "Hello th"}, voice="me")
    with talkport.load(tmp_path / "bundle") as tts:
        for heard in answer, live.add(text="ere.", end=True).answer():
            assert_as_library(heard, tts, **SHORT, voice=tmp_path / "me.voice")


def test_both_instances_serve(server, tts):
    def served():
        return server.metric(MODEL, "speeches_total", outcome="finished")

    def serve_more():
        for answer in [call.answer() for call in [Call(server, MODEL, **SHORT) for _ in range(4)]]:
            assert_as_library(answer, tts, **SHORT)
        return all(count > before[instance] for instance, count in served().items())

    before = served()
    assert len(before) == 2
    eventually(serve_more)
    assert min(server.metric(MODEL, "first_audio_seconds_count").values()) > 0


def test_bad_requests_fail_alone(server, tts):
    bad = {
        "Unknown speaker 'nobödy'. Choose from": {"speaker": "nobödy"},
        "The text is empty": {"text": ""},
        "text is not valid UTF-8": {"text": "Grüße".encode("latin-1")},
        "temperature is nan": {"temperature": np.nan},
        "max_frames is 0": {"max_frames": 0},
        "no use for top_k": {"greedy": True},
        "pronounce must be JSON": {"pronounce": "a = b"},
        "Unknown voice 'me'. Choose from": {"voice": "me"},
        "Both voice and speaker": dict.fromkeys(("voice", "speaker"), tts.speakers[0]),
        "waits at most 300 seconds": {"text_timeout": np.inf},
        "cannot clone": {"ref_audio": b"RIFF"},
        "seed came as a parameter": {"parameters": {"seed": 2}},
    }
    failures = server.counted(MODEL, "failure")
    for message, change in bad.items():
        calls = [Call(server, MODEL, **request) for request in (SHORT, SHORT | change, SHORT)]
        first, refused, last = (call.answer() for call in calls)
        assert message in refused.error
        assert not refused.responses
        assert_as_library(first, tts, **SHORT)
        assert_as_library(last, tts, **SHORT)
    assert "no input named text" in Call(server, MODEL).answer().error
    eventually(lambda: server.counted(MODEL, "failure") == failures + len(bad) + 1)


def test_voice_may_name_a_speaker(server, tts):
    for speaker in tts.speakers[:2]:
        answer = Call(server, MODEL, **SHORT, voice=speaker.upper()).answer()
        assert_as_library(answer, tts, **SHORT, speaker=speaker)


def test_several_instances_refuse_live_text_but_take_a_sequence_of_one_request(server, tts):
    assert "talkport triton --sequences" in LiveCall(server, MODEL, **SHORT).answer().error
    assert_as_library(LiveCall(server, MODEL, end=True, **SHORT).answer(), tts, **SHORT)


def test_a_new_version_is_loaded_while_the_old_one_speaks(server, bundle, tts):
    write_repository(bundle, server.repository, "--name", "next")
    assert load(server, "next") is None
    with Call(server, "next", **ENDLESS) as old:
        old.next()
        write_repository(DEMO_BUNDLE, server.repository, "--name", "next", "--model-version", 2)
        assert load(server, "next") is None
        answer = Call(server, "next", text="Hello.", seed=1).answer()
        assert server.total("next", "open_requests", version="1") == 1
    assert answer.responses[0].get_response().model_version == "2"
    with talkport.load(DEMO_BUNDLE) as demo:
        assert_as_library(answer, demo, text="Hello.", seed=1)
    config = server.repository / "next" / "config.pbtxt"
    config.write_text(config.read_text() + "version_policy { all {} }\n")
    assert load(server, "next") is None
    assert_as_library(Call(server, "next", version="1", **SHORT).answer(), tts, **SHORT)


def test_a_cancellation_frees_its_row_and_no_other(server, tts):
    before = ended(server, "cancelled")
    with Call(server, MODEL, **ENDLESS) as endless:
        assert len(endless.next().as_numpy("audio"))
        eventually(lambda: server.total(MODEL, "rows_held") == 1)
        others = [Call(server, MODEL, **SHORT) for _ in range(3)]
    eventually(lambda: ended(server, "cancelled") == before + 1)
    for call in others:
        assert_as_library(call.answer(), tts, **SHORT)
    eventually(lambda: server.total(MODEL, "rows_held") == 0)


def test_a_full_server_refuses_and_recovers_when_waiting_requests_are_cancelled(server, tts):
    def gone():
        return ended(server, "cancelled") + ended(server, "busy")

    def received():
        with connect(server) as client:
            return client.get_inference_statistics(MODEL).model_stats[0].execution_count

    before, earlier, count = gone(), received(), 2 * (ROWS + QUEUE) + 8
    with contextlib.ExitStack() as stack:
        for _ in range(count):
            stack.enter_context(Call(server, MODEL, **ENDLESS))
        eventually(lambda: ended(server, "busy") and server.total(MODEL, "queued_requests"))
        eventually(lambda: ROWS in server.metric(MODEL, "rows_held").values())
        # Triton itself drops a request that is cancelled before an instance has it.
        eventually(lambda: received() >= earlier + count)
    eventually(lambda: gone() == before + count)
    eventually(lambda: server.total(MODEL, "queued_requests") == 0)
    eventually(lambda: server.total(MODEL, "rows_held") == 0)
    assert_as_library(Call(server, MODEL, **SHORT).answer(), tts, **SHORT)


def test_cut_speech_ends_in_its_reason_and_an_error(server, tts):
    request = {"text": "Hi.", "seed": 1, "top_k": 5}
    answer = Call(server, MODEL, **request).answer()
    with pytest.warns(TalkportWarning) as warned:
        audio, reason = from_library(tts, **request)
    assert answer.reasons == [reason] == ["budget"]
    assert answer.error.startswith("The speech was cut")
    assert answer.output("warnings") == [str(warning.message).encode() for warning in warned]
    assert snr(audio, answer.audio) > SAME_DECIBELS


def test_http_clients_get_events(server, tts):
    events = generate_stream(server, MODEL, SHORT)
    assert events[-1]["finish_reason"] == "max_frames"
    audio = np.hstack([event.get("audio", []) for event in events])
    assert snr(from_library(tts, **SHORT)[0], audio) > SAME_DECIBELS
    live = SHORT | {"parameters": {"sequence_id": 1, "sequence_start": True}}
    with pytest.raises(urllib.error.HTTPError, match="400") as refused:
        generate_stream(server, MODEL, live)
    assert b"Send live text by gRPC" in refused.value.read()


def test_the_example_saves_finished_speech_only(server, tts, tmp_path):
    example = functools.partial(run_example, server)
    output = tmp_path / "out.wav"
    refused = example("Hello.", output, "--speaker", "nobody")
    assert (refused.returncode, output.exists()) == (1, False)
    assert refused.stderr.startswith("Error: Unknown speaker")
    result = example("Grüße.", output, "--seed", "3", "--max-frames", "10")
    audio, reason = from_library(tts, "Grüße.", seed=3, max_frames=10)
    assert f"ended by {reason}" in result.stdout
    saved, sample_rate = soundfile.read(output)
    assert sample_rate == tts.sample_rate
    np.testing.assert_allclose(saved, audio, atol=2**-14)


def test_saved_voices_are_chosen_by_name_and_never_by_path(server, bundles, tmp_path):
    base = bundles("qwen3-tts-base")
    voices = {name: tmp_path / f"{name}.voice" for name in ("anna", "Zoë")}
    for seed, path in enumerate(voices.values()):
        save_voice(base, path, seed)
    options = [f"--voice={path}" for path in voices.values()]
    write_repository(base, server.repository, "--name", "clones", *options)
    assert load(server, "clones") is None
    with talkport.load(base) as tts:
        for name, path in voices.items():
            answer = Call(server, "clones", **SHORT, voice=name.upper()).answer()
            assert_as_library(answer, tts, **SHORT, voice=path)
    for path in str(voices["anna"]), str(tmp_path / "anna"), "../voices/anna", "anna.voice":
        error = Call(server, "clones", **SHORT, voice=path).answer().error
        assert error.endswith("Choose from: anna, zoë.")


def test_a_clip_is_cloned_from_its_bytes_and_never_from_a_path(server, bundles, tmp_path):
    base, clip, output = bundles("qwen3-tts-base"), tmp_path / "me.mp3", tmp_path / "out.wav"
    sound, rate = make_clip(12000, 24000)
    clip.write_bytes(data := movie_file(sound=np.int16(sound * 30000), kind="mp3", rate=rate))
    write_repository(base, server.repository, "--name", "base")
    assert load(server, "base") is None
    request = SHORT | {"ref_text": "Some noise."}
    url = f"data:audio/mpeg;base64,{base64.b64encode(data).decode()}"
    events = generate_stream(server, "base", request | {"ref_audio": url})
    live = LiveCall(server, "base", **request | {"text": "Hello"}, ref_audio=data)
    live.add(text=" there.", end=True)  # while the clip is still being read
    options = "--model=base", f"--ref-audio={clip}", "--seed=1", "--max-frames=12"
    assert run_example(server, "Hello.", output, *options).returncode == 0
    with talkport.load(base) as tts:
        for answer in live.answer(), Call(server, "base", **request, ref_audio=data).answer():
            assert_as_library(answer, tts, **request, ref_audio=clip)
        audio = np.hstack([event.get("audio", []) for event in events])
        assert snr(from_library(tts, **request, ref_audio=clip)[0], audio) > SAME_DECIBELS
        audio, _ = from_library(tts, "Hello.", ref_audio=clip, seed=1, max_frames=12)
        np.testing.assert_allclose(soundfile.read(output)[0], audio, atol=2**-14)
    for bad in str(clip), b"", "data:audio/wav;base64,A", data[:50]:
        error = Call(server, "base", **request, ref_audio=bad).answer().error
        assert error.startswith("ref_audio ")


def test_clips_that_wait_to_be_cloned_count_towards_the_queue(server, bundles, tmp_path):
    write_repository(bundles("qwen3-tts-base"), server.repository, "--name=slow", "--max-queue=1")
    (server.repository / "slow" / "1" / "model.py").write_text(
        f"import sys\nsys.path.append({str(ROOT)!r})\n"
        "from tests.serving.triton.slow_cloning_model import TritonPythonModel\n"
    )
    assert load(server, "slow") is None
    soundfile.write(clip := tmp_path / "me.wav", make_clip(12000, 24000)[0].T, 24000)
    request = SHORT | {"ref_audio": clip.read_bytes()}
    try:
        waiting = [Call(server, "slow", **request) for _ in range(ROWS + 1)]
        eventually(lambda: server.total("slow", "open_requests") == len(waiting))
        assert "the queue is full" in Call(server, "slow", **request).answer().error
    finally:
        (server.repository / "slow" / "go").touch()
    assert [call.answer().reasons for call in waiting] == [["max_frames"]] * len(waiting)


def test_higgs_v3_speaks_tagged_text_in_a_saved_voice(server, bundles, tmp_path):
    folder, request = bundles("higgs-v3-tiny"), SHORT | {"text": "<|emotion:anger|>Hello there."}
    voice = save_voice(folder, tmp_path / "me.voice")
    write_repository(folder, server.repository, "--name", "higgs", f"--voice={voice}")
    assert load(server, "higgs") is None
    with talkport.load(folder) as tts:
        answer = Call(server, "higgs", **request, voice="me").answer()
        assert_as_library(answer, tts, **request, voice=voice)


def test_an_int8_bundle_runs_on_the_kernels(server, bundles, monkeypatch):
    int8 = bundles("qwen3-tts-wide", "int8")
    write_repository(int8, server.repository, "--name", "int8", "--threads", 1)
    assert load(server, "int8") is None
    assert f"int8 has kernels: {installed_kernels().instruction_set}" in server.log
    served = Call(server, "int8", **SHORT).answer().audio
    for setting in "", "off":
        monkeypatch.setenv("TALKPORT_KERNELS", setting)
        with talkport.load(int8, threads=1) as tts:
            assert np.array_equal(served, from_library(tts, **SHORT)[0]) == (setting != "off")


def test_a_model_that_cannot_speak_fails_its_warm_up(server, bundle, copy_of):
    corrupt_weight(broken := copy_of(bundle), "codec", "layers.1.side.mlp.down.matrix")
    write_repository(broken, server.repository, "--name", "broken")
    assert "codec produced NaN" in load(server, "broken")


def test_the_simulated_tensorrt_device_serves_on_the_gpu_that_triton_names(
    server, bundles, copy_of, monkeypatch
):
    folder, simulator = (
        copy_of(bundles("qwen3-tts-wide", target="tensorrt")),
        Simulator(monkeypatch),
    )
    simulator.cuda.gpus.reverse()  # so that its engines suit GPU 1 of the server, and not GPU 0
    simulator.build(open_bundle(folder))
    write_repository(folder, server.repository, "--name", "gpu")
    model = server.repository / "gpu"
    assert "KIND_GPU but no GPUs are available" in load(server, "gpu")
    config = model / "config.pbtxt"
    config.write_text(config.read_text().replace("KIND_GPU", "KIND_MODEL"))
    (model / "1" / "model.py").write_text(
        f"import sys\nsys.path.append({str(ROOT)!r})\n"
        "from tests.serving.triton.simulated_model import TritonPythonModel\n"
    )
    assert load(server, "gpu") is None
    requests = [SHORT | {"seed": seed} for seed in range(3)]
    answers = [call.answer() for call in [Call(server, "gpu", **request) for request in requests]]
    # Unloading, as SIGTERM does too, lets open speech finish.
    with Call(server, "gpu", **SHORT | {"max_frames": 80}) as call, connect(server) as client:
        call.next()
        client.unload_model("gpu")
        assert call.answer().reasons == ["max_frames"]
    with talkport.load(folder) as tts:
        for answer, request in zip(answers, requests, strict=True):
            assert_as_library(answer, tts, **request)
    eventually(lambda: "successfully unloaded 'gpu'" in server.log)
    assert "Simulated: gpus={1} launched=True memory=0 ready=[True, False]" in server.log


def test_it_refuses_to_load_under_numpy_2(server, tmp_path):
    assert int(np.__version__.split(".")[0]) >= 2
    with Server(server.repository, tmp_path / "log", environment=Path(sys.prefix)) as other:
        assert f"corrupts tensors under NumPy {np.__version__}" in load(other, MODEL)
