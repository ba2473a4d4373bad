"""The store of finished segments, for projects, books, jobs and batches alike.

A take is found by all that decides it, so a store changes no speech. docs/formats.md gives the
folder's format.
"""

import collections
import contextlib
import hashlib
import json
import os
import threading
import zipfile
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple, Self

import msgspec
import numpy as np

from talkport.errors import InputError
from talkport.files import atomic_file, locked
from talkport.runtime.generation.sampling import choose_seed, plan_sampling
from talkport.runtime.options import Sampling, StreamOptions
from talkport.runtime.results import Chunk, FinishReason
from talkport.runtime.text.languages import language_code
from talkport.runtime.text.segments import TextSegment
from talkport.runtime.voices import voice as voices
from talkport.runtime.voices.auto_reference import AutoReference

FORMAT_VERSION = 1
_RECORD, _JOB_RECORD, _INVENTED = "project.json", "job.json", "invented.voice"
_UNKNOWN_WEIGHTS = "bundle"  # marks a digest of a bundle's files, if it has none of its weights


class Take(NamedTuple):
    """A segment, or a chunk of one, as the model made it."""

    chunk: Chunk
    reason: FinishReason | None  # why the segment ended, if it ends here
    as_heard: bool = False  # its speed and its silence have been changed already


class _Record(msgspec.Struct):
    format_version: int
    seed: int = 0
    retakes: dict[str, int] = {}  # how many each segment has had


class Project:
    """A folder that keeps finished segments, so that no run speaks one of them again.

    Use it in a `with` block, which waits for any other run in the folder. Threads may share it.
    """

    def __init__(self, folder: str | os.PathLike[str]) -> None:
        self.folder = folder = Path(folder)
        self.spoken = self.reused = 0  # segments, so far
        self._record: _Record | None = None
        self._held, self._changing = contextlib.ExitStack(), threading.Lock()
        # By voice folder. Whoever holds one may invent that voice.
        self._inventing: dict[Path, threading.Lock] = collections.defaultdict(threading.Lock)
        is_new = not folder.exists() or (folder.is_dir() and not any(folder.glob("[!.]*")))
        if not (self._read() or is_new):
            raise InputError(f"{folder} exists and is not a project. Name a new or empty folder.")

    def __enter__(self) -> Self:
        self.folder.mkdir(parents=True, exist_ok=True)
        with contextlib.ExitStack() as held:
            held.enter_context(locked(self.folder / ".lock"))
            self._record = self._read() or self._write(_Record(FORMAT_VERSION, choose_seed()))
            for partial in self.folder.glob("**/.talkport-*.partial"):
                partial.unlink()
            self._held = held.pop_all()
        return self

    def __exit__(self, *exception: object) -> None:
        self._record = None
        self._held.close()

    @property
    def seed(self) -> int:
        """For speech that is given none."""
        return self._opened().seed % 2**64

    def retake(self, segment: str) -> None:
        """Give the added segment that has this text a new seed, from now on."""
        with self._changing:
            self._opened().retakes[segment] = self._retakes(segment) + 1
            self._write(self._opened())

    def _retakes(self, segment: str) -> int:
        return self._opened().retakes.get(segment, 0)

    def _opened(self) -> _Record:
        if self._record is None:
            raise InputError("Use the project inside `with talkport.Project(folder) as project:`.")
        return self._record

    def _read(self) -> _Record | None:
        for path in filter(Path.is_file, [self.folder / _RECORD, self.folder / _JOB_RECORD]):
            try:
                version = msgspec.json.decode(data := path.read_bytes())["format_version"]
                if version <= FORMAT_VERSION:
                    return msgspec.json.decode(data, type=_Record)
            except (msgspec.DecodeError, LookupError, TypeError, UnicodeError) as error:
                raise InputError(f"{path} is damaged. Restore it, or delete its folder.") from error
            raise InputError(
                f"{self.folder} has format version {version}, but this talkport reads up to "
                f"{FORMAT_VERSION}. Upgrade talkport."
            )
        return None

    def _write(self, record: _Record) -> _Record:
        with atomic_file(self.folder / _RECORD) as file:
            file.write(msgspec.json.encode(record))
        return record


class VoiceFolder(contextlib.ExitStack):
    """A project's takes by one model's weights, with one voice and sampling, for one stream.

    An added segment is found by its text. A whole text's are found by their places in it.
    """

    def __init__(
        self,
        project: Project,
        reference: AutoReference,
        options: StreamOptions,
        seed: int,
        text: str | None,
    ) -> None:
        super().__init__()
        self._project, self._reference, manifest = project, reference, reference.manifest
        self._model = manifest.source.name, manifest.fingerprint
        language = language_code(options.language or "")
        cutting = options.plain, options.by_sentence, manifest.identity, language
        self._text = _digest(text, cutting)
        given = options.for_digest()
        voice = _digest(manifest.fingerprint, seed, _resolved(reference, options, given))
        weights = _digest(manifest.weights_sha256, manifest.prompt, manifest.tags or {})
        if not manifest.weights_sha256:
            weights = _UNKNOWN_WEIGHTS + _digest(manifest.identity)
        self._folder = project.folder / f"{voice}-{weights}"
        # These do not say which weights made them: all that share a fingerprint may have.
        given = {name: value for name, value in given.items() if name not in ("speed", "plain")}
        usual = {n: v for n, v in given.items() if (n, v) != ("layout", manifest.voices.layouts[0])}
        self._unproven = [project.folder / _digest(manifest.fingerprint, g) for g in (given, usual)]
        if manifest.weights_sha256:
            self._unproven += project.folder.glob(f"{voice}-{_UNKNOWN_WEIGHTS}*")
        else:  # it is as old as they are
            for folder in self._unproven:
                self._adopt(folder)
        self._invented: voices.Reference | None = None  # as it was last kept

    def has(self, segment: TextSegment, number: int) -> bool:
        return any(path.exists() for path in self._paths(segment, number))

    def find(self, segment: TextSegment, number: int) -> Take | None:
        if segment.ready and not number and self._reference.is_wanted:
            self.enter_context(self._project._inventing[self._folder])
            self._recall_voice()
        for place, path in enumerate(self._paths(segment, number)):
            if take := _load(path, segment.text):
                self._project.reused += 1
                return take._replace(as_heard=place > 0)
        return None

    def keep(self, segment: TextSegment, number: int, take: Take) -> None:
        path, chunk = self._paths(segment, number)[0], take.chunk
        for folder in self._unproven:  # the same take again shows that these weights made it
            if (earlier := _load(folder / path.name, segment.text)) and _same(earlier.chunk, chunk):
                self._adopt(folder)
                self._recall_voice()
                self._project.reused += 1
                return
        self._folder.mkdir(exist_ok=True)
        voice = self._reference.invented
        if segment.ready and voice and voice is not self._invented:  # first, in case of a kill
            voices.Voice(voice, *self._model).save(self._folder / _INVENTED)
            self._invented = voice
        with atomic_file(path) as file:
            arrays = {"audio": chunk.audio, "sample_rate": chunk.sample_rate, "codes": chunk.codes}
            np.savez(file, text=segment.text, reason=str(take.reason), **arrays)  # type: ignore[arg-type]
        self._project.spoken += 1

    def _paths(self, segment: TextSegment, number: int) -> list[Path]:
        """Where it is kept, and then where a job folder has it, as it is heard."""
        if segment.ready:
            name = _digest(segment.text, self._project._retakes(segment.text))
            return [self._folder / f"{name}.npz"]
        return [self._folder / f"{number}-{self._text}.npz", self._project.folder / f"{number}.npz"]

    def _recall_voice(self) -> None:
        if (path := self._folder / _INVENTED).exists():
            self._invented = voices.unpack_voice(path, *self._model)
            self._reference.recall(self._invented)
            self.close()  # others may now speak in it too

    def _adopt(self, folder: Path) -> None:
        with self._project._changing:
            if folder.is_dir():
                self._folder.mkdir(exist_ok=True)
                for path in sorted(folder.iterdir(), key=lambda path: path.name != _INVENTED):
                    path.replace(self._folder / path.name)
                folder.rmdir()


def text_seed(seed: int, text: str, project: Project | None) -> int:
    return int(_digest(seed, text, project._retakes(text) if project else 0)[:16], 16)


def _resolved(reference: AutoReference, options: StreamOptions, given: dict[str, object]) -> object:
    """What the model is given, however the options spelled it."""
    inputs, sampling = reference.inputs(""), options.sampling or Sampling()
    plan, voice = plan_sampling(sampling, reference.manifest, 0), inputs.reference
    # A clip counts by its bytes, as each processor encodes it a little differently.
    sound = given.get("ref_audio") or (voice and voices.digest(replace(voice, codec_state={})))
    return [
        [inputs.speaker, inputs.language, inputs.instruct, inputs.layout],
        [sound, voice and voice.text, options.raw, options.max_frames, sampling.greedy],
        [plan.talker_filters.tolist(), plan.predictor_filters.tolist(), float(plan.penalty)],
    ]


def _load(path: Path, text: str) -> Take | None:
    """None if it is missing or damaged."""
    try:
        with np.load(path) as stored:
            rate = int(stored["sample_rate"])
            chunk = Chunk(audio=stored["audio"], sample_rate=rate, codes=stored["codes"])
            return Take(chunk, stored["reason"].item()) if stored["text"].item() == text else None
    except (OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile):
        return None


def _same(a: Chunk, b: Chunk) -> bool:
    return np.array_equal(a.codes, b.codes) and np.allclose(a.audio, b.audio, rtol=0, atol=1e-4)


def _digest(*values: object) -> str:
    """Stored takes are found by it, so it must stay the same from release to release."""
    return hashlib.sha256(json.dumps(values, sort_keys=True, default=str).encode()).hexdigest()[:24]
