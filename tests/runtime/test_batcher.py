"""What the batcher runs, and in which order."""

from unittest import mock

import numpy as np
import pytest

from talkport.runtime import batcher
from talkport.runtime.batcher import Batcher
from talkport.runtime.codec import CodecRows
from talkport.runtime.frames import FrameLoop
from talkport.runtime.task import Priming
from tests.support import FAMILIES, Rig, seeded
from tests.traffic import Caller, check_seeds


class Watched:
    """A batcher, and the calls that it made: each a kind and its rows."""

    def __init__(self, rig, monkeypatch):
        self.rig, self.calls = rig, []
        self.batcher = Batcher(rig.engine, rig.manifest, on_leave=lambda task: None)
        for owner, kind in (FrameLoop, "prefill"), (FrameLoop, "step"), (CodecRows, "decode"):
            monkeypatch.setattr(owner, kind, self._noting(kind, getattr(owner, kind)))

    def _noting(self, kind, method):
        def noted(owner, rows, *more):
            self.calls.append((kind, sorted([rows] if kind == "prefill" else rows)))
            return method(owner, rows, *more)

        return noted

    def call(self, text="Hi.", frames=100):
        caller = Caller.of(self.rig, self.rig.prompter.build(text), seeded(), frames)
        self.batcher.add(caller.task)
        return caller

    def run(self, until):
        self.calls.clear()
        while not until():
            assert self.batcher.run_next()
        return self.calls


@pytest.fixture
def watched(bundle, monkeypatch):
    return Watched(Rig(bundle), monkeypatch)


@pytest.mark.parametrize("family", [*FAMILIES, "qwen3-tts-base"])
def test_random_traffic_gives_each_request_its_solo_codes(bundles, family):
    check_seeds(Rig(bundles(family)), range(4))


def test_a_long_prompt_is_read_in_pieces_between_a_live_streams_steps(watched):
    live = watched.call()
    watched.run(lambda: live.chunks)
    long = watched.call("z" * 300)
    calls = [call for call in watched.run(lambda: long.chunks) if call != ("decode", [0])]
    # 310 tokens, in pieces of 64 that overlap by one. Its first chunk waits for nothing.
    rounds = [("prefill", [1]), ("step", [0])] * 4
    assert calls == [*rounds, ("prefill", [1]), ("decode", [1])]


def test_the_stream_nearest_to_running_dry_is_decoded_first(watched):
    watched.batcher._most_frames = 8
    callers = [watched.call() for _ in range(3)]
    watched.run(lambda: all(caller.chunks for caller in callers))
    callers[1].cancellation.request()
    for caller in callers:
        caller.task._chunk_end = 0
    for near, far in (2, 0), (0, 2):
        with mock.patch.object(type(callers[0].task), "due", False):
            watched.run(lambda: callers[0].task.pending >= 8 <= callers[2].task.pending)
        callers[near].task.playhead.dry_at, callers[far].task.playhead.dry_at = 1, 2
        assert watched.run(lambda: len(watched.calls) == 2) == [
            ("decode", [near]),
            ("decode", [far]),
        ]


@pytest.mark.parametrize(
    ("pads_freely", "frames_that_fit", "expected"),
    [
        (True, 8, [[0, 1, 2]]),
        (False, 32, [[0, 1, 2]]),
        (False, 16, [[0, 1], [2]]),
        (False, 8, [[0], [1], [2]]),
    ],
)
def test_the_codec_is_batched_as_far_as_it_pays(
    bundle, monkeypatch, pads_freely, frames_that_fit, expected
):
    rig = Rig(bundle)
    rig.engine.pads_freely = pads_freely
    monkeypatch.setattr(
        batcher, "_COSTLY_SAMPLES", frames_that_fit * rig.manifest.audio.frame_samples
    )
    watched = Watched(rig, monkeypatch)
    first = watched.call()
    watched.run(lambda: len(first.chunks) == 3)
    watched.call(), watched.call()  # out of step with the first
    calls = watched.run(lambda: len(first.chunks) == 13)
    decoded = [rows for kind, rows in calls if kind == "decode"]
    assert decoded[0] == [1]
    assert sorted(decoded[-len(expected) :]) == expected


def test_a_cancelled_row_goes_to_the_next_in_line_at_the_next_call(watched):
    callers = [watched.call() for _ in range(6)]
    watched.run(lambda: callers[3].chunks)
    for caller in callers[1], callers[4]:
        caller.cancellation.request()
    watched.batcher.run_next()
    assert watched.batcher.rows[1] is callers[5].task
    assert (callers[4].chunks, callers[4].messages) == ([], [None])


def test_speech_that_has_begun_waits_ahead_of_new_requests(watched):
    callers = [watched.call() for _ in range(5)]
    watched.run(lambda: callers[0].chunks)
    later_segment = Caller.of(watched.rig, watched.rig.prompter.build("Hi."), seeded(), 5)
    later_segment.task.playhead.deliver(1)
    watched.batcher.add(later_segment.task)
    callers[0].cancellation.request()
    watched.batcher.run_next()
    assert watched.batcher.rows[0] is later_segment.task


def test_priming_a_voice_takes_turns_with_live_streams(watched):
    watched.batcher._most_frames = 8
    live = watched.call()
    watched.run(lambda: live.chunks)
    watched.batcher.add(priming := Priming(np.zeros((24, 4), np.int32)))
    calls = [call for call in watched.run(lambda: priming.state) if call != ("decode", [0])]
    assert calls == [("decode", [1]), ("step", [0])] * 2 + [("decode", [1])]


@pytest.mark.parametrize("fault", ["nan", "admission", "prefill"])
def test_a_failing_request_fails_alone(watched, fault):
    alone = watched.call(frames=9)
    watched.run(lambda: alone.task.finished)
    bad, good = watched.call(), watched.call(frames=9)
    request = bad.task.request
    if fault == "nan":
        request.words[:] = [request.words[0]] * 3 + [request.words[0] * np.nan]
    elif fault == "admission":
        request.prompt.codec_state["misshapen"] = np.zeros(1)
    else:
        request.words[0] = np.zeros(3)
    watched.run(lambda: good.task.finished)
    assert [c.codes.tolist() for c, _ in good.chunks] == [c.codes.tolist() for c, _ in alone.chunks]
    assert not any(reason for _, reason in bad.chunks)
    assert isinstance(bad.messages[-1], Exception)
    assert not watched.batcher.rows
