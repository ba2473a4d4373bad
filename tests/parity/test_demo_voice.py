"""The demo voice, through the ordinary exporter and runtime, to a speech recogniser."""

import re

import pytest

import talkport
from talkport.evaluation.sentences import DEMO, built_in
from tests.evaluation.judging import evaluate, invoke, recognizer
from tests.reference.transcribe import RECOGNIZER, errors_in
from tests.support import books

pytestmark = pytest.mark.judges

PARAGRAPHS = [sentence.text for sentence in built_in(DEMO)]  # of five sentences each


def test_the_shipped_demo_has_no_word_errors():
    # The base model, which is quick enough for the other tests, hears one "Hello" as "Below".
    result, found = evaluate(
        "demo", "--recognizer=openai/whisper-small", "--max-wer=0", "--seeds=1"
    )
    (bundle,) = found["bundles"]
    assert sum(take["words"] for take in bundle["takes"]) == len(" ".join(PARAGRAPHS).split())
    assert (result.exit_code, bundle["wer"]["value"], bundle["cer"]["value"]) == (0, 0, 0)


def test_whisper_understands_it_at_int8_and_int6_as_at_fp32(bundles):
    folders = [bundles("demo", precision) for precision in ("fp32", "int8", "int6")]
    result, found = evaluate(*folders, "--seeds=1", "--max-wer=5%")
    fp32, int8, int6 = (bundle["wer"]["value"] for bundle in found["bundles"])
    print(f"{int8:.1%} at int8, {int6:.1%} at int6, {fp32:.1%} at fp32")
    assert (result.exit_code, found["passed"]) == (0, True)
    assert {take["finish_reason"] for b in found["bundles"] for take in b["takes"]} == {"stop"}
    for rate in int8, int6:
        assert rate <= 0.05
        assert abs(rate - fp32) <= 0.03


@pytest.mark.parametrize("speed", [0.75, 1.5])
def test_whisper_understands_it_at_other_speeds(bundles, tmp_path, speed):
    (file := tmp_path / "a.txt").write_text("\n".join(PARAGRAPHS[:3]))
    _, found = evaluate(bundles("demo", "int8"), "--sentences", file, "--seeds=1", "--speed", speed)
    (bundle,) = found["bundles"]
    print(f"At speed {speed}: {bundle['wer']['value']:.1%}")
    assert {take["finish_reason"] for take in bundle["takes"]} == {"stop"}
    assert bundle["wer"]["value"] <= 0.1


def test_whisper_hears_no_markup_in_a_chatbots_reply(bundles):
    # Read aloud, the words and digits of these links, tags and fences would be errors.
    forms = "## {}", "- **{}**", "> _{}_<br>", "[{}](test/1234/voice)", "```speech\n{}\n```"
    clips = []
    with talkport.load(bundles("demo", "int8")) as tts:
        for seed, paragraph in enumerate(PARAGRAPHS[:2]):
            sentences = zip(forms, re.split("(?<=[.?]) ", paragraph), strict=True)
            reply = "\n\n".join(form.format(sentence) for form, sentence in sentences)
            speech = tts.speak(list(reply), seed=seed)
            assert speech.finish_reason == "stop"
            clips.append((paragraph, speech.audio, speech.sample_rate))
    rate = errors_in(recognizer(RECOGNIZER), clips)
    print(f"As Markdown, a character at a time: {rate:.1%}")
    assert rate <= 0.05


def test_whisper_hears_each_subtitle_of_a_book_and_no_markup(tmp_path):
    files = "-f", books.write_epub(tmp_path / "a.epub"), "-o", tmp_path / "a.m4b"
    subtitles = "--subtitles", tmp_path / "a.srt"
    assert invoke("speak", "-m", "demo", *files, *subtitles, "--seed", 1).exit_code == 0
    audio, rate = books.decoded(tmp_path / "a.m4b")
    clips = [
        (text, audio[max(int(rate * (start - 0.1)), 0) : int(rate * (end + 0.1))], rate)
        for text, (start, end, _) in zip(
            books.SENTENCES, books.read_cues(tmp_path / "a.srt"), strict=True
        )
    ]
    errors = errors_in(recognizer(RECOGNIZER), clips)
    print(f"A book, cut at its subtitles' times: {errors:.1%}")
    assert errors <= 0.1
