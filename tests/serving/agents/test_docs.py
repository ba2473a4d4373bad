"""The examples of voice agents in docs/serving.md speak."""

import pytest

from tests.release.test_docs import ADDRESS, AGENTS, matching, seconds_in
from tests.serving.agents.livekit_call import LiveKitCall
from tests.serving.agents.pipecat_call import PipecatCall
from tests.serving.agents.server import last_options
from tests.serving.http_server import KEY

pytestmark = [pytest.mark.agents, pytest.mark.anyio]

EXAMPLES = matching(AGENTS)


@pytest.mark.parametrize("example", EXAMPLES, ids=range(len(EXAMPLES)))
async def test_the_example_speaks(example, server, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TALKPORT_API_KEY", KEY)
    assert ADDRESS in example
    exec(example.replace(ADDRESS, server.address).replace("unused", KEY), given := {})
    if "litellm" in given:
        seconds = seconds_in("hello.mp3")
    else:
        kind = PipecatCall if "pipecat" in example else LiveKitCall
        async with kind.through(given["tts"]) as call:
            seconds = len(await call.say("Hello world.")) / 48000
    assert 0.5 < seconds < 3  # two words
    assert last_options(server)["speaker"] == "demo"
