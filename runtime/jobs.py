"""Speaks a text into a file, keeping each finished segment so that a killed run can go on.

The state is a hidden folder beside the output, named by a digest of the request. It holds
`job.json`, `N.npz` for each segment, and the growing output. It goes when the output is whole.
"""

import contextlib
import dataclasses
import hashlib
import itertools
import json
import os
import secrets
import shutil
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from talkport.engines.bundle import record_file
from talkport.engines.files import atomic_file, locked
from talkport.runtime.narration import Narration, Segment
from talkport.runtime.narrator import Narrator
from talkport.runtime.speech import Chunk

FORMAT_VERSION = 1
_PATH_OPTIONS = "voice", "ref_audio"


def request_digest(narrator: Narrator, text: str, options: dict[str, Any]) -> str:
    """Of all that decides the speech. Options that are left at their defaults do not count."""
    fields = {k: v for k, v in options.items() if k != "text_timeout"}
    fields["text"] = text
    fields |= dataclasses.asdict(sampling) if (sampling := fields.pop("sampling", None)) else {}
    for name in filter(fields.get, _PATH_OPTIONS):
        path = Path(fields[name])  # a pipe has been read by now, and matches no other run
        fields[name] = record_file(path).sha256 if path.is_file() else secrets.token_hex()
    given = {
        name: value for name, value in fields.items() if value is not None and value is not False
    }
    manifest = narrator.manifest
    bundle = manifest.structure_sha256, sorted(file.sha256 for file in manifest.files.values())
    request = json.dumps([bundle, given], sort_keys=True)
    return hashlib.sha256(request.encode()).hexdigest()[:16]


class Job:
    def __init__(self, output: Path, digest: str) -> None:
        output = Path(os.path.realpath(output))
        name = hashlib.sha256(os.fsencode(output.name) + digest.encode()).hexdigest()[:16]
        self.folder = output.with_name(f".talkport-job-{name}")
        self.resumed = 0  # segments

    @contextlib.contextmanager
    def held(self) -> Iterator[None]:
        """Waits for any other run of the same job. Segments stay if the block fails."""
        with locked(self.folder.with_suffix(".lock")):
            try:
                self.folder.mkdir(exist_ok=True)
                for partial in self.folder.glob("*.partial"):
                    partial.unlink()
                yield
                shutil.rmtree(self.folder)
            finally:
                if not self._path(0).exists():
                    shutil.rmtree(self.folder, ignore_errors=True)

    def segments(self, narration: Narration) -> Iterator[Segment]:
        """All of them in order, whether kept or new."""
        self._agree_on_seed(narration)
        for index, segment in enumerate(narration.record(self._kept())):
            if segment.kept:
                self.resumed += 1
            elif not narration.finished:
                self._keep(index, segment)
            yield segment

    def _agree_on_seed(self, narration: Narration) -> None:
        path = self.folder / "job.json"
        with contextlib.suppress(OSError, ValueError, LookupError, TypeError):
            if (stored := json.loads(path.read_bytes()))["format_version"] == FORMAT_VERSION:
                narration.seed = int(stored["seed"]) % 2**64
                return
        for stale in self.folder.glob("*.npz"):
            stale.unlink()
        with atomic_file(path) as file:
            file.write(
                json.dumps({"format_version": FORMAT_VERSION, "seed": narration.seed}).encode()
            )

    def _path(self, index: int) -> Path:
        return self.folder / f"{index}.npz"

    def _keep(self, index: int, segment: Segment) -> None:
        with atomic_file(self._path(index)) as file:
            np.savez(file, text=segment.text, reason=segment.reason, **vars(segment.chunk))

    def _kept(self) -> Iterator[Segment]:
        """Up to the first that is missing or damaged."""
        for index in itertools.count():
            try:
                with np.load(self._path(index)) as stored:
                    rate, reason = int(stored["sample_rate"]), stored["reason"].item()
                    chunk = Chunk(audio=stored["audio"], sample_rate=rate, codes=stored["codes"])
                    segment = Segment(stored["text"].item(), chunk, reason, kept=True)
            except (OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile):
                return
            yield segment
