"""The hidden projects by which a killed run goes on. Each lies beside its output."""

import contextlib
import hashlib
import json
import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import AbstractContextManager
from pathlib import Path

from talkport import Project, Synthesizer
from talkport.console import say
from talkport.files import locked
from talkport.runtime.options import SpeechOptions

KEPT = "What was finished is kept. Run the same command again to go on."


@contextlib.contextmanager
def hidden_project(folder: Path) -> Iterator[Project]:
    """It is deleted if the block ends well, or if it holds no speech."""
    with locked(folder.with_suffix(".lock")):
        project, finished = Project(folder), False
        try:
            with project:
                yield project
            finished = True
        except KeyboardInterrupt:
            if any(folder.glob("**/*.npz")):
                say(KEPT)
            raise
        finally:
            if finished or not any(folder.glob("**/*.npz")):
                shutil.rmtree(folder, ignore_errors=True)


def job(output: Path, text: str, digest: str) -> AbstractContextManager[Project]:
    """A whole text's. A folder that has a `job.json` is named by its `request_digest` instead."""
    output = Path(os.path.realpath(output))
    names = (hashlib.sha256(os.fsencode(output.name) + key.encode()) for key in (digest, text))
    stored, own = (output.with_name(f".talkport-job-{name.hexdigest()[:16]}") for name in names)
    return hidden_project(stored if stored.exists() else own)


def request_digest(tts: Synthesizer, text: str, options: SpeechOptions) -> str:
    """Stored jobs and batches are found by it, so it must stay the same from release to release."""
    # A pipe has been read by now, and matches no other run.
    given = {n: secrets.token_hex() if v is None else v for n, v in options.for_digest().items()}
    request = json.dumps([tts.manifest.identity, given | {"text": text}], sort_keys=True)
    return hashlib.sha256(request.encode()).hexdigest()[:16]
