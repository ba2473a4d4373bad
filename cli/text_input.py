"""The text of `tts-run`, from a file or from standard input."""

import math
import os
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path

import click

from talkport.errors import InputError
from talkport.runtime.text.checks import MAX_CHARACTERS
from talkport.runtime.text.decoding import decode_blocks, decode_text
from talkport.runtime.text.inbox import Inbox

_BLOCK_BYTES = 1 << 16
_PIPE_NAME = "Standard input"


def read_file(path: Path, encoding: str | None) -> str:
    with path.open("rb") as file:
        data = file.read(MAX_CHARACTERS + 1)
    if len(data) > MAX_CHARACTERS:
        raise InputError(f"{path} is over {MAX_CHARACTERS >> 20} MiB. Split it.")
    return decode_text(data, str(path), encoding)


class Pipe:
    """Standard input, which is read from the first `has_ended` on, and so while the model loads."""

    def __init__(self, encoding: str | None) -> None:
        if sys.stdin is None or sys.stdin.isatty():
            raise click.UsageError("No text. Give it as an argument, with --file, or on a pipe.")
        self._encoding = encoding
        self._inbox = Inbox(_read_blocks(), read_ahead=math.inf)

    def has_ended(self, patience: float) -> bool:
        return self._inbox.is_all_in(patience)

    def fragments(self) -> Iterable[str]:
        return decode_blocks(iter(self._inbox.take, None), _PIPE_NAME, self._encoding)


def _read_blocks() -> Iterator[bytes]:
    # Not through sys.stdin, whose lock the reading thread would still hold when Python exits.
    size = 0
    while block := os.read(sys.stdin.fileno(), _BLOCK_BYTES):
        if (size := size + len(block)) > MAX_CHARACTERS:
            raise InputError(f"{_PIPE_NAME} is over {MAX_CHARACTERS >> 20} MiB. Split it.")
        yield block
