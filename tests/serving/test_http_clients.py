"""What stock clients send and read, and what an operator sets up for them."""

import functools
import io
import json
import sys

import av
import httpx2
import numpy as np
import openai
import pytest
import soundfile
import soxr

import talkport
from talkport.runtime.checks.sample_text import sample_text
from talkport.runtime.voices.voice import Reference, Voice
from tests.reference.recording import make_clip
from tests.serving.http_server import (
    PATIENCE,
    assert_same_audio,
    eventually,
    hear_out,
    samples,
    send,
    serving,
)
from tests.support import error_line, run, seeded, snr
from tests.support.numbers import NUMBERS, SAYINGS

SPEECH, SITE = "/v1/audio/speech", "https://app.example"
OPENING = "The first words of a sentence that has not come to "


@pytest.fixture(scope="module")
def tts(bundle):
    with talkport.load(bundle, threads=1) as loaded:
        yield loaded


@pytest.fixture(scope="module")
def server(bundle, tts, tmp_path_factory):
    first, second, *_ = tts.speakers
    options = ["--voice", first, "--language=de", "--instructions=Calmly.", "--max-batch=2"]
    options += [f"--alias=Nova={second}", "--alias=onyx=:zh:Loud: very.", "--cors", f"{SITE}/"]
    with serving(bundle, tmp_path_factory.mktemp("voices"), *options, key=None) as served:
        yield served


def library(tts, **options):
    defaults = (
        {"speaker": tts.speakers[0], "language": "german", "instruct": "Calmly."}
        if tts.speakers
        else {}
    )
    stream = tts.stream("Hello there.", sampling=seeded(), max_frames=20, **defaults | options)
    return np.concatenate([chunk.audio for chunk in stream])


def test_defaults_and_aliases_fill_in_what_a_request_leaves_out(server, tts):
    second, last = tts.speakers[1], tts.speakers[-1]
    for fields, options in [
        ({"voice": "alloy", "instructions": "None"}, {}),
        ({"voice": "nova"}, {"speaker": second}),
        ({"voice": "onyx"}, {"language": "chinese", "instruct": "Loud: very."}),
        (
            {"voice": "nova", "language": "en-US", "speed": 0.5},
            {"speaker": second, "language": "english", "speed": 0.5},
        ),
        (
            {"voice": None, "speaker": last, "lang_code": "zh", "instruct": "Hm."},
            {"speaker": last, "language": "chinese", "instruct": "Hm."},
        ),
    ]:
        reply = server.speak(**fields)
        assert_same_audio(samples(reply.content), library(tts, **options))
        assert "x-talkport-ignored" not in reply.response.headers


def test_the_text_controls_give_the_speech_of_the_text_that_they_stand_for(server, tts):
    cases = [(name, text, {"normalize": True}, spoken) for name, text, spoken in NUMBERS]
    cases += [("english", "Nguyen [pause 1s] here.", {"pronounce": SAYINGS, "pauses": True}, "win")]
    for name, text, controls, spoken in cases:
        speak = functools.partial(server.speak, language=name if name in tts.languages else "auto")
        assert speak(text, **controls).content == speak(spoken).content != speak(text).content


def test_the_controls_cannot_make_more_of_a_text_than_its_limit_allows(tmp_path):
    body = {"pauses": True, "stream": False, "max_frames": None}
    with (
        serving("demo", tmp_path, "--max-text=700") as demo,
        pytest.raises(openai.BadRequestError, match="may last up to 140 s"),
    ):
        demo.speak("[pause 60s] One. " * 40, **body)


def test_what_has_no_meaning_here_is_ignored_and_named(server, tts):
    fields = {"exaggeration": 0.5, "pitch": 2, "language": "tlh", "a\r\nb: é": 1}
    reply = server.speak(**fields)
    assert_same_audio(samples(reply.content), library(tts))
    assert (
        reply.response.headers["x-talkport-ignored"]
        == "a%0D%0Ab%3A%20%C3%A9, exaggeration, language, pitch"
    )


def test_a_voice_that_this_model_cannot_give_is_refused(server):
    for fields, message in [
        ({"ref_audio": "data:audio/wav;base64,UklGRg=="}, "cannot clone"),
        ({"task_type": "VoiceDesign", "instructions": "A child."}, "not such a model"),
    ]:
        with pytest.raises(openai.BadRequestError, match=message):
            server.speak(**fields)
    assert server.speak(task_type="CustomVoice").content
    assert server.http.post(f"{SPEECH}?voice=nova", json={"input": "Hi."}).status_code == 400


@pytest.mark.parametrize("text", ["😀", "", " \n", "---"])
def test_nothing_to_say_is_a_short_silence(server, text):
    assert set(server.speak(text, response_format="pcm").content) == {0}
    with server.connect() as live:
        send(live, "speech.start", pitch=1), send(live, "speech.text.done", text=text)
        audio, done = hear_out(live)
    assert (set(audio), done["finish_reason"], done["ignored"]) == ({0}, "stop", ["pitch"])


def test_the_first_websocket_can_flush_and_cancel(server):
    with server.live("Hi", max_frames=12) as live:
        send(live, "speech.text.flush")
        assert hear_out(live)[1]["finish_reason"] == "max_frames"
    with server.live(OPENING) as live:
        live.recv(PATIENCE), send(live, "speech.cancel")
        assert hear_out(live)[1]["finish_reason"] == "cancelled"


@pytest.mark.parametrize("stream", [True, False])
def test_aac_and_mulaw_decode_to_the_speech(server, tts, stream):
    expected = library(tts)
    data = io.BytesIO(server.speak(response_format="mulaw", stream=stream).content)
    heard, _ = soundfile.read(data, samplerate=8000, channels=1, format="RAW", subtype="ULAW")
    assert snr(soxr.resample(expected, tts.sample_rate, 8000), heard) > 20
    with av.open(
        io.BytesIO(server.speak(response_format="aac", sample_rate=16000, stream=stream).content)
    ) as file:
        assert (file.format.name, file.streams.audio[0].rate) == ("aac", 16000)
        heard = np.concatenate([frame.to_ndarray()[0] for frame in file.decode()])
    expected = soxr.resample(expected, tts.sample_rate, 16000)
    assert snr(expected, heard[1024:][: len(expected)]) > 10  # after the encoder's own lead-in


def test_the_last_event_has_the_usage(server, tts):
    last = server.speak(stream_format="sse").text.split("data: ")[-1]
    tokens = len(tts._model.prompts.encode("Hello there."))
    assert json.loads(last)["usage"] == {
        "input_tokens": tokens,
        "output_tokens": 20,
        "total_tokens": tokens + 20,
    }


def test_open_webui_finds_the_voices_and_the_model(server, tts):
    voices = server.http.get("/v1/audio/voices").json()["voices"]
    assert {(v["id"], v["name"]) for v in voices} == {
        (n, n) for n in ("default", "nova", "onyx", *tts.speakers)
    }
    assert [m["id"] for m in server.http.get("/v1/audio/models").json()["models"]] == [
        "qwen3-tts-wide"
    ]
    assert server.metric("talkport_rows") == 2


def test_a_request_has_an_id_that_the_log_repeats(server):
    name = server.speak().response.headers["x-request-id"]
    failed = server.http.get("/v1/no\u2028thing?key=secret", headers={"X-Request-Id": "mine-1"})
    assert failed.headers["x-request-id"] == "mine-1"
    eventually(lambda: name in server.log and "mine-1" in server.log)
    lines = {line.split()[-1]: line.split()[:4] for line in server.log.splitlines()}
    assert lines[name] == ["127.0.0.1", "POST", SPEECH, "200"]
    assert lines["mine-1"] == ["127.0.0.1", "GET", "/v1/no%E2%80%A8thing", "404"]
    assert "/metrics" not in server.log


def test_only_the_sites_that_were_named_may_call_it(server):
    asking = {
        "Access-Control-Request-Method": "POST",
        "Access-Control-Request-Headers": "authorization",
    }
    for origin, allowed in (SITE, True), ("https://other.example", False):
        before = server.http.options(SPEECH, headers={"Origin": origin} | asking)
        reply = server.http.post(SPEECH, json={"input": "..."}, headers={"Origin": origin})
        assert [r.status_code == 200 for r in (before, reply)] == [allowed] * 2
        assert (reply.headers.get("access-control-allow-origin") == origin) == allowed


def test_the_openapi_page_describes_the_fields_without_a_key(bundle, tmp_path):
    with serving(bundle, tmp_path) as server, httpx2.Client(trust_env=False) as stranger:
        assert "openapi.json" in stranger.get(server.url("/docs")).text
        schema = stranger.get(server.url("/openapi.json"))
        assert "Warning" not in server.log
    body = schema.json()["paths"][SPEECH]["post"]["requestBody"]["content"]["application/json"]
    assert (body["schema"]["required"], "speed" in body["schema"]["properties"]) == (
        ["input"],
        True,
    )
    assert "$defs" not in schema.text


def test_a_model_without_speakers_keeps_one_voice_and_serves_voice_files(bundles, tmp_path):
    folder = bundles("higgs-tiny")
    with talkport.load(folder, threads=1) as tts:
        manifest = tts._model.manifest
        first = tts.speak(text := sample_text(manifest), sampling=talkport.Sampling(seed=0))
        kept = Voice(Reference(text, first.codes), manifest.source.name, manifest.fingerprint)
        tts.clone(make_clip(12000, 24000), "Me.").save(tmp_path / "Me.voice")
        (tmp_path / "broken.voice").write_bytes(b"not one")
        expected = {
            "alloy": library(tts, voice=kept),
            "me": library(tts, voice=tmp_path / "Me.voice"),
        }
    with serving(folder, tmp_path) as server:
        upload = (tmp_path / "Me.voice").read_bytes()
        server.client.audio.voices.create(name="uploaded", consent="", audio_sample=upload)
        for name, audio in (expected | {"uploaded": expected["me"]}).items():
            assert_same_audio(samples(server.speak(voice=name).content), audio)
        with pytest.raises(openai.BadRequestError, match="Choose from: default, Me, uploaded"):
            server.speak(voice="broken")
        assert "broken.voice is not served" in server.log


def test_a_whole_response_retries_a_runaway(bundles, tmp_path):
    # Its first attempt is given a single frame.
    script = (
        "import itertools, talkport.cli.main as m, talkport.runtime.generation.request as r;"
        "own, n = r.Request._frame_limit, itertools.count();"
        "r.Request._frame_limit = lambda s: own(s) if next(n) % 2 else (1, 'budget'); m.talkport()"
    )
    with serving(bundles("demo"), tmp_path, program=[sys.executable, "-c", script]) as server:
        reply = server.speak("Hello world.", max_frames=None, stream=False)
        assert len(samples(reply.content)) > 12000
        with pytest.raises(openai.APIError):
            server.speak("Hello world.", max_frames=None)


@pytest.mark.parametrize(
    ("option", "message"),
    [
        ("--voice=nobody", "Unknown voice 'nobody'"),
        ("--alias=nova=nobody", "Unknown voice 'nobody'"),
        ("--alias=nova", "is not NAME=VOICE"),
        ("--language=klingon", "Unknown language"),
    ],
)
def test_a_default_that_cannot_be_spoken_stops_the_start(bundle, tmp_path, option, message):
    assert message in error_line(
        run("talkport", "serve", bundle, "--port=0", "--voices", tmp_path, option)
    )
