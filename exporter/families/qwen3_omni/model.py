"""Maps a Qwen3-Omni checkpoint's talker, predictor, code2wav and settings onto the stages."""

import functools
from dataclasses import replace
from pathlib import Path

import msgspec

from talkport.engines.manifest import Filters, SamplingDefaults, Voices
from talkport.errors import CheckpointError
from talkport.exporter.adapter import Adapter, find_file, open_adapted
from talkport.exporter.checkpoint import Checkpoint, read_json, read_optional_json
from talkport.exporter.families.common import qwen
from talkport.exporter.families.common.checks import check_codec_fits
from talkport.exporter.families.common.tokenizer import Vocabulary
from talkport.exporter.families.common.transformer import read_decoder, read_mlp
from talkport.exporter.families.model import Model
from talkport.exporter.families.qwen3_omni.config import (
    Abilities,
    Config,
    ExpertsConfig,
    GenerationConfig,
)
from talkport.exporter.layers.convolution import Chain
from talkport.exporter.layers.experts import ExpertWeights
from talkport.exporter.stages.codec import CodecParts
from talkport.exporter.weights import derive
from talkport.runtime.prompts.qwen3_omni import PromptIds
from talkport.warnings import warn

_EMBEDDING = "thinker.model.embed_tokens.weight"
TENSORS = "talker.", "code2wav.", _EMBEDDING

_SAMPLE_RATE = 24000
_DEFAULT_SPEAKER = "ethan"
_PREDICTOR_FILTERS = Filters(temperature=1.0, top_k=50, top_p=0.8)  # fixed in upstream's code


def read(
    folder: Path, codec_folder: Path | None, adapter: Adapter | None = None, *, sees: bool = False
) -> Model:
    """A talker that `sees` takes positions in three axes, as the tokens of pictures have."""
    config = _read_config(folder)
    checkpoint, own = open_adapted(folder, adapter, TENSORS), config.talker_config
    if adapter and not (checkpoint.is_adapted or sees):
        warn(f"The adapter in {adapter.folder} changes only the thinker, which --thinker exports.")
    shape, thinker = own.text_config, config.thinker_config.text_config
    experts = functools.partial(read_experts, checkpoint, shape)
    decoder = read_decoder(checkpoint, "talker.model", shape, head_norms=True, experts=experts)
    if sees:
        decoder = replace(decoder, rotary=shape.rotary_by_axis())
    later = [own.code_predictor_config.vocab_size] * (own.num_code_groups - 1)
    talker = qwen.read_talker(
        checkpoint, decoder, [shape.vocab_size, *later], own.codec_eos_token_id, min_frames=1
    )
    widths = thinker.hidden_size, shape.intermediate_size, shape.hidden_size
    speakers = tuple(sorted(own.speaker_id))
    vocabulary, tags = qwen.read_vocabulary(folder, adapter, thinker.vocab_size, config)
    model = Model(
        family="qwen3_omni",
        license="Apache-2.0",
        checkpoints=(checkpoint,),
        talker=talker,
        predictor=qwen.read_predictor(checkpoint, own.code_predictor_config, talker),
        codec=_read_code2wav(checkpoint, config.code2wav_config),
        max_context=shape.max_position_embeddings,
        tokenizer=vocabulary.definition,
        tags=tags,
        text_table=qwen.read_text_table(checkpoint, _EMBEDDING, thinker.vocab_size, *widths),
        bridge=qwen.read_projection(checkpoint, "talker.hidden_projection", *widths),
        prompt=msgspec.to_builtins(_prompt_ids(config, vocabulary)),
        sampling=_read_sampling(find_file(folder, adapter, "generation_config.json")),
        voices=Voices(
            speakers=speakers,
            default_speaker=_DEFAULT_SPEAKER if _DEFAULT_SPEAKER in speakers else speakers[0],
            instructions=True,
            layouts=("streamed",),
        ),
    )
    if codec_folder:
        raise CheckpointError("Qwen3-Omni's codec is part of its checkpoint. Leave out --codec.")
    check_codec_fits(model.codec, [shape.vocab_size - qwen.CONTROL_IDS, *later])
    checkpoint.check_all_used()
    return model


def has_talker(config: Path) -> bool:
    return read_json(config, Abilities).enable_audio_output


def _read_config(folder: Path) -> Config:
    if not has_talker(folder / "config.json"):
        raise CheckpointError(
            f"{folder} has no talker. Of Qwen3-Omni's models, Instruct has one. "
            "The others are for `talkport chat`."
        )
    config = read_json(folder / "config.json", Config)
    talker, thinker = config.talker_config, config.thinker_config
    qwen.check_id_fields(folder, talker, talker.text_config.vocab_size)
    for part in config, thinker:
        qwen.check_id_fields(folder, part, thinker.text_config.vocab_size)
    return config


def read_experts(checkpoint: Checkpoint, config: ExpertsConfig, name: str) -> ExpertWeights:
    # transformers 4 and 5 name the number of experts differently, so it is read off the router.
    width, count = config.hidden_size, checkpoint.size(f"{name}.gate.weight")
    inner, shared = config.moe_intermediate_size, config.shared_expert_intermediate_size
    weights = ExpertWeights(
        router=checkpoint.take(f"{name}.gate.weight", count, width),
        experts=[read_mlp(checkpoint, f"{name}.experts.{i}", width, inner) for i in range(count)],
        per_token=config.num_experts_per_tok,
    )
    if not shared:
        return weights
    return replace(
        weights,
        shared=read_mlp(checkpoint, f"{name}.shared_expert", width, shared),
        shared_gate=checkpoint.take(f"{name}.shared_expert_gate.weight", 1, width),
    )


class _Blocks(qwen.QwenBlocks):
    def trimmed_left(self, taps: int, stride: int) -> int:
        return taps - stride


def _read_code2wav(checkpoint: Checkpoint, config: qwen.VocoderConfig) -> CodecParts:
    blocks, count, width = _Blocks(checkpoint), config.num_quantizers, config.hidden_size
    sizes = [config.codebook_size] * count
    tables = checkpoint.take_parts("code2wav.code_embedding.weight", sizes, width)
    back = Chain(blocks.to_samples("code2wav", width, config))
    return CodecParts(
        tables=[derive(lambda rows: rows / count, part) for part in tables],  # a mean, not a sum
        transformer=blocks.transformer("code2wav", config),
        back=back,
        sample_rate=_SAMPLE_RATE,
        clock=blocks.clock,
    )


def _read_sampling(path: Path) -> SamplingDefaults:
    config = read_optional_json(path, GenerationConfig)
    talker = Filters(config.talker_temperature, config.talker_top_k, config.talker_top_p)
    return SamplingDefaults(talker, _PREDICTOR_FILTERS, config.talker_repetition_penalty)


def _prompt_ids(config: Config, vocabulary: Vocabulary) -> PromptIds:
    blocks = [n for n in ("think", "tool_call") if {f"<{n}>", f"</{n}>"} <= set(vocabulary.added)]
    talker, thinker = config.talker_config, config.thinker_config
    return PromptIds(
        turn_start=config.im_start_token_id,
        turn_end=config.im_end_token_id,
        user=config.user_token_id,
        assistant=config.assistant_token_id,
        text_pad=config.tts_pad_token_id,
        text_start=config.tts_bos_token_id,
        text_end=config.tts_eos_token_id,
        audio=thinker.audio_token_id,
        image=thinker.image_token_id,
        video=thinker.video_token_id,
        code_pad=talker.codec_pad_id,
        code_start=talker.codec_bos_id,
        no_think=talker.codec_nothink_id,
        think_start=talker.codec_think_bos_id,
        think_end=talker.codec_think_eos_id,
        speakers=talker.speaker_id,
        hidden_layer=talker.accept_hidden_layer,
        unspoken=tuple(
            (vocabulary.control(f"<{n}>"), vocabulary.control(f"</{n}>")) for n in blocks
        ),
    )
