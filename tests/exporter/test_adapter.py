"""LoRA adapters, against the formula. tests/parity/test_fine_tunes.py compares with PEFT."""

import codecs
import json
import os
import shutil

import pytest
import torch
from safetensors.torch import load_file, save_file

import talkport
from talkport import TalkportError, TalkportWarning
from talkport.exporter.adapter import Adapter, open_adapted
from talkport.exporter.checkpoint import Checkpoint
from talkport.exporter.families import read_models
from tests.checkpoints.fine_tunes import PREFIX, RANK, add_tokens, flatten_fish, write_adapter
from tests.support import edit_json, edit_tensors
from tests.support.models import differences

BASE, WIDTH = "qwen3-tts-base", 96
QUERY, QUERY_SHAPE = "talker.model.layers.1.self_attn.q_proj", (128, WIDTH)
TEXT, TEXT_SHAPE = "talker.model.text_embedding", (512, 48)


def read(folder, lora=None, thinker=None):
    speech, whole = read_models(str(folder), None, thinker=thinker, lora=lora)[1]
    return whole or speech


@pytest.fixture
def base(checkpoints):
    return checkpoints(BASE)


@pytest.fixture
def lora(tmp_path):
    return write_adapter(tmp_path / "lora", {QUERY: QUERY_SHAPE})


def product(lora, module):
    factors = load_file(lora / "adapter_model.safetensors")
    return factors[f"{PREFIX}{module}.lora_B.weight"] @ factors[f"{PREFIX}{module}.lora_A.weight"]


def in_blocks(base, lora, module, shape):
    checkpoint = open_adapted(base, Adapter(lora))
    return torch.cat(
        [w.read() for w in checkpoint.take_in_blocks(f"{module}.weight", *shape, rows=50)]
    )


@pytest.mark.parametrize(
    ("settings", "scale"),
    [
        ({}, 12 / RANK),
        ({"use_rslora": True}, 12 / RANK**0.5),
        ({"r": 64, "rank_pattern": {"proj": 1, "q_proj": RANK}}, 12 / RANK),
        ({"alpha_pattern": {"^layers.*": 1, r"layers\.1\..*": 2, "q_proj": 3}}, 2 / RANK),
        ({"a_later_setting": None, "loftq_config": {}, "lora_dropout": 0.1}, 12 / RANK),
    ],
)
def test_the_scaled_product_is_added(base, tmp_path, settings, scale):
    lora = write_adapter(tmp_path, {QUERY: QUERY_SHAPE}, **settings)
    before = Checkpoint(base).take(f"{QUERY}.weight", *QUERY_SHAPE).read()
    after = in_blocks(base, lora, QUERY, QUERY_SHAPE)
    torch.testing.assert_close(after, before + scale * product(lora, QUERY))


def test_dora_gives_each_row_its_learnt_length(base, tmp_path):
    lengths = {f"{QUERY}.lora_magnitude_vector": torch.arange(1.0, 129)}
    lora = write_adapter(tmp_path, {QUERY: QUERY_SHAPE}, lengths, use_dora=True)
    after = in_blocks(base, lora, QUERY, QUERY_SHAPE)
    torch.testing.assert_close(after.norm(dim=1), *lengths.values())


def test_an_embedding_may_have_factors_or_trained_rows(base, tmp_path):
    before = Checkpoint(base).take(f"{TEXT}.weight", *TEXT_SHAPE).read()
    a, b = torch.linspace(-1, 1, RANK * 512).view(RANK, -1), torch.eye(48, RANK)
    write_adapter(tmp_path, {}, {f"{TEXT}.lora_embedding_A": a, f"{TEXT}.lora_embedding_B": b})
    torch.testing.assert_close(in_blocks(base, tmp_path, TEXT, TEXT_SHAPE), before + 3 * (b @ a).T)
    before[[400, 7]] = rows = torch.arange(96.0).view(2, 48)
    trained = {f"{TEXT}.token_adapter.trainable_tokens_delta": rows}
    write_adapter(tmp_path, {}, trained, trainable_token_indices={"text_embedding": [400, 7]})
    assert torch.equal(in_blocks(base, tmp_path, TEXT, TEXT_SHAPE), before)


def test_it_changes_its_weight_and_both_digests_and_nothing_else(base, lora):
    plain, adapted = read(base), read(base, lora)
    assert differences(plain, adapted) == [".talker.decoder.layers.1.query"]
    digests = [(model.fingerprint(), model.weights_sha256()) for model in (plain, adapted)]
    edit_json(lora / "adapter_config.json", lambda c: c.update(lora_alpha=1))
    digests.append((read(base, lora).fingerprint(), read(base, lora).weights_sha256()))
    assert [len(set(kind)) for kind in zip(*digests, strict=True)] == [3, 3]


def merge_into_queries_and_values(tensors):
    for name in tensors:
        if name.endswith(("q_proj.weight", "v_proj.weight")):
            tensors[name] = -tensors[name]


def train_a_speaker(tensors):
    tensors["talker.model.codec_embedding.weight"][-1] += 1


@pytest.mark.parametrize("fine_tune", [merge_into_queries_and_values, train_a_speaker])
def test_merged_weights_have_their_own_digest_and_keep_voices(checkpoints, copy_of, fine_tune):
    base = checkpoints("qwen3-tts-small")
    edit_tensors(merged := copy_of(base), fine_tune)
    assert read(merged).weights_sha256() != read(base).weights_sha256()
    assert read(merged).fingerprint() == read(base).fingerprint()


def as_pickle(lora):
    torch.save(load_file(lora / "adapter_model.safetensors"), lora / "adapter_model.bin")
    (lora / "adapter_model.safetensors").unlink()


def renamed(old, new):
    def change(lora):
        tensors = load_file(path := lora / "adapter_model.safetensors")
        save_file({k.replace(old, new): t.clone() for k, t in tensors.items()}, path)

    return change


def edited_on_windows(lora):
    path = lora / "adapter_config.json"
    path.write_bytes(codecs.BOM_UTF8 + path.read_bytes().replace(b"\n", b"\r\n"))


@pytest.mark.parametrize(
    "change",
    [as_pickle, renamed(PREFIX, ""), renamed("talker.", ""), edited_on_windows],
    ids=["pickled", "without PEFT's prefix", "trained on the talker alone", "edited on Windows"],
)
def test_other_ways_to_save_it_read_the_same(base, lora, copy_of, change):
    change(other := copy_of(lora))
    assert differences(read(base, lora), read(base, other)) == []


def test_one_beside_the_weights_is_merged_once(base, lora, copy_of):
    folder = shutil.copytree(lora, copy_of(base), dirs_exist_ok=True)
    assert differences(read(base, lora), read(folder)) == []
    assert differences(read(base, lora), read(folder, folder)) == []
    with pytest.raises(TalkportError, match="an adapter of its own"):
        read(folder, lora)
    (folder / "adapter_config.json").unlink()
    with pytest.raises(TalkportError, match=r"adapter_config\.json is missing"):
        read(folder)


@pytest.mark.parametrize("with_config", [False, True])
def test_an_adapter_alone_is_told_what_to_run(base, lora, with_config):
    edit_json(lora / "adapter_config.json", lambda c: c.update(base_model_name_or_path="a/b"))
    if with_config:
        shutil.copy(base / "config.json", lora)
    with pytest.raises(TalkportError, match=f"talkport export a/b --lora {lora} "):
        talkport.load(lora)


def test_its_tokenizer_and_its_longer_embedding_replace_the_bases(checkpoints, tmp_path):
    base, table = checkpoints("higgs-tiny"), torch.arange(600.0)[:, None].repeat(1, WIDTH)
    lora = write_adapter(tmp_path, {}, {"model.embed_tokens.weight": table})
    shutil.copy(base / "tokenizer.json", lora)
    last = add_tokens(lora, [f"[{i}]" for i in range(200)])["[199]"]
    model = read(base, lora)
    assert (last > 512, model.tags["[199]"]) == (True, (last,))
    assert torch.equal(model.text_table[0].read(), table)


def test_a_speaker_that_is_saved_beside_it_is_taken(base, lora):
    vector = torch.arange(float(WIDTH))
    save_file({"target_speaker_embedding": vector}, lora / "speaker_embedding.safetensors")
    with pytest.raises(TalkportError, match="adds just one to spk_id"):
        read(base, lora)
    config = json.loads((base / "config.json").read_bytes()) | {"tts_model_type": "custom_voice"}
    config["talker_config"]["spk_id"] = {"anna": 1000}
    (lora / "config.json").write_text(json.dumps(config))
    model = read(base, lora)
    assert model.voices.speakers == ("anna",)
    assert torch.equal(model.talker.tables[0].read()[1000], vector)


def test_fish_takes_one_in_either_layout(checkpoints, copy_of, tmp_path):
    flatten_fish(flat := copy_of(checkpoints("fish-tiny")))
    lora = write_adapter(tmp_path / "lora", {"layers.1.attention.wqkv": (256, WIDTH)})
    changed = [f".talker.decoder.layers.1.{name}" for name in ("query", "key", "value")]
    for base in checkpoints("fish-tiny"), flat:
        assert differences(read(base), read(base, lora)) == changed


def test_one_for_the_thinker_needs_the_thinker(checkpoints, tmp_path):
    base = checkpoints("omni-chat")
    module = "thinker.model.layers.0.self_attn.o_proj"
    shape = [Checkpoint(base).size(f"{module}.weight", axis) for axis in (0, 1)]
    lora = write_adapter(tmp_path, {module: shape})
    changed = differences(read(base, thinker=True), read(base, lora, thinker=True))
    assert changed == [".thinker.decoder.layers.0.output"]
    with pytest.warns(TalkportWarning, match="changes only the thinker"):
        read(base, lora)


def settings(**fields):
    return lambda lora: edit_json(lora / "adapter_config.json", lambda c: c.update(fields))


def rewritten(linears, tensors=None, **fields):
    return lambda lora: write_adapter(lora, linears, tensors, **fields)


def beside(name, tensor):
    return rewritten({QUERY: QUERY_SHAPE}, {name: tensor})


ONES = torch.ones(128)
REFUSALS = {
    "sets peft_type to IA3": settings(peft_type="IA3"),
    "sets init_lora_weights to pissa": settings(init_lora_weights="pissa"),
    "sets lora_bias to True": settings(lora_bias=True),
    "sets target_parameters": settings(target_parameters=["experts.gate_up_proj"]),
    "sets layer_replication": settings(layer_replication=[[0, 1]]),
    "sets a_later_setting": settings(a_later_setting=1),
    "broken pattern": settings(rank_pattern={"(": 4}),
    r"lora_A.weight of shape \[4, 96\].*call for \[8, 96\]": settings(r=8),
    f"has lora_A.weight, lora_B.weight for {QUERY}": settings(use_dora=True),
    "lora_magnitude_vector for": beside(f"{QUERY}.lora_magnitude_vector", ONES),
    "lora_B.bias": beside(f"{QUERY}.lora_B.bias", ONES),
    "changes talker.extra, which the checkpoint lacks": beside("talker.extra", ONES),
    "changes other.weight, which the checkpoint lacks": rewritten({"other": (2, 2)}),
    r"call for \[128, 4\]": rewritten({QUERY: (64, WIDTH)}),
    r"norm.weight in .*adapter_model.* has shape \[128\]": beside("talker.model.norm.weight", ONES),
    "as I8": beside("talker.model.norm.weight", ONES.to(torch.int8)),
    f"has lora_A.weight for {QUERY}": rewritten({}, {f"{QUERY}.lora_A.weight": ONES}),
    "trains tokens that are not among the 512": rewritten(
        {}, {f"{TEXT}.token_adapter.trainable_tokens_delta": ONES}, trainable_token_indices=[512]
    ),
    "has no tensors": rewritten({}),
    "truncated": lambda lora: os.truncate(lora / "adapter_model.safetensors", 999),
    "adapter_model.safetensors is missing": lambda f: (f / "adapter_model.safetensors").unlink(),
    "adapter_model.safetensors holds NaN": beside(
        f"{QUERY}.lora_A.weight", torch.full((RANK, WIDTH), torch.nan)
    ),
}


@pytest.mark.parametrize("message", REFUSALS)
def test_what_cannot_be_merged_is_named(base, lora, message):
    REFUSALS[message](lora)
    with pytest.raises(TalkportError, match=message) as error:
        read(base, lora).talker.decoder.layers[1].query.read()
    assert "\n" not in str(error.value)


def test_one_that_fits_two_parts_is_refused(checkpoints, tmp_path):
    lora = write_adapter(tmp_path, {"model.layers.0.self_attn.q_proj": (128, 64)})
    with pytest.raises(TalkportError, match=r"changes talker\. or talker\.code_predictor\."):
        read(checkpoints("qwen3-tts-small"), lora)


def test_one_that_is_not_merged_is_reported(base, lora, copy_of):
    folder = copy_of(base)
    named = shutil.copytree(lora, folder / "anna")
    with pytest.warns(TalkportWarning, match="anna is not merged"):
        read(folder)
    assert not differences(read(folder, named), read(base, lora))
    shutil.move(named, lora)
    with pytest.warns(TalkportWarning, match="anna is not merged"):
        read(base, lora)
    for name in "lora.safetensors", "speaker_embedding.safetensors":
        (folder / name).touch()
        with pytest.warns(TalkportWarning, match=f"{name} is not"):
            read(folder)
        (folder / name).unlink()


def test_it_may_bring_only_its_list_of_added_tokens(base, lora):
    shutil.copy(base / "tokenizer_config.json", lora)
    assert read(base, lora).tags == {}
    ids = add_tokens(lora, ["[laugh]"])
    assert read(base, lora).tags == {"[laugh]": (ids["[laugh]"],)}


def test_weights_may_be_a_pickle_as_transformers_4_saves_one(base, copy_of):
    shards = [*(folder := copy_of(base)).glob("*.safetensors")]
    state = {name: t.clone() for shard in shards for name, t in load_file(shard).items()}
    torch.save(state, folder / "pytorch_model.bin")
    for file in *shards, folder / "model.safetensors.index.json":
        file.unlink()
    assert not differences(read(folder), read(base))
