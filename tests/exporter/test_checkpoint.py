"""A checkpoint that is not what its config says is refused by name, before anything is written."""

import codecs
import json
import os
import shutil

import pytest
import torch

from talkport import InputError, TalkportError
from talkport.exporter.checkpoint import Checkpoint, read_optional_json
from talkport.exporter.export import export
from talkport.exporter.families import qwen3_tts, read_model
from talkport.exporter.families.higgs.config import GenerationConfig
from talkport.exporter.options import ExportOptions
from tests.support import edit_json, edit_tensors

HEAD = "talker.codec_head.weight"
BIAS = "decoder.pre_conv.conv.bias"
LFS_POINTER = "version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 1811626576\n"


@pytest.fixture
def folder(checkpoints, copy_of):
    return copy_of(checkpoints("qwen3-tts-small"))


def tensors(change, part=""):
    return lambda folder: edit_tensors(folder / part, change)


def talker_config(**fields):
    return lambda f: edit_json(f / "config.json", lambda c: c["talker_config"].update(fields))


def write(name, text):
    return lambda folder: (folder / name).write_text(text)


DAMAGE = {
    "Unknown architecture 'llama'.*qwen3_tts": write("config.json", '{"model_type": "llama"}'),
    "quantised.*config.json says so": write("config.json", '{"quantization": {"bits": 4}}'),
    f"{HEAD}.* is F64. Use": tensors(lambda t: t.update({HEAD: t[HEAD].double()})),
    "Cannot use .*config.json": write("config.json", '{"model_type": '),
    "config.json is missing": lambda folder: (folder / "config.json").unlink(),
    "model.safetensors is missing": lambda folder: (folder / "model.safetensors").unlink(),
    f"no tensor {HEAD}": tensors(lambda t: t.pop(HEAD)),
    f"no tensor {BIAS}": tensors(lambda t: t.pop(BIAS), "speech_tokenizer"),
    "does not call for: talker.extra": tensors(lambda t: t.update({"talker.extra": torch.ones(1)})),
    "does not call for: decoder.extra": tensors(
        lambda t: t.update({"decoder.extra": torch.ones(1)}), "speech_tokenizer"
    ),
    "does not call for: talker.model.layers.2.* and 10 more": talker_config(num_hidden_layers=2),
    rf"{HEAD}.*\[1087, 64\].*\[1088, 64\]": tensors(lambda t: t.update({HEAD: t[HEAD][1:]})),
    f"{HEAD}.* is I8": tensors(lambda t: t.update({HEAD: t[HEAD].to(torch.int8)})),
    "truncated": lambda folder: os.truncate(folder / "model.safetensors", 500_000),
    "truncated or damaged": write("model.safetensors", ""),
    "safetensors is a Git LFS pointer": write("speech_tokenizer/model.safetensors", LFS_POINTER),
    "vocab.json is a Git LFS pointer": write("vocab.json", LFS_POINTER),
    "merges.txt is cut short": write("merges.txt", "#version: 0.2\n"),
    "merges none into a codec": write("speech_tokenizer/adapter_config.json", "{}"),
    "has no codec.*--codec": lambda folder: shutil.rmtree(folder / "speech_tokenizer"),
    "do not make a tokenizer": write("merges.txt", "no such\n"),
    "'gelu'.*hidden_act": talker_config(hidden_act="gelu"),
    "float.*rms_norm_eps": talker_config(rms_norm_eps=float("nan")),
    "float.*temperature": write("generation_config.json", '{"temperature": Infinity}'),
    "gives ryan the id 5000": talker_config(spk_id={"ryan": 5000}),
    "dialect 'scots'": talker_config(spk_is_dialect={"ryan": "scots"}),
}


@pytest.mark.parametrize("message", DAMAGE)
def test_damage_is_named_in_one_line(folder, tmp_path, message):
    DAMAGE[message](folder)
    with pytest.raises(TalkportError, match=message) as error:
        export(str(folder), tmp_path / "out" / "bundle", ExportOptions())
    assert "\n" not in str(error.value)
    assert not (tmp_path / "out").exists()


QUERY = "talker.model.layers.0.self_attn.q_proj"
# What each tool stores in place of a [128, 64] weight, besides its scales.
PACKED = {
    "mlx": ("weight", (128, 8), torch.uint32),
    "gptq and awq": ("qweight", (8, 128), torch.int32),
    "compressed-tensors": ("weight_packed", (128, 8), torch.int32),
    "bitsandbytes": ("weight", (4096, 1), torch.uint8),
    "fp8": ("weight", (128, 64), torch.float8_e4m3fn),
    "quanto": ("weight._data", (128, 64), torch.int8),
}


@pytest.mark.parametrize("tool", PACKED)
def test_quantised_tensors_are_named_as_such(folder, tool):
    def quantise(tensors):
        name, shape, dtype = PACKED[tool]
        del tensors[f"{QUERY}.weight"]
        tensors[f"{QUERY}.{name}"] = torch.zeros(shape, dtype=dtype)
        tensors[f"{QUERY}.scales"] = torch.ones(128, 1)

    edit_tensors(folder, quantise)
    with pytest.raises(TalkportError, match=r"is quantised.*Export the original"):
        read_model(str(folder), None)


def test_gguf_is_named_with_or_without_a_config_and_does_no_harm_beside_the_original(folder):
    (gguf := folder / "talker-q8_0.gguf").write_bytes(b"GGUF")
    edit_json(folder / "config.json", lambda c: c.update(quantization_config={"bits": 4}))
    assert read_model(str(folder), None)[1].family == "qwen3_tts"
    for missing, named in ("model.safetensors", folder), ("config.json", folder), ("x", gguf):
        (folder / missing).unlink(missing_ok=True)
        with pytest.raises(TalkportError, match=r"q8_0\.gguf is quantised.*Export the original"):
            read_model(str(named), None)


def test_a_null_in_a_generation_config_is_the_default_unless_it_has_a_meaning(folder):
    path = folder / "generation_config.json"
    path.write_text('{"top_k": null, "top_p": 0.5, "do_sample": null, "ras_win_len": null}')
    filters = read_model(str(folder), None)[1].sampling.talker
    assert (filters.temperature, filters.top_k, filters.top_p) == (0.9, 50, 0.5)
    assert read_optional_json(path, GenerationConfig).ras_win_len is None


@pytest.mark.parametrize("value", [float("nan"), float("inf"), -float("inf")])
def test_a_weight_that_is_not_finite_is_named(folder, value):
    edit_tensors(folder, lambda t: t[HEAD][70].narrow(0, 3, 1).fill_(value))
    with pytest.raises(TalkportError, match=f"{HEAD} .* holds NaN or infinity"):
        Checkpoint(folder).take(HEAD, 1088, 64).read()


def test_a_missing_shard_is_named(checkpoints, copy_of):
    folder = copy_of(checkpoints("qwen3-tts-wide"))
    (folder / "model-00002-of-00003.safetensors").unlink()
    with pytest.raises(TalkportError, match=r"00002-of-00003\.safetensors is missing"):
        Checkpoint(folder)


def test_a_shard_outside_the_folder_is_refused(checkpoints, copy_of):
    folder = copy_of(checkpoints("qwen3-tts-wide"))
    index = folder / "model.safetensors.index.json"
    edit_json(index, lambda i: i["weight_map"].update({HEAD: "../other.safetensors"}))
    with pytest.raises(TalkportError, match="weight_map"):
        Checkpoint(folder)


def test_files_saved_on_windows_read_the_same(folder):
    before = qwen3_tts.read(folder, None)
    for name in "config.json", "merges.txt", "vocab.json":
        path = folder / name
        path.write_bytes(codecs.BOM_UTF8 + path.read_bytes().replace(b"\n", b"\r\n"))
    after = qwen3_tts.read(folder, None)
    assert (after.tokenizer, after.prompt) == (before.tokenizer, before.prompt)


def test_the_codec_may_lie_elsewhere_but_must_fit(folder, checkpoints, tmp_path):
    moved = (folder / "speech_tokenizer").rename(tmp_path / "codec")
    assert qwen3_tts.read(folder, moved).audio.frame_samples == 1920
    with pytest.raises(TalkportError, match=r"samples 16 codes .* takes 4"):
        qwen3_tts.read(folder, checkpoints("qwen3-tts-wide") / "speech_tokenizer")


def test_a_context_past_the_models_is_refused(folder, tmp_path):
    with pytest.raises(InputError, match=r"40000 .* 32768"):
        export(str(folder), tmp_path / "bundle", ExportOptions(context=40000))


def test_a_fine_tune_may_keep_its_speaker_encoder(checkpoints, copy_of):
    def fine_tune(config):
        config["tts_model_type"] = "custom_voice"
        config["talker_config"] |= {"spk_id": {"anna": last}, "spk_is_dialect": {"anna": False}}

    folder = copy_of(checkpoints("qwen3-tts-base"))
    last = json.loads((folder / "config.json").read_text())["talker_config"]["vocab_size"] - 1
    edit_json(folder / "config.json", fine_tune)
    _, model = read_model(str(folder), None)
    assert (model.voices.speakers, model.encoder) == (("anna",), None)
