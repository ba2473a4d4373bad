"""The store of finished segments, for projects, books, jobs and batches alike.

A take is found by all that decides it, so a store changes no speech. docs/formats.md gives the
folder's format.
"""

import contextlib
import hashlib
import json
import os
import queue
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
from talkport.runtime.text.checks import check_text
from talkport.runtime.text.languages import language_code
from talkport.runtime.text.segments import TextSegment
from talkport.runtime.voices import voice as voices
from talkport.runtime.voices.auto_reference import AutoReference

FORMAT_VERSION = 2  # whose texts are cut into other segments than those of 1
_RECORD, _JOB_RECORD, _INVENTED = "project.json", "job.json", "invented.voice"


class Take(NamedTuple):
    """A segment, or a chunk of one, as the model made it."""

    chunk: Chunk
    reason: FinishReason | None  # why the segment ended, if it ends here
    as_heard: bool = False  # its speed and its silence have been changed already


class _Record(msgspec.Struct):
    format_version: int
    seed: int = 0
    retakes: dict[str, int] = {}  # how many each segment has had
    unfinished: list[str] = []  # those whose last retake was in a block that has not ended well


class Project:
    """A folder that keeps finished segments, so that no run speaks one of them again.

    Use it in a `with` block, which waits for any other run in the folder. Threads may share it.
    """

    def __init__(self, folder: str | os.PathLike[str]) -> None:
        self.folder = folder = Path(folder)
        self.spoken = self.reused = 0  # segments, so far
        self._record: _Record | None = None
        self._retaken: set[str] = set()  # in this block
        self._held, self._changing = contextlib.ExitStack(), threading.Lock()
        # By voice folder: the readers of the streams that would invent its voice, in their turns.
        self._inventors: dict[Path, list[queue.SimpleQueue[None]]] = {}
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

    def __exit__(self, failure: object, *details: object) -> None:
        record, self._record, self._retaken = self._record, None, set()
        with self._held:
            if record and record.unfinished and not failure:
                self._write(msgspec.structs.replace(record, unfinished=[]))

    @property
    def seed(self) -> int:
        """For speech that is given none."""
        return self._opened().seed % 2**64

    @property
    def format_version(self) -> int:
        """A project keeps its version's cuts, as its takes are found by their segments' texts."""
        return self._opened().format_version

    def retake(self, segment: str) -> None:
        """Give the added segment with this text a new seed, in streams that are not read yet.

        After a block that failed, the same call goes on with that block's seed.
        """
        text, record = check_text(segment, "segment").lstrip(), self._opened()
        with self._changing:
            if text in self._retaken or text not in record.unfinished:
                record.retakes[text] = record.retakes.get(text, 0) + 1
                record.unfinished = list({*record.unfinished, text})
                self._write(record)
            self._retaken.add(text)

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


class VoiceFolder:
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
        reader: queue.SimpleQueue[None],
    ) -> None:
        self._project, self._reference, manifest = project, reference, reference.manifest
        self._model = manifest.source.name, manifest.fingerprint
        language = language_code(options.language or "")
        cutting = options.plain, options.by_sentence, manifest.identity, language
        controls = options.pronounce, options.pauses, options.normalize
        self._text = _digest(text, cutting, *controls if any(controls) else ())
        given = options.for_digest()
        voice = _digest(manifest.fingerprint, seed, _resolved(reference, options, given))
        weights = manifest.weights_sha256, manifest.prompt, manifest.tags or {}
        self._folder = (
            project.folder / f"{voice}-{_digest(weights if weights[0] else manifest.identity)}"
        )
        if not manifest.weights_sha256:  # so it may have made a folder that names no weights
            of_text = "speed", "plain", "pronounce", "pauses", "normalize"
            given = {n: value for n, value in given.items() if n not in of_text}
            usual = {
                n: v for n, v in given.items() if (n, v) != ("layout", manifest.voices.layouts[0])
            }
            for spelling in given, usual:
                with contextlib.suppress(OSError):  # there is none, or it has its own
                    (project.folder / _digest(manifest.fingerprint, spelling)).rename(self._folder)
        self._whole, self._reader = text is not None, reader
        self._turns = project._inventors.setdefault(self._folder, [])
        self._invented: voices.Reference | None = None  # as it was last kept
        self.retakes: dict[str, int] = {}

    def start(self) -> bool | None:
        """None while another stream is inventing the voice. The reader is woken after that."""
        self.retakes = dict(self._project._opened().retakes)
        if self._reference.is_wanted and not self._whole:
            if self._reader not in self._turns:
                self._turns.append(self._reader)
            if self._turns[:1] != [self._reader]:
                return None
            if (path := self._folder / _INVENTED).exists():
                self._invented = voices.unpack_voice(path, *self._model)
                self._reference.recall(self._invented)
                self.end_turn()
        return True

    def end_turn(self) -> None:
        """It takes no lock, so any thread or a signal handler may call it."""
        with contextlib.suppress(ValueError, IndexError):
            self._turns.remove(self._reader)
            self._turns[0].put(None)

    def has(self, segment: TextSegment, number: int) -> bool:
        return any(path.exists() for path in self._paths(segment, number))

    def find(self, segment: TextSegment, number: int) -> Take | None:
        for place, path in enumerate(self._paths(segment, number)):
            if take := _load(path, segment.text):
                self._project.reused += 1
                return take._replace(as_heard=place > 0)
        return None

    def keep(self, segment: TextSegment, number: int, take: Take) -> None:
        path, chunk = self._paths(segment, number)[0], take.chunk
        self._project._opened()  # or another run may have the folder by now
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
            name = _digest(segment.text, self.retakes.get(segment.text, 0))
            return [self._folder / f"{name}.npz"]
        return [self._folder / f"{number}-{self._text}.npz", self._project.folder / f"{number}.npz"]


def text_seed(seed: int, text: str, store: VoiceFolder | None) -> int:
    return int(_digest(seed, text, store.retakes.get(text, 0) if store else 0)[:16], 16)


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
        *["fresh_voice"] * options.fresh_voice,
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


def _digest(*values: object) -> str:
    """Stored takes are found by it, so it must stay the same from release to release."""
    return hashlib.sha256(json.dumps(values, sort_keys=True, default=str).encode()).hexdigest()[:24]
