"""`/v1/realtime`, through the unmodified `openai` client, on the voice that really speaks."""

import asyncio
import base64
import io
import itertools
from unittest import mock

import numpy as np
import pytest
import soundfile
import soxr
from websockets.exceptions import ConnectionClosed
from websockets.sync.client import connect

import talkport
from talkport.runtime.serving.http.realtime.config import RealtimeFields
from talkport.runtime.serving.http.realtime.turn import Turn
from tests.serving.http_server import KEY, PATIENCE, assert_same_audio, samples, serving
from tests.support import snr

SENTENCE = "Please call me today."
THREE = ["Hello world.", SENTENCE, "It works."]


@pytest.fixture(scope="module")
def server(bundles, tmp_path_factory):
    with serving(
        bundles("demo"), tmp_path_factory.mktemp("voices"), "--alias=marin=demo"
    ) as served:
        yield served


@pytest.fixture(scope="module")
def expected(bundles):
    with talkport.load(bundles("demo"), threads=1) as tts:
        yield (
            lambda text, **options: (
                tts.speak(text, sampling=talkport.Sampling(seed=1), **options).audio
            )
        )


@pytest.fixture
def line(server):
    with server.client.realtime.connect(model="gpt-realtime") as connection:
        assert connection.recv().type == "session.created"
        connection.session.update(session={"type": "realtime", "seed": 1})
        assert connection.recv().type == "session.updated"
        yield connection
    server.wait_until_idle()


def until(line, kind):
    events = [line.recv()]
    while events[-1].type != kind:
        assert events[-1].type != "error", events[-1]
        events.append(line.recv())
    return events


def audio_bytes(events):
    return b"".join(
        base64.b64decode(e.delta) for e in events if e.type == "response.output_audio.delta"
    )


def say(line, text, **response):
    line.conversation.item.create(item=message(text))
    line.response.create(response=response)
    return until(line, "response.done")


def buffer(line, action, **fields):
    line.send({"type": f"input_text_buffer.{action}", **fields})


def test_a_response_says_the_items_with_openais_events(line, expected):
    events = say(line, SENTENCE, metadata={"turn": "1"}, audio={"output": {"voice": "marin"}})
    assert_same_audio(samples(audio_bytes(events)), expected(SENTENCE))
    assert [kind for kind, _ in itertools.groupby(event.type for event in events)] == [
        *("conversation.item.added", "conversation.item.done", "response.created"),
        *("response.output_item.added", "conversation.item.added", "response.content_part.added"),
        *("response.output_audio.delta", "response.output_audio_transcript.delta"),
        *("response.output_audio.done", "response.output_audio_transcript.done"),
        *("response.content_part.done", "response.output_item.done", "conversation.item.done"),
        "response.done",
    ]
    for event in events:  # which the client has built without checking them
        type(event).model_validate(event.to_dict())
    response = events[-1].response
    assert (response.status, response.metadata) == ("completed", {"turn": "1"})
    assert response.output[0].content[0].transcript == SENTENCE
    assert response.usage.output_tokens >= len(audio_bytes(events)) / 2 / 1920 > 5
    assert_same_audio(samples(audio_bytes(say(line, "It works."))), expected("It works."))


def test_a_conversation_with_an_emoji_a_tool_call_and_a_barge_in(line, server, expected):
    for text in " 😀", "":
        buffer(line, "append", text=text), buffer(line, "commit")
        events = until(line, "response.done")
        assert (events[-1].response.status, set(audio_bytes(events))) == ("completed", {0})

    for token in "Please", " call me", " today", ".":
        buffer(line, "append", text=token)
    before_the_tool = until(line, "response.output_audio_transcript.delta")
    assert_same_audio(samples(audio_bytes(before_the_tool)), expected(SENTENCE, layout="streamed"))
    buffer(line, "append", text=" It works"), buffer(line, "flush")
    assert until(line, "response.output_audio_transcript.delta")[-1].delta == " It works"

    buffer(line, "append", text=". Hello world one two three ")
    until(line, "response.output_audio.delta")
    line.response.cancel()
    response = until(line, "response.done")[-1].response
    assert (response.status, response.status_details.reason) == ("cancelled", "client_cancelled")
    transcript = response.output[0].content[0].transcript
    assert transcript.startswith(f"{SENTENCE} It works")
    assert "three" not in transcript
    assert_same_audio(samples(audio_bytes(say(line, SENTENCE))), expected(SENTENCE))


def test_each_sentence_is_timed_and_a_truncation_says_what_was_heard(line):
    events = say(line, " ".join(THREE))
    sentences = [e for e in events if e.type == "response.output_audio_transcript.delta"]
    assert [sentence.delta.strip() for sentence in sentences] == THREE
    start = 0
    for sentence in sentences:
        end = len(audio_bytes(events[: events.index(sentence)])) / 48
        assert (sentence.audio_start_ms, sentence.audio_end_ms) == pytest.approx(
            (start, end), abs=1
        )
        start = end
    second = sentences[1]
    for end, heard in [
        (0, ""),
        (second.audio_start_ms, "Hello world."),
        (second.audio_end_ms - 100, "Hello world. Please call me"),
        (sentences[-1].audio_end_ms, " ".join(THREE)),
    ]:
        line.conversation.item.truncate(item_id=second.item_id, content_index=0, audio_end_ms=end)
        assert line.recv().transcript == heard
        line.conversation.item.retrieve(item_id=second.item_id)
        assert line.recv().item.content[0].transcript == heard
    for end in -1, sentences[-1].audio_end_ms + 2:
        line.conversation.item.truncate(item_id=second.item_id, content_index=0, audio_end_ms=end)
        assert "audio lasts" in line.recv().error.message


def message(text, role="user", **fields):
    content = [{"type": "input_text", "text": text}]
    return {"type": "message", "role": role, "content": content, **fields}


def add(line, item, **place):
    line.conversation.item.create(item=item, **place)
    return until(line, "conversation.item.done")[-1]


def transcript(line):
    return until(line, "response.done")[-1].response.output[0].content[0].transcript


def test_items_are_spoken_once_in_the_order_of_the_conversation(line):
    add(line, message("Two.", id="b")), add(line, message("Four."))
    assert add(line, message("Three."), previous_item_id="b").previous_item_id == "b"
    assert add(line, message("One."), previous_item_id="root").previous_item_id is None
    add(line, message("Hello.", "system")), add(line, message("Five.", id="e"))
    line.conversation.item.delete(item_id="e")
    line.response.create()
    assert transcript(line) == "One. Two. Three. Four."
    add(line, message("Hello.", id="e"), previous_item_id="b")
    line.conversation.item.create(item=message("World.", id="b"))
    assert "already an item 'b'" in line.recv().error.message
    line.conversation.item.truncate(item_id="b", content_index=0, audio_end_ms=0)
    assert "Only a response's audio" in line.recv().error.message
    line.conversation.item.retrieve(item_id="b")
    assert line.recv().item.content[0].text == "Two."
    line.response.create()
    assert transcript(line) == "Hello."


def test_a_response_may_refer_to_items_and_stay_out_of_the_conversation(line):
    earlier = say(line, "One.")[-1].response.output[0].id
    add(line, message("Two.", id="b"))
    cited = [{"type": "item_reference", "id": name} for name in ("b", earlier)]
    line.response.create(response={"conversation": "none", "input": [*cited, message("Three.")]})
    events = until(line, "response.done")
    assert events[-1].response.output[0].content[0].transcript == "Two. One. Three."
    assert not [event for event in events if event.type.startswith("conversation.")]
    assert add(line, message("Four.")).previous_item_id == "b"


def test_only_the_latest_items_are_kept_but_none_that_is_unspoken(line):
    add(line, message("One.", id="a"))
    for number in range(65):
        add(line, message("Hello.", "system", id=str(number)))
    for name, kind in ("0", "error"), ("1", "conversation.item.retrieved"):
        line.conversation.item.retrieve(item_id=name)
        assert line.recv().type == kind
    line.response.create()
    assert transcript(line) == "One."


def test_a_flush_or_a_commit_may_bring_text_but_not_another_voice(line):
    buffer(line, "flush", text="One ", response={"voice": "demo"})
    until(line, "response.output_audio_transcript.delta")
    buffer(line, "append", text="Hello ", response={"voice": "marin"})
    assert "another response" in line.recv().error.message
    buffer(line, "commit", text="two.")
    assert transcript(line) == "One two."
    buffer(line, "commit", text="Three.")
    assert transcript(line) == "Three."


@pytest.mark.parametrize("limit", ["max_frames", "max_output_tokens"])
def test_a_response_that_reaches_its_limit_is_incomplete(line, limit):
    text = "We can speak now, this is a small model."
    done = say(line, text, instructions="Softly.", **{limit: 5})[-1]
    response, said = done.response, done.response.output[0].content[0].transcript
    assert (response.status, response.status_details.reason) == ("incomplete", "max_output_tokens")
    assert (response.usage.output_tokens, done.ignored) == (5, ["instructions"])
    assert said in ("We", "We can")  # 0.4 s


def test_turns_that_are_sent_ahead_are_spoken_in_order(line):
    for text in THREE:
        buffer(line, "append", text=text), buffer(line, "commit")
    assert [
        until(line, "response.done")[-1].response.output[0].content[0].transcript for _ in THREE
    ] == THREE


def test_a_session_sets_the_format_and_speed_and_names_what_it_ignores(line, expected):
    output = {"format": {"type": "audio/pcmu"}, "speed": 1.5}
    audio = {"output": output, "input": {"turn_detection": None}}
    line.session.update(session={"audio": audio, "instructions": "Be kind.", "tools": []})
    updated = line.recv()
    assert (updated.ignored, updated.session.audio.output.speed) == (
        ["audio.input", "instructions", "tools"],
        1.5,
    )
    data = io.BytesIO(audio_bytes(say(line, SENTENCE)))
    heard, _ = soundfile.read(data, samplerate=8000, channels=1, format="RAW", subtype="ULAW")
    assert snr(soxr.resample(expected(SENTENCE, speed=1.5), 24000, 8000), heard) > 30


CREATE = {"type": "conversation.item.create", "item": message("One.")}
RESPOND = {"type": "response.create"}


@pytest.mark.parametrize(
    ("event", "complaint"),
    [
        ({"type": "input_audio_buffer.append", "audio": ""}, "only speaks, and takes: session"),
        ({"type": "session.update", "session": {"voice": "nobody"}}, "Unknown voice"),
        ({"type": "session.update", "session": {"output_modalities": ["text"]}}, "only speaks"),
        ({"type": "session.update", "session": {"audio": {"output": {"speed": 9}}}}, "0.25 to 4"),
        (
            {"type": "session.update", "session": {"audio": {"output": {"format": {"type": "x"}}}}},
            "Choose from",
        ),
        ({"type": "session.update", "session": 7}, "session must be an object"),
        ({"type": "conversation.item.create", "item": {"type": "function_call"}}, "all text"),
        ({"type": "conversation.item.truncate", "item_id": "x", "audio_end_ms": 0}, "No recent"),
        ({"type": "conversation.item.delete", "item_id": "x"}, "No recent item has the id 'x'"),
        ({"type": "conversation.item.retrieve", "item_id": "x"}, "No recent"),
        (CREATE | {"previous_item_id": "x"}, "No recent"),
        (CREATE | {"item": message("One.", id="x" * 65)}, "up to 64"),
        (RESPOND, "only the text that it is given"),
        (RESPOND | {"response": {"input": [], "instructions": "Say: Hello."}}, "response.input"),
        (RESPOND | {"response": {"input": [message("Hello.", "system")]}}, "response.input"),
        (RESPOND | {"response": {"input": [{"type": "item_reference", "id": "x"}]}}, "No recent"),
        (RESPOND | {"voice": "marin"}, "has no field 'voice'"),
        ({"type": "input_text_buffer.commit", "delta": "One."}, "has no field 'delta'"),
        ({"type": "session.update", "session": {"output_modalities": 5}}, "only speaks"),
        ({"type": "session.update", "session": {"output_modalities": "no audio"}}, "only speaks"),
        ({"type": "response.cancel"}, "no response to cancel"),
        ({"type": "input_text_buffer.append", "text": "a" * 10_001}, "at most 10,000"),
    ],
)
def test_a_bad_event_is_named_and_changes_nothing(line, expected, event, complaint):
    line.send(event | {"event_id": "mine"})
    error = line.recv().error
    assert (complaint in error.message, error.event_id) == (True, "mine")
    assert_same_audio(samples(audio_bytes(say(line, "Hello."))), expected("Hello."))


def test_a_turn_that_fails_ends_alone(line):
    buffer(line, "append", text="Hello zebra ")
    response = until(line, "response.done")[-1].response
    assert (response.status, "cannot say" in response.status_details.error.message) == (
        "failed",
        True,
    )
    buffer(line, "append", text="world."), buffer(line, "commit")  # the rest of that turn
    assert np.abs(samples(audio_bytes(events := say(line, "Hello.")))).max() > 0.05
    assert events[-1].response.output[0].content[0].transcript == "Hello."


def test_a_response_with_no_speed_fails_alone(line):
    response = say(line, "Hello.", speed=0)[-1].response
    assert "speed is 0" in response.status_details.error.message
    assert say(line, "Hello.")[-1].response.status == "completed"


def test_an_idle_connection_from_a_browser_does_not_hold_up_a_shutdown(bundles, tmp_path):
    protocols = ["realtime", f"openai-insecure-api-key.{KEY}"]
    with (
        serving(bundles("demo"), tmp_path, "--drain-timeout=600") as server,
        connect(f"ws://{server.address}/v1/realtime", subprotocols=protocols, proxy=None) as socket,
    ):
        assert "session.created" in socket.recv(PATIENCE)
        server.process.terminate()
        with pytest.raises(ConnectionClosed, match="1012"):
            socket.recv(PATIENCE)
        assert server.process.wait(PATIENCE) == 0


def test_chinese_sentences_gain_no_spaces_and_are_cut_between_characters():
    async def speak(speaking, _):
        for second, text in enumerate(["你好。", "“走吧！”", "OK.", "今天很好"]):
            await speaking.on_sentence(talkport.Segment(text, second, second + 1))
        return {"finish_reason": "stop"}

    turn = Turn(RealtimeFields(response_format="pcm"), emit := mock.AsyncMock(), "", None)
    asyncio.run(turn.run(mock.Mock(speak=speak), mock.AsyncMock()))
    deltas = "".join(call.kwargs.get("delta", "") for call in emit.call_args_list)
    assert deltas == turn.text == "你好。“走吧！”OK. 今天很好"
    turn.truncate(3600)
    assert turn.text == "你好。“走吧！”OK. 今天"
