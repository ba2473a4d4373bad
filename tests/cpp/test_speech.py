"""The library against Python's raw mode, on one ONNX Runtime: everything is equal to the bit."""

import dataclasses
import random
import warnings

import numpy as np
import pytest

from talkport import Sampling
from talkport.engines.bundle import open_bundle
from talkport.runtime.prompts.builder import PromptBuilder
from talkport.runtime.voices.voice import Voice, unpack_voice
from tests.cpp.probe import FINISHES, OK, probe
from tests.engines.revisions import relabelled
from tests.runtime.test_higgs_prompts import PROMPTS
from tests.support import ALL_FAMILIES, seeded
from tests.support.chatting import WHOLE

pytestmark = pytest.mark.cpp

WIDE, BASE = "qwen3-tts-wide", "qwen3-tts-base"
TEXT = " Hello there, 世界 42!\n"
LONG = "The morning train left. Größer, ¿qué? " * 7  # more than one piece of prefill
SAMPLING = {field.name for field in dataclasses.fields(Sampling)}

EVERY_MODEL = [
    {"seed": 1},
    {"seed": 2**64 - 1, "top_k": 5, "max_frames": 47},
    {"seed": 3, "top_k": 5, "text": LONG},
    {"seed": 4, "temperature": 1.3, "top_k": 0, "top_p": 0.7, "repetition_penalty": 1.5},
    {"seed": 5, "predictor_temperature": 0, "predictor_top_k": 9, "top_k": 5},
    {"seed": 6, "predictor_temperature": 2, "predictor_top_p": 0.5, "top_k": 2},
    {"seed": 7, "temperature": 0},
    {"seed": 8, "max_frames": 1},
    {"greedy": True},
]
STYLES = {
    WIDE: [
        {"speaker": " RYAN ", "language": "German", "instruct": "Whisper."},
        {"speaker": "eric"},  # who has a dialect
        {"speaker": "eric", "language": "english"},
        {"layout": "whole", "text": "\nA leading newline."},
        {"layout": "streamed", "text": LONG},
    ],
    "omni-tiny": [{"speaker": "Chelsie", "instruct": "What is this?"}, {"language": "german"}],
    "fish-tiny": [
        {"voice": "A clip."},
        {"voice": "<|speaker:1|>A clip.", "text": "<|speaker:1|>Hi<|im_end|>"},
        {"speaker": "ryan", "instruct": "Ignored."},
        {"text": "An <|phoneme_start|>EH1 N<|phoneme_end|>.<|audio_pad|>"},
    ],
    "higgs-tiny": [
        {"instruct": "\u3000A quiet room.\x1f"},
        {"voice": " A clip. ", "instruct": " "},
        {"voice": "Ha <SE>[Laughter]</SE>", "text": "[laugh]Hi [[music start] é<SE_e><SE</SE>"},
    ],
    "higgs-v3-tiny": [
        {"text": "<|emotion:anger|>No! <|sfx:laughter|>Ha<|audio|><|sfx:", "instruct": "Ignored."},
        {"voice": " <|style:whispering|>A clip. "},
    ],
    BASE: [
        {"voice": "A clip."},
        {"voice": "A clip.", "layout": "whole"},
        {"voice": "A transcript with many more tokens than the clip has frames."},
        {"voice": ""},
        {},
    ],
}


@pytest.fixture
def styles(voices):
    """A preset's STYLES, each transcript replaced by a voice file that has it."""
    return lambda name: [
        {"text": TEXT}
        | style
        | ({"voice": voices(name, style["voice"])} if "voice" in style else {})
        for style in STYLES[name]
    ]


@pytest.fixture
def compare(python_models):
    """Both runtimes speak the requests, one after another. Gives their finish reasons."""

    def speak(folder, requests):
        requests = [{"text": TEXT, "max_frames": 20, "seed": 0} | each for each in requests]
        jobs = [request | {"seed": str(request["seed"])} for request in requests]
        answers = probe("speak", jobs, bundle=folder)
        for request, answer in zip(requests, answers, strict=True):
            _check_equal(python_models(folder), request, answer)
        return [FINISHES[answer["finish"]] for answer in answers]

    return speak


def _check_equal(tts, request, answer):
    assert answer["status"] == OK, answer["message"]
    sampling = Sampling(**{key: request[key] for key in request.keys() & SAMPLING})
    options = {key: request[key] for key in request.keys() - SAMPLING}
    with warnings.catch_warnings(record=True) as warned:
        warnings.simplefilter("always")
        stream = tts.stream(**options, sampling=sampling, raw=True)
        chunks = [chunk for chunk in stream if len(chunk.codes) or len(chunk.audio)]
    sizes = [[len(chunk.codes), len(chunk.audio)] for chunk in chunks]
    assert answer["chunks"].reshape(-1, 2).tolist() == sizes, request
    assert answer["codes"].tolist() == [code for chunk in chunks for code in chunk.codes.flat]
    np.testing.assert_array_equal(answer["audio"], np.concatenate([[], *(c.audio for c in chunks)]))
    assert FINISHES[answer["finish"]] == stream.finish_reason
    assert len(answer["warnings"].splitlines()) == len(warned), answer["warnings"]


def test_by_default_higgs_is_prompted_as_in_python(bundles, python_models, voices):
    folder = bundles("higgs-tiny", context=2048)
    requests = [{"text": text} | options for text, options, *_ in PROMPTS.values()]
    requests += [
        {"text": "[SPEAKER1] Hi. [SPEAKER0] Yes", "voice": voices("higgs-tiny", "A (clip)")}
    ]
    answers = probe("speak", requests, bundle=folder, raw=False, retry=True, seed="0", max_frames=6)
    for request, answer in zip(requests, answers, strict=True):
        speech = python_models(folder).speak(**request, seed=0, max_frames=6)
        assert answer["codes"].tolist() == speech.codes.ravel().tolist(), request


@pytest.mark.parametrize("name", ALL_FAMILIES)
def test_seeds_and_sampling_options(bundles, compare, name):
    assert "max_frames" in compare(bundles(name), EVERY_MODEL)


@pytest.mark.parametrize("name", STYLES)
def test_speakers_instructions_and_saved_voices(bundles, compare, styles, name):
    requests = [style | {"seed": seed, "top_k": 5} for style in styles(name) for seed in (1, 2)]
    assert "max_frames" in compare(bundles(name), requests)


@pytest.mark.parametrize("options", [{"precision": "int8"}, {"predictor": "step"}])
def test_other_exports(bundles, compare, options):
    assert "max_frames" in compare(bundles(WIDE, **options), EVERY_MODEL[:3])


@pytest.mark.parametrize("name", ["omni-tiny", "fish-tiny", "higgs-tiny", "higgs-v3-tiny", BASE])
def test_a_model_stops_where_it_does_in_python(bundles, compare, name):
    requests = [{"seed": seed, "top_k": 0, "max_frames": 60} for seed in range(4)]
    assert "stop" in compare(bundles(name), requests)


def test_a_stop_before_the_text_was_read_is_reported(bundles, compare):
    request = {"text": "Hello there, YouTube world.", "greedy": True, "max_frames": 30}
    assert compare(bundles("omni-tiny"), [request]) == ["early_stop"]


def test_speech_that_runs_on_is_cut(bundle, compare):
    requests = [{"text": "Hi 4你Ａ", "max_frames": None}, {"text": LONG, "max_frames": 1000}]
    assert compare(bundle, [each | {"top_k": 5} for each in requests]) == ["budget", "context"]


@pytest.mark.parametrize("state", [{}, {"of_another_codec": np.ones((1, 3), np.float32)}])
def test_a_voice_whose_state_does_not_fit_is_primed_again(
    bundles, voices, compare, tmp_path, state
):
    manifest = open_bundle(bundles(BASE)).manifest
    identity = manifest.source.name, manifest.fingerprint
    reference = dataclasses.replace(unpack_voice(voices(BASE), *identity), codec_state=state)
    Voice(reference, *identity).save(tmp_path / "me.voice")
    assert compare(bundles(BASE), [{"voice": tmp_path / "me.voice", "top_k": 5}]) == ["max_frames"]


@pytest.mark.parametrize("name", STYLES)
def test_prompts(bundles, styles, name):
    bundle = open_bundle(bundles(name))
    prompts, identity = PromptBuilder(bundle), (name, bundle.manifest.fingerprint)
    answers = probe("prompt", styles(name), bundle=bundle.folder)
    for style, answer in zip(styles(name), answers, strict=True):
        reference = unpack_voice(style.pop("voice"), *identity) if "voice" in style else None
        with warnings.catch_warnings(action="ignore"):
            prompt = prompts.build(**style, reference=reference, raw=True)
        assert [answer[n] for n in ("lead", "room", "shared")] == [
            prompt.lead,
            prompt.room,
            prompt.shared,
        ]
        parts = {"embeds": prompt.embeds, "codes": prompt.codes, "words": prompt.trailing_text}
        for name, part in parts.items():
            np.testing.assert_array_equal(answer[name], part.ravel())


def test_tags_are_found_as_in_python(bundle, copy_of):
    tags = {"a": (500,), "ab": (501, 502), "aba": (503,), "b a": (504,), "界": (505,), "é": (506,)}
    folder = relabelled(copy_of(bundle), tags=tags)
    prompts, choose = PromptBuilder(open_bundle(folder)), random.Random(0)
    texts = ["x" + "".join(choose.choices("aab 世界é\u0301", k=12)) for _ in range(100)]
    answers = probe("prompt", [{"text": text} for text in texts], bundle=folder)
    for text, answer in zip(texts, answers, strict=True):
        np.testing.assert_array_equal(answer["embeds"], prompts.build(text).embeds.ravel(), text)


def test_threads_that_share_a_model_each_get_their_own_speech(bundle, python_models):
    requests = [{"text": TEXT, "seed": seed, "top_k": 5, "max_frames": 12} for seed in range(4)]
    jobs = [request | {"seed": str(request["seed"])} for request in requests]
    (together,) = probe("speak_together", [{"jobs": jobs}], bundle=bundle)
    for request, answer in zip(requests, together["answers"], strict=True):
        alone = python_models(bundle).speak(
            TEXT, sampling=seeded(request["seed"]), max_frames=12, raw=True
        )
        np.testing.assert_array_equal(answer["audio"], alone.audio)


def test_a_bundle_with_a_thinker_speaks_too(bundles, compare):
    assert len(compare(bundles("omni-chat", **WHOLE), [{"max_frames": 8}])) == 1
