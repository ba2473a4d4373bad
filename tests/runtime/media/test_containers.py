"""A clip to clone and a recording in a chat are read alike."""

import io

import numpy as np
import pytest
import soundfile

from talkport import InputError
from talkport.runtime.audio.clips import read_clip
from talkport.runtime.media.containers import decode_sound
from talkport.runtime.media.video import open_video
from tests.support import snr
from tests.support.media import movie_file, wav_file

RATE, SECONDS = 16000, 6
RANDOM = np.random.RandomState(0)
NOISE = RANDOM.normal(0, 0.1, SECONDS * RATE)
VOICE = np.sin(np.arange(2 * RATE) / 9) * np.hanning(2 * RATE) / 2
FRAMES = list(RANDOM.randint(0, 255, (12, 64, 64, 3), np.uint8))


@pytest.fixture(params=["clip", "chat"])
def read(request):
    if request.param == "clip":
        return lambda data: read_clip(data, RATE, 60 * RATE)
    return lambda data: decode_sound(data, "It", RATE, 60)


def recording(kind):
    if kind.islower():
        return movie_file(sound=np.int16(NOISE * 32768), kind=kind)
    soundfile.write(file := io.BytesIO(), NOISE, RATE, format=kind)
    return file.getvalue()


@pytest.mark.parametrize(
    "kind",
    ["WAV", "FLAC", "MP3", "OGG", "W64", "AU", "CAF", "NIST", "matroska", "webm", "mp4", "avi"],
)
def test_a_recording_is_heard_whole_or_said_to_be_cut_off(read, kind):
    data = recording(kind)
    assert len(read(data)) / RATE == pytest.approx(SECONDS, abs=0.2)
    for part in 0.5, 0.92:
        with pytest.raises(InputError, match="is cut off"):
            read(data[: int(part * len(data))])


@pytest.mark.parametrize("kind", ["matroska", "mp4", "avi"])
def test_half_a_video_is_refused(kind):
    data = movie_file(FRAMES, kind=kind)
    assert open_video(data, "It", 60).seconds > 0
    with pytest.raises(InputError, match="is cut off"):
        open_video(data[: len(data) // 2], "It", 60)


def test_a_browsers_recording_states_no_size_and_is_not_cut_off(read):
    data = recording("webm")
    size = data.index(b"\x18\x53\x80\x67") + 4
    assert len(read(data[:size] + b"\x01" + b"\xff" * 7 + data[size + 8 :])) > 5.8 * RATE


def test_what_follows_an_mp4_is_not_taken_for_a_box(read):
    assert len(read(recording("mp4") + b"TAG" + b"x" * 125)) > 5.8 * RATE


@pytest.mark.parametrize("claimed", [2 * RATE, 2 * len(NOISE) + 44])
def test_a_wav_whose_header_miscounts_is_heard_whole(read, claimed):
    data = recording("WAV")
    assert len(read(data[:40] + claimed.to_bytes(4, "little") + data[44:])) == len(NOISE)


@pytest.mark.parametrize("kind", ["WAV", "AIFF", "W64", "CAF", "mp4"])
def test_two_files_are_not_taken_for_the_first(read, kind):
    with pytest.raises(InputError, match="several files joined"):
        read(2 * recording(kind))


@pytest.mark.parametrize(
    ("gains", "gain"),
    [
        ([1, -1], 1),
        ([0.5, -1], 0.75),
        ([1, -1, 1, -1], 1),
        ([1, 0, -1], 2 / 3),
        ([1, 0], 0.5),
        ([1, 1], 1),
    ],
)
def test_an_inverted_channel_cancels_no_voice(read, gains, gain):
    hiss = np.random.RandomState(1).normal(0, 10 ** (-54 / 20), (len(VOICE), len(gains)))
    assert snr(gain * VOICE, read(wav_file(np.outer(VOICE, gains) + hiss))) > 35


def test_opposite_offsets_are_no_inversion(read):
    assert snr(VOICE, read(wav_file(VOICE[:, None] + [0.4, -0.4]))) > 100


def test_a_long_recording_keeps_its_polarity_when_the_louder_channel_changes(read):
    voice = np.tile(VOICE, 25)
    gains = np.linspace([1, -0.5], [0.5, -1], len(voice))
    assert snr(0.75 * voice, read(wav_file(voice[:, None] * gains))) > 100
