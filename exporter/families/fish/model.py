"""Maps a Fish S2 checkpoint onto the stages: its Slow AR is the talker, its Fast AR the predictor.

A frame's first code is also a token of the text vocabulary, and so is the stop. The talker's head
keeps only those rows, with the stop last.
"""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Literal

import msgspec
import torch.nn.functional as F
from msgspec import Struct

from talkport.engines.manifest import Count, Filters, Index, SamplingDefaults, Voices
from talkport.errors import CheckpointError
from talkport.exporter.checkpoint import Checkpoint, read_json
from talkport.exporter.families.common.checks import check_codec_fits, check_ids
from talkport.exporter.families.common.fields import Codebooks
from talkport.exporter.families.common.tokenizer import read_tokenizer_file
from talkport.exporter.families.fish.codec import read_codec
from talkport.exporter.families.fish.transformer import TransformerConfig, read_decoder
from talkport.exporter.families.model import TEXT_BLOCK_ROWS, Model
from talkport.exporter.layers.sampling import LateTemperatureSampler
from talkport.exporter.stages.predictor import PredictorWeights
from talkport.exporter.stages.rules import RedrawRules
from talkport.exporter.stages.talker import TalkerWeights
from talkport.exporter.weights import Weight, concatenate, derive
from talkport.runtime.prompts.fish import PromptIds

_LICENSE = "Fish Audio Research License (non-commercial; commercial use needs a separate licence)"
_EMBEDDING = "text_model.model.embeddings.weight"
_FILTERS = Filters(temperature=1.0, top_k=30, top_p=0.9)


class _SlowConfig(TransformerConfig, kw_only=True):
    vocab_size: Count
    max_seq_len: Count
    tie_word_embeddings: Literal[True] = True


class _FastConfig(TransformerConfig, kw_only=True):
    vocab_size: Count
    num_codebooks: Codebooks


class _Config(Struct):
    text_config: _SlowConfig
    audio_decoder_config: _FastConfig
    eos_token_id: Index
    semantic_start_token_id: Index
    semantic_end_token_id: Index


def read(folder: Path, codec_path: Path | None) -> Model:
    config = _read_config(folder)
    slow, fast = config.text_config, config.audio_decoder_config
    checkpoint, (codec, encoder) = Checkpoint(folder), read_codec(codec_path or folder)
    # The Fast AR has as many logits as there are first codes, but later codebooks are smaller.
    later = min(fast.vocab_size, codec.tables[-1].shape[0])
    counts = [fast.vocab_size] + [later] * (fast.num_codebooks - 1)
    check_codec_fits(codec, counts)
    tokenizer = read_tokenizer_file(folder, slow.vocab_size)
    controls = map(tokenizer.control, ("<|im_start|>", "<|im_end|>", "<|voice|>"))
    shape = slow.vocab_size, slow.dim
    model = Model(
        family="fish_s2",
        license=_LICENSE,
        talker=_read_talker(checkpoint, config, counts),
        predictor=_read_predictor(checkpoint, fast, later),
        codec=codec,
        encoder=encoder,
        max_context=slow.max_seq_len,
        tokenizer=tokenizer.definition,
        text_table=checkpoint.take_in_blocks(_EMBEDDING, *shape, rows=TEXT_BLOCK_ROWS),
        prompt=msgspec.to_builtins(PromptIds(*controls)),
        sampling=SamplingDefaults(_FILTERS),
        voices=Voices(),
    )
    checkpoint.check_all_used()
    return model


def _read_config(folder: Path) -> _Config:
    config = read_json(folder / "config.json", _Config)
    slow, fast = config.text_config, config.audio_decoder_config
    first, last = config.semantic_start_token_id, config.semantic_end_token_id
    ids = {"eos_token_id": config.eos_token_id, "semantic_end_token_id": last}
    check_ids(folder, ids, slow.vocab_size)
    if (last + 1 - first, slow.dim) != (fast.vocab_size, fast.dim):
        raise CheckpointError(
            f"{folder / 'config.json'} has {last + 1 - first} semantic tokens of width {slow.dim}, "
            f"but its audio decoder takes {fast.vocab_size} of width {fast.dim}."
        )
    return config


def _read_talker(checkpoint: Checkpoint, config: _Config, counts: Sequence[int]) -> TalkerWeights:
    slow, size = config.text_config, config.audio_decoder_config.vocab_size

    def tokens(first: int, count: int) -> Weight:
        return checkpoint.take_rows(_EMBEDDING, (slow.vocab_size, slow.dim), first, count)

    def codes(codebook: int) -> Weight:
        name, shape = "audio_decoder.codebook_embeddings.weight", (len(counts) * size, slow.dim)
        return checkpoint.take_rows(name, shape, codebook * size, counts[codebook])

    semantic = tokens(config.semantic_start_token_id, size)
    tables = [derive(lambda a, b: a + b, semantic, codes(0)), *map(codes, range(1, len(counts)))]
    scale = 1 / math.sqrt(len(counts) + 1)
    return TalkerWeights(
        tables=[derive(lambda rows: rows * scale, table) for table in tables],
        decoder=read_decoder(checkpoint, "text_model.model", slow),
        head=concatenate(semantic, tokens(config.eos_token_id, 1)),
        rules=RedrawRules(len(counts), window=10, temperature=1.0, top_p=0.9),
    )


def _read_predictor(checkpoint: Checkpoint, config: _FastConfig, codes: int) -> PredictorWeights:
    shape, draws = (config.vocab_size, config.dim), config.num_codebooks - 1
    table = checkpoint.take("audio_decoder.embeddings.weight", *shape)
    return PredictorWeights(
        projection=None,
        tables=[derive(lambda rows: F.pad(rows, (0, 0, 0, 1)), table)] * draws,  # and the stop
        decoder=read_decoder(checkpoint, "audio_decoder", config),
        heads=[checkpoint.take_rows("audio_decoder.output.weight", shape, 0, codes)] * draws,
        sampler=LateTemperatureSampler,
    )
