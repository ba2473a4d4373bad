"""The options that every kind of request has, checked."""

import numbers
from dataclasses import dataclass

from talkport.engines.errors import InputError, check_count
from talkport.engines.manifest import Manifest
from talkport.runtime.sampling import Sampling, check_sampling

TEXT_TIMEOUT = 30.0


@dataclass(frozen=True)
class Settings:
    sampling: Sampling
    max_frames: int | None
    text_timeout: float
    raw: bool


def checked_settings(
    manifest: Manifest,
    sampling: Sampling | None,
    max_frames: int | None,
    text_timeout: float,
    raw: bool,
) -> Settings:
    check_count("max_frames", max_frames, 1)
    if not isinstance(sampling, Sampling | None):
        raise InputError(f"sampling is {sampling!r}, but it must be a talkport.Sampling.")
    if not (isinstance(text_timeout, numbers.Real) and text_timeout > 0):
        raise InputError(f"text_timeout is {text_timeout!r}, but it must be above 0 seconds.")
    check_sampling(sampling := sampling or Sampling(), manifest)
    return Settings(sampling, max_frames, text_timeout, raw)
