"""The page at `/`, used in a real browser against real servers."""

import re
import sys

import numpy as np
import pytest
import soundfile

import talkport
from talkport.cli.head_start import HeadStart, likely_seconds
from tests.cli.paces import arrivals
from tests.reference.recording import make_clip
from tests.serving.http_server import assert_same_audio, eventually, serving
from tests.serving.page.browser import LONG_TEXT, library
from tests.support import seeded

pytestmark = pytest.mark.browser

MARKUP = "<img src=x onerror=alert(1)><b>Zoë"
# Gives the page each response in pieces of 1,001 bytes, which end within its events.
ODD_PIECES = """() => {
    const send = fetch;
    const transform = (bytes, out) => {
        for (let at = 0; at < bytes.length; at += 1001) out.enqueue(bytes.slice(at, at + 1001));
    };
    window.fetch = async (...given) =>
        new Response((await send(...given)).body.pipeThrough(new TransformStream({transform})));
}"""

# A `talkport` that takes twice as long as its speech. It keeps a timetable, so load does not tell.
SLOW_TALKPORT = """
import time
from talkport.cli.main import talkport
from talkport.runtime.generation.request import Request

deliver = Request.deliver

def deliver_late(request, codes, *rest):
    clock = request.clock
    clock.due = getattr(clock, "due", time.monotonic() + 1) + 2 * 0.08 * len(codes)
    time.sleep(max(clock.due - time.monotonic(), 0))
    deliver(request, codes, *rest)

Request.deliver = deliver_late
talkport()
"""


def speeches(server, outcome):
    return server.metric("talkport_speeches_total", outcome=outcome)


def test_the_first_text_is_played_and_saved_as_the_library_speaks_it(visit, demo, bundles):
    tab = visit(demo)
    text = tab.field("Text").input_value()
    expected = library(bundles("demo"), text, sampling=talkport.Sampling(seed=7))
    tab.field("Seed").fill("7")
    assert_same_audio(tab.speak(), expected)
    assert tab.read("status") == f"Spoke for {len(expected) / 24000:.1f} s."
    assert tab.page.get_by_text(re.compile(r"First audio after [1-9]\d* ms")).is_visible()
    assert_same_audio(tab.download(), expected)


def test_any_speed_applies_and_events_may_arrive_in_pieces(visit, demo, bundles):
    tab = visit(demo)
    tab.page.evaluate(ODD_PIECES)
    for label, value in {"Text": "Good morning.", "Speed": "1.33", "Seed": "0"}.items():
        tab.field(label).fill(value)
    options = {"speed": 1.33, "sampling": talkport.Sampling(seed=0)}
    assert_same_audio(tab.speak(), library(bundles("demo"), "Good morning.", **options))


def test_it_sounds_before_the_response_ends_and_stop_frees_the_row(visit, demo):
    tab, cancelled = visit(demo), speeches(demo, "cancelled")
    tab.field("Text").fill(LONG_TEXT)
    tab.press("Speak")
    tab.wait_for_sound()
    eventually(lambda: demo.metric("talkport_rows_held"))
    tab.press("Stop")
    demo.wait_until_idle()
    assert speeches(demo, "cancelled") == cancelled + 1
    eventually(lambda: tab.page.evaluate("scheduled[0].source.context.state") == "closed")
    assert tab.read("status") == "Stopped."
    assert not tab.page.get_by_role("alert").is_visible()


def test_speaking_again_replaces_the_speech_in_progress(visit, demo):
    tab, cancelled = visit(demo), speeches(demo, "cancelled")
    tab.field("Text").fill(LONG_TEXT)
    tab.press("Speak")
    tab.wait_for_sound()
    first = tab.page.evaluate_handle("scheduled[0].source.context")
    tab.field("Text").fill("Yes.")
    tab.press("Speak")
    tab.page.get_by_text("Spoke for").wait_for()
    assert first.evaluate("context => context.state") == "closed"
    demo.wait_until_idle()
    assert speeches(demo, "cancelled") == cancelled + 1


def test_a_slow_server_is_waited_for_and_named(visit, bundles, tmp_path):
    program = [sys.executable, "-c", SLOW_TALKPORT]
    with serving(bundles("demo"), tmp_path, key=None, program=program) as server:
        tab, text = visit(server), "Hello world, it works. " * 2
        tab.field("Text").fill(text)
        tab.field("Seed").fill("7")
        tab.press("Speak")
        tab.page.get_by_text("Buffering…").wait_for()
        tab.press("Stop")
        assert tab.read("status") == "Stopped."
        assert tab.page.evaluate("scheduled.length") == 0
        server.wait_until_idle()

        heard = tab.speak()
        assert_same_audio(heard, library(bundles("demo"), text, sampling=talkport.Sampling(seed=7)))
        starts, asked = np.array(tab.page.evaluate("scheduled.map((x) => [x.when, x.now])")).T
        last = tab.page.evaluate("scheduled.at(-1).source.buffer.length")
        assert round((starts[-1] - starts[0]) * 24000) + last == len(heard)  # with no gap
        assert starts[0] < asked[-1]  # and before all of it had come
        notice = r"The server takes \d\.\d s to make a second of speech, so playback waits about \d"
        assert tab.page.get_by_text(re.compile(notice)).is_visible()


@pytest.mark.parametrize(
    ("text", "speed"),
    [("Hi.", 1), ("It is 42 €, or 五千円 😀. " * 9, 1.5), (LONG_TEXT, 0.5)],
    ids="abc",
)
def test_the_page_waits_as_the_command_does(visit, demo, text, speed):
    page = visit(demo).page
    source = re.search(r"^class HeadStart .*?^}", page.content(), re.DOTALL | re.MULTILINE)[0]
    follow = f"""([text, speed, chunks]) => {{
        const rule = new ({source})(0, text, speed);
        return chunks.map((chunk) => (rule.add(...chunk), [rule.wait, rule.pace, +rule.tooSlow]));
    }}"""
    for pace in 0.1, 0.9, 1.04, 1.3, 8:
        first = arrivals(pace, [310], overhead=0.5)
        whole = first + arrivals(2 * pace, [310] * 4, start=first[-1][0])
        chunks = [(now + late, seconds / 2) for now, seconds in whole for late in (0, 0.001)]
        rule, expected = HeadStart(0, speed), []
        for chunk in chunks:
            rule.add(*chunk, likely_seconds(text))
            expected.append([rule.wait, rule.pace, rule.too_slow])
        found = page.evaluate(follow, [text, speed, [list(chunk) for chunk in chunks]])
        np.testing.assert_allclose(found, expected, atol=1e-6)


def test_a_refusal_is_shown_as_text_until_the_next_try(visit, demo):
    tab = visit(demo)
    tab.field("Voice").evaluate("(list, name) => { list.options[0].value = name }", MARKUP)
    tab.press("Speak")
    refusal = demo.http.post("/v1/audio/speech", json={"input": "Yes.", "voice": MARKUP})
    assert MARKUP in tab.read("alert") == refusal.json()["error"]["message"]
    tab.field("Voice").evaluate("list => { list.options[0].value = 'default' }")
    tab.field("Text").fill("Yes.")
    assert np.abs(tab.speak()).max() > 0.05


def test_a_key_is_asked_for_and_a_broken_stream_is_an_error(visit, bundles, tmp_path):
    with serving(bundles("demo"), tmp_path, "--drain-timeout=0", key="sésame") as server:
        tab = visit(server)
        assert tab.read("alert") == "This server needs an API key."
        tab.field("API key").fill("barley")
        tab.press("Use key")
        assert tab.read("alert") == "That API key is wrong."
        tab.field("API key").fill("sésame")
        tab.press("Use key")
        tab.field("Text").fill(LONG_TEXT)
        assert not tab.field("API key").is_visible()
        tab.press("Speak")
        tab.wait_for_sound()

        server.process.terminate()
        assert "broke off" in tab.read("alert")
        assert "incomplete" in tab.read_take()
        server.process.wait()
        tab.press("Speak")
        assert tab.read("alert") == "The server cannot be reached."


def test_a_cloned_voice_is_chosen_and_its_name_stays_text(visit, cloner, bundles, tmp_path):
    tab = visit(cloner)
    tab.keep_short()
    tab.page.get_by_text("Clone a voice").click()
    tab.field("Name").fill(MARKUP)
    tab.field("Transcript").fill("It is me.")
    (clip := tmp_path / "me.wav").write_text("No audio.")
    tab.field("Recording").set_input_files(clip)
    tab.press("Clone")
    assert "The clip" in tab.read("alert")

    soundfile.write(clip, *make_clip(12000, 24000))
    tab.field("Recording").set_input_files([])
    tab.field("Recording").set_input_files(clip)
    tab.press("Clone")
    tab.page.get_by_text(f"Cloned {MARKUP}.").wait_for()
    assert tab.field("Voice").locator(":checked").text_content() == MARKUP
    assert tab.page.locator("img, b").count() == 0

    tab.field("Text").fill("Hallo.")
    tab.field("Language").select_option("german")
    options = {"ref_audio": clip, "ref_text": "It is me.", "language": "german", "max_frames": 20}
    expected = library(bundles("qwen3-tts-base"), "Hallo.", sampling=seeded(), **options)
    assert_same_audio(tab.speak(), expected)


def test_a_speaker_and_instructions_reach_the_model(visit, endless, bundle):
    tab = visit(endless)
    tab.keep_short()
    speaker = tab.field("Voice").locator("option").last.text_content()
    tab.field("Voice").select_option(speaker)
    tab.field("Text").fill("Hello.")
    tab.field("Instructions").fill("Whisper.")
    options = {"speaker": speaker, "instruct": "Whisper.", "max_frames": 20}
    assert_same_audio(tab.speak(), library(bundle, "Hello.", sampling=seeded(), **options))


def test_only_what_the_model_can_use_is_shown(visit, demo, cloner):
    def shown(tab):
        parts = "Clone a voice", "Instructions", "Language", "knows only these words", "API key"
        return {part for part in parts if tab.page.get_by_text(part).is_visible()}

    assert shown(visit(demo)) == {"knows only these words"}
    assert shown(visit(cloner)) == {"Clone a voice", "Language"}


def test_it_fits_a_phone(visit, cloner):
    tab = visit(cloner, viewport={"width": 320, "height": 640})
    tab.page.get_by_text("Clone a voice").click()
    tab.keep_short()
    tab.press("Speak")
    tab.read_take()
    assert tab.page.evaluate("document.documentElement.scrollWidth") == 320
    for control in tab.page.locator("a:visible, button:visible, audio, input:visible").all():
        assert control.bounding_box()["height"] >= 44  # WCAG's enhanced size for a target
