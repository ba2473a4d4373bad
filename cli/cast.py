"""Who says each row of a scene, and the one voice that each of them keeps."""

import hashlib
import json
import threading
from dataclasses import dataclass, field, replace
from pathlib import Path

from talkport import Project, Sampling, Voice
from talkport.cli.books.book import Book
from talkport.cli.books.documents import read_plain
from talkport.cli.books.sentences import without_pauses
from talkport.cli.rows import Row
from talkport.cli.script import CHOOSE_VOICE, VOICE, Script, cell
from talkport.errors import InputError
from talkport.runtime.options import SpeechOptions
from talkport.runtime.text.cleaning import clean
from talkport.runtime.voices.voice import Reference, unpack_voice

_AUDITION_LETTERS = 120  # about 8 s of speech


@dataclass
class _Character:
    """One for whom the model must invent a voice."""

    key: str
    options: SpeechOptions  # of the first row
    words: str = ""  # the first that they say
    voice: Voice | InputError | None = None
    lock: threading.Lock = field(default_factory=threading.Lock)


@dataclass(frozen=True, slots=True)
class Turn:
    """One row of a scene."""

    name: str  # for the subtitles; it may be empty
    text: str
    options: SpeechOptions
    character: _Character | None

    @property
    def book(self) -> Book:
        return read_plain(self.text, markdown=not self.options.plain)


class Cast:
    """A name keeps the voice of its first row that gives one, in its rows that give none."""

    def __init__(self, script: Script) -> None:
        self._script, self._tts = script, script.tts
        self._characters: dict[str, _Character] = {}
        self._voices: dict[str, dict[str, object]] = {}  # the columns that give it, by name
        for row in map(self._named, script.rows):
            if (name := _tidy(row.fields.get("name", ""))) and row.fields.keys() & CHOOSE_VOICE:
                voice = {column: row.fields[column] for column in row.fields.keys() & VOICE}
                self._voices.setdefault(name.casefold(), voice)
        self.turns = script.plan(lambda row, _: self._turn(self._named(row)), "name")

    def options(self, turn: Turn, project: Project) -> SpeechOptions:
        """With the character's voice, which the first thread to ask for it has made."""
        if not (character := turn.character):
            return turn.options
        with character.lock:
            try:
                character.voice = character.voice or self._voice(character, project)
            except InputError as error:  # which each of their rows would wait for again
                character.voice = error
        if isinstance(character.voice, InputError):
            raise InputError(f"No voice could be made for it. {character.voice}")
        return replace(turn.options, voice=character.voice)

    def _named(self, row: Row) -> Row:
        """A `speaker` that cannot be meant as one of the model's is the character's name."""
        fields, speaker = dict(row.fields), str(row.fields.get("speaker", ""))
        has_voice = (
            len(fields.keys() & CHOOSE_VOICE) > 1 or _tidy(speaker).casefold() in self._voices
        )
        if (
            speaker
            and not self._script.is_speaker(speaker)
            and (has_voice or not self._tts.speakers)
        ):
            fields.setdefault("name", fields.pop("speaker"))
        return replace(row, fields=fields)

    def _turn(self, row: Row) -> Turn:
        name = _tidy(cell(row, "name")) if "name" in row.fields else ""
        if not row.fields.keys() & CHOOSE_VOICE:
            row = replace(row, fields=row.fields | self._voices.get(name.casefold(), {}))
        text, options = cell(row, "text"), self._script.options(row)
        file, speaker = options.voice or options.ref_audio, self._tts.speakers and options.speaker
        if file or speaker or self._tts.manifest.voices.default_speaker:
            label = name or speaker or (file.stem if isinstance(file, Path) else "")
            return Turn(label, text, options, None)
        turn = Turn(name, text, options, None)
        words = without_pauses(turn.book.text)
        if not any(map(str.isalnum, words)):  # so it is only a pause, and needs no voice
            return turn
        key = json.dumps([name.casefold(), None if name else options.instruct])
        character = self._characters.setdefault(key, _Character(key, options))
        if len(character.words) < _AUDITION_LETTERS:
            character.words += f" {words}"
        return replace(turn, character=character)

    def _voice(self, character: _Character, project: Project) -> Voice:
        """It is kept in the project, and is not found by their words, so that edits leave it be."""
        manifest, options = self._tts.manifest, character.options
        model, sampling = (
            (manifest.source.name, manifest.fingerprint),
            options.sampling or Sampling(),
        )
        seed = project.seed if sampling.seed is None else sampling.seed
        weights = manifest.weights_sha256 or manifest.identity
        key = json.dumps([character.key, options.instruct, seed, weights])
        digest = hashlib.sha256(key.encode()).hexdigest()[:16]
        if not (path := project.folder / f"{digest}.voice").exists():
            # The seed is the character's own, or two who open alike would sound alike.
            options = replace(options, seed=int(digest, 16), speed=1, plain=True)
            if not (reference := self._audition(character.words, options)):
                raise InputError("The first words were cut short. Try another --seed.")
            Voice(reference, *model).save(path)
        return Voice(unpack_voice(path, *model), *model)

    def _audition(self, words: str, options: SpeechOptions) -> Reference | None:
        """The first segment of `words`, for all of the rows to go on from."""
        options = replace(options, layout=options.layout or self._tts.manifest.voices.layouts[0])
        with self._tts.open(**vars(options), retry=True) as stream:
            for segment, _ in next(stream.split([words]))[:1]:
                stream.add_segment(segment)
            stream.finish()
            chunk = next(stream)
        return Reference(chunk.text, chunk.codes) if len(chunk.codes) and not stream.cuts else None


def _tidy(name: object) -> str:
    return " ".join(clean(str(name)).split())
