"""Symmetric block quantisation of a matrix `[outputs, inputs]` along its inputs."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import torch
import torch.nn.functional as F
from torch import Tensor

from talkport.exporter.weights import Weight, by_rows, concatenate, derive

# Where a block's largest low-bit weight may land, from the last level. Past that it is clipped.
_PEAK_OFFSETS = (-1.0, -0.5, 0.0, 0.5, 1.0)
_LARGEST_NORM = 46000  # of a block of 16-bit levels, so that the kernels' sums fit 32 bits
FP8_PEAK = 256  # the largest power of two in E4M3, so that scaling by it rounds nothing


@dataclass(frozen=True)
class Grid:
    """Levels of so many `bits`, with a scale for each `block` inputs."""

    bits: int
    block: int
    signed_scales: bool = True  # which let a block's peak take the longer, negative end

    def padded(self, inputs: int) -> int:
        return inputs + -inputs % self.block


INT4 = Grid(4, 64, signed_scales=False)  # for TensorRT, whose scales must be positive


@dataclass(frozen=True, kw_only=True)
class Rounded(Weight):
    """A matrix whose levels and scales have been chosen already."""

    levels: Weight  # int8 [outputs, blocks, block]
    scales: Weight  # float32 [outputs, blocks]

    @staticmethod
    def of(levels: Weight, scales: Weight, inputs: int) -> "Rounded":
        def read() -> Tensor:
            return (levels.read() * scales.read()[..., None]).flatten(1)[:, :inputs]

        return Rounded((levels.shape[0], inputs), torch.float32, read, levels=levels, scales=scales)


def zero_padded(weight: Weight, rows: int, columns: int) -> Weight:
    """At the ends. If the matrix is `Rounded`, the `columns` must be whole blocks."""

    def pad(w: Weight, *shape: int) -> Weight:
        sizes = zip(shape[::-1], w.shape[::-1], strict=True)
        padding = [n for wanted, size in sizes for n in (0, wanted - size)]
        return w if w.shape == shape else derive(lambda values: F.pad(values, padding), w)

    if not isinstance(weight, Rounded):
        return pad(weight, rows, columns)
    blocks = columns // (block := weight.levels.shape[2])
    levels, scales = pad(weight.levels, rows, blocks, block), pad(weight.scales, rows, blocks)
    return Rounded.of(levels, scales, columns)


def by_block(weight: Weight, bits: int, size: int) -> tuple[Weight, Weight]:
    """The packed levels and the scales."""
    return _on_grid(weight, Grid(bits, size), lambda levels: pack_levels(levels, bits))


def int4_by_block(weight: Weight, dtype: torch.dtype, inputs: int) -> tuple[Weight, Weight]:
    """Levels int8 [outputs, inputs], which may include padding, and scales in `dtype`."""
    levels, scales = _on_grid(weight, INT4, lambda v: v.flatten(1)[:, :inputs].to(torch.int8))
    return levels, derive(lambda values: values.clamp(min=1e-30).to(dtype), scales)


def _on_grid(weight: Weight, grid: Grid, pack: Callable[[Tensor], Tensor]) -> tuple[Weight, Weight]:
    if parts := [part for part in weight.parts or [weight] if isinstance(part, Rounded)]:
        levels = concatenate(*(part.levels for part in parts))
        assert (levels.shape[0], levels.shape[2]) == (weight.shape[0], grid.block)
        return by_rows(pack, levels), concatenate(*(part.scales for part in parts))
    return _with_scales(
        weight,
        lambda w: find_scales(split_blocks(w, grid.block), grid),
        lambda w, scales: pack(round_blocks(split_blocks(w, grid.block), scales, grid.bits)),
    )


def by_output(weight: Weight, dtype: torch.dtype) -> tuple[Weight, Weight]:
    """int8 levels, and a scale in `dtype` for each output. TensorRT refuses a scale of zero."""
    return _with_scales(
        weight,
        lambda w: find_scales(w, Grid(8, w.shape[-1])).clamp(min=1e-30).to(dtype),
        lambda w, scales: round_blocks(w, scales.float(), 8).to(torch.int8),
    )


def fp8_by_output(weight: Weight, dtype: torch.dtype) -> tuple[Weight, Weight]:
    """`by_output`, with E4M3 levels."""
    return _with_scales(
        weight,
        lambda w: (w.abs().amax(-1) / FP8_PEAK).clamp(min=1e-30).to(dtype),
        lambda w, scales: (w / scales.float()[:, None]).to(torch.float8_e4m3fn),
    )


def _with_scales(
    weight: Weight, find: Callable[[Tensor], Tensor], apply: Callable[[Tensor, Tensor], Tensor]
) -> tuple[Weight, Weight]:
    """Reading the levels leaves the scales behind, so in that order the weight is read once."""
    left_behind: list[Tensor] = []  # for each part

    def quantised(values: Tensor) -> Tensor:
        left_behind.append(find(values))
        return apply(values, left_behind[-1])

    def read_levels() -> Tensor:
        left_behind.clear()
        return levels.read()

    def read_scales() -> Tensor:
        found = torch.cat(left_behind) if left_behind else scales.read()
        left_behind.clear()
        return found

    levels, scales = by_rows(quantised, weight), by_rows(find, weight)
    left_behind.clear()  # of the run on shapes alone
    return replace(levels, read=read_levels), replace(scales, read=read_scales)


def split_blocks(matrix: Tensor, block: int) -> Tensor:
    """[outputs, blocks, block], with the last block padded by zeros."""
    missing = -matrix.shape[1] % block
    return torch.unflatten(F.pad(matrix, (0, missing)) if missing else matrix, 1, (-1, block))


def find_scales(blocks: Tensor, grid: Grid, cost: Tensor | None = None) -> Tensor:
    """float32 [outputs, blocks]. `cost` [1, blocks, block] weighs each input's squared error."""
    if (bits := grid.bits) == 16:
        return torch.maximum(blocks.abs().amax(-1) / 32767, blocks.norm(dim=-1) / _LARGEST_NORM)
    if bits == 8 or blocks.is_meta:  # for a shape alone, the search below would be slow
        return torch.maximum(blocks.amax(-1), -blocks.amin(-1)) / 127
    # Fewer bits are too few for plain rounding. Put the peak near the last level, and keep
    # whichever least-squares scale leaves the smallest error.
    low, high = blocks.aminmax(dim=-1)
    peak = blocks.gather(-1, blocks.abs().argmax(-1, keepdim=True)).squeeze(-1)
    best, best_gain = torch.zeros_like(peak), torch.zeros_like(peak)
    for offset in _PEAK_OFFSETS:
        last = (1 << (bits - 1)) + offset
        step = peak / -last if grid.signed_scales else torch.maximum(low / -last, high / (last - 1))
        levels = round_blocks(blocks, step, bits)
        weighed = levels if cost is None else levels * cost
        match = (weighed * blocks).sum(-1)
        scale = match / (weighed * levels).sum(-1).clamp(min=1e-30)
        gain = scale * match  # the fall in squared error
        best, best_gain = torch.where(gain > best_gain, scale, best), gain.maximum(best_gain)
    return best


def round_blocks(blocks: Tensor, scales: Tensor, bits: int) -> Tensor:
    """The signed level of each weight, as a float."""
    half = 1 << (bits - 1)
    divisor = torch.where(scales == 0, 1, scales).unsqueeze(-1)
    return (blocks / divisor).round_().clamp_(-half, half - 1)


def pack_levels(signed: Tensor, bits: int) -> Tensor:
    """uint8 [outputs, blocks, bytes]: offset by half the range, and the low bits first. Or int16.

    The kernels read 16 bits at a time from each half of a 32-bit lane. So at 6 bits, of 16 inputs
    the first 8 fill the low halves of three lanes, and the others their high halves.
    """
    if bits == 16:
        return signed.short()
    levels = (signed.short() + (1 << (bits - 1))).to(torch.uint8)
    if bits != 6:
        return levels if bits == 8 else levels[..., 0::2] | (levels[..., 1::2] << 4)
    a, b, c, d = torch.unflatten(levels, -1, (-1, 4)).unbind(-1)
    packed = torch.stack([a | b << 6, b >> 2 | c << 4, c >> 4 | d << 2], -1)
    return torch.unflatten(packed.flatten(-2), -1, (-1, 2, 3, 2)).transpose(-3, -2).flatten(-4)
