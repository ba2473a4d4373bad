"""The adapters against a scripted server: one that falls silent, and one that speaks Chinese."""

import asyncio
import base64
import contextlib
import json

import pytest
from livekit.agents import APIConnectOptions, APITimeoutError
from websockets.asyncio.server import serve
from websockets.exceptions import ConnectionClosed

from talkport.integrations.livekit import TTS
from talkport.integrations.pipecat import TalkportTTSService
from tests.serving.agents.call import until
from tests.serving.agents.livekit_call import LiveKitCall
from tests.serving.agents.pipecat_call import PipecatCall
from tests.serving.agents.server import BYTES_PER_SECOND

pytestmark = [pytest.mark.agents, pytest.mark.anyio]

CALLS = {"pipecat": (PipecatCall, TalkportTTSService), "livekit": (LiveKitCall, TTS)}
CHINESE = "今天天气很好，我们去公园散步吧，顺便买点水果回家。"


def speech(sentences, seconds, error=None):
    audio = base64.b64encode(b"\x01\x01" * int(BYTES_PER_SECOND * seconds / 2)).decode()
    for i, text in enumerate(sentences):
        times = {"audio_start_ms": 1000 * seconds * i, "audio_end_ms": 1000 * seconds * (i + 1)}
        yield {"type": "response.output_audio.delta", "delta": audio}
        yield {"type": "response.output_audio_transcript.delta", "delta": text} | times
    yield {"type": "response.done", "response": {"status_details": error and {"error": error}}}


@contextlib.asynccontextmanager
async def scripted(*scripts):
    """Each connection has a script: the events that follow a commit, or None to send nothing."""

    async def answer(socket):
        script, begun = next(unused), False
        with contextlib.suppress(ConnectionClosed):
            async for message in socket:
                event = json.loads(message)
                if script is not None and not begun:
                    begun, response = True, event["response"] | {"id": "1"}
                    await socket.send(
                        json.dumps({"type": "response.created", "response": response})
                    )
                for reply in (script or ()) if event["type"].endswith("commit") else ():
                    await socket.send(json.dumps(reply))

    unused = iter(scripts)
    async with serve(answer, "127.0.0.1", 0) as server:
        yield f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}/v1"


@pytest.mark.parametrize(
    ("script", "ends"),
    [(None, False), (None, True), ([], True), (list(speech(["Hi."], 0.3))[:1], True)],
    ids=["no answer to text", "no answer", "no audio", "no more audio"],
)
async def test_livekit_gives_up_on_a_silent_server(script, ends):
    options = APIConnectOptions(timeout=0.2, max_retry=0)
    async with (
        scripted(script) as url,
        TTS(base_url=url) as tts,
        tts.stream(conn_options=options) as stream,
        asyncio.timeout(10),
    ):
        stream.push_text("Hi.")
        if ends:
            stream.end_input()
        with pytest.raises(APITimeoutError, match=r"nothing for 0\.2 s"):
            [audio async for audio in stream]


async def test_livekit_retries_on_a_new_connection_and_waits_for_a_slow_llm():
    options, errors = APIConnectOptions(timeout=0.5, max_retry=1), []
    async with scripted(None, speech(["Hi there."], 0.3)) as url, TTS(base_url=url) as tts:
        tts.on("error", errors.append)
        async with tts.stream(conn_options=options) as stream:
            stream.push_text("Hi")
            await until(lambda: errors)
            await asyncio.sleep(1)
            stream.push_text(" there.")
            stream.end_input()
            assert sum([audio.frame.duration async for audio in stream]) >= 0.3
    assert len(errors) == 1


async def test_pipecat_reports_a_server_that_falls_silent():
    async with scripted(list(speech(["Hi."], 0.1))[:2]) as url:
        tts = TalkportTTSService(base_url=url, stop_frame_timeout_s=0.5)
        async with PipecatCall.through(tts) as call:
            await call.say("Hi. Good day.")
    assert (call.errors, call.context) == (["talkport sent nothing for 0.5 s."], ["Hi."])


async def test_pipecat_keeps_only_what_was_spoken_of_a_turn_that_fails():
    async with (
        scripted(speech(["Hi."], 0.1, {"message": "It failed."})) as url,
        PipecatCall.through(TalkportTTSService(base_url=url)) as call,
    ):
        await call.say("Hi. Good day.")
    assert (call.errors, call.context) == (["It failed."], ["Hi."])


@pytest.mark.parametrize("client", CALLS)
async def test_chinese_that_is_interrupted_keeps_what_was_heard(client):
    kind, make_tts = CALLS[client]
    async with (
        scripted(speech([CHINESE], 2.5)) as url,
        kind.through(make_tts(base_url=url)) as call,
    ):
        await call.start(CHINESE)
        await call.end()
        await until(lambda: call.seconds_played > 1.5)
        await call.barge_in()
    (kept,) = call.context
    assert CHINESE.startswith(kept)
    assert 8 <= len(kept) < len(CHINESE)


@pytest.mark.parametrize("client", CALLS)
async def test_the_context_is_spaced_as_the_text_was(client):
    kind, make_tts = CALLS[client]
    sentences = ["안녕 하세요.", " The word 你好 means hi.", " 你好。", "我用 iPhone 15 打电话。"]
    sentences += ["「はい」、そうです。", "它叫Siri。"]
    text = "".join(sentences)
    async with (
        scripted(speech(sentences, 0.1)) as url,
        kind.through(make_tts(base_url=url)) as call,
    ):
        await call.say(text)
    assert call.context == [text]
