"""What clients may send. Anything else is refused, so that nothing is silently ignored."""

import dataclasses
import json
from collections.abc import Callable
from typing import Annotated, Any, Literal, TypeVar

from pydantic import BaseModel, ConfigDict, Field, ValidationError, field_validator
from starlette.datastructures import UploadFile

from talkport.engines.manifest import Layout
from talkport.runtime.sampling import Sampling
from talkport.runtime.serving.http.errors import ApiError
from talkport.runtime.settings import TEXT_TIMEOUT

Format = Literal["mp3", "opus", "flac", "wav", "pcm"]
_LONGEST_ECHO = 60  # characters of a bad value


class _Fields(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, arbitrary_types_allowed=True)


class SpeechFields(_Fields):
    """The ranges of those that go to the library are checked there."""

    model: str | None = None
    voice: str | None = None
    instructions: str | None = None
    response_format: Format = "mp3"
    speed: float = 1
    language: str | None = None
    layout: Layout | None = None
    sample_rate: int | None = None
    max_frames: int | None = None
    seed: int | None = None
    temperature: float | None = None
    top_k: int | None = None
    top_p: float | None = None
    repetition_penalty: float | None = None
    predictor_temperature: float | None = None
    predictor_top_k: int | None = None
    predictor_top_p: float | None = None
    greedy: bool = False

    @field_validator("voice", mode="before")
    @classmethod
    def _voice_id(cls, voice: object) -> object:
        return voice["id"] if isinstance(voice, dict) and list(voice) == ["id"] else voice

    @field_validator("*", mode="before")
    @classmethod
    def _whole_number(cls, value: object) -> object:
        """JSON has one kind of number, so 50.0 is a fair way to write 50."""
        return int(value) if isinstance(value, float) and value.is_integer() else value

    @field_validator("speed")
    @classmethod
    def _usual_speed(cls, speed: float) -> float:
        if speed != 1:
            raise ValueError("these models speak only at speed 1")
        return speed

    def narrate_options(self) -> dict[str, Any]:
        """But for the voice."""
        sampling = {field.name: getattr(self, field.name) for field in dataclasses.fields(Sampling)}
        return {
            "instruct": self.instructions,
            "language": self.language,
            "layout": self.layout,
            "max_frames": self.max_frames,
            "sampling": Sampling(**sampling),
        }


class SpeechRequest(SpeechFields):
    input: str
    stream_format: Literal["audio", "sse"] | None = None
    stream: bool | None = None


class LiveStart(SpeechFields):
    type: Literal["speech.start"]
    response_format: Format = "pcm"
    text_timeout: Annotated[float, Field(gt=0, le=300)] = TEXT_TIMEOUT

    def narrate_options(self) -> dict[str, Any]:
        return super().narrate_options() | {"text_timeout": self.text_timeout}


class LiveText(_Fields):
    type: Literal["speech.text.delta", "speech.text.done"]
    text: str = ""


class VoiceForm(_Fields):
    type: Literal["audio_sample"] = "audio_sample"
    name: str
    audio_sample: UploadFile
    consent: Annotated[str, Field(max_length=1000)] = ""
    ref_text: str | None = None


Fields = TypeVar("Fields", bound=_Fields)


def parse_json(kind: type[Fields], body: bytes | str) -> Fields:
    try:
        given = json.loads(body)
    except (ValueError, RecursionError) as error:
        raise ApiError(400, "invalid_json", f"That is not valid JSON: {error}.") from error
    if not isinstance(given, dict):
        raise ApiError(400, "invalid_json", "Send a JSON object.")
    return parse(kind, given)


def parse(kind: type[Fields], given: dict[str, Any]) -> Fields:
    """A null counts as left out."""
    try:
        return kind.model_validate({k: v for k, v in given.items() if v is not None})
    except ValidationError as error:
        problem = error.errors()[0]
    name = _shown(str, problem["loc"][0] if problem["loc"] else "A name")
    if problem["type"] == "missing":
        raise ApiError(400, "missing_parameter", f"The field {name} is needed.", name)
    if problem["type"] == "extra_forbidden":
        message = f"There is no field {name!r}. These are taken: {', '.join(kind.model_fields)}."
        raise ApiError(400, "unknown_parameter", message, name)
    wanted = problem["msg"].removeprefix("Value error, ").replace("Input should", "it must")
    wanted = wanted.replace("an instance of UploadFile", "an uploaded file")
    message = f"{name} is {_shown(repr, problem['input'])}, but {wanted}."
    raise ApiError(400, "invalid_value", message, name)


def _shown(spell: Callable[[object], str], value: object) -> str:
    return spell(value)[:_LONGEST_ECHO].encode(errors="replace").decode()
