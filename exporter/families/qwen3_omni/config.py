"""The fields of Qwen3-Omni's config files that the export depends on."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

from talkport.engines.manifest import Count, Index
from talkport.exporter.families.common.fields import Codebooks, Positive, Temperature, TopP
from talkport.exporter.families.common.qwen import PredictorConfig, VocoderConfig
from talkport.exporter.families.common.transformer import TransformerConfig


class ExpertsConfig(TransformerConfig, kw_only=True):
    vocab_size: Count
    max_position_embeddings: Count
    num_experts_per_tok: Count
    moe_intermediate_size: Count
    shared_expert_intermediate_size: Count
    norm_topk_prob: Literal[True]
    decoder_sparse_step: Literal[1] = 1
    mlp_only_layers: tuple[()] = ()


class TalkerConfig(Struct):
    text_config: ExpertsConfig
    code_predictor_config: PredictorConfig
    num_code_groups: Codebooks
    accept_hidden_layer: Index
    codec_pad_id: Index
    codec_bos_id: Index
    codec_eos_token_id: Index
    codec_nothink_id: Index
    codec_think_bos_id: Index
    codec_think_eos_id: Index
    speaker_id: Annotated[dict[str, Index], Meta(min_length=1)]


class ThinkerTextConfig(Struct):
    vocab_size: Count
    hidden_size: Count


class ThinkerConfig(Struct):
    text_config: ThinkerTextConfig
    audio_token_id: Index
    image_token_id: Index
    video_token_id: Index


class Config(Struct):
    thinker_config: ThinkerConfig
    talker_config: TalkerConfig
    code2wav_config: VocoderConfig
    im_start_token_id: Index
    im_end_token_id: Index
    user_token_id: Index
    assistant_token_id: Index
    tts_pad_token_id: Index
    tts_bos_token_id: Index
    tts_eos_token_id: Index


class Abilities(Struct):
    enable_audio_output: bool = True


class GenerationConfig(Struct):
    talker_temperature: Temperature = 0.9
    talker_top_k: Index = 50
    talker_top_p: TopP = 1.0
    talker_repetition_penalty: Positive = 1.05
