"""A loaded bundle, and the checks that turn a caller's options into a request for it."""

from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from typing import Any, Self

from talkport.engines.bundle import open_bundle
from talkport.engines.errors import InputError, check_count, warn
from talkport.engines.targets import open_engine
from talkport.runtime.audio.clips import Clip
from talkport.runtime.bridge import Bridge
from talkport.runtime.cloning import Cloner
from talkport.runtime.conversation import Reply
from talkport.runtime.narration import Narration
from talkport.runtime.prompt import Prompter
from talkport.runtime.sampling import Sampling
from talkport.runtime.scheduler import MAX_QUEUE, Scheduler
from talkport.runtime.self_check import run_self_check
from talkport.runtime.settings import TEXT_TIMEOUT, checked_settings
from talkport.runtime.voice import Reference, Voice


class Narrator:
    def __init__(
        self, folder: Path, threads: int | None, device: int | None, max_queue: int = MAX_QUEUE
    ) -> None:
        check_count("max_queue", max_queue, 0)
        bundle = open_bundle(folder)
        self.manifest = bundle.manifest
        with ExitStack() as on_failure, ThreadPoolExecutor(1) as pool:
            prompter = pool.submit(Prompter, bundle)  # an unpacked tokenizer takes a second
            try:
                self.engine = open_engine(bundle, threads, device)
                on_failure.callback(self.engine.close)
            finally:  # its error goes first: an unknown family explains a graph that will not load
                self._prompter = prompter.result()
            run_self_check(bundle, self.engine)
            on_failure.pop_all()
        self.scheduler = Scheduler(self.engine, bundle.manifest, max_queue)
        self._cloner = Cloner(bundle, self.scheduler, threads)
        bridge = bundle.manifest.text.bridge
        self._bridge = Bridge(bundle.folder / bridge) if bridge else None

    def narrate(
        self,
        text: str | Iterable[str],
        *,
        speaker: str | None = None,
        language: str | None = None,
        instruct: str | None = None,
        voice: object = None,
        ref_audio: Clip | None = None,
        ref_text: str | None = None,
        layout: str | None = None,
        sampling: Sampling | None = None,
        max_frames: int | None = None,
        raw: bool = False,
        text_timeout: float = TEXT_TIMEOUT,
    ) -> Narration:
        """The options are those of `Synthesizer.stream`."""
        settings = checked_settings(self.manifest, sampling, max_frames, text_timeout, raw)
        live = not isinstance(text, str)
        if live and layout is None and "streamed" in self.manifest.voices.layouts:
            layout = "streamed"
        script = self._prompter.script(
            speaker=speaker,
            language=language,
            instruct=instruct,
            layout=layout,
            reference=self._reference(voice, ref_audio, ref_text, raw),
            raw=raw,
        )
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
        settings = checked_settings(self.manifest, sampling, max_frames, text_timeout, raw=True)
        heard = conversation, hidden_states, self._prompter.choose_speaker(speaker)
        return Reply(self._prompter, self.scheduler, self._bridge, heard, reply, settings)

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
