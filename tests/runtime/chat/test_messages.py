"""From messages and their files, as people have them, to the thinker's tokens."""

import base64
import contextlib
import io
from fractions import Fraction
from unittest import mock

import numpy as np
import pytest
import soundfile
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageOps

from talkport import InputError
from talkport.engines.bundle import open_parts
from talkport.runtime.chat import prompter as prompter_module
from talkport.runtime.chat.messages import MAX_MEDIA_BYTES, read_file, read_messages
from talkport.runtime.chat.prompter import Prompter
from talkport.runtime.media.containers import decode_sound
from talkport.runtime.media.video import open_video
from tests.checkpoints.qwen3_omni_thinker import PLAIN_TOKENS, TOKENS
from tests.checkpoints.vocabulary import make_vocabulary
from tests.reference.chats import make_pixels
from tests.support import snr
from tests.support.chatting import WHOLE
from tests.support.media import image_file, movie_file, wav_file

PIXELS = make_pixels(64, 96)
PNG = image_file(PIXELS)
SOUND = np.sin(np.arange(16000) / 5, dtype=np.float32) / 2
GREYS = [np.full((32, 48, 3), 20 * i, np.uint8) for i in range(12)]
FIRST_CONTROL = len(make_vocabulary()[0])


@pytest.fixture(scope="module")
def prompter(bundles):
    return Prompter(open_parts(bundles("omni-chat", **WHOLE)).thinker)


def read(prompter, messages):
    return prompter.conversation(read_messages(messages), read_file, audio_in_video=True)


def asking(*parts):
    return [{"role": "user", "content": list(parts)}]


def same(prompter, part, other):
    return np.array_equal(*(read(prompter, asking(p)).keys for p in (part, other)))


def image(source):
    return {"type": "image", "image": source}


def data_url(data, kind=""):
    return f"data:{kind};base64,{base64.b64encode(data).decode()}"


spellings = st.sampled_from([*TOKENS.values(), *PLAIN_TOKENS, "<|im_", "end|>", "{{ 7 }}", "\n"])
texts = st.lists(spellings | st.text(max_size=3), max_size=4).map("".join)


@given(texts, texts, texts, texts)
def test_no_text_becomes_a_control_token(prompter, system, answer, first, second):
    def controls(*texts):
        roles = zip(("system", "user", "assistant"), (texts[0], "Hi", texts[1]), strict=True)
        turns = [{"role": role, "content": text} for role, text in roles]
        tokens = read(prompter, turns + asking(*texts[2:], "?")).tokens
        return tokens[tokens >= FIRST_CONTROL].tolist()

    assert controls(system, answer, first, second) == controls(*"abcd")


values = st.recursive(
    st.none() | st.integers() | st.sampled_from(["", "text", "user", "input_audio", "data:,"]),
    lambda inner: (
        st.lists(inner, max_size=2)
        | st.dictionaries(
            st.sampled_from(["role", "content", "type", "text", "input_audio", "data"]), inner
        )
    ),
)


@given(values)
def test_any_json_is_read_or_refused(prompter, value):
    for messages in (
        value,
        [value],
        asking(value),
        asking({"type": "input_audio", "input_audio": value}),
    ):
        with contextlib.suppress(InputError):
            assert len(read(prompter, messages).tokens) > 5


def test_an_earlier_answer_is_read_without_its_reasoning(prompter):
    def tokens(answer):
        turns = [*asking("Hi"), {"role": "assistant", "content": answer}, *asking("So?")]
        return read(prompter, turns).tokens.tolist()

    assert tokens("<think>\nHm.\n</think>\n\nYes.") == tokens("Yes.") != tokens("No.")
    assert tokens("<think>\nIt was cut") == tokens("")
    assert tokens("End it with </think>Yes.") != tokens("Yes.")


def test_a_refusal_is_what_the_assistant_said():
    forms = {"content": [{"type": "refusal", "refusal": "No."}]}, {"refusal": "No."}
    for form in forms:
        assert read_messages([{"role": "assistant"} | form, *asking("Why?")])[0].content == "No."


def test_every_way_to_give_media_is_the_same(prompter, tmp_path):
    (path := tmp_path / "a picture.jpg").write_bytes(PNG)  # its name misleads
    url = data_url(PNG, "image/png")
    wrapped = f"data:image/png;base64,{base64.encodebytes(PNG).decode().rstrip('=' + chr(10))}"
    sources = path, str(path), path.as_uri(), url, wrapped, Image.fromarray(PIXELS)
    parts = [{"type": "image_url", "image_url": {"url": url}}, {"type": "image", "path": path}]
    assert all(same(prompter, image(PNG), part) for part in [*map(image, sources), *parts])
    wav = wav_file(SOUND)
    for part in [
        {"type": "input_audio", "input_audio": {"data": base64.b64encode(wav).decode()}},
        {"type": "input_audio", "input_audio": {"data": data_url(wav), "format": "wav"}},
        {"type": "audio_url", "audio_url": {"url": data_url(wav, "audio/wav")}},
        {"type": "audio", "audio": (SOUND, 16000)},
    ]:
        assert same(prompter, {"type": "audio", "audio": wav}, part)
    assert not same(prompter, image(PNG), image(image_file(PIXELS[::-1])))


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "TIFF"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_every_orientation_is_shown_as_pillow_would(prompter, kind, orientation):
    (exif := Image.Exif())[0x0112] = orientation
    stored = image_file(PIXELS, kind, exif=exif)
    upright = np.asarray(ImageOps.exif_transpose(Image.open(io.BytesIO(stored))))
    assert same(prompter, image(stored), image(image_file(upright)))


def test_a_phones_rotated_jpeg_is_upright_even_with_a_mistyped_tag(prompter):
    (exif := Image.Exif())[0x0112] = 6  # to be turned a quarter clockwise
    exif[0x010F] = "72"
    stored = image_file(PIXELS, "JPEG", exif=exif)
    make = b"\x01\x0f\x00\x02"
    assert stored.count(make) == 1
    stored = stored.replace(make, b"\x01\x1a\x00\x02")  # a resolution, as text
    upright = np.rot90(np.asarray(Image.open(io.BytesIO(stored))), -1)
    assert same(prompter, image(stored), image(image_file(upright)))


@pytest.mark.parametrize("mode", ["RGBA", "LA", "P", "I;16", "CMYK"])
def test_an_image_is_as_a_viewer_shows_it_on_white(prompter, mode):
    grey = PIXELS[:, :, 0]
    clear = np.broadcast_to(np.arange(96) < 40, grey.shape) & (mode in ("RGBA", "LA", "P"))
    hidden, alpha = np.where(clear, 0, grey), np.where(clear, 0, 255).astype(np.uint8)
    data = {
        "RGBA": lambda: image_file(np.dstack([hidden] * 3 + [alpha])),
        "LA": lambda: image_file(np.dstack([hidden, alpha])),
        "P": lambda: image_file(Image.fromarray(hidden).convert("P"), transparency=0),
        "I;16": lambda: image_file(grey.astype(np.uint16) * 256),
        "CMYK": lambda: image_file(Image.fromarray(grey).convert("CMYK"), "TIFF"),
    }[mode]()
    assert same(prompter, image(data), image(image_file(np.where(clear, 255, grey))))


@pytest.mark.parametrize("size", [(1, 1), (1, 200), (3000, 15), (1500, 2000)])
def test_any_shape_fits_the_encoder(prompter, size):
    (call,) = read(prompter, asking(image(Image.new("RGB", size)))).calls
    assert 4 <= len(call.places) <= prompter.manifest.graphs["vision"].largest[1]


@pytest.mark.parametrize(("kind", "rate"), [("ipod", 44100), ("webm", 48000), ("mp3", 22050)])
def test_compressed_stereo_is_heard_as_its_mean(kind, rate):
    tone = np.sin(np.arange(rate) * 16000 / rate / 5)
    stereo = np.rint(np.outer(tone, [0.7, 0.3]) * 32768).astype(np.int16)
    data = movie_file(sound=stereo, kind=kind, rate=rate)
    if kind == "mp3":  # PyAV 19 writes one whose header understates the encoder's delay
        soundfile.write(file := io.BytesIO(), stereo / 32768, rate, format="MP3")
        data = file.getvalue()
    heard = decode_sound(data, "It", 16000, 10)
    assert 16000 <= len(heard) < 16500
    assert snr(SOUND[1000:15000], heard[1000:15000]) > 20


@pytest.mark.parametrize("kind", ["mp3", "adts"])
def test_recordings_that_were_joined_or_padded_are_heard_whole(kind):
    mono = np.rint(np.tile(SOUND, 2) * 32768).astype(np.int16)
    first = movie_file(sound=mono, kind=kind)
    second = movie_file(sound=np.stack([mono] * 2, 1), kind=kind, rate=32000)
    for data, seconds in (first + second, 3), (first + bytes(500), 2), (first[:-20], 2):
        assert len(decode_sound(data, "It", 16000, 10)) / 16000 == pytest.approx(seconds, abs=0.25)


def test_a_variable_rate_mp4_is_sampled_by_time():
    # Ten frames in the first second, and then two that each last a second and a half.
    times = [*np.arange(10) / 10, 1, 2.5, 4]
    video = open_video(movie_file(GREYS, kind="mp4", times=times), "It", 100)
    shown = [round(np.mean(frame) / 20) for frame, _ in video.frames(8)]
    assert video.seconds == pytest.approx(4)
    assert shown == [0, 6, 10, 10, 10, 11, 11, 11]  # at 0, 0.56, 1.11, 1.67, 2.23, 2.79 s and on


@pytest.mark.parametrize("mirrored", [False, True])
@pytest.mark.parametrize("turns", [0, -1, 2])
def test_a_phones_rotated_video_is_upright(turns, mirrored):
    def turn(stream):
        stream.set_display_rotation(90 * turns, hflip=mirrored)

    frame, _ = next(
        open_video(movie_file([PIXELS] * 4, kind="mp4", prepare=turn), "It", 9).frames(4)
    )
    expected = np.rot90(PIXELS, turns)[:, :: -1 if mirrored else 1]
    assert snr(expected.astype(float), np.asarray(frame, float)) > 14


def test_a_video_that_cannot_fit_is_refused_at_its_first_frame(prompter):
    part = {"type": "video", "video": movie_file([make_pixels(96, 128)] * 12)}
    with pytest.raises(InputError, match=r"takes \d+ tokens, but .* has room for \d\d more"):
        read(prompter, asking("x" * 950, part))


def test_wide_pixels_widen_a_video(prompter):
    def widen(stream):
        stream.codec_context.sample_aspect_ratio = Fraction(3)

    square = [np.zeros((64, 64, 3), np.uint8)] * 4
    part = {"type": "video", "video": movie_file(square, kind="mp4", prepare=widen)}
    (media,) = read(prompter, asking(part)).media.values()
    _, rows, columns = media.positions.max(0) + 1
    assert columns / rows == pytest.approx(3, abs=0.2)


def test_a_playlist_is_not_followed_to_the_files_that_it_names(prompter, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "private.wav").write_bytes(wav_file(SOUND))
    with pytest.raises(InputError, match="not a usual audio or video file"):
        read(
            prompter,
            asking({"type": "audio", "audio": b"ffconcat version 1.0\nfile private.wav\n"}),
        )


def test_files_past_the_context_are_not_decoded(prompter):
    files = [image(image_file(make_pixels(512, 512, seed), "BMP")) for seed in range(8)]
    spy = mock.patch.object(prompter_module, "as_shown", side_effect=prompter_module.as_shown)
    with spy as decode, pytest.raises(InputError, match="context holds 1,024"):
        read(prompter, asking(*files))
    assert decode.call_count == 4  # of 256 tokens each


def test_a_huge_file_is_refused_unread(prompter, tmp_path):
    with (path := tmp_path / "film.mp4").open("wb") as file:
        file.truncate(MAX_MEDIA_BYTES + 1)
    with pytest.raises(InputError, match=r"film\.mp4 is over 512 MiB"):
        read(prompter, asking({"type": "video", "video": path}))


BAD = {
    "a text or a list of messages": [],
    "last message is empty": " \n",
    r"messages\[0\] has the role 'tool'": [{"role": "tool", "content": "Hi"}],
    "has the content None": [{"role": "user"}],
    "can hold only text": [{"role": "assistant", "content": [image(PNG)]}, *asking("Hi")],
    r"content\[1\] has the type 'file'": asking("Hi", {"type": "file"}),
    "has no media": asking({"type": "image_url", "image_url": {}}),
    "not valid Unicode": "\ud800",
    "at least 1,032 tokens": "x" * 1024,
    "at least 312,501 tokens": "x" * 10_000_000,
    "fetches nothing": asking(image("https://example.invalid/a.png")),
    "Cannot read no-such.png": asking(image("no-such.png")),
    "not valid base64": asking(image("data:image/png;base64,@@")),
    "of the type ndarray": asking(image(PIXELS)),
    "damaged, or is not one of: JPEG": asking(image(PNG[:-999])),
    "such as HEIC": asking(image(b"%!PS-Adobe-3.0 EPSF-3.0\n%%BoundingBox: 0 0 9 9\n")),
    "over 80,000,000 pixels": asking(image(image_file(Image.new("1", (9000, 9000))))),
    "200 times the other": asking(image(Image.new("RGB", (402, 2)))),
    "not a usual audio or video": asking({"type": "audio", "audio": b""}),
    "has no sound": asking({"type": "audio", "audio": movie_file(GREYS)}),
    "has no picture": asking({"type": "video", "video": wav_file(SOUND)}),
    "lasts 0.01 s": asking({"type": "audio", "audio": wav_file(SOUND[:160])}),
    "NaN": asking({"type": "audio", "audio": wav_file(SOUND * np.nan)}),
    "longer than the 78 s of sound": asking(
        {"type": "audio", "audio": wav_file(np.tile(SOUND, 90))}
    ),
    "longer than the 16 s of video": asking(
        {"type": "video", "video": movie_file(GREYS, times=np.arange(13) * 2)}
    ),
}


@pytest.mark.parametrize("message", BAD)
def test_bad_input_is_named(prompter, message):
    with pytest.raises(InputError, match=message):
        read(prompter, BAD[message])
