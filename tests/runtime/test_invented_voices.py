"""A model that has been given no voice goes on from its own first speech."""

from unittest import mock

import numpy as np
import pytest

import talkport
from talkport.runtime.prompts.builder import PromptBuilder
from tests.support import snr
from tests.support.rig import Rig

pytestmark = pytest.mark.filterwarnings("ignore:.*(was cut|stopped before)")  # random weights

TEXT, OPTIONS = (
    "Hello.\n\nGood day.",
    {"instruct": "A deep voice.", "sampling": talkport.Sampling(seed=2, top_k=0)},
)


@pytest.fixture(scope="module")
def tts(bundles):
    with talkport.load(bundles("qwen3-tts-design")) as loaded:
        yield loaded


@pytest.fixture
def references():
    """The reference of each prompt."""
    with mock.patch.object(
        PromptBuilder, "embed_inputs", autospec=True, side_effect=PromptBuilder.embed_inputs
    ) as spy:
        yield lambda: [call.args[1].reference for call in spy.call_args_list if call.args[1].text]


def test_the_codec_goes_on_from_the_reference_as_one_pass_over_both_would(tts, bundles):
    """Upstream decodes a reference's codes and the new ones together, and then cuts."""
    first, second = tts.open(TEXT, retry=True, **OPTIONS)
    both = Rig(bundles("qwen3-tts-design")).decode(np.concatenate([first.codes, second.codes]), 8)
    count = len(second.codes) * tts.manifest.audio.frame_samples - 1  # its onset may be trimmed
    assert snr(both[-count:], second.audio[-count:]) > 80


def test_with_fresh_voice_no_segment_has_a_reference(tts, references):
    tts.speak(TEXT, **OPTIONS)
    assert [reference and reference.text for reference in references()][-1] == "Hello."
    before = len(references())
    list(tts.open(TEXT, fresh_voice=True, fixed_voice=True, **OPTIONS))
    assert references()[before:] == [None, None]


@pytest.mark.parametrize("preset", ["qwen3-tts-design", "higgs-tiny"])
def test_a_fixed_voice_goes_on_from_a_sentence_in_the_requests_language(
    bundles, preset, references
):
    def sentence(language):
        list(tts.open("Hallo.", fixed_voice=True, language=language, max_frames=1))
        return references()[-1].text

    with talkport.load(bundles(preset)) as tts:
        found = [sentence(language) for language in (None, "de", "chinese", "German", "english")]
    assert [text[:7] for text in found] == [
        "The mor",
        "Der Mor",
        "早上的火车很早",
        "Der Mor",
        "The mor",
    ]
