"""95% confidence intervals for a ratio of two sums, such as errors over words.

Each array has a value for each sentence, summed over its seeds. The takes of one sentence are
alike, so it is the sentences that count as samples.
"""

from dataclasses import dataclass

import numpy as np
from scipy import special

from talkport.types import Array

_TAIL = 0.025


@dataclass(frozen=True)
class Estimate:
    """A single sentence gives no interval."""

    value: float
    low: float | None = None
    high: float | None = None

    @property
    def excludes_zero(self) -> bool:
        return self.low is not None and self.high is not None and not self.low <= 0 <= self.high


@dataclass(frozen=True)
class Ratio:
    numerators: Array
    denominators: Array

    @property
    def value(self) -> float:
        return float(self.numerators.sum() / self.denominators.sum())

    @property
    def _shares(self) -> Array:
        """Each sentence's in the ratio's error, by the delta method."""
        excess = self.numerators - self.value * self.denominators
        return np.asarray(excess / self.denominators.sum())

    def estimate(self) -> Estimate:
        return _student(self.value, self._shares[self.denominators > 0])

    def estimate_rate(self) -> Estimate:
        """For counts of rare events, where Student's interval is too sure: of none, it is [0, 0].

        This is Poisson's, of fewer and larger events if the counts vary more than Poisson's do.
        """
        if len(self.numerators) < 2:
            return Estimate(self.value)
        count, total = self.numerators.sum(), self.denominators.sum()
        deviation = total * _margin(self._shares) / special.ndtri(1 - _TAIL)
        size = max(deviation**2 / count, 1) if count else 1
        low = special.gammaincinv(count / size, _TAIL) if count else 0
        # As in Fay and Feuer's gamma interval, the top allows for one more of the largest kind.
        largest = max(size, total * self._shares.max())
        mean, variance = count + largest, count * size + largest**2
        high = special.gammaincinv(mean**2 / variance, 1 - _TAIL) * variance / mean
        return Estimate(self.value, float(low * size / total), float(high / total))

    def minus(self, other: "Ratio") -> Estimate:
        """Paired by sentence, so that a sentence which is hard for both adds no doubt."""
        measured = (self.denominators > 0) | (other.denominators > 0)
        return _student(self.value - other.value, (self._shares - other._shares)[measured])


def _student(value: float, shares: Array) -> Estimate:
    if len(shares) < 2:
        return Estimate(value)
    return Estimate(value, value - _margin(shares), value + _margin(shares))


def _margin(shares: Array) -> float:
    n = len(shares)
    return float(special.stdtrit(n - 1, 1 - _TAIL) * np.sqrt(n / (n - 1) * np.sum(shares**2)))
