"""What earlier releases stored still opens and speaks. Never make these archives again.

Each holds a tiny Qwen3-TTS Base bundle with random weights, a voice file made with it, and in
`upstream.npz` what `qwen-tts` said with the same weights and clip. A new format adds an archive.
"""

import json
import zipfile

import numpy as np
import pytest

import talkport
from talkport.engines import manifest
from talkport.runtime.voices import voice
from tests.support import GREEDY, ROOT, snr

ARCHIVES = sorted((ROOT / "tests" / "release" / "stored").glob("bundle-*.zip"))


def test_the_present_formats_have_an_archive():
    name = f"bundle-{manifest.FORMAT_VERSION}-voice-{voice.FORMAT_VERSION}.zip"
    assert name in [archive.name for archive in ARCHIVES]


@pytest.mark.parametrize("archive", ARCHIVES, ids=lambda path: path.stem)
def test_a_stored_bundle_and_voice_give_upstreams_speech(archive, tmp_path):
    with zipfile.ZipFile(archive) as stored:
        stored.extractall(tmp_path)
    with np.load(tmp_path / "upstream.npz") as upstream, talkport.load(tmp_path / "bundle") as tts:
        options = json.loads(str(upstream["options"])) | {"sampling": GREEDY, "raw": True}
        fresh = tts.clone((upstream["clip"], 24000), str(upstream["transcript"]), raw=True)
        for chosen in tmp_path / "me.voice", fresh:
            speech = tts.speak(voice=chosen, **options)
            np.testing.assert_array_equal(speech.codes, upstream["codes"])
            assert snr(upstream["audio"], speech.audio) >= 60


@pytest.mark.parametrize("archive", ARCHIVES, ids=lambda path: path.stem)
def test_a_stored_voice_fits_a_new_export_of_its_weights(archive, bundles, tmp_path):
    with zipfile.ZipFile(archive) as stored:
        stored.extractall(tmp_path)
    with (
        np.load(tmp_path / "upstream.npz") as upstream,
        talkport.load(bundles("qwen3-tts-base")) as tts,
    ):
        options = json.loads(str(upstream["options"])) | {"sampling": GREEDY, "raw": True}
        speech = tts.speak(voice=tmp_path / "me.voice", **options)
        np.testing.assert_array_equal(speech.codes, upstream["codes"])
        assert snr(upstream["audio"], speech.audio) >= 60
