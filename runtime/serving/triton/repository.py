"""Adds a version of a model to a Triton repository. It refers to nothing outside its folder.

NAME/config.pbtxt       which all versions share
NAME/talkport.json      each file that was written, so that no other is ever replaced
NAME/VERSION/model.py
NAME/VERSION/bundle/
NAME/VERSION/voices/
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
from talkport.runtime.serving.triton.config import Deployment, config_text, instance_kind
from talkport.runtime.serving.triton.voices import SUFFIX, NamedVoices
from talkport.warnings import warn

BUNDLE_FOLDER, VOICES_FOLDER = "bundle", "voices"
_CONFIG_FILE, _RECORDS_FILE = "config.pbtxt", "talkport.json"
# Released repositories hold this line, so the name that it imports can never move.
_MODEL_SOURCE = "from talkport.runtime.serving.triton.backend import TritonPythonModel\n"


def write_model(
    bundle: Bundle,
    repository: Path,
    name: str,
    version: int,
    voices: Sequence[Path],
    deployment: Deployment | None,
) -> None:
    """Other models and versions stay. With no `deployment`, so does an earlier configuration."""
    if not re.fullmatch(r"\w[\w.-]{0,99}", name, re.ASCII):
        raise InputError(
            f"A model cannot be named {name!r}. Use up to 100 ASCII letters, digits, dots, "
            "hyphens and underscores, and start with a letter or a digit."
        )
    if deployment and deployment.threads is not None and bundle.manifest.target != "cpu":
        raise InputError("This bundle runs on a GPU, so it has no use for --threads.")
    NamedVoices(voices, bundle.manifest)
    repository = Path(os.path.realpath(repository))
    model = repository / name
    keeps_config = deployment is None and (model / _CONFIG_FILE).is_file()
    parts = [str(version)] if keeps_config else [str(version), _CONFIG_FILE]
    _check_replaceable(model, parts)
    if keeps_config or _versions(model) - {version}:
        _check_same_kind(bundle, model / _CONFIG_FILE)
    repository.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(".partial", ".talkport-", _scratch_place(repository)) as path:
        staged = Path(path, "repository", name)
        _fill_version(staged / str(version), bundle, voices)
        if not keeps_config:
            config = config_text(bundle.manifest, deployment or Deployment())
            (staged / _CONFIG_FILE).write_text(config)
        records = {name: record_file(staged / name) for name in _files(staged)}
        records |= {n: record for n, record in _records(model).items() if _part(n) not in parts}
        (staged / _RECORDS_FILE).write_bytes(msgspec.json.encode(records))
        sync_files(staged)
        _check_replaceable(model, parts)  # again, as the copy may have taken minutes
        if model.exists():
            replace_folder(staged / str(version), model / str(version), aside=Path(path, "old"))
            for file in *parts[1:], _RECORDS_FILE:
                (staged / file).replace(model / file)
        elif repository.exists():
            staged.rename(model)
        else:
            staged.parent.rename(repository)
    _warn_of_obstacles(bundle, model, version)


def _warn_of_obstacles(bundle: Bundle, model: Path, version: int) -> None:
    if (highest := max(_versions(model))) > version:
        warn(
            f"This is version {version}, and by default Triton serves only the highest, {highest}. "
            f"Remove the higher ones, or give --model-version {highest + 1}."
        )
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
            f"run: talkport build {model / str(version) / BUNDLE_FOLDER}"
        )


def _scratch_place(repository: Path) -> Path:
    """Outside if that can be: Triton takes even a hidden folder for a model, and fails on it."""
    usable = not os.path.ismount(repository) and os.access(repository.parent, os.W_OK)
    return repository.parent if usable or not repository.exists() else repository


def _fill_version(version: Path, bundle: Bundle, voices: Sequence[Path]) -> None:
    for folder in BUNDLE_FOLDER, VOICES_FOLDER:
        (version / folder).mkdir(parents=True)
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


def _check_same_kind(bundle: Bundle, config: Path) -> None:
    text = re.sub("#.*", "", config.read_text(errors="replace")) if config.is_file() else ""
    for kind in set(re.findall("KIND_[CG]PU", text)) - {instance_kind(bundle.manifest)}:
        raise InputError(
            f"A model's versions share {config}, which asks for {kind}, but this bundle's target "
            f"is {bundle.manifest.target}. Choose another --name."
        )


def _check_replaceable(model: Path, parts: Sequence[str]) -> None:
    """`parts` are the version's folder and the files that will be written."""
    if model.parent.exists() and not model.parent.is_dir():
        raise InputError(f"{model.parent} is a file. Name a folder for the repository.")
    check_not_newer(model / parts[0] / BUNDLE_FOLDER)
    if (foreign := _foreign_file(model, parts)) is not None:
        raise InputError(
            f"{foreign} is not as `talkport triton` wrote it, so {model} is left alone. "
            "Move that away, or choose another --name or --model-version."
        )


def _foreign_file(model: Path, parts: Sequence[str]) -> Path | None:
    if model.is_symlink() or model.is_file():
        return model
    if not (records := _records(model)):
        return next((model / name for name in _files(model)), None)
    for name in _files(model):
        path = model / name
        if _part(name) not in parts or path.parent.name == "__pycache__":  # Triton leaves that
            continue
        if name not in records or path.is_symlink() or record_file(path) != records[name]:
            return path
    return None


def _records(model: Path) -> dict[str, FileRecord]:
    try:
        return msgspec.json.decode((model / _RECORDS_FILE).read_bytes(), type=dict[str, FileRecord])
    except (FileNotFoundError, msgspec.DecodeError):
        return {}


def _part(name: str) -> str:
    return name.partition("/")[0]


def _versions(model: Path) -> set[int]:
    return {int(path.name) for path in model.glob("*/") if re.fullmatch("[1-9][0-9]*", path.name)}


def _files(folder: Path) -> list[str]:
    paths = (path for path in folder.rglob("*") if path.is_symlink() or not path.is_dir())
    return sorted(path.relative_to(folder).as_posix() for path in paths)
