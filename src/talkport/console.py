"""Messages and progress for whoever is waiting. All go to stderr."""

import collections
import contextlib
import datetime
import importlib.util
import sys
import time
from collections.abc import Callable, Iterator

import click

from talkport import types
from talkport.errors import TalkportError

_LOG_SECONDS = 30  # between two lines of progress
_PACE_SECONDS = 600  # the time left goes by the pace over this stretch
_HEAD_START_SECONDS = 1  # what is done this soon was kept from an earlier run


def say(message: str) -> None:
    click.echo(" ".join(message.splitlines()), file=sys.stderr)


@contextlib.contextmanager
def needing_extra(extra: str, task: str) -> Iterator[None]:
    """For the imports that only this extra makes possible."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise TalkportError(
            f"{task} needs {error.name}. Install talkport with its [{extra}] extra."
        ) from error


def require(module: str, task: str) -> None:
    """Call it before the work that leads to `task`, which the light install cannot do."""
    with needing_extra("full", task):
        importlib.import_module(module)


class Pace:
    """How far a task has come, and how long the rest will take."""

    def __init__(self) -> None:
        self.done = 0.0
        self._marks = collections.deque([(time.monotonic(), 0.0)])

    def advance(self, share: float) -> None:
        self.done, now = min(self.done + share, 1), time.monotonic()
        if now - self._marks[0][0] < _HEAD_START_SECONDS:
            self._marks.clear()
        self._marks.append((now, self.done))
        while len(self._marks) > 2 and now - self._marks[1][0] > _PACE_SECONDS:
            self._marks.popleft()

    def __str__(self) -> str:
        (start, first), (end, last) = self._marks[0], self._marks[-1]
        if not first < last < 1:
            return f"{self.done:.0%}"
        left = datetime.timedelta(seconds=round((1 - last) * (end - start) / (last - first)))
        return f"{self.done:.0%}, {left} left"


@contextlib.contextmanager
def progress_bars() -> Iterator[types.Progress]:
    """Starts a bar by name, and gives what advances it by a share. A log gets a few lines."""
    if not (sys.stderr.isatty() and importlib.util.find_spec("rich")):
        yield _logged
        return
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TimeElapsedColumn

    columns = "{task.description}", BarColumn(), TimeElapsedColumn(), "{task.fields[pace]}"
    bars = Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False)

    def start(name: str) -> Callable[[float], None]:
        for earlier in bars.task_ids:
            bars.update(earlier, total=1, completed=1, pace="")
        bars.start()  # not before, or it would draw over the hub's download bars
        task, pace = bars.add_task(name, total=None, pace=""), Pace()  # it pulses until a share

        def advance(share: float) -> None:
            pace.advance(share)
            bars.update(task, total=1, completed=pace.done, pace=str(pace))

        return advance

    try:
        yield start
    finally:
        bars.stop()


def _logged(name: str) -> Callable[[float], None]:
    pace, said = Pace(), time.monotonic()

    def advance(share: float) -> None:
        nonlocal said
        pace.advance(share)
        if time.monotonic() - said >= _LOG_SECONDS:
            said = time.monotonic()
            say(f"{name}: {pace}.")

    return advance
