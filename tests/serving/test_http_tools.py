"""Tools and stop texts, through the unmodified `openai` client, with forced replies."""

import base64
import json

import openai
import pytest

from tests.serving.http_server import samples, serving
from tests.support.chatting import WHOLE
from tests.support.forcing import Script
from tests.support.tool_calls import CITY, TOOLS, TWO_CALLS, tokenizer_of, tool

ASKING = {"role": "user", "content": "Hi"}
SPOKEN = {"modalities": ["text", "audio"], "audio": {"voice": "ethan", "format": "pcm16"}}
CALLS = [("weather", CITY), ("time", "{}")]
both_ways = pytest.mark.parametrize("streamed", [False, True], ids=["whole", "streamed"])


@pytest.fixture(scope="module")
def script(tmp_path_factory):
    return Script(tmp_path_factory.mktemp("script"))


@pytest.fixture(scope="module")
def server(bundles, script):
    folder = bundles("omni-tools", **WHOLE)
    with serving(folder, script.folder / "voices", program=script.program) as served:
        yield served


@pytest.fixture(scope="module")
def tokenize(bundles):
    return tokenizer_of(bundles("omni-tools", **WHOLE))


@pytest.fixture
def ask(server, script, tokenize):
    def choice(reply, streamed, messages=(ASKING,), **options):
        script.set(tokenize(reply))
        options = {"model": "any", "messages": messages, "tools": TOOLS, "seed": 1} | options
        if not streamed:
            return server.client.chat.completions.create(**options).choices[0]
        with server.client.chat.completions.stream(**options) as stream:
            return stream.until_done().current_completion_snapshot.choices[0]

    return choice


def calls_of(message):
    return [(call.function.name, call.function.arguments) for call in message.tool_calls or ()]


@both_ways
@pytest.mark.parametrize("manner", [{}, SPOKEN], ids=["written", "spoken"])
def test_a_round_trip(ask, script, tokenize, streamed, manner):
    first = ask(TWO_CALLS, streamed, tool_choice="auto", **manner)
    assert (first.finish_reason, first.message.content) == ("tool_calls", None)
    assert calls_of(first.message) == CALLS
    assert not (manner and first.message.audio.data)
    weather, time = first.message.tool_calls
    results = [
        {"role": "tool", "tool_call_id": time.id, "content": "Noon"},
        {"role": "tool", "tool_call_id": weather.id, "content": "Snow"},
    ]
    second = ask("Hello", streamed, [ASKING, first.message, *results], **manner)
    assert (second.message.content, second.message.tool_calls) == ("Hello", None)
    assert second.finish_reason == "stop"
    assert not manner or samples(base64.b64decode(second.message.audio.data)).any()
    assert script.prompts[0] == tokenize(
        f"<|im_start|>system\n{''.join(map(json.dumps, TOOLS))}<|im_end|>"
        "<|im_start|>user\nHi<|im_end|><|im_start|>assistant\n"
        f"<tool_call>weather{CITY}</tool_call><tool_call>time{{}}</tool_call><|im_end|>"
        "<|im_start|>user\n<tool_response>Snow</tool_response><|im_end|>"
        "<|im_start|>user\n<tool_response>Noon</tool_response><|im_end|><|im_start|>assistant\n"
    )


@both_ways
def test_the_audio_and_its_transcript_have_the_answer_alone(ask, streamed):
    text = "<think>Hm.</think>\n\nHello there"
    message = ask(f"{text}\n{TWO_CALLS}", streamed, parallel_tool_calls=False, **SPOKEN).message
    assert (message.content, message.audio.transcript) == (text, "Hello there")
    assert calls_of(message) == CALLS[:1]
    assert message.audio.data == ask("Hello there", streamed, **SPOKEN).message.audio.data


@both_ways
@pytest.mark.parametrize(
    ("options", "text", "reason"),
    [
        ({"stop": ["lo th"]}, "Hel", "stop"),
        ({"max_tokens": 4}, "Hello there<tool_call>\n", "length"),
        ({"tool_choice": "none", "response_format": {"type": "text"}}, None, "stop"),
    ],
)
def test_what_is_no_call_is_text(ask, streamed, options, text, reason):
    choice = ask(reply := f"Hello there{TWO_CALLS}", streamed, **options)
    assert (choice.message.content, choice.finish_reason) == (text or reply, reason)
    assert choice.message.tool_calls is None


@both_ways
@pytest.mark.parametrize("form", ["wav", "mp3", "flac", "opus", "aac"])
def test_a_silent_reply_is_given_in_any_format(ask, streamed, form):
    message = ask(TWO_CALLS, streamed, audio={"voice": "ethan", "format": form}).message
    assert calls_of(message) == CALLS


def test_strict_is_named_as_ignored(server, script):
    script.set([])
    body = {"messages": [ASKING], "tools": [tool("f", strict=True)], "stop": [], "logprobs": False}
    response = server.http.post("/v1/chat/completions", json=body).raise_for_status()
    assert response.headers["x-talkport-ignored"] == "logprobs, strict"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"tool_choice": "required"}, "cannot force a call"),
        ({"tool_choice": TOOLS[0], "stream": True}, "cannot force a call"),
        ({"response_format": {"type": "json_object"}}, "cannot hold a reply to JSON"),
        ({"response_format": {"type": "json_schema", "json_schema": {}}}, "cannot hold a reply"),
        ({"tools": [{"type": "custom", "custom": {"name": "f"}}]}, "a tool must be"),
        ({"functions": [{"name": "f"}]}, "Give them as tools"),
        ({"function_call": {"name": "f"}}, "does not support function_call"),
        ({"logprobs": True}, "does not support logprobs"),
        ({"logit_bias": {"5": 1}}, "does not support logit_bias"),
        ({"web_search_options": {}}, "does not support web_search_options"),
        ({"stop": 5}, "stop text must be a string"),
    ],
)
def test_what_cannot_be_honoured_is_refused(server, options, message):
    with pytest.raises(openai.BadRequestError, match=message):
        server.client.chat.completions.create(
            **{"model": "any", "messages": [ASKING], "tools": TOOLS} | options
        )
