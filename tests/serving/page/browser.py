"""A headless Chromium, and a tab of it that shows the server's page."""

import contextlib
import os
import re
import shutil
from pathlib import Path

import numpy as np
import soundfile
import soxr

import talkport
from tests.serving.http_server import PATIENCE, SEEDED, eventually

LONG_TEXT = "Hello world, it works. " * 400  # over ten minutes of speech


def library(bundle, text, **options):
    with talkport.load(bundle, threads=1) as tts:
        audio = np.concatenate([chunk.audio for chunk in tts.stream(text, **options)])
        return soxr.resample(audio, tts.sample_rate, 24000)


@contextlib.contextmanager
def chromium():
    from playwright.sync_api import sync_playwright  # other suites collect this without it

    program = shutil.which(os.environ.get("CHROMIUM", "chromium"))
    assert program, "Install Chromium (Debian's package is chromium), or set CHROMIUM to its path."
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=["--disable-gpu"])


class Tab:
    def __init__(self, page, server):
        self.page, self._server, self._urls, self._faults = page, server, [], []
        page.set_default_timeout(PATIENCE * 1000)
        page.on("request", lambda request: self._urls.append(request.url))
        page.on("pageerror", lambda error: self._faults.append(error))
        page.add_init_script(path=Path(__file__).with_name("listener.js"))
        page.goto(server.url("/"))
        page.locator("form:visible").first.wait_for()

    def field(self, label):
        return self.page.get_by_label(label, exact=True)

    def press(self, name):
        self.page.get_by_role("button", name=name, exact=True).click()

    def read(self, role):
        """The text of the status or the alert, once there is one."""
        return self.page.get_by_role(role).filter(has_text=re.compile(".")).text_content()

    def read_take(self):
        return self.page.get_by_text("Last take").text_content()

    def download(self):
        with self.page.expect_download() as download:
            self.page.get_by_role("link", name="Download").click()
        saved, rate = soundfile.read(download.value.path())
        assert rate == 24000
        return saved

    def options(self, label):
        return self.field(label).locator("option").all_text_contents()

    def focused(self):
        return self.page.evaluate("document.activeElement.id")

    def keep_short(self, max_frames=20):
        """Random weights do not stop by themselves."""

        def add_limit(route):
            limit = SEEDED | {"max_frames": max_frames}
            route.continue_(post_data=route.request.post_data_json | limit)

        self.page.route("**/v1/audio/speech", add_limit)

    def wait_for_sound(self):
        eventually(lambda: self.page.evaluate("isSounding()"))

    def speak(self):
        """The samples that were scheduled, once they have been played."""
        self.page.evaluate("scheduled.length = 0")
        self.press("Speak")
        self.page.locator("#stop[aria-disabled=true]").wait_for()
        assert self.page.get_by_role("alert", include_hidden=True).text_content() == ""
        pieces = self.page.evaluate("""scheduled.map(({when, now, source: {buffer}}) =>
            [when, now, buffer.sampleRate, [...buffer.getChannelData(0)]])""")
        end = 0
        for when, now, rate, samples in pieces:
            assert rate == 24000
            start = round(when * rate)
            # Only a player that has run dry may leave a gap.
            assert start == end or start > now * rate >= end
            end = start + len(samples)
        return np.concatenate([samples for *_, samples in pieces])

    def check_conduct(self):
        own = self._server.url("/")
        assert own in self._urls
        assert [url for url in self._urls if not url.removeprefix("blob:").startswith(own)] == []
        assert self._faults == []
