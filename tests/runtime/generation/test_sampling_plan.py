"""From a `Sampling` to the codes that a whole bundle samples."""

import numpy as np
import pytest
from scipy import stats

import talkport
from talkport import InputError, Sampling, TalkportWarning
from talkport.runtime.generation.sampling import splitmix64, uniforms
from tests.support import GREEDY
from tests.support.rig import Rig
from tests.support.theory import probabilities


def test_the_generator_is_splitmix64():
    # The first outputs of Vigna's reference implementation for the seed 1234567.
    expected = [6457827717110365317, 3203168211198807973, 9817491932198370423]
    assert splitmix64(1234567, np.arange(3, dtype=np.uint64)).tolist() == expected


def test_a_uniform_depends_on_its_seed_frame_and_draw_alone():
    np.testing.assert_array_equal(uniforms(5, 100, 16)[:7, :4], uniforms(5, 7, 4))
    assert not np.intersect1d(uniforms(5, 8, 16), uniforms(6, 8, 16)).size
    assert stats.kstest(uniforms(2**64 - 1, 2000, 16).ravel(), "uniform").pvalue > 1e-3


@pytest.mark.parametrize("form", ["frame", "step"])
def test_the_talker_and_the_predictor_each_follow_their_own_settings(bundles, form):
    """Over many seeds, code 0 and (given code 0) code 1 have the distributions of their logits."""
    rig = Rig(bundles("qwen3-tts-wide", predictor=form))
    talker = {"temperature": 2.0, "top_k": 6, "top_p": 1.0}
    predictor = {"temperature": 3.0, "top_k": 20, "top_p": 0.6}
    options = talker | {f"predictor_{name}": value for name, value in predictor.items()}
    frames = np.concatenate(
        [rig.solo(rig.request("Hi", Sampling(seed=i, **options), 1), 1) for i in range(1200)]
    )
    commonest = frames[frames[:, 0] == np.bincount(frames[:, 0]).argmax()]
    talker_logits, predictor_logits = rig.forced_logits(commonest[:1], text="Hi")
    for codes, expected in [
        (frames[:, 0], probabilities(talker_logits[0, 0, :64], **talker)),
        (commonest[:, 1], probabilities(predictor_logits[0, 0], **predictor)),
    ]:
        counts, kept = np.bincount(codes, minlength=64), expected > 0
        assert kept.sum() > 3
        assert not counts[~kept].any()
        assert stats.chisquare(counts[kept], expected[kept] * len(codes)).pvalue > 1e-3


@pytest.mark.parametrize(
    "options",
    [
        {"seed": -1},
        {"seed": 2**64},
        {"seed": 1.5},
        {"temperature": -1},
        {"temperature": float("nan")},
        {"temperature": "hot"},
        {"top_k": -1},
        {"top_p": 0},
        {"predictor_top_p": 1.1},
        {"repetition_penalty": 0},
    ],
)
def test_a_bad_setting_is_named(options):
    with pytest.raises(InputError, match=f"^{next(iter(options))} is .*, but it must be"):
        Sampling(**options)


def test_surprising_settings_warn_and_impossible_ones_fail(bundle):
    def codes(sampling):
        return tts.speak("Hello.", sampling=sampling, max_frames=6).codes

    with talkport.load(bundle) as tts:
        with pytest.warns(TalkportWarning, match="set a seed"):
            cold = codes(Sampling(temperature=0, predictor_temperature=0))
        with pytest.warns(TalkportWarning, match="no use for top_k"):
            overruled = codes(Sampling(greedy=True, top_k=9))
        np.testing.assert_array_equal([cold, overruled], [codes(GREEDY)] * 2)
        with pytest.raises(InputError, match=r"predictor_top_k is 5000.* at most 3840"):
            codes(Sampling(predictor_top_k=5000))
