"""`talkport bench --url` against a real `talkport serve`. No test here depends on its speed."""

import json
import socket

import pytest

from tests.serving.http_server import KEY, serving
from tests.support import error_line, run


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with serving("demo", tmp_path_factory.mktemp("voices"), "--max-queue=0") as served:
        yield served


def bench(server, *options):
    return run("talkport", "bench", "--url", server.url("/v1"), "--api-key", KEY, *options)


def test_the_counts_are_the_servers_own(server):
    def count():
        outcomes = "finished", "busy"
        return [server.metric("talkport_speeches_total", outcome=name) for name in outcomes]

    finished, busy = count()
    result = bench(server, "--rate=1000", "--duration=0.02", "--json")
    (level,) = json.loads(result.stdout)["levels"]
    assert level["failed"] == 0
    assert count() == [finished + 1 + level["requests"] - level["refused"], busy + level["refused"]]
    assert 0 < level["refused"] < level["requests"]
    assert 0 < level["first_audio_ms"]["p90"] <= level["gapless_start_ms"]["p90"]


def test_the_servers_reason_is_shown(server):
    assert "Unknown voice 'nobody'" in error_line(bench(server, "--voice=nobody"))


def test_a_closed_port_is_named():
    with socket.socket() as held:  # it does not listen, and keeps the port from anyone who would
        held.bind(("127.0.0.1", 0))
        place = f"127.0.0.1:{held.getsockname()[1]}"
        line = error_line(run("talkport", "bench", "--url", f"http://me:secret@{place}"))
    assert line.endswith(f"Cannot connect to {place}: Connection refused.")
