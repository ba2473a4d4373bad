"""A row gives what it gives alone, whatever the other rows are doing."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support import GREEDY, seeded, snr
from tests.support.rig import Rig

FRAMES = 10
REQUESTS = [
    {"text": "Hi.", "speaker": "eric", "sampling": GREEDY},
    {"text": "Three pieces of prefill. " * 12, "sampling": seeded(1, repetition_penalty=2)},
    {"text": "Fed word by word.", "layout": "streamed", "sampling": seeded(2, top_p=0.8)},
    {"text": "Hello there.", "instruct": "Whisper.", "sampling": seeded(3, predictor_top_k=2)},
]


@pytest.fixture(scope="module", params=["frame", "step"])
def rig(request, bundles):
    return Rig(bundles("qwen3-tts-wide", predictor=request.param))


@pytest.fixture(scope="module")
def solos(rig):
    return [rig.solo(rig.request(**options), FRAMES) for options in REQUESTS]


def test_paused_half_prefilled_and_free_rows_keep_their_state(rig, solos):
    first, long, paused, last = requests = [rig.request(**options) for options in REQUESTS]
    for row in 0, 3:
        rig.admit(row, requests[row])
        rig.advance(row, requests[row])
    rig.talker.step([0, 3])  # around two free rows
    for row in 1, 2:
        rig.admit(row, requests[row])
        rig.talker.prefill([row])
    assert long.prefill_left
    assert len(paused.steps) == 1
    for _ in range(3):
        assert rig.talker.step([0, 3]).rows == range(4)
    rig.advance(1, long)
    while rows := [row for row, request in enumerate(requests) if len(request.steps) < FRAMES]:
        rig.talker.step(rows)
    assert len({first.position, long.position, paused.position, last.position}) == 4
    np.testing.assert_array_equal([request.steps for request in requests], solos)


@settings(max_examples=25)
@given(st.lists(st.tuples(st.integers(0, 3), st.sets(st.integers(0, 3))), min_size=10, max_size=30))
def test_any_order_of_arrivals_pauses_and_reuse_gives_the_solo_codes(rig, solos, script):
    held = {}
    for turn, (row, running) in enumerate(script):
        if row not in held or len(held[row][1].steps) >= 4:
            which = turn % len(REQUESTS)
            held[row] = which, rig.request(**REQUESTS[which])
            rig.admit(row, held[row][1])
        if held[row][1].prefill_left:
            rig.talker.prefill([row])
        if rows := [r for r in running if r in held and 0 < len(held[r][1].steps) < FRAMES]:
            rig.talker.step(rows)
        for which, request in held.values():
            frames = [frame.tolist() for frame in request.steps]
            assert frames == solos[which][: len(frames)].tolist()
    for row in held:
        del rig.rows[row]


def test_a_row_that_fails_fails_alone_and_can_be_reused(rig, solos):
    good, bad = rig.request(**REQUESTS[0]), rig.request(**REQUESTS[2])
    bad.prompt.trailing_text[2] = np.nan
    for row, request in enumerate([bad, good]):
        rig.admit(row, request)
        rig.advance(row, request)
    rig.talker.step([0, 1])
    call = rig.talker.step([0, 1])
    assert "talker produced NaN or infinity at frame 2" in str(bad.outcome)
    assert not np.isnan(call.read("talker_keys_0")).any()
    np.testing.assert_array_equal(good.steps, solos[0][:3])
    np.testing.assert_array_equal(rig.solo(rig.request(**REQUESTS[3]), FRAMES), solos[3])


@settings(max_examples=10)
@given(st.lists(st.dictionaries(st.integers(0, 3), st.integers(1, 32), min_size=1), min_size=6))
def test_codec_rows_with_unequal_chunks_equal_their_solo_runs(rig, calls):
    codes = np.random.RandomState(0).randint(0, 64, (4, 480, 4))
    done, audio = [0] * 4, [[] for _ in range(4)]
    for row in range(4):
        rig.codec.reset(row)
    for sizes in calls[:15]:
        chunks = {row: codes[row, done[row] : done[row] + size] for row, size in sizes.items()}
        for row, samples in rig.codec.start(chunks).audio().items():
            audio[row].append(samples)
            done[row] += sizes[row]
    for row in np.flatnonzero(done):
        assert snr(rig.decode(codes[row, : done[row]], 32), np.concatenate(audio[row])) > 100
