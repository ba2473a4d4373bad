"""Reads a reference clip: any usual format, rate, depth and channel count, to mono at one rate."""

import math
import numbers
import os
from fractions import Fraction
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from talkport.errors import InputError
from talkport.runtime.media.channels import to_mono
from talkport.runtime.media.containers import (
    check_rate,
    joined_mono,
    open_container,
    sound_blocks,
    stated_seconds,
)
from talkport.types import Array

# A file, or samples and their rate.
Clip = str | os.PathLike[str] | bytes | BinaryIO | tuple[Any, int]

_SHORTEST_SECONDS = 0.2
_SILENCE = 1e-3  # -60 dB
_LARGEST_BYTES = 1 << 28
REMOTE_CLIP_VALUES = 1 << 25  # a minute of eight channels at 48 kHz fits


def read_clip(clip: Clip, rate: int, max_samples: int) -> Array:
    """float32 [samples]. A clip that could not give a voice is refused."""
    import soxr

    longest = max_samples / rate
    if isinstance(clip, str | os.PathLike):
        name, (audio, own_rate) = os.fspath(clip), _read_file(Path(clip), longest)
    elif isinstance(clip, bytes | bytearray | memoryview) or hasattr(clip, "read"):
        data: Any = read(_LARGEST_BYTES + 1) if (read := getattr(clip, "read", None)) else clip
        if isinstance(data, str):
            raise InputError('The clip is open as text. Open it with "rb".')
        name, (audio, own_rate) = "The clip", decode_clip(bytes(data), "The clip", longest)
    else:
        name, (audio, own_rate) = "The clip", read_samples(clip, "The clip")
    if not _SHORTEST_SECONDS <= len(audio) / own_rate <= longest:
        raise _wrong_length(name, f"{len(audio) / own_rate:.4g}", longest)
    check_finite(audio, name)
    mono = to_mono(audio)
    if np.ptp(mono) < _SILENCE:
        raise InputError(f"{name} is silent. Give a clip of someone speaking.")
    return (
        mono if own_rate == rate else np.asarray(soxr.resample(mono, own_rate, rate))[:max_samples]
    )


def check_finite(audio: Array, name: str) -> None:
    if not np.isfinite(audio).all():
        raise InputError(f"{name} holds NaN or infinity, so it is damaged.")


def _wrong_length(name: str, seconds: str, longest: float) -> InputError:
    return InputError(
        f"{name} lasts {seconds} s, but this bundle takes {_SHORTEST_SECONDS} to {longest:.4g} s. "
        "A few sentences of clean speech work best."
    )


def _read_file(path: Path, longest: float) -> tuple[Array, int]:
    try:
        with path.open("rb") as file:  # it may be a pipe, and its name may mislead
            data = file.read(_LARGEST_BYTES + 1)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error
    return decode_clip(data, str(path), longest)


def decode_clip(
    data: bytes, name: str, longest: float, max_values: float = math.inf
) -> tuple[Array, int]:
    """float32 [samples, channels] and their rate, from a file's bytes.

    A small file may unpack to gigabytes, so a stranger's needs `max_values`, over all channels.
    """
    if len(data) > _LARGEST_BYTES:
        raise InputError(f"{name} is over {_LARGEST_BYTES >> 20} MiB. Cut a few sentences from it.")
    blocks, values = [], 0
    with open_container(data, name) as container:
        if not container.streams.audio:
            raise InputError(f"{name} has no sound. Give a clip of someone speaking.")
        kind, stated = container.format.name, stated_seconds(container)
        for samples, rate in sound_blocks(container, data, name, longest):
            blocks.append((samples, rate))
            if (values := values + samples.size) > max_values:
                raise InputError(
                    f"{name} has {samples.shape[1]} channels at {rate} Hz, which is too much to "
                    "unpack. Convert it to mono at 48 kHz or less."
                )
    seconds = float(sum(Fraction(len(samples), rate) for samples, rate in blocks))
    if seconds > longest:
        lasts = f"{stated:.4g}" if stated > longest else f"over {longest:.4g}"
        raise _wrong_length(name, lasts, longest)
    if not blocks:
        raise _wrong_length(name, "0", longest)
    rate = max(rate for _, rate in blocks)
    if len({(samples.shape[1], rate) for samples, rate in blocks}) > 1:  # joined recordings
        return joined_mono(blocks, rate)[:, None], rate
    audio = np.concatenate([samples for samples, _ in blocks])
    # FFmpeg leaves the padding at the end of an Ogg that has a single page.
    return audio[: round(stated * rate) if kind == "ogg" and seconds < stated + 0.1 else None], rate


def read_samples(clip: object, name: str) -> tuple[Array, int]:
    """float32 [samples, channels] and their rate, from a caller's pair of them."""
    match clip:
        case (np.ndarray() as samples, numbers.Integral() as rate) if (
            samples.ndim in (1, 2) and samples.dtype.kind in "if"
        ):
            check_rate(int(rate), name)
            scale = 1 if samples.dtype.kind == "f" else -np.iinfo(samples.dtype).min
            audio = samples[:, None] if samples.ndim == 1 else samples
            audio = audio.T if audio.shape[0] < audio.shape[1] else audio  # channels last
            return np.asarray(audio / scale, np.float32), int(rate)
    raise InputError(
        f"{name} is a {type(clip).__name__}, but it must be a file or its bytes, or a pair of a "
        "NumPy array of samples and their rate."
    )
