"""Carries the end of one chunk into the next, for rows that hold unequal numbers of frames."""

from collections.abc import Mapping
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from talkport.exporter.layers.ops import to_sequence, to_signal


@dataclass(frozen=True)
class Clock:
    """How a signal inside the codec lines up with the frames.

    A layer that looks ahead runs as a causal one whose output is late. The signal then starts at
    step `delay`, and what comes before, or after its end, must read as the zeros of the padding.
    """

    rate: int = 1  # steps in a frame
    delay: int = 0


class Carrier(nn.Module):
    """A block that keeps the last `tail` steps of its input."""

    def __init__(self, channels: int, tail: int, clock: Clock) -> None:
        super().__init__()
        self.channels, self.tail = channels, tail
        self.rate, self.delay = clock.rate, clock.delay


class Tails:
    """The carriers' tails, for one call of the codec.

    `frames` int32 [batch, length] numbers the call's frames, of which the first `count[b]` are
    valid. `end[b]`, for a codec that is flushed, is how many frames of the utterance are real.
    """

    def __init__(
        self, tails: Mapping[Carrier, Tensor], frames: Tensor, count: Tensor, end: Tensor | None
    ) -> None:
        self.tails = dict(tails)
        self._frames, self._count, self._end = frames, count, end

    def prepend(self, owner: Carrier, x: Tensor, *, channels_last: bool = False) -> Tensor:
        """`x` [batch, channels, 1, length * rate] after `owner`'s tail, which then moves on.

        With `channels_last`, `x` and the result are [batch, time, channels]. Tails are always kept
        the first way, since voice files carry them.
        """
        if (inside := self.inside(owner)) is not None:
            x = x * (inside[:, :, None] if channels_last else inside[:, None, None])
        tail, axis = (
            (to_sequence(self.tails[owner]), 1) if channels_last else (self.tails[owner], 3)
        )
        joined = torch.cat([tail, x], axis)
        tail = take_steps(joined, axis, self.steps(owner), owner.tail)
        self.tails[owner] = to_signal(tail) if channels_last else tail
        return joined

    def steps(self, owner: Carrier) -> Tensor:
        """int32 [batch]: how many of each row's steps are valid."""
        return self._count * owner.rate

    def inside(self, owner: Carrier) -> Tensor | None:
        """[batch, time]: 1 at the steps within the utterance, or None if that is all of them."""
        rate, delay = owner.rate, owner.delay
        if not delay and self._end is None:
            return None
        within_frame = torch.arange(-delay, rate - delay, dtype=torch.int32)
        steps = (self._frames[:, :, None] * rate + within_frame).flatten(1)
        inside = steps >= 0
        if self._end is not None:
            inside = inside & (steps < self._end[:, None] * rate)
        return inside.float()


def take_steps(x: Tensor, axis: int, first: Tensor, count: int) -> Tensor:
    """For each row b, the `count` steps along `axis` from `first[b]` on."""
    along = [count if i == axis else 1 for i in range(x.ndim)]
    index = first.long().reshape(-1, *[1] * (x.ndim - 1)) + torch.arange(count).reshape(along)
    return x.gather(axis, index.expand(*x.shape[:axis], count, *x.shape[axis + 1 :]))
