"""What a batch file's rows ask for, and the pool that speaks them. A bad row fails alone."""

import collections
import contextlib
import itertools
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

from talkport import Project, Synthesizer
from talkport.cli.books.narration import Narration, retake
from talkport.cli.rows import Row
from talkport.cli.speaking import Advance
from talkport.console import say
from talkport.errors import InputError, TalkportError
from talkport.files import Inputs
from talkport.runtime.options import SpeechOptions
from talkport.runtime.text.checks import check_text
from talkport.warnings import redirected_warnings, warn

Plan = TypeVar("Plan")  # what is to be done for one row

_QUEUED_ROWS = 1000
_STYLE = "speaker", "language", "instruct", "ref_text"
_PATHS = "voice", "ref_audio"
_COLUMNS = "text", "output", "seed", "speed", *_STYLE, *_PATHS
CHOOSE_VOICE = frozenset({"speaker", *_PATHS})
VOICE = CHOOSE_VOICE | {"ref_text"}


@dataclass
class _Outcome:
    warnings: list[str] = field(default_factory=list)
    error: Exception | None = None
    cut: bool = False


@dataclass(frozen=True)
class Script:
    """A batch file, and the model that is to speak it."""

    tts: Synthesizer
    source: Path
    rows: list[Row]
    defaults: SpeechOptions
    inputs: Inputs  # which the rows' own files join

    def plan(self, plan_row: Callable[[Row, int], Plan], *columns: str) -> list[Plan | Exception]:
        """Each row's plan, made in order from it and its number, or else why it has none."""
        columns, plans = (*_COLUMNS, *columns), list[Plan | Exception]()
        if unknown := sorted({name for row in self.rows for name in row.fields} - set(columns)):
            warn(f"Ignoring {', '.join(unknown)}. A row may have: {', '.join(columns)}.")
        for given in {str(row.fields[n]) for row in self.rows for n in row.fields.keys() & _PATHS}:
            self.inputs.add(self._path(given))  # even of a row that fails
        for number, row in enumerate(self.rows, 1):
            try:
                cell(row, "text")
                plans.append(plan_row(row, number))
            except (TalkportError, OSError) as error:
                plans.append(error)
        return plans

    def speak(
        self, plans: Sequence[Plan | Exception], speak_row: Callable[[Plan], bool], advance: Advance
    ) -> tuple[int, int]:
        """How many rows failed, and how many were cut. `speak_row` tells whether it said all."""
        failed = cut = 0
        with ThreadPoolExecutor(self.tts.manifest.limits.max_batch) as pool:
            try:
                futures = (pool.submit(_attempt, speak_row, plan) for plan in plans)
                for row, outcome in zip(self.rows, _in_order(futures), strict=True):
                    label = f"{self.source}, line {row.line}: "
                    for warning in outcome.warnings:
                        say(f"Warning: {label}{warning}")
                    if outcome.error:
                        say(f"Error: {label}{outcome.error}")
                    failed, cut = failed + bool(outcome.error), cut + outcome.cut
                    advance(1 / len(plans))
            except BaseException:  # such as Ctrl-C, which the other threads do not get
                pool.shutdown(wait=False, cancel_futures=True)
                self.tts.close()
                raise
        return failed, cut

    def options(self, row: Row) -> SpeechOptions:
        given: dict[str, Any] = {n: cell(row, n) for n in _STYLE + _PATHS if n in row.fields}
        if self.is_speaker(given.get("voice", "")):
            given["speaker"] = given.pop("voice")
        for name in given.keys() & _PATHS:
            given[name] = self._path(given[name])
            if not given[name].is_file():
                raise InputError(
                    f"Its {name} is not a speaker, and there is no file {given[name]}."
                )
        if given.keys() & CHOOSE_VOICE:  # the row's voice replaces the command's
            given = dict.fromkeys(VOICE) | given
        for name, read in ("seed", _seed), ("speed", _speed):
            if name in row.fields:
                given[name] = read(cell(row, name))
        return SpeechOptions.from_flat(self.defaults.to_flat() | given) if given else self.defaults

    def is_speaker(self, name: str) -> bool:
        return name.casefold() in map(str.casefold, self.tts.speakers)

    def _path(self, given: str) -> Path:
        return self.source.parent / given.replace("\\", "/")


def cell(row: Row, name: str) -> str:
    if row.problem or name not in row.fields:
        raise InputError(row.problem or f"It has no {name}.")
    value = row.fields[name]
    if isinstance(value, bool) or not isinstance(value, str | int | float):
        kind = "dict" if isinstance(value, tuple) else type(value).__name__
        raise InputError(f"Its {name} must be a string, not {kind}.")
    return check_text(str(value), name)


def retake_in_rows(
    project: Project,
    plans: Iterable[Plan | Exception],
    narration: Callable[[Plan], Narration],
    names: Sequence[str],
) -> None:
    """Sentences are numbered through the rows."""
    sentences = []
    for plan in plans if names else ():
        with contextlib.suppress(TalkportError, OSError):  # which the row reports in its turn
            sentences += [] if isinstance(plan, Exception) else narration(plan).sentences
    retake(project, sentences, names)


def _seed(given: str) -> int:
    if not (digits := re.fullmatch(r"([0-9]{1,20})([.,]0+)?", given)):
        raise InputError(f"Its seed is {given[:60]!r}, but it must be a whole number.")
    if re.fullmatch(r"[1-9][0-9]{0,2}[.,]000", given):
        raise InputError(f"Its seed {given} may be {digits[1]} or {digits[1]}000. Give one.")
    return int(digits[1])


def _speed(given: str) -> float:
    """No speed reaches a thousand, so a comma is a decimal one."""
    number = given.replace(",", ".").rstrip("xX\u00d7")
    with contextlib.suppress(ValueError):
        return float(number[:-1]) / 100 if number.endswith("%") else float(number)
    raise InputError(f"Its speed is {given[:60]!r}, but it must be a number, such as 1.2.")


def _attempt(speak_row: Callable[[Plan], bool], plan: Plan | Exception) -> _Outcome:
    if isinstance(plan, Exception):
        return _Outcome(error=plan)
    outcome = _Outcome()
    try:
        with redirected_warnings(outcome.warnings.append):
            outcome.cut = not speak_row(plan)
    except (TalkportError, OSError) as error:
        outcome.error = error
    return outcome


def _in_order(futures: Iterator[Future[_Outcome]]) -> Iterator[_Outcome]:
    """Unlike `Executor.map`, it queues only so many at a time."""
    queued = collections.deque(itertools.islice(futures, _QUEUED_ROWS))
    while queued:
        queued.extend(itertools.islice(futures, 1))
        yield queued.popleft().result()
