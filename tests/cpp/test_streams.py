"""Long and live text, several streams and cloning, against Python's default mode: to the bit."""

import warnings

import numpy as np
import pytest

from talkport import Sampling
from talkport.runtime.voices.voice import unpack_voice
from tests.cpp.probe import (
    FINISHES,
    INPUT_ERROR,
    OK,
    SANITIZED,
    THREADS,
    check_refused,
    execute,
    probe,
)
from tests.reference.recording import make_clip
from tests.support import ALL_FAMILIES, snr

pytestmark = pytest.mark.cpp

BASE = "qwen3-tts-base"
PAGE = "# Hello\n\nIt is **late**, and [we](http://a.b) go.\n\n- Größer 42\n- 世界。"
DEMO_PAGE = (
    "Hello **world**. This is a small speech model. It works!\n\n"
    "Good morning. Please call me today, we can speak now. Thank you very much.\n\n1, 2, 3."
)


def in_threes(text):
    return [text[i : i + 3] for i in range(0, len(text), 3)]


@pytest.fixture
def in_python(python_models):
    """What a job's stream gives there."""

    def speak(folder, job):
        options = {k: v for k, v in job.items() if k not in ("text", "fragments", "at_once")}
        chosen = {name: options.pop(name, None) for name in ("top_k", "repetition_penalty")}
        sampling = Sampling(seed=int(options.pop("seed")), **chosen)
        with warnings.catch_warnings(action="ignore"):
            stream = python_models(folder).open(job.get("text"), **options, sampling=sampling)
            for fragment in job.get("fragments", ()):
                stream.flush() if fragment is None else stream.add_text(fragment)
            stream.finish()
            chunks = list(stream)
        return {
            "said": [chunk.text for chunk in chunks if chunk.ends_segment and chunk.text],
            "codes": [code for chunk in chunks for code in chunk.codes.flat],
            "audio": np.concatenate([chunk.audio for chunk in chunks]),
            "finish": stream.finish_reason,
        }

    return speak


def check_equal(answer, expected):
    assert answer.get("status", OK) == OK, answer["message"]
    assert answer["said"].split("\x1e")[:-1] == expected["said"]
    assert answer["codes"].tolist() == expected["codes"]
    np.testing.assert_array_equal(answer["audio"], expected["audio"])
    assert FINISHES[answer["finish"]] == expected["finish"]


@pytest.fixture
def compare(in_python):
    """Each job alone, and then all of them at once. Gives what Python said."""

    def speak(folder, jobs, **common):
        jobs = [{"seed": str(seed), "raw": False} | job for seed, job in enumerate(jobs)]
        expected = [in_python(folder, job) for job in jobs]
        alone = probe("speak", jobs, bundle=folder, **common)
        (together,) = probe("interleave", [{"jobs": jobs}], bundle=folder, **common)
        for answers in alone, together["answers"]:
            for answer, wanted in zip(answers, expected, strict=True):
                check_equal(answer, wanted)
        return expected

    return speak


@pytest.mark.parametrize("name", [*ALL_FAMILIES, BASE])
def test_each_segment_is_pythons_alone_and_beside_others(bundles, compare, name):
    """There are more streams than rows. These models stop at random, or run into their budget."""
    live = {"fragments": [*in_threes(PAGE), None, "And on"], "at_once": True}
    jobs = [{"text": PAGE}, live, {"text": PAGE, "retry": True}, {"text": PAGE, "max_frames": 45}]
    expected = compare(bundles(name), jobs, max_batch=3)
    assert len(expected[0]["said"]) >= 4


def test_text_that_comes_only_when_it_is_needed_gives_the_same_speech(bundles, compare):
    """With two rows for five streams, those that wait are moved out and back."""
    live = {"fragments": in_threes(DEMO_PAGE)}
    jobs = [live, live | {"language": "en-US"}, live | {"layout": "whole"}, {"text": DEMO_PAGE}]
    jobs += [{"fragments": in_threes("Hello world."), "raw": True}]
    expected = compare(bundles("demo"), jobs, max_batch=2)
    assert {speech["finish"] for speech in expected} == {"stop"}


def test_a_row_that_is_moved_out_keeps_its_history(bundle, compare):
    """The penalty makes each code depend on all those before it."""
    job = {"fragments": in_threes("a b c d e f g h i j k l m n"), "raw": True, "max_frames": 30}
    compare(bundle, [job | {"top_k": 5, "repetition_penalty": 3}] * 2, max_batch=1)


def test_plain_text_a_fresh_voice_and_nothing_to_say(bundles, compare):
    jobs = [{"text": PAGE, "plain": True}, {"text": PAGE, "fresh_voice": True}, {"text": "* * *"}]
    plain, _, silent = compare(bundles("qwen3-tts-design"), jobs)
    assert (plain["said"][0], silent["said"]) == ("# Hello", [])


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("higgs-tiny", "[SPEAKER0] [music start] La (la)\n\nOn [music end]\n\n[SPEAKER1]\n\nNo"),
        ("fish-tiny", "<|speaker:1|>A.\n\nTwo.\n\n<|speaker:0|>B."),
        ("higgs-v3-tiny", "<|emotion:anger|>\n\nNo!\n\n<|style:whispering|>Yes.\n\nSo."),
    ],
)
def test_speakers_and_tags_carry_over_as_in_python(bundles, compare, name, text):
    (expected,) = compare(bundles(name, context=2048), [{"text": text}])
    assert len(expected["said"]) >= 3


def test_a_cut_segment_is_tried_again(bundles, compare):
    jobs = [{"text": "Hello there.", "seed": "1", "retry": retry} for retry in (False, True)]
    assert [speech["finish"] for speech in compare(bundles(BASE), jobs)] == ["budget", "stop"]


def test_what_cannot_be_said_is_refused_whole_or_live(bundles):
    job = {"bundle": bundles("demo"), "raw": False}
    whole, live = probe("speak", [{"text": "Hello xylophone"}, {"fragments": ["xylo"]}], **job)
    check_refused(whole, INPUT_ERROR, "cannot say 'xylophone'. It knows only: zero")
    check_refused(live, INPUT_ERROR, "cannot say 'xylo'")


def test_a_long_fragment_is_read_only_as_far_as_it_is_spoken(bundles):
    """Or a cancel would wait for all of it. The word at its end would fail the stream."""
    job = {"fragments": ["Hello world.\n\n" * 500 + "xylophone "], "cancel": True, "raw": False}
    (answer,) = probe("speak", [job], bundle=bundles("demo"))
    assert (answer["status"], answer["finish"], len(answer["codes"]) > 0) == (OK, 0, True)


def test_two_streams_chunks_interleave(bundles):
    job = {"text": "Hello world, this is a test.", "seed": "1"}
    (answer,) = probe("interleave", [{"jobs": [job, job]}], bundle=bundles("demo"))
    assert answer["order"].tolist()[:10] == [0, 1] * 5


def test_speed_changes_the_length_and_not_the_codes(bundles):
    job = {"bundle": bundles("demo"), "text": DEMO_PAGE, "seed": "1", "raw": False}
    usual, *others = probe("speak", [{}, {"speed": 0.5}, {"speed": 2}], **job)
    for speed, answer in zip((0.5, 2), others, strict=True):
        np.testing.assert_array_equal(answer["codes"], usual["codes"])
        assert len(answer["audio"]) == pytest.approx(len(usual["audio"]) / speed, rel=0.05)


def test_requests_share_their_steps_and_those_ahead_wait_for_the_listener(bundle):
    one = {"text": "Hi.", "seed": "1", "top_k": 5, "max_frames": 10}
    ahead = [one, one | {"ahead": True}]
    alone, three, waiting, patient = probe(
        "schedule",
        [{"groups": [group]} for group in ([one], [one] * 3, ahead)]
        + [{"groups": [ahead], "patient": True}],
        bundle=bundle,
    )
    # A prefill samples the first frame, and each of the others adds only its own prefill.
    assert [answer["calls"][0] for answer in (alone, three, waiting, patient)] == [10, 12, 10, 11]
    frame = len(alone["codes"]) // 10
    assert [len(each["codes"]) // frame for each in (three, waiting, patient)] == [27, 10, 19]


def test_a_prefix_is_prefilled_once(bundle):
    """Its instruction takes several pieces of prefill."""
    one = {"text": "Hi.", "seed": "1", "top_k": 5, "max_frames": 1, "instruct": "Go 1 by 1. " * 25}
    other = one | {"instruct": "Do 1 by 1. " + one["instruct"][11:]}
    (answer,) = probe("schedule", [{"groups": [[one], [other], [one]]}], bundle=bundle)
    first, second, again = answer["calls"]
    assert (first > 1, second, again) == (True, first, 1)
    codes = answer["codes"].reshape(3, -1)
    np.testing.assert_array_equal(codes[0], codes[2])


@pytest.mark.parametrize(
    ("name", "text"),
    [(BASE, None), *((name, " A\n clip. ") for name in (BASE, *ALL_FAMILIES[2:]))],
)
@pytest.mark.parametrize("other_rate", [0, 44100])
def test_a_voice_cloned_here_is_pythons(bundles, python_models, tmp_path, name, text, other_rate):
    tts = python_models(bundles(name))
    rate = other_rate or tts.manifest.cloning.sample_rate
    (clip := make_clip(rate // 4, rate)[0]).tofile(tmp_path / "clip")
    job = {"samples": tmp_path / "clip", "rate": rate, "text": text, "output": tmp_path / "声"}
    (answer,) = probe("clone", [job], bundle=bundles(name))
    assert answer["status"] == OK, answer["message"]
    ours, theirs = (
        unpack_voice(voice, name, tts.manifest.fingerprint)
        for voice in (tts.load_voice(tmp_path / "声"), tts.clone((clip, rate), text))
    )
    assert (ours.text, ours.codes.tolist()) == (theirs.text, theirs.codes.tolist())
    np.testing.assert_equal(ours.codec_state, theirs.codec_state)
    if name == BASE:  # the two builds of the resampler may round differently
        assert snr(theirs.speaker, ours.speaker) > (80 if other_rate else 300)


def test_a_model_that_cannot_clone_so_says_why(bundles, bundle, tmp_path):
    make_clip(4000, 16000)[0].tofile(tmp_path / "clip")
    job = {"samples": tmp_path / "clip", "rate": 16000, "output": tmp_path / "voice"}
    never, fish = probe("clone", [{"bundle": bundle}, {"bundle": bundles("fish-tiny")}], **job)
    check_refused(never, INPUT_ERROR, "cannot clone")
    check_refused(fish, INPUT_ERROR, "needs the transcript")


@pytest.mark.parametrize("build", [SANITIZED, THREADS], ids=["address", "thread"])
@pytest.mark.parametrize(("name", "kind", "rounds"), [("demo", "live", 2), (BASE, "whole", 1)])
def test_streams_in_disorder_under_the_sanitizers(bundles, build, name, kind, rounds):
    # The thread sanitizer cannot place its memory among addresses that are as random as today's.
    line = "setarch", "--addr-no-randomize", build / "tests" / "talkport-streams"
    whole, cut = map(int, execute(*line, bundles(name), kind, str(rounds)).split())
    assert min(whole, cut) > 0
