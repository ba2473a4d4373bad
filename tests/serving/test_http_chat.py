"""`POST /v1/chat/completions`, through the unmodified `openai` client."""

import base64
import json

import openai
import pytest

import talkport
from tests.reference.chats import CONTEXT, MAX_TOKENS
from tests.serving.http_server import assert_same_audio, eventually, samples, serving
from tests.support import GREEDY
from tests.support.chatting import WHOLE, turns_of

pytestmark = pytest.mark.filterwarnings("ignore:The speech was cut")
HI = [{"role": "user", "content": "Hi"}]
SPOKEN = {"modalities": ["text", "audio"], "max_completion_tokens": MAX_TOKENS}


@pytest.fixture(scope="module")
def server(bundles, tmp_path_factory):
    folder = bundles("omni-chat", **WHOLE)
    options = "--max-upload=2", "--alias=nova=chelsie"
    with serving(folder, tmp_path_factory.mktemp("voices"), *options) as served:
        yield served


@pytest.fixture(scope="module")
def model(bundles):
    with talkport.load(bundles("omni-chat", **WHOLE)) as loaded:
        yield loaded


def as_json(message):
    def part(given):
        if (kind := given["type"]) == "text":
            return given
        data = base64.b64encode(given[kind]).decode()
        if kind == "audio":
            return {"type": "input_audio", "input_audio": {"data": data, "format": "wav"}}
        return {"type": f"{kind}_url", f"{kind}_url": {"url": f"data:{kind}/x;base64,{data}"}}

    text = isinstance(message["content"], str)
    return message if text else message | {"content": list(map(part, message["content"]))}


def create(server, messages, **options):
    extra = {"greedy": True} | options.pop("extra_body", {})
    return server.client.chat.completions.create(
        model="any", messages=messages, extra_body=extra, **options
    )


@pytest.mark.parametrize("name", ["text", "short-audio", "two-images", "video", "muted-video"])
def test_a_whole_reply_is_upstreams(server, name):
    messages, options, case = next(turns_of(name))
    extra = {"audio_in_video": options.get("audio_in_video", True)}
    reply = create(server, list(map(as_json, messages)), max_tokens=MAX_TOKENS, extra_body=extra)
    (choice,) = reply.choices
    assert (choice.message.content, choice.message.audio) == (json.loads(case["text"].item()), None)
    assert choice.finish_reason == ("stop" if case["stopped"] else "length")
    usage = reply.usage.prompt_tokens, reply.usage.completion_tokens
    assert usage == (len(case["prompt"]), len(case["tokens"]))


def test_streamed_text_and_audio_join_to_the_librarys(server, model):
    messages, _, _ = next(turns_of("short-audio"))
    expected = model.chat(messages, speaker="chelsie", sampling=GREEDY).result()
    options = SPOKEN | {"audio": {"voice": "Chelsie", "format": "pcm16"}, "stream": True}
    stream = create(
        server, [as_json(messages[0])], stream_options={"include_usage": True}, **options
    )
    *chunks, last = (chunk.model_dump() for chunk in stream)
    deltas = [chunk["choices"][0]["delta"] for chunk in chunks]
    audio = [delta["audio"] for delta in deltas if delta.get("audio")]
    assert deltas[0]["role"] == "assistant"
    assert [bool(piece.get("id")) for piece in audio] == [True] + [False] * (len(audio) - 1)
    assert "".join(delta["content"] or "" for delta in deltas) == expected.text
    assert "".join(piece.get("transcript") or "" for piece in audio) == expected.text
    pieces = [piece["data"] for piece in audio if piece.get("data")]
    assert len(pieces) > 1
    assert_same_audio(
        samples(base64.b64decode("".join(pieces), validate=True)), expected.speech.audio
    )
    assert last["usage"]["completion_tokens"] == len(expected.tokens)


def test_a_spoken_reply_is_referred_to_by_its_id_and_is_not_computed_again(server):
    (first, _, case), (second, _, later), _ = turns_of("three-turns")
    options = SPOKEN | {"audio": {"voice": "alloy", "format": "wav"}}
    audio = create(server, [as_json(first[0])], **options).choices[0].message.audio
    assert_same_audio(samples(base64.b64decode(audio.data)), case["audio"])
    messages = [
        as_json(first[0]),
        {"role": "assistant", "audio": {"id": audio.id}},
        as_json(second[2]),
    ]
    reply = create(server, messages, **options)
    assert reply.choices[0].message.audio.transcript == json.loads(later["text"].item())
    assert reply.usage.prompt_tokens_details.cached_tokens >= len(case["prompt"])


def test_an_alias_and_a_speaker_choose_the_voice(server):
    def sound(voice, **extra):
        audio = {"voice": voice, "format": "wav"}
        reply = create(server, HI, max_tokens=3, audio=audio, extra_body=extra)
        return reply.choices[0].message.audio.data

    assert sound("nova") == sound("alloy", speaker="chelsie") == sound("chelsie") != sound("alloy")


def test_turns_are_reused_only_under_their_cache_key(server):
    def cached(**key):
        messages = [{"role": "system", "content": "My PIN is 4821."}, *HI]
        return create(
            server, messages, max_tokens=1, **key
        ).usage.prompt_tokens_details.cached_tokens

    keys = [{"prompt_cache_key": "a"}, {"prompt_cache_key": "b"}, {"user": "c"}, {}]
    assert [bool(cached(**key)) for key in keys * 2] == [False] * 4 + [True] * 4


def test_media_may_be_uploaded_in_a_form(server):
    messages, _, case = next(turns_of("short-audio"))
    sound, question = messages[0]["content"]
    content = [{"type": "audio_url", "audio_url": {"url": "upload:clip"}}, question]
    form = {"request": json.dumps({"messages": [{"role": "user", "content": content}]})}
    response = server.http.post("/v1/chat/completions", data=form, files={"clip": sound["audio"]})
    assert response.json()["choices"][0]["message"]["content"] == json.loads(case["text"].item())
    for name, message in ("other", "No message uses"), ("clip", "two fields"):
        files = [("clip", sound["audio"]), (name, sound["audio"])]
        assert message in server.http.post("/v1/chat/completions", data=form, files=files).text


def test_the_server_reads_no_file_and_fetches_no_url(server, tmp_path):
    (path := tmp_path / "a.png").write_bytes(
        next(turns_of("two-images"))[0][0]["content"][0]["image"]
    )
    for url in str(path), f"file://{path}", server.url("/health"), "upload:none":
        for part in (
            {"type": "image_url", "image_url": {"url": url}},
            {"type": "image", "path": url},
        ):
            with pytest.raises(openai.BadRequestError, match="reads no files and fetches no URLs"):
                create(server, [{"role": "user", "content": [part]}], stream=True)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"n": 2}, "n is 2"),
        ({"temperature": -1}, "temperature is -1"),
        ({"audio": "wav"}, "must be an object"),
        ({"audio": {"voice": "ryan", "format": "wav"}}, "Choose from: aiden, chelsie, ethan"),
        ({"audio": {"voice": "ethan", "format": "midi"}}, "audio.format is 'midi'"),
        ({"messages": [{"role": "user", "content": "x" * 2000}]}, "context holds 1,024"),
        ({"messages": [{"role": "assistant", "audio": {"id": "gone"}}]}, "no longer has"),
        ({"messages": [{"role": "user", "content": "x" * 2_000_001}]}, "at most 2,000,000 bytes"),
    ],
)
def test_bad_requests_are_named(server, options, message):
    with pytest.raises(openai.APIStatusError, match=message) as raised:
        create(server, **{"messages": [{"role": "user", "content": "Hi"}]} | options)
    assert raised.value.status_code in (400, 413)


def test_a_bundle_that_only_writes_is_served_and_a_hang_up_cancels(bundles, tmp_path):
    messages = [{"role": "user", "content": "Hello"}]
    with serving(bundles("omni-text", context=CONTEXT), tmp_path) as server:
        with create(server, messages, stream=True) as stream:
            next(stream)
        server.wait_until_idle()
        eventually(lambda: 0 < server.metric("talkport_batch_size_count") < 1000)
        assert server.client.models.list().data[0].id == "omni-text"
        with pytest.raises(openai.BadRequestError, match="only writes text"):
            create(server, messages, **SPOKEN)
