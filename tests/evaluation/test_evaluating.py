"""`talkport eval` with judges whose answers are known, so that its figures are too."""

import html
import itertools
import json
import re
import sys
from pathlib import Path

import numpy as np
import pytest
import soundfile

import talkport
from talkport.cli.evaluate import _share
from talkport.evaluation import judges
from talkport.evaluation.judges import Recognizer
from tests.evaluation.judging import error_of, invoke
from tests.reference.recording import make_clip
from tests.support import corrupt_weight

LINES = ["Hello world.", "Please call me now.", "Thank you very much."]


class Judge:
    """Hears `answers` in turn. A clip's voice is its name's first letter, and a take's is "a"."""

    def __init__(self):
        self.answers, self.audio, self.languages = itertools.repeat(""), [], set()

    def transcribe(self, audio, sample_rate, language):
        self.audio.append(audio)
        self.languages.add(language)
        return next(self.answers)

    def embed_clip(self, clip):
        return np.array([1.0, 0] if clip.name[0] == "a" else [0.6, 0.8])

    def embed(self, audio, sample_rate):
        return np.array([1.0, 0])


@pytest.fixture(autouse=True)
def judge(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    Path("a.txt").write_text("\n".join(LINES))
    judge = Judge()
    for name in "Recognizer", "SpeakerModel":
        monkeypatch.setattr(judges, name, lambda model, device: judge)
    return judge


def evaluate(*arguments):
    result = invoke("eval", "--sentences=a.txt", "--json", *arguments)
    assert result.exit_code == 0, result.stderr
    return json.loads(result.stdout)["bundles"]


def test_each_take_is_the_stream_of_its_own_seed(judge):
    judge.answers = iter([LINES[0], "Hello word.", LINES[1], LINES[1], "Thank you.", LINES[2]])
    (found,) = evaluate("demo", "--seeds=2", "--seed=7", "--speed=1.5")
    assert [take["seed"] for take in found["takes"]] == list(range(7, 13))
    with talkport.load("demo") as tts:
        speeches = [
            tts.speak(take["text"], seed=take["seed"], speed=1.5) for take in found["takes"]
        ]
    for speech, audio in zip(speeches, judge.audio, strict=True):
        np.testing.assert_allclose(audio, speech.audio, atol=1e-6)
    minutes = sum(speech.segments[-1].end - speech.segments[0].start for speech in speeches) / 60
    work, seconds = (
        sum(take[key] for take in found["takes"]) for key in ("work_seconds", "seconds")
    )
    expected = {"wer": 3 / 20, "cer": 9 / 82, "runaways": 0, "failures": 0}
    expected |= {"words_per_minute": 20 / minutes, "rtf": work / seconds}
    assert {key: found[key]["value"] for key in expected} == pytest.approx(expected)
    assert 0 < found["first_audio_ms"]["value"] < 1000 * work / 6
    assert (found["similarity"], judge.languages) == (None, {"english"})


@pytest.mark.parametrize(("limit", "status"), [("10%", 0), ("0.1", 0), ("9.9 %", 1), ("0", 1)])
def test_the_gate_shuts_above_its_limit(judge, limit, status):
    judge.answers = iter([*LINES, "Hello.", *LINES[1:]])
    result = invoke("eval", "demo", "demo", "--sentences=a.txt", "--seeds=1", "--max-wer", limit)
    assert result.exit_code == status
    assert re.search(r"^Word errors +0\.0% \(0\.0% to 36\.9%\) +10\.0% \(", result.stdout, re.M)
    assert ("but demo has 10.00%" in result.stderr) == bool(status)


def test_a_rate_at_the_very_limit_passes():
    assert [_share(f"{tenths / 10}%") for tenths in range(1000)] == [n / 1000 for n in range(1000)]


def test_only_a_steady_difference_is_marked(judge):
    judge.answers = iter([*LINES, "", *LINES[1:], "", "", ""])
    found = evaluate("demo", "demo", "demo", "--seeds=1")
    assert [bundle["wer"]["differs"] for bundle in found] == [False, False, True]
    assert found[1]["wer"]["difference"]["value"] == pytest.approx(0.2)


@pytest.mark.filterwarnings("ignore:Sentence 1 failed with seed")
def test_runaways_and_failures_are_counted_and_not_retried(bundle, copy_of):
    Path("a.txt").write_text("Hi.")
    corrupt_weight(broken := copy_of(bundle), "talker", "norm")
    endless, failing = evaluate(bundle, broken, "--seeds=2", "--top-k=5", "--report=a.html")
    assert (endless["runaways"]["value"], endless["failures"]["value"]) == (1, 0)
    assert (failing["runaways"]["value"], failing["failures"]["value"]) == (0, 1)
    assert (failing["wer"]["value"], failing["words_per_minute"]) == (1, None)
    assert Path("a.html").read_text().count("<b>ran away</b>") == 2


def test_a_model_that_takes_no_language_is_judged_in_one_without_a_warning(bundles, judge):
    options = "--sentences=a.txt", "--seeds=1", "--max-frames=2", "--language=de"
    result = invoke("eval", bundles("fish-tiny"), *options)
    assert (result.exit_code, result.stderr, judge.languages) == (0, "", {"de"})


def test_a_lists_clips_are_cloned_and_compared_with(bundles, judge):
    for name, samples in ("a.wav", 9000), ("b.wav", 12000):
        soundfile.write(name, *make_clip(samples, 24000))
    Path("a.txt").write_text("x|Said.|a.wav|Hi.\ny|Hi.|b.wav\n")
    options = bundles("qwen3-tts-base"), "--seeds=1", "--max-frames=3"
    (found,) = evaluate(*options)
    assert [take["similarity"] for take in found["takes"]] == [1, 0.6]
    with talkport.load(options[0]) as tts:
        for seed, clip in enumerate([("a.wav", "Said."), ("b.wav", None)]):
            speech = tts.speak("Hi.", voice=tts.clone(*clip), seed=seed, max_frames=3)
            np.testing.assert_allclose(judge.audio[seed], speech.audio, atol=1e-6)
    assert evaluate(*options, "--ref-audio=b.wav")[0]["similarity"]["value"] == 0.6
    assert evaluate(*options, "--speaker-model=none")[0]["similarity"] is None


def test_the_report_has_the_worst_takes_and_their_text_stays_text(bundle, judge):
    marked = '<script>alert("x y")</script> {{ 6 * 7 }} &amp; <img src=x onerror=a>'
    lines = [f"Good {word}." for word in "abcdef"]
    Path("a.txt").write_text("\n".join([*lines, marked]))
    judge.answers = iter([*lines[:3], "Good.", *lines[4:], "<b>"])
    evaluate(bundle, "--seeds=1", "--max-frames=2", "--report=a.html")
    page = Path("a.html").read_text()
    shown = re.findall(r'<p class="text" dir="auto">([^<>]*)</p>', page)
    assert list(map(html.unescape, shown)) == [marked, lines[3], *lines[:3]]
    assert not re.search("<script|<img", page)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("demo --max-wer=5", "'5' is not a share under 100%. Write it as 5% or 0.05."),
        ("demo --max-wer=nan", "is not a share"),
        ("demo --report=a.txt", "must end in .html"),
        ("demo --report=no/a.html", "there is no folder no"),
        ("demo --sentences=no.txt", "no.txt: No such file"),
        ("demo --similar-to=no.wav", "no.wav: No such file"),
        ("demo --sentences=b.txt", "demo, sentence 2: This demo voice cannot say 'Goodbye'"),
        ("demo . --sentences=a.txt", "manifest.json"),
    ],
)
def test_bad_input_is_refused_before_anything_is_judged(arguments, message, judge):
    Path("b.txt").write_text("Hello.\nGoodbye.")
    assert message in error_of(invoke("eval", *arguments.split()))
    assert judge.audio == []


def test_the_missing_extra_is_named(monkeypatch):
    monkeypatch.setattr(judges, "Recognizer", Recognizer)
    monkeypatch.setitem(sys.modules, "transformers", None)
    assert "Install talkport with its [eval] extra" in error_of(invoke("eval", "demo"))
