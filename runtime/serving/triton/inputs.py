"""From a request's tensors to its text and options."""

import json
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from talkport.engines.manifest import Cloning
from talkport.errors import InputError
from talkport.runtime.audio.clips import REMOTE_CLIP_VALUES, Clip, decode_clip
from talkport.runtime.data_urls import is_data_url, read_data_url
from talkport.runtime.options import SpeechOptions
from talkport.runtime.serving.triton.config import INPUTS, LONGEST_TEXT_TIMEOUT
from talkport.runtime.serving.triton.voices import NamedVoices
from talkport.runtime.voices.voice import CANNOT_CLONE

_NOT_OPTIONS = "text", "flush", "cancel"
_SEQUENCE_FIELDS = "sequence_id", "sequence_start", "sequence_end"


@dataclass(frozen=True)
class Request:
    """What outlives Triton's own request. One without a `sequence_id` both starts and ends."""

    inputs: Mapping[str, Any]  # each tensor's one value, whose type Triton has checked
    parameters: Collection[str] = ()
    sequence_id: int | str = 0
    starts: bool = True
    ends: bool = True

    @property
    def options(self) -> dict[str, Any]:
        return {name: value for name, value in self.inputs.items() if name not in _NOT_OPTIONS}

    def check_names(self) -> None:
        """Refuses what would otherwise be ignored."""
        for name in self.inputs.keys() - INPUTS:  # of an edited config.pbtxt
            raise InputError(f"There is no input {name}. Choose from: {', '.join(INPUTS)}.")
        for name in self.parameters:
            if name in INPUTS:
                raise InputError(f"{name} came as a parameter, but it must be an input.")
            if name in _SEQUENCE_FIELDS:
                raise InputError(f"Triton ignores {name} on this route. Send live text by gRPC.")


def read_text(request: Request) -> str:
    if "text" not in request.inputs:
        raise InputError("The request has no input named text. Only live text may leave it out.")
    return _string("text", request.inputs["text"])


def read_options(request: Request, voices: NamedVoices, cloning: Cloning | None) -> SpeechOptions:
    request.check_names()
    given = request.options
    clip = given.pop("ref_audio", None)
    values = {name: _value(name, value) for name, value in given.items()}
    if "voice" in values:  # as a string, the library would take it for a path
        choice = voices.choose(values.pop("voice"))
        if "speaker" in choice and "speaker" in values:
            raise InputError("Both voice and speaker name a speaker. Leave one out.")
        values |= choice
    if "pronounce" in values:
        values["pronounce"] = _json_object(values["pronounce"])
    options = SpeechOptions.from_flat(values)
    if options.text_timeout > LONGEST_TEXT_TIMEOUT:
        raise InputError(
            f"text_timeout is {options.text_timeout:g}, but this server waits at most "
            f"{LONGEST_TEXT_TIMEOUT} seconds."
        )
    return options if clip is None else replace(options, ref_audio=_clip(clip, cloning))


def _clip(data: bytes, cloning: Cloning | None) -> Clip:
    if not cloning:
        raise InputError(CANNOT_CLONE)
    if is_data_url(url := data.decode("latin-1")):  # JSON cannot hold a file's bytes
        data = read_data_url(url, "ref_audio")
    longest = cloning.max_samples / cloning.sample_rate
    return decode_clip(data, "ref_audio", longest, REMOTE_CLIP_VALUES)


def _json_object(text: str) -> object:
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        raise InputError('pronounce must be JSON, such as {"Nguyen": "win"}.') from None


def _value(name: str, value: Any) -> Any:
    if isinstance(value, np.floating):
        return float(str(value))  # the 0.01 that was meant, and not 0.009999999776
    return _string(name, value) if isinstance(value, bytes) else value.item()


def _string(name: str, value: bytes) -> str:
    try:
        return value.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise InputError(
            f"{name} is not valid UTF-8 (see byte {error.start}). Encode it as UTF-8."
        ) from error
