"""Teaches the codec to replay each word's frames, whatever came before them."""

import itertools
import random
from collections.abc import Iterator, Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from talkport.exporter.layers.convolution import Chain, Unit
from talkport.exporter.layers.mel import mel_filters
from talkport.exporter.layers.ops import to_sequence, to_signal
from talkport.exporter.layers.streaming import Carrier
from talkport.exporter.stages.codec import Codec, CodecParts
from talkport.exporter.stages.encoder import ClipTransformer
from training.layout import RATE
from training.parameters import Parameters, fit

STEPS = 1800
_BATCH, _FRAMES = 2, 20
_SPECTRA = {256: 24, 1024: 80}  # mel bands, by FFT size


class _Silence:
    """In place of the tails of earlier chunks."""

    def prepend(self, owner: Carrier, x: Tensor) -> Tensor:
        return F.pad(x, (owner.tail, 0))


def train_codec(
    parameters: Parameters, parts: CodecParts, words: Sequence[range], codes: Tensor, audio: Tensor
) -> None:
    """`words` are spans of the frames, whose `codes` and `audio` are given."""
    codec, blocks = Codec(parts, _FRAMES), list(parts.back)
    assert parts.transformer
    transformer = ClipTransformer(parts.transformer, _FRAMES)
    # The last six residual units start as identities and cost the most, so they join late.
    late = [block for block in blocks if isinstance(block, Unit)][-6:]
    quick = Chain(block for block in blocks if block not in late)
    filters = {size: mel_filters(RATE, size, bands) for size, bands in _SPECTRA.items()}

    def losses() -> Iterator[Tensor]:
        shuffled = (
            f for _ in itertools.count() for w in random.sample(words, len(words)) for f in w
        )
        for step in range(STEPS):
            frames = torch.tensor(list(itertools.islice(shuffled, _BATCH * _FRAMES))).view(
                _BATCH, -1
            )
            x = to_sequence(codec.front(to_signal(codec.tables(codes[frames]).sum(2)), _Silence()))
            x = transformer(x)
            back = quick if step < 0.85 * STEPS else codec.back
            yield _loss(
                back(to_signal(x), _Silence()).flatten(1), audio[frames].flatten(1), filters
            )

    def rate(name: str) -> float:
        return 3e-3 * (3 if "embedding" in name else 0.5 if name else 1)

    fit(parameters.tensors, losses(), STEPS, rate)


def _loss(found: Tensor, wanted: Tensor, filters: dict[int, Tensor]) -> Tensor:
    loss = 200 * F.mse_loss(found, wanted)
    for size, bands in filters.items():
        ours, theirs = (_magnitudes(x, size) for x in (found, wanted))
        mel = F.l1_loss((bands @ ours + 1e-4).log(), (bands @ theirs + 1e-4).log())
        roots = (ours.sqrt() - theirs.sqrt()).norm() / theirs.sqrt().norm()
        loss = loss + (0.5 * mel + 2 * roots) / len(filters)
    return loss


def _magnitudes(audio: Tensor, size: int) -> Tensor:
    spectra = torch.stft(audio, size, window=torch.hann_window(size), return_complex=True)
    return (spectra.real.square() + spectra.imag.square() + 1e-8).sqrt()
