"""The saved voices of a repository, which requests choose by name and never by path."""

import os
from collections.abc import Iterable
from pathlib import Path

from talkport.engines.manifest import Manifest
from talkport.errors import InputError
from talkport.runtime.voices.voice import Voice, load_voice

SUFFIX = ".voice"


class SavedVoices:
    """Each file is read and checked once, here. Its name is its stem, in any case."""

    def __init__(self, files: Iterable[Path], manifest: Manifest) -> None:
        self._voices: dict[str, Voice] = {}
        for file in files:
            # Triton's Python takes file names for ASCII, whatever the locale.
            name = os.fsencode(file.stem).decode(errors="replace").casefold()
            if name in self._voices:
                raise InputError(f"Two voices are named {name!r}. Rename {file}.")
            self._voices[name] = load_voice(file, manifest)

    def find(self, name: str) -> Voice:
        if voice := self._voices.get(name.strip().casefold()):
            return voice
        advice = "This model has no saved voices; a built-in one is chosen by speaker"
        if self._voices:
            advice = f"Choose from: {', '.join(sorted(self._voices))}"
        raise InputError(f"Unknown voice {name[:80]!r}. {advice}.")
