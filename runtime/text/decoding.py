"""Bytes to text, from a file or as they come down a pipe."""

import codecs
import itertools
import re
from collections.abc import Iterable, Iterator

from talkport.console import require
from talkport.errors import InputError

# Code pages cannot be told apart for sure, so they must be named.
_UTF_16 = "utf-16-le", "utf-16-be", "utf-16"
_UNICODE = "utf-8", *_UTF_16, "utf-32", "utf-32-le", "utf-32-be"
_CONTROL = re.compile(r"[\x00-\x06\x0e-\x19]")
_SEPARATORS = re.compile(r"[\0\t\v\f]+")
# By their first bytes. The first three can be valid text, all of which would be spoken.
_FORMATS = {
    rb"\s*%PDF-\d": "a PDF",
    rb"\{\\rtf": "an RTF document",
    rb"%!PS": "PostScript",
    rb"PK\x03\x04": "a zipped file, as DOCX, ODT, XLSX and EPUB are",
    rb"\xd0\xcf\x11\xe0": "a Word or Excel file",
    rb"(?s:.{59}\0BOOKMOBI|CONT\x02\0|\xeaDRMION)": "a Kindle book",
    rb"AT&TFORM": "a DjVu scan",
    rb"\x1f\x8b\x08": "a gzip archive",
}


def check_format(start: bytes, origin: str) -> None:
    for signature, name in _FORMATS.items():
        if re.match(signature, start):
            raise InputError(f"{origin} is {name}, which is not read here. Save its text as UTF-8.")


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
    """Unless `encoding` is given, the first block shows which form of Unicode they are in."""
    blocks, start = iter(blocks), b""
    while len(start) < len(codecs.BOM_UTF32) and (block := next(blocks, None)) is not None:
        start += block
    check_format(start, origin)
    if encoding is None or codecs.lookup(encoding).name == "utf-16":  # with its byte order open
        require("chardet", f"Reading {origin} without an --encoding such as utf-8")
        import chardet

        choices, size = _UTF_16 if encoding else _UNICODE, len(start) // 4 * 4 or None
        found = chardet.detect(start[:size], include_encodings=choices, no_match_encoding=None)
        encoding = found["encoding"] or choices[0]
    decoder, lines = codecs.getincrementaldecoder(encoding)(), 1
    for i, block in enumerate(itertools.chain([start], blocks, [None])):
        try:
            text = decoder.decode(block or b"", final=block is None)
        except UnicodeError as error:
            if isinstance(error, UnicodeDecodeError):
                lines += error.object[: error.start].count(b"\n")
            raise _not_text(origin, f"line {lines} is not {encoding.upper()}") from error
        if i == 0 and not _is_text(text.rstrip("\0") or text):
            raise _not_text(origin, "it is full of control characters")
        lines += text.count("\n")
        yield (text if i else text.removeprefix("\ufeff")).replace("\0", "")


def _is_text(text: str) -> bool:
    """Read as UTF-8, Hindi in UTF-16 is ASCII with a tab in every second place."""
    controls, separators = len(_CONTROL.findall(text)), len(_SEPARATORS.findall(text))
    return controls <= 0.1 * len(text) and separators <= max(0.4 * len(text), 1)


def _not_text(origin: str, cause: str) -> InputError:
    return InputError(
        f"{origin} cannot be read as text: {cause}. Save it as UTF-8, or name its encoding, as in "
        "--encoding cp1252, or utf-16-le for UTF-16 without a byte-order mark."
    )
