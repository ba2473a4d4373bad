"""What a chat does besides computing the right reply: streaming, sharing, ending and refusing."""

import gc
import io
import shutil
import subprocess
import sys
from unittest import mock

import numpy as np
import pytest
from PIL import Image

import talkport
from talkport import BundleError, BusyError, EngineError, InputError, Sampling, TalkportWarning
from talkport.engines.ort.cpu import CpuEngine
from talkport.exporter.export import export
from talkport.exporter.options import ExportOptions
from talkport.runtime.chat import prompter
from talkport.runtime.chat.thinker import ThinkerRunner
from talkport.runtime.generation.prefixes import PrefixStore
from tests.reference.chats import CONTEXT
from tests.support import GREEDY, corrupt_weight, wait_until
from tests.support.chatting import WHOLE, assert_equals_upstream, turns_of
from tests.support.media import image_file
from tests.support.traces import reusing_traces

pytestmark = pytest.mark.filterwarnings("ignore:The speech was cut")
ENDLESS = next(turns_of("long-audio"))[0]  # its reply repeats one token, and never stops


@pytest.fixture
def model(bundles):
    with talkport.load(bundles("omni-chat", **WHOLE)) as loaded:
        yield loaded


@pytest.fixture
def writer(bundles):
    with talkport.load(bundles("omni-text", context=CONTEXT)) as loaded:
        yield loaded


def assert_idle(model):
    workers = [part.worker for part in model._parts]
    wait_until(lambda: not any(w.status().rows_held or w.status().queued for w in workers))


def test_chunks_join_to_the_reply_and_split_no_character(model):
    messages, options, _ = next(turns_of("video"))
    chunks = list(chat := model.chat(messages, **options))
    reply = chat.result()
    assert "\u067d" in reply.text  # which two tokens spell
    assert "".join(chunk.text for chunk in chunks) == reply.text
    np.testing.assert_array_equal(np.concatenate([c.audio for c in chunks]), reply.speech.audio)
    assert all(bool(chunk.text) != bool(len(chunk.audio)) for chunk in chunks)


def test_speech_starts_while_the_thinker_has_written_only_a_few_tokens(model):
    step = ThinkerRunner.step

    def stalling(runner, rows):
        if len(runner._requests[rows[0]].tokens) < 4:
            step(runner, rows)

    with mock.patch.object(ThinkerRunner, "step", stalling), model.chat(ENDLESS) as chat:
        assert next(chunk for chunk in chat if len(chunk.audio))
    assert len(chat.result().tokens) <= 4
    assert chat.result().finish_reason == "cancelled"


def test_earlier_turns_are_not_computed_again(model):
    calls, bind = [], CpuEngine.bind

    def noting(engine, graphs, rows, length):
        calls.append((graphs[0], length))
        return bind(engine, graphs, rows, length)

    earlier = 0
    for messages, options, case in turns_of("three-turns"):
        calls.clear()
        with (
            mock.patch.object(CpuEngine, "bind", noting),
            mock.patch.object(
                CpuEngine, "encode", autospec=True, side_effect=CpuEngine.encode
            ) as encode,
        ):
            assert_equals_upstream(reply := model.chat(messages, **options).result(), case)
        assert earlier <= reply.cached_tokens < reply.prompt_tokens
        prefills = {g: n for g, n in calls if n > 1}
        assert prefills["thinker_000"] == reply.prompt_tokens - reply.cached_tokens
        new = case["prompt"][earlier:].tolist()
        users_turn = len(new) - 3 - max(i for i, t in enumerate(new[:-3]) if t == case["prompt"][0])
        assert prefills["talker"] == users_turn + 9  # and the reply's opening
        assert encode.call_count == sum(part["type"] != "text" for part in messages[-1]["content"])
        earlier = reply.prompt_tokens


def test_a_turn_with_other_media_is_not_shared(model):
    *_, (messages, options, case) = turns_of("three-turns")
    picture, *rest = messages[0]["content"]
    other = picture | {
        "image": image_file(np.asarray(Image.open(io.BytesIO(picture["image"])))[::-1])
    }
    model.chat([{"role": "user", "content": [other, *rest]}, *messages[1:]], **options).result()
    assert_equals_upstream(reply := model.chat(messages, **options).result(), case)
    assert reply.cached_tokens == 0


def test_conversations_past_the_room_for_them_are_computed_again_and_still_right(model):
    _, (messages, options, case), _ = turns_of("three-turns")
    for _ in range(2):
        assert_equals_upstream(reply := model.chat(messages, **options).result(), case)
    assert reply.cached_tokens > 0
    for digit in "123":
        model.chat(digit * 900, speech=False, max_tokens=1).result()
    assert_equals_upstream(reply := model.chat(messages, **options).result(), case)
    assert reply.cached_tokens == 0


@pytest.mark.parametrize("roles", ["user", "system user", "user assistant user"])
def test_the_reused_tokens_do_not_tell_how_near_a_guess_is(writer, roles):
    def cached(pin):
        messages = [{"role": role, "content": "Hi"} for role in roles.split()]
        messages[-2:][0]["content"] = f"My PIN is {pin}."
        return writer.chat(messages, max_tokens=2).result().cached_tokens

    cached(4821)
    near = [cached(guess) for guess in (9999, 4000, 4800, 4820, 48210)]
    assert near == [near[0]] * 5
    assert (cached(4821) > near[0]) == (roles != "user")


def test_nothing_is_shared_across_cache_keys(model):
    (messages, options, _), (later, _, case), _ = turns_of("three-turns")
    model.chat(messages, prompt_cache_key="mine", **options).result()
    for key, shares in ("yours", False), ("mine", True):
        with (
            mock.patch.object(
                PrefixStore, "load", autospec=True, side_effect=PrefixStore.load
            ) as load,
            mock.patch.object(prompter, "as_shown", side_effect=prompter.as_shown) as decode,
        ):
            assert_equals_upstream(
                model.chat(later, prompt_cache_key=key, **options).result(), case
            )
        assert (load.call_count, decode.called) == (2 * shares, not shares)  # thinker and talker


@pytest.mark.parametrize("roles", ["system", "user assistant developer", "user assistant"])
def test_a_reply_need_not_follow_the_user(model, roles):
    messages = [{"role": role, "content": "Greet the caller."} for role in roles.split()]
    reply = model.chat(messages, sampling=GREEDY, max_tokens=3, max_frames=3).result()
    assert reply.tokens
    assert reply.speech.audio.any()


@pytest.mark.parametrize("how", ["close", "drop"])
def test_cancelling_frees_the_rows_of_both_models(model, how):
    for _ in range(6):  # more than there are rows
        chat = model.chat(ENDLESS)
        request = chat._request
        next(chunk for chunk in chat if len(chunk.audio))
        if how == "close":
            chat.close()
            assert list(chat) == []
        del chat
        gc.collect()
        assert request.outcome == "cancelled"
    assert_idle(model)


def test_closing_a_chat_that_has_ended_keeps_its_reply(writer):
    with writer.chat("Hello", max_tokens=5) as chat:
        wait_until(lambda: chat._request.finished)
    assert (len(chat.result().tokens), chat.result().finish_reason) == (5, "max_tokens")


def test_closing_the_model_fails_an_open_chat(model):
    chat = model.chat(ENDLESS)
    next(chunk for chunk in chat if len(chunk.audio))
    model.close()
    with pytest.raises(EngineError, match="closed"):
        list(chat)


def test_a_full_queue_refuses_at_once(bundles):
    with talkport.load(bundles("omni-text", context=CONTEXT), max_queue=0) as writer:
        with writer._thinker.worker.turns:
            chats = [writer.chat("Hello", max_tokens=2) for _ in range(4)]
            with pytest.raises(BusyError):
                writer.chat("Hello")
        assert len({chat.result().tokens for chat in chats}) == 1


def test_a_reply_ends_where_the_context_does(writer):
    reply = writer.chat("x" * (CONTEXT - 20)).result()
    assert (reply.finish_reason, reply.speech) == ("context", None)
    assert reply.prompt_tokens + len(reply.tokens) == CONTEXT


def test_the_text_is_greedy_until_a_filter_is_given(writer):
    def tokens(**sampling):
        return writer.chat("Hello", sampling=Sampling(**sampling), max_tokens=20).result().tokens

    assert tokens(seed=1) == tokens(seed=2) == tokens(greedy=True) == tokens(top_k=1)
    assert tokens(seed=1, top_p=0.9) == tokens(seed=1, top_p=0.9) != tokens(seed=2, top_p=0.9)
    with pytest.warns(TalkportWarning, match="no use for repetition_penalty"):
        tokens(repetition_penalty=2)


def test_a_checkpoint_without_a_talker_only_writes(writer):
    assert (writer.speakers, writer.languages) == ((), ())
    for attempt in lambda: writer.speak("Hi."), lambda: writer.chat("Hi.", speech=True):
        with pytest.raises(InputError, match="only writes text"):
            attempt()


def test_a_bundle_without_a_thinker_says_how_to_get_one(bundles):
    with talkport.load(bundles("omni-tiny")) as tts, pytest.raises(InputError, match="--thinker"):
        tts.chat("Hi.")


def test_the_whole_model_speaks_a_text_as_its_speech_alone_does(model, bundles):
    options = {"sampling": Sampling(seed=1), "max_frames": 12}
    with talkport.load(bundles("omni-chat", context=CONTEXT)) as alone:
        expected = alone.speak("Hello there.", **options).codes
    np.testing.assert_array_equal(model.speak("Hello there.", **options).codes, expected)


def test_a_nan_fails_its_chat_and_is_not_kept(bundles, copy_of):
    folder = copy_of(bundles("omni-chat", **WHOLE))
    corrupt_weight(folder / "thinker", "vision", "embedding")
    with talkport.load(folder) as model:
        for _ in range(2):
            with pytest.raises(EngineError, match="thinker produced NaN"):
                model.chat(next(turns_of("two-images"))[0]).result()
        messages, options, case = next(turns_of("short-audio"))
        assert_equals_upstream(model.chat(messages, **options).result(), case)


def test_a_bundle_is_damaged_without_its_own_thinker(bundles, copy_of):
    folder = copy_of(bundles("omni-chat", **WHOLE))
    shutil.rmtree(folder / "thinker")
    with pytest.raises(BundleError, match="folder thinker is missing"):
        talkport.load(folder)
    shutil.copytree(bundles("omni-tiny"), folder / "thinker")
    with pytest.raises(BundleError, match="from another model"):
        talkport.load(folder)


def test_exporting_the_speech_alone_over_it_leaves_no_thinker(bundles, checkpoints, copy_of):
    folder = copy_of(bundles("omni-chat", **WHOLE))
    with reusing_traces():
        export(
            str(checkpoints("omni-chat")), folder, ExportOptions(precision="fp32", context=CONTEXT)
        )
    assert not (folder / "thinker").exists()


def test_chatting_imports_no_export_library(bundles):
    script = (
        "import sys, talkport; talkport.load(sys.argv[1]).chat('Hi', max_tokens=2).result();"
        "print({'torch', 'transformers', 'onnx', 'talkport.exporter.export'} & set(sys.modules))"
    )
    line = [sys.executable, "-c", script, bundles("omni-chat", **WHOLE)]
    assert subprocess.check_output(line).strip() == b"set()"


@pytest.mark.filterwarnings("ignore:The speech was cut")
@pytest.mark.parametrize("given", [7, None])
def test_a_reply_has_the_seed_that_gives_it_again(model, given):
    def reply(seed):
        sampling = talkport.Sampling(seed=seed, temperature=1)
        return model.chat("Hi.", sampling=sampling, max_tokens=6, max_frames=4).result()

    first = reply(given)
    again = reply(first.speech.seed)
    assert first.speech.seed == (given or again.speech.seed) != 0
    assert (again.text, again.speech.pcm) == (first.text, first.speech.pcm)
    assert first.speech.text == first.text
