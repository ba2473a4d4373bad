"""What FFmpeg passes over in silence: a file that holds less than its header says, or more."""

import re
from typing import Literal

from talkport.errors import InputError

CUT_OFF = "{} is cut off. Copy it again, or convert what there is of it to WAV."
_JOINED = "{} is several files joined end to end. Give one of them."
_MISCOUNTED = 8192  # bytes, as when a decoder wrote a WAV's header before its audio

_Order = Literal["little", "big"]

# By a file's first bytes: the chunk that holds its audio, and its byte order.
_FORMS: dict[bytes, tuple[bytes, _Order]] = {
    b"RIFF": (b"data", "little"),
    b"RF64": (b"data", "little"),
    b"FORM": (b"SSND", "big"),
}
_RF64_SIZE = slice(28, 36)
_LONGEST_HEADER = 1 << 16
_UNKNOWN_SIZE = 1 << 30  # a program that writes to a pipe claims more, or only its first piece
_TAGS = b"ID3", b"id3", b"TAG", b"APETAGEX", b"LIST"
_MATROSKA, _SEGMENT = b"\x1a\x45\xdf\xa3", b"\x18\x53\x80\x67"
_BOXES = b"moov", b"mdat", b"moof", b"sidx", b"free", b"skip", b"wide", b"uuid", b"meta"
_MOST_BOXES = 100  # of an MP4 that are looked at; one with more was written in fragments
_CHUNK_NAME = re.compile(rb"[A-Za-z_][\w ]{3}")


def falls_short(held: float, promised: float, slack: float) -> bool:
    """By more than a header may be wrong, which is at most a tenth."""
    return promised - held > min(slack, promised / 10)


def with_true_size(data: bytes, name: str) -> bytes:
    """Mends a header that claims too little audio, and refuses a file that was cut."""
    if data.startswith(b"ID3"):  # taggers put this before any kind, and FFmpeg expects an MP3
        data = data[10 + sum(bits << 7 * i for i, bits in enumerate(data[9:5:-1])) :]
    if data.startswith(b"RIFX"):  # which FFmpeg would turn into noise
        raise InputError(f"{name} is a big-endian WAV. Convert it to a usual one, or to FLAC.")
    if falls_short(len(data), size := _stated_size(data), 256) or _ends_in_mid_page(data):
        raise InputError(CUT_OFF.format(name))
    if size and (data.startswith(data[:8], size) or data.startswith(b"ftyp", size + 4)):
        raise InputError(_JOINED.format(name))
    if data.startswith(b".snd"):  # nothing follows an AU's audio
        return data[:8] + b"\xff" * 4 + data[12:]
    if data[:4] not in _FORMS or data.startswith(b"AVI ", 8):
        return data
    (chunk, order), place = _FORMS[data[:4]], 12

    def size_at(start: int) -> int:
        return int.from_bytes(data[start + 4 : start + 8], order)

    def is_chunk(start: int) -> bool:
        fits = start + 8 + size_at(start) <= len(data)
        return data.startswith(_TAGS, start) or (fits and bool(_CHUNK_NAME.match(data, start)))

    while not data.startswith(chunk, place):
        if (place := place + 8 + size_at(place) + size_at(place) % 2) > _LONGEST_HEADER:
            return data
    field = _RF64_SIZE if data.startswith(b"RF64") else slice(place + 4, place + 8)
    claimed, held = int.from_bytes(data[field], order), max(len(data) - place - 8, 0)
    if claimed < _UNKNOWN_SIZE and falls_short(held, claimed, _MISCOUNTED):
        raise InputError(CUT_OFF.format(name))
    end = place + 8 + claimed + claimed % 2
    if data.startswith(data[:4], end) and data.startswith(data[8:12], end + 8):
        raise InputError(_JOINED.format(name))
    if end >= len(data) or is_chunk(end) or is_chunk(end - claimed % 2):  # padded or not
        return data
    return data[: field.start] + held.to_bytes(field.stop - field.start, order) + data[field.stop :]


def _stated_size(data: bytes) -> int:
    """Of a file whose kind tells that near its start, unless it was written to a pipe. Or 0."""

    def number(start: int, size: int, order: _Order = "big") -> int:
        return int.from_bytes(data[start : start + size], order)

    if data.startswith(_MATROSKA):
        start = data.find(_SEGMENT, 0, _LONGEST_HEADER) + len(_SEGMENT)
        width = 9 - number(start, 1).bit_length()  # its first set bit tells it, and is no digit
        unknown = (1 << 7 * width) - 1
        return (number(start, width) & unknown) % unknown
    if data.startswith(b"ftyp", 4):  # a row of boxes, each of which starts with its size
        end = number(0, 4)
        for _ in range(_MOST_BOXES):
            size = number(end + 8, 8) if number(end, 4) == 1 else number(end, 4)
            end += size if data[end + 4 : end + 8] in _BOXES else 0
        return end
    size = 0
    if data.startswith(b"AVI ", 8):
        size = number(4, 4, "little")
    elif data.startswith(b"riff"):  # Wave64
        size = number(16, 8, "little")
    elif data.startswith(b".snd"):
        size = number(8, 4)
    elif data.startswith(b"caff"):
        start = data.find(b"data", 0, _LONGEST_HEADER)
        size = start + 12 + number(start + 4, 8)
    return size if size < _UNKNOWN_SIZE else 0


def _ends_in_mid_page(ogg: bytes) -> bool:
    """A page has 27 bytes, of which the last counts the sizes that follow."""
    if not ogg.startswith(b"OggS"):
        return False
    page = ogg[ogg.rfind(b"OggS") :]
    return len(page) < 27 or len(page) < 27 + page[26] + sum(page[27 : 27 + page[26]])
