"""Turns sampling options into the inputs with which the graphs sample a request's codes.

Sampling itself is compiled into the graphs. Each code is sampled from one uniform number, which
the host supplies.
"""

import secrets
from dataclasses import dataclass

import numpy as np

from talkport.engines.manifest import Filters, Manifest
from talkport.errors import InputError
from talkport.runtime.options import Sampling
from talkport.types import Array
from talkport.warnings import ignore, warn

_COLDEST = 1e-5  # below this, a temperature is an arg-max
_UNIFORMS_PER_STEP = 256  # spaces the counters: first one for each codebook, then each one's redraw
_ARG_MAX = Filters(temperature=0, top_k=1, top_p=1)

_FILTERS = [prefix + name for prefix in ("", "predictor_") for name in Filters.__struct_fields__]


@dataclass(frozen=True)
class SamplingPlan:
    """All that decides which codes a request samples, with a row for each step."""

    talker_filters: Array  # float32 [3]: temperature, top-k, top-p
    predictor_filters: Array
    penalty: float
    uniform: Array  # float32 [steps, codebooks]
    redraw: Array  # the same, for a code that repeats too often; -1 where it is kept even so
    forced: Array  # int32 [steps, codebooks]; -1 where the code is sampled


def plan_sampling(sampling: Sampling, manifest: Manifest, frames: int) -> SamplingPlan:
    """Everything random about a request of at most `frames` frames."""
    defaults, audio = manifest.sampling, manifest.audio
    seed = choose_seed(sampling)
    uniform, redraw = np.hsplit(uniforms(seed, frames + audio.lead_steps, 2 * audio.codebooks), 2)
    talker = choose_filters(sampling, "", defaults.talker)
    predictor = choose_filters(sampling, "predictor_", defaults.predictor or talker)
    talker_codes = 1 if "predictor" in manifest.graphs else audio.codebooks

    def as_input(filters: Filters, columns: slice) -> Array:
        if sampling.greedy or filters.temperature < _COLDEST:
            filters, redraw[:, columns] = _ARG_MAX, -1
        return graph_filters(filters, uniform[:, columns])

    return SamplingPlan(
        talker_filters=as_input(talker, slice(0, talker_codes)),
        predictor_filters=as_input(predictor, slice(talker_codes, None)),
        penalty=sampling.repetition_penalty or defaults.repetition_penalty,
        uniform=uniform,
        redraw=redraw,
        forced=np.full(uniform.shape, -1, np.int32),
    )


def graph_filters(filters: Filters, uniform: Array) -> Array:
    """float32 [3], as the graphs take them. For an arg-max, `uniform` is zeroed too."""
    if filters.temperature < _COLDEST:
        uniform[:] = 0  # of several equal best codes, the first
        return np.ones(3, np.float32)
    # A top_p that rounds to zero in float32 would keep no code at all.
    return np.array([filters.temperature, filters.top_k, max(filters.top_p, 1e-9)], np.float32)


def choose_filters(sampling: Sampling, prefix: str, default: Filters) -> Filters:
    given = {name: getattr(sampling, prefix + name) for name in Filters.__struct_fields__}
    return Filters(**{k: getattr(default, k) if v is None else v for k, v in given.items()})


def choose_seed(sampling: Sampling | None = None, default: int | None = None) -> int:
    """A fresh one has 53 bits, which is all that a JSON number keeps in JavaScript."""
    seed = sampling.seed if sampling and sampling.seed is not None else default
    return secrets.randbits(53) if seed is None else int(seed)


def derived_seed(seed: int, segment: int, attempt: int) -> int:
    """The first attempt at the first segment has `seed` itself."""
    index = np.array([(segment << 8) + attempt], np.uint64)
    return int(splitmix64(int(seed), index)[0]) if index else int(seed)


def uniforms(seed: int, steps: int, codes: int) -> Array:
    """float32 [steps, codes] in [0, 1). Each depends on the seed, its step and its code alone."""
    key = splitmix64(seed, np.zeros(1, np.uint64))[0]
    counters = np.arange(steps)[:, None] * _UNIFORMS_PER_STEP + np.arange(codes)
    top_bits: Array = splitmix64(int(key), counters.astype(np.uint64)) >> np.uint64(40)
    return np.asarray(top_bits / (1 << 24), np.float32)


def splitmix64(seed: int, index: Array) -> Array:
    """The outputs at `index`, counted from 0, of the SplitMix64 generator started at `seed`."""
    z: Array = np.uint64(seed) + (index + np.uint64(1)) * np.uint64(0x9E3779B97F4A7C15)
    z = (z ^ (z >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    z = (z ^ (z >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return np.asarray(z ^ (z >> np.uint64(31)))


def check_top_k(sampling: Sampling, most: int) -> None:
    for name in "top_k", "predictor_top_k":
        if (getattr(sampling, name) or 0) > most:
            raise InputError(
                f"{name} is {getattr(sampling, name)}, but this bundle takes at most {most}, "
                "or 0 for no limit."
            )


def check_sampling(sampling: Sampling, manifest: Manifest) -> None:
    """Refuses what this bundle cannot do, and warns of what it would ignore."""
    check_top_k(sampling, manifest.limits.max_top_k)
    given = [name for name in _FILTERS if getattr(sampling, name) is not None]
    inputs = {spec.name for graph in manifest.graphs.values() for spec in graph.inputs}
    unused = [name for name in given if "predictor" in name and "predictor_filters" not in inputs]
    if sampling.repetition_penalty not in (None, 1) and "penalty" not in inputs:
        unused.append("repetition_penalty")
    if unused:
        ignore(f"This model has no use for {', '.join(unused)}", "that", *unused)
    elif sampling.greedy and given:
        ignore(f"Greedy decoding has no use for {', '.join(given)}", "that", *given)
    elif sampling.temperature is not None and sampling.temperature < _COLDEST:
        warn(
            "A temperature of 0 is greedy decoding, which often sinks into silence. "
            "For repeatable speech, set a seed instead."
        )
