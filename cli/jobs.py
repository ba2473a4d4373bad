"""The hidden projects by which a killed run goes on. Each lies beside its output."""

import contextlib
import hashlib
import json
import os
import secrets
import shutil
from collections.abc import Iterator
from pathlib import Path

from talkport import Project, Synthesizer
from talkport.console import say
from talkport.files import locked
from talkport.runtime.options import SpeechOptions

KEPT = "What was finished is kept. Run the same command again to go on."


@contextlib.contextmanager
def hidden_project(folder: Path, *, keep: bool = False) -> Iterator[Project]:
    """It is deleted if it holds no speech and, unless it is to `keep`, if the block ends well."""
    with locked(folder.with_suffix(".lock")):
        project, finished = Project(folder), False
        try:
            with project:
                yield project
            finished = not keep
        except KeyboardInterrupt:
            if any(folder.glob("**/*.npz")):
                say(KEPT)
            raise
        finally:
            if finished or not any(folder.glob("**/*.npz")):
                shutil.rmtree(folder, ignore_errors=True)


def job_folder(output: Path, text: str, digest: str, parent: Path | None = None) -> Path:
    """Beside `output`, or in `parent`. One with a `job.json` is named by its `request_digest`."""
    output = Path(os.path.realpath(output))
    names = (hashlib.sha256(os.fsencode(output.name) + key.encode()) for key in (digest, text))
    stored, own = (f".talkport-job-{name.hexdigest()[:16]}" for name in names)
    return (
        found if (found := output.with_name(stored)).exists() else (parent or output.parent) / own
    )


def request_digest(tts: Synthesizer, text: str, options: SpeechOptions) -> str:
    """Stored jobs and batches are found by it, so it must stay the same from release to release."""
    # A pipe has been read by now, and matches no other run.
    given = {n: secrets.token_hex() if v is None else v for n, v in options.for_digest().items()}
    request = json.dumps([tts.manifest.identity, given | {"text": text}], sort_keys=True)
    return hashlib.sha256(request.encode()).hexdigest()[:16]
