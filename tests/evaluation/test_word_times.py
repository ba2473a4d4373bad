"""Word times from the real aligner, against speech whose words were put at known places."""

import base64
import io
import re
import sys

import numpy as np
import pytest
import soundfile

import talkport
from talkport.runtime.audio.pauses import audible_span
from tests.evaluation.judging import aligner, error_of, invoke
from tests.serving.http_server import serving
from tests.support import ROOT
from tests.support.books import read_cues

pytestmark = pytest.mark.judges

RATE = 24000
WRITTEN = "<think>Be kind.</think>**Hello** Nguyen, please call 59.\n\nThank you!"
WORDS = ["Hello", "Nguyen,", "please", "call", "59.", "Thank", "you!"]


@pytest.fixture(scope="module")
def tts():
    with talkport.load("demo") as demo:
        yield demo


@pytest.fixture(scope="module")
def expected(tts):
    return tts.speak(WRITTEN, pronounce={"Nguyen": "world"}, seed=1, aligner=aligner())


def joined(tts, words, gaps):
    """A chunk of each word's own sound after its gap, and their true times."""
    pieces, times, end = [], [], 0
    for word, gap in zip(words, gaps, strict=True):
        sound = tts.speak(f"{word}.", seed=1).audio
        pieces += np.zeros(round(gap * RATE), np.float32), sound[slice(*audible_span(sound))]
        start, end = end + len(pieces[-2]), end + len(pieces[-2]) + len(pieces[-1])
        times.append((start / RATE, end / RATE))
    codes, text = np.empty((0, 0), np.int32), " ".join(words)
    chunk = talkport.Chunk(audio=np.concatenate(pieces), sample_rate=RATE, codes=codes, text=text)
    return chunk, np.array(times)


def times_of(words):
    return np.array([(word.start, word.end) for word in words])


def test_times_lie_within_80_ms_of_the_truth(tts):
    words = tts.manifest.voices.demo_voice.words
    # Most words touch, so that silence alone cannot tell them apart.
    gaps = np.random.default_rng(0).choice([0, 0, 0, 0.05, 1.5], len(words))
    chunk, truth = joined(tts, words, gaps)
    assert chunk.duration > 30  # which takes two windows
    errors = np.abs(times_of(aligner().words([chunk])) - truth)
    print(f"Median {np.median(errors):.3f} s, p90 {np.percentile(errors, 90):.3f} s")
    assert np.median(errors, 0).max() <= 0.08
    assert np.percentile(errors, 90) <= 0.08


def test_a_numeral_is_aligned_as_it_is_read(tts):
    chunk, truth = joined(tts, ["seven", "zero", "six", "now"], [0] * 4)
    words = aligner().words([talkport.Chunk(**vars(chunk) | {"text": "7 0 6 now"})])
    np.testing.assert_allclose(times_of(words), truth, atol=0.08)


def test_a_speech_has_the_words_that_were_given(expected):
    assert expected.text == "Hello world, please call five nine. Thank you!"
    assert [word.text for word in expected.words] == WORDS
    times = times_of(expected.words)
    assert (np.diff(times.ravel()) >= 0).all()
    edges = [(segment.start, segment.end) for segment in expected.segments]
    np.testing.assert_allclose(
        [times[0, 0], times[4, 1], times[5, 0], times[6, 1]], np.ravel(edges), atol=0.08
    )


def test_a_speech_can_be_timed_afterwards(expected):
    words = aligner().words(expected, WRITTEN)
    assert [word.text for word in words] == WORDS
    np.testing.assert_allclose(times_of(words), times_of(expected.words), atol=0.02)


def test_the_manuals_example_prints_its_words(capsys, monkeypatch):
    (example,) = re.findall(r"```python\n(.*?)```", (ROOT / "docs/evaluation.md").read_text(), re.S)
    monkeypatch.setattr(talkport, "Aligner", aligner)
    exec(example, {})
    assert capsys.readouterr().out.split()[::3] == ["Please", "call", "59."]


def test_fragments_and_a_streams_chunks_give_the_same_words(tts):
    text = "We can speak now."
    whole = tts.speak(text, seed=1, layout="streamed", aligner=aligner()).words
    assert [word.text for word in whole] == text.split()
    assert tts.speak(["We c", None, "an speak now."], seed=1, aligner=aligner()).words == whole
    assert aligner().words(tts.stream(text, seed=1, layout="streamed")) == whole


def test_words_that_were_never_reached_are_left_out(tts):
    text = "Good morning, thank you very much."
    whole = tts.speak(text, seed=1, aligner=aligner())
    frames = round(whole.words[3].start / whole.duration * len(whole.codes))
    cut = tts.speak(text, seed=1, max_frames=frames, aligner=aligner())
    assert [word.text for word in cut.words] == ["Good", "morning,", "thank"]
    assert aligner().words(cut) == cut.words
    assert tts.speak("...", aligner=aligner()).words == ()


def test_subtitles_time_each_word_as_it_is_written(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("talkport.cli.word_times.Aligner", lambda model: aligner())
    (tmp_path / "say.txt").write_text("Nguyen = world")
    (tmp_path / "a.csv").write_text('text\n"Hello Nguyen, please call 59."\nThank you!\n')
    common = "speak", "-m", "demo", "--seed=1", "--pronounce=say.txt", "--word-times"
    assert invoke(*common, "--batch=a.csv", "-o", "a.wav", "--subtitles=a.srt").exit_code == 0
    cues = read_cues(tmp_path / "a.srt")
    assert [text for *_, text in cues] == WORDS
    audio, _ = soundfile.read("a.wav")
    for start, end, _ in cues:  # all of the sound lies in the cues
        part = audio[round(start * RATE) : round(end * RATE)]
        assert np.abs(part).max() > 0.05
        part[:] = 0
    assert np.abs(audio).max() < 0.05
    assert invoke(*common, WRITTEN, "-o", "b.wav", "--subtitles=b.vtt").exit_code == 0
    (start, _, first), (*_, second) = read_cues(tmp_path / "b.vtt")
    stamp = r"<00:00:(\d\d\.\d{3})>"
    assert (
        re.sub(stamp, "|", f"{first} {second}") == "Hello |Nguyen, |please |call |59. Thank |you!"
    )
    stamps = np.array(re.findall(stamp, first), float) - start
    np.testing.assert_allclose(stamps, [cue[0] - cues[0][0] for cue in cues[1:5]], atol=0.02)
    assert "needs --subtitles" in error_of(invoke(*common, "Hello.", "-o", "c.wav"))


def test_a_whole_response_has_the_audio_and_its_words(expected, tmp_path):
    request = {"input": WRITTEN, "pronounce": {"Nguyen": "world"}, "seed": 1, "word_times": True}
    program = sys.executable, "-m", "talkport"
    with serving("demo", tmp_path, "--word-times", program=program) as server:
        reply = server.http.post("/v1/audio/speech", json=request | {"response_format": "wav"})
        for streamed in {"stream": True}, {"stream_format": "sse"}:
            refusal = server.http.post("/v1/audio/speech", json=request | streamed)
            assert (refusal.status_code, refusal.json()["error"]["param"]) == (400, "word_times")
    assert reply.headers["content-type"] == "application/json"
    fields = reply.json()
    assert fields.keys() == {"audio", "words", "finish_reason", "seed", "seconds", "usage"}
    audio, _ = soundfile.read(io.BytesIO(base64.b64decode(fields["audio"])))
    np.testing.assert_allclose(audio, expected.audio, atol=1e-4)
    assert [word["word"] for word in fields["words"]] == WORDS
    times = [(word["start"], word["end"]) for word in fields["words"]]
    np.testing.assert_allclose(times, times_of(expected.words), atol=0.005)
