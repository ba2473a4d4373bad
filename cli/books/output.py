"""The files that a book becomes: one for all or one for each chapter, and their subtitles."""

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
from talkport.cli.books.documents import Book
from talkport.cli.playback import Player
from talkport.cli.speaking import check_pipe, is_pipe, pipe_writer
from talkport.console import require
from talkport.errors import InputError
from talkport.files import Inputs, check_writable, is_device
from talkport.runtime.audio.files import Write, audio_file, check_audio_path, check_sample_rate
from talkport.types import Array
from talkport.warnings import warn

CHAPTER = "{chapter}"  # in a name: a file for each
_LEAD_SECONDS = 0.5  # of the silence before a chapter, which belong to it
_BLOCK = 1 << 16  # samples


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

    @property
    def is_file(self) -> bool:
        return not (is_pipe(self.audio) or is_device(self.audio))

    def write(self, book: Book, recording: Recording) -> None:
        chapters, gain = _chapters(book, recording), self._gain(recording)
        album = {"album": book.title, "artist": book.author, "genre": "Audiobook"}
        if CHAPTER not in self.audio.name:
            tags = tagged.Tags(album | {"title": book.title}, chapters, book.cover)
            self._write_part(recording, Segment("", 0, recording.duration), gain, tags)
            return
        for number, chapter in enumerate(chapters, 1):
            track = {"title": chapter.text, "track": f"{number}/{len(chapters)}"}
            label = (
                f"{number:0{max(len(str(len(chapters))), 2)}} {_file_name(chapter.text)}".strip()
            )
            part = replace(chapter, text=label)
            self._write_part(recording, part, gain, tagged.Tags(album | track, [], book.cover))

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
        def named(pattern: Path) -> Path:
            return pattern.with_name(pattern.name.replace(CHAPTER, part.text))

        self.inputs.protect_from(named(self.audio), self.subtitles and named(self.subtitles))
        blocks, rate = recording.blocks(part.start, part.end), recording.rate
        with contextlib.ExitStack() as stack:
            writes = [stack.enter_context(self._open(named(self.audio), rate, tags))]
            if self.player:
                writes += [stack.enter_context(self.player.playing(rate, lambda: part.end))]
            for block in blocks if gain is None else loudness.amplified(blocks, rate, gain):
                for write in writes:
                    write(block)
        if self.subtitles:
            cues = (
                (number, replace(cue, start=cue.start - part.start, end=cue.end - part.start))
                for number, cue in enumerate(recording.sentences, 1)
                if part.start <= cue.start < part.end
            )
            subtitles.write_subtitles(named(self.subtitles), cues)

    def _open(self, path: Path, rate: int, tags: tagged.Tags) -> AbstractContextManager[Write]:
        if is_pipe(path):
            return pipe_writer(rate, self.sample_rate)
        if path.suffix.lower() in tagged.FORMATS:
            return tagged.tagged_file(path, rate, self.sample_rate, self.bitrate, tags)
        return audio_file(path, rate, self.sample_rate, in_turn=True)


def _chapters(book: Book, recording: Recording) -> list[Segment]:
    """Those with something to say. Together they cover all of the recording."""
    titles, starts, silent_from = list[str](), [0.0], 0.0
    for index, group in itertools.groupby(recording.sentences, lambda cue: cue.chapter):
        cues = list(group)
        starts += [max(cues[0].start - _LEAD_SECONDS, silent_from)] if titles else []
        titles.append(book.chapters[index].title or f"Chapter {len(titles) + 1}")
        silent_from = cues[-1].end
    ends = [*starts[1:], recording.duration]
    return list(map(Segment, titles or [book.title], starts, ends))


def _file_name(title: str) -> str:
    """One that every system takes, of at most 150 bytes."""
    name = " ".join(re.sub(r'[\x00-\x1f<>:"/\\|?*]', " ", title).split())
    return name.encode()[:150].decode(errors="ignore").strip(". ")
