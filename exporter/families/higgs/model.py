"""Maps a Higgs Audio v2 checkpoint onto the stages. Its talker samples every codebook itself."""

from pathlib import Path

import msgspec

from talkport.engines.manifest import Filters, SamplingDefaults, Voices
from talkport.errors import CheckpointError
from talkport.exporter.adapter import Adapter, find_file, open_adapted
from talkport.exporter.checkpoint import Checkpoint, read_json, read_optional_json
from talkport.exporter.families.common.checks import check_codec_fits, check_ids
from talkport.exporter.families.common.tags import choose_tags
from talkport.exporter.families.common.tokenizer import read_tokenizer_file
from talkport.exporter.families.common.transformer import read_decoder
from talkport.exporter.families.higgs.codec import open_codec, read_codec, screen_codec
from talkport.exporter.families.higgs.config import (
    CodecName,
    Config,
    GenerationConfig,
    ProcessorConfig,
)
from talkport.exporter.families.model import TEXT_BLOCK_ROWS, Model
from talkport.exporter.model_name import is_hub_name
from talkport.exporter.source import Located, locate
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
_EMBEDDING = "model.embed_tokens.weight"
_CONTROLS = {
    "text_start": "begin_of_text",
    "role_start": "start_header_id",
    "role_end": "end_header_id",
    "turn_end": "eot_id",
    "scene_start": "scene_desc_start",
    "scene_end": "scene_desc_end",
    "audio_start": "audio_out_bos",
    "audio_end": "audio_eos",
}
# The short forms that Boson's own program takes for its sound events.
_SOUNDS = {"laugh": "Laughter", "music": "Music", "applause": "Applause", "cough": "Cough"}
_SOUNDS |= {"cheering": "Cheering"}
_SPANS = {"humming": "Humming", "music": "Music", "sing": "Singing"}
_SHORTHANDS = {f"[{short}]": f"<SE>[{sound}]</SE>" for short, sound in _SOUNDS.items()} | {
    f"[{short} {edge}]": f"<SE_{edge[0]}>[{sound}]</SE_{edge[0]}>"
    for short, sound in _SPANS.items()
    for edge in ("start", "end")
}


def read(folder: Path, codec_folder: Path | None, adapter: Adapter | None = None) -> Model:
    config = read_json(folder / "config.json", Config)
    markers = {name: getattr(config, f"audio_stream_{name}_id") for name in ("bos", "eos")}
    check_ids(folder, markers, config.codebook_size)
    settings = find_file(folder, adapter, "generation_config.json")
    generation = read_optional_json(settings, GenerationConfig)
    checkpoint = open_adapted(folder, adapter)
    # An adapter may hold a longer embedding than the config knows of.
    rows = checkpoint.size(_EMBEDDING) if adapter else config.vocab_size
    tokenizer = read_tokenizer_file(folder, rows, adapter)
    controls = {name: tokenizer.control(f"<|{token}|>") for name, token in _CONTROLS.items()}
    audio = tokenizer.control("<|AUDIO_OUT|>", config.audio_token_id)
    codes = {"code_start": markers["bos"], "code_end": markers["eos"]}
    talker = _read_talker(checkpoint, config, generation)
    text_table = checkpoint.take_in_blocks(
        _EMBEDDING, rows, config.hidden_size, rows=TEXT_BLOCK_ROWS
    )
    checkpoint.skip("text_lm_head.")
    checkpoint.check_all_used()
    codec_source = _find_codec(folder, codec_folder)
    codec_checkpoint, codec_config = open_codec(codec_source.folder)
    codec, encoder = read_codec(codec_checkpoint, codec_config)
    check_codec_fits(codec, [config.codebook_size - len(markers)] * config.num_codebooks)
    temperature = generation.temperature * generation.do_sample
    return Model(
        family="higgs_v2",
        license=_LICENSE,
        checkpoints=(checkpoint, codec_checkpoint),
        talker=talker,
        codec=codec,
        codec_source=codec_source,
        encoder=encoder,
        max_context=max(config.max_position_embeddings, _SERVED_CONTEXT),
        tokenizer=tokenizer.definition,
        tags=choose_tags(tokenizer, [*controls.values(), audio], _SHORTHANDS),
        text_table=text_table,
        prompt=msgspec.to_builtins(PromptIds(**controls, **codes, codebooks=config.num_codebooks)),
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


def codec_name(folder: Path) -> str:
    """The processor's config has a subfolder or, as published, a name on the hub."""
    named = read_optional_json(folder / "processor_config.json", ProcessorConfig).audio_tokenizer
    return (named or CodecName()).audio_tokenizer_name_or_path


def _find_codec(folder: Path, given: Path | None) -> Located:
    """What the user has `given` may be a name on the hub too, so that it can be pinned."""
    name = given.as_posix() if given else codec_name(folder)
    if not given and (folder / name).is_dir():
        return Located(folder / name, name, None)
    if given and (given.exists() or not is_hub_name(name)):
        return Located(given, given.name, None)
    if not (Path(name).is_dir() or is_hub_name(name)):
        raise CheckpointError(
            f"{folder} has no codec: its processor_config.json names {name}, which is not a "
            f"folder here. Download {CodecName().audio_tokenizer_name_or_path}, and give its "
            "folder with --codec."
        )
    return locate(name, screen_codec, given_as="with --codec, as it is the codec")
