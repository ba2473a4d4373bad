"""What the clients of other servers send.

A field that decides who speaks or what is said is read as one of ours, or else refused. Servers
name such fields in endless ways, so they are known by the words in their names.
"""

import re
from collections.abc import Collection, Iterator, Mapping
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
_LIMITS = "max_new_tokens", "max_tokens"
# Other servers' defaults are above this. They stop a runaway in one generation, as our own limit
# does. As `max_frames` they would replace that limit, and would also cut a long text.
_ONLY_A_GUARD = 1000
_CHAT_SYNONYMS = {
    "speaker": ("speaker", "voice", "audio.voice"),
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
_OFF = "none", "disabled", "auto", "default"
_USUAL = dict.fromkeys(["repetition_penalty", "repeat_penalty", "length_penalty"], 1) | {
    "verbosity": "medium",
    "add_generation_prompt": True,
}


def speech_fields(given: Mapping[str, Any]) -> dict[str, Any]:
    """Under our names."""
    limits = [name for name in _LIMITS if given.get(name) in range(1, _ONLY_A_GUARD)]
    fields = _merged(given, _SPEECH_SYNONYMS | {"max_frames": ("max_frames", *limits)})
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
    fields = dict(given)
    if isinstance(audio := fields.get("audio"), dict):
        fields["audio.voice"] = audio.get("voice")
    match fields.get("mm_processor_kwargs"):
        case {"use_audio_in_video": with_sound, **others} if not others:
            del fields["mm_processor_kwargs"]
            fields.setdefault("use_audio_in_video", with_sound)
    return _merged(fields, _CHAT_SYNONYMS)


def refuse_for_speech(unknown: Mapping[str, Any], obeyed: Collection[object] = ()) -> None:
    """A client of many servers may repeat an `obeyed` text or voice under other names."""
    unknown = {name: value for name, value in unknown.items() if value not in obeyed}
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
        meanings = (language_name(str(value)).strip().casefold() for value in chosen.values())
        if len(chosen) > 1 and len(set(meanings)) > 1:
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
    unset = ("instructions", "None"), ("language", "auto"), ("language", "Auto")
    return value not in (None, "") and (field, value) not in unset


def _refuse(unknown: Mapping[str, Any], names: re.Pattern[str], what: str, advice: str) -> None:
    for path, name, value in _with_inner_fields(unknown):
        if names.fullmatch(name) and not _asks_for_nothing(name, value):
            path = path.encode(errors="replace").decode()
            message = f"talkport cannot obey {path!r}, which would change {what}. {advice}"
            raise ApiError(400, "unsupported_parameter", message, path)


def _asks_for_nothing(name: str, value: object) -> bool:
    if isinstance(value, dict):  # in which a zero may be a choice, as of a temperature
        return all(part is None or part is False or part in _OFF for part in value.values())
    switches_a_cache = value is True and "cache" in name
    return not value or value in _OFF or value == _USUAL.get(name) or switches_a_cache


def _with_inner_fields(fields: Mapping[str, Any]) -> Iterator[tuple[str, str, Any]]:
    """Some servers take a model's own fields in an object, such as `extra_params`."""
    for outer, value in fields.items():
        if not _NOT_ABOUT_SPEECH.fullmatch(name := _snake_case(outer)):
            yield outer, name, value
            for inner, part in value.items() if isinstance(value, dict) else ():
                yield f"{outer}.{inner}", _snake_case(inner), part


def _snake_case(name: str) -> str:
    return re.sub("[^a-zA-Z]+|(?<=[a-z])(?=[A-Z])", "_", name[:100]).lower().strip("_")
