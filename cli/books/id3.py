"""An MP3's chapters, as frames of its ID3v2.4 tag.

FFmpeg overflows their count past 255, and writes the size of a long one as ID3v2.3 would.
"""

import struct
from collections.abc import Sequence
from pathlib import Path

from talkport.runtime.results import Segment

_MOST_ENTRIES = 255  # in one table of contents, so more are nested
_HEADER = 10  # bytes
_TOP, _ORDERED = 2, 1
_UTF_8, _NO_OFFSET = b"\3", 0xFFFFFFFF
_SHIFTS = 21, 14, 7, 0  # a size has seven bits in each byte


def chapter_frames(chapters: Sequence[Segment]) -> bytes:
    ids = [f"ch{number}" for number in range(len(chapters))]
    frames = list(map(_chapter, ids, chapters))
    while len(ids) > _MOST_ENTRIES:
        groups = [ids[i : i + _MOST_ENTRIES] for i in range(0, len(ids), _MOST_ENTRIES)]
        ids = [f"from{group[0]}" for group in groups]
        frames[:0] = (_table(*part, _ORDERED) for part in zip(ids, groups, strict=True))
    return b"".join([_table("toc", ids, _TOP | _ORDERED), *frames]) if frames else b""


def fill_padding(path: Path, frames: bytes) -> None:
    """The file's tag must end in as many bytes of padding as the `frames` have."""
    with path.open("rb+") as file:
        size = sum(
            byte << shift for byte, shift in zip(file.read(_HEADER)[6:], _SHIFTS, strict=True)
        )
        file.seek(_HEADER + size - len(frames))
        file.write(frames)


def _chapter(name: str, chapter: Segment) -> bytes:
    times = round(1000 * chapter.start), round(1000 * chapter.end), _NO_OFFSET, _NO_OFFSET
    title = _frame(b"TIT2", _UTF_8 + f"{chapter.text}\0".encode())
    return _frame(b"CHAP", f"{name}\0".encode() + struct.pack(">4I", *times) + title)


def _table(name: str, entries: list[str], flags: int) -> bytes:
    listed = "".join(f"{entry}\0" for entry in entries).encode()
    return _frame(b"CTOC", f"{name}\0".encode() + bytes([flags, len(entries)]) + listed)


def _frame(kind: bytes, body: bytes) -> bytes:
    return kind + bytes(len(body) >> shift & 0x7F for shift in _SHIFTS) + bytes(2) + body
