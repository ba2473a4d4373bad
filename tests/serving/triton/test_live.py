"""Live text, as sequences of requests to a real Triton server."""

import contextlib
import itertools
import runpy

import numpy as np
import pytest
import soundfile

import talkport
from talkport import FLUSH
from talkport.models.cache import DEMO_BUNDLE
from tests.serving.triton.client import Call, LiveCall, load
from tests.serving.triton.commands import run_example, write_repository
from tests.serving.triton.server import Server, eventually
from tests.support import ROOT

pytestmark = pytest.mark.triton

ONE, BATCHED = "one-instance", "batched"
either_scheduler = pytest.mark.parametrize("model", [ONE, BATCHED])
# None but the last ends a sentence, after which a slow test's pause would end the segment.
FRAGMENTS = "Hel", "lo world, this ", "is a small", " speech model. It", " works!"


@pytest.fixture(scope="module")
def server(bundle, tmp_path_factory):
    folder = tmp_path_factory.mktemp("live")
    write_repository(DEMO_BUNDLE, folder / "models", "--name", ONE, "--threads", 1)
    options = "--name", BATCHED, "--sequences", "--instances", 2, "--threads", 1
    write_repository(DEMO_BUNDLE, folder / "models", *options)
    with Server(folder / "models", folder / "log") as running:
        assert load(running, ONE) is load(running, BATCHED) is None
        yield running
        running.kill()  # Triton would wait for the sequences that were abandoned


@pytest.fixture(scope="module")
def tts():
    with talkport.load(DEMO_BUNDLE, threads=1) as loaded:
        yield loaded


def pushed(tts, fragments, seed=1):
    with tts.open(seed=seed) as stream:
        for fragment in fragments:
            stream.flush() if fragment is FLUSH else stream.add_text(fragment)
        stream.finish()
        return np.concatenate([chunk.audio for chunk in stream])


def assert_finished(answer, audio):
    assert (answer.error, answer.reasons) == (None, ["stop"])
    np.testing.assert_array_equal(answer.audio, audio)


def holding_a_row(server, model, **inputs):
    eventually(lambda: server.total(model, "open_requests") == 0)
    call = LiveCall(server, model, text="Hello world, this is ", seed=1, **inputs)
    assert len(call.next().as_numpy("audio"))  # before the text has ended
    return call


def assert_all_is_freed(server, model):
    eventually(lambda: server.total(model, "open_requests") == 0)
    eventually(lambda: server.total(model, "rows_held") == 0)


@either_scheduler
def test_interleaved_sequences_each_give_the_audio_of_the_push_stream(server, tts, model):
    calls = [LiveCall(server, model, key, seed=seed) for seed, key in enumerate([7, 8, "7", "a"])]
    for fragment, call in itertools.product(FRAGMENTS, calls):
        call.add(text=fragment)
    for seed, call in enumerate(calls):
        answer = call.add(end=True, seed=seed).answer()  # an option may be repeated
        assert_finished(answer, pushed(tts, FRAGMENTS, seed))
    assert min(server.metric(model, "first_audio_seconds_count").values()) > 0


@either_scheduler
def test_a_flush_speaks_a_word_that_is_held_back(server, tts, model):
    call = LiveCall(server, model, text="Hello", seed=1).add(flush=True)
    first = call.next()
    answer = call.add(text="Thank you.", end=True).answer(first)
    assert_finished(answer, pushed(tts, ["Hello", FLUSH, "Thank you."]))


@either_scheduler
def test_a_cancel_input_ends_the_speech_and_frees_its_row(server, model):
    call = holding_a_row(server, model)
    eventually(lambda: server.total(model, "rows_held") == 1)
    answer = call.add(cancel=True, end=True).answer()
    assert (answer.error, answer.reasons) == ("The request was cancelled.", [])
    assert_all_is_freed(server, model)


@either_scheduler
def test_a_client_that_leaves_frees_its_row(server, model):
    with holding_a_row(server, model, text_timeout=300):
        eventually(lambda: server.total(model, "rows_held") == 1)
    assert_all_is_freed(server, model)


def test_a_silent_client_has_what_it_sent_spoken_and_frees_its_row(server):
    answer = holding_a_row(server, ONE, text_timeout=0.3).answer()
    assert answer.reasons == ["timeout"]
    assert answer.error.startswith("The speech was cut")
    assert_all_is_freed(server, ONE)


def test_a_bad_fragment_fails_its_speech(server):
    for message, bad in {
        "seed cannot change": {"seed": 2},
        "speaker cannot change": {"speaker": "demo"},
        "not valid UTF-8": {"text": b"\xff"},
        "xylophone": {"text": "xylophone"},
    }.items():
        call = LiveCall(server, ONE, text="Hello ", seed=1).add(**bad).add(text=" world.", end=True)
        assert message in call.answer().error
    assert "Unknown speaker" in LiveCall(server, ONE, speaker="nobody").add(end=True).answer().error
    assert "text is empty" in LiveCall(server, ONE).add(end=True).answer().error
    assert_all_is_freed(server, ONE)


def test_a_fragment_without_a_start_is_a_counted_failure(server):
    failures = server.counted(ONE, "failure")
    assert "sequence_start" in LiveCall(server, ONE, start=False, text="Hello.").answer().error
    eventually(lambda: server.counted(ONE, "failure") == failures + 1)


def test_a_full_queue_is_a_counted_failure(server, bundle):
    write_repository(bundle, server.repository, "--name", "full", "--max-queue", 1)
    assert load(server, "full") is None
    endless = {"text": "On and on. " * 500, "seed": 1, "top_k": 5}  # this model never stops
    with contextlib.ExitStack() as stack:

        def is_counted():
            stack.enter_context(Call(server, "full", **endless))
            return server.counted("full", "failure")

        eventually(is_counted)
    assert server.total("full", "speeches_total", outcome="busy") > 0
    assert server.total("full", "speeches_total", outcome="refused") == 0


def test_a_second_start_ends_the_sequence_that_had_its_id(server, tts):
    first = holding_a_row(server, ONE)
    second = LiveCall(server, ONE, first.sequence_id, text="Thank", seed=1)
    assert "Another sequence started" in first.answer().error
    assert_finished(second.add(text=" you.", end=True).answer(), pushed(tts, ["Thank you."]))


def test_one_instance_takes_whole_text_beside_live_text(server, tts):
    with holding_a_row(server, ONE):
        whole = np.concatenate([chunk.audio for chunk in tts.stream("Thank you.", seed=1)])
        assert_finished(Call(server, ONE, text="Thank you.", seed=1).answer(), whole)


def test_the_example_speaks_its_standard_input(server, tts, tmp_path):
    options = "-", tmp_path / "out.wav", f"--model={BATCHED}", "--seed=1"
    assert run_example(server, *options, input="".join(FRAGMENTS)).returncode == 0
    saved, _ = soundfile.read(tmp_path / "out.wav")
    np.testing.assert_allclose(saved, pushed(tts, FRAGMENTS), atol=2**-14)


def test_the_examples_function_takes_a_flush(server, tts):
    example = runpy.run_path(ROOT / "examples" / "triton_client.py")
    fragments = ["Hello", example["FLUSH"], "Thank ", None, "you."]
    audio = [r.as_numpy("audio") for r in example["stream"](server.grpc, ONE, fragments, seed=1)]
    np.testing.assert_array_equal(np.hstack(audio), pushed(tts, ["Hello", FLUSH, "Thank you."]))
