"""Speaks a book into a project, sentence by sentence, and writes its output."""

import itertools
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import IO

from talkport import Aligner, Chunk, InputError, Project, Segment, Synthesizer
from talkport.cli.books.book import Book, Chapter
from talkport.cli.books.output import Output, Recording
from talkport.cli.books.sentences import Sentence, find_sentence, list_sentences, without_pauses
from talkport.cli.books.subtitles import Cue
from talkport.cli.speaking import Advance, naming_errors, showing_progress
from talkport.cli.word_times import WordTimer
from talkport.console import say
from talkport.runtime.options import SpeechOptions


class Narration:
    """One book in one voice. All of its text is checked when one is made."""

    def __init__(
        self, tts: Synthesizer, project: Project, book: Book, options: SpeechOptions
    ) -> None:
        check_by_sentence(options)
        layout = options.layout or tts.manifest.voices.layouts[0]  # as for any whole text
        given = vars(replace(options, layout=layout, plain=True, pauses=False))
        self._stream = tts.open(**given, by_sentence=True, look_ahead=True, project=project)
        self._folder, self._speed, self._marked = project.folder, options.speed, options.pauses
        self._language = options.language
        sentences, self.last_pause = list_sentences(
            book, self._stream.split, options, project.format_version == 1
        )
        self.sentences = [
            replace(s, text=" ".join(tts.speaker_tag.sub(" ", s.text).split())) for s in sentences
        ]

    @property
    def said_all(self) -> bool:
        return not self._stream.cuts

    def chunks(
        self, advance: Advance = lambda share: None, pause: float | None = None
    ) -> Iterator[Chunk]:
        """One for each segment. `pause` is the seconds before the first, whatever the speed."""
        with self._stream as stream:
            for sentence in self.sentences:
                for segment, own in zip(sentence.segments, sentence.pauses, strict=True):
                    stream.add_segment(segment, own if pause is None else pause * self._speed)
                    pause = None
            stream.add_segment("", self.last_pause)
            stream.finish()
            yield from showing_progress(stream, advance)

    def record(
        self,
        samples: IO[bytes],
        advance: Advance = lambda share: None,
        pause: float | None = None,
        speaker: str = "",
        aligner: Aligner | None = None,
    ) -> list[Cue]:
        """Adds its float32 samples to a file, and gives each sentence's times in that file."""
        timed, timer = [], WordTimer(aligner, self._language)
        for chunk in self.chunks(advance, pause):
            timed.append(Segment.of(chunk, samples.tell() // 4))
            timer.hear(chunk, samples.tell() // 4)
            samples.write(chunk.audio.tobytes())
        ends = itertools.accumulate(len(sentence.segments) for sentence in self.sentences)
        cues = [
            Cue(s.text, timed[end - len(s.segments)].start, timed[end - 1].end, s.chapter, speaker)
            for s, end in zip(self.sentences, ends, strict=True)
        ]
        return list(map(timer.with_words, cues))

    def speak(self, book: Book, output: Output, advance: Advance) -> bool:
        """Whether all of it was said. `book` gives the tags and the chapters' titles."""
        if self._marked:
            book = replace(
                book, chapters=[Chapter(without_pauses(c.title), c.blocks) for c in book.chapters]
            )
        output.check_chapters(book)
        with naming_errors(self._folder), tempfile.TemporaryFile(dir=self._folder) as samples:
            cues = self.record(samples, advance, aligner=output.aligner)
            rate = self._stream.sample_rate
            output.write(book, Recording(samples, rate, samples.tell() / 4 / rate, cues))
        return self.said_all


def check_by_sentence(options: SpeechOptions) -> None:
    if options.raw or options.max_frames:
        raise InputError(
            "A book or a scene is spoken by sentences, so it takes no --raw or --max-frames."
        )


def retake(project: Project, sentences: list[Sentence], names: Sequence[str]) -> None:
    """Gives each named sentence a new seed. None has one unless all are found."""
    chosen = [find_sentence(sentences, name) for name in names]
    for segment in {segment for sentence in chosen for segment in sentence.segments}:
        project.retake(segment)
    for sentence in chosen:
        say(f"Retaking: {sentence.text}")
