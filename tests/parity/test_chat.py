"""The whole of Qwen3-Omni against transformers, from media files to speech."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import talkport
from talkport.engines.bundle import open_parts
from talkport.engines.targets import open_engine
from talkport.runtime.chat.messages import read_file, read_messages
from talkport.runtime.chat.prompter import Prompter
from talkport.runtime.chat.request import TextRequest
from talkport.runtime.chat.thinker import ThinkerRunner
from tests.reference.chats import CHATS
from tests.support import snr
from tests.support.chatting import WHOLE, assert_equals_upstream, turns_of

pytestmark = pytest.mark.filterwarnings("ignore:The speech was cut")


@pytest.fixture(scope="module")
def folder(bundles):
    return bundles("omni-chat", **WHOLE)


@pytest.mark.parametrize("name", CHATS)
def test_tokens_codes_and_audio_equal_upstreams(folder, name):
    with talkport.load(folder) as model:
        for messages, options, case in turns_of(name):
            assert_equals_upstream(model.chat(messages, **options).result(), case)


@pytest.mark.parametrize("name", CHATS)
def test_the_prompt_and_its_logits_equal_upstreams(folder, name):
    bundle = open_parts(folder).thinker
    prompter, engine, requests = Prompter(bundle), open_engine(bundle), {}
    runner = ThinkerRunner(engine, prompter, requests)
    for messages, options, case in turns_of(name):
        sound = options.get("audio_in_video", True)
        conversation = prompter.conversation(
            read_messages(messages), read_file, audio_in_video=sound
        )
        np.testing.assert_array_equal(conversation.tokens, case["prompt"])
        requests[0] = TextRequest(bundle.manifest, conversation, bundle.manifest.sampling, 0, 1)
        runner.reset(0)
        while requests[0].prefill_left:
            call = runner.prefill(0, 50)
        # Upstream scales a video with torchvision, which puts a few pixels one level from Pillow's.
        least = 50 if "video" in name else 90
        assert snr(case["logits"], call.read("thinker_logits")[0]) > least


def test_all_of_them_at_once_are_batched_and_still_equal(folder):
    turns = [turn for name in CHATS for turn in turns_of(name)]
    with talkport.load(folder) as model, ThreadPoolExecutor(len(turns)) as pool:
        with model._thinker.worker.turns:  # until all are waiting
            chats = [model.chat(messages, **options) for messages, options, _ in turns]
        for reply, (*_, case) in zip(pool.map(talkport.Chat.result, chats), turns, strict=True):
            assert_equals_upstream(reply, case)
        assert max(model._thinker.worker.status().batch_sizes) > 1


def test_stock_onnx_runtime_runs_the_same_bundle(folder, monkeypatch):
    monkeypatch.setenv("TALKPORT_KERNELS", "off")
    with talkport.load(folder) as model:
        for messages, options, case in turns_of("three-turns"):
            assert_equals_upstream(reply := model.chat(messages, **options).result(), case)
    assert reply.cached_tokens > 50
