"""Speaks a book into a project, sentence by sentence, and writes its output."""

import itertools
import tempfile
from collections.abc import Sequence
from dataclasses import replace

from talkport import InputError, Project, Segment, Synthesizer
from talkport.cli.books.documents import Book
from talkport.cli.books.output import Output, Recording
from talkport.cli.books.pronunciations import Pronunciations
from talkport.cli.books.sentences import Sentence, find_sentence, list_sentences
from talkport.cli.speaking import Advance, showing_progress
from talkport.console import say
from talkport.runtime.options import SpeechOptions


class Narration:
    """One book in one voice. All of its text is checked when one is made."""

    def __init__(
        self,
        tts: Synthesizer,
        project: Project,
        book: Book,
        options: SpeechOptions,
        pronunciations: Pronunciations,
        pause_marks: bool,
    ) -> None:
        if options.raw or options.max_frames:
            raise InputError("A book is spoken by sentences, so it takes no --raw or --max-frames.")
        layout = options.layout or tts.manifest.voices.layouts[0]  # as for any whole text
        given = vars(replace(options, layout=layout, plain=True))
        self._stream = tts.open(**given, by_sentence=True, look_ahead=True, project=project)
        self._folder, speed = project.folder, options.speed if pause_marks else None
        sentences, self._last_pause = list_sentences(
            book, self._stream, pronunciations, options.language or "auto", speed
        )
        self.sentences = [
            replace(s, text=" ".join(tts.speaker_tag.sub(" ", s.text).split())) for s in sentences
        ]

    def speak(self, book: Book, output: Output, advance: Advance) -> bool:
        """Whether all of it was said. `book` gives the tags and the chapters' titles."""
        with self._stream as stream, tempfile.TemporaryFile(dir=self._folder) as samples:
            for sentence in self.sentences:
                for segment, pause in zip(sentence.segments, sentence.pauses, strict=True):
                    stream.add_segment(segment, pause)
            stream.add_segment("", self._last_pause)
            stream.finish()
            rate, timed = stream.sample_rate, []
            for chunk in showing_progress(stream, advance):
                timed.append(Segment.of(chunk, samples.tell() // 4))
                samples.write(chunk.audio.tobytes())
            ends = itertools.accumulate(len(sentence.segments) for sentence in self.sentences)
            cues = [
                (s.chapter, Segment(s.text, timed[end - len(s.segments)].start, timed[end - 1].end))
                for s, end in zip(self.sentences, ends, strict=True)
            ]
            output.write(book, Recording(samples, rate, samples.tell() / 4 / rate, cues))
        return not stream.cuts


def retake(project: Project, sentences: list[Sentence], names: Sequence[str]) -> None:
    """Gives each named sentence a new seed. None has one unless all are found."""
    chosen = [find_sentence(sentences, name) for name in names]
    for segment in {segment for sentence in chosen for segment in sentence.segments}:
        project.retake(segment)
    for sentence in chosen:
        say(f"Retaking: {sentence.text}")
