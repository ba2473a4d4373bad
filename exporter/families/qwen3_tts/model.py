"""Maps a Qwen3-TTS checkpoint's talker, predictor, text side and settings onto the stages."""

from collections.abc import Callable
from pathlib import Path

import msgspec

from talkport.engines.manifest import Filters, SamplingDefaults, Voices
from talkport.errors import CheckpointError
from talkport.exporter.adapter import Adapter, find_file, newest, open_adapted
from talkport.exporter.checkpoint import Checkpoint, read_json, read_optional_json
from talkport.exporter.families.common import qwen
from talkport.exporter.families.common.checks import check_codec_fits
from talkport.exporter.families.common.transformer import read_decoder
from talkport.exporter.families.model import Model
from talkport.exporter.families.qwen3_tts.codec import read_codec
from talkport.exporter.families.qwen3_tts.config import (
    CodecConfig,
    Config,
    GenerationConfig,
    SpeakerConfig,
    TalkerConfig,
)
from talkport.exporter.families.qwen3_tts.encoder import read_encoder
from talkport.exporter.families.qwen3_tts.speaker import SpeakerEncoder
from talkport.runtime.prompts.qwen3_tts import PromptIds
from talkport.warnings import warn

CODEC_FOLDER = "speech_tokenizer"
_SPEAKER_FILE, _SPEAKER_TENSOR = "speaker_embedding.safetensors", "target_speaker_embedding"
_TEXT_EMBEDDING = "talker.model.text_embedding.weight"
_MIN_FRAMES = 2
_ENGLISH_SPEAKER = "ryan"


def read(
    folder: Path,
    codec_folder: Path | None,
    adapter: Adapter | None = None,
    open_weights: Callable[[Path], Checkpoint] | None = None,
) -> Model:
    """Training has its own way to `open_weights`."""
    settings = newest(folder, adapter, "config.json")
    config = read_json(settings / "config.json", Config)
    _check_ids(config, settings)
    checkpoint = open_weights(folder) if open_weights else open_adapted(folder, adapter)
    own, codec_folder = config.talker_config, codec_folder or folder / CODEC_FOLDER
    if adapter and (vector := adapter.folder / _SPEAKER_FILE).exists():
        _add_speaker(checkpoint, vector, own, read_json(folder / "config.json", Config))
    elif (folder / _SPEAKER_FILE).exists():
        warn(f"{folder / _SPEAKER_FILE} is not used, as no adapter lies beside it.")
    if not codec_folder.exists():
        raise CheckpointError(
            f"{folder} has no codec at {codec_folder}. Name the base model's speech_tokenizer "
            "folder with --codec."
        )
    codec_config = read_json(codec_folder / "config.json", CodecConfig)
    codec, encoder = (open_weights or Checkpoint)(codec_folder), None
    if config.tts_model_type == "base":
        speaker_config = config.speaker_encoder_config or SpeakerConfig()
        speaker = SpeakerEncoder(checkpoint, speaker_config, own.hidden_size)
        encoder = read_encoder(codec, codec_config.encoder_config, own.num_code_groups, speaker)
    else:
        codec.skip("encoder.")
        checkpoint.skip("speaker_encoder.")  # which a fine-tune of a Base model may keep
    later = [own.code_predictor_config.vocab_size] * (own.num_code_groups - 1)
    decoder = read_decoder(checkpoint, "talker.model", own, head_norms=True)
    talker = qwen.read_talker(
        checkpoint, decoder, [own.vocab_size, *later], own.codec_eos_token_id, _MIN_FRAMES
    )
    text_widths = own.text_hidden_size, own.text_hidden_size, own.hidden_size
    # An adapter may hold a longer embedding than the config knows of.
    text_rows = checkpoint.size(_TEXT_EMBEDDING) if adapter else own.text_vocab_size
    vocabulary, tags = qwen.read_vocabulary(folder, adapter, text_rows, config)
    model = Model(
        family="qwen3_tts",
        license="Apache-2.0",
        checkpoints=(checkpoint, codec),
        talker=talker,
        predictor=qwen.read_predictor(checkpoint, own.code_predictor_config, talker),
        codec=read_codec(codec, codec_config),
        encoder=encoder,
        max_context=own.max_position_embeddings,
        tokenizer=vocabulary.definition,
        tags=tags,
        text_table=qwen.read_text_table(checkpoint, _TEXT_EMBEDDING, text_rows, *text_widths),
        prompt=msgspec.to_builtins(_prompt_ids(config)),
        sampling=_read_sampling(find_file(folder, adapter, "generation_config.json")),
        voices=_voices(config),
    )
    check_codec_fits(model.codec, [own.vocab_size - qwen.CONTROL_IDS, *later])
    checkpoint.check_all_used()
    codec.check_all_used()
    return model


def _add_speaker(checkpoint: Checkpoint, file: Path, own: TalkerConfig, base: Config) -> None:
    """Some LoRA trainers save their speaker's vector apart, and name that speaker in the config."""
    ids = {*own.spk_id.values()}
    if len(new := ids - {*base.talker_config.spk_id.values()} or ids) != 1:
        raise CheckpointError(
            f"{file} holds a speaker, but no config.json beside it adds just one to spk_id. "
            "Add the one that was saved with the adapter."
        )
    stored = Checkpoint(file)
    vector = stored.take(_SPEAKER_TENSOR, own.hidden_size)
    stored.check_all_used()
    checkpoint.set_rows("talker.model.codec_embedding.weight", [*new], vector.read()[None])


def _read_sampling(path: Path) -> SamplingDefaults:
    config = read_optional_json(path, GenerationConfig)
    return SamplingDefaults(
        talker=Filters(config.temperature * config.do_sample, config.top_k, config.top_p),
        predictor=Filters(
            config.subtalker_temperature * config.subtalker_dosample,
            config.subtalker_top_k,
            config.subtalker_top_p,
        ),
        repetition_penalty=config.repetition_penalty,
    )


def _voices(config: Config) -> Voices:
    speakers = tuple(sorted(config.talker_config.spk_id))
    languages = sorted(n for n in config.talker_config.codec_language_id if "dialect" not in n)
    kind = config.tts_model_type
    return Voices(
        speakers=speakers,
        default_speaker=(
            _ENGLISH_SPEAKER if _ENGLISH_SPEAKER in speakers else min(speakers, default=None)
        ),
        languages=("auto", *languages),
        instructions=(
            kind == "voice_design" or (kind == "custom_voice" and config.tts_model_size != "0b6")
        ),
        layouts=("streamed", "whole") if kind == "base" else ("whole", "streamed"),
        demo_voice=config.test_voice,
    )


def _prompt_ids(config: Config) -> PromptIds:
    talker = config.talker_config
    return PromptIds(
        turn_start=config.im_start_token_id,
        turn_end=config.im_end_token_id,
        text_pad=config.tts_pad_token_id,
        text_start=config.tts_bos_token_id,
        text_end=config.tts_eos_token_id,
        code_pad=talker.codec_pad_id,
        code_start=talker.codec_bos_id,
        think=talker.codec_think_id,
        no_think=talker.codec_nothink_id,
        think_start=talker.codec_think_bos_id,
        think_end=talker.codec_think_eos_id,
        speakers=talker.spk_id,
        languages=talker.codec_language_id,
        dialects={name: d for name, d in talker.spk_is_dialect.items() if isinstance(d, str)},
    )


def _check_ids(config: Config, folder: Path) -> None:
    talker = config.talker_config
    qwen.check_id_fields(folder, talker, talker.vocab_size)
    qwen.check_id_fields(folder, config, talker.text_vocab_size)
    for speaker, dialect in talker.spk_is_dialect.items():
        if dialect and dialect not in talker.codec_language_id:
            raise CheckpointError(
                f"{folder / 'config.json'} gives {speaker} the dialect {dialect!r}, "
                "which codec_language_id lacks."
            )
