"""What clients may send. Another field is refused, or if it is harmless, named back to them."""

import json
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self, TypeVar

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    ValidationError,
    WithJsonSchema,
    create_model,
    field_validator,
    model_validator,
)
from starlette.datastructures import UploadFile

from talkport.runtime.options import REMOTE_OPTIONS, TEXT_TIMEOUT
from talkport.runtime.serving.http import dialects
from talkport.runtime.serving.http.errors import ApiError

Format = Literal["mp3", "opus", "aac", "flac", "wav", "pcm", "mulaw", "alaw"]
MEDIA_TYPES: dict[Format, str] = {
    "mp3": "audio/mpeg",
    "opus": "audio/ogg",
    "flac": "audio/flac",
    "wav": "audio/wav",
    "pcm": "audio/pcm",
    "aac": "audio/aac",
    "mulaw": "audio/basic",
    "alaw": "audio/x-alaw-basic",
}
_LONGEST_ECHO = 60  # characters of a bad value


class Fields(BaseModel):
    model_config = ConfigDict(extra="allow", strict=True, arbitrary_types_allowed=True)

    @model_validator(mode="before")
    @classmethod
    def _null_is_left_out(cls, given: object) -> dict[str, Any]:
        if not isinstance(given, dict):
            raise ValueError("it must be an object")
        return {name: value for name, value in cls._renamed(given).items() if value is not None}

    @classmethod
    def _renamed(cls, given: dict[str, Any]) -> dict[str, Any]:
        return given

    @field_validator("*", mode="before")
    @classmethod
    def _whole_number(cls, value: object) -> object:
        """JSON has one kind of number, so 50.0 is a fair way to write 50."""
        return int(value) if isinstance(value, float) and value.is_integer() else value

    @property
    def unknown(self) -> list[str]:
        return list(self.model_extra or ())


# The library's options go by their own names, and it checks their ranges. OpenAI's `voice` and
# `instructions` stand for the first two of those that are left out.
_OPTIONS: dict[str, Any] = {
    name: (option.kind | None, option.default)
    for name, option in REMOTE_OPTIONS.items()
    if name not in ("speaker", "instruct", "raw", "text_timeout")
}
if TYPE_CHECKING:

    class _OptionFields(Fields):
        speed: float = 1
        pronounce: dict[str, str] | None = None
        pauses: bool = False

else:
    _OptionFields = create_model("_OptionFields", __base__=Fields, **_OPTIONS)


class SpeechFields(_OptionFields):
    """What HTTP and the WebSocket both take."""

    model: str | None = None
    voice: str | None = None
    instructions: str | None = None
    response_format: Format = "mp3"
    sample_rate: int | None = None
    ref_audio: str | None = None
    ref_text: str | None = None
    task_type: Literal["Base", "CustomVoice", "VoiceDesign"] | None = None  # as vLLM-Omni takes it

    @classmethod
    def _renamed(cls, given: dict[str, Any]) -> dict[str, Any]:
        return dialects.speech_fields(given)

    @model_validator(mode="after")
    def _nothing_refused(self) -> Self:
        obeyed = [value for name, value in vars(self).items() if name in ("voice", "input")]
        dialects.refuse_for_speech(self.model_extra or {}, obeyed)
        return self

    def options(self) -> dict[str, Any]:
        """Those of the library, but for the voice."""
        declared = REMOTE_OPTIONS.keys() & type(self).model_fields
        return self.model_dump(include=declared) | {"instruct": self.instructions}


class SpeechRequest(SpeechFields):
    """The body of `POST /v1/audio/speech`."""

    input: str
    stream_format: Literal["audio", "sse"] | None = None
    stream: bool | None = None
    word_times: bool = False


class LiveStart(SpeechFields):
    """A WebSocket's first message."""

    type: Literal["speech.start"]
    response_format: Format = "pcm"
    text_timeout: Annotated[float, Field(gt=0, le=300)] = TEXT_TIMEOUT


class LiveText(Fields):
    """Each of its later messages."""

    type: Literal["speech.text.delta", "speech.text.flush", "speech.text.done", "speech.cancel"]
    text: str = ""


class VoiceForm(Fields):
    """The form that registers a voice."""

    type: Literal["audio_sample"] = "audio_sample"
    name: str
    audio_sample: Annotated[UploadFile, WithJsonSchema({"type": "string", "format": "binary"})]
    consent: Annotated[str, Field(max_length=1000)] = ""
    ref_text: str | None = None


Message = TypeVar("Message", bound=Fields)


def parse_json(kind: type[Message], body: bytes | str, *, strict: bool) -> Message:
    return parse(kind, read_json(body), strict=strict)


def read_json(body: bytes | str) -> dict[str, Any]:
    try:
        given = json.loads(body)
    except (ValueError, RecursionError) as error:
        raise ApiError(400, "invalid_json", f"That is not valid JSON: {error}.") from error
    if not isinstance(given, dict):
        raise ApiError(400, "invalid_json", "Send a JSON object.")
    return given


def parse(kind: type[Message], given: dict[str, Any], *, strict: bool) -> Message:
    try:
        fields = kind.model_validate(given)
    except ValidationError as error:
        raise _refusal(error.errors()[0]) from None
    if strict and fields.unknown:
        name = _shown(str, fields.unknown[0])
        message = f"There is no field {name!r}. These are taken: {', '.join(kind.model_fields)}."
        raise ApiError(400, "unknown_parameter", message, name)
    return fields


def _refusal(problem: Mapping[str, Any]) -> ApiError:
    name = _shown(str, ".".join(map(str, problem["loc"])) or "A name")
    if problem["type"] == "missing":
        return ApiError(400, "missing_parameter", f"The field {name} is needed.", name)
    wanted = problem["msg"].removeprefix("Value error, ").replace("Input should", "it must")
    wanted = wanted.replace("an instance of UploadFile", "an uploaded file")
    message = f"{name} is {_shown(repr, problem['input'])}, but {wanted}."
    return ApiError(400, "invalid_value", message, name)


def _shown(spell: Callable[[object], str], value: object) -> str:
    return spell(value)[:_LONGEST_ECHO].encode(errors="replace").decode()
