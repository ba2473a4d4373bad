"""Both halves of Fish's codec. `codec.pth` has no config, so its sizes come from its tensors."""

import math
from collections.abc import Sequence
from pathlib import Path

import torch.nn.functional as F
from torch import Tensor, nn

from talkport.errors import CheckpointError
from talkport.exporter.checkpoint import Checkpoint
from talkport.exporter.families.common.blocks import BlockReader
from talkport.exporter.families.fish.transformer import TransformerConfig, read_decoder
from talkport.exporter.layers.convolution import Apply, Chain, OverChannels
from talkport.exporter.layers.linear import Linear
from talkport.exporter.layers.ops import pad_time
from talkport.exporter.stages.codec import CodecParts, Windowed
from talkport.exporter.stages.encoder import ClipTransformer, Codebook, EncoderParts
from talkport.exporter.weights import derive

CODEC_FILE = "codec.pth"
_SAMPLE_RATE = 44100
_LATENT_STRIDES = 2, 2
_HEAD_SIZE = 64
_FRAME_WINDOW, _ENCODER_WINDOW = 128, 512


class _Blocks(BlockReader):
    unit_parts = "block.0", "block.1", "block.2", "block.3"

    def strides(self, layer: str) -> list[int]:
        """Of the resampling layers with 1, 2 and so on for the `{}`. Each has 2 taps a stride."""
        kernel = f"{layer}.conv.parametrizations.weight.original1"
        names = (kernel.format(i) for i in range(1, 9))
        return [self.checkpoint.size(name, 2) // 2 for name in names if self.checkpoint.has(name)]


def open_codec(path: Path) -> Checkpoint:
    if not (file := path / CODEC_FILE if path.is_dir() else path).exists():
        raise CheckpointError(
            f"{file} is missing. Name the base model's {CODEC_FILE} with --codec."
        )
    return Checkpoint(file)


def read_codec(checkpoint: Checkpoint) -> tuple[CodecParts, EncoderParts]:
    latent = checkpoint.size("quantizer.post_module.norm.weight")
    codebooks, blocks = _read_codebooks(checkpoint, latent), _Blocks(checkpoint)
    channels = checkpoint.size("decoder.model.0.conv.bias")
    strides = blocks.strides("decoder.model.{}.block.1")
    back = blocks.latent_upsamplers("quantizer.upsample", latent, _LATENT_STRIDES)
    back += blocks.vocoder("decoder.model", latent, channels, strides)
    codec = CodecParts(
        tables=[codebook.table for codebook in codebooks],
        transformer=_read_transformer(checkpoint, "quantizer.post_module", _FRAME_WINDOW),
        back=Chain(back),
        tanh=True,
        sample_rate=_SAMPLE_RATE,
        clock=blocks.clock,
    )
    encoder = _read_encoder(checkpoint, latent, codebooks)
    checkpoint.skip_endings("causal_mask", "freqs_cis")  # stale buffers
    checkpoint.check_all_used()
    return codec, encoder


def _read_codebooks(checkpoint: Checkpoint, latent: int) -> list[Codebook]:
    def read(name: str) -> Codebook:
        size, width = (checkpoint.size(f"{name}.codebook.weight", axis) for axis in (0, 1))
        codes = checkpoint.take(f"{name}.codebook.weight", size, width)
        into, out_of = (
            (
                derive(lambda w: w[..., 0], checkpoint.take_kernel(f"{name}.{part}", *shape, 1)),
                checkpoint.take(f"{name}.{part}.bias", shape[0]),
            )
            for part, shape in (("in_proj", (width, latent)), ("out_proj", (latent, width)))
        )
        by_cosine = Linear(derive(F.normalize, codes))
        return Codebook(Linear(*into), by_cosine, derive(F.linear, codes, *out_of))

    residual = "quantizer.quantizer.quantizers.{}"
    count = checkpoint.count(f"{residual}.codebook.weight")
    names = "quantizer.semantic_quantizer.quantizers.0", *map(residual.format, range(count))
    return list(map(read, names))


def _read_transformer(checkpoint: Checkpoint, prefix: str, window: int) -> Windowed:
    width = checkpoint.size(f"{prefix}.norm.weight")
    config = TransformerConfig(
        dim=width,
        intermediate_size=checkpoint.size(f"{prefix}.layers.0.feed_forward.w1.weight"),
        n_layer=checkpoint.count(f"{prefix}.layers.{{}}.ffn_norm.weight"),
        n_head=width // _HEAD_SIZE,
        n_local_heads=width // _HEAD_SIZE,
        head_dim=_HEAD_SIZE,
        norm_eps=1e-5,
        rope_base=1e4,
    )
    return Windowed(read_decoder(checkpoint, f"{prefix}.", config, layer_scales=True), window)


def _read_encoder(checkpoint: Checkpoint, latent: int, books: Sequence[Codebook]) -> EncoderParts:
    blocks = _Blocks(checkpoint, whole=True)
    channels = checkpoint.size("encoder.block.0.conv.bias")
    strides = blocks.strides("encoder.block.{}.block.4")
    early = [blocks.conv("encoder.block.0", channels, 1, 7)]
    for i, stride in enumerate(strides, 1):
        stage = f"encoder.block.{i}.block"
        early += blocks.units([f"{stage}.{j}" for j in range(3)], channels)
        early.append(blocks.snake(f"{stage}.3", channels))
        early.append(blocks.downsample(f"{stage}.4", channels, 2 * channels, 2 * stride, stride))
        channels *= 2
    last = len(strides)
    inner = _read_transformer(checkpoint, f"encoder.block.{last}.block.5", _ENCODER_WINDOW)
    late: list[nn.Module] = [blocks.snake(f"encoder.block.{last + 1}", channels)]
    late.append(blocks.conv(f"encoder.block.{last + 2}", latent, channels, 3))
    for i, stride in enumerate(_LATENT_STRIDES):
        name = f"quantizer.downsample.{i}"
        late.append(blocks.downsample(f"{name}.0", latent, latent, stride, stride))
        late.append(blocks.convnext(f"{name}.1", latent))
    outer = _read_transformer(checkpoint, "quantizer.pre_module", _FRAME_WINDOW)
    steps = math.prod(_LATENT_STRIDES)  # of the inner transformer, in a frame
    frame_samples = steps * math.prod(strides)

    def to_whole_frames(x: Tensor) -> Tensor:
        return pad_time(x, 0, -x.shape[-1] % frame_samples)

    def network(max_frames: int) -> Chain:
        first = OverChannels([ClipTransformer(inner, max_frames * steps)])
        second = OverChannels([ClipTransformer(outer, max_frames)])
        return Chain([Apply(to_whole_frames), *early, first, *late, second])

    return EncoderParts(network, books, _SAMPLE_RATE, frame_samples)
