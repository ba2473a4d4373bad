"""`tts-run --batch`: a file of audio for each row, several at once. A bad row fails alone."""

import collections
import contextlib
import hashlib
import itertools
import os
import re
import shutil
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
from talkport.cli.jobs import hidden_project, job_folder, request_digest
from talkport.cli.rows import Row
from talkport.cli.speaking import Advance, Outputs, speak
from talkport.console import say
from talkport.errors import InputError, TalkportError
from talkport.files import Inputs
from talkport.runtime.audio.files import SUFFIXES
from talkport.runtime.options import SpeechOptions
from talkport.runtime.text.checks import check_text
from talkport.warnings import redirected_warnings, warn

_LEDGER = ".talkport-batch"  # has a mark for each finished row of a batch that is not a project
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
        self._lines: dict[str, int] = {}  # by output name

    def run(self, rows: list[Row], advance: Advance) -> None:
        """Exits with a status unless all is said. Two runs of one batch file take turns."""
        if unknown := sorted({name for row in rows for name in row.fields} - set(_COLUMNS)):
            warn(f"Ignoring {', '.join(unknown)}. A row may have: {', '.join(_COLUMNS)}.")
        plans = [self._plan(row, f"{number:04}") for number, row in enumerate(rows, 1)]
        for given in {str(row.fields[n]) for row in rows for n in row.fields.keys() & _PATHS}:
            self.inputs.add(self._path(given))  # even of a row that fails
        self.folder.mkdir(parents=True, exist_ok=True)
        source = hashlib.sha256(os.fsencode(self.source.resolve())).hexdigest()[:16]
        with self.book.open_project(self.folder / f".{source}") as project:
            if self.book.retake:
                self._retake(project, plans)
            if status := self._run(project, rows, plans, advance):
                raise SystemExit(status)  # a hidden project stays only if this block fails
        for plan in (plan for plan in plans if not isinstance(plan, Exception)):
            (self.folder / _LEDGER / plan[2].name).unlink(missing_ok=True)
        if not any(self.folder.glob(f"{_LEDGER}/[!.]*")):  # or another batch has marks there
            shutil.rmtree(self.folder / _LEDGER, ignore_errors=True)

    def _retake(self, project: Project, plans: list[_Plan | Exception]) -> None:
        sentences = []
        for text, options, _ in (plan for plan in plans if not isinstance(plan, Exception)):
            with contextlib.suppress(TalkportError, OSError):  # which the row reports in its turn
                book = _as_book(text, options)
                sentences += self.book.narration(self.tts, project, book, options).sentences
        retake(project, sentences, self.book.retake)

    def _run(
        self, project: Project, rows: list[Row], plans: list[_Plan | Exception], advance: Advance
    ) -> int:
        failed = cut = 0
        with ThreadPoolExecutor(self.tts.manifest.limits.max_batch) as pool:
            try:
                futures = (pool.submit(self._attempt, project, plan) for plan in plans)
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
        return EXIT_FAILED if failed else EXIT_CUT_SHORT if cut else 0

    def _plan(self, row: Row, default_name: str) -> _Plan | Exception:
        """Rows are planned in order, so that the first to name an output gets it."""
        try:
            if row.problem or "text" not in row.fields:
                raise InputError(row.problem or "It has no text.")
            return _string(row, "text"), self._options(row), self._output(row, default_name)
        except (TalkportError, OSError) as error:
            return error

    def _attempt(self, project: Project, plan: _Plan | Exception) -> _Outcome:
        if isinstance(plan, Exception):
            return _Outcome(error=plan)
        outcome = _Outcome()
        try:
            with redirected_warnings(outcome.warnings.append):
                outcome.cut = not self._speak(project, *plan)
        except (TalkportError, OSError) as error:
            outcome.error = error
        return outcome

    def _speak(self, project: Project, text: str, options: SpeechOptions, output: Path) -> bool:
        """Whether all of it was said."""
        self.inputs.protect_from(output)
        if self.book.wanted_for(None):
            book, files = (
                _as_book(text, options),
                self.book.output(output, self.sample_rate, self.inputs),
            )
            narration = self.book.narration(self.tts, project, book, options)
            return narration.speak(self.book.describe(book), files, lambda share: None)
        # Each row is a job with a seed of its own, which is kept until every row has succeeded.
        digest = request_digest(self.tts, text, options)
        folder = job_folder(output, text, digest, project.folder)
        request, mark = f"{digest} {self.sample_rate or 'own rate'}", folder / "written"
        ledger_mark = self.folder / _LEDGER / output.name
        if output.exists():
            if _holds(mark, f"{request} {output.stat().st_mtime_ns}") or _holds(
                ledger_mark, request
            ):
                return True
            ledger_mark.unlink(missing_ok=True)
        job = hidden_project(folder, keep=folder.parent == project.folder)
        outputs = Outputs(output, sample_rate=self.sample_rate)
        if not (said_all := speak(self.tts, text, options, outputs, lambda share: None, job)):
            shutil.rmtree(folder, ignore_errors=True)  # so that a rerun has another seed
        elif folder.exists():
            mark.write_text(f"{request} {output.stat().st_mtime_ns}")
        return said_all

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


def _holds(path: Path, text: str) -> bool:
    return path.is_file() and path.read_text() == text


def _as_book(text: str, options: SpeechOptions) -> Book:
    return read_plain(text, markdown=not options.plain)


def _string(row: Row, name: str) -> str:
    value = row.fields[name]
    if isinstance(value, bool) or not isinstance(value, str | int | float):
        kind = "dict" if isinstance(value, tuple) else type(value).__name__
        raise InputError(f"Its {name} must be a string, not {kind}.")
    return check_text(str(value), name)
