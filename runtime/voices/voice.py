"""A cloned voice, and the file that holds one. docs/formats.md gives the format."""

import hashlib
import os
from dataclasses import dataclass, field
from pathlib import Path

import msgspec
import numpy as np
import safetensors
import safetensors.numpy

from talkport.engines.manifest import Manifest
from talkport.errors import InputError
from talkport.files import atomic_file
from talkport.types import Array

FORMAT, FORMAT_VERSION = "talkport-voice", 1
CANNOT_CLONE = "This model cannot clone a voice. Qwen3-TTS Base, Fish and Higgs models can."
_STATE = "state."


@dataclass(frozen=True, eq=False)
class Reference:
    """Speech for the model to go on from."""

    text: str  # what it says. Without this, only `speaker` is used.
    codes: Array  # int32 [frames, codebooks]
    speaker: Array | None = None  # float32 [talker width]
    codec_state: dict[str, Array] = field(default_factory=dict)  # after `codes`, if it goes on too
    language: str | None = None  # the code of the one that it was invented for


class _Header(msgspec.Struct):
    """A voice file's metadata."""

    format_version: int
    model: str = ""
    fingerprint: str = ""
    text: str = ""
    sha256: str = ""


class Voice:
    """Made by `Synthesizer.clone`, for the same weights at any precision and on any target."""

    def __init__(self, reference: Reference, model: str, fingerprint: str) -> None:
        self._reference, self._model, self._fingerprint = reference, model, fingerprint

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a voice file, whose path `speak` takes in place of the voice."""
        reference = self._reference
        tensors = {f"{_STATE}{name}": array for name, array in reference.codec_state.items()}
        tensors["codes"] = reference.codes
        if reference.speaker is not None:
            tensors["speaker"] = reference.speaker
        header = {"format": FORMAT, "format_version": str(FORMAT_VERSION), "model": self._model}
        header |= {"fingerprint": self._fingerprint, "text": reference.text}
        header["sha256"] = digest(reference)
        with atomic_file(Path(path)) as file:
            file.write(safetensors.numpy.save(tensors, header))


def unpack_voice(voice: object, model: str, fingerprint: str) -> Reference:
    """Of a `Voice` or a voice file, which must have been made for this model."""
    name = "The voice"
    if isinstance(voice, str | os.PathLike):
        name, voice = os.fspath(voice), _read(Path(voice))
    if not isinstance(voice, Voice):
        raise InputError(f"The voice is a {type(voice).__name__}, but must be a Voice or a path.")
    if voice._fingerprint != fingerprint:
        raise InputError(
            f"{name} was made for {voice._model}, whose weights are not those of this bundle's "
            f"{model}. Make it again from its clip with `talkport voice`."
        )
    return voice._reference


def load_voice(path: Path, manifest: Manifest) -> Voice:
    model = manifest.source.name, manifest.fingerprint
    return Voice(unpack_voice(path, *model), *model)


def digest(reference: Reference) -> str:
    state = reference.codec_state
    arrays = reference.codes, reference.speaker, *(state[name] for name in sorted(state))
    parts = [array.tobytes() for array in arrays if array is not None]
    return hashlib.sha256(b"".join([reference.text.encode(), *parts])).hexdigest()


def _read(path: Path) -> Voice:
    if not path.is_file():
        raise InputError(f"There is no voice file {path}. `talkport voice` makes one from a clip.")
    damaged = InputError(
        f"{path} is damaged, or is not a voice file. `talkport voice` makes one from a clip."
    )
    try:
        with safetensors.safe_open(path, "np") as file:
            if (fields := file.metadata() or {}).get("format") != FORMAT:
                raise damaged
            header = msgspec.convert(fields, _Header, strict=False)
            if header.format_version > FORMAT_VERSION:
                raise InputError(
                    f"{path} has format version {header.format_version}, but this talkport reads "
                    f"up to {FORMAT_VERSION}. Upgrade talkport."
                )
            tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
    except (safetensors.SafetensorError, msgspec.ValidationError, TypeError) as error:
        raise damaged from error
    state = {name.removeprefix(_STATE): t for name, t in tensors.items() if name.startswith(_STATE)}
    codes = tensors.get("codes", np.empty(0))
    reference = Reference(header.text, codes, tensors.get("speaker"), state)
    if digest(reference) != header.sha256:
        raise damaged
    return Voice(reference, header.model, header.fingerprint)
