"""One text's segments share the rows, and sound as they would one by one."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import talkport
from talkport.runtime.generation.worker import Worker
from talkport.runtime.voices import auto_reference
from tests.support import wait_until

pytestmark = pytest.mark.filterwarnings("ignore::talkport.TalkportWarning")  # random weights

STORY = "".join(f"Call me, {i}.\n\n" + "* * *\n\n" * (i == 3) for i in range(10))
DIALOGUE = "[SPEAKER0] Hi.\n\nSo.\n\nAnd.\n\nOr.\n\n[SPEAKER1] No.\n\nYes.\n\n[SPEAKER0] Ah.\n\nOh."
HOT = talkport.Sampling(seed=1, top_k=0, predictor_temperature=5)


@pytest.mark.parametrize(
    ("name", "text"),
    [("demo", STORY), ("qwen3-tts-base", STORY), ("higgs-tiny", DIALOGUE)],
    ids=["a speaker", "an invented voice", "a dialogue"],
)
def test_they_give_the_same_audio(bundles, name, text, monkeypatch):
    monkeypatch.setattr(
        auto_reference, "_REFERENCE_SECONDS", 0.01
    )  # these voices' segments are very short
    with talkport.load(bundles(name, "int8")) as tts:
        one_by_one = [chunk.audio for chunk in tts.open(text, sampling=HOT, retry=True)]
        assert tts.status().batch_sizes.keys() == {1}
        np.testing.assert_array_equal(
            tts.speak(text, sampling=HOT).audio, np.concatenate(one_by_one)
        )
        assert max(tts.status().batch_sizes) > (3 if name == "demo" else 1)


def test_they_take_no_other_callers_place_in_the_queue(bundles):
    with talkport.load(bundles("demo"), max_queue=0) as tts, ThreadPoolExecutor(1) as pool:
        long = pool.submit(tts.speak, STORY * 3)
        wait_until(lambda: tts.status().queued)
        assert tts.speak("Hello.").finish_reason == long.result().finish_reason == "stop"


def test_ending_the_speech_ends_the_segments_that_were_started_ahead(bundles, monkeypatch):
    submitted, submit = [], Worker.submit

    def holding_back(worker, request):
        """Only the first is run, so nothing but the stream can end the others."""
        submitted.append(request)
        if not request.ahead:
            submit(worker, request)

    monkeypatch.setattr(Worker, "submit", holding_back)
    with talkport.load(bundles("demo")) as tts:
        with tts.open(STORY, retry=True, look_ahead=True) as stream:
            next(stream)
            assert [request.outcome for request in submitted] == ["stop"] + [None] * 9
        assert [request.outcome for request in submitted] == ["stop"] + ["cancelled"] * 9
