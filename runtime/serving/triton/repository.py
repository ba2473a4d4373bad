"""Adds a model to a Triton repository, all at once. It refers to nothing outside its folder.

NAME/config.pbtxt
NAME/talkport.json      each file that was written, so that no other is ever replaced
NAME/1/model.py
NAME/1/bundle/
NAME/1/voices/
"""

import os
import re
import shlex
import shutil
import tempfile
from collections.abc import Sequence
from pathlib import Path

import msgspec

from talkport.engines.bundle import Bundle, check_not_newer, record_file
from talkport.engines.gpu.records import engine_files, read_record
from talkport.engines.manifest import MANIFEST_FILE, FileRecord
from talkport.errors import InputError
from talkport.files import replace_folder, sync_files
from talkport.runtime.serving.triton.config import Deployment, config_text
from talkport.runtime.serving.triton.voices import SUFFIX, SavedVoices
from talkport.warnings import warn

BUNDLE_FOLDER, VOICES_FOLDER = "bundle", "voices"
_VERSION = "1"
_RECORDS_FILE = "talkport.json"
# Released repositories hold this line, so the name that it imports can never move.
_MODEL_SOURCE = "from talkport.runtime.serving.triton.backend import TritonPythonModel\n"


def write_model(
    bundle: Bundle, repository: Path, name: str, voices: Sequence[Path], deployment: Deployment
) -> None:
    """`repository` may be new, or hold other models."""
    if not re.fullmatch(r"\w[\w.-]{0,99}", name, re.ASCII):
        raise InputError(
            f"A model cannot be named {name!r}. Use up to 100 ASCII letters, digits, dots, "
            "hyphens and underscores, and start with a letter or a digit."
        )
    if deployment.threads is not None and bundle.manifest.target != "cpu":
        raise InputError("This bundle runs on a GPU, so it has no use for --threads.")
    SavedVoices(voices, bundle.manifest)
    repository = Path(os.path.realpath(repository))
    model = repository / name
    _check_replaceable(model)
    repository.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(".partial", ".talkport-", _scratch_place(repository)) as path:
        staged = Path(path, "repository", name)
        _fill(staged, bundle, voices, deployment)
        _check_replaceable(model)  # again, as the copy may have taken minutes
        if repository.exists():
            replace_folder(staged, model, aside=Path(path, "old"))
        else:
            staged.parent.rename(repository)
    _warn_of_obstacles(bundle, model)


def _warn_of_obstacles(bundle: Bundle, model: Path) -> None:
    # Triton 2.51 starts its Python with an unquoted path, and hangs on a space in it.
    if shlex.quote(model.as_posix()) != model.as_posix():
        warn(
            f"Triton cannot load a model from a path such as {model}. Move or mount the "
            "repository at one of plain ASCII, without spaces."
        )
    graphs = bundle.manifest.graphs
    if bundle.manifest.target == "tensorrt" and not all(read_record(bundle, g) for g in graphs):
        warn(
            "The bundle's engines are not built. Before Triton starts, run this where it will "
            f"run: talkport build {model / _VERSION / BUNDLE_FOLDER}"
        )


def _scratch_place(repository: Path) -> Path:
    """Outside if that can be: Triton takes even a hidden folder for a model, and fails on it."""
    usable = not os.path.ismount(repository) and os.access(repository.parent, os.W_OK)
    return repository.parent if usable or not repository.exists() else repository


def _fill(model: Path, bundle: Bundle, voices: Sequence[Path], deployment: Deployment) -> None:
    version = model / _VERSION
    for folder in BUNDLE_FOLDER, VOICES_FOLDER:
        (version / folder).mkdir(parents=True)
    (model / "config.pbtxt").write_text(config_text(bundle.manifest, deployment))
    (version / "model.py").write_text(_MODEL_SOURCE)
    names = [MANIFEST_FILE, *bundle.manifest.files]
    for graph in bundle.manifest.graphs:
        if read_record(bundle, graph):
            names += [file.name for file in engine_files(bundle.folder, graph)]
    with bundle.reading():
        for name in names:
            shutil.copyfile(bundle.folder / name, version / BUNDLE_FOLDER / name)
    for voice in voices:
        shutil.copyfile(voice, version / VOICES_FOLDER / f"{voice.stem}{SUFFIX}")
    records = {name: record_file(model / name) for name in _files(model)}
    (model / _RECORDS_FILE).write_bytes(msgspec.json.encode(records))
    sync_files(model)


def _check_replaceable(model: Path) -> None:
    if model.parent.exists() and not model.parent.is_dir():
        raise InputError(f"{model.parent} is a file. Name a folder for the repository.")
    check_not_newer(model / _VERSION / BUNDLE_FOLDER)
    if (foreign := _foreign_file(model)) is not None:
        raise InputError(
            f"{foreign} is not as `talkport triton` wrote it, so {model} is left alone. "
            "Move that away, or choose another --name."
        )


def _foreign_file(model: Path) -> Path | None:
    if model.is_symlink() or model.is_file():
        return model
    try:
        written = (model / _RECORDS_FILE).read_bytes()
        records = msgspec.json.decode(written, type=dict[str, FileRecord])
    except (FileNotFoundError, msgspec.DecodeError):
        return next((model / name for name in _files(model)), None)
    for name in _files(model):
        path = model / name
        if name == _RECORDS_FILE or path.parent.name == "__pycache__":  # Triton leaves that
            continue
        if name not in records or path.is_symlink() or record_file(path) != records[name]:
            return path
    return None


def _files(folder: Path) -> list[str]:
    paths = (path for path in folder.rglob("*") if path.is_symlink() or not path.is_dir())
    return sorted(path.relative_to(folder).as_posix() for path in paths)
