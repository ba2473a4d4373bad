"""What is measured of each bundle's takes, side by side."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from talkport.evaluation.intervals import Estimate, Ratio
from talkport.evaluation.takes import FAILED, Evaluation, Take


@dataclass(frozen=True)
class Measure:
    """The ratio of two sums over the takes."""

    key: str
    label: str
    form: str
    terms: Callable[[Take], tuple[float, float]]
    counts_events: bool = False
    bounds: tuple[float, float] = 0, math.inf

    def ratio(self, takes: Sequence[Take], seeds: int) -> Ratio | None:
        """None if no take has it."""
        terms = np.array([self.terms(take) for take in takes], float)
        numerators, denominators = terms.reshape(-1, seeds, 2).sum(1).T
        return Ratio(numerators, denominators) if denominators.any() else None

    def estimate(self, ratio: Ratio) -> Estimate:
        found = ratio.estimate_rate() if self.counts_events else ratio.estimate()
        if found.low is None or found.high is None:
            return found
        least, most = self.bounds
        return replace(found, low=max(found.low, least), high=min(found.high, most))


def _mean_of(value: float | None, scale: float = 1) -> tuple[float, float]:
    return (0, 0) if value is None else (scale * value, 1)


def _if_finished(take: Take, numerator: float, denominator: float) -> tuple[float, float]:
    return (numerator, denominator) if take.finish_reason == "stop" else (0, 0)


WORD_ERRORS = Measure(
    "wer",
    "Word errors",
    ".1%",
    lambda take: (take.comparison.word_errors, len(take.comparison.said)),
    counts_events=True,
)
MEASURES = (
    WORD_ERRORS,
    Measure(
        "cer",
        "Character errors",
        ".1%",
        lambda take: (take.comparison.character_errors, take.comparison.characters),
        counts_events=True,
    ),
    Measure(
        "similarity",
        "Speaker similarity",
        ".3f",
        lambda take: _mean_of(take.similarity),
        bounds=(-1, 1),
    ),
    Measure("runaways", "Runaways", ".1%", lambda take: (take.ran_away, 1), True, (0, 1)),
    Measure(
        "failures", "Failures", ".1%", lambda take: (take.finish_reason == FAILED, 1), True, (0, 1)
    ),
    Measure(
        "words_per_minute",
        "Words a minute",
        ".0f",
        lambda take: _if_finished(take, len(take.comparison.said), take.sounding_seconds / 60),
    ),
    Measure("rtf", "RTF", ".3f", lambda take: (take.work_seconds, take.seconds)),
    Measure(
        "first_audio_ms",
        "First audio, ms",
        ".1f",
        lambda take: _mean_of(take.first_audio_seconds, 1000),
    ),
)


@dataclass(frozen=True)
class Cell:
    """One measure of one bundle."""

    measure: Measure
    estimate: Estimate
    difference: Estimate | None  # from the first bundle's

    @property
    def differs(self) -> bool:
        return bool(self.difference and self.difference.excludes_zero)

    @property
    def value(self) -> str:
        return format(self.estimate.value, self.measure.form)

    @property
    def interval(self) -> str:
        low, high, form = self.estimate.low, self.estimate.high, self.measure.form
        return "" if low is None or high is None else f"{low:{form}} to {high:{form}}"


Table = dict[Measure, list[Cell | None]]  # with a place for each bundle


def tabulate(evaluations: Sequence[Evaluation], seeds: int) -> Table:
    table: Table = {}
    for measure in MEASURES:
        first, *others = (measure.ratio(each.takes, seeds) for each in evaluations)
        table[measure] = [Cell(measure, measure.estimate(first), None) if first else None]
        for ratio in others:
            difference = ratio.minus(first) if ratio and first else None
            table[measure] += [
                Cell(measure, measure.estimate(ratio), difference) if ratio else None
            ]
    return table
