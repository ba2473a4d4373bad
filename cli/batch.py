"""`tts-run --batch`: a file of audio for each row, several at once. A bad row fails alone."""

import collections
import contextlib
import hashlib
import itertools
import os
import re
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from talkport import Project, Synthesizer
from talkport.cli.books.command import BookOptions
from talkport.cli.books.documents import Book, read_plain
from talkport.cli.books.narration import retake
from talkport.cli.console import EXIT_CUT_SHORT, EXIT_FAILED
from talkport.cli.jobs import job, request_digest
from talkport.cli.rows import Row
from talkport.cli.speaking import Advance, Outputs, speak
from talkport.console import say
from talkport.errors import InputError, TalkportError
from talkport.files import Inputs, locked
from talkport.runtime.audio.files import SUFFIXES
from talkport.runtime.options import SpeechOptions
from talkport.runtime.text.checks import check_text
from talkport.warnings import redirected_warnings, warn

_LEDGER = ".talkport-batch"
_QUEUED_ROWS = 1000
_STYLE = "speaker", "language", "instruct", "ref_text"
_PATHS = "voice", "ref_audio"
_COLUMNS = "text", "output", "seed", *_STYLE, *_PATHS
_OTHER_FORMATS = ".aiff", ".m4a", ".m4b", ".wma"  # refused, not taken for part of a name
_PLAIN_NAME = re.compile(r"[^./\\:\x00-\x1f][^/\\:\x00-\x1f]{0,199}")
_NOT_ON_WINDOWS = re.compile(r'(?i)[<>"|?*]|\A(con|prn|aux|nul|com\d|lpt\d) *(\.|\Z)')  # devices

_Plan = tuple[str, SpeechOptions, Path]  # the text, its options and its output


@dataclass
class _Outcome:
    warnings: list[str] = field(default_factory=list)
    error: Exception | None = None
    cut: bool = False


@dataclass
class Batch:
    """One run over a batch file."""

    tts: Synthesizer
    source: Path  # the batch file
    folder: Path
    defaults: SpeechOptions
    sample_rate: int | None
    book: BookOptions
    inputs: Inputs

    def __post_init__(self) -> None:
        # Marks the outputs that are written until all are, so that a rerun leaves those alone.
        self._ledger = self.folder / _LEDGER
        source = hashlib.sha256(os.fsencode(self.source.resolve())).hexdigest()[:16]
        self._own = self._ledger / f".{source}"  # lists the marks that this batch file has made
        self._project: Project | None = None  # for all rows, with any of a book's options
        self._lines: dict[str, int] = {}  # by output name

    def run(self, rows: list[Row], advance: Advance) -> None:
        """Exits with a status unless all is said. Two runs of one batch file take turns."""
        if unknown := sorted({name for row in rows for name in row.fields} - set(_COLUMNS)):
            warn(f"Ignoring {', '.join(unknown)}. A row may have: {', '.join(_COLUMNS)}.")
        plans = [self._plan(row, f"{number:04}") for number, row in enumerate(rows, 1)]
        for given in {str(row.fields[n]) for row in rows for n in row.fields.keys() & _PATHS}:
            self.inputs.add(self._path(given))  # even of a row that fails
        self.folder.mkdir(parents=True, exist_ok=True)
        if self.book.wanted_for(None):
            with self.book.open_project(self.folder / self._own.name) as self._project:
                if self.book.retake:
                    self._retake(self._project, plans)
                self._run(rows, plans, advance)
        else:
            with locked(self.folder / f"{_LEDGER}{self._own.name}.lock"):
                self._run(rows, plans, advance)

    def _retake(self, project: Project, plans: list[_Plan | Exception]) -> None:
        sentences = []
        for text, options, _ in (plan for plan in plans if not isinstance(plan, Exception)):
            with contextlib.suppress(TalkportError, OSError):  # which the row reports in its turn
                book = _as_book(text, options)
                sentences += self.book.narration(self.tts, project, book, options).sentences
        retake(project, sentences, self.book.retake)

    def _run(self, rows: list[Row], plans: list[_Plan | Exception], advance: Advance) -> None:
        failed = cut = 0
        with ThreadPoolExecutor(self.tts.manifest.limits.max_batch) as pool:
            try:
                futures = (pool.submit(self._attempt, plan) for plan in plans)
                for row, outcome in zip(rows, _in_order(futures), strict=True):
                    label = f"{self.source}, line {row.line}: "
                    for warning in outcome.warnings:
                        say(f"Warning: {label}{warning}")
                    if outcome.error:
                        say(f"Error: {label}{outcome.error}")
                    failed, cut = failed + bool(outcome.error), cut + outcome.cut
                    advance(1 / len(rows))
            except BaseException:  # such as Ctrl-C, which the other threads do not get
                pool.shutdown(wait=False, cancel_futures=True)
                self.tts.close()
                raise
        if failed or cut:
            say(f"Of {len(rows)} rows, {failed} failed and {cut} were cut. A rerun does those.")
            raise SystemExit(EXIT_FAILED if failed else EXIT_CUT_SHORT)
        earlier = self._own.read_text("utf-8").split("\n")[:-1] if self._own.exists() else []
        names = {plan[2].name for plan in plans if not isinstance(plan, Exception)}
        for name in *filter(_PLAIN_NAME.fullmatch, names.union(earlier)), self._own.name:
            (self._ledger / name).unlink(missing_ok=True)
        with contextlib.suppress(OSError):  # another batch may have marks here too
            self._ledger.rmdir()

    def _plan(self, row: Row, default_name: str) -> _Plan | Exception:
        """Rows are planned in order, so that the first to name an output gets it."""
        try:
            if row.problem or "text" not in row.fields:
                raise InputError(row.problem or "It has no text.")
            return _string(row, "text"), self._options(row), self._output(row, default_name)
        except (TalkportError, OSError) as error:
            return error

    def _attempt(self, plan: _Plan | Exception) -> _Outcome:
        if isinstance(plan, Exception):
            return _Outcome(error=plan)
        outcome = _Outcome()
        try:
            with redirected_warnings(outcome.warnings.append):
                outcome.cut = not self._speak(*plan)
        except (TalkportError, OSError) as error:
            outcome.error = error
        return outcome

    def _speak(self, text: str, options: SpeechOptions, output: Path) -> bool:
        """Whether all of it was said."""
        self.inputs.protect_from(output)
        if project := self._project:
            book, files = (
                _as_book(text, options),
                self.book.output(output, self.sample_rate, self.inputs),
            )
            narration = self.book.narration(self.tts, project, book, options)
            return narration.speak(self.book.describe(book), files, lambda share: None)
        mark, digest = self._ledger / output.name, request_digest(self.tts, text, options)
        request = f"{digest} {self.sample_rate or 'own rate'}"
        if output.exists() and mark.exists() and mark.read_text() == request:
            return True
        mark.unlink(missing_ok=True)
        outputs, kept = Outputs(output, sample_rate=self.sample_rate), job(output, text, digest)
        if not speak(self.tts, text, options, outputs, lambda share: None, kept):
            return False
        with contextlib.suppress(FileNotFoundError):  # a batch that ends may take an empty ledger
            self._ledger.mkdir(exist_ok=True)
            with self._own.open("a", encoding="utf-8") as own:
                own.write(f"{mark.name}\n")
            mark.write_text(request)
        return True

    def _options(self, row: Row) -> SpeechOptions:
        given: dict[str, Any] = {n: _string(row, n) for n in _STYLE + _PATHS if n in row.fields}
        speakers = map(str.casefold, self.tts.speakers)
        if given.get("voice", "").casefold() in speakers:
            given["speaker"] = given.pop("voice")
        for name in given.keys() & _PATHS:
            given[name] = self._path(given[name])
            if not given[name].is_file():
                raise InputError(
                    f"Its {name} is not a speaker, and there is no file {given[name]}."
                )
        if given.keys() & {"speaker", *_PATHS}:  # the row's voice replaces the command's
            given = dict.fromkeys(("speaker", "ref_text", *_PATHS)) | given
        if "seed" in row.fields:
            seed = _string(row, "seed")
            if not (digits := re.fullmatch(r"([0-9]{1,20})([.,]0+)?", seed)):
                raise InputError(f"Its seed is {seed[:60]!r}, but it must be a whole number.")
            if re.fullmatch(r"[1-9][0-9]{0,2}[.,]000", seed):
                raise InputError(f"Its seed {seed} may be {digits[1]} or {digits[1]}000. Give one.")
            given["seed"] = int(digits[1])
        return SpeechOptions.from_flat(self.defaults.to_flat() | given) if given else self.defaults

    def _path(self, given: str) -> Path:
        return self.source.parent / given.replace("\\", "/")

    def _output(self, row: Row, default_name: str) -> Path:
        name = _string(row, "output") if "output" in row.fields else default_name
        if not _PLAIN_NAME.fullmatch(name) or (os.name == "nt" and _NOT_ON_WINDOWS.search(name)):
            raise InputError(
                f"Its output is {name[:60]!r}, but it must be a file's name, with no folder."
            )
        name += "" if name.lower().endswith(SUFFIXES + _OTHER_FORMATS) else ".wav"
        if (first := self._lines.setdefault(name.casefold(), row.line)) != row.line:
            raise InputError(f"Line {first} already writes {name}.")
        return self.folder / name


def _in_order(futures: Iterator[Future[_Outcome]]) -> Iterator[_Outcome]:
    """Unlike `Executor.map`, it queues only so many at a time."""
    queued = collections.deque(itertools.islice(futures, _QUEUED_ROWS))
    while queued:
        queued.extend(itertools.islice(futures, 1))
        yield queued.popleft().result()


def _as_book(text: str, options: SpeechOptions) -> Book:
    return read_plain(text, markdown=not options.plain)


def _string(row: Row, name: str) -> str:
    value = row.fields[name]
    if isinstance(value, bool) or not isinstance(value, str | int | float):
        kind = "dict" if isinstance(value, tuple) else type(value).__name__
        raise InputError(f"Its {name} must be a string, not {kind}.")
    return check_text(str(value), name)
