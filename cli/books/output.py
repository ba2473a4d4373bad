"""The files that a book becomes: one for all or one for each chapter, and their subtitles."""

import bisect
import contextlib
import functools
import itertools
import re
from collections.abc import Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import IO

import numpy as np

from talkport import Aligner, Segment
from talkport.cli.books import loudness, subtitles, tagged
from talkport.cli.books.book import Book
from talkport.cli.books.written import Written
from talkport.cli.playback import Player
from talkport.cli.speaking import check_pipe, is_pipe, naming_errors, pipe_writer
from talkport.console import require
from talkport.errors import InputError
from talkport.files import Inputs, check_writable
from talkport.runtime.audio.files import Write, audio_file, check_audio_path, check_sample_rate
from talkport.types import Array
from talkport.warnings import warn

CHAPTER = "{chapter}"  # in a name: a file for each
_PLACEHOLDER = re.compile(r"\{+ ?([A-Za-z_]{1,20})(:\w{1,4})? ?\}+")
_LEAD_SECONDS = 0.5  # of the silence before a chapter, which belong to it
_BLOCK = 1 << 16  # samples


def with_placeholder(path: Path | None) -> Path | None:
    """As CHAPTER spells it. Any other would be taken for a part of the name."""

    def checked(found: re.Match[str]) -> str:
        if found[1].lower() != "chapter" or found[2]:
            raise InputError(f"{path} has {found[0]}, but only {CHAPTER} is filled in.")
        return CHAPTER

    return path.with_name(_PLACEHOLDER.sub(checked, path.name)) if path and path.name else path


@dataclass(frozen=True)
class Recording:
    """A whole book's speech, on the disk so that its length costs no memory."""

    samples: IO[bytes]  # float32
    rate: int
    duration: float
    sentences: list[subtitles.Cue]

    def blocks(self, start: float, end: float) -> Iterator[Array]:
        first, last = round(start * self.rate), round(end * self.rate)
        self.samples.seek(4 * first)
        for place in range(first, last, _BLOCK):
            yield np.frombuffer(self.samples.read(4 * min(_BLOCK, last - place)), np.float32)


@dataclass(frozen=True)
class Output:
    """What to write. Names and options that would fail raise when one is made."""

    audio: Path
    inputs: Inputs  # which no chapter may replace
    subtitles: Path | None = None
    sample_rate: int | None = None
    bitrate: int | None = None  # kbit/s
    loudness: float | None = None  # LUFS
    player: Player | None = None
    aligner: Aligner | None = None  # for the subtitles
    sources: tuple[Path | None, ...] = ()  # by which its chapters' files are known again

    def __post_init__(self) -> None:
        if form := tagged.FORMATS.get(self.audio.suffix.lower()):
            check_writable(self.audio)
            check_sample_rate(form[2], self.sample_rate)
        else:
            if is_pipe(self.audio):
                check_pipe()
            else:
                check_audio_path(self.audio, self.sample_rate)
            if self.bitrate:
                raise InputError(f"--bitrate is only for {', '.join(tagged.FORMATS)} files.")
        if self.loudness is not None:
            require("av", "--loudness")
        if self.subtitles:
            check_writable(self.subtitles)
            if self.subtitles.suffix.lower() not in subtitles.SUFFIXES:
                raise InputError(f"Cannot write {self.subtitles}: it must end in .srt or .vtt.")
            if (CHAPTER in self.subtitles.name) != (CHAPTER in self.audio.name):
                raise InputError(
                    f"Put {CHAPTER} in the names of both -o and --subtitles, or neither."
                )

    def check_chapters(self, book: Book) -> None:
        """That their files replace no input, and no other book's."""
        labels = [_label(book, i) for i, chapter in enumerate(book.chapters) if chapter.blocks]
        for pattern, written in self._sets(book):
            paths = [_named(pattern, label) for label in labels]
            self.inputs.protect_from(*paths)
            written.check(path.name for path in paths)

    def write(self, book: Book, recording: Recording) -> None:
        chapters, gain = _chapters(book, recording), self._gain(recording)
        album = {"album": book.title, "artist": book.author, "genre": "Audiobook"}
        if CHAPTER not in self.audio.name:
            tags = tagged.Tags(album | {"title": book.title}, [*chapters.values()], book.cover)
            self._write_part(recording, Segment("", 0, recording.duration), gain, tags)
            return
        sets = [
            (w, {_named(p, _label(book, i)).name for i in chapters}) for p, w in self._sets(book)
        ]
        for written, names in sets:
            written.claim(names)
        for index, chapter in chapters.items():
            track = {"title": chapter.text, "track": f"{index + 1}/{len(book.chapters)}"}
            part = replace(chapter, text=_label(book, index))
            self._write_part(recording, part, gain, tagged.Tags(album | track, [], book.cover))
        for written, names in sets:
            written.settle(names, whole=all(chapter.blocks for chapter in book.chapters))

    def _sets(self, book: Book) -> list[tuple[Path, Written]]:
        """The title counts, as another book may be saved under the same document's name."""
        patterns = [p for p in (self.audio, self.subtitles) if p and CHAPTER in p.name]
        return [(p, Written(p.parent, self.sources, f"{p.name} {book.title}")) for p in patterns]

    def _gain(self, recording: Recording) -> float | None:
        if self.loudness is None:
            return None
        whole = functools.partial(recording.blocks, 0, recording.duration)
        gain, reached = loudness.find_gain(whole, recording.rate, self.loudness)
        if abs(reached - self.loudness) > 1:
            warn(f"The loudness is {reached:.1f} LUFS, as near as it comes with peaks at -3 dB.")
        return gain

    def _write_part(
        self, recording: Recording, part: Segment, gain: float | None, tags: tagged.Tags
    ) -> None:
        audio = _named(self.audio, part.text)
        blocks, rate = recording.blocks(part.start, part.end), recording.rate
        with naming_errors(audio), contextlib.ExitStack() as stack:
            writes = [stack.enter_context(self._open(audio, rate, tags))]
            if self.player:
                writes += [stack.enter_context(self.player.playing(rate, lambda: part.end))]
            for block in blocks if gain is None else loudness.amplified(blocks, rate, gain):
                for write in writes:
                    write(block)
        if self.subtitles:
            first, last = (
                bisect.bisect_left(recording.sentences, time, key=lambda cue: cue.start)
                for time in (part.start, part.end)
            )
            cues = (
                (number, replace(cue, start=cue.start - part.start, end=cue.end - part.start))
                for number, cue in enumerate(recording.sentences[first:last], first + 1)
            )
            with naming_errors(path := _named(self.subtitles, part.text)):
                subtitles.write_subtitles(path, cues)

    def _open(self, path: Path, rate: int, tags: tagged.Tags) -> AbstractContextManager[Write]:
        if is_pipe(path):
            return pipe_writer(rate, self.sample_rate)
        if path.suffix.lower() in tagged.FORMATS:
            return tagged.tagged_file(path, rate, self.sample_rate, self.bitrate, tags)
        return audio_file(path, rate, self.sample_rate, in_turn=True)


def _chapters(book: Book, recording: Recording) -> dict[int, Segment]:
    """Those with something to say, by index. Together they cover all of the recording."""
    indices, starts, silent_from = list[int](), [0.0], 0.0
    for index, group in itertools.groupby(recording.sentences, lambda cue: cue.chapter):
        cues = list(group)
        starts += [max(cues[0].start - _LEAD_SECONDS, silent_from)] if indices else []
        indices.append(index)
        silent_from = cues[-1].end
    ends = [*starts[1:], recording.duration]
    timed = zip(indices or [0], starts, ends, strict=True)
    return {index: Segment(book.title_of(index), start, end) for index, start, end in timed}


def _label(book: Book, index: int) -> str:
    digits = max(len(str(len(book.chapters))), 2)
    return f"{index + 1:0{digits}} {_file_name(book.title_of(index))}".strip()


def _named(pattern: Path, label: str) -> Path:
    return pattern.with_name(pattern.name.replace(CHAPTER, label))


def _file_name(title: str) -> str:
    """One that every system takes, of at most 150 bytes."""
    name = " ".join(re.sub(r'[\x00-\x1f<>:"/\\|?*]', " ", title).split())
    return name.encode()[:150].decode(errors="ignore").strip(". ")
