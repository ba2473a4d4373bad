"""A real server whose model clones, has no speakers, and speaks at 44.1 kHz."""

import base64
import io
import re
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import numpy as np
import openai
import pytest
import soundfile
import soxr
from websockets.exceptions import InvalidStatus

import talkport
from talkport.runtime.audio.clips import decode_clip
from talkport.runtime.serving.http.errors import ApiError
from talkport.runtime.serving.http.voices import Voices
from tests.reference.recording import make_clip
from tests.serving.http_server import assert_same_audio, hear_out, samples, send, serving
from tests.support import seeded, snr

VOICES = "/v1/audio/voices"
RATE = 44100


def encoded(audio, rate, kind="WAV", **options):
    soundfile.write(file := io.BytesIO(), audio, rate, format=kind, **options)
    return file.getvalue()


CLIP = make_clip(RATE // 4, RATE)
WAV = encoded(*CLIP, subtype="FLOAT")
BASE64 = base64.b64encode(WAV).decode()
DATA_URL = f"data:audio/wav;base64,{BASE64}"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("outer") / "voices"


@pytest.fixture(scope="module")
def server(bundles, folder):
    with serving(bundles("fish-tiny"), folder, "--strict", key=None) as served:
        yield served


@pytest.fixture(scope="module")
def tts(bundles):
    with talkport.load(bundles("fish-tiny"), threads=1) as loaded:
        yield loaded


def library(tts, **options):
    stream = tts.stream("Hello there.", sampling=seeded(), max_frames=20, **options)
    return np.concatenate([chunk.audio for chunk in stream])


def heard(server, voice):
    return samples(server.speak(voice=voice).content)


def register(server, name, clip=WAV, **extra):
    return server.client.audio.voices.create(
        name=name, consent="given", audio_sample=clip, extra_body={"ref_text": "Me."} | extra
    )


def names(server):
    return [voice["name"] for voice in server.http.get(VOICES).json()["data"]]


def test_pcm_is_at_24_khz_whatever_the_model(server, tts):
    assert tts.sample_rate == RATE
    pcm = server.speak(response_format="pcm").content
    assert snr(soxr.resample(heard(server, "default"), RATE, 24000), samples(pcm)) > 40


@pytest.mark.parametrize("fields", [{"instructions": "Slowly."}, {"language": "dutch"}])
def test_options_that_the_model_would_ignore_are_refused(server, fields):
    with pytest.raises(openai.BadRequestError, match=r"so leave the \w+ out"):
        server.speak(**fields)


def test_each_language_has_a_default_voice_of_its_own(server, tts):
    german = tts.open(
        "Hello there.", sampling=seeded(), max_frames=20, language="de", fixed_voice=True
    )
    heard = samples(server.speak(language="german").content)
    assert_same_audio(heard, np.concatenate([chunk.audio for chunk in german]))
    assert server.speak(language="en").content == server.speak().content
    assert server.speak(language="de").content != server.speak().content


def test_a_request_may_bring_the_clip_to_clone(server, tts):
    cloned, before = library(tts, ref_audio=CLIP, ref_text="Me."), names(server)
    for fields in [
        {"ref_audio": DATA_URL, "ref_text": "Me.", "task_type": "Base"},
        {"reference_audio": BASE64, "reference_text": "Me."},
        {"references": [{"audio_path": DATA_URL, "text": "Me."}]},
    ]:
        assert_same_audio(samples(server.speak(**fields).content), cloned)
    with server.live("Hello there.", ref_audio=DATA_URL, ref_text="Me.", max_frames=20) as live:
        send(live, "speech.text.done")
        assert_same_audio(samples(hear_out(live)[0]), cloned)
    assert names(server) == before


def test_a_clip_that_cannot_be_cloned_gives_no_other_voice(server, tmp_path):
    (path := tmp_path / "me.wav").write_bytes(WAV)
    elsewhere = str(path), path.as_uri(), server.url("/v1/models?clip"), "/" * 300 + str(path)
    for fields, message in [
        *(({"ref_audio": place}, "reads no files and fetches no URLs") for place in elsewhere),
        ({"ref_audio": "data:audio/wav;base64,@@"}, "ref_audio is not valid base64"),
        ({"ref_audio": "data:;base64," + "A" * 400_000}, "not a usual audio"),
        ({"ref_text": None}, "in the field ref_text"),
        ({"ref_audio": None}, "no ref_audio"),
        ({"voice": "me"}, "both a voice and a ref_audio"),
    ]:
        with pytest.raises(openai.BadRequestError, match=message):
            server.speak(**{"ref_audio": DATA_URL, "ref_text": "Me."} | fields)
    assert "GET /v1/models" not in server.log


def test_a_voice_that_is_deleted_as_it_is_read_is_unknown(tts, tmp_path):
    voices = Voices(tts, mock.Mock(voices=tmp_path, aliases={}))
    voices.register("me", WAV, "Me.", "")

    def deleting(path, load=tts.load_voice):
        voices.delete("me")
        return load(path)

    with mock.patch.object(tts, "load_voice", deleting), pytest.raises(ApiError) as caught:
        voices.options("me")
    assert (caught.value.status, caught.value.code) == (400, "voice_not_found")


def test_a_voice_outlives_its_server_until_it_is_deleted(server, bundles, folder, tts):
    cloned = library(tts, ref_audio=CLIP, ref_text="Me.")
    with serving(bundles("fish-tiny"), folder) as first:  # killed at the end
        voice = register(first, "Nova")
    assert "Nova" in names(server)  # another process, which has only the folder to go by
    assert_same_audio(heard(server, {"id": voice.id}), cloned)
    assert_same_audio(heard(server, "nova"), cloned)
    assert server.client.audio.voices.delete(voice.id).deleted
    assert not list(folder.glob(f"*/{voice.id}*"))
    assert_same_audio(heard(server, "nova"), heard(server, "default"))  # as OpenAI's name again
    with pytest.raises(openai.NotFoundError):
        server.client.audio.voices.delete(voice.id)


def test_a_name_is_taken_once(server):
    with ThreadPoolExecutor() as pool:
        tries = [
            pool.submit(register, server, name) for name in ("Zo\xeb", " ZOE\u0308", "default")
        ]
    assert sum(isinstance(one.exception(), openai.ConflictError) for one in tries) == 2
    assert server.client.audio.voices.delete("zo\xeb").deleted


@pytest.mark.parametrize("name", ["../../outside", "a/b\\c", "声", "CON"])
def test_a_name_never_becomes_a_path(server, folder, name):
    voice = register(server, name)
    assert name in names(server)
    for path in filter(lambda path: path.is_file(), folder.parent.rglob("*")):
        pattern = r"voices/\w{16}/(\.lock|voice_\w{24}\.(voice|json))"
        assert re.fullmatch(pattern, path.relative_to(folder.parent).as_posix())
    assert server.client.audio.voices.delete(name).id == voice.id


def test_a_request_cannot_name_a_file(server, tts, tmp_path):
    tts.clone(CLIP, "Me.").save(voice := tmp_path / "me.voice")
    (clip := tmp_path / "me.wav").write_bytes(WAV)
    voice.with_suffix(".json").write_text("{}")
    for name in voice, voice.with_suffix(""), voice.as_uri():
        with pytest.raises(openai.BadRequestError, match="Unknown voice"):
            server.speak(voice=str(name))
    fields = {"name": "me", "ref_text": "Me.", "audio_sample": str(clip)}
    reply = server.http.post(VOICES, files={name: (None, text) for name, text in fields.items()})
    assert "must be an uploaded file" in reply.json()["error"]["message"]


@pytest.mark.parametrize(
    ("name", "clip", "extra", "message"),
    [
        ("x", b"<html>", {}, "not a usual audio"),
        ("x", WAV[: len(WAV) // 2], {}, "lasts|cut off"),
        ("x", encoded(np.zeros(RATE), RATE), {}, "silent"),
        ("x", WAV, {"ref_text": " "}, "ref_text"),
        ("x", WAV, {"pitch": "2"}, "no field"),
        ("x", WAV, {"type": "prompt"}, "audio_sample"),
        (" ", WAV, {}, "1 to 100"),
        ("a\nb", WAV, {}, "printable"),
        ("voice_" + "0" * 24, WAV, {}, "not an id"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_registration_leaves_nothing(server, name, clip, extra, message):
    before = names(server)
    with pytest.raises(openai.BadRequestError, match=message):
        register(server, name, clip, **extra)
    assert names(server) == before


def test_a_clip_that_would_unpack_to_too_much_is_refused():
    clip = encoded(np.zeros((RATE, 8)), RATE, "FLAC")
    assert decode_clip(clip, "It", 2, max_values=8 * RATE)[0].shape == (RATE, 8)
    with pytest.raises(talkport.InputError, match="too much to unpack"):
        decode_clip(clip, "It", 2, max_values=8 * RATE - 1)


def test_a_damaged_voice_fails_alone_and_its_path_stays_in_the_log(server, folder):
    voice = register(server, "damaged")
    (path,) = folder.glob(f"*/{voice.id}.voice")
    path.write_bytes(b"")
    with pytest.raises(openai.InternalServerError) as caught:
        server.speak(voice="damaged")
    assert (path.name in caught.value.message, path.name in server.log) == (False, True)
    assert server.speak().content
    assert server.client.audio.voices.delete("damaged").deleted


def test_a_voice_with_a_damaged_record_is_still_listed(server, folder):
    voice = register(server, "nameless")
    next(folder.glob(f"*/{voice.id}.json")).write_text("{")
    assert voice.id in server.http.get(VOICES).text
    assert server.speak(voice="nameless").content
    assert server.client.audio.voices.delete(voice.id).deleted


@pytest.mark.parametrize("field", ["language", "voice", "seed", "response_format", "speed"])
def test_an_error_does_not_echo_a_huge_value(server, field):
    reply = server.http.post("/v1/audio/speech", json={"input": "Hi.", field: "x" * 100_000})
    assert (reply.status_code, len(reply.content) < 2000) == (400, True)


def test_without_a_key_other_sites_pages_are_kept_out(server):
    foreign = "http://pages.invalid"
    assert server.http.post(VOICES, headers={"Origin": foreign}).status_code == 403
    assert server.http.get(VOICES, headers={"Origin": server.url("")}).status_code == 200
    with pytest.raises(InvalidStatus, match="403"):
        server.connect(origin=foreign)
