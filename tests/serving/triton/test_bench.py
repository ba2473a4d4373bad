"""`talkport bench --url` against a real Triton server."""

import json

import pytest

from tests.serving.triton.client import load
from tests.serving.triton.commands import write_repository
from tests.serving.triton.server import Server, eventually
from tests.support import error_line, run

pytestmark = pytest.mark.triton


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("triton")
    repository = write_repository("demo", folder / "models", "--max-queue", 0, "--threads", 1)
    with Server(repository, folder / "log") as running:
        assert load(running, "talkport") is None
        yield running


def bench(server, *options):
    return run("talkport", "bench", "--url", f"grpc://{server.grpc}", *options)


def test_the_counts_are_the_servers_own(server):
    result = bench(server, "--rate=1000", "--duration=0.02", "--json")
    (level,) = json.loads(result.stdout)["levels"]
    assert level["failed"] == 0
    assert 0 < level["refused"] < level["requests"]
    assert 0 < level["first_audio_ms"]["p90"] <= level["gapless_start_ms"]["p90"]

    def count(outcome):
        return server.total("talkport", "speeches_total", outcome=outcome)

    eventually(lambda: count("finished") + count("busy") == 1 + level["requests"])
    assert count("busy") == level["refused"]


def test_fields_become_inputs_of_the_models_types(server):
    fields = "max_frames=5", "seed=1", "temperature=0.7", "raw=true", "speaker=demo"
    options = *(f"--field={field}" for field in fields), "--rate=1e-9", "--duration=3600"
    result = bench(server, *options, "--json")
    (level,) = json.loads(result.stdout)["levels"]
    assert (level["requests"], level["throughput"]) == (1, pytest.approx(5 * 0.08 / 3600))


@pytest.mark.parametrize(
    ("option", "message"),
    [
        ("--model=other", "does not give the model 'other'"),
        ("--field=pitch=2", "no input 'pitch'. Choose from: text,"),
        ("--field=top_k=1.5", "top_k is 1.5, but the model takes it as INT32"),
        ("--text=Goodbye.", "cannot say 'Goodbye'"),
    ],
)
def test_mistakes_get_one_line(server, option, message):
    assert message in error_line(bench(server, option))
