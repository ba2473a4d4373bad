"""From a clip, in any usual form, to a cloned voice."""

import io
import os
import re
import shutil
import struct
import wave
import weakref
from dataclasses import replace
from unittest import mock

import numpy as np
import pytest
import soundfile
import soxr

import talkport
from talkport import InputError, TalkportWarning
from talkport.engines.ort.encoder import Encoder
from talkport.runtime.audio.clips import decode_clip, read_clip
from talkport.runtime.audio.files import audio_writer
from talkport.runtime.generation.request import CodecPriming
from talkport.runtime.voices import voice as voice_files
from tests.reference.recording import make_clip
from tests.support import GREEDY, error_line, run, snr

RATE = 24000
TIME = np.arange(RATE) / RATE
TONES = (np.sin(2 * np.pi * 220 * TIME) + np.sin(2 * np.pi * 950 * TIME)) * np.hanning(RATE) / 3


def write(path, audio=TONES, rate=RATE, channels=1, **options):
    audio = soxr.resample(audio, RATE, rate)
    soundfile.write(path, np.tile(audio[:, None], channels), rate, **options)
    return path


# The limits follow from each format's precision: 6 dB a bit, or a lossy codec's noise.
@pytest.mark.parametrize(
    ("name", "options", "decibels"),
    [
        ("a.wav", {"subtype": "FLOAT"}, 100),
        ("a.WAV", {"rate": 44100, "channels": 2, "subtype": "PCM_24"}, 80),
        ("a.wav", {"rate": 8000, "subtype": "PCM_U8"}, 25),
        ("a.wav", {"rate": 8000, "subtype": "ULAW"}, 25),
        ("a.wav", {"rate": 48000, "channels": 6, "format": "WAVEX"}, 70),
        ("声 1.flac", {"rate": 96000}, 70),
        ("a.mp3", {"rate": 44100, "channels": 2}, 15),
        ("a.ogg", {"rate": 22050}, 15),
        ("a.opus", {"rate": 48000, "format": "OGG", "subtype": "OPUS"}, 15),
        ("misnamed.mp3", {"format": "WAV"}, 70),
    ],
)
def test_usual_files_give_the_same_samples(tmp_path, name, options, decibels):
    audio = read_clip(write(tmp_path / name, **options), RATE, 2 * RATE)
    assert (audio.dtype, snr(TONES, audio) > decibels) == (np.float32, True)


@pytest.mark.parametrize(
    "samples", [TONES, np.stack([TONES] * 2), np.stack([TONES] * 2, 1), np.int16(TONES * 32768)]
)
def test_arrays_give_the_same_samples(samples):
    assert snr(TONES, read_clip((samples, RATE), RATE, RATE)) > 70


BAD_CLIPS = {
    "is silent": lambda path: write(path, TONES * 0 + 0.1),
    "lasts 0.1 s": lambda path: write(path, TONES[: RATE // 10]),
    "lasts 0 s": lambda path: soundfile.write(path, TONES[:0], RATE),
    "lasts 3 s, but .* 0.2 to 2 s": lambda path: write(path, np.tile(TONES, 3)),
    "NaN": lambda path: soundfile.write(path, TONES * np.nan, RATE, "FLOAT"),
    "not a usual audio": lambda path: path.write_text("<html>Not found</html>"),
    "damaged": lambda path: path.touch(),
    "big-endian WAV": lambda path: write(path, endian="BIG"),
    "No such file": lambda path: None,
    "Is a directory": lambda path: path.mkdir(),
}


@pytest.mark.parametrize("message", BAD_CLIPS)
def test_a_clip_that_cannot_give_a_voice_is_refused(tmp_path, message):
    BAD_CLIPS[message](tmp_path / "a.wav")
    with pytest.raises(InputError, match=rf"a\.wav.*{message}"):
        read_clip(tmp_path / "a.wav", RATE, 2 * RATE)


@pytest.mark.parametrize("name", ["a.wav", "a.rf64", "a.aiff", "a.flac", "a.mp3", "a.ogg"])
def test_a_file_that_was_cut_off_is_refused(tmp_path, name):
    noise = np.random.RandomState(0).normal(0, 0.1, 8 * RATE)
    data = write(tmp_path / name, noise).read_bytes()
    (tmp_path / name).write_bytes(data[: len(data) * 3 // 5])
    with pytest.raises(InputError, match=r"cut off|damaged"):
        read_clip(tmp_path / name, RATE, 10 * RATE)


def test_an_ogg_that_lost_pages_is_refused(tmp_path):
    noise = np.random.RandomState(0).normal(0, 0.1, 8 * RATE)
    pages = write(tmp_path / "a.ogg", noise).read_bytes().split(b"OggS")
    del pages[4 : len(pages) // 2]
    with pytest.raises(InputError, match="cut off"):
        read_clip(b"OggS".join(pages), RATE, 10 * RATE)


@pytest.mark.parametrize(
    ("kind", "subtype"),
    [
        (kind, subtype)
        for kind in ("WAV", "AIFF", "FLAC")
        for subtype in soundfile.available_subtypes(kind)
        if subtype.startswith(("PCM", "FLOAT", "DOUBLE", "ULAW", "ALAW"))
    ],
)
def test_a_lossless_clip_has_the_samples_that_libsndfile_reads(kind, subtype):
    noise = np.random.RandomState(0).uniform(-1, 1, (44101, 2))
    soundfile.write(file := io.BytesIO(), noise, 44100, subtype, format=kind)
    expected, _ = soundfile.read(io.BytesIO(file.getvalue()), dtype="float32")
    audio, rate = decode_clip(file.getvalue(), "It", 2)
    assert rate == 44100
    np.testing.assert_array_equal(audio, expected)


def test_recordings_in_two_forms_are_joined(tmp_path):
    first = write(tmp_path / "a.mp3").read_bytes()
    second = write(tmp_path / "b.mp3", rate=44100, channels=2).read_bytes()
    audio = read_clip(first + second, RATE, 9 * RATE)
    assert len(audio) / RATE == pytest.approx(2, abs=0.15)
    assert np.sum(audio**2) == pytest.approx(2 * np.sum(TONES**2), rel=0.05)


def claiming(flac, samples):
    return flac[:22] + samples.to_bytes(4, "big") + flac[26:]  # the end of STREAMINFO's count


def with_cover(mp3):
    item = struct.pack("<II", 200_000, 2) + b"Cover Art (Front)\0"
    item += np.random.RandomState(0).bytes(200_000)
    return mp3 + item + b"APETAGEX" + struct.pack("<4I8x", 2000, len(item) + 32, 1, 0)


def headerless(mp3):
    return mp3[mp3.index(mp3[:2], 100) :]  # from its second frame


@pytest.mark.parametrize(
    ("name", "change", "seconds"),
    [
        ("a.flac", lambda data: claiming(data, 0), 4),
        ("a.flac", lambda data: claiming(data, RATE), 4),
        ("a.wav", lambda data: b"ID3\4\0\0\0\0\1\2" + bytes(130) + data, 4),
        ("a.mp3", with_cover, 4),
        ("a.mp3", lambda data: with_cover(data) + b"TAG" + bytes(125), 4),
        ("a.mp3", headerless, 4),
        ("a.mp3", lambda data: with_cover(headerless(data)), 4),
        ("a.mp3", lambda data: data + data, 8),
        ("a.ogg", lambda data: data + data, 8),
    ],
)
def test_a_clip_lasts_as_long_as_it_decodes(tmp_path, name, change, seconds):
    data = change(write(tmp_path / name, np.tile(TONES, 4)).read_bytes())
    assert len(read_clip(data, RATE, 9 * RATE)) / RATE == pytest.approx(seconds, abs=0.15)


def test_a_wav_from_a_pipe_is_read_to_its_end_under_any_name(tmp_path):
    with (
        (tmp_path / "a.raw").open("wb") as file,
        audio_writer(file, ".wav", RATE, pipe=True) as put,
    ):
        put(TONES)
    assert snr(TONES, read_clip(tmp_path / "a.raw", RATE, RATE)) > 70


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("higgs-tiny", {"ref_audio": (TONES, RATE)}, "needs the transcript"),
        ("higgs-tiny", {"ref_text": "Hi."}, "no ref_audio"),
        ("higgs-tiny", {"ref_audio": TONES, "ref_text": "Hi."}, "its bytes, or a pair"),
        ("omni-tiny", {"ref_audio": (TONES, RATE), "ref_text": "Hi."}, "cannot clone"),
    ],
)
def test_an_incomplete_request_is_refused(bundles, name, options, message):
    with talkport.load(bundles(name)) as tts, pytest.raises(InputError, match=message):
        tts.stream("Hello.", **options)


BASE = "qwen3-tts-base"
CLIP = make_clip(RATE, RATE)


def codes(tts, **options):
    speech = tts.speak("Hello there.", sampling=GREEDY, max_frames=8, **options)
    return speech.codes.tolist(), speech.audio.tolist()


@pytest.mark.parametrize(
    ("name", "text"), [(BASE, "Me."), (BASE, None), ("fish-tiny", "Me."), ("higgs-tiny", "Me.")]
)
def test_a_saved_voice_equals_its_clip_and_needs_no_encoding(bundles, tmp_path, name, text):
    clip = CLIP[0][: RATE // 4 if name == "fish-tiny" else None], RATE
    with talkport.load(bundles(name)) as tts:
        expected = codes(tts, ref_audio=clip, ref_text=text, raw=True)
        tts.clone(clip, text, raw=True).save(tmp_path / "me.voice")
    with (
        talkport.load(bundles(name)) as tts,
        mock.patch.object(Encoder, "run", side_effect=AssertionError),
        mock.patch.object(CodecPriming, "take_frames", side_effect=AssertionError),
    ):
        assert codes(tts, voice=tmp_path / "me.voice", raw=True) == expected


def test_a_voice_serves_every_precision_and_no_other_model(bundles, tmp_path):
    soundfile.write(tmp_path / "me.wav", *CLIP)
    arguments = bundles(BASE), "me.wav", "--text", "Me.", "-o", "me.voice"
    assert run("talkport", "voice", *arguments, cwd=tmp_path).returncode == 0
    options = "--voice", "me.voice", "--greedy", "--max-frames", 3, "-o", "a.wav"
    assert run("tts-run", "Hi", "-m", bundles(BASE, "int8"), *options, cwd=tmp_path).returncode == 0
    line = error_line(run("tts-run", "Hi", "-m", bundles("higgs-tiny"), *options, cwd=tmp_path))
    assert f"me.voice was made for {BASE}" in line


def test_a_clip_that_ends_in_mid_word_is_padded_and_never_heard(bundles):
    with talkport.load(bundles(BASE)) as tts:
        padded = np.pad(CLIP[0], (0, RATE // 2)), RATE
        found = codes(tts, ref_audio=CLIP, ref_text="Me.")
        assert found == codes(tts, ref_audio=padded, ref_text="Me.", raw=True)
        assert found != codes(tts, ref_audio=CLIP, ref_text="Me.", raw=True)
    assert len(found[1]) == 1920 * len(found[0])


def test_streams_in_two_voices_and_a_bad_request_leave_each_other_alone(bundles):
    with talkport.load(bundles(BASE)) as tts:
        voices = [tts.clone((CLIP[0][: RATE // n], RATE), "Me.") for n in (1, 2, 3)]
        alone = [codes(tts, voice=voice)[1] for voice in voices]
        options = {"sampling": GREEDY, "max_frames": 8}
        streams = [tts.stream("Hello there.", voice=voice, **options) for voice in voices]
        heard = [[next(streams[0])], [next(streams[1])], []]
        with pytest.raises(InputError, match="silent"):
            tts.stream("Hello.", ref_audio=(np.zeros(RATE), RATE))
        for i in 0, 2, 1:  # the third takes the row of the first
            heard[i] += streams[i]
    assert [np.concatenate([c.audio for c in chunks]).tolist() for chunks in heard] == alone


def test_a_state_from_another_release_is_made_again_from_the_codes(bundles):
    with talkport.load(bundles(BASE)) as tts:
        voice = tts.clone(CLIP, "Me.")
        expected = codes(tts, voice=voice)
        voice._reference = replace(voice._reference, codec_state={"other": np.zeros(3)})
        assert codes(tts, voice=voice) == expected


VOICE_DAMAGE = {
    "is damaged": lambda data: data[:-1] + bytes([data[-1] ^ 1]),
    "damaged": lambda data: data[: len(data) // 2],
    "or is not a voice file": lambda data: b"RIFF" + bytes(100),
    "not a voice": lambda data: b"",
    "format version 7.*Upgrade": lambda data: data.replace(b'version":"1"', b'version":"7"'),
}


@pytest.mark.parametrize("message", VOICE_DAMAGE)
def test_a_damaged_or_newer_voice_file_is_refused(bundles, tmp_path, message):
    with talkport.load(bundles(BASE)) as tts:
        tts.clone(CLIP, "Me.").save(path := tmp_path / "me.voice")
        path.write_bytes(VOICE_DAMAGE[message](path.read_bytes()))
        with pytest.raises(InputError, match=message):
            tts.stream("Hello.", voice=path)


def test_a_base_model_without_a_voice_warns(bundles):
    with talkport.load(bundles(BASE)) as tts, pytest.warns(TalkportWarning, match="arbitrary"):
        tts.stream("Hello.")


def test_the_command_clones_as_the_library_does(bundles, tmp_path):
    folder, clip = bundles("higgs-tiny"), write(tmp_path / "me.flac", rate=44100, channels=2)
    options = "--ref-audio", clip, "--ref-text", "Me.", "--greedy", "--max-frames", 5
    run("tts-run", "Hi.", "-m", folder, *options, "--save-codes=c.npy", "-o", "a.wav", cwd=tmp_path)
    with talkport.load(folder) as tts:
        cloned, other = (
            tts.speak("Hi.", ref_audio=audio, ref_text="Me.", sampling=GREEDY, max_frames=5).codes
            for audio in (clip, (TONES[::2], RATE))
        )
    assert np.load(tmp_path / "c.npy").tolist() == cloned.tolist() != other.tolist()


def test_a_closed_model_does_not_load_its_encoder_again(bundles):
    with talkport.load(bundles(BASE)) as tts:
        tts.clone(CLIP)
    with pytest.raises(talkport.EngineError, match="closed"):
        tts.clone(CLIP)


def test_a_bundle_that_is_exported_over_is_not_mixed_with_the_new_one(bundles, copy_of):
    with talkport.load(folder := copy_of(bundles(BASE))) as tts:
        shutil.rmtree(folder)
        shutil.copytree(bundles("higgs-tiny"), folder)
        with pytest.raises(talkport.BundleError, match=r"was replaced.*Load it again"):
            tts.clone(CLIP)
        shutil.rmtree(folder)
        shutil.copytree(bundles(BASE), folder)  # the same bytes are the same bundle
        assert codes(tts, voice=tts.clone(CLIP))


def spying(owner, name):
    return mock.patch.object(owner, name, autospec=True, side_effect=getattr(owner, name))


def test_clips_that_take_turns_are_each_encoded_once(bundles):
    with talkport.load(bundles(BASE)) as tts, spying(Encoder, "run") as encodings:
        for divisor in (1, 2, 3) * 2:
            tts.stream("Hi.", ref_audio=(CLIP[0][: RATE // divisor], RATE), ref_text="Me.")
    assert encodings.call_count == 3


def test_a_voice_file_is_read_once_until_it_changes(bundles, tmp_path):
    with talkport.load(bundles(BASE)) as tts, spying(voice_files, "_read") as reads:
        for divisor in 1, 2:
            (voice := tts.clone((CLIP[0][: RATE // divisor], RATE))).save(tmp_path / "me.voice")
            os.utime(tmp_path / "me.voice", (0, 0))  # as if it had been there for long
            for _ in range(3):
                assert codes(tts, voice=tmp_path / "me.voice") == codes(tts, voice=voice)
    assert reads.call_count == 2


def test_closing_the_model_from_inside_a_clone_as_a_signal_handler_would_does_not_hang(bundles):
    tts, encode = talkport.load(bundles(BASE)), Encoder.run

    def interrupted(*arguments):
        tts.close()
        return encode(*arguments)

    with (
        mock.patch.object(Encoder, "run", interrupted),
        pytest.raises(talkport.EngineError, match="closed"),
    ):
        tts.clone(CLIP, "Me.")


def test_a_dropped_model_frees_its_encoder_at_once(bundles):
    tts = talkport.load(bundles(BASE))
    tts.clone(CLIP)
    encoder = weakref.ref(tts._model.cloner._encoder)
    del tts
    assert encoder() is None


@pytest.mark.parametrize("claimed", [0, RATE // 2])
def test_a_wav_that_understates_its_length_is_read_whole(claimed):
    """As the `wave` module writes one to a pipe, with the size of its first piece."""
    samples = np.round(TONES * 32767).astype("<i2")
    with wave.open(file := io.BytesIO(), "wb") as writer:
        writer.setparams((1, 2, RATE, 0, "NONE", ""))
        writer.writeframes(samples[:claimed].tobytes())
    whole = file.getvalue() + samples[claimed:].tobytes()
    np.testing.assert_array_equal(read_clip(whole, RATE, 9 * RATE), samples / 32768)
    if claimed:
        assert len(read_clip(file.getvalue() + b"ID3" + bytes(9000), RATE, 9 * RATE)) == claimed


@pytest.mark.parametrize("claimed", [0, RATE])
@pytest.mark.parametrize(
    ("kind", "before_size", "order"),
    [
        ("WAV", rb"data", "little"),
        ("AIFF", rb"SSND", "big"),
        ("AU", rb"\.snd....", "big"),
        ("RF64", rb"ds64.{12}", "little"),
    ],
)
def test_any_uncompressed_file_may_understate_its_audio_alone(kind, before_size, order, claimed):
    soundfile.write(file := io.BytesIO(), TONES, RATE, "PCM_16", format=kind)
    place = re.search(before_size, data := file.getvalue(), re.DOTALL).end()
    size = (claimed + 8 * (kind == "AIFF")).to_bytes(4, order)
    found = read_clip(data[:place] + size + data[place + 4 :], RATE, 9 * RATE)
    np.testing.assert_allclose(found, TONES, atol=2**-14)


def test_what_follows_a_wav_is_not_taken_for_its_audio():
    soundfile.write(file := io.BytesIO(), TONES, RATE, "PCM_16", format="WAV")
    junk = b"JUNK" + (9000).to_bytes(4, "little") + bytes(9000)
    assert len(read_clip(file.getvalue() + junk, RATE, 9 * RATE)) == len(TONES)
    with pytest.raises(InputError, match="several files joined"):
        read_clip(file.getvalue() * 2, RATE, 9 * RATE)
