"""Qwen3-Omni's talker, fed from a thinker that runs elsewhere."""

import json
import queue
import shutil
import threading
from unittest import mock

import msgspec
import numpy as np
import pytest
import torch

import talkport
from talkport import InputError, TalkportWarning
from talkport.engines.bundle import open_bundle, write_manifest
from talkport.exporter.families import read_model
from talkport.runtime.chat.reply import ReplyPrompt
from talkport.runtime.prompts.bridge import Bridge
from tests.reference.recording import RECORDED, load_recording
from tests.support import GREEDY, snr

CASE = load_recording(RECORDED / "omni-tiny.npz")[1]["conversation"]
CONVERSATION, REPLY = CASE["conversation"].tolist(), CASE["reply"].tolist()


@pytest.fixture(scope="module")
def ids(bundles):
    return open_bundle(bundles("omni-tiny")).manifest.prompt


@pytest.fixture
def tts(bundles):
    with talkport.load(bundles("omni-tiny")) as loaded:
        yield loaded


@pytest.fixture
def answer(tts):
    fixed = {"conversation": CONVERSATION, "reply": REPLY, "speaker": "Chelsie"}
    fixed |= {"hidden_states": CASE["hidden_states"], "sampling": GREEDY}
    return lambda **options: tts.stream_reply(**fixed | options)


def assert_is_upstreams(chunks):
    np.testing.assert_array_equal(np.concatenate([c.codes for c in chunks]), CASE["codes"])
    assert snr(CASE["audio"], np.concatenate([c.audio for c in chunks])) >= 60


def test_a_reply_to_an_audio_turn_equals_upstreams(answer):
    stream = answer()
    assert_is_upstreams(list(stream))
    assert (stream.finish_reason, CASE["stopped"]) == ("stop", True)


def test_later_replies_read_no_file(answer):
    answer().close()
    with mock.patch("numpy.load", side_effect=AssertionError("read again")):
        assert_is_upstreams(list(answer()))


def test_tensors_with_a_batch_axis_do_too_and_the_turns_end_is_not_spoken(answer, ids):
    pieces = [torch.tensor([REPLY[:3]]), *map(torch.tensor, REPLY[3:]), [ids["turn_end"], 5, 6]]
    states = torch.from_numpy(CASE["hidden_states"])[None].requires_grad_()
    stream = answer(conversation=torch.tensor([CONVERSATION]), reply=pieces, hidden_states=states)
    assert_is_upstreams(list(stream))


def test_each_token_is_spoken_before_the_next_has_arrived(answer):
    tokens, chunks = queue.Queue(), []
    stream = answer(reply=iter(tokens.get, None))
    for token in REPLY:
        tokens.put(token)
        chunks.append(next(stream))
    tokens.put(None)
    assert [len(chunk.codes) for chunk in chunks] == [1] * len(REPLY)
    assert_is_upstreams([*chunks, *stream])


def test_a_reply_that_runs_dry_is_ended_after_the_timeout(answer):
    tokens = queue.Queue()
    for token in REPLY:
        tokens.put(token)
    stream = answer(reply=iter(tokens.get, None), text_timeout=0.1)
    with pytest.warns(TalkportWarning, match="no more text came in time"):
        assert_is_upstreams(list(stream))
    assert stream.finish_reason == "timeout"


def test_a_stop_before_the_reply_was_read_is_flagged(answer, ids):
    # Each step's input is the same as for REPLY alone, so it stops where upstream did.
    reply = [*REPLY, ids["text_end"], *[ids["text_pad"]] * (len(CASE["codes"]) + 5)]
    with pytest.warns(TalkportWarning, match="stopped before it had read all of its text"):
        list(stream := answer(reply=reply))
    assert stream.finish_reason == "early_stop"


def test_reasoning_and_calls_are_not_spoken(bundles, copy_of):
    manifest = open_bundle(folder := copy_of(bundles("omni-tiny"))).manifest
    think, done, call, called = sorted({*range(99)} - {*REPLY})[:4]
    prompt = manifest.prompt | {"unspoken": [[think, done], [call, called]]}
    write_manifest(folder, msgspec.structs.replace(manifest, prompt=prompt))
    with talkport.load(folder) as tts:
        gap = tts._model.prompts.encode("\n\n")
        reply = [think, *REPLY, call, done, *gap, *REPLY, call, *REPLY, called]
        options = {"hidden_states": CASE["hidden_states"], "speaker": "chelsie", "sampling": GREEDY}
        assert_is_upstreams(list(tts.stream_reply(CONVERSATION, reply, **options)))


def test_the_tokens_around_reasoning_are_exported(checkpoints):
    config = json.loads((checkpoints("omni-chat") / "tokenizer_config.json").read_text())
    ids = {token["content"]: int(i) for i, token in config["added_tokens_decoder"].items()}
    _, model = read_model(str(checkpoints("omni-chat")), None)
    assert (ids["<think>"], ids["</think>"]) in model.prompt["unspoken"]


def test_another_precision_in_its_place_still_gives_the_bridge(bundles, copy_of):
    with talkport.load(folder := copy_of(bundles("omni-tiny"))) as tts:
        shutil.rmtree(folder)
        shutil.copytree(bundles("omni-tiny", "int8"), folder)
        options = {"hidden_states": CASE["hidden_states"], "speaker": "chelsie", "sampling": GREEDY}
        assert_is_upstreams(list(tts.stream_reply(CONVERSATION, REPLY, **options)))


def test_a_bundle_that_was_replaced_gives_no_bridge(bundles, copy_of, bundle):
    with talkport.load(folder := copy_of(bundles("omni-tiny"))) as tts:
        shutil.copyfile(bundle / "manifest.json", folder / "manifest.json")
        with pytest.raises(talkport.BundleError, match="was replaced"):
            tts.stream_reply(CONVERSATION, REPLY, hidden_states=CASE["hidden_states"])


@pytest.mark.parametrize("given", [0, 2])
def test_a_stream_that_waits_for_tokens_can_be_closed(answer, given):
    tokens = queue.Queue()
    for token in REPLY[:given]:
        tokens.put(token)
    stream = answer(reply=iter(tokens.get, None))
    threading.Timer(0.5, stream.close).start()
    assert sum(len(chunk.codes) for chunk in stream) == given
    assert stream.finish_reason == "cancelled"


def test_closing_the_model_wakes_a_reply_that_waits_for_its_first_token(tts, answer):
    def thinking():
        tts.close()
        yield queue.Queue().get()

    with pytest.raises(talkport.EngineError, match="closed"):
        list(answer(reply=thinking(), text_timeout=20))


def test_the_thinkers_own_error_reaches_the_caller_and_frees_the_row(answer):
    for _ in range(5):
        with pytest.raises(ZeroDivisionError):
            list(answer(reply=(REPLY[0] // i for i in (1, 1, 0))))


@pytest.mark.parametrize("kind", ["image", "video"])
def test_the_states_of_images_and_videos_are_taken_as_those_of_audio(answer, ids, kind):
    chunks = answer(conversation=[ids[kind] if t == ids["audio"] else t for t in CONVERSATION])
    np.testing.assert_array_equal(np.concatenate([chunk.codes for chunk in chunks]), CASE["codes"])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"hidden_states": None}, r"needs hidden_states \[67, 48\].* after 1 layers.* got none"),
        ({"hidden_states": CASE["hidden_states"][1:]}, r"got \[66, 48\]"),
        ({"conversation": CONVERSATION + REPLY}, "must end with the opening"),
        ({"conversation": []}, "must end with the opening"),
        ({"conversation": "Hello"}, "must be the token ids of one sequence"),
        ({"conversation": [CONVERSATION] * 2}, "must be the token ids of one sequence"),
        ({"reply": "Hello"}, "must be token ids, not str"),
        ({"reply": [5, 512]}, "id 512, but this model's ids end at 511"),
        ({"reply": []}, "empty"),
        ({"speaker": "ryan"}, "Choose from: aiden, chelsie, ethan"),
        ({"text_timeout": 0}, "text_timeout is 0"),
    ],
)
def test_bad_input_is_named(answer, options, message):
    with pytest.raises(InputError, match=message):
        list(answer(**options))


def test_a_later_turns_media_leave_the_prompt_of_earlier_turns_as_it_was(tts):
    model, project = tts._model, Bridge.project
    states = np.concatenate([CASE["hidden_states"][:-3], CASE["hidden_states"]])

    def rounding_by_shape(bridge, given):  # as BLAS does on some CPUs
        return project(bridge, given) + 1e-6 * len(given)

    def embeds(conversation):
        prompt = ReplyPrompt(model.prompts, model.bridge, conversation, None)
        return prompt.with_callers_states(states[: len(conversation)]).embeds[: len(prompt.heard)]

    with mock.patch.object(Bridge, "project", rounding_by_shape):
        one_turn, two_turns = embeds(CONVERSATION), embeds(CONVERSATION[:-3] + CONVERSATION)
    np.testing.assert_array_equal(two_turns[: len(one_turn)], one_turn)


def test_other_families_have_no_thinker(bundle):
    with talkport.load(bundle) as tts, pytest.raises(InputError, match="no thinker"):
        tts.stream_reply(CONVERSATION, REPLY)
