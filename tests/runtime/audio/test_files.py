"""Audio out: each format, and other rates."""

import io

import numpy as np
import pytest
import soundfile

from talkport import InputError, Speech
from talkport.runtime.audio.files import SUFFIXES, audio_file, audio_writer
from tests.support import snr


def tone(rate, hertz=440):
    time = np.arange(rate) / rate
    return (0.5 * np.sin(2 * np.pi * hertz * time) * np.sin(np.pi * time) ** 2).astype(np.float32)


@pytest.mark.parametrize(
    ("name", "model_rate", "asked", "rate", "decibels"),
    [
        ("a.wav", 24000, 8000, 8000, 70),
        ("a.FLAC", 24000, None, 24000, 70),
        ("a.flac", 44100, 48000, 48000, 70),
        ("a.mp3", 24000, None, 24000, 20),
        ("a.mp3", 44100, 8000, 8000, 20),
        ("a.opus", 44100, None, 48000, 20),
        ("a.ogg", 24000, 8000, 8000, 15),
        ("a.pcm", 24000, 16000, 16000, 70),
    ],
)
def test_a_tone_written_in_chunks_reads_back(tmp_path, name, model_rate, asked, rate, decibels):
    with audio_file(tmp_path / name, model_rate, asked) as write:
        for chunk in np.array_split(tone(model_rate), [0, 7, 2000, 2001]):
            write(chunk)
    raw = {"samplerate": rate, "channels": 1, "format": "RAW", "subtype": "PCM_16"}
    audio, found_rate = soundfile.read(tmp_path / name, **raw if name == "a.pcm" else {})
    assert (found_rate, snr(tone(rate), audio) > decibels) == (rate, True)


@pytest.mark.parametrize(("suffix", "subtype"), [(".mulaw", "ULAW"), (".alaw", "ALAW")])
def test_telephone_samples_read_back(tmp_path, suffix, subtype):
    with audio_file(path := tmp_path / f"a{suffix}", 8000) as write:
        write(tone(8000))
    audio, _ = soundfile.read(path, samplerate=8000, channels=1, format="RAW", subtype=subtype)
    assert snr(tone(8000), audio) > 35  # G.711 gives about 38 dB


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_a_full_disk_is_one_error(suffix, capfd):
    with (
        pytest.raises(OSError, match="No space left"),
        open("/dev/full", "wb") as file,  # noqa: PTH123
        audio_writer(file, suffix, 24000) as write,
    ):
        write(np.tile(tone(24000), 9))
    assert not capfd.readouterr().err


@pytest.mark.parametrize("pipe", [False, True])
def test_a_ctrl_c_is_never_dropped_with_some_of_the_audio(tmp_path, pipe):
    class Interrupted(io.BufferedWriter):
        def write(self, data):  # where Python runs a signal's handler
            raise KeyboardInterrupt

    with Interrupted(io.FileIO(path := tmp_path / "a.mp3", "w")) as file:
        try:
            with audio_writer(file, ".mp3", 24000, pipe=pipe) as write:
                write(tone(24000))
        except KeyboardInterrupt:
            assert pipe
        else:
            assert snr(tone(24000), soundfile.read(path)[0]) > 20


def test_what_a_lower_rate_cannot_hold_is_filtered_out(tmp_path):
    speech = Speech(
        audio=tone(24000, 6000), sample_rate=24000, codes=None, finish_reason="stop", seed=0
    )
    speech.save(tmp_path / "a.wav", sample_rate=8000)
    assert np.abs(soundfile.read(tmp_path / "a.wav")[0]).max() < 1e-3


@pytest.mark.parametrize(("name", "rate"), [("a.opus", 44100), ("a.mp3", 20000), ("a.wav", 8)])
def test_a_rate_that_the_format_cannot_hold_is_refused(tmp_path, name, rate):
    with pytest.raises(InputError, match=str(rate)), audio_file(tmp_path / name, 24000, rate):
        pass
    assert not list(tmp_path.iterdir())
