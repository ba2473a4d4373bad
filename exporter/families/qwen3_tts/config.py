"""The fields of Qwen3-TTS's config files that the export depends on."""

from typing import Literal

from msgspec import Struct, field

from talkport.engines.manifest import Count, DemoVoice, Index
from talkport.exporter.families.common.fields import Codebooks, Positive, Temperature, TopP
from talkport.exporter.families.common.qwen import PredictorConfig, VocoderConfig
from talkport.exporter.families.common.transformer import TransformerConfig


class TalkerConfig(TransformerConfig, kw_only=True):
    code_predictor_config: PredictorConfig
    vocab_size: Count
    text_vocab_size: Count
    text_hidden_size: Count
    num_code_groups: Codebooks
    max_position_embeddings: Count
    codec_pad_id: Index
    codec_bos_id: Index
    codec_eos_token_id: Index
    codec_think_id: Index
    codec_nothink_id: Index
    codec_think_bos_id: Index
    codec_think_eos_id: Index
    codec_language_id: dict[str, Index]
    spk_id: dict[str, Index] = field(default_factory=dict)
    spk_is_dialect: dict[str, str | bool] = field(default_factory=dict)


class SpeakerConfig(Struct, frozen=True):
    """The published configs leave nearly all of these to upstream's defaults."""

    sample_rate: Count = 24000
    mel_dim: Count = 128
    enc_channels: tuple[Count, ...] = (512, 512, 512, 512, 1536)
    enc_kernel_sizes: tuple[Count, ...] = (5, 3, 3, 3, 1)
    enc_dilations: tuple[Count, ...] = (1, 2, 3, 4, 1)
    enc_attention_channels: Count = 128
    enc_res2net_scale: Count = 8
    enc_se_channels: Count = 128


class Config(Struct):
    tokenizer_type: Literal["qwen3_tts_tokenizer_12hz"]
    tts_model_type: Literal["custom_voice", "voice_design", "base"]
    tts_model_size: str
    talker_config: TalkerConfig
    im_start_token_id: Index
    im_end_token_id: Index
    tts_pad_token_id: Index
    tts_bos_token_id: Index
    tts_eos_token_id: Index
    speaker_encoder_config: SpeakerConfig | None = None
    test_voice: DemoVoice | None = None  # talkport's own, for the demo


class GenerationConfig(Struct):
    """The defaults are those that upstream falls back on."""

    do_sample: bool = True
    temperature: Temperature = 0.9
    top_k: Index = 50
    top_p: TopP = 1.0
    repetition_penalty: Positive = 1.05
    subtalker_dosample: bool = True
    subtalker_temperature: Temperature = 0.9
    subtalker_top_k: Index = 50
    subtalker_top_p: TopP = 1.0


class CodecDecoderConfig(VocoderConfig, kw_only=True):
    codebook_dim: Count
    latent_dim: Count


class MimiConfig(Struct):
    """The defaults are those of transformers."""

    sampling_rate: Count = 24000
    num_filters: Count = 64
    kernel_size: Count = 7
    residual_kernel_size: Count = 3
    last_kernel_size: Count = 3
    compress: Count = 2
    upsampling_ratios: tuple[Count, ...] = (8, 6, 5, 4)
    hidden_size: Count = 512
    intermediate_size: Count = 2048
    num_hidden_layers: Count = 8
    num_attention_heads: Count = 8
    head_dim: Count = 64
    norm_eps: float = 1e-5
    rope_theta: float = 1e4
    codebook_size: Count = 2048
    codebook_dim: Count = 256
    num_residual_layers: Literal[1] = 1
    num_semantic_quantizers: Literal[1] = 1
    use_causal_conv: Literal[True] = True
    pad_mode: Literal["constant"] = "constant"
    hidden_act: Literal["gelu"] = "gelu"


class CodecConfig(Struct):
    model_type: Literal["qwen3_tts_tokenizer_12hz"]
    output_sample_rate: Count
    decoder_config: CodecDecoderConfig
    encoder_config: MimiConfig = field(default_factory=MimiConfig)
