"""What `tts-run` is to speak: an argument, a text file, a document, or a pipe."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from talkport.cli.books import documents
from talkport.cli.books.documents import Book
from talkport.cli.books.epub import read_epub
from talkport.cli.books.wrapping import unwrap
from talkport.cli.text_input import Pipe, read_file
from talkport.errors import InputError
from talkport.runtime.options import SpeechOptions
from talkport.runtime.text.checks import EMPTY, check_text
from talkport.runtime.text.cleaning import clean
from talkport.warnings import warn

_PIPE_WAIT_SECONDS = 0.05


@dataclass(frozen=True)
class Source:
    text: str | Pipe
    given: str | None = None  # a file's text as it is, by which an unfinished job is found
    document: Book | None = None

    def so_far(self) -> str | Iterable[str]:
        """A pipe that has ended by now is whole text. Otherwise it is live."""
        if isinstance(self.text, str):
            return self.text
        return "".join(self.text.fragments()) if self.text.has_ended(0) else self.text.fragments()

    def book(self, options: SpeechOptions) -> Book:
        if self.document:
            return self.document
        text = self.given or _checked("".join(self.so_far()))
        return documents.read_plain(text, markdown=not options.plain)


def read_source(
    text: str | None, files: Sequence[Path], encoding: str | None, options: SpeechOptions
) -> Source:
    if files and str(files[0]) != "-":
        return _from_file(files[0], encoding, options)
    if text is None or text == "-":
        if not (pipe := Pipe(encoding)).has_ended(_PIPE_WAIT_SECONDS):
            return Source(pipe)
        text = "".join(pipe.fragments())
    elif "." in text and os.path.isfile(text):  # noqa: PTH113, as `Path` raises for a long text
        warn(f"Speaking the name {text}. To speak what that file holds, give -f {text}.")
    return Source(_checked(text))


def _from_file(path: Path, encoding: str | None, options: SpeechOptions) -> Source:
    if (suffix := path.suffix.lower()) == ".epub":
        book = read_epub(path)
        return Source(_checked(book.text), None, book)
    given = read_file(path, encoding)
    if options.raw or options.plain or suffix not in documents.MARKDOWN + documents.HTML:
        return Source(_checked(given if options.raw else unwrap(given)), given)
    book = (documents.read_html if suffix in documents.HTML else documents.read_markdown)(given)
    return Source(_checked(book.text), given, book)


def _checked(text: str) -> str:
    if not clean(check_text(text, "text")):
        raise InputError(EMPTY)
    return text
