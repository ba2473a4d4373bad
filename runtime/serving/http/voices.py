"""The voices that a request can name: the model's own, and cloned ones kept in a folder.

A cloned voice is `ID.voice`, and `ID.json`, which is written last and removed first. ID is a digest
of the name, so no name reaches a path. The folder is read at each use, so servers can share one.
A file NAME.voice that the operator puts at the folder's top is a voice too. All of this blocks.
"""

import hashlib
import re
import tempfile
import time
import unicodedata
from dataclasses import replace
from pathlib import Path
from typing import Any

import msgspec
from filelock import FileLock

from talkport import Synthesizer, Voice
from talkport.errors import InputError, TalkportError
from talkport.files import atomic_file
from talkport.runtime.audio.clips import REMOTE_CLIP_VALUES, decode_clip
from talkport.runtime.data_urls import is_data_url, read_data_url
from talkport.runtime.serving.http.errors import ApiError, warn_once
from talkport.runtime.serving.http.settings import Persona, Settings
from talkport.runtime.voices.voice import CANNOT_CLONE

DEFAULT = "default"
# These mean the default voice too, until one is registered under the name.
_OPENAI_VOICES = {"alloy", "ash", "ballad", "cedar", "coral", "echo", "fable", "marin", "nova"}
_OPENAI_VOICES |= {"onyx", "sage", "shimmer", "verse"}
_ID = re.compile(r"voice_[0-9a-f]{24}")
_BASE64 = re.compile(r"[\w+/=\s-]{256,}+", re.ASCII)  # longer than a usual path
_LONGEST_NAME = 100
_MOST_VOICES = 1000


class _Record(msgspec.Struct):
    name: str
    created_at: int
    consent: str


class Voices:
    """Each model's voices have a subfolder, since they fit no other."""

    def __init__(self, tts: Synthesizer, settings: Settings) -> None:
        self._tts, self._manifest = tts, tts.manifest
        self._top, self._default = settings.voices, settings.default
        self._folder = self._top / self._manifest.fingerprint[:16]
        self._aliases = {_key(name): persona for name, persona in settings.aliases.items()}
        self._speakers = {_key(name): name for name in self._manifest.voices.speakers}

    def describe(self) -> list[dict[str, Any]]:
        own = [_described(name, name, "built_in") for name in (DEFAULT, *self._speakers.values())]
        own += [_described(name, name, "alias") for name in self._aliases.keys() - {DEFAULT}]
        cloned = [_described(path.stem, path.stem, "file") for path in self._files().values()]
        for path in self._records():
            try:
                record = msgspec.json.decode(path.read_bytes(), type=_Record)
            except FileNotFoundError:  # deleted meanwhile
                continue
            except (OSError, msgspec.DecodeError, UnicodeError) as error:
                warn_once(f"{path} is damaged, so its voice is listed by its id: {error}")
                record = _Record(path.stem, 0, "")
            cloned.append(_described(path.stem, record.name, "audio_sample", record.created_at))
        return own + sorted(cloned, key=lambda voice: voice["name"])

    def persona(self, name: str | None) -> Persona:
        """What a name stands for, which may be an alias or the default."""
        default, key = self._default, _key(name or DEFAULT)
        if alias := self._aliases.get(key):
            given = {field: value for field, value in vars(alias).items() if value}
            return replace(default, **given)
        is_own = key in _OPENAI_VOICES and (
            self._record(key).exists() or key in self._speakers or key in self._files()
        )
        return default if is_default_voice(name) and not is_own else replace(default, voice=name)

    def options(self, name: str | None) -> dict[str, Any]:
        """What chooses the voice with this name or id."""
        if name is None or _key(name) == DEFAULT:
            return {}
        if speaker := self._speakers.get(_key(name)):
            return {"speaker": speaker}
        record = self._record(name)
        path = record.with_suffix(".voice") if record.exists() else self._files().get(_key(name))
        if voice := path and self._load(path):
            return {"voice": voice}
        choices = ", ".join(voice["name"] for voice in self.describe()[:20])
        message = (
            f"Unknown voice {name[:_LONGEST_NAME]!r}. Choose from: {choices}. "
            "GET /v1/audio/voices lists them all."
        )
        raise ApiError(400, "voice_not_found", message, "voice")

    def of_ref_audio(self, source: str, text: str | None) -> Voice:
        """A voice for one request, which is not kept."""
        if not (is_data_url(source) or _BASE64.fullmatch(source)):
            message = (
                f"This server reads no files and fetches no URLs, such as {source[:60]!a}. "
                "Give ref_audio as a data URL, or upload the clip to /v1/audio/voices."
            )
            raise ApiError(400, "invalid_value", message, "ref_audio")
        url = source if is_data_url(source) else f"data:;base64,{source}"
        return self._clone(read_data_url(url, "ref_audio"), text, "ref_audio")

    def check_task(self, task: str | None) -> None:
        """Each of Qwen3-TTS's kinds gets its voice in another way."""
        voices = self._manifest.voices
        able = {
            "Base": self._manifest.cloning,
            "CustomVoice": voices.speakers,
            "VoiceDesign": voices.instructions and not voices.speakers,
        }
        if task and not able[task]:
            message = (
                f"task_type is {task}, but {self._tts.name} is not such a model. Leave it out."
            )
            raise ApiError(400, "invalid_value", message, "task_type")

    def register(self, name: str, clip: bytes, text: str | None, consent: str) -> dict[str, Any]:
        self._check_name(name := name.strip())
        voice = self._clone(clip, text, "audio_sample")
        # This raises if the clip leaves no room to speak.
        self._tts.open("Hello.", voice=voice)
        record, path = _Record(name, int(time.time()), consent), self._record(name)
        try:
            self._folder.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            message = f"This server cannot keep voices: {error.strerror}. Give it another --voices."
            raise ApiError(500, "server_failed", message) from error
        with self._lock():
            self._check_name(name)  # another request may have taken it meanwhile
            voice.save(path.with_suffix(".voice"))
            with atomic_file(path) as file:
                file.write(msgspec.json.encode(record))
        return _described(path.stem, name, "audio_sample", record.created_at)

    def delete(self, name: str) -> dict[str, Any]:
        if not (path := self._record(name)).exists():
            message = f"No cloned voice has the id or name {name[:_LONGEST_NAME]!r}."
            raise ApiError(404, "voice_not_found", message)
        with self._lock():
            path.unlink(missing_ok=True)
            path.with_suffix(".voice").unlink(missing_ok=True)
        return {"id": path.stem, "object": "audio.voice.deleted", "deleted": True}

    def _clone(self, clip: bytes, text: str | None, field: str) -> Voice:
        """`clip` may be a voice file too."""
        if not (cloning := self._manifest.cloning):
            raise ApiError(400, "invalid_value", CANNOT_CLONE, field)
        if clip[4:10] == b'\0\0\0\0{"':  # a header's length, and then its JSON
            return self._read_upload(clip)
        if not (cloning.has_speaker_vector or (text and text.strip())):
            message = "This model needs what the clip says, in the field ref_text."
            raise ApiError(400, "missing_parameter", message, "ref_text")
        longest = cloning.max_samples / cloning.sample_rate
        return self._tts.clone(decode_clip(clip, "The clip", longest, REMOTE_CLIP_VALUES), text)

    def _check_name(self, name: str) -> None:
        key = _key(name)
        unprintable = any(unicodedata.category(character) in ("Cc", "Cs") for character in name)
        if not 0 < len(name) <= _LONGEST_NAME or unprintable or _ID.fullmatch(key):
            message = f"A name must be 1 to {_LONGEST_NAME} printable characters, and not an id."
            raise ApiError(400, "invalid_value", message, "name")
        if (
            key in (DEFAULT, *self._speakers, *self._aliases, *self._files())
            or self._record(name).exists()
        ):
            message = f"There is already a voice {name!r}. Choose another name, or delete it first."
            raise ApiError(409, "voice_exists", message, "name")
        if len(self._records()) >= _MOST_VOICES:
            message = f"This server keeps at most {_MOST_VOICES:,} voices. Delete one first."
            raise ApiError(400, "too_many_voices", message)

    def _read_upload(self, data: bytes) -> Voice:
        with tempfile.TemporaryDirectory() as folder:
            (path := Path(folder) / "upload.voice").write_bytes(data)
            try:
                return self._tts.load_voice(path)
            except InputError as error:
                raise InputError(str(error).replace(str(path), "The upload")) from error

    def _files(self) -> dict[str, Path]:
        """Those at the top of the folder that were made for this model."""
        found = {}
        for path in self._top.glob("*.voice"):
            try:
                self._tts.load_voice(path)
            except (InputError, OSError) as error:
                warn_once(f"{path.name} is not served. {error}")
            else:
                found[_key(path.stem)] = path
        return found

    def _load(self, path: Path) -> Voice | None:
        """None if it has just been deleted."""
        for _ in range(2):  # it may have been made again too
            try:
                return self._tts.load_voice(path)
            except (InputError, OSError) as error:
                if not path.exists():
                    return None
                failure = error
        # It is not the client's fault, nor its business where the file is.
        raise TalkportError(str(failure)) from failure

    def _record(self, name: str) -> Path:
        key = _key(name)
        digest = hashlib.sha256(key.encode(errors="surrogatepass")).hexdigest()
        return self._folder / f"{key if _ID.fullmatch(key) else f'voice_{digest[:24]}'}.json"

    def _records(self) -> list[Path]:
        return list(self._folder.glob("voice_*.json"))

    def _lock(self) -> FileLock:
        return FileLock(self._folder / ".lock")


def is_default_voice(name: str | None) -> bool:
    return name is None or _key(name) in (DEFAULT, *_OPENAI_VOICES)


def _key(name: str) -> str:
    return unicodedata.normalize("NFC", name.strip().casefold())


def _described(voice_id: str, name: str, kind: str, created_at: int = 0) -> dict[str, Any]:
    fields = {"id": voice_id, "object": "audio.voice", "name": name}
    return fields | {"type": kind, "created_at": created_at}
