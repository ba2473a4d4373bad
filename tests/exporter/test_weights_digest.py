"""`weights_sha256` changes with every weight that a bundle uses, and with nothing else."""

import json
from dataclasses import replace

import msgspec
import pytest
import torch
from safetensors.torch import load_file, save_file

from talkport import BundleError
from talkport.engines.bundle import open_bundle, open_parts, write_manifest
from talkport.exporter import checkpoint
from talkport.exporter.families import read_model, read_models
from tests.support import edit_tensors
from tests.support.chatting import WHOLE
from tests.support.models import described

SMALL = "qwen3-tts-small"


def digest(folder, codec=None):
    return read_model(str(folder), codec)[1].weights_sha256()


@pytest.mark.parametrize("name", ["qwen3-tts-base", "omni-chat", "fish-tiny", "higgs-tiny"])
def test_it_reads_every_tensor_that_the_model_does(checkpoints, monkeypatch, name):
    touched, read_tensors = set(), checkpoint.read_tensors

    def watched(file):
        def watch(name, entry):
            return replace(entry, read=lambda rows: touched.add((file, name)) or entry.read(rows))

        return {name: watch(name, entry) for name, entry in read_tensors(file).items()}

    monkeypatch.setattr(checkpoint, "read_tensors", watched)
    _, models = read_models(str(checkpoints(name)), None, thinker=name == "omni-chat")
    for model in filter(None, models):
        described(model)
        used = touched.copy()
        touched.clear()
        model.weights_sha256()
        assert set() < used <= touched
        touched.clear()


@pytest.mark.parametrize("part", ["", "speech_tokenizer"])
def test_the_last_value_of_a_tensor_counts(checkpoints, copy_of, monkeypatch, part):
    def change(tensors):
        name = "decoder.pre_conv.conv.weight" if part else "talker.model.text_embedding.weight"
        tensors[name].view(-1)[-1] += 1

    folder, before = checkpoints(SMALL), digest(checkpoints(SMALL))
    monkeypatch.setattr(checkpoint, "_HASHED_AT_ONCE", 1000)
    assert digest(folder) == before
    edit_tensors((changed := copy_of(folder)) / part, change)
    assert (digest(folder, changed / part) if part else digest(changed)) != before


def test_shards_and_the_stored_type_do_not_count(checkpoints, copy_of):
    folder = copy_of(checkpoints(SMALL))
    tensors = load_file(folder / "model.safetensors")
    places = {name: f"{i % 3}.safetensors" for i, name in enumerate(tensors)}
    assert tensors["talker.codec_head.weight"].dtype == torch.bfloat16
    for shard in {*places.values()}:
        save_file({k: t.float() for k, t in tensors.items() if places[k] == shard}, folder / shard)
    (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": places}))
    (folder / "model.safetensors").unlink()
    assert digest(folder) == digest(checkpoints(SMALL))


@pytest.mark.parametrize("precision", ["fp32", "int8"])
def test_every_precision_has_the_checkpoints(bundles, checkpoints, precision):
    manifest = open_bundle(bundles("demo", precision)).manifest
    assert manifest.weights_sha256 == digest(checkpoints("demo"))


def test_a_thinker_with_the_same_fingerprint_and_other_weights_is_refused(bundles, copy_of):
    thinker = open_parts(folder := copy_of(bundles("omni-chat", **WHOLE))).thinker
    write_manifest(thinker.folder, msgspec.structs.replace(thinker.manifest, weights_sha256="0"))
    with pytest.raises(BundleError, match="from another model"):
        open_parts(folder)
