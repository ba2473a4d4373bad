"""Writes mono audio as it is made: to a file, in the format that its name gives, or to a pipe."""

import contextlib
import struct
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from types import SimpleNamespace
from typing import Any, BinaryIO

import numpy as np

from talkport.console import require
from talkport.errors import InputError
from talkport.files import atomic_file, check_writable, is_device
from talkport.types import Array
from talkport.validation import check_count

Write = Callable[[Array], None]


@dataclass(frozen=True)
class Format:
    """By FFmpeg's names."""

    container: str
    codec: str
    rates: tuple[int, ...] = ()  # if it takes only some
    bit_rate: Callable[[int], int] = lambda rate: 0
    pipe_options: dict[str, str] = field(default_factory=dict)  # so that audio leaves soon


_UNKNOWN_SIZE = 0xFFFFFFFF  # players read such a stream to its end
_MP3_RATES = 8000, 11025, 12000, 16000, 22050, 24000, 32000, 44100, 48000
_OPUS_RATES = 8000, 12000, 16000, 24000, 48000
# The bit rate is the one that libopus would choose, and a page holds 40 ms.
_OPUS = Format("ogg", "libopus", _OPUS_RATES, lambda rate: rate + 3000, {"page_duration": "40000"})
_ENCODED = {
    ".flac": Format("flac", "flac", pipe_options={"compression_level": "2"}),  # 27 ms blocks
    ".mp3": Format(
        "mp3",
        "libmp3lame",
        _MP3_RATES,
        lambda rate: max(rate * 10 // 3, 32000),
        {"id3v2_version": "0"},
    ),
    ".opus": _OPUS,
    ".ogg": _OPUS,
    ".mulaw": Format("mulaw", "pcm_mulaw"),
    ".alaw": Format("alaw", "pcm_alaw"),
    ".aac": Format("adts", "aac", (*_MP3_RATES, 64000, 88200, 96000), lambda rate: 3 * rate),
}
SUFFIXES = ".wav", *_ENCODED, ".pcm", ".raw"


def check_audio_path(path: Path, sample_rate: int | None = None) -> None:
    check_writable(path)
    if path.suffix.lower() not in SUFFIXES and not is_device(path):
        raise InputError(f"Cannot write {path}: the name must end in one of {', '.join(SUFFIXES)}.")
    check_sample_rate(_suffix(path), sample_rate)


def check_sample_rate(suffix: str, sample_rate: int | None) -> None:
    """Also that the format can be written at all."""
    if suffix in _ENCODED:
        require("av", "Writing anything but WAV or PCM")
    check_count("The sample rate", sample_rate, 4000, 192_000)
    if sample_rate and (rates := _rates(suffix)) and sample_rate not in rates:
        choices = ", ".join(map(str, rates))
        raise InputError(f"A {suffix} file cannot hold {sample_rate} Hz. Choose from: {choices}.")
    if suffix == ".flac" and sample_rate and sample_rate > 0xFFFF and sample_rate % 10:
        raise InputError(f"A .flac file cannot hold {sample_rate} Hz. Use a multiple of 10.")


@contextlib.contextmanager
def audio_file(
    path: Path, model_rate: int, sample_rate: int | None = None, *, in_turn: bool = False
) -> Iterator[Write]:
    """The file appears when the block ends well. `in_turn` is that of `atomic_file`."""
    check_audio_path(path, sample_rate)
    with (
        atomic_file(path, in_turn=in_turn) as file,
        audio_writer(file, _suffix(path), model_rate, sample_rate) as write,
    ):
        yield write


@contextlib.contextmanager
def audio_writer(
    file: BinaryIO,
    suffix: str,
    model_rate: int,
    sample_rate: int | None = None,
    *,
    pipe: bool = False,
) -> Iterator[Write]:
    """A `pipe` is never gone back in, so its header gives no length."""
    rate = output_rate(suffix, model_rate, sample_rate)
    form, pipe = _ENCODED.get(suffix), pipe or not file.seekable()
    opened = encoded(file, form, rate, pipe) if form else _plain(file, suffix, rate, pipe)
    with opened as write, resampled(write, model_rate, rate) as write_resampled:
        yield write_resampled


def output_rate(suffix: str, model_rate: int, sample_rate: int | None) -> int:
    """Without a `sample_rate`: the model's, or the next above it that the format takes."""
    rates = _rates(suffix) or (model_rate,)
    return sample_rate or min((r for r in rates if r >= model_rate), default=rates[-1])


def pcm16(audio: Array) -> Array:
    return np.asarray(np.clip(np.rint(audio * 32768), -32768, 32767), "<i2")


def _suffix(path: Path) -> str:
    return path.suffix.lower() if path.suffix.lower() in SUFFIXES else ".wav"


def _rates(suffix: str) -> tuple[int, ...]:
    return _ENCODED[suffix].rates if suffix in _ENCODED else ()


@contextlib.contextmanager
def resampled(write: Write, rate: int, new_rate: int) -> Iterator[Write]:
    if rate == new_rate:
        yield write
        return
    import soxr

    resampler = soxr.ResampleStream(rate, new_rate, 1)
    yield lambda audio: write(resampler.resample_chunk(audio))
    write(resampler.resample_chunk(np.empty(0, np.float32), last=True))


@contextlib.contextmanager
def _plain(file: BinaryIO, suffix: str, rate: int, pipe: bool) -> Iterator[Write]:
    """The `wave` module cannot write a stream of unknown length, so the header is our own."""
    # It waits for the first audio, so a request that fails at once writes nothing.
    header, size = _wav_header(rate, _UNKNOWN_SIZE) if suffix == ".wav" else b"", 0

    def write(audio: Array) -> None:
        nonlocal header, size
        file.write(header + pcm16(audio).tobytes())
        file.flush()
        header, size = b"", size + 2 * len(audio)

    yield write
    write(np.empty(0))
    if suffix == ".wav" and not pipe:
        header, end = _wav_header(rate, size), file.tell()
        file.seek(end - size - len(header))
        file.write(header)
        file.flush()
        if file.tell() > end:  # it was opened to append, as by a shell's >>
            file.truncate(end)
        file.seek(end)


def _wav_header(rate: int, size: int) -> bytes:
    riff = struct.pack("<4sI4s", b"RIFF", min(size + 36, _UNKNOWN_SIZE), b"WAVE")
    # PCM, one channel, samples and bytes a second, bytes and bits a sample.
    form = struct.pack("<4sIHHIIHH", b"fmt ", 16, 1, 1, rate, 2 * rate, 2, 16)
    return riff + form + struct.pack("<4sI", b"data", min(size, _UNKNOWN_SIZE))


@contextlib.contextmanager
def encoded(
    file: BinaryIO,
    form: Format,
    rate: int,
    pipe: bool = False,
    describe: Callable[[Any], None] = lambda container: None,
) -> Iterator[Write]:
    """`describe` may add to PyAV's container before its header is written."""
    import av

    # PyAV drops a Ctrl-C that comes while it writes, and those bytes. Python handles signals in
    # writing to a pipe or to a buffered file, so it is given neither.
    held, written = list[bytes](), 0
    target: Any = SimpleNamespace(write=held.append) if pipe else getattr(file, "raw", file)
    options = {"metadata_header_padding": "0"}
    options |= form.pipe_options | {"flush_packets": "1"} if pipe else {}

    def send() -> None:
        file.writelines(held)
        file.flush()
        held.clear()

    def write(audio: Array) -> None:
        nonlocal written
        if len(audio):
            container.start_encoding()  # which also gives the encoder its options
            frame = av.AudioFrame.from_ndarray(pcm16(audio)[None], "s16", "mono")
            frame.sample_rate, frame.pts, written = rate, written, written + len(audio)
            container.mux(stream.encode(frame))
            send()

    container: Any = av.open(target, "w", form.container, options)
    try:
        stream = container.add_stream(form.codec, rate, layout="mono")
        stream.codec_context.bit_rate = form.bit_rate(rate)
        describe(container)
        yield write
        if not written:  # or there would be no header
            write(np.zeros(1))
        container.mux(stream.encode(None))
        container.close()
        send()
    finally:
        with contextlib.suppress(av.FFmpegError, OSError):  # which would hide the first failure
            container.close()
