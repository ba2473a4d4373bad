"""The options of `tts-run` that make a book, and the run that they lead to."""

import dataclasses
import math
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path

import click

from talkport import Project, Synthesizer
from talkport.cli.books.book import Book
from talkport.cli.books.narration import Narration, retake
from talkport.cli.books.output import CHAPTER, Output
from talkport.cli.books.tagged import cover_size
from talkport.cli.jobs import hidden_project, home_of
from talkport.cli.options import PATH
from talkport.cli.speaking import Advance
from talkport.cli.word_times import load_aligner, word_times_options
from talkport.console import say
from talkport.errors import InputError
from talkport.files import Inputs, name_digest
from talkport.runtime.options import SpeechOptions
from talkport.runtime.text.checks import check_text

_LARGEST_COVER = 16 << 20
_FLAGS = [
    click.option("--subtitles", type=PATH, help="Also write an .srt or .vtt file."),
    click.option("--project", type=PATH, help="Keep each sentence here, to speak only changes."),
    click.option("--retake", multiple=True, help="Speak this sentence anew: its words or number."),
    click.option("--loudness", type=click.FloatRange(-40, -10), help="In LUFS, such as -19."),
    click.option("--bitrate", type=click.IntRange(8, 256), help="In kbit/s, if it is compressed."),
    click.option("--title", help="By default, the document's own, as are the next 2."),
    click.option("--author"),
    click.option("--cover", type=PATH, help="A JPEG or PNG."),
]


def book_options(command: Callable[..., None]) -> Callable[..., None]:
    command = word_times_options(command)
    for flag in reversed(_FLAGS):
        command = flag(command)
    return command


@dataclass(frozen=True)
class BookOptions:
    subtitles: Path | None = None
    project: Path | None = None
    retake: tuple[str, ...] = ()
    loudness: float | None = None
    bitrate: int | None = None
    title: str | None = None
    author: str | None = None
    cover: Path | None = None
    word_times: bool = False
    aligner: str | None = None

    def __post_init__(self) -> None:
        if self.retake and not self.project:
            raise click.UsageError("--retake needs the --project that the speech was made in.")
        if (self.word_times or self.aligner) and not self.subtitles:
            raise click.UsageError("--word-times needs --subtitles to write them into.")
        if self.loudness is not None and math.isnan(self.loudness):
            raise click.UsageError("--loudness is nan, but it must be from -40 to -10.")
        # Bad files are reported before the model is loaded.
        _ = self.project and Project(self.project), self.describe(Book([]))

    @staticmethod
    def suits(options: SpeechOptions) -> bool:
        """Whether a text with these is made a book, if it goes to a file and nowhere else."""
        return bool(options.pauses or options.pronounce) and not options.max_frames

    def wanted_for(self, output: Path | None) -> bool:
        name = output.name.lower() if output else ""
        return self != BookOptions() or CHAPTER in name or name.endswith((".m4b", ".m4a"))

    def output(
        self, audio: Path, sample_rate: int | None, inputs: Inputs, source: Path | None = None
    ) -> Output:
        settings = self.subtitles, sample_rate, self.bitrate, self.loudness
        aligner = load_aligner(self.word_times, self.aligner)
        return Output(audio, inputs, *settings, aligner=aligner, sources=(source, self.project))

    def describe(self, book: Book) -> Book:
        cover = book.cover
        if self.cover:
            with self.cover.open("rb") as file:
                cover = file.read(_LARGEST_COVER + 1)
            if len(cover) > _LARGEST_COVER or not cover_size(cover):
                raise InputError(f"{self.cover} must be a JPEG or PNG picture of up to 16 MiB.")
        title = check_text(self.title or book.title, "title")
        author = check_text(self.author or book.author, "author")
        return dataclasses.replace(book, title=title, author=author, cover=cover)

    def open_project(self, output: Path, key: bytes = b"") -> AbstractContextManager[Project]:
        """Without a --project, one lies hidden by `home_of` these until the block ends well."""
        if self.project:
            return Project(self.project)
        home = home_of(output, key)
        return hidden_project(home.with_name(f".talkport-book-{name_digest(home)}"), output)

    def make(
        self, tts: Synthesizer, book: Book, options: SpeechOptions, output: Output, advance: Advance
    ) -> bool:
        """Whether all of it was said."""
        with self.open_project(output.audio, book.text.encode()) as project:
            narration = Narration(tts, project, book, options)
            retake(project, narration.sentences, self.retake)
            said_all = narration.speak(self.describe(book), output, advance)
        self.report_reuse(project)
        return said_all

    @staticmethod
    def report_reuse(project: Project) -> None:
        if project.reused:
            total = project.spoken + project.reused
            say(f"Spoke {project.spoken} of {total} segments. The others were kept.")
