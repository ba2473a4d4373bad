"""What clients may send to `POST /v1/chat/completions`."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field, field_validator, model_validator

from talkport.runtime.serving.http import dialects
from talkport.runtime.serving.http.errors import ApiError
from talkport.runtime.serving.http.fields import Fields

# Were these ignored like other fields, the answer would not be of the kind that was asked for.
_REFUSED = {
    "functions": "Give them as tools.",
    "function_call": "Give tools and tool_choice.",
    "logprobs": "Leave it out.",
    "logit_bias": "Leave it out.",
    "web_search_options": "Give a tool that searches.",
}


class AudioFields(Fields):
    voice: Any = None  # which is read as the request's `speaker`
    format: Literal["pcm16", "wav", "mp3", "flac", "opus", "aac"] = "wav"


class StreamFields(Fields):
    include_usage: bool = False
    include_obfuscation: bool = False


class ChatRequest(Fields):
    messages: list[Any]
    model: str | None = None
    modalities: list[Literal["text", "audio"]] | None = None
    audio: AudioFields | None = None
    stream: bool = False
    stream_options: StreamFields = StreamFields()
    max_tokens: Annotated[int, Field(ge=1)] | None = None
    max_completion_tokens: Annotated[int, Field(ge=1)] | None = None
    seed: int | None = None
    temperature: float | None = None
    top_k: int | None = None
    top_p: float | None = None
    greedy: bool = False
    audio_in_video: bool = True
    speaker: str | None = None  # what vLLM-Omni calls the voice
    user: str | None = None
    prompt_cache_key: str | None = None
    n: Literal[1] = 1
    tools: list[Any] | None = None  # the library checks these three
    tool_choice: Any = "auto"
    stop: Any = None
    parallel_tool_calls: bool = True
    response_format: dict[str, Any] | None = None

    @classmethod
    def _renamed(cls, given: dict[str, Any]) -> dict[str, Any]:
        return dialects.chat_fields(given)

    @field_validator("response_format")
    @classmethod
    def _plain_text(cls, form: dict[str, Any]) -> dict[str, Any]:
        if form.get("type") != "text":
            raise ValueError("its type must be text: talkport cannot hold a reply to JSON")
        return form

    @model_validator(mode="after")
    def _nothing_refused(self) -> Self:
        for name, value in (self.model_extra or {}).items():
            if name in _REFUSED and (value or name == "web_search_options"):  # which {} turns on
                message = f"talkport does not support {name}. {_REFUSED[name]}"
                raise ApiError(400, "unsupported_parameter", message, name)
        dialects.refuse_for_chat(self._extra)
        return self

    @property
    def unknown(self) -> list[str]:
        return list(self._extra)

    @property
    def _extra(self) -> dict[str, Any]:
        inner = (self.audio and self.audio.model_extra) or {}
        return (self.model_extra or {}) | {f"audio.{name}": value for name, value in inner.items()}

    @property
    def has_media(self) -> bool:
        contents = (
            message.get("content") for message in self.messages if isinstance(message, dict)
        )
        parts = (part for content in contents if isinstance(content, list) for part in content)
        return any(isinstance(part, dict) and part.get("type") != "text" for part in parts)

    @property
    def wants_speech(self) -> bool:
        return "audio" in self.modalities if self.modalities else self.audio is not None
