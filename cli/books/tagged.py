"""Writes compressed audio with a title, an author, a cover and chapters, through FFmpeg."""

import base64
import contextlib
import io
import struct
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from fractions import Fraction
from pathlib import Path
from typing import Any

from talkport.cli.books.id3 import chapter_frames, fill_padding
from talkport.cli.books.subtitles import timestamp
from talkport.console import require
from talkport.errors import InputError, first_line
from talkport.files import atomic_file, is_device
from talkport.runtime.audio.files import Format, Write, encoded, output_rate, resampled
from talkport.runtime.results import Segment

# FFmpeg's container and encoder, and the suffix whose sample rates it takes.
FORMATS = {
    ".m4b": ("mp4", "aac", ".aac"),
    ".m4a": ("mp4", "aac", ".aac"),
    ".aac": ("adts", "aac", ".aac"),
    ".mp3": ("mp3", "libmp3lame", ".mp3"),
    ".opus": ("ogg", "libopus", ".opus"),
    ".ogg": ("ogg", "libopus", ".opus"),
}
DEFAULT_BITRATE = 64  # kbit/s
_WITH_COVERS = "mp4", "mp3"
_PICTURES = {b"\xff\xd8\xff": "mjpeg", b"\x89PNG": "png"}


@dataclass(frozen=True)
class Tags:
    fields: dict[str, str]  # by FFmpeg's names
    chapters: Sequence[Segment]
    cover: bytes = field(repr=False)


def cover_size(picture: bytes) -> tuple[int, int] | None:
    """None unless it is a JPEG or a PNG, which is what players show."""
    if not picture.startswith(tuple(_PICTURES)):
        return None
    require("av", "Reading a cover")
    import av

    with (
        contextlib.suppress(av.FFmpegError),
        av.open(io.BytesIO(picture), "r", "image2pipe") as file,
    ):
        (stream,) = file.streams.video
        return (stream.width, stream.height) if stream.width else None
    return None


@contextlib.contextmanager
def tagged_file(
    path: Path, model_rate: int, sample_rate: int | None, bitrate: int | None, tags: Tags
) -> Iterator[Write]:
    import av

    kind, codec, like = FORMATS[path.suffix.lower()]
    rate, bitrate = output_rate(like, model_rate, sample_rate), bitrate or DEFAULT_BITRATE
    form = Format(kind, codec, bit_rate=lambda _: 1000 * bitrate)
    frames = chapter_frames(tags.chapters) if kind == "mp3" and not is_device(path) else b""

    def describe(container: Any) -> None:
        container.metadata.update({name: text for name, text in tags.fields.items() if text})
        if kind == "ogg":
            container.metadata.update(_comments(tags))
        elif frames:
            container.options["metadata_header_padding"] = str(len(frames))
        else:
            container.set_chapters([_chapter(*numbered) for numbered in enumerate(tags.chapters)])
        if kind == "mp4":  # Apple's players know an audiobook by its brand
            container.container_options["brand"] = f"{path.suffix[1:].upper()} "
        if kind in _WITH_COVERS:
            _attach(container, tags.cover)

    try:
        with atomic_file(path, in_turn=True) as file:
            with (
                encoded(file, form, rate, describe=describe) as write,
                resampled(write, model_rate, rate) as write_resampled,
            ):
                yield write_resampled
            if frames:
                fill_padding(Path(file.name), frames)
    except av.ArgumentError as error:
        raise InputError(
            f"Cannot encode {path} at {bitrate} kbit/s and {rate} Hz: {first_line(error)}."
        ) from error


def _chapter(number: int, chapter: Segment) -> Any:
    times = {"start": round(1000 * chapter.start), "end": round(1000 * chapter.end)}
    return {
        "id": number,
        "time_base": Fraction(1, 1000),
        "metadata": {"title": chapter.text},
    } | times


def _comments(tags: Tags) -> Iterator[tuple[str, str]]:
    """Ogg's chapters and cover. FFmpeg would round a start's seconds, and add the fraction."""
    for number, chapter in enumerate(tags.chapters):
        yield f"CHAPTER{number:03}", timestamp(chapter.start).replace(",", ".")
        yield f"CHAPTER{number:03}NAME", chapter.text
    if size := cover_size(tags.cover):
        kind = b"image/png" if tags.cover.startswith(b"\x89PNG") else b"image/jpeg"
        # FLAC's picture block: a front cover, with no description, depth or palette.
        fields = 3, len(kind), kind, 0, *size, 0, 0, len(tags.cover)
        block = struct.pack(f">II{len(kind)}s6I", *fields) + tags.cover
        yield "METADATA_BLOCK_PICTURE", base64.b64encode(block).decode()


def _attach(container: Any, picture: bytes) -> None:
    import av

    if size := cover_size(picture):
        codec = next(codec for start, codec in _PICTURES.items() if picture.startswith(start))
        stream = container.add_mux_stream(codec, width=size[0], height=size[1])
        stream.disposition = av.stream.Disposition.attached_pic
        packet = av.Packet(picture)
        packet.stream, packet.pts, packet.dts, packet.time_base = stream, 0, 0, Fraction(1, 1000)
        container.mux(packet)
