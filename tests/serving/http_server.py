"""A real `talkport serve` on loopback, and ways to talk to it."""

import contextlib
import io
import json
import os
import re
import subprocess
import tempfile
import time
from pathlib import Path

import httpx2
import numpy as np
import openai
import soundfile
from prometheus_client.parser import text_string_to_metric_families
from websockets.sync.client import connect

from tests.support import command_line

KEY = "sesame"
LIVE = "/v1/audio/speech/live"
SEEDED = {"seed": 1, "top_k": 5}  # as `tests.support.seeded`
PATIENCE = 120  # seconds; only a hang takes so long


class Served:
    def __init__(self, process, log):
        self.process, self._log = process, log
        eventually(lambda: "Serving on" in self.log or process.poll() is not None)
        assert process.poll() is None, self.log
        self.address = re.search(r"http://(\S+)/v1", self.log)[1]
        self.headers = {"Authorization": f"Bearer {KEY}"}
        options = {"timeout": PATIENCE, "trust_env": False}
        self.http = httpx2.Client(base_url=self.url(""), headers=self.headers, **options)
        self.client = openai.OpenAI(
            base_url=self.url("/v1"),
            api_key=KEY,
            max_retries=0,
            http_client=openai.DefaultHttpxClient(**options),
        )

    @property
    def log(self):
        return Path(self._log.name).read_text()

    def url(self, path):
        return f"http://{self.address}{path}"

    def speak(self, text="Hello there.", voice="alloy", response_format="wav", **extra):
        return self.client.audio.speech.create(
            model="tts-1",
            input=text,
            voice=voice,
            response_format=response_format,
            extra_body=SEEDED | {"max_frames": 20} | extra,
        )

    def connect(self, path=LIVE, **options):
        options.setdefault("additional_headers", self.headers)
        url = f"ws://{self.address}{path}"
        return connect(url, proxy=None, open_timeout=PATIENCE, max_queue=None, **options)

    @contextlib.contextmanager
    def live(self, text, **fields):
        """A speech whose text has not ended, so that it keeps its row."""
        with self.connect() as socket:
            usual = {"response_format": "wav", "text_timeout": 300} | SEEDED
            send(socket, "speech.start", **usual | fields)
            send(socket, "speech.text.delta", text=text)
            yield socket

    def metric(self, name, **labels):
        families = text_string_to_metric_families(self.http.get("/metrics").text)
        samples = [s for family in families for s in family.samples if s.name == name]
        assert samples or name.endswith(("_total", "_count")), f"no metric {name}"
        return sum(s.value for s in samples if labels.items() <= s.labels.items())

    def wait_until_idle(self):
        gauges = "rows_held", "queued_requests", "open_requests"
        eventually(lambda: not any(self.metric(f"talkport_{name}") for name in gauges))


@contextlib.contextmanager
def serving(bundle, voices, *options, key=KEY, program=None):
    environment = {k: v for k, v in os.environ.items() if k != "TALKPORT_API_KEY"}
    environment |= {"TALKPORT_API_KEY": key} if key else {}
    line = [*(program or command_line("talkport")), "serve", bundle, "--voices", voices]
    line += ["--port=0", "--threads=1"]
    with (
        tempfile.NamedTemporaryFile() as log,
        subprocess.Popen([*line, *options], stderr=log, env=environment) as process,
    ):
        try:
            served = Served(process, log)
            with served.http, served.client:
                yield served
            assert "Traceback" not in served.log, served.log
        finally:
            process.kill()


def eventually(condition):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.02)


def send(socket, kind, **fields):
    socket.send(json.dumps({"type": kind, **fields}))


def hear_out(socket):
    """The rest of the audio, and the event that ends it."""
    audio = b""
    while isinstance(message := socket.recv(PATIENCE), bytes):
        audio += message
    return audio, json.loads(message)


def samples(data):
    """Of WAV or bare PCM."""
    if data.startswith(b"RIFF"):
        return soundfile.read(io.BytesIO(data))[0]
    return np.frombuffer(data, "<i2") / 32768


def assert_same_audio(heard, expected):
    """To within 16 bits' rounding, and a step more for the order of a batch's sums."""
    assert np.abs(expected).max() > 0.003
    np.testing.assert_allclose(heard, expected, rtol=0, atol=1.5 / 32768)
