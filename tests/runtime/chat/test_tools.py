"""Tools, reasoning and stop texts in the Python API, with a thinker whose replies are forced."""

import contextlib
import json
from unittest import mock

import msgspec
import numpy as np
import pytest
from click.testing import CliRunner
from hypothesis import given
from hypothesis import strategies as st

import talkport
from talkport import InputError, TalkportWarning
from talkport.cli.main import talkport as main
from talkport.engines.bundle import open_parts, record_file
from talkport.runtime.chat.messages import read_file, read_messages
from talkport.runtime.chat.prompter import Prompter
from talkport.runtime.chat.thinker import ThinkerRunner
from talkport.runtime.chat.tools import read_tools
from talkport.runtime.text.inbox import Inbox
from tests.checkpoints.qwen3_omni_thinker import TOOL_TEMPLATE
from tests.release.archives import unpack
from tests.support import GREEDY, edit_json, wait_until
from tests.support.chatting import WHOLE
from tests.support.forcing import Script
from tests.support.tool_calls import CITY, IDS, TOOLS, TWO_CALLS, tokenizer_of, tool, written

pytestmark = pytest.mark.filterwarnings("ignore:The speech was cut")
ASKING = {"role": "user", "content": "Hi"}
CALLS = [("weather", CITY), ("time", "{}")]


@pytest.fixture(scope="module")
def model(bundles):
    with talkport.load(bundles("omni-tools", **WHOLE)) as loaded:
        yield loaded


@pytest.fixture(scope="module")
def tokenize(bundles):
    return tokenizer_of(bundles("omni-tools", **WHOLE))


@pytest.fixture
def script(tmp_path):
    with (script := Script(tmp_path)).forcing():
        yield script


@pytest.fixture
def chat(model, script, tokenize):
    def start(reply, messages="Hi", **options):
        script.set(tokenize(reply) if isinstance(reply, str) else reply)
        usual = {"tools": TOOLS, "sampling": GREEDY, "max_frames": 8}
        return model.chat(messages, **usual | options)

    return start


def calls_of(reply):
    return [(call.name, call.arguments) for call in reply.tool_calls]


def calling(*calls, content=None):
    return {"role": "assistant", "content": content, "tool_calls": list(calls)}


def result(content, call_id=None):
    return {"role": "tool", "content": content, "tool_call_id": call_id}


def test_a_round_trip_shows_the_model_its_calls_and_their_results_in_order(chat, script, tokenize):
    chunks = list(first := chat(f"Wait.\n{TWO_CALLS}"))
    reply = first.result()
    assert (reply.text, calls_of(reply), reply.finish_reason) == ("Wait.", CALLS, "tool_calls")
    assert tuple(chunk.tool_call for chunk in chunks if chunk.tool_call) == reply.tool_calls
    weather, time = reply.tool_calls
    messages = [ASKING, reply.message, result("", time.id), result("Snow", weather.id)]
    answer = chat("It snows.", messages).result()
    assert answer.message == {"role": "assistant", "content": "It snows."}
    assert answer.finish_reason == "stop"
    assert answer.cached_tokens >= reply.prompt_tokens
    assert script.prompts[0] == tokenize(
        f"<|im_start|>system\n{''.join(map(json.dumps, TOOLS))}<|im_end|>"
        "<|im_start|>user\nHi<|im_end|><|im_start|>assistant\n"
        f"Wait.<tool_call>weather{CITY}</tool_call><tool_call>time{{}}</tool_call><|im_end|>"
        "<|im_start|>user\n<tool_response>Snow</tool_response><|im_end|>"
        "<|im_start|>user\n<tool_response></tool_response><|im_end|><|im_start|>assistant\n"
    )


@pytest.mark.parametrize("spelled", [False, True], ids=["tags as tokens", "tags spelled out"])
@pytest.mark.parametrize(
    ("text", "options"),
    [
        (f"<think>\nHm.\n</think>\n\nHello there\n{TWO_CALLS}", {}),
        ("Hello there<tool_call>oops</tool_call>", {}),
        ("Hello there world. More", {"stop": "rld. M"}),
    ],
)
def test_the_talker_is_given_the_answer_alone(chat, model, tokenize, text, options, spelled):
    said = "Hello there wo" if options else "Hello there"
    expected = chat(said).result().speech
    tokens = model._thinker.prompter.encode(text) if spelled else tokenize(text)
    with mock.patch.object(Inbox, "put", autospec=True, side_effect=Inbox.put) as put:
        chunks = list(stream := chat(tokens, **options))
    given = [token for call in put.call_args_list for token in getattr(call.args[1], "tokens", ())]
    assert given == tokenize(said)
    speech = stream.result().speech
    assert speech.text == "".join(chunk.text for chunk in chunks if chunk.spoken) == said
    assert len(speech.codes)
    np.testing.assert_array_equal(speech.codes, expected.codes)


@pytest.mark.parametrize("between", [TWO_CALLS, "<think>Hm.</think>"])
def test_words_on_both_sides_of_a_block_are_spoken_apart(chat, between):
    speech = chat(f"Hello{between.replace(chr(10), '')}there").result().speech
    assert speech.text == "Hello there"


def test_a_reply_of_calls_alone_is_silent(chat):
    reply = chat(f"\n{TWO_CALLS}\n").result()
    assert (reply.message["content"], calls_of(reply)) == (None, CALLS)
    assert (len(reply.speech.audio), reply.speech.finish_reason) == (0, "stop")


@pytest.mark.parametrize("max_tokens", [None, 3])
def test_a_stop_text_ends_the_thinkers_work_without_a_reader(chat, tokenize, max_tokens):
    stream = chat("Hello there world. More", stop=["x", "re w"], max_tokens=max_tokens)
    wait_until(lambda: stream._request.finished)
    reply = stream.result()
    assert (reply.text, reply.finish_reason) == ("Hello the", "stop")
    assert list(reply.tokens) == tokenize("Hello there world")


def test_the_command_takes_stop_texts(bundles, script, tokenize):
    script.set(tokenize("Hello there world"))
    line = ["chat", str(bundles("omni-tools", **WHOLE)), "Hi", "--stop=x", "--stop", "re w"]
    assert CliRunner().invoke(main, line).stdout == "Hello the\n"


def test_without_parallel_calls_the_thinker_ends_at_the_first(chat, tokenize):
    reply = chat(TWO_CALLS, parallel_tool_calls=False).result()
    assert (calls_of(reply), reply.finish_reason) == (CALLS[:1], "tool_calls")
    assert list(reply.tokens) == tokenize(written(*CALLS[0]))


def test_tool_choice_none_shows_no_tool_and_makes_no_call(chat, script, tokenize):
    reply = chat(TWO_CALLS, tool_choice="none").result()
    assert (reply.text, reply.tool_calls, reply.finish_reason) == (TWO_CALLS, (), "stop")
    assert not len(reply.speech.audio)
    assert script.prompts == [tokenize("<|im_start|>user\nHi<|im_end|><|im_start|>assistant\n")]


@pytest.mark.parametrize("reason", ["max_tokens", "cancelled"])
def test_a_call_that_is_cut_off_is_kept_as_text(chat, tokenize, reason):
    rest = '\n<tool_call>\n{"name": "ti'
    count, step = len(tokenize(written(*CALLS[0]) + rest)), ThinkerRunner.step

    def stalling(runner, rows):
        if len(runner._requests[rows[0]].tokens) < count:
            step(runner, rows)

    with mock.patch.object(ThinkerRunner, "step", stalling):
        with chat(TWO_CALLS, max_tokens=count + (reason == "cancelled")) as stream:
            wait_until(lambda: len(stream._request.tokens) == count)
            if reason == "max_tokens":
                list(stream)
        reply = stream.result()
    assert (reply.text, calls_of(reply), reply.finish_reason) == (rest, CALLS[:1], reason)
    assert not len(reply.speech.audio)


def test_strict_arguments_are_not_promised(chat):
    with pytest.warns(TalkportWarning, match="strict is ignored"):
        assert calls_of(chat(written("f", "{}"), tools=[tool("f", strict=True)]).result())


def prompt(prompter, messages, tools):
    options = {"audio_in_video": True, "tools": read_tools(tools, "auto")}
    return prompter.conversation(read_messages(messages), read_file, **options).tokens


texts = st.lists(st.sampled_from([*IDS, "<tool_", "call>", "{{ 7 }}", '"']), max_size=3).map(
    "".join
)


@given(texts)
def test_no_tool_call_or_result_becomes_a_control_token(model, text):
    def controls(text):
        tools = [tool(f"f{text}", description=text, parameters={text: [text]})]
        calls = ({"name": f"f{text}", "arguments": given} for given in (text, {text: text}))
        messages = [ASKING, calling(*calls, content=f"A{text}"), result(text, text)]
        tokens = prompt(model._thinker.prompter, messages, tools)
        return tokens[tokens >= min(IDS.values())].tolist()

    assert controls(text) == controls("a")
    assert controls(text).count(IDS["<tool_call>"]) == 2


values = st.recursive(
    st.none() | st.integers() | st.sampled_from(["", "function", "\ud800"]),
    lambda inner: (
        st.lists(inner, max_size=2)
        | st.dictionaries(st.sampled_from(["id", "type", "function", "name", "arguments"]), inner)
    ),
    max_leaves=6,
)


@given(values)
def test_any_json_is_read_or_refused(model, value):
    good = {"name": "f"}
    for tools, calls, call_id in [
        *((tools, [good], "a") for tools in (value, [value], [tool(value)], [tool("f", x=value)])),
        *(([], calls, "a") for calls in (value, [value], [good | {"arguments": value}])),
        ([], [good | {"id": value}], value),
    ]:
        messages = [ASKING, calling() | {"tool_calls": calls}, result("", call_id)]
        with contextlib.suppress(InputError):
            assert IDS["<tool_response>"] in prompt(model._thinker.prompter, messages, tools)


HUGE = "x" * 1_000_000
BAD = {
    "cannot force a call": {"tool_choice": "required"},
    "tools must be a list": {"tools": TOOLS[0]},
    r"tools\[1\] is \{'type': 'custom'": {"tools": [TOOLS[0], {"type": "custom"}]},
    "cannot be written as JSON": {"tools": [tool("f", parameters={1, 2})]},
    "must follow the assistant's": {"messages": [ASKING, result("Snow")]},
    "only the assistant's": {"messages": [calling({"name": "f"}) | ASKING]},
    r"messages\[1\].tool_calls\[0\] is \{\}": {"messages": [ASKING, calling({}), result("")]},
    "Follow it with their results": {"messages": [ASKING, calling({"name": "f"})]},
    "at least 31,253 tokens": {"tools": [tool("f", description=HUGE)]},
    "at least 31,254 tokens": {
        "messages": [ASKING, calling({"name": "f", "arguments": HUGE}), result("")]
    },
    "stop text is empty": {"stop": ""},
    "stop text must be a string": {"stop": [5]},
    "at most 16": {"stop": ["a"] * 17},
    "at most 256": {"stop": "a" * 257},
}


@pytest.mark.parametrize("message", BAD)
def test_bad_input_is_named(model, message):
    with pytest.raises(InputError, match=message):
        model.chat(**{"messages": "Hi"} | BAD[message])


def rewrite_chat_file(folder, **changes):
    with np.load(path := folder / "thinker" / "chat.npz") as stored:
        arrays = dict(stored)
    np.savez(path, **arrays | {name: change(arrays[name]) for name, change in changes.items()})
    record = msgspec.to_builtins(record_file(path))
    edit_json(path.with_name("manifest.json"), lambda m: m["files"].update({path.name: record}))


def test_a_released_bundle_has_tools_if_its_template_does(tmp_path, script):
    unpack(tmp_path, "chat-bundle-3")
    with talkport.load(folder := tmp_path / "bundle") as released:
        history = [ASKING, calling({"name": "f"}), result("")]
        for options in {"messages": "Hi", "tools": TOOLS}, {"messages": history}:
            with pytest.raises(InputError, match="template has no place for tools"):
                released.chat(**options)
    rewrite_chat_file(folder, template=lambda _: TOOL_TEMPLATE)
    with talkport.load(folder) as released:
        script.set(released._thinker.prompter.encode(TWO_CALLS))
        assert calls_of(released.chat("Hi", tools=TOOLS).result()) == CALLS


@pytest.mark.parametrize("begun", ["<think>\n", "<think>\n\n</think>\n\n"])
def test_a_template_may_begin_the_reasoning(chat, bundles, copy_of, script, tokenize, begun):
    expected, is_open = chat("Hello there").result().speech, "</think>" not in begun
    folder = copy_of(bundles("omni-tools", **WHOLE))
    rewrite_chat_file(folder, template=lambda _: TOOL_TEMPLATE.replace("''", repr(begun)))
    script.set(tokenize(text := "Hm.\n</think>\n\n" * is_open + "Hello there"))
    with talkport.load(folder) as model:
        reply = model.chat("Hi", sampling=GREEDY, max_frames=8).result()
    assert script.prompts[0][-len(tokenize(begun)) :] == tokenize(begun)
    assert (reply.text, reply.speech.text) == (begun * is_open + text, "Hello there")
    np.testing.assert_array_equal(reply.speech.codes, expected.codes)


def test_a_tag_that_a_fine_tune_made_special_is_still_seen(bundles, copy_of):
    folder = copy_of(bundles("omni-tools", **WHOLE))
    rewrite_chat_file(folder, token_starts=lambda starts: starts.clip(max=starts[IDS["<think>"]]))
    spell = Prompter(open_parts(folder).thinker).spell
    assert (spell(IDS["<tool_call>"]), spell(IDS["<tool_response>"])) == (b"<tool_call>", b"")
