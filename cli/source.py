"""What `tts-run` is to speak: an argument, a text file, a document, a pipe or a batch."""

import contextlib
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from talkport.cli.books import documents
from talkport.cli.books.asides import with_kept_asides
from talkport.cli.books.book import KEEPABLE, Book, Chapter, Omissions
from talkport.cli.books.epub import read_epub
from talkport.cli.books.markup import encoding_of
from talkport.cli.books.wrapping import unwrap
from talkport.cli.rows import Row, read_rows
from talkport.cli.script import cell
from talkport.cli.text_input import Pipe, read_bytes, read_file
from talkport.errors import InputError
from talkport.runtime.options import SpeechOptions
from talkport.runtime.text.checks import EMPTY, check_text
from talkport.runtime.text.cleaning import clean
from talkport.runtime.text.decoding import check_format, decode_text
from talkport.warnings import warn

_PIPE_WAIT_SECONDS = 0.05
_MARKDOWN, _HTML = (".md", ".markdown"), (".html", ".htm", ".xhtml")
_HTML_START = re.compile(r"\s*(<\?xml[^>]*>\s*)?<(!doctype html|html[\s>])", re.IGNORECASE)
_EPUB_START = re.compile(rb"PK.{28}mimetype.{0,60}application/epub", re.DOTALL)
# These are text, but most of it is not for the ear.
_OTHER_MARKUP = {
    ".fb2": "FictionBook",
    ".fodt": "OpenDocument",
    ".ipynb": "a notebook",
    ".mht": "a web archive",
    ".mhtml": "a web archive",
    ".srt": "subtitles",
    ".tex": "LaTeX",
    ".vtt": "subtitles",
    ".xml": "XML",
}


@dataclass(frozen=True)
class Source:
    text: str | Pipe
    given: str | None = None  # a file's text as it is, by which an unfinished job is found
    document: Book | None = None
    wrapped: str | None = None  # a text file's own lines

    def so_far(self) -> str | Iterable[str]:
        """A pipe that has ended by now is whole text. Otherwise it is live."""
        if isinstance(self.text, str):
            return self.text
        return "".join(self.text.fragments()) if self.text.has_ended(0) else self.text.fragments()

    def book(self, options: SpeechOptions) -> Book:
        if self.document:
            return self.document
        text = self.wrapped or _checked("".join(self.so_far()))
        return documents.read_plain(text, markdown=not options.plain)

    def only(self, chapters: Sequence[tuple[int, int | None]], options: SpeechOptions) -> "Source":
        book = self.book(options).only(chapters)
        return replace(self, text=book.text, given=None, document=book)


def chapter_ranges(given: str) -> list[tuple[int, int | None]]:
    """Each one's first and last number. None is the end of the book."""
    ranges = []
    for part in re.split(r"[,;\s]+", re.sub(r" *[-\u2013] *", "-", given.strip(" ,"))):
        found = re.fullmatch(r"(\d{1,9})(?:-(\d{1,9})?)?", part)
        first, last = (int(found[1]), found[2] if "-" in part else part) if found else (0, None)
        if first < 1 or (last and int(last) < first):
            raise ValueError(f"{given!r} must be numbers from 1, such as 2, 1-3,7 or 5-.")
        ranges.append((first, int(last) if last else None))
    return ranges


def read_source(
    text: str | None,
    files: Sequence[Path],
    encoding: str | None,
    options: SpeechOptions,
    omissions: Omissions,
    *,
    live: bool = False,
) -> Source:
    """Only if it may be `live` is a pipe's end not waited for."""
    if files and str(files[0]) != "-":
        return _from_file(files[0], encoding, options, omissions)
    if text is None or text == "-":
        pipe = Pipe(encoding)
        if live and not pipe.has_ended(_PIPE_WAIT_SECONDS):
            return Source(pipe)
        text = "".join(pipe.fragments())
    elif "." in text and os.path.isfile(text):  # noqa: PTH113, as `Path` raises for a long text
        warn(f"Speaking the name {text}. To speak what that file holds, give -f {text}.")
    return Source(_with_kept(_checked(text), options, omissions))


def read_batch(
    path: Path, encoding: str | None, options: SpeechOptions, omissions: Omissions
) -> list[Row]:
    rows = read_rows(read_file(path, encoding), str(path))
    for row in rows:
        if isinstance(text := row.fields.get("text"), str):
            row.fields["text"] = _with_kept(text, options, omissions)
    return rows


def book_of_rows(rows: list[Row], origin: Path, options: SpeechOptions) -> Book:
    """A chapter for each."""
    chapters = []
    for row in rows:
        try:
            book = documents.read_plain(cell(row, "text"), markdown=not options.plain)
        except InputError as error:
            raise InputError(f"{origin}, line {row.line}: {error}") from error
        blocks = [block for chapter in book.chapters for block in chapter.blocks]
        chapters.append(Chapter(f"Line {row.line}", blocks))
    return Book(chapters)


def _with_kept(text: str, options: SpeechOptions, omissions: Omissions) -> str:
    return text if options.raw or options.plain else with_kept_asides(text, omissions)


def _from_file(
    path: Path, encoding: str | None, options: SpeechOptions, omissions: Omissions
) -> Source:
    suffix, as_text = path.suffix.lower(), options.raw or options.plain
    if _is_epub(path):
        with _reading(path):
            return _of_document(read_epub(path, omissions, encoding), None, omissions)
    data = read_bytes(path)
    if suffix in _HTML and not encoding and not (own := encoding_of(data)).startswith("utf"):
        encoding = own
    given = decode_text(data, str(path), encoding)
    if not as_text:
        with _reading(path):
            if suffix in _HTML or _HTML_START.match(given):
                return _of_document(documents.read_html(given, omissions), given, omissions)
            if suffix in _MARKDOWN:
                return _of_document(documents.read_markdown(given, omissions), given, omissions)
            if suffix in _OTHER_MARKUP:
                raise InputError(
                    f"it is {_OTHER_MARKUP[suffix]}. Convert it to text, Markdown, HTML or EPUB, "
                    "or give --plain to hear its markup too."
                )
    if options.raw:
        return Source(_checked(given), given)
    wrapped = _with_kept(documents.book_within(given, omissions), options, omissions)
    return Source(_checked(unwrap(wrapped)), given, None, wrapped)


def _is_epub(path: Path) -> bool:
    """By its name, or else by its first bytes, which a pipe would not give again."""
    named = path.suffix.lower() == ".epub"
    if not path.is_file():
        return named
    with path.open("rb") as file:
        start = file.read(1024)
    if named and not start.startswith(b"PK"):
        check_format(start, str(path))
    return named or bool(_EPUB_START.match(start))


def _of_document(book: Book, given: str | None, omissions: Omissions) -> Source:
    if not (text := book.text):
        kinds = dict.fromkeys(f"--keep {kind}" for kind, _ in omissions.taken if kind in KEEPABLE)
        raise InputError(
            "it has no text to say" + f" without {' or '.join(kinds)}" * bool(kinds) + "."
        )
    return Source(check_text(text, "text"), given, book)


@contextlib.contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"Cannot read {path}: {error}") from error


def _checked(text: str) -> str:
    if not clean(check_text(text, "text")):
        raise InputError(EMPTY)
    return text
