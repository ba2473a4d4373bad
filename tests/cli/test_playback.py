"""`--play`, on a device that only notes what it is given."""

import sys
import threading
import time
from types import SimpleNamespace
from unittest import mock

import numpy as np
import pytest

import talkport
from talkport import TalkportError
from talkport.cli import playback
from talkport.cli.head_start import HeadStart, likely_seconds
from talkport.cli.playback import Player
from talkport.cli.speaking import Outputs, speak
from talkport.runtime.options import SpeechOptions
from tests.cli.paces import arrivals
from tests.runtime.audio.test_files import tone
from tests.support import snr

RATE = 48000


@pytest.fixture
def sounddevice(monkeypatch):
    module = SimpleNamespace(PortAudioError=type("PortAudioError", (Exception,), {}))
    module.query_devices = mock.Mock(return_value={"default_samplerate": float(RATE)})
    module.OutputStream = mock.MagicMock()
    module.OutputStream.return_value.__exit__.return_value = False
    monkeypatch.setitem(sys.modules, "sounddevice", module)
    return module


@pytest.fixture
def played(sounddevice):
    """The device's `write`."""
    return sounddevice.OutputStream.return_value.__enter__.return_value.write


@pytest.fixture
def clock(monkeypatch):
    monkeypatch.setattr(playback, "time", fake := SimpleNamespace(monotonic=lambda: fake.now))
    fake.now = 0
    return fake


def heard(played):
    return np.concatenate([call.args[0] for call in played.call_args_list])


def feed(write, clock, chunks):
    for clock.now, seconds in chunks:
        write(np.zeros(round(seconds * RATE), np.float32))
    time.sleep(0.05)  # in which a player that held nothing back would play


def test_playback_gives_the_device_all_of_the_audio_at_its_own_rate(played, capsys):
    with Player().playing(24000, lambda: 1) as write:
        for chunk in np.array_split(tone(24000), 5):
            write(chunk)
    assert snr(tone(RATE), heard(played)) > 70
    assert capsys.readouterr().err == ""


def test_a_slow_machine_says_so_once_and_plays_when_it_has_enough(played, clock, capsys):
    chunks, sounded = arrivals(2, [300]), threading.Event()
    played.side_effect = lambda block: sounded.set()
    with Player().playing(RATE, lambda: 24) as write:
        feed(write, clock, [chunk for chunk in chunks if chunk[0] < 24])
        assert not sounded.is_set()
        feed(write, clock, [chunk for chunk in chunks if 24 <= chunk[0] < 30])
        assert sounded.wait(60)
        feed(write, clock, [chunk for chunk in chunks if chunk[0] >= 30])
    assert len(heard(played)) == 24 * RATE
    assert capsys.readouterr().err == (  # 25 s at 2.06, and a chunk
        "This machine takes 2.0 s to make a second of speech, so playback waits about 27 s to "
        "avoid gaps.\n"
    )


def test_a_wait_ends_though_no_more_audio_comes(played):
    sounded = threading.Event()
    played.side_effect = lambda block: sounded.set()
    with Player().playing(RATE, lambda: 0) as write:
        time.sleep(0.02)
        write(np.zeros(RATE // 25, np.float32))
        assert sounded.wait(60)


def test_speech_that_ends_early_is_played_at_once(played, clock):
    with Player().playing(RATE, lambda: 1000) as write:
        feed(write, clock, arrivals(8, [25]))
    assert len(heard(played)) == 2 * RATE


def test_an_interruption_drops_what_is_held(played, clock):
    def interrupt():
        with Player().playing(RATE, lambda: 1000) as write:
            feed(write, clock, arrivals(8, [25]))
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        interrupt()
    played.assert_not_called()


def test_a_full_queue_ends_the_wait(played, clock, monkeypatch):
    monkeypatch.setattr(playback, "_AHEAD_BLOCKS", 5)
    with Player().playing(RATE, lambda: 1000) as write:
        feed(write, clock, arrivals(8, [25]))
        assert len(heard(played)) >= 1.5 * RATE


@pytest.mark.parametrize("live", [False, True])
def test_the_rule_is_told_of_the_text_and_for_live_text_of_the_work(played, bundles, live):
    words = ["Hello ", "world, ", "it ", "works."]
    with (
        talkport.load(bundles("demo"), threads=1) as tts,
        mock.patch.object(HeadStart, "add", autospec=True, side_effect=HeadStart.add) as add,
    ):
        text = iter(words) if live else "".join(words)
        assert speak(tts, text, SpeechOptions(), Outputs(player=Player()), lambda share: None)
    _, _, seconds, expected, worked = zip(*(call.args for call in add.call_args_list), strict=True)
    assert len(heard(played)) == pytest.approx(sum(seconds) * RATE, abs=2)
    assert expected[-1] == pytest.approx(likely_seconds("".join(words)))
    assert 0 < worked[0] < worked[-1] if live else set(worked) == {None}


def test_without_a_device_or_the_library_playback_says_what_to_do(sounddevice, monkeypatch):
    sounddevice.query_devices.side_effect = sounddevice.PortAudioError("Error querying device -1")
    with pytest.raises(TalkportError, match=r"default audio device .* Use -o"):
        Player()
    monkeypatch.setitem(sys.modules, "sounddevice", None)
    with pytest.raises(TalkportError, match=r"\[play\] extra"):
        Player()
