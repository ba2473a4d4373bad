"""Opens audio and video files with FFmpeg, which must read nothing but their bytes."""

import contextlib
import io
import itertools
import re
import struct
from collections.abc import Iterable, Iterator
from fractions import Fraction
from typing import TYPE_CHECKING, Any

import numpy as np

from talkport.console import require
from talkport.errors import InputError
from talkport.runtime.audio.files import resampled
from talkport.runtime.media.channels import to_mono
from talkport.runtime.media.headers import CUT_OFF, falls_short, with_true_size
from talkport.types import Array

if TYPE_CHECKING:
    from av import AudioFrame
    from av.container import InputContainer

# Left out are playlists and the like, whose contents name other files or hosts to read.
_DEMUXERS = (
    "aac,aiff,amr,asf,au,avi,caf,flac,flv,gif,matroska,mov,mp3,mpeg,mpegts,nistsphere,ogg,w64,wav"
)
_OPTIONS = {"format_whitelist": _DEMUXERS, "protocol_whitelist": "none"}
MAX_PIXELS = 80_000_000
_BAD_PACKETS = 0.1  # for each good one
DECODER_OPTIONS: dict[str, Any] = {"max_pixels": str(MAX_PIXELS)}
_ID3V1_BYTES, _APE_FOOTER = 128, struct.Struct("<8s4xI4xI8x")
_RATES = range(4000, 768_001)
_MP3_LENGTH_HEADER = re.compile(rb"(?:Xing|Info)\0\0\0.(?P<frames>.{4})", re.DOTALL)
_PADDING_SECONDS = 0.25  # that a header may count, and a decoder leave out
_STRETCH = 1 << 20  # values whose channels are mixed at once


def check_rate(rate: int, name: str) -> None:
    if rate not in _RATES:
        raise InputError(f"{name} has a rate of {rate} Hz. Use {_RATES[0]} to {_RATES[-1]} Hz.")


def without_ape_tag(data: bytes) -> bytes:
    """Decoders take the picture in such a tag, at a file's end, for damaged audio."""
    end = len(data) - _ID3V1_BYTES * data.startswith(b"TAG", -_ID3V1_BYTES)
    if end < _APE_FOOTER.size:
        return data
    magic, size, flags = _APE_FOOTER.unpack_from(data, end - _APE_FOOTER.size)
    size += _APE_FOOTER.size * (flags >> 31)  # a header like the footer
    return data[: end - size] if magic == b"APETAGEX" and size < end else data


@contextlib.contextmanager
def open_container(data: bytes, name: str) -> Iterator["InputContainer"]:
    """One that was cut is refused. A failure to decode inside the block is its fault too."""
    require("av", "Reading an audio or video file")
    import av

    # A tag may be in any encoding. From version 19, PyAV takes that without being told.
    tags: dict[str, Any] = {"metadata_errors": "replace"} if av.__version__ < "19" else {}
    try:
        with av.open(
            io.BytesIO(without_ape_tag(with_true_size(data, name))),
            "r",
            container_options=_OPTIONS,
            options=DECODER_OPTIONS,
            **tags,
        ) as container:
            yield container
    except InputError:
        raise
    except (av.FFmpegError, ValueError, OSError) as error:
        raise InputError(
            f"{name} is damaged, or is not a usual audio or video file, such as WAV, MP3, M4A, "
            "MP4 or WebM."
        ) from error


def decode_sound(data: bytes, name: str, rate: int, longest: float) -> Array | None:
    """Mono float32 at `rate`, or None if it has no sound. Past `longest` seconds, it stops."""
    with open_container(data, name) as container:
        if not container.streams.audio:
            return None
        return joined_mono(sound_blocks(container, data, name, longest), rate)


def joined_mono(blocks: Iterable[tuple[Array, int]], rate: int) -> Array:
    pieces = [np.empty(0, np.float32)]
    for own_rate, run in itertools.groupby(blocks, lambda block: block[1]):
        with resampled(pieces.append, own_rate, rate) as write:
            for stretch in _stretches(samples for samples, _ in run):
                write(to_mono(stretch))
    return np.concatenate(pieces)


def _stretches(blocks: Iterable[Array]) -> Iterator[Array]:
    """Long enough to show an inverted channel, while a long recording is never held whole."""
    held: list[Array] = []
    values = 0
    for block in blocks:
        if held and (values >= _STRETCH or block.shape[1] != held[0].shape[1]):
            yield np.concatenate(held)
            held, values = [], 0
        held.append(block)
        values += block.size
    yield np.concatenate(held)


def stated_seconds(container: "InputContainer") -> float:
    """Of its sound, or 0."""
    stream = container.streams.audio[0]
    return float((stream.duration or 0) * (stream.time_base or 0))


def sound_blocks(
    container: "InputContainer", data: bytes, name: str, longest: float
) -> Iterator[tuple[Array, int]]:
    """float32 [samples, channels] and their rate, up to the first block past `longest` seconds."""
    import av

    seconds, promised = Fraction(), _promised_seconds(container, data)
    # Joined recordings may change their form on the way.
    for (rate, *_), frames in itertools.groupby(_sound_frames(container), _form):
        check_rate(rate, name)
        to_floats = av.AudioResampler("flt")
        for floats in itertools.chain.from_iterable(map(to_floats.resample, frames)):
            yield floats.to_ndarray().reshape(floats.samples, -1), rate
            if (seconds := seconds + Fraction(floats.samples, rate)) > longest:
                return
    if falls_short(float(seconds), promised, _PADDING_SECONDS):
        raise InputError(CUT_OFF.format(name))


def _promised_seconds(container: "InputContainer", data: bytes) -> float:
    """FFmpeg guesses from the bit rate for other kinds, and for MP3s that were joined."""
    kind, decoder = container.format.name, container.streams.audio[0].codec_context
    header = _MP3_LENGTH_HEADER.search(data) if kind == "mp3" else None
    if header and (rate := decoder.sample_rate):
        samples = int.from_bytes(header["frames"]) * (1152 if rate >= 32000 else 576)
        return min(stated_seconds(container), samples / rate)
    return stated_seconds(container) if kind in ("flac", "nistsphere", "ogg") else 0


def _sound_frames(container: "InputContainer") -> Iterator["AudioFrame"]:
    """Tags and padding among the packets do not decode, and players pass over them."""
    import av

    good = bad = 0
    for packet in container.demux(audio=0):
        try:
            yield from packet.decode()
            good += 1
        except av.InvalidDataError:
            bad += 1
    if bad > _BAD_PACKETS * good:
        raise ValueError("too much is lost")


def _form(frame: "AudioFrame") -> tuple[int, str, str]:
    return frame.sample_rate, frame.layout.name, frame.format.name
