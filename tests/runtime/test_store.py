"""A project gives back a segment only if the same model would have made it the same way."""

import json
import shutil

import numpy as np
import pytest
from safetensors.torch import load, save_file

import talkport
from talkport import InputError, Project
from talkport.exporter.export import export
from talkport.exporter.options import ExportOptions
from tests.reference.recording import make_clip
from tests.release.archives import unpack
from tests.support import contents
from tests.support.traces import reusing_traces

pytestmark = pytest.mark.filterwarnings("ignore::talkport.TalkportWarning")  # random weights

BASE = "qwen3-tts-base"
SEGMENTS = ["One.", "Two."]
HOT = talkport.Sampling(seed=1, predictor_temperature=5)


def speak(tts, folder, text=SEGMENTS, **options):
    """The audio, and how many segments had to be spoken for it."""
    whole = text if isinstance(text, str) else None
    with Project(folder) as project, tts.open(whole, project=project, **options) as stream:
        for segment in () if whole else text:
            stream.add_segment(segment, 0.35 * (segment != text[0]))
        stream.finish()
        return np.concatenate([chunk.audio for chunk in stream]).tolist(), project.spoken


@pytest.fixture(scope="module")
def demo():
    with talkport.load("demo") as loaded:
        yield loaded


@pytest.fixture(scope="module")
def fine_tune(checkpoints, tmp_path_factory):
    """The bundle of weights that differ as those of a merged LoRA do."""

    def changed(name):
        return name.startswith("talker.model.") and name.endswith("v_proj.weight")

    folder = tmp_path_factory.mktemp("fine-tune")
    for shard in shutil.copytree(checkpoints(BASE), folder / "checkpoint").glob("*.safetensors"):
        tensors = load(shard.read_bytes())
        save_file({name: -t if changed(name) else t for name, t in tensors.items()}, shard)
    with reusing_traces():
        options = ExportOptions(precision="fp32", context=512, max_batch=4)
        export(str(folder / "checkpoint"), folder / "bundle", options)
    return folder / "bundle"


def test_a_fine_tune_speaks_for_itself_and_another_precision_need_not(bundles, fine_tune, tmp_path):
    options = {"sampling": talkport.Sampling(seed=1, top_k=0), "layout": "whole"}
    with talkport.load(bundles(BASE)) as base, talkport.load(fine_tune) as tuned:
        assert base.manifest.fingerprint == tuned.manifest.fingerprint
        first = speak(base, tmp_path / "shared", **options)
        own = speak(tuned, tmp_path / "shared", **options)
        assert first != own == speak(tuned, tmp_path / "alone", **options)
    with talkport.load(bundles(BASE, "int8")) as quantised:
        assert speak(quantised, tmp_path / "shared", **options) == (first[0], 0)


def test_takes_that_name_no_weights_go_only_to_those_that_made_them(bundles, fine_tune, tmp_path):
    unpack(tmp_path, "project-1")
    options = {"sampling": talkport.Sampling(top_k=0), "layout": "whole"}
    with talkport.load(bundles(BASE)) as base, talkport.load(fine_tune) as tuned:
        stored = {take.name: take.read_bytes() for take in tmp_path.glob("kept/*/*")}
        assert speak(tuned, tmp_path / "kept", **options)[1] == 2
        assert speak(base, tmp_path / "kept", **options)[1] == 0
    assert stored in [contents(folder) for folder in tmp_path.glob("kept/*-*")]


@pytest.mark.parametrize("text", [SEGMENTS, "One.\n\nTwo."], ids=["segments", "a whole text"])
def test_only_what_changes_the_speech_has_it_spoken_again(demo, tmp_path, text):
    default = demo.manifest.sampling.talker.temperature
    usual = {"language": "english", "seed": 1}
    audio, spoken = speak(demo, tmp_path, text, **usual)
    assert spoken == 2
    for spelling in [
        {"speaker": "demo"},
        {"speaker": " Demo"},
        {"voice": "DEMO"},
        {"language": "en-US"},
        {"instruct": " "},
        {"layout": "whole" if isinstance(text, str) else "streamed"},
        {"sampling": talkport.Sampling(temperature=default)},
        {"seed": np.int64(1), "text_timeout": 1},
    ]:
        assert speak(demo, tmp_path, text, **usual | spelling) == (audio, 0), spelling
    assert speak(demo, tmp_path, text, **usual, speed=2)[1] == 0
    for change in {"seed": 2}, {"language": "auto"}, {"sampling": HOT}:
        assert speak(demo, tmp_path, text, **usual | change)[1] == 2, change


def test_a_voice_counts_by_its_sound_and_not_by_its_file(bundles, tmp_path):
    with talkport.load(bundles(BASE)) as tts:
        voice, other = (tts.clone(make_clip(samples, 24000)) for samples in (9000, 12000))
        voice.save(path := tmp_path / "me.voice")
        options = {"folder": tmp_path / "kept", "text": "One.", "max_frames": 3}
        assert [speak(tts, voice=v, **options)[1] for v in (voice, path, other)] == [1, 0, 1]


@pytest.mark.parametrize("name", ["demo", BASE])
def test_a_whole_text_sounds_as_it_does_with_no_project_however_much_was_kept(
    bundles, tmp_path, name
):
    text, options = "One.\n\nOne.\n\nTwo.", {"sampling": HOT, "speed": 1.5}
    with talkport.load(bundles(name, "int8")) as tts:
        expected = tts.speak(text, **options).audio.tolist()
        assert speak(tts, tmp_path, text, **options) == (expected, 3)
        next(tmp_path.glob("*/1-*.npz")).write_bytes(b"damaged")
        assert speak(tts, tmp_path, text, **options) == (expected, 1)
        assert speak(tts, tmp_path, f"Ten.{text[4:]}", **options)[1] == 3


@pytest.mark.parametrize("name", ["project.json", "job.json"])
def test_a_newer_folder_is_refused_whatever_else_it_says(tmp_path, name):
    (tmp_path / name).write_text(json.dumps({"format_version": 2, "seed": "of another kind"}))
    with pytest.raises(InputError, match=r"format version 2.*Upgrade"):
        Project(tmp_path)


def test_misuse_is_named(demo, tmp_path):
    with pytest.raises(InputError, match="inside `with"):
        demo.open("One.", project=Project(tmp_path))
    with Project(tmp_path) as project:
        with pytest.raises(InputError, match="not live text"):
            demo.open(project=project).add_text("One.")
        with pytest.raises(InputError, match="not live text"):
            demo.open(["One."], project=project)
