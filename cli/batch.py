"""`tts-run --batch` into a folder: a file of audio for each row."""

import contextlib
import hashlib
import os
import re
from dataclasses import dataclass
from pathlib import Path

from talkport import Project
from talkport.cli.books.book import Book
from talkport.cli.books.command import BookOptions
from talkport.cli.books.documents import read_plain
from talkport.cli.books.narration import Narration
from talkport.cli.books.written import Written
from talkport.cli.console import EXIT_CUT_SHORT, EXIT_FAILED
from talkport.cli.jobs import job, request_digest
from talkport.cli.rows import Row
from talkport.cli.script import Script, cell, retake_in_rows
from talkport.cli.speaking import Advance, Outputs, speak
from talkport.console import say
from talkport.errors import InputError
from talkport.files import locked
from talkport.runtime.audio.files import SUFFIXES
from talkport.runtime.options import SpeechOptions

# A name that ends in one of these means audio, even in a format that is then refused.
AUDIO_SUFFIXES = *SUFFIXES, ".aiff", ".m4a", ".m4b", ".wma"
_LEDGER = ".talkport-batch"
_PLAIN_NAME = re.compile(r"[^./\\:\x00-\x1f][^/\\:\x00-\x1f]{0,199}")
_NOT_ON_WINDOWS = re.compile(r'(?i)[<>"|?*]|\A(con|prn|aux|nul|com\d|lpt\d) *(\.|\Z)')  # devices

_Plan = tuple[str, SpeechOptions, Path]  # the text, its options and its output


@dataclass
class Batch:
    """One run over a batch file."""

    script: Script
    folder: Path
    sample_rate: int | None
    book: BookOptions

    def __post_init__(self) -> None:
        # Marks the outputs that are written until all are, so that a rerun leaves those alone.
        self._ledger = self.folder / _LEDGER
        source = hashlib.sha256(os.fsencode(self.script.source.resolve())).hexdigest()[:16]
        self._own = self._ledger / f".{source}"  # lists the marks that this batch file has made
        self._project: Project | None = None  # for all rows, with any of a book's options
        self._lines: dict[str, int] = {}  # by output name
        self._numbered: list[str] = []  # the outputs of rows that name none

    def run(self, advance: Advance) -> None:
        """Exits with a status unless all is said. Two runs of one batch file take turns."""
        plans = self.script.plan(self._plan)
        self.folder.mkdir(parents=True, exist_ok=True)
        with contextlib.ExitStack() as held:
            if self._numbered:  # as another batch's may be, so those take turns too
                held.enter_context(locked(self.folder / f"{_LEDGER}.lock"))
                Written(self.folder, [self.script.source]).claim(self._numbered)
            if self.book.wanted_for(None) or self.book.suits(self.script.defaults):
                project = self.book.open_project(self.folder / self._own.name)
                self._project = held.enter_context(project)
                retake_in_rows(self._project, plans, self._narration, self.book.retake)
            else:
                held.enter_context(locked(self.folder / f"{_LEDGER}{self._own.name}.lock"))
            failed, cut = self.script.speak(plans, self._speak, advance)
            if self.book.project and not failed:
                held.close()  # a retake that was cut is over, and the next is another
            if failed or cut:
                say(
                    f"Of {len(plans)} rows, {failed} failed and {cut} were cut. A rerun does those."
                )
                raise SystemExit(EXIT_FAILED if failed else EXIT_CUT_SHORT)
            self._clear_marks(plans)

    def _clear_marks(self, plans: list[_Plan | Exception]) -> None:
        earlier = self._own.read_text("utf-8").split("\n")[:-1] if self._own.exists() else []
        names = {plan[2].name for plan in plans if not isinstance(plan, Exception)}
        for name in *filter(_PLAIN_NAME.fullmatch, names.union(earlier)), self._own.name:
            (self._ledger / name).unlink(missing_ok=True)
        with contextlib.suppress(OSError):  # another batch may have marks here too
            self._ledger.rmdir()

    def _plan(self, row: Row, number: int) -> _Plan:
        return cell(row, "text"), self.script.options(row), self._output(row, f"{number:04}")

    def _narration(self, plan: _Plan) -> Narration:
        assert self._project
        return Narration(self.script.tts, self._project, _as_book(plan), plan[1])

    def _speak(self, plan: _Plan) -> bool:
        """Whether all of it was said."""
        (text, options, output), tts, inputs = plan, self.script.tts, self.script.inputs
        inputs.protect_from(output)
        if self._project:
            files = self.book.output(output, self.sample_rate, inputs)
            book = self.book.describe(_as_book(plan))
            return self._narration(plan).speak(book, files, lambda share: None)
        mark, digest = self._ledger / output.name, request_digest(tts, text, options)
        request = f"{digest} {self.sample_rate or 'own rate'}"
        if output.exists() and mark.exists() and mark.read_text() == request:
            return True
        mark.unlink(missing_ok=True)
        outputs, kept = Outputs(output, sample_rate=self.sample_rate), job(output, text, digest)
        if not speak(tts, text, options, outputs, lambda share: None, kept):
            return False
        with contextlib.suppress(FileNotFoundError):  # a batch that ends may take an empty ledger
            self._ledger.mkdir(exist_ok=True)
            with self._own.open("a", encoding="utf-8") as own:
                own.write(f"{mark.name}\n")
            mark.write_text(request)
        return True

    def _output(self, row: Row, default_name: str) -> Path:
        """The first row to name an output gets it."""
        name = cell(row, "output") if "output" in row.fields else default_name
        if not _PLAIN_NAME.fullmatch(name) or (os.name == "nt" and _NOT_ON_WINDOWS.search(name)):
            raise InputError(
                f"Its output is {name[:60]!r}, but it must be a file's name, with no folder."
            )
        name += "" if name.lower().endswith(AUDIO_SUFFIXES) else ".wav"
        if (first := self._lines.setdefault(name.casefold(), row.line)) != row.line:
            raise InputError(f"Line {first} already writes {name}.")
        self._numbered += [] if "output" in row.fields else [name]
        return self.folder / name


def _as_book(plan: _Plan) -> Book:
    text, options, _ = plan
    return read_plain(text, markdown=not options.plain)
