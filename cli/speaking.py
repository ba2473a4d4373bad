"""Sends one text's speech where it was asked for: to a file, a pipe, or the speakers."""

import contextlib
import sys
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from talkport.cli.console import say
from talkport.engines.errors import InputError
from talkport.engines.files import atomic_file, is_device
from talkport.runtime.audio.files import audio_file, audio_writer
from talkport.runtime.audio.playback import Player
from talkport.runtime.jobs import Job, request_digest
from talkport.runtime.narrator import Narrator
from talkport.runtime.speech import Chunk, FinishReason
from talkport.runtime.stream import Stream
from talkport.runtime.utterance import joined


@dataclass(frozen=True)
class Outputs:
    file: Path | None = None
    pipe: bool = False
    player: Player | None = None
    sample_rate: int | None = None
    codes: Path | None = None

    @property
    def heard_at_once(self) -> bool:
        return self.file is None or self.player is not None or is_device(self.file)


def speak(
    narrator: Narrator,
    text: str | Iterable[str],
    options: dict[str, Any],
    outputs: Outputs,
    advance: Callable[[float], None],
    digest: str | None = None,
) -> FinishReason:
    """`digest` is the `request_digest`, if the caller has it already."""
    narration, rate = narrator.narrate(text, **options), narrator.manifest.audio.sample_rate
    with contextlib.ExitStack() as stack:
        chunks: Iterable[Chunk]
        job = None
        if outputs.heard_at_once:
            chunks = stack.enter_context(Stream(narration.play))
        elif not isinstance(text, str):  # a pipe cannot be read again, so there is no job to keep
            chunks = (segment.chunk for segment in narration.record())
        else:
            assert outputs.file
            job = Job(outputs.file, digest or request_digest(narrator, text, options))
            stack.enter_context(job.held())
            chunks = (segment.chunk for segment in job.segments(narration))
        sinks = []
        if outputs.file:
            scratch = job.folder if job else None
            sinks.append(audio_file(outputs.file, rate, outputs.sample_rate, scratch))
        if outputs.pipe:
            sinks.append(
                audio_writer(sys.stdout.buffer, ".wav", rate, outputs.sample_rate, pipe=True)
            )
        if outputs.player:
            sinks.append(outputs.player.playing(rate))
        writes, shown = [stack.enter_context(sink) for sink in sinks], 0.0
        codes, written, failure = [joined([], narrator.manifest).codes], False, None
        try:
            for chunk in chunks:
                for write in writes:
                    write(chunk.audio)
                written = True
                codes += [chunk.codes] if outputs.codes else []
                if narration.share_done > shown:
                    advance(narration.share_done - shown)
                    shown = narration.share_done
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
    if job and job.resumed:
        say(f"Resumed {outputs.file} after {job.resumed} finished segments.")
    return narration.finish_reason
