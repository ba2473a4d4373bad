"""Replies and refusals, through the `openai` client, plain HTTP and the WebSocket."""

import base64
import http.client
import json
import socket
import sys

import httpx2
import openai
import pytest
from websockets.exceptions import ConnectionClosed, InvalidStatus
from websockets.frames import Opcode

import talkport
from tests.serving.http_server import (
    KEY,
    PATIENCE,
    SEEDED,
    assert_same_audio,
    eventually,
    hear_out,
    samples,
    send,
    serving,
)
from tests.serving.strict.support import BODY, OPENING, SPEECH, library


def events(response):
    assert response.headers["content-type"] == "text/event-stream"
    blocks = response.content.decode().removesuffix("\n\n").split("\n\n")
    *deltas, last = [json.loads(block.removeprefix("data: ")) for block in blocks]
    assert {delta["type"] for delta in deltas} == {"speech.audio.delta"}
    return [base64.b64decode(delta["audio"]) for delta in deltas], last


def test_events_carry_the_audio_piece_by_piece(server, tts):
    pieces, done = events(server.speak(stream_format="sse").response)
    assert len(pieces) > 3
    assert_same_audio(samples(b"".join(pieces)), expected := library(tts))
    assert (done["type"], done["finish_reason"]) == ("speech.audio.done", "max_frames")
    assert (done["seed"], done["seconds"]) == (1, pytest.approx(len(expected) / tts.sample_rate))


def test_every_option_reaches_the_model(server, tts):
    sampling = {"seed": 7, "temperature": 0.5, "top_k": 4, "top_p": 0.9, "repetition_penalty": 1.5}
    sampling |= {"predictor_temperature": 2, "predictor_top_k": 9, "predictor_top_p": 0.8}
    options = {"language": "german", "layout": "streamed"}
    speaker = tts.speakers[-2]
    reply = server.speak(
        voice={"id": speaker.upper()}, instructions="Slowly.", speed=1.0, **options, **sampling
    )
    sampling = talkport.Sampling(**sampling)
    expected = library(tts, speaker=speaker, instruct="Slowly.", sampling=sampling, **options)
    assert_same_audio(samples(reply.content), expected)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_json_as_editors_save_it_works(server, tts, encoding):
    fields = {"input": "Grüße, 世界。", "speed": None, "top_k": 5.0}
    body = json.dumps(BODY | fields, ensure_ascii=False)
    reply = server.http.post(SPEECH, content=body.encode(encoding))
    assert_same_audio(samples(reply.content), library(tts, "Grüße, 世界。"))


def test_voices_and_models_are_listed(server, tts):
    listed = server.http.get("/v1/audio/voices").json()["data"]
    assert [voice["id"] for voice in listed] == ["default", *tts.speakers]
    (model,) = server.client.models.list()
    assert (model.id, tuple(model.languages)) == ("qwen3-tts-wide", tts.languages)
    assert server.client.models.retrieve("any/name").id == model.id


@pytest.mark.parametrize(
    ("fields", "param", "message"),
    [
        ({"speed": 5}, None, "speed is 5.* 0.25 to 4"),
        ({"response_format": "wma"}, "response_format", "wma.*mp3.*opus"),
        ({"pitch": 2}, "pitch", "no field .*seed"),
        ({"ref_audio": __file__}, "ref_audio", "reads no files"),
        ({"voice": __file__}, "voice", "Unknown voice .*default, "),
        ({"voice": {"id": "default", "path": "x"}}, "voice", "must be a valid string"),
        ({"voice": "\ud800"}, "voice", "voice"),
        ({"\ud800": 1}, None, "name"),
        ({"seed": "1"}, "seed", "integer"),
        ({"seed": -1}, None, "seed is -1"),
        ({"temperature": float("nan")}, None, "temperature is nan"),
        ({"language": "klingon"}, None, "Choose from"),
        ({"greedy": True}, None, "no use for top_k"),
        ({"sample_rate": 44100, "response_format": "opus"}, None, "48000"),
        ({"sample_rate": 70001, "response_format": "flac"}, None, "multiple of 10"),
        ({"stream": False, "stream_format": "sse"}, "stream", "always streamed"),
        ({"input": None}, "input", "is needed"),
        ({"input": " "}, None, "empty"),
        ({"input": "a" * 501}, "input", "501 characters.* 500"),
    ],
)
def test_what_cannot_be_honoured_is_refused(server, fields, param, message):
    with pytest.raises(openai.BadRequestError, match=message) as caught:
        server.client.post(
            "/audio/speech", cast_to=bytes, content=json.dumps(BODY | fields).encode()
        )
    assert caught.value.type == "invalid_request_error"
    assert param in (None, caught.value.param)


@pytest.mark.parametrize("body", [b"", b"{", b"[]", b"\xff\xfe\xfd", b"[" * 50_000])
def test_broken_json_is_refused(server, body):
    reply = server.http.post(SPEECH, content=body)
    assert (reply.status_code, reply.json()["error"]["code"]) == (400, "invalid_json")


def test_a_body_may_be_large_only_by_a_clip(server):
    assert server.http.post(SPEECH, json=BODY | {"x": [0] * 100_000}).status_code == 413


def test_other_mistakes_get_errors_of_the_same_shape(server):
    assert server.http.get("/v1/nothing").json()["error"]["message"] == "Not Found"
    with pytest.raises(openai.BadRequestError, match="cannot clone"):
        server.client.audio.voices.create(name="me", consent="", audio_sample=b"RIFF")


@pytest.mark.parametrize("path", [SPEECH, "/v1/audio/voices"])
@pytest.mark.parametrize("chunked", [False, True])
def test_a_large_body_is_refused_before_its_end(server, path, chunked):
    connection = http.client.HTTPConnection(server.address, timeout=PATIENCE)
    headers = server.headers | {"Content-Type": "multipart/form-data; boundary=b"}
    headers |= {"Transfer-Encoding": "chunked"} if chunked else {"Content-Length": "1000001"}
    part = b'--b\r\nContent-Disposition: form-data; name="audio_sample"; filename="a"\r\n\r\n'
    unfinished = b"ffffff\r\n" + part + bytes(1_000_001) if chunked else b""
    connection.request("POST", path, unfinished, headers)
    reply = connection.getresponse()
    assert (reply.status, json.load(reply)["error"]["code"]) == (413, "request_too_large")
    connection.close()


@pytest.mark.parametrize("header", [None, "Bearer wrong", f"Basic {KEY}", "Bearer \xe9"])
def test_only_probes_do_without_the_key(server, header):
    headers = {"Authorization": header.encode("latin-1")} if header else {}
    with httpx2.Client(base_url=server.url(""), headers=headers, trust_env=False) as stranger:
        assert stranger.post(SPEECH, json=BODY).json()["error"]["code"] == "invalid_api_key"
        paths = "/v1/models", "/v1/audio/voices", "/metrics", "/health", "/ready"
        assert [stranger.get(path).status_code for path in paths] == [401, 401, 401, 200, 200]
    with pytest.raises(InvalidStatus, match="401"):
        server.connect(additional_headers={"Authorization": "Bearer wrong"} if header else {})


def test_cut_speech_never_looks_finished(server):
    # With no limit of the caller's, this model runs past its budget.
    with pytest.raises(openai.APIConnectionError):
        server.speak(max_frames=None)
    with pytest.raises(openai.InternalServerError, match="ran far longer"):
        server.speak(max_frames=None, stream=False)
    lines, fields = [], BODY | {"max_frames": None, "stream_format": "sse"}
    fields |= {"response_format": "mulaw"}  # whose resampler holds some samples back
    with (
        server.http.stream("POST", SPEECH, json=fields) as reply,
        pytest.raises(httpx2.RemoteProtocolError),
    ):
        lines += filter(None, reply.iter_lines())
    *deltas, last = (json.loads(line.removeprefix("data: ")) for line in lines)
    assert (last["type"], last["error"]["code"]) == ("error", "speech_cut")
    seconds = sum(len(base64.b64decode(delta["audio"])) for delta in deltas) / 8000
    assert f"cut at {seconds:.1f} s" in last["error"]["message"]
    body = json.dumps(BODY | {"max_frames": None})
    head = f"POST {SPEECH} HTTP/1.0\r\nAuthorization: Bearer {KEY}\r\nContent-Length: {len(body)}"
    with socket.create_connection(server.address.split(":"), PATIENCE) as old_client:
        old_client.sendall(f"{head}\r\n\r\n{body}".encode())
        assert old_client.makefile("rb").readline().split()[1] == b"500"


def test_live_text_is_spoken_before_it_ends(server, tts):
    with server.live(OPENING, max_frames=40) as live:
        first = live.recv(PATIENCE)
        send(live, "speech.text.delta", text="an e")
        send(live, "speech.text.done", text="nd.")
        rest, done = hear_out(live)
        with pytest.raises(ConnectionClosed, match="1000"):
            live.recv(PATIENCE)
    assert done["type"] == "speech.audio.done"
    assert_same_audio(samples(first + rest), library(tts, [OPENING, "an end."], max_frames=40))


@pytest.mark.parametrize(
    ("fields", "message", "code", "closing"),
    [
        ({"text_timeout": 0.01}, None, "speech_cut", 1011),
        ({"sample_rate": 2}, None, "invalid_value", 1008),
        ({"voice": "nobody"}, None, "voice_not_found", 1008),
        ({}, "Hello", "invalid_json", 1008),
        ({}, '{"type": "speech.text.delta", "seed": 1}', "unknown_parameter", 1008),
        ({}, json.dumps({"type": "speech.text.delta", "text": "a" * 499}), "string_above", 1008),
    ],
)
def test_live_failures_end_in_an_error(server, fields, message, code, closing):
    with server.connect() as live:
        send(live, "speech.start", **SEEDED, **fields)
        if message:
            send(live, "speech.text.delta", text=OPENING)
            live.send(message)
        assert hear_out(live)[1]["error"]["code"].startswith(code)
        with pytest.raises(ConnectionClosed, match=str(closing)):
            live.recv(PATIENCE)
    server.wait_until_idle()


def test_a_listener_that_answers_no_ping_is_not_dropped(bundle, tts, tmp_path):
    # A real-time player meets a ping only after the audio before it. Here uvicorn's two defaults
    # of 20 s are cut short, so that the test need not outlast them.
    script = (
        "import functools, uvicorn, talkport.cli.main as m; uvicorn.Config = functools.partial("
        "uvicorn.Config, ws_ping_interval=0.05, ws_ping_timeout=0.05); m.talkport()"
    )
    with (
        serving(bundle, tmp_path, program=[sys.executable, "-c", script]) as server,
        server.live(OPENING, max_frames=40) as live,
    ):
        unsent, send_frame = [], live.protocol.send_frame
        live.protocol.send_frame = lambda frame: (
            unsent.append(frame) if frame.opcode is Opcode.PONG else send_frame(frame)
        )
        eventually(lambda: len(unsent) >= 10 or live.protocol.close_rcvd)
        assert live.ping().wait(PATIENCE)  # the client's own are answered
        send(live, "speech.text.done", text="an end.")
        audio, done = hear_out(live)
    assert done["type"] == "speech.audio.done"
    assert_same_audio(samples(audio), library(tts, [OPENING, "an end."], max_frames=40))
