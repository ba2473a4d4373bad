"""A loaded bundle, and the checks that turn a caller's options into a request for it."""

import numbers
from collections.abc import Iterable
from pathlib import Path
from typing import Any, Self

from talkport.engines.bundle import open_bundle
from talkport.engines.errors import InputError, check_count, warn
from talkport.engines.targets import open_engine
from talkport.runtime.audio.clips import Clip
from talkport.runtime.cloning import Cloner
from talkport.runtime.conversation import Reply
from talkport.runtime.narration import Narration, Settings
from talkport.runtime.prompt import Prompter
from talkport.runtime.sampling import Sampling, check_sampling
from talkport.runtime.scheduler import MAX_QUEUE, Scheduler
from talkport.runtime.self_check import run_self_check
from talkport.runtime.voice import Reference, Voice

TEXT_TIMEOUT = 30.0


class Narrator:
    def __init__(
        self, folder: Path, threads: int | None, device: int | None, max_queue: int = MAX_QUEUE
    ) -> None:
        check_count("max_queue", max_queue, 0)
        self.bundle = bundle = open_bundle(folder)
        self.manifest, self._prompter = bundle.manifest, Prompter(bundle)
        self.engine = open_engine(bundle, threads, device)
        try:
            run_self_check(bundle, self.engine)
        except BaseException:
            self.engine.close()
            raise
        self.scheduler = Scheduler(self.engine, bundle.manifest, max_queue)
        self._cloner = Cloner(bundle, self.scheduler, threads)

    def narrate(
        self,
        text: str | Iterable[str],
        *,
        voice: object = None,
        ref_audio: Clip | None = None,
        ref_text: str | None = None,
        layout: str | None = None,
        sampling: Sampling | None = None,
        max_frames: int | None = None,
        raw: bool = False,
        text_timeout: float = TEXT_TIMEOUT,
        **style: str | None,
    ) -> Narration:
        """The options are those of `Synthesizer.stream`."""
        settings = self._settings(sampling, max_frames, raw, text_timeout)
        if (
            layout is None
            and not isinstance(text, str)
            and "streamed" in self.manifest.voices.layouts
        ):
            layout = "streamed"
        reference = self._reference(voice, ref_audio, ref_text, raw)
        script = self._prompter.script(layout=layout, reference=reference, raw=raw, **style)
        return Narration(self._prompter, self.scheduler, text, script, settings)

    def reply(
        self,
        conversation: Any,
        reply: Iterable[Any],
        hidden_states: Any,
        speaker: str | None,
        sampling: Sampling | None,
        max_frames: int | None,
        text_timeout: float,
    ) -> Reply:
        settings = self._settings(sampling, max_frames, True, text_timeout)
        heard = conversation, hidden_states, self._prompter.choose_speaker(speaker)
        return Reply(self.bundle, self._prompter, self.scheduler, heard, reply, settings)

    def clone(self, clip: Clip, text: str | None, raw: bool) -> Voice:
        reference = self._cloner.clone(clip, self._prompter.tidy(text, "transcript", raw), raw=raw)
        return Voice(reference, self.manifest.source.name, self.manifest.fingerprint)

    def close(self) -> None:
        self.scheduler.close()
        self._cloner.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _reference(
        self, voice: object, clip: Clip | None, text: str | None, raw: bool
    ) -> Reference | None:
        if voice is not None and clip is not None:
            raise InputError("Give either a voice or a reference clip, not both.")
        if text is not None and clip is None:
            raise InputError(
                "There is a ref_text, but no ref_audio for it to be the transcript of."
            )
        if clip is not None:
            voice = self.clone(clip, text, raw)
        if voice is not None:
            return self._cloner.open(voice)
        if (cloning := self.manifest.cloning) and cloning.has_speaker_vector:
            warn("This model is made for cloning. With no voice or clip, its voice is arbitrary.")
        return None

    def _settings(
        self, sampling: Sampling | None, max_frames: int | None, raw: bool, text_timeout: float
    ) -> Settings:
        check_count("max_frames", max_frames, 1)
        if not isinstance(sampling, Sampling | None):
            raise InputError(f"sampling is {sampling!r}, but it must be a talkport.Sampling.")
        if not (isinstance(text_timeout, numbers.Real) and text_timeout > 0):
            raise InputError(f"text_timeout is {text_timeout!r}, but it must be above 0 seconds.")
        check_sampling(sampling := sampling or Sampling(), self.manifest)
        return Settings(sampling, max_frames, raw, text_timeout)
