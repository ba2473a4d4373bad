"""Maps a Qwen3-Omni checkpoint's thinker, chat template and settings onto the stages."""

import functools
from dataclasses import replace
from pathlib import Path

import msgspec

from talkport.engines.manifest import Filters, MediaFormat, ThinkerIds
from talkport.errors import CheckpointError
from talkport.exporter.adapter import Adapter, find_file, newest, open_adapted
from talkport.exporter.checkpoint import read_json, read_optional_json, read_text
from talkport.exporter.families.common import qwen
from talkport.exporter.families.common.transformer import read_decoder
from talkport.exporter.families.model import TEXT_BLOCK_ROWS, ThinkerModel
from talkport.exporter.families.qwen3_omni.config import (
    PreprocessorConfig,
    TextGenerationConfig,
    WholeConfig,
)
from talkport.exporter.families.qwen3_omni.encoders import read_audio, read_vision
from talkport.exporter.families.qwen3_omni.model import read_experts
from talkport.exporter.stages.thinker import ThinkerWeights
from talkport.exporter.weights import concatenate

_TURN_END = "<|im_end|>"
_PROCESSOR_FILES = "processor_config.json", "preprocessor_config.json"
_TEMPLATE_FILES = "chat_template.jinja", "chat_template.json"


class _Template(msgspec.Struct):
    chat_template: str | None = None


class _Processors(msgspec.Struct):
    feature_extractor: PreprocessorConfig | None = None
    image_processor: PreprocessorConfig | None = None


def read_thinker(folder: Path, heard_layer: int | None, adapter: Adapter | None) -> ThinkerModel:
    """A talker takes the states after `heard_layer` layers."""
    config = read_json(folder / "config.json", WholeConfig).thinker_config
    shape, checkpoint = config.text_config, open_adapted(folder, adapter)
    vocabulary, width = shape.vocab_size, shape.hidden_size
    qwen.check_id_fields(folder, config, vocabulary)
    if heard_layer is not None and not 0 < heard_layer < shape.num_hidden_layers:
        raise CheckpointError(
            f"{folder / 'config.json'} has the talker listen after layer {heard_layer}, "
            f"but the thinker has {shape.num_hidden_layers}."
        )
    experts = functools.partial(read_experts, checkpoint, shape)
    decoder = read_decoder(checkpoint, "thinker.model", shape, head_norms=True, experts=experts)
    table, head = (
        checkpoint.take_in_blocks(f"thinker.{name}.weight", vocabulary, width, rows=TEXT_BLOCK_ROWS)
        for name in ("model.embed_tokens", "lm_head")
    )
    vision = read_vision(checkpoint, config.vision_config, width)
    tokens, tags = qwen.read_vocabulary(folder, adapter, vocabulary, config)
    settings = find_file(folder, adapter, "generation_config.json")
    generation = read_optional_json(settings, TextGenerationConfig)
    sound, pictures = _read_processors(newest(folder, adapter, *_PROCESSOR_FILES))
    model = ThinkerModel(
        family="qwen3_omni",
        license="Apache-2.0",
        checkpoints=(checkpoint,),
        thinker=ThinkerWeights(
            decoder=replace(decoder, rotary=shape.rotary_by_axis()),
            head=concatenate(*head),
            deep_layers=len(vision.early_mergers),
            heard_layer=heard_layer,
        ),
        audio=read_audio(checkpoint, config.audio_config, width),
        vision=vision,
        max_context=shape.max_position_embeddings,
        tokenizer=tokens.definition,
        tags=tags,
        added_tokens=tokens.added,
        text_table=table,
        template=_read_template(newest(folder, adapter, *_TEMPLATE_FILES)),
        ids=ThinkerIds(
            audio=config.audio_token_id,
            audio_start=config.audio_start_token_id,
            audio_end=config.audio_end_token_id,
            image=config.image_token_id,
            video=config.video_token_id,
            stops=tuple(sorted({tokens.control(_TURN_END), *generation.stops})),
        ),
        media=MediaFormat(
            sample_rate=sound.sampling_rate,
            fft_size=sound.n_fft,
            hop=sound.hop_length,
            patch_size=config.vision_config.patch_size,
            pixel_mean=pictures.image_mean,
            pixel_deviation=pictures.image_std,
            positions_per_second=config.position_id_per_seconds,
        ),
        sampling=(
            Filters(generation.temperature, generation.top_k, generation.top_p)
            if generation.do_sample
            else Filters(temperature=0, top_k=0, top_p=1)
        ),
        adapter=adapter,
    )
    checkpoint.skip("talker.", "code2wav.")
    checkpoint.check_all_used()
    return model


def _read_processors(folder: Path) -> tuple[PreprocessorConfig, PreprocessorConfig]:
    """For sound and for pictures. transformers 5 nests them in one file, and prefers that."""
    nested = read_optional_json(folder / _PROCESSOR_FILES[0], _Processors)
    flat = read_optional_json(folder / _PROCESSOR_FILES[1], PreprocessorConfig)
    return nested.feature_extractor or flat, nested.image_processor or flat


def _read_template(folder: Path) -> str:
    """From wherever this release of transformers saved it."""
    if (path := folder / "chat_template.jinja").exists():
        return read_text(path)
    for name in "chat_template.json", "tokenizer_config.json":
        if template := read_optional_json(folder / name, _Template).chat_template:
            return template
    raise CheckpointError(
        f"{folder} has no chat template, such as chat_template.json. Download the whole checkpoint."
    )
