"""Bytes to text, from a file or as they come down a pipe."""

import codecs
import itertools
import re
from collections.abc import Iterable, Iterator

from talkport.errors import InputError

# UTF-32's little-endian mark begins with UTF-16's, so it comes first.
_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}
# In UTF-16, all of these have bytes that no text in any other encoding has.
_TELLTALE = re.compile("[\n -~\xa0-\u017f\u0400-\u04ff\u3001\u3002\uff01\uff0c\uff1f]")
_LOW_BYTES = re.compile(b"[\x00-\x04]|\xff[\x0c\x1f]|[\x0c\x1f]\xff")
_STRAY_SHARE = 0.1  # of zero bytes, such as padding leaves in text that is otherwise sound
_SNIFFED_BYTES = 1 << 16


def check_encoding(encoding: str | None) -> None:
    try:
        b"".decode(encoding or "utf-8"), "a".encode(encoding or "utf-8")
    except (LookupError, ValueError) as error:
        raise InputError(
            f"Unknown encoding {encoding!r}. Use a name such as cp1252, gbk or shift_jis."
        ) from error


def decode_text(data: bytes, origin: str, encoding: str | None = None) -> str:
    return "".join(decode_blocks([data], origin, encoding))


def decode_blocks(blocks: Iterable[bytes], origin: str, encoding: str | None) -> Iterator[str]:
    """Unless `encoding` is given: UTF-8 or UTF-16, with or without a byte-order mark."""
    blocks, start = iter(blocks), b""
    while len(start) < len(codecs.BOM_UTF32) and (block := next(blocks, None)) is not None:
        start += block
    if encoding is None:
        encoding = _sniff(start[:_SNIFFED_BYTES], otherwise="utf-8")
    elif codecs.lookup(encoding).name == "utf-16":  # whose decoder would insist on a mark
        encoding = _sniff(start[:_SNIFFED_BYTES], otherwise="utf-16-le")
    decoder, lines = codecs.getincrementaldecoder(encoding)(), 1
    for i, block in enumerate(itertools.chain([start], blocks, [None])):
        try:
            text = decoder.decode(block or b"", final=block is None)
        except UnicodeError as error:
            if isinstance(error, UnicodeDecodeError):
                lines += error.object[: error.start].count(b"\n")
            raise _not_text(origin, f"line {lines} is not {encoding.upper()}") from error
        if text.count("\0") > max(_STRAY_SHARE * len(text), 1):
            raise _not_text(origin, "it holds zero bytes")
        lines += text.count("\n")
        yield text if i else text.removeprefix("\ufeff")


def _sniff(data: bytes, otherwise: str) -> str:
    for mark, encoding in _MARKS.items():
        if data.startswith(mark):
            return encoding
    low = len(_LOW_BYTES.findall(data))
    stray = low < _STRAY_SHARE * len(data) and "\ufffd" not in data.decode(errors="replace")[:-1]
    if not low or stray:
        return otherwise
    readings = {name: data.decode(name, "ignore") for name in ("utf-16-le", "utf-16-be")}
    counts = {name: len(_TELLTALE.findall(text)) for name, text in readings.items()}
    best = max(counts, key=counts.__getitem__)
    return best if counts[best] > 0.02 * len(readings[best]) else otherwise


def _not_text(origin: str, cause: str) -> InputError:
    return InputError(
        f"{origin} cannot be read as text: {cause}. Save it as UTF-8, or name its encoding, "
        "as in --encoding cp1252."
    )
