"""A model's saved voices and speakers, which requests choose by name and never by path."""

import os
from collections.abc import Iterable
from pathlib import Path

from talkport.engines.manifest import Manifest
from talkport.errors import InputError
from talkport.runtime.voices.voice import Voice, load_voice

SUFFIX = ".voice"


class NamedVoices:
    """Each file is read and checked once, here. Its name is its stem, in any case."""

    def __init__(self, files: Iterable[Path], manifest: Manifest) -> None:
        self._voices: dict[str, Voice] = {}
        self._speakers = {speaker.casefold(): speaker for speaker in manifest.voices.speakers}
        for file in files:
            # Triton's Python takes file names for ASCII, whatever the locale.
            name = os.fsencode(file.stem).decode(errors="replace").casefold()
            if name in self._voices:
                raise InputError(f"Two voices are named {name!r}. Rename {file}.")
            self._voices[name] = load_voice(file, manifest)

    def choose(self, name: str) -> dict[str, Voice | str]:
        """The option that stands for `name`. A saved voice goes before a speaker."""
        key = name.strip().casefold()
        if key in self._voices:
            return {"voice": self._voices[key]}
        if key in self._speakers:
            return {"speaker": self._speakers[key]}
        names = ", ".join(sorted({*self._voices, *self._speakers}))
        advice = f"Choose from: {names}" if names else "This model has no saved voices or speakers"
        raise InputError(f"Unknown voice {name[:80]!r}. {advice}.")
