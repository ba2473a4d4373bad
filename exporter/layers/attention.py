"""Rotary positions, and the ways in which a decoder remembers earlier tokens.

A decoder hands each layer's query, key and value, all float32 [batch, length, heads * head_size]
and not yet rotated, to an `Attention`. That object lives for one call of a graph and collects the
memory that the graph returns. Caches are [batch, key_value heads, slots, head_size].
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Protocol

import torch
from torch import Tensor, nn

from talkport.exporter.layers.ops import cast, rotate
from talkport.exporter.layers.streaming import take_steps
from talkport.exporter.lowering import Lowering
from talkport.exporter.weights import Constant, known

KeyValue = tuple[Tensor, Tensor]
Memory = Mapping[int, KeyValue]  # by layer


@dataclass(frozen=True)
class Heads:
    query: int
    key_value: int
    size: int


@dataclass(frozen=True)
class Rotary:
    """Channel i of a head's first half turns with channel i of its second half."""

    frequencies: Tensor  # [head size / 2], in radians a position
    rounding: torch.dtype = torch.float32  # what the model was trained with its tables in

    @classmethod
    def of(cls, theta: float, head_size: int, rounding: torch.dtype = torch.float32) -> "Rotary":
        return cls(1.0 / theta ** (torch.arange(0, head_size, 2).float() / head_size), rounding)

    def tables(self, positions: int) -> list[Tensor]:
        """The cosines and the sines."""
        angles = torch.outer(torch.arange(positions).float(), self.frequencies)
        return [table.to(self.rounding).float() for table in (angles.cos(), angles.sin())]


class Attention(Protocol):
    memory: dict[int, KeyValue]

    def __call__(self, layer: int, query: Tensor, key: Tensor, value: Tensor) -> Tensor: ...


class Attender(nn.Module):
    """Holds a decoder's rotary tables, and makes the `Attention` for a call of its graph."""

    def __init__(self, heads: Heads, rotary: Rotary, positions: int, lowering: Lowering) -> None:
        super().__init__()
        self.heads, self.dtype, self.fused = heads, lowering.attention, lowering.fused
        self.cos, self.sin = (Constant(known(table)) for table in rotary.tables(positions))
        # Sliced in place of a Range, whose result ONNX Runtime would make on the host and copy to
        # the GPU, which a CUDA graph cannot replay.
        self.counting = Constant(known(torch.arange(positions)))

    def in_place(self, x: Tensor, caches: Memory, position: Tensor) -> Attention:
        """Row b's tokens take its caches' slots from `position[b]` on, and see all before them.

        Several tokens on top of a past need a batch of one.
        """
        slots = caches[0][0].shape[2]
        if self.fused:
            return _Fused(self, caches, position, x.shape[1], slots)
        return _InPlace(self, caches, position, x.shape[1], slots)

    def growing(self, x: Tensor, caches: Memory) -> Attention:
        """The tokens are appended to the caches, which may start empty."""
        batch, length, _ = x.shape
        past = caches[0][0].shape[2] if caches else 0
        if self.fused:
            position = torch.full((batch,), past, dtype=torch.int32)
            return _Fused(self, caches, position, length, past + length)
        return _Growing(self, caches, batch, past, length)

    def ending_at(self, caches: Memory, last: Tensor) -> Attention:
        """`growing`, for ONNX Runtime alone, given the last token's slot in place of any sizes."""
        return _Fused(self, caches, last, 1, caches[0][0].shape[2])

    def banded(self, x: Tensor, window: int) -> Attention:
        """Whole sequences, in which each token sees the `window` tokens that end with itself."""
        return _Banded(self, x.shape[0], x.shape[1], window)

    def windowed(self, x: Tensor, tails: Memory, start: Tensor, count: Tensor) -> Attention:
        """Each token sees itself and as many before it as the tails are long.

        The tails [batch, window - 1, key_value heads * head_size] hold the rotated keys and the
        values before `start[b]`. They move on by `count[b]`, so padding leaves no trace.
        """
        return _Windowed(self, tails, start, count, x.shape[1])

    def steps(self, count: int) -> Tensor:
        return self.counting.value[:count]

    def rotate(self, x: Tensor, positions: Tensor) -> Tensor:
        heads = x.shape[2] // self.heads.size
        tables = self.cos.value, self.sin.value
        return rotate(x, *tables, positions, heads)

    def by_head(self, x: Tensor) -> Tensor:
        """As a cache holds it."""
        return torch.unflatten(cast(x, self.dtype), 2, (-1, self.heads.size)).transpose(1, 2)

    def attend(self, query: Tensor, keys: Tensor, values: Tensor, visible: Tensor) -> Tensor:
        """All `by_head`, with `visible` bool [batch or 1, 1, length, slots]."""
        if self.dtype == torch.float32:  # TensorRT has no float32 kernel for Attention
            grouped = torch.unflatten(query * self.heads.size**-0.5, 1, (self.heads.key_value, -1))
            scores = grouped @ keys.transpose(2, 3).unsqueeze(2)
            weights = torch.where(visible.unsqueeze(2), scores, -torch.inf).softmax(-1)
            mixed = (weights @ values.unsqueeze(2)).flatten(1, 2)
        else:
            # Always with a mask: TensorRT drops the operator's input for valid lengths.
            mixed = torch.onnx.ops.symbolic(
                "Attention", [query, keys, values, visible], dtype=self.dtype, shape=query.shape
            )
        return mixed.transpose(1, 2).flatten(2)


class _Fused:
    """ONNX Runtime's operator, which reads only the slots in use and so beats a mask by far."""

    def __init__(
        self, attender: Attender, caches: Memory, position: Tensor, length: int, slots: int
    ) -> None:
        self.memory = dict(caches)
        self._attender, self._slots = attender, slots
        self._last = position + (length - 1)
        self._longest = self._last.amax(0) + 1

    def __call__(self, layer: int, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        heads = self._attender.heads
        past = self.memory.get(layer, (None, None))
        tables = self._attender.cos.value, self._attender.sin.value
        cache_shape = (query.shape[0], heads.key_value, self._slots, heads.size)
        output, keys, values = torch.onnx.ops.symbolic_multi_out(
            "com.microsoft::GroupQueryAttention",
            [query, key, value, *past, self._last, self._longest, *tables],
            {"num_heads": heads.query, "kv_num_heads": heads.key_value, "do_rotary": 1},
            dtypes=[query.dtype] * 3,
            shapes=[query.shape, cache_shape, cache_shape],
            version=1,
        )
        self.memory[layer] = keys, values
        return output


class _Masked:
    """Standard operators over the whole cache. Slicing it to its live length would copy it."""

    def __init__(self, attender: Attender, caches: Memory, positions: Tensor, slots: int) -> None:
        self.memory = dict(caches)
        self._attender, self._positions = attender, positions
        self._visible = attender.steps(slots) <= positions[:, None, :, None]

    def __call__(self, layer: int, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        attender = self._attender
        query, key = (attender.rotate(x, self._positions) for x in (query, key))
        query, key, value = map(attender.by_head, (query, key, value))
        if layer in self.memory:
            key, value = map(self._write, self.memory[layer], (key, value))
        self.memory[layer] = key, value
        return attender.attend(query, key, value, self._visible)

    def _write(self, cache: Tensor, new: Tensor) -> Tensor:
        return torch.cat([cache, new], 2)


class _Growing(_Masked):
    def __init__(
        self, attender: Attender, caches: Memory, batch: int, past: int, length: int
    ) -> None:
        positions = (attender.steps(length) + past).expand(batch, -1)
        super().__init__(attender, caches, positions, past + length)


class _Banded(_Growing):
    def __init__(self, attender: Attender, batch: int, length: int, window: int) -> None:
        super().__init__(attender, {}, batch, 0, length)
        steps = attender.steps(length)
        self._visible = self._visible & (steps > steps[:, None] - window)


class _InPlace(_Masked):
    def __init__(
        self, attender: Attender, caches: Memory, position: Tensor, length: int, slots: int
    ) -> None:
        self._first = position.long()
        super().__init__(attender, caches, self._first[:, None] + attender.steps(length), slots)

    def _write(self, cache: Tensor, new: Tensor) -> Tensor:
        # TensorRT does this in place, provided that it maps a graph's input to its output.
        return torch.onnx.ops.symbolic(
            "TensorScatter", [cache, new, self._first], dtype=cache.dtype, shape=cache.shape
        )


class _Windowed:
    def __init__(
        self, attender: Attender, tails: Memory, start: Tensor, count: Tensor, length: int
    ) -> None:
        self.memory = dict(tails)
        self._attender, self._count = attender, count
        self._kept = kept = tails[0][0].shape[1]
        start, steps = start.long()[:, None], attender.steps(length)
        self._positions = start + steps
        key_steps = attender.steps(kept + length) - kept
        age = steps[:, None] - key_steps
        self._visible = (age >= 0) & (age <= kept) & (start + key_steps >= 0)[:, None, None]

    def __call__(self, layer: int, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        attender = self._attender
        query, key = (attender.rotate(x, self._positions) for x in (query, key))
        past_keys, past_values = self.memory[layer]
        keys, values = torch.cat([past_keys, key], 1), torch.cat([past_values, value], 1)
        self.memory[layer] = (
            take_steps(keys, 1, self._count, self._kept),
            take_steps(values, 1, self._count, self._kept),
        )
        query, keys, values = map(attender.by_head, (query, keys, values))
        return attender.attend(query, keys, values, self._visible)
