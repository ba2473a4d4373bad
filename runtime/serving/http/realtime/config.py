"""A Realtime session's settings, which a response may override for itself."""

from collections.abc import Mapping
from typing import Any

from talkport.runtime.serving.http import dialects
from talkport.runtime.serving.http.errors import ApiError
from talkport.runtime.serving.http.fields import SpeechFields, parse

_FORMATS = {"audio/pcm": "pcm", "audio/pcmu": "mulaw", "audio/pcma": "alaw"}
# These need no answer: what they say is so anyway, or is read elsewhere.
_UNDERSTOOD = "type", "output_modalities", "metadata", "conversation"
_LONGEST_PAUSE = 300.0  # seconds, within a turn's text


class RealtimeFields(SpeechFields):
    def options(self) -> dict[str, Any]:
        return super().options() | {"text_timeout": _LONGEST_PAUSE}


def updated(fields: RealtimeFields, given: Mapping[str, Any], *, strict: bool) -> RealtimeFields:
    """With what a `session` or a `response` object gives. A null restores a default."""
    modalities = given.get("output_modalities") or ["audio"]
    if not (isinstance(modalities, list) and "audio" in modalities):
        message = 'This server only speaks, so output_modalities must be ["audio"].'
        raise ApiError(400, "invalid_value", message, "output_modalities")
    flat = {name: value for name, value in given.items() if name not in ("audio", *_UNDERSTOOD)}
    audio = dict(_object(given.get("audio"), "audio"))
    for name, value in _object(audio.pop("output", None), "audio.output").items():
        if None not in (value, flat.get(name)) and value != flat[name]:
            message = f"{name[:60]!a} has another value in audio.output. Give only one."
            raise ApiError(400, "invalid_value", message, "audio.output")
        flat[name] = flat.get(name) if value is None else value
    flat |= {f"audio.{name}": value for name, value in audio.items()}
    if "format" in flat:
        form = _object(flat.pop("format"), "audio.output.format")
        if (kind := str(form.get("type") or "audio/pcm")) not in _FORMATS:
            message = f"The format is {kind[:60]!a}. Choose from: {', '.join(_FORMATS)}."
            raise ApiError(400, "invalid_value", message, "audio.output.format")
        flat |= {"response_format": _FORMATS[kind], "sample_rate": form.get("rate")}
    if "max_output_tokens" in flat and "max_frames" not in flat:  # which are frames here
        most = flat.pop("max_output_tokens")
        flat["max_frames"] = None if most == "inf" else most
    flat, replaced = dialects.speech_fields(flat), set(fields.unknown)
    if flat.get("voice") or "ref_audio" in flat:
        replaced |= {"ref_audio", "ref_text"} | ({"voice"} if flat.get("ref_audio") else set())
    kept = fields.model_dump(exclude=replaced, exclude_unset=True)
    result = parse(RealtimeFields, kept | flat, strict=strict)
    if result.response_format not in _FORMATS.values():
        result.response_format = "pcm"
    return result


def describe(fields: RealtimeFields) -> dict[str, Any]:
    """The `audio` of a session or a response."""
    kind = next(kind for kind, name in _FORMATS.items() if name == fields.response_format)
    form = {"type": kind} | ({"rate": fields.sample_rate or 24000} if kind == "audio/pcm" else {})
    return {"output": {"format": form, "voice": fields.voice or "default", "speed": fields.speed}}


def _object(value: Any, name: str) -> Mapping[str, Any]:
    if not isinstance(value, dict | None):
        raise ApiError(400, "invalid_value", f"{name} must be an object.", name)
    return value or {}
