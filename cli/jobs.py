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
from talkport.files import cache_folder, is_device, locked
from talkport.runtime.options import SpeechOptions

KEPT = "What was finished is kept. Run the same command again to go on."


@contextlib.contextmanager
def hidden_project(folder: Path, output: Path) -> Iterator[Project]:
    """It is deleted if the block ends well, or if it holds no speech."""
    with _reported_as(output, folder), locked(folder.with_suffix(".lock")):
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


@contextlib.contextmanager
def _reported_as(output: Path, folder: Path) -> Iterator[None]:
    """The user knows nothing of the hidden folder, which is on the same disk as the output."""
    try:
        yield
    except OSError as error:
        if str(error.filename).startswith(str(folder)) and _is_file(output):
            error.filename = str(output)
        raise


def _is_file(output: Path) -> bool:
    return str(output) != "-" and not is_device(output)


def home_of(output: Path, key: bytes) -> Path:
    """What to keep a project beside. For a pipe or a device, `key` names a place in the cache."""
    if _is_file(output):
        return Path(os.path.realpath(output))
    cache_folder().mkdir(parents=True, exist_ok=True)
    return cache_folder() / hashlib.sha256(key).hexdigest()


def job(output: Path, text: str, digest: str) -> AbstractContextManager[Project]:
    """A whole text's. A folder that has a `job.json` is named by its `request_digest` instead."""
    home = home_of(output, text.encode())
    names = (hashlib.sha256(os.fsencode(home.name) + key.encode()) for key in (digest, text))
    stored, own = (home.with_name(f".talkport-job-{name.hexdigest()[:16]}") for name in names)
    return hidden_project(stored if stored.exists() else own, output)


def request_digest(tts: Synthesizer, text: str, options: SpeechOptions) -> str:
    """Stored jobs and batches are found by it, so it must stay the same from release to release."""
    # A pipe has been read by now, and matches no other run.
    given = {n: secrets.token_hex() if v is None else v for n, v in options.for_digest().items()}
    request = json.dumps([tts.manifest.identity, given | {"text": text}], sort_keys=True)
    return hashlib.sha256(request.encode()).hexdigest()[:16]
