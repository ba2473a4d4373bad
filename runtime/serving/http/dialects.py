"""What the clients of other servers send.

A field that decides who speaks or what is said is read as one of ours, or else refused. Servers
name such fields in endless ways, so they are known by the words in their names.
"""

import re
from collections.abc import Iterator, Mapping
from typing import Any

from talkport.runtime.serving.http.errors import ApiError
from talkport.runtime.serving.http.voices import is_default_voice
from talkport.runtime.text.languages import language_name

_SPEECH_SYNONYMS = {
    "voice": ("voice", "speaker", "voice_id", "reference_id"),
    "instructions": ("instructions", "instruct"),
    "language": ("language", "lang", "lang_code", "language_code", "language_id"),
    "ref_audio": ("ref_audio", "reference_audio"),
    "ref_text": ("ref_text", "reference_text"),
}
_CHAT_SYNONYMS = {
    "speaker": ("speaker", "voice"),
    "audio_in_video": ("audio_in_video", "use_audio_in_video"),
    "prompt_cache_key": ("prompt_cache_key", "cache_salt"),
}


def _named(*, words: str, whole: str) -> re.Pattern[str]:
    """Matches a name that has one of `words`, or that is one of `whole`. Either may be plural."""
    anywhere, alone = ("|".join(names.split()) for names in (words, whole))
    return re.compile(f"(.*_)?({anywhere})s?(_.*)?|({alone})s?")


_WHO = _named(
    words="voice speaker spk gender ref refer reference clone cloning embedding vector lora "
    "prompt(?!_cache|_logprob) instruct instruction audio_(sample|url|path|file|data)",
    whole="audio sid character description",
)
_WHAT = _named(words="ssml phoneme pronunciation lexicon", whole="text input message script")
_REPLY = _named(
    words="penalty guided grammar schema structured template processor sampling reasoning "
    "thinking verbosity stop eos continue bad_word",
    whole="image video document system echo min_p min_token allowed_token_id",
)
# These describe the request, or the sound that a client would send.
_NOT_ABOUT_SPEECH = re.compile("metadata|tracing|audio_input|input_audio_.*")


def speech_fields(given: Mapping[str, Any]) -> dict[str, Any]:
    """Under our names."""
    fields = _merged(given, _SPEECH_SYNONYMS)
    match fields.get("references"):
        case [{"audio_path": clip} as reference] | [{"audio": clip} as reference]:
            del fields["references"]
            fields |= {"reference_audio": clip, "reference_text": reference.get("text")}
            fields = _merged(fields, _SPEECH_SYNONYMS)
    if fields.get("ref_audio") and fields.pop("x_vector_only_mode", False):
        fields.pop("ref_text", None)
    return fields


def chat_fields(given: Mapping[str, Any]) -> dict[str, Any]:
    """Under our names. The voice of its `audio` becomes its `speaker`."""
    fields = _merged(given, _CHAT_SYNONYMS)
    if isinstance(audio := fields.get("audio"), dict):
        fields["audio.voice"] = audio.get("voice")
    return _merged(fields, {"speaker": ("speaker", "audio.voice")})


def refuse_for_speech(unknown: Mapping[str, Any]) -> None:
    advice = "Name a voice from /v1/audio/voices, or give a clip as ref_audio in the request."
    _refuse(unknown, _WHO, "who speaks", advice)
    _refuse(unknown, _WHAT, "what is said", "Leave it out, and send the words as the text.")


def refuse_for_chat(unknown: Mapping[str, Any]) -> None:
    advice = "Give the text and media in messages, and the voice as audio.voice."
    for names in _WHO, _WHAT, _REPLY:
        _refuse(unknown, names, "the reply", f"Leave it out. {advice}")


def voice_name(voice: object) -> object:
    return voice["id"] if isinstance(voice, dict) and list(voice) == ["id"] else voice


def _merged(given: Mapping[str, Any], synonyms: Mapping[str, tuple[str, ...]]) -> dict[str, Any]:
    """Of several names for one field, those that choose something must agree."""
    fields = dict(given)
    for ours, names in synonyms.items():
        values = {name: voice_name(fields.pop(name)) for name in names if name in fields}
        chosen = {name: value for name, value in values.items() if _chooses(ours, value)}
        if len({language_name(str(value)).strip().casefold() for value in chosen.values()}) > 1:
            message = f"{' and '.join(chosen)} differ, but mean the same here. Give only one."
            raise ApiError(400, "invalid_value", message, ours)
        if values:
            stand_ins = (value for value in values.values() if value not in (None, "None"))
            fields[ours] = next(iter(chosen.values()), next(stand_ins, None))
    return fields


def _chooses(field: str, value: object) -> bool:
    """OpenAI's clients must name some voice. Home Assistant writes no instructions as None."""
    if field in ("voice", "speaker") and isinstance(value, str) and is_default_voice(value):
        return False
    return value not in (None, "") and (field, value) != ("instructions", "None")


def _refuse(unknown: Mapping[str, Any], names: re.Pattern[str], what: str, advice: str) -> None:
    for path, name, value in _with_inner_fields(unknown):
        neutral = not value or (name, value) == ("repetition_penalty", 1)
        if not neutral and names.fullmatch(name):
            path = path.encode(errors="replace").decode()
            message = f"talkport cannot obey {path!r}, which would change {what}. {advice}"
            raise ApiError(400, "unsupported_parameter", message, path)


def _with_inner_fields(fields: Mapping[str, Any]) -> Iterator[tuple[str, str, Any]]:
    """Some servers take a model's own fields in an object, such as `extra_params`."""
    for outer, value in fields.items():
        if not _NOT_ABOUT_SPEECH.fullmatch(name := _snake_case(outer)):
            yield outer, name, value
            for inner, part in value.items() if isinstance(value, dict) else ():
                yield f"{outer}.{inner}", _snake_case(inner), part


def _snake_case(name: str) -> str:
    return re.sub("[^a-zA-Z]+|(?<=[a-z])(?=[A-Z])", "_", name[:100]).lower().strip("_")
