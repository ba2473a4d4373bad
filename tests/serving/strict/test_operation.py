"""Running a server: overload, metrics, probes, hang-ups, starting and stopping."""

import http.client
import json
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import numpy as np
import openai
import pytest
from websockets.exceptions import ConnectionClosed

from tests.serving.http_server import (
    KEY,
    LIVE,
    PATIENCE,
    assert_same_audio,
    eventually,
    hear_out,
    samples,
    send,
    serving,
)
from tests.serving.strict.support import BODY, KEEPING_ROWS, OPENING, SPEECH, library
from tests.support import error_line, run

ROWS = 4


def hold_every_row(server, stack):
    sockets = [stack.enter_context(server.live(OPENING, max_frames=40)) for _ in range(ROWS)]
    eventually(lambda: server.metric("talkport_rows_held") == ROWS)
    return sockets


def start_request(server, **fields):
    connection = http.client.HTTPConnection(server.address, timeout=PATIENCE)
    connection.request("POST", SPEECH, json.dumps(BODY | fields), server.headers)
    return connection


def test_a_full_server_answers_429_and_recovers(server, tts):
    server.wait_until_idle()
    busy = server.metric("talkport_speeches_total", outcome="busy")
    with ExitStack() as stack:
        hold_every_row(server, stack)
        impatient = start_request(server)
        eventually(lambda: server.metric("talkport_queued_requests") == 1)
        with pytest.raises(openai.RateLimitError, match="queue of 1") as caught:
            server.speak()
        assert caught.value.response.headers["retry-after"] == "1"
        with server.live(OPENING) as live:
            assert hear_out(live)[1]["error"]["code"] == "server_busy"
        assert server.metric("talkport_speeches_total", outcome="busy") == busy + 2
        impatient.close()  # before its status line
        eventually(lambda: server.metric("talkport_open_requests") == ROWS)
        assert server.metric("talkport_queued_requests") == 0
        patient = start_request(server)
        eventually(lambda: server.metric("talkport_queued_requests") == 1)
    assert_same_audio(samples(patient.getresponse().read()), library(tts))
    patient.close()
    server.wait_until_idle()


@pytest.mark.parametrize("kind", ["realtime", "live", "started"])
def test_idle_sockets_crowd_out_only_each_other(server, tts, kind):
    def idle_socket():
        socket = stack.enter_context(server.connect("/v1/realtime" if kind == "realtime" else LIVE))
        if kind == "started":
            send(socket, "speech.start", text_timeout=300)
        socket.ping().wait(PATIENCE)
        server.wait_until_idle()
        return socket

    with ExitStack() as stack:
        oldest, second, *_ = [idle_socket() for _ in range(8 + 1)]
        with pytest.raises(ConnectionClosed, match="1013"):
            list(iter(lambda: oldest.recv(PATIENCE), None))
        assert_same_audio(samples(server.speak().content), library(tts))
        assert second.ping().wait(PATIENCE)
        with server.live(OPENING) as live:
            assert isinstance(live.recv(PATIENCE), bytes)
            assert server.metric("talkport_open_requests") == 1


def test_metrics_count_what_happened(server, tts):
    names = "first_audio_seconds_count", "audio_seconds_total", "speeches_total"
    names += "batch_size_count", "batch_size_sum"
    server.wait_until_idle()
    before = [server.metric(f"talkport_{name}") for name in names]
    seconds = len(samples(server.speak().content)) / tts.sample_rate
    server.wait_until_idle()
    after = [server.metric(f"talkport_{name}") for name in names]
    first_audio, audio, speeches, steps, rows = np.subtract(after, before)
    assert (first_audio, audio, speeches) == (1, pytest.approx(seconds), 1)
    assert steps == rows == pytest.approx(20, abs=1)  # the prompt's own step draws a frame too


@pytest.mark.parametrize(
    ("outcome", "fields"),
    [("finished", {}), ("cut", {"max_frames": None}), ("refused", {"language": "klingon"})],
)
def test_speeches_are_counted_by_outcome(server, outcome, fields):
    before = server.metric("talkport_speeches_total", outcome=outcome)
    server.http.post(SPEECH, json=BODY | fields | {"stream": False})
    assert server.metric("talkport_speeches_total", outcome=outcome) == before + 1


@pytest.mark.parametrize(
    "sent",
    [
        {"json": BODY | {"pitch": 2}},
        {"json": BODY | {"input": "a" * 501}},
        {"json": BODY | {"stream": False, "stream_format": "sse"}},
        {"content": b"{"},
        {"content": b" " * 100_000},
        {"json": BODY, "headers": {"Authorization": "Bearer wrong"}},
        ["Hello"],
        ['{"type": "speech.start"}', "Hello"],
    ],
    ids=["field", "length", "options", "json", "size", "key", "live start", "live text"],
)
def test_every_refusal_is_counted_once(server, sent):
    kinds = {"outcome": "refused"}, {}

    def counts():
        server.wait_until_idle()
        return np.array([server.metric("talkport_speeches_total", **labels) for labels in kinds])

    before = counts()
    if isinstance(sent, dict):
        assert 400 <= server.http.post(SPEECH, **sent).status_code < 500
    else:
        with server.connect() as live:
            for message in sent:
                live.send(message)
            assert hear_out(live)[1]["type"] == "error"
    assert (counts() - before).tolist() == [1, 1]


def test_a_message_too_large_for_the_websocket_is_counted_as_refused(server):
    before = server.metric("talkport_speeches_total", outcome="refused")
    with server.connect() as live:
        live.send(" " * 100_000)
        with pytest.raises(ConnectionClosed, match="1009"):
            live.recv(PATIENCE)
    server.wait_until_idle()
    assert server.metric("talkport_speeches_total", outcome="refused") == before + 1


def test_with_no_queue_a_full_server_refuses_and_counts_it(bundle, tmp_path):
    with serving(
        bundle, tmp_path, "--max-queue=0", "--max-requests=5", program=KEEPING_ROWS
    ) as server:
        with ExitStack() as stack:
            line = stack.enter_context(server.connect("/v1/realtime"))
            hold_every_row(server, stack)
            with pytest.raises(openai.RateLimitError, match="queue of 0"):
                server.speak()
            eventually(lambda: server.metric("talkport_open_requests") == ROWS)
            upload = http.client.HTTPConnection(server.address, timeout=PATIENCE)
            upload.request("POST", SPEECH, headers=server.headers | {"Content-Length": "9"})
            stack.callback(upload.close)
            eventually(lambda: server.metric("talkport_open_requests") == ROWS + 1)
            with pytest.raises(openai.RateLimitError, match="5 requests open"):
                server.speak()
            send(line, "input_text_buffer.append", text="Hello")
            events = (json.loads(message) for message in line)
            done = next(event for event in events if event["type"] in ("response.done", "error"))
            assert "5 requests open" in done["response"]["status_details"]["error"]["message"]
        assert server.metric("talkport_speeches_total", outcome="busy") == 3


def test_probes_fail_once_the_worker_has_died(bundle, tmp_path):
    script = (
        "import threading, talkport.cli.main as m, talkport.runtime.generation.scheduler as s;"
        "s.Scheduler.add = None; threading.excepthook = lambda _: None; m.talkport()"
    )
    with serving(bundle, tmp_path, program=[sys.executable, "-c", script]) as server:
        probes = "/health", "/ready"
        assert [server.http.get(path).status_code for path in probes] == [200, 200]
        assert server.http.post(SPEECH, json=BODY).status_code == 500
        assert [server.http.get(path).status_code for path in probes] == [503, 503]
        assert "worker failed" in server.log


def test_a_player_that_ran_dry_is_counted(server):
    before = server.metric("talkport_underruns_total", route="live")
    with server.live("Go on, go on ", max_frames=15) as live:
        live.recv(PATIENCE)
        time.sleep(2.5)  # twice as long as all 15 frames play
        send(live, "speech.text.done", text="now.")
        hear_out(live)
    assert server.metric("talkport_underruns_total", route="live") > before


def test_hanging_up_leaves_nothing_behind(server):
    def hang_up(number):
        if number % 10 == 0:
            with server.live(OPENING) as live:
                assert isinstance(live.recv(PATIENCE), bytes)
            return
        # Minutes of work, were it to go on.
        name = {1: "opus", 2: "mp3", 3: "pcm", 4: "flac"}.get(number % 10, "wav")
        fields = {"input": "Go on. " * 70, "max_frames": None, "stream_format": "audio"}
        connection = start_request(server, response_format=name, **fields)
        with connection.getresponse() as reply:
            assert (reply.status, len(reply.read(1))) == (200, 1)
        connection.close()

    def memory_after(count):
        for number in range(count):
            hang_up(number)
        server.wait_until_idle()
        return server.metric("process_resident_memory_bytes") / 1e6

    before = server.metric("talkport_speeches_total", outcome="cancelled")
    early, late = memory_after(50), memory_after(450)
    print(f"{early:.1f} MB after 50 disconnects, {late:.1f} MB after 500")
    assert server.metric("talkport_speeches_total", outcome="cancelled") == before + 500
    assert abs(late - early) < 20


def test_sigterm_lets_open_requests_finish(bundle, tts, tmp_path):
    options = "--drain-timeout=600", "--api-key", KEY
    with (
        serving(bundle, tmp_path, *options, key="another", program=KEEPING_ROWS) as server,
        ExitStack() as stack,
    ):
        sockets = hold_every_row(server, stack)
        waiting = stack.enter_context(ThreadPoolExecutor()).submit(server.speak)
        eventually(lambda: server.metric("talkport_queued_requests") == 1)
        server.process.terminate()
        eventually(lambda: "Stopping" in server.log)
        paths = "/health", "/metrics", "/ready", "/v1/models"
        assert [server.http.get(path).status_code for path in paths] == [200, 200, 503, 503]
        for live in sockets:
            send(live, "speech.text.done", text="an end.")
            assert hear_out(live)[1]["type"] == "speech.audio.done"
        assert_same_audio(samples(waiting.result().content), library(tts))
        assert server.process.wait(PATIENCE) == 0


def test_what_outlasts_the_drain_is_broken_off(bundle, tmp_path):
    with serving(bundle, tmp_path, "--drain-timeout=0") as server, server.live(OPENING) as live:
        live.recv(PATIENCE)
        server.process.send_signal(signal.SIGINT)
        with pytest.raises(ConnectionClosed, match="no close frame"):
            hear_out(live)
        assert server.process.wait(PATIENCE) == 1
        assert server.log.endswith("Error: Open requests were cut off (1).\n")


def test_a_server_whose_bundle_is_copied_over_refuses_and_is_unhealthy(bundles, copy_of, tmp_path):
    folder = copy_of(bundles("demo", "int8"))
    with serving(folder, tmp_path / "voices") as server:
        (folder / "talker.onnx.data").write_bytes(b"")  # as cp starts by doing
        for probe in map(server.http.get, ["/health", "/ready"]):
            assert (probe.status_code, "copied over" in probe.text) == (503, True)
        with pytest.raises(openai.InternalServerError):
            server.speak("Hello.")
        assert "talker.onnx.data was overwritten" in server.log


def test_the_command_says_why_it_cannot_start(server, bundle):
    host, port = server.address.split(":")
    assert host == "127.0.0.1"
    assert "Choose another --host" in error_line(run("talkport", "serve", bundle, "--port", port))
    assert "key is empty" in error_line(run("talkport", "serve", "none", "--port=0", "--api-key="))


def test_only_serving_needs_the_extra():
    script = (
        "import sys; sys.modules['fastapi'] = None; import talkport.cli.main as m; m.talkport()"
    )
    line = [sys.executable, "-c", script]
    assert b"serve" in subprocess.run([*line, "--help"], capture_output=True, check=True).stdout
    result = subprocess.run([*line, "serve", "none"], capture_output=True, check=False)
    assert "needs fastapi. Install talkport with its [serve] extra" in error_line(result)
