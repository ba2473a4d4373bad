"""Maps a Higgs Audio v2 checkpoint onto the stages. Its talker draws every codebook itself."""

from pathlib import Path

import msgspec

from talkport.engines.manifest import Filters, SamplingDefaults, Voices
from talkport.exporter.checkpoint import Checkpoint, read_json, read_optional_json
from talkport.exporter.families.common.checks import check_codec_fits, check_ids
from talkport.exporter.families.common.tokenizer import TokenizerFile, read_tokenizer_file
from talkport.exporter.families.common.transformer import read_decoder
from talkport.exporter.families.higgs.codec import read_codec, screen_codec
from talkport.exporter.families.higgs.config import (
    CodecName,
    Config,
    GenerationConfig,
    ProcessorConfig,
)
from talkport.exporter.families.model import TEXT_BLOCK_ROWS, Model
from talkport.exporter.source import locate
from talkport.exporter.stages.rules import DelayRules
from talkport.exporter.stages.talker import TalkerWeights
from talkport.runtime.prompts.higgs import PromptIds

OLDER_LAYOUT = (
    "Boson's older layout. talkport reads the one for transformers: download "
    "bosonai/higgs-tts-2-3b-base at revision d80c511 or later."
)
_LICENSE = (
    "Boson Higgs Audio 2 Community License (Llama 3's terms; "
    "over 100,000 yearly users needs another licence)"
)
_SERVED_CONTEXT = 8192  # what Boson's own server allows, though the config says 2,048


def read(folder: Path, codec_folder: Path | None) -> Model:
    config = read_json(folder / "config.json", Config)
    markers = {name: getattr(config, f"audio_stream_{name}_id") for name in ("bos", "eos")}
    check_ids(folder, markers, config.codebook_size)
    generation = read_optional_json(folder / "generation_config.json", GenerationConfig)
    checkpoint, tokenizer = Checkpoint(folder), read_tokenizer_file(folder, config.vocab_size)
    talker = _read_talker(checkpoint, config, generation)
    shape = config.vocab_size, config.hidden_size
    text_table = checkpoint.take_in_blocks(
        "model.embed_tokens.weight", *shape, rows=TEXT_BLOCK_ROWS
    )
    checkpoint.skip("text_lm_head.")
    checkpoint.check_all_used()
    codec, encoder = read_codec(codec_folder or _find_codec(folder))
    check_codec_fits(codec, [config.codebook_size - len(markers)] * config.num_codebooks)
    temperature = generation.temperature * generation.do_sample
    return Model(
        family="higgs_v2",
        license=_LICENSE,
        talker=talker,
        codec=codec,
        encoder=encoder,
        max_context=max(config.max_position_embeddings, _SERVED_CONTEXT),
        tokenizer=tokenizer.definition,
        text_table=text_table,
        prompt=msgspec.to_builtins(_prompt_ids(config, tokenizer)),
        sampling=SamplingDefaults(Filters(temperature, generation.top_k, generation.top_p)),
        voices=Voices(instructions=True),
    )


def _read_talker(
    checkpoint: Checkpoint, config: Config, sampling: GenerationConfig
) -> TalkerWeights:
    sizes = [config.codebook_size] * config.num_codebooks
    name, width = "model.embed_audio_tokens.embed_audio_tokens.weight", config.hidden_size
    return TalkerWeights(
        tables=checkpoint.take_parts(name, sizes, width),
        decoder=read_decoder(checkpoint, "model", config, audio_side="audio_"),
        head=checkpoint.take("audio_lm_head.weight", sum(sizes), width),
        rules=DelayRules(
            config.num_codebooks,
            begin=config.audio_stream_bos_id,
            end=config.audio_stream_eos_id,
            window=sampling.ras_win_len or 0,
            repeats=sampling.ras_win_max_num_repeat,
        ),
    )


def _find_codec(folder: Path) -> Path:
    """It is published apart, and named by the processor's config."""
    named = read_optional_json(folder / "processor_config.json", ProcessorConfig).audio_tokenizer
    name = (named or CodecName()).audio_tokenizer_name_or_path
    return folder / name if (folder / name).is_dir() else locate(name, screen_codec).folder


def _prompt_ids(config: Config, tokenizer: TokenizerFile) -> PromptIds:
    return PromptIds(
        text_start=tokenizer.control("<|begin_of_text|>"),
        role_start=tokenizer.control("<|start_header_id|>"),
        role_end=tokenizer.control("<|end_header_id|>"),
        turn_end=tokenizer.control("<|eot_id|>"),
        scene_start=tokenizer.control("<|scene_desc_start|>"),
        scene_end=tokenizer.control("<|scene_desc_end|>"),
        audio_start=tokenizer.control("<|audio_out_bos|>"),
        audio_end=tokenizer.control("<|audio_eos|>"),
        code_start=config.audio_stream_bos_id,
        code_end=config.audio_stream_eos_id,
        codebooks=config.num_codebooks,
    )
