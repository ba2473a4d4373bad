"""What someone meets in the first minutes at a Python prompt."""

import base64
import inspect
import io
import re

import numpy as np
import pytest
import soundfile

import talkport
from talkport.runtime.audio.clips import read_clip
from tests.reference.chats import make_pixels
from tests.support.media import movie_file, wav_file


@pytest.fixture(scope="module")
def tts():
    with talkport.load("demo") as loaded:
        yield loaded


def test_a_speech_knows_its_seed_and_its_segments(tts):
    hot = talkport.Sampling(predictor_temperature=5)
    speech = tts.speak("Hello world.\n\nThank you.", sampling=hot)
    again = tts.speak("Hello world.\n\nThank you.", sampling=hot, seed=speech.seed, voice="DEMO")
    np.testing.assert_array_equal(again.audio, speech.audio)
    first, second = speech.segments
    assert (first.text, second.text) == ("Hello world.", "Thank you.")
    assert first.start < first.end < second.start - 0.69 < second.end <= speech.duration
    between = speech.audio[round(first.end * 24000) : round(second.start * 24000)]
    assert np.abs(between).max() <= 0.003


def test_a_segment_that_is_loud_to_the_last_ends_with_the_audio():
    chunk = talkport.Chunk(audio=np.ones(4800, np.float32), sample_rate=24000, codes=np.empty(0))
    assert talkport.Segment.of(chunk, 2400).end == 0.3  # which 0.1 + 0.2 is not


def test_a_speech_saves_to_a_buffer_and_plays_inline(tts):
    speech = tts.speak("Hello.")
    speech.save(wav := io.BytesIO())
    speech.save(mp3 := io.BytesIO(), format="mp3")
    inline = base64.b64decode(re.search(r'<audio.*base64,(.*)"', speech._repr_html_())[1])
    for data in wav.getvalue(), inline:
        assert soundfile.read(io.BytesIO(data), dtype="int16")[0].tobytes() == speech.pcm
    assert soundfile.info(io.BytesIO(mp3.getvalue())).format == "MP3"
    with pytest.raises(talkport.InputError, match="Unknown format"):
        speech.save(io.BytesIO(), format="mid")


def test_signatures_show_their_options(tts):
    for method in tts.speak, tts.stream, tts.stream_async, tts.open:
        assert {"text", "speaker", "speed", "seed"} < inspect.signature(method).parameters.keys()


@pytest.mark.parametrize("kind", ["wav", "ipod", "adts", "webm", "mp4"])
@pytest.mark.parametrize("wrap", [bytes, io.BytesIO])
def test_a_clip_may_be_any_recording(kind, wrap):
    tone = (8000 * np.sin(2 * np.pi * 440 * np.arange(32000) / 16000)).astype(np.int16)
    frames = [make_pixels(32, 32)] * 2 * (kind == "mp4")
    data = wav_file(tone / 32768) if kind == "wav" else movie_file(frames, tone, kind=kind)
    audio = read_clip(wrap(data), 24000, 24000 * 60)
    assert len(audio) / 24000 == pytest.approx(2, abs=0.15)  # encoders add a little
    assert np.abs(np.fft.rfft(audio, 48000)).argmax() / 2 == 440
    with pytest.raises(talkport.InputError, match=r"lasts .* s"):
        read_clip(wrap(data), 24000, 12000)


def test_a_video_without_sound_is_no_clip():
    with pytest.raises(talkport.InputError, match="has no sound"):
        read_clip(movie_file([make_pixels(32, 32)] * 2, kind="mp4"), 24000, 24000)
