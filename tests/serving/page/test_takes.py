"""The last take: what the page keeps of a speech, however that ended."""

import contextlib
import re

import httpx2
import numpy as np
import pytest

from tests.serving.http_server import SEEDED, assert_same_audio, eventually, samples
from tests.serving.page.browser import LONG_TEXT

pytestmark = pytest.mark.browser


def test_a_take_plays_again_and_its_seed_repeats_it(visit, demo):
    tab = visit(demo)
    tab.field("Text").fill("Yes.")
    seeds = []
    for _ in range(2):
        heard = tab.speak()
        seeds.append(re.fullmatch(r"Last take: [\d.]+ s, seed (\d+)", tab.read_take())[1])
    assert seeds[0] != seeds[1]
    asked = {"input": "Yes.", "seed": int(seeds[1]), "response_format": "pcm"}
    again = demo.http.post("/v1/audio/speech", json=asked)
    assert_same_audio(heard, samples(again.content))

    replay = tab.page.locator("audio")
    replay.press("Space")
    eventually(lambda: replay.evaluate("audio => audio.ended"))
    assert replay.evaluate("audio => audio.played.end(0)") == pytest.approx(len(heard) / 24000)


def test_a_seed_keeps_all_its_digits(visit, demo):
    tab, seed = visit(demo), 2**64 - 1
    tab.field("Text").fill("Yes.")
    for typed, refusal in {"1e3": 'Seed is "1e3"', f"{seed + 1}": f"seed is {seed + 1}"}.items():
        tab.field("Seed").fill(typed)
        tab.press("Speak")
        assert refusal in tab.read("alert")
    tab.field("Seed").fill(f" 0{seed} ")
    with tab.page.expect_request("**/speech") as sent:
        tab.press("Speak")
    assert sent.value.post_data_json["seed"] == seed
    assert tab.read_take().endswith(f"seed {seed}")


def test_a_cut_speech_gives_the_reason_and_what_there_is(visit, endless):
    tab = visit(endless)
    tab.keep_short(max_frames=None)
    tab.field("Text").fill("Hi.")
    tab.press("Speak")
    reason = tab.read("alert")
    assert "it ran far longer than its text should take" in reason
    assert "incomplete" in tab.read_take()
    asked = {"input": "Hi.", "response_format": "pcm"} | SEEDED
    sent = b""
    with (
        endless.http.stream("POST", "/v1/audio/speech", json=asked) as response,
        contextlib.suppress(httpx2.RemoteProtocolError),
    ):
        for piece in response.iter_bytes():
            sent += piece
    assert_same_audio(tab.download(), samples(sent))


def test_stop_keeps_what_was_heard(visit, demo):
    tab = visit(demo)
    tab.field("Text").fill(LONG_TEXT)
    tab.press("Speak")
    tab.wait_for_sound()
    tab.page.locator("#stop").press("Enter")
    assert "incomplete" in tab.read_take()
    saved = tab.download()
    lengths = tab.page.evaluate("scheduled.map(({source}) => source.buffer.length)")
    assert len(saved) >= sum(lengths)
    start = tab.page.evaluate("[...scheduled[0].source.buffer.getChannelData(0)]")
    np.testing.assert_array_equal(saved[: len(start)], start)


def test_a_replay_and_a_speech_never_sound_together(visit, demo):
    tab = visit(demo)
    replay = tab.page.locator("audio")
    tab.field("Text").fill("Hello world, it works. " * 12)
    tab.press("Speak")
    tab.read_take()
    replay.press("Space")
    tab.page.get_by_text("Stopped.").wait_for()
    tab.page.route("**/speech", lambda route: None)  # which never answers
    tab.press("Speak")
    assert replay.evaluate("audio => audio.paused && !audio.ended")


def test_a_refused_or_blank_text_leaves_the_last_take(visit, demo):
    tab = visit(demo)
    tab.field("Text").fill("Yes.")
    heard, take = tab.speak(), tab.read_take()
    nothing = "nothing to say"
    for text, error in {"Goodbye.": "cannot say", " \n": nothing, "\u200b***": nothing}.items():
        tab.field("Text").fill(text)
        tab.press("Speak")
        assert error in tab.read("alert")
        assert not tab.page.get_by_role("button", name="Try again").is_visible()
        tab.page.locator("#stop[aria-disabled=true]").wait_for()
        assert tab.page.locator("#status").text_content() == ""
        assert tab.read_take() == take
    assert_same_audio(tab.download(), heard)
