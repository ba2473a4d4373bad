"""`tts-run --batch` with one output: the rows are spoken together into a project, then joined."""

import collections
import os
import tempfile
from collections.abc import Iterable
from typing import IO

from talkport import Aligner
from talkport.cli.books.book import Book, Chapter
from talkport.cli.books.command import BookOptions
from talkport.cli.books.narration import Narration
from talkport.cli.books.output import Output, Recording
from talkport.cli.books.subtitles import Cue
from talkport.cli.cast import Cast, Turn
from talkport.cli.script import Script, retake_in_rows
from talkport.cli.speaking import Advance, naming_errors
from talkport.errors import TalkportError
from talkport.warnings import redirected_warnings

_TURN_SECONDS = 0.5  # from one row's last sound to the next one's first, at a speed of 1
_TAIL_SECONDS = 0.08  # of that pause are the earlier row's own, so that a soft ending stays whole


def make_scene(script: Script, book: BookOptions, output: Output, advance: Advance) -> bool:
    """Whether all of it was said. If a row fails, the others are kept and nothing is written."""
    cast, rate = Cast(script), script.tts.sample_rate
    script.inputs.protect_from(output.audio, output.subtitles)
    with book.open_project(output.audio, os.fsencode(script.source.resolve())) as project:

        def narration(turn: Turn) -> Narration:
            return Narration(script.tts, project, turn.book, cast.options(turn, project))

        def speak(turn: Turn) -> bool:
            collections.deque((row := narration(turn)).chunks(), maxlen=0)
            return row.said_all

        retake_in_rows(project, cast.turns, narration, book.retake)
        failed, cut = script.speak(cast.turns, speak, advance)
        if failed:
            raise TalkportError(
                f"Of {len(cast.turns)} rows, {failed} failed, so no scene was written. "
                "The others are kept for a rerun."
            )
        book.report_reuse(project)
        turns = (turn for turn in cast.turns if isinstance(turn, Turn))
        with naming_errors(project.folder), tempfile.TemporaryFile(dir=project.folder) as samples:
            with redirected_warnings(lambda message: None):  # each row has given its own
                cues = _join(
                    ((turn, narration(turn)) for turn in turns), samples, rate, output.aligner
                )
            described = book.describe(Book([Chapter(book.title or script.source.stem, [])]))
            output.write(described, Recording(samples, rate, samples.tell() / 4 / rate, cues))
    return not cut


def _join(
    rows: Iterable[tuple[Turn, Narration]], samples: IO[bytes], rate: int, aligner: Aligner | None
) -> list[Cue]:
    """A pause that a row asks for at its start or end takes the place of the one between rows."""
    cues: list[Cue] = []

    def end_silence_after(seconds: float) -> None:
        samples.truncate(samples.seek(4 * round(((cues[-1].end if cues else 0) + seconds) * rate)))

    asked = 0.0
    for turn, narration in rows:
        if narration.sentences:
            opening = narration.sentences[0].pauses[0] / turn.options.speed
            gap = asked + opening or (_TURN_SECONDS / turn.options.speed if cues else 0)
            tail = min(gap, _TAIL_SECONDS) if cues else 0
            end_silence_after(tail)
            cues += narration.record(samples, pause=gap - tail, speaker=turn.name, aligner=aligner)
            asked = 0
        asked += narration.last_pause / turn.options.speed
    if asked:
        end_silence_after(asked)
    return cues
