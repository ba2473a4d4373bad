"""When deferred segments run, on simulated machines and by a clock that their work moves."""

from types import SimpleNamespace
from unittest import mock

import pytest
from hypothesis import given
from hypothesis import strategies as st

from talkport.runtime.audio import clock
from tests.runtime.generation.test_scheduler import Simulation, make_request

FRAME = 0.08


class Machine(Simulation):
    """In seconds: a step of one row, each row past the second, a codec's frame, and a token."""

    def __init__(self, step, row=0.012, frame=0.015, token=0.004, **limits):
        super().__init__(**limits)
        self.now, self.costs, self.streams = 0, (step, row, frame, token), []

    def speak(self, lengths, lead=3):
        with self.timed():
            stream = SimpleNamespace(left=list(lengths), lead=lead, clock=clock.PlaybackClock())
        stream.open, stream.done = [], []
        self.streams.append(stream)
        return stream

    def timed(self):
        return mock.patch.object(clock, "time", SimpleNamespace(perf_counter=lambda: self.now))

    def tick(self):
        for stream in self.streams:
            self._read(stream)
        with self.timed():
            return super().tick()

    def finish(self):
        self.run(lambda: all(not s.left and all(r.finished for r in s.open) for s in self.streams))
        return self.now

    def _read(self, stream):
        """As the pipeline does."""
        if stream.open and stream.open[0].finished:
            stream.done.append(stream.open.pop(0))
        while stream.left and len(stream.open) <= stream.lead * stream.clock.started:
            stream.open.append(request := make_request(40, stream.left.pop(0)))
            request.clock, request.deferred = stream.clock, len(stream.open) > 1
            request.ahead = request.deferred
            self.scheduler.add(request)
        for request in stream.open[:1]:
            request.deferred = False

    def _step(self, request, batch):
        step, row, _, _ = self.costs
        self.now += (step + row * max(len(batch.rows) - 2, 0)) / len(batch.rows)
        super()._step(request, batch)

    def _prefill(self, request, batch):
        self.now += self.costs[3] * batch.tokens
        super()._prefill(request, batch)

    def _codec(self, request, batch):
        self.now += self.costs[2] * request.frames_pending
        super()._codec(request, batch)


def alone(step, lengths, lead):
    machine = Machine(step)
    stream = machine.speak(lengths, lead)
    return machine.finish(), stream.clock


@pytest.mark.parametrize("step", [0.02, 0.05, 0.065, 0.08, 0.2])
def test_looking_ahead_halves_the_steps_and_costs_the_listener_one_prefill_at_most(step):
    (plain_time, plain), (time, ahead) = (alone(step, [200] * 6, lead) for lead in (0, 3))
    assert time < plain_time - 0.8 * 600 * step + 600 * 0.012
    assert ahead.first_audio == plain.first_audio
    assert ahead.gapless_start <= plain.gapless_start + 40 * 0.004 + 1e-9


def test_near_real_time_the_first_segment_shares_its_steps_with_one_row_only():
    machine = Machine(0.065)
    stream = machine.speak([200] * 6)
    calls = machine.run(lambda: stream.done)
    assert max(len(rows) for kind, rows in calls if kind == "step") == 2
    assert {tuple(rows) for kind, rows in calls if kind == "codec"} == {(0,)}
    assert ("step", [0, 1, 2, 3]) in machine.run(lambda: len(stream.done) == 3)


@pytest.mark.parametrize("rows", [4, 8])
def test_another_callers_first_audio_goes_before_any_of_it(rows):
    machine = Machine(0.02, rows=rows)
    machine.speak([400] * 6)
    machine.run(lambda: len(machine.running) == 4)
    other = machine.speak([50])
    calls = machine.run(lambda: other.clock.started)
    row = min(rows - 1, 4)
    taken = [("pause", [3])] * (rows == 4)
    assert calls == [*taken, ("reset", [row]), ("prefill", [row]), ("codec", [row])]


def test_nothing_is_spent_on_it_while_another_listener_is_short():
    machine = Machine(0.09)
    first, other = machine.speak([100] * 4), machine.speak([90])
    machine.run(lambda: other.done)
    assert not any(request.position for request in first.open[1:])


def test_beside_a_short_listener_a_backlog_is_decoded_at_that_ones_pace():
    machine = Machine(0.06)
    first = machine.speak([400, 400])
    machine.run(lambda: first.done and first.open[0].frames_sent == 160)
    backlogged, other = first.open[0], machine.speak([80])
    machine.run(lambda: other.open and other.open[0].finished)
    assert backlogged.frames_sent - 160 == pytest.approx(80, abs=8)


@given(
    st.lists(st.tuples(st.integers(0, 80), st.lists(st.integers(1, 60), min_size=1, max_size=6)),
             min_size=1, max_size=4),
    st.integers(1, 5),
    st.sampled_from([0.01, 0.06, 0.2]),
    st.sampled_from([1, 8, 32]),
)  # fmt: skip
def test_in_any_traffic_every_segment_is_heard_whole(texts, rows, step, codec_frames):
    machine = Machine(step, rows=rows, codec_frames=codec_frames)
    for delay, lengths in texts:
        for _ in range(delay):
            batch = machine.tick()
            if machine.scheduler.waiting and not (batch and batch.kind in ("reset", "pause")):
                assert not any(request.deferred for request in machine.running.values())
        machine.speak(lengths)
    machine.finish()
    assert not machine.tick()
    assert not machine.running
    assert not machine.scheduler.deferred
    for stream, (_, lengths) in zip(machine.streams, texts, strict=True):
        assert [request.frames_sent for request in stream.done] == lengths
        assert stream.clock.delivered == pytest.approx(FRAME * sum(lengths))
