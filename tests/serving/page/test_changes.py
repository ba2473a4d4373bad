"""The page stays truthful while voices, files and the server itself change under it."""

import contextlib
import os
import signal

import pytest
import soundfile

from tests.reference.recording import make_clip
from tests.serving.http_server import eventually, serving
from tests.serving.page.browser import LONG_TEXT

pytestmark = pytest.mark.browser


@pytest.fixture
def clip(tmp_path):
    soundfile.write(path := tmp_path / "me.wav", *make_clip(12000, 24000))
    return path


def fill_in_clone(tab, name, clip):
    tab.page.get_by_text("Clone a voice").click()
    tab.field("Name").fill(name)
    tab.field("Recording").set_input_files(clip)


def register(server, name, clip):
    files = {"audio_sample": clip.read_bytes()}
    server.http.post("/v1/audio/voices", data={"name": name}, files=files).raise_for_status()


def voice_names(server):
    return [voice["name"] for voice in server.http.get("/v1/audio/voices").json()["data"]]


@contextlib.contextmanager
def suspended(server):
    server.process.send_signal(signal.SIGSTOP)
    try:
        yield
    finally:
        server.process.send_signal(signal.SIGCONT)


def test_a_cloned_voice_is_deleted_once_that_is_confirmed(visit, cloner, clip):
    register(cloner, name := "a/b?c #1", clip)
    tab = visit(cloner)
    button = tab.page.get_by_role("button", name="Delete voice")
    assert not button.is_visible()
    tab.field("Voice").select_option(label=name)
    tab.page.once("dialog", lambda question: question.dismiss())
    button.press("Enter")
    assert name in voice_names(cloner)
    tab.page.once("dialog", lambda question: question.accept())
    button.press("Enter")
    assert tab.read("status") == f"Deleted {name}."
    assert name not in voice_names(cloner) + tab.options("Voice")
    assert (button.is_visible(), tab.focused()) == (False, "voice")


def test_voices_that_come_and_go_elsewhere_are_noticed(visit, cloner, clip):
    tab = visit(cloner)
    register(cloner, "Elsewhere", clip)
    tab.field("Voice").focus()
    tab.field("Voice").select_option(label="Elsewhere")
    cloner.http.delete("/v1/audio/voices/Elsewhere").raise_for_status()
    tab.press("Speak")
    assert "Unknown voice" in tab.read("alert")  # and no other voice speaks in its place
    tab.page.get_by_text("The server no longer has the voice Elsewhere.").wait_for()
    assert "Elsewhere" not in tab.options("Voice")


def test_a_clip_that_changed_is_asked_for_again(visit, cloner, clip):
    tab = visit(cloner)
    fill_in_clone(tab, "Changed", clip)
    tab.field("Recording").evaluate("input => input.files[0].size")  # as a file dialog reads it
    soundfile.write(clip, *make_clip(14000, 24000))
    os.utime(clip, (1e9, 1e9))
    tab.press("Clone")
    assert tab.read("alert") == "me.wav has changed or moved. Choose the file again."
    tab.field("Recording").set_input_files(clip)
    tab.press("Clone")
    tab.page.get_by_text("Cloned Changed.").wait_for()


def test_busy_and_idle_buttons_keep_the_focus(visit, cloner, clip):
    tab, held = visit(cloner), []
    tab.page.route("**/speech", lambda route: None)  # which never answers
    tab.press("Speak")
    tab.page.locator("#stop").press("Enter")
    assert tab.read("status") == "Stopped."
    tab.page.screenshot()  # a browser drops the focus when it next draws
    assert tab.focused() == "stop"

    fill_in_clone(tab, "default", clip)
    tab.page.route("**/voices", lambda route: held.append(route))
    for _ in range(2):
        tab.page.locator("#clone").press("Enter")
    tab.page.screenshot()
    eventually(lambda: tab.focused() == "clone" and held)
    (upload,) = held
    upload.continue_()
    assert "already a voice" in tab.read("alert")
    assert tab.focused() == "clone"


def test_a_new_key_or_model_is_met_without_a_reload(visit, bundles, clip, tmp_path):
    def restarted(name, *options, **key):
        return serving(bundles(name), tmp_path, f"--port={port}", *options, **key)

    with serving(bundles("qwen3-tts-wide"), tmp_path, key=None) as server:
        tab, port = visit(server), server.address.split(":")[1]
        assert tab.options("Language")[:2] == ["Server default", "From the text"]
        tab.field("Language").select_option("german")
        tab.field("Voice").select_option("vivian")
        tab.field("Instructions").fill("Whisper.")
    with restarted("qwen3-tts-base", "--strict", key="new"):
        tab.press("Speak")
        tab.field("API key").fill("new")
        tab.press("Use key")
        tab.page.get_by_text("The server no longer has the voice vivian.").wait_for()
        assert tab.field("Language").input_value() == "german"
        tab.keep_short()
        tab.press("Speak")
        assert "incomplete" not in tab.read_take()  # the hidden instructions would be refused
    with restarted("fish-tiny", "--max-upload=1", key=None) as server:
        tab.page.evaluate("dispatchEvent(new Event('focus'))")  # a headless window never loses it
        tab.page.get_by_text(server.http.get("/v1/models").json()["data"][0]["id"]).wait_for()

        # Unlike the others, this model needs a transcript.
        fill_in_clone(tab, "Me", clip)
        tab.press("Clone")
        assert tab.read("alert").endswith("in the field Transcript.")
        (large := tmp_path / "large.wav").write_bytes(bytes(30_000_000))
        tab.field("Recording").set_input_files(large)
        tab.press("Clone")
        assert tab.read("alert").startswith("The recording is 30 MB. This server takes up to 1 MB.")


def test_a_busy_server_is_waited_for(visit, demo):
    tab, held = visit(demo), []
    tab.page.clock.install()
    tab.page.route("**/speech", lambda route: held.append(route))
    tab.field("Text").fill("Yes.")
    tab.press("Speak")
    for _ in range(6):
        with tab.page.expect_response("**/health"):
            tab.page.clock.fast_forward(4000)
    assert tab.read("status") == "Waiting for audio…"
    held[0].continue_()
    tab.page.get_by_text("Spoke for").wait_for()


@pytest.mark.parametrize("midway", [False, True])
def test_a_suspended_server_is_an_error_with_a_retry(visit, demo, midway):
    tab = visit(demo)
    tab.page.clock.install()
    tab.field("Text").fill(LONG_TEXT)
    if midway:
        tab.field("Speed").fill("4")  # so that what came is soon played
        tab.press("Speak")
        eventually(lambda: tab.page.evaluate("scheduled.length"))
    with suspended(demo):
        if not midway:
            tab.press("Speak")
        tab.page.get_by_text("Waiting for audio…").wait_for()
        alert = tab.page.get_by_text("The server has stopped answering.")
        eventually(lambda: tab.page.clock.fast_forward(5000) or alert.is_visible())
    demo.wait_until_idle()  # as the request was given up
    tab.field("Text").fill("Yes.")
    tab.page.get_by_role("button", name="Try again").press("Enter")
    tab.page.get_by_text("Spoke for").wait_for()
    assert tab.page.evaluate("document.activeElement.textContent") == "Speak"
