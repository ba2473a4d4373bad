"""Sends one text's speech where it was asked for: to a file, a pipe, or the speakers."""

import contextlib
import os
import stat
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from talkport import Chunk, Project, Stream, Synthesizer
from talkport.cli.head_start import likely_seconds
from talkport.cli.playback import Player
from talkport.console import say
from talkport.errors import InputError
from talkport.files import atomic_file, is_device
from talkport.runtime.audio.files import Write, audio_file, audio_writer
from talkport.runtime.options import SpeechOptions

Advance = Callable[[float], None]


@dataclass(frozen=True)
class Outputs:
    """Where the speech goes."""

    file: Path | None = None
    pipe: bool = False
    player: Player | None = None
    sample_rate: int | None = None
    codes: Path | None = None

    @property
    def heard_at_once(self) -> bool:
        return self.file is None or self.player is not None or is_device(self.file)


class _Script:
    """A text, and what a player needs to know of it. Live text is measured as it is read."""

    def __init__(self, tts: Synthesizer, text: str | Iterable[str]) -> None:
        self._tts, self._seconds = tts, likely_seconds(text) if isinstance(text, str) else 0
        self.text = text if isinstance(text, str) else map(self._measured, text)

    def expected(self) -> float:
        return self._seconds

    def worked(self) -> float | None:
        live = not isinstance(self.text, str)
        return sum(self._tts.status().stage_seconds.values()) if live else None

    def _measured(self, fragment: str) -> str:
        self._seconds += likely_seconds(fragment)
        return fragment


def speak(
    tts: Synthesizer,
    text: str | Iterable[str],
    options: SpeechOptions,
    outputs: Outputs,
    advance: Advance,
    job: AbstractContextManager[Project] | None = None,
) -> bool:
    """Whether all of it was said. `job` keeps the segments of a whole text until the end."""
    rate, unheard = tts.sample_rate, not outputs.heard_at_once
    script = _Script(tts, text)
    with naming_errors(outputs.file), contextlib.ExitStack() as stack:
        project = stack.enter_context(job) if job else None
        stream = tts.open(
            script.text, **vars(options), retry=unheard, look_ahead=unheard, project=project
        )
        stack.enter_context(stream)
        sinks: list[AbstractContextManager[Write]] = []
        if outputs.file:
            sinks.append(audio_file(outputs.file, rate, outputs.sample_rate, in_turn=True))
        if outputs.pipe:
            sinks.append(pipe_writer(rate, outputs.sample_rate))
        if outputs.player:
            sinks.append(
                outputs.player.playing(rate, script.expected, options.speed, script.worked)
            )
        writes = [stack.enter_context(sink) for sink in sinks]
        codes = [np.empty((0, tts.manifest.audio.codebooks), np.int32)]
        written, resuming, failure = False, True, None
        try:
            for chunk in showing_progress(stream, advance):
                if resuming and project and project.spoken and project.reused:
                    say(f"Resuming {outputs.file} after {project.reused} finished segments.")
                    resuming = False
                for write in writes:
                    write(chunk.audio)
                written = True
                codes += [chunk.codes] if outputs.codes else []
        except (InputError, KeyboardInterrupt, SystemExit) as error:
            if isinstance(text, str) or not (written and outputs.file) or outputs.player:
                raise
            failure = error  # its text is gone, so what was made of it is all there is
        if outputs.codes:  # before the audio replaces anything, in case this fails
            with atomic_file(outputs.codes) as file:
                np.save(file, np.concatenate(codes))
    if failure:
        say(f"Kept the speech so far in {outputs.file}.")
        raise failure
    return not stream.cuts


@contextlib.contextmanager
def naming_errors(path: Path | None) -> Iterator[None]:
    """A write to a device, or to a file with no name, fails without saying where."""
    try:
        yield
    except OSError as error:
        if path and not error.filename:
            raise OSError(error.errno, error.strerror, str(path)) from error
        raise


def is_pipe(output: Path | None) -> bool:
    return str(output) == "-"


def check_pipe() -> None:
    if sys.stdout is None or sys.stdout.isatty():
        raise InputError("`-o -` would write audio to the terminal. Pipe it, or name a file.")


def pipe_writer(model_rate: int, sample_rate: int | None) -> AbstractContextManager[Write]:
    """WAV on standard output, which may have been sent to a file."""
    stdout = sys.stdout.buffer
    pipe = not stat.S_ISREG(os.fstat(stdout.fileno()).st_mode)
    return audio_writer(stdout, ".wav", model_rate, sample_rate, pipe=pipe)


def showing_progress(stream: Stream, advance: Advance) -> Iterator[Chunk]:
    shown = 0.0
    for chunk in stream:
        yield chunk
        if (done := stream.progress) > shown:
            advance(done - shown)
            shown = done
