"""`talkport eval` with real judges, and its report in a real browser."""

import shutil

import numpy as np
import pytest

import talkport
from talkport.evaluation.judges import SpeakerModel
from tests.evaluation.judging import error_of, evaluate, invoke, read, recognizer, recordings
from tests.reference.transcribe import RECOGNIZER, errors_in
from tests.serving.page.browser import chromium
from tests.support import edit_tensors
from tests.support.traces import reusing_traces

pytestmark = pytest.mark.judges

LINES = "We can speak now.", "Please call me today.", "This is a very good model."


@pytest.fixture(scope="module")
def resemblyzer(tmp_path_factory):
    from tests.evaluation.resemblyzer import save

    return save(tmp_path_factory.mktemp("resemblyzer"))


@pytest.fixture(scope="module")
def damaged(checkpoints, tmp_path_factory):
    """The demo, with the rows of each of its predictor's heads in reverse."""

    def reverse(tensors):
        heads = [name for name in tensors if "code_predictor.lm_head" in name]
        assert heads
        tensors |= {name: tensors[name].flip(0) for name in heads}

    folder = tmp_path_factory.mktemp("damaged")
    edit_tensors(shutil.copytree(checkpoints("demo"), folder / "checkpoint"), reverse)
    with reusing_traces():
        return talkport.export(folder / "checkpoint", folder / "<i>x", max_batch=4, context=512)


def test_a_damaged_predictor_fails_the_gate_and_is_heard_in_the_report(damaged, tmp_path):
    (file := tmp_path / "a.txt").write_text("\n".join(LINES))
    options = "--sentences", file, "--seeds=1", "--max-wer=0", "--report", tmp_path / "a.html"
    result, found = evaluate("demo", damaged, *options)
    sound, broken = (bundle["wer"] for bundle in found["bundles"])
    print(f"Word errors: {sound['value']:.0%}, and {broken['value']:.0%} when damaged")
    assert (result.exit_code, found["passed"], sound["value"]) == (1, False, 0)
    assert broken["value"] > 0.5
    assert result.stderr.splitlines()[-1] == (
        f"Error: Word errors may be at most 0.00%, but {damaged} has {broken['value']:.2%}."
    )
    with chromium() as browser:
        page, urls, complaints = browser.new_page(), [], []
        page.on("request", lambda request: urls.append(request.url))
        page.on("console", lambda message: complaints.append(message.text))
        page.goto(url := (tmp_path / "a.html").as_uri())
        assert str(damaged) in page.get_by_role("alert").text_content()
        row = page.get_by_role("row").filter(has_text="Word errors").get_by_role("cell")
        assert [text.split("%")[0] for text in row.all_text_contents()] == [
            "0.0",
            f"{100 * broken['value']:.1f}",
        ]
        chart = page.get_by_role("img", name="Word errors")
        left, width = (chart.bounding_box()[side] for side in ("x", "width"))
        dots = [dot.bounding_box() for dot in chart.locator("circle").all()]
        places = [(dot["x"] + dot["width"] / 2 - left) / width for dot in dots]
        assert places == pytest.approx([0, broken["value"] / broken["high"]], abs=0.01)
        played = page.evaluate("""() => Promise.all([...document.querySelectorAll("audio")].map(
            async audio => { audio.muted = true; await audio.play(); return audio.duration }))""")
        seconds = [take["seconds"] for bundle in found["bundles"] for take in bundle["takes"]]
        assert sorted(played) == pytest.approx(sorted(seconds), abs=0.01)
        assert page.locator("del").count() >= len(LINES)
        assert page.locator("i").count() == 0
        assert ([u for u in urls if not u.startswith("data:")], complaints) == ([url], [])


def test_whisper_is_right_about_real_readers_even_past_30_seconds():
    clips = recordings("librivox")
    audio = np.concatenate([np.pad(read(path)[0], (0, 40000)) for path in clips])
    assert len(audio) - len(read(list(clips)[-1])[0]) - 40000 > 30 * 16000
    # The last clip, a ninth of the words, lies beyond Whisper's first window.
    text = " ".join(clips.values())
    assert errors_in(recognizer(RECOGNIZER), [(text, audio, 16000)]) < 0.1


def test_similarity_tells_real_speakers_apart(resemblyzer):
    model = SpeakerModel(resemblyzer)
    voices = [(who, model.embed_clip(p)) for who in ("librivox", "cards") for p in recordings(who)]
    # Single pairs may overlap, as in Resemblyzer's own code: some of these clips last 1 s.
    own, other = (
        np.array([[x @ y for b, y in voices if (a == b) == same and x is not y] for a, x in voices])
        for same in (True, False)
    )
    for kind, values in ("One speaker", own), ("Two speakers", other):
        print(f"{kind}: {values.mean():.2f}, from {values.min():.2f} to {values.max():.2f}")
    assert (own.shape, other.shape) == ((10, 4), (10, 5))
    assert (own.max(1) > other.max(1)).all()
    assert (own.mean(1) > other.mean(1)).all()
    # Resemblyzer's own `embed_utterance` gives these clips 0.83 and 0.67.
    assert (own.mean(), other.mean()) == pytest.approx((0.83, 0.67), abs=0.02)


def test_the_demo_is_more_like_itself_than_like_a_reader(resemblyzer, tmp_path):
    with talkport.load("demo") as tts:
        tts.speak("Good morning, thank you very much.", seed=1).save(own := tmp_path / "own.wav")
    (file := tmp_path / "a.txt").write_text("\n".join(LINES))
    options = "demo", "--sentences", file, "--seeds=1", "--speaker-model", resemblyzer
    itself, reader = (
        evaluate(*options, "--similar-to", clip)[1]["bundles"][0]["similarity"]
        for clip in (own, next(iter(recordings("librivox"))))
    )
    assert itself["low"] > reader["high"]


def test_an_x_vector_model_gives_transformers_own_embedding(tmp_path):
    import torch
    import transformers

    torch.manual_seed(0)
    sizes = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    sizes |= {"intermediate_size": 16, "conv_dim": [8] * 7, "tdnn_dim": [16] * 5}
    model = transformers.WavLMForXVector(transformers.WavLMConfig(**sizes)).eval()
    features = transformers.Wav2Vec2FeatureExtractor(return_attention_mask=True)
    model.save_pretrained(tmp_path), features.save_pretrained(tmp_path)
    audio = np.random.default_rng(0).uniform(0.1, 0.5, 24000).astype(np.float32)
    with torch.no_grad():
        expected = model(**features(audio, sampling_rate=16000, return_tensors="pt")).embeddings
    ours = SpeakerModel(tmp_path)
    np.testing.assert_allclose(ours.embed(audio, 16000), (expected / expected.norm())[0], atol=1e-5)
    assert np.isfinite(ours.embed(audio[:100], 16000)).all()


def test_a_model_that_cannot_judge_is_refused_in_a_line(tmp_path):
    clip = next(iter(recordings("cards")))
    judged = "eval", "demo", "--recognizer", RECOGNIZER, "--similar-to", clip
    line = error_of(invoke(*judged, "--speaker-model", "facebook/wav2vec2-base-960h"))
    assert "as the speaker model: it has no classifier.bias, so it was trained for another" in line
    assert "as the recogniser: " in error_of(invoke("eval", "demo", "--recognizer", tmp_path))
    assert "neither a folder nor" in error_of(invoke("eval", "demo", "--recognizer=./none"))
    assert "cannot run on 'abacus'" in error_of(invoke("eval", "demo", "--judge-device=abacus"))
