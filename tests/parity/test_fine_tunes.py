"""Fine-tunes that upstream's own tools make and save, against upstream on those files."""

import subprocess

import numpy as np
import pytest

import talkport
from talkport.exporter.families import read_models
from talkport.exporter.verify import verify
from tests.parity.test_upstream import MIN_SNR
from tests.reference.recording import load_recording
from tests.support import GREEDY, ROOT, snr
from tests.support.models import differences
from tests.support.traces import reusing_traces

pytestmark = [pytest.mark.published, pytest.mark.filterwarnings("ignore:.*model stopped before")]

MERGE_TOLERANCE = 1e-5  # weights are below 10, and PEFT sums in another order


def made_by(environment, script, tmp_path_factory):
    folder = tmp_path_factory.mktemp(script)
    line = ROOT / environment / "bin/python", "-m", f"tests.reference.{script}", folder
    subprocess.run(line, cwd=ROOT, check=True)
    return folder


@pytest.fixture(scope="module")
def qwen(tmp_path_factory):
    return made_by(".venv-qwen", "fine_tune_qwen3_tts", tmp_path_factory)


@pytest.fixture(scope="module")
def others(tmp_path_factory):
    return made_by(".venv-others", "fine_tune_others", tmp_path_factory)


def read(folder, codec=None, lora=None, thinker=None):
    return read_models(str(folder), codec, thinker=thinker, lora=lora)[1]


def export_and_compare(folder, base):
    with reusing_traces():
        options = {"precision": "fp32", "context": 512, "lora": folder / "lora"}
        bundle = talkport.export(folder / base, folder / "bundle", **options)
    with talkport.load(bundle) as tts:
        for label, case in load_recording(folder / "recording.npz")[0].items():
            options = case.options | {"sampling": GREEDY, "raw": True}
            speech, letters = tts.speak(**options), iter(options.pop("text"))
            np.testing.assert_array_equal(speech.codes, case.codes, label)
            np.testing.assert_array_equal(tts.speak(letters, **options).codes, case.codes, label)
            assert len(case.codes) > 2
            assert snr(case.audio, speech.audio) >= MIN_SNR, label
    return bundle


def test_qwen3_tts_with_a_kept_speaker_encoder_an_adapter_and_tags(qwen):
    bundle = export_and_compare(qwen, "speaker")
    assert differences(read(qwen / "both"), read(qwen / "speaker", lora=qwen / "lora")) == []
    options = {"checkpoint": str(qwen / "speaker"), "text": "Hi [laugh]", "frames": 2}
    assert {report.passed for report in verify(bundle, lora=qwen / "lora", **options)} == {True}
    with pytest.raises(talkport.InputError, match=r"a folder named lora.*--lora"):
        verify(bundle, **options)


def test_higgs_with_dora_a_trained_token_and_sound_tags(others):
    export_and_compare(others / "higgs", "base")


def test_higgs_merged_by_peft_and_saved_by_transformers_5(others):
    folder = others / "higgs"
    ours = read(folder / "base", lora=folder / "lora")
    found = differences(ours, read(folder / "merged", folder / "codec"), MERGE_TOLERANCE)
    assert sorted(found) == [".0.codec_source.folder", ".0.codec_source.name"]  # a copy's place


def test_qwen3_omni_merged_by_peft_and_saved_by_transformers_5(others):
    folder = others / "omni"
    assert not (folder / "merged" / "vocab.json").exists()
    ours = read(folder / "base", lora=folder / "lora", thinker=True)
    theirs = read(folder / "merged", thinker=True)
    assert differences(ours, theirs, MERGE_TOLERANCE) == []
    assert theirs.thinker.media.pixel_mean == (0.25, 0.5, 0.75)
    assert differences(read(folder / "base", thinker=True).thinker.thinker, theirs.thinker.thinker)
