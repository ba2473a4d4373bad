"""The text of `tts-run`, from a file or from standard input."""

import contextlib
import os
import queue
import sys
import threading
from collections.abc import Iterable
from pathlib import Path

import click

from talkport.errors import InputError, TalkportError
from talkport.runtime.text.checks import MAX_CHARACTERS
from talkport.runtime.text.decoding import check_format, decode_blocks, decode_text

_BLOCK_BYTES = 1 << 16
_PIPE_NAME = "Standard input"


def read_file(path: Path, encoding: str | None) -> str:
    return decode_text(read_bytes(path), str(path), encoding)


def read_beside(path: Path, encoding: str | None) -> str:
    """A file beside the text, which may be in Unicode though the text is not."""
    data = read_bytes(path)
    with contextlib.suppress(TalkportError):
        return decode_text(data, str(path))
    return decode_text(data, str(path), encoding)


def read_bytes(path: Path) -> bytes:
    with path.open("rb") as file:
        data = file.read(MAX_CHARACTERS + 1)
    if len(data) > MAX_CHARACTERS:
        check_format(data, str(path))
        raise InputError(f"{path} is over {MAX_CHARACTERS >> 20} MiB. Split it.")
    return data


class Pipe:
    """Standard input, which is read from the start, and so while the model loads."""

    def __init__(self, encoding: str | None) -> None:
        if sys.stdin is None or sys.stdin.isatty():
            raise click.UsageError("No text. Give it as an argument, with --file, or on a pipe.")
        self._encoding = encoding
        self._blocks: queue.SimpleQueue[bytes | Exception] = queue.SimpleQueue()
        self._reader = threading.Thread(target=self._read, daemon=True)
        self._reader.start()
        decode_text(b"", _PIPE_NAME, encoding)  # or loading the decoder would count as a stall

    def has_ended(self, timeout: float) -> bool:
        self._reader.join(timeout)
        return not self._reader.is_alive()

    def fragments(self) -> Iterable[str]:
        return decode_blocks(iter(self._next_block, b""), _PIPE_NAME, self._encoding)

    def _next_block(self) -> bytes:
        if isinstance(block := self._blocks.get(), Exception):
            raise block
        if not block:
            self._blocks.put(block)  # for any later read
        return block

    def _read(self) -> None:
        # Not through sys.stdin, whose lock this thread would still hold when Python exits.
        size = 0
        try:
            while block := os.read(sys.stdin.fileno(), _BLOCK_BYTES):
                if (size := size + len(block)) > MAX_CHARACTERS:
                    raise InputError(f"{_PIPE_NAME} is over {MAX_CHARACTERS >> 20} MiB. Split it.")
                self._blocks.put(block)
            self._blocks.put(b"")
        except (InputError, OSError) as error:
            self._blocks.put(error)
