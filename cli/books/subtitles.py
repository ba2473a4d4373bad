"""Writes SubRip and WebVTT subtitles: a numbered cue for each sentence."""

import html
import re
import textwrap
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from talkport.cli.word_times import cues_by_word, stamped
from talkport.files import atomic_file
from talkport.runtime.results import Segment, Word

SUFFIXES = ".srt", ".vtt"
_COLUMNS = 60
_SUBRIP_MARKUP = re.compile(r"<(?=\s*/?\s*[A-Za-z])|\{(?=\\|[A-Za-z]:)")  # <i>, {\an8}, {y:b}


@dataclass(frozen=True)
class Cue(Segment):
    """A sentence as it is written, and when it is heard."""

    chapter: int = 0
    speaker: str = ""
    words: tuple[Word, ...] = ()  # in seconds from its start


def write_subtitles(path: Path, cues: Iterable[tuple[int, Cue]]) -> None:
    web = path.suffix.lower() == ".vtt"
    with atomic_file(path) as file:
        file.write(b"WEBVTT\n\n" if web else b"")
        for number, cue in cues if web else cues_by_word(cues):
            times = f"{timestamp(cue.start)} --> {timestamp(cue.end)}"
            times, text = (times.replace(",", "."), _webvtt(cue)) if web else (times, _subrip(cue))
            file.write(f"{number}\n{times}\n{text}\n\n".encode())


def _webvtt(cue: Cue) -> str:
    speaker = html.escape(" ".join(cue.speaker.split()), quote=False)
    return f"<v {speaker}>" * bool(speaker) + stamped(_wrapped(cue.text), cue, timestamp)


def _subrip(cue: Cue) -> str:
    """It has no escapes, so a word joiner, which is not seen, keeps text from being markup."""
    text = _wrapped(f"{cue.speaker}: {cue.text}" if cue.speaker else cue.text)
    return _SUBRIP_MARKUP.sub("\\g<0>\u2060", re.sub("-{2,}>", "->", text))


def _wrapped(text: str) -> str:
    return textwrap.fill(text, _COLUMNS, break_on_hyphens=False)


def timestamp(seconds: float) -> str:
    ms = round(seconds * 1000)
    return f"{ms // 3_600_000:02}:{ms // 60_000 % 60:02}:{ms // 1000 % 60:02},{ms % 1000:03}"
