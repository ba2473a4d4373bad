"""Makes a bundle appear all at once, and never in place of something else, or of a newer one.

The bundle is built in a hidden folder beside its destination, under a lock, and then swapped in.
What a killed export left there is cleared by the next one.
"""

import contextlib
import os
import shutil
from collections.abc import Iterator
from pathlib import Path

from talkport.engines.bundle import check_not_newer, peek_manifest
from talkport.engines.gpu.records import engine_files
from talkport.engines.manifest import MANIFEST_FILE, THINKER_FOLDER
from talkport.errors import InputError
from talkport.files import locked, replace_folder, sync_files


def check_destination(destination: Path) -> None:
    if not destination.exists():
        return
    if not destination.is_dir():
        raise InputError(f"{destination} is a file. Name a new folder for the bundle.")
    if any(destination.iterdir()) and peek_manifest(destination) is None:
        raise InputError(
            f"{destination} exists and is not a bundle, so it is left alone. "
            "Name a new or empty folder."
        )
    check_not_newer(destination)
    if Path.cwd().is_relative_to(destination):
        raise InputError(
            f"{destination} would be replaced while you are in it. "
            "Name a new folder, or run the export from outside."
        )
    if os.path.ismount(destination):
        raise InputError(
            f"{destination} is a mount point, which cannot be replaced in one step. "
            f"Name a folder inside it, such as {destination / 'bundle'}."
        )


@contextlib.contextmanager
def exclusive(destination: Path) -> Iterator[None]:
    """Waits for any other export to `destination`."""
    destination.parent.mkdir(parents=True, exist_ok=True)
    with locked(_beside(destination, "lock")):
        aside = _beside(destination, "old")
        if aside.exists() and not destination.exists():
            aside.rename(destination)
        _remove(aside)
        yield


@contextlib.contextmanager
def staged(destination: Path) -> Iterator[Path]:
    """An empty folder that replaces `destination` if the block ends well. Use it `exclusive`ly."""
    staging = _beside(destination, "partial")
    _remove(staging)
    staging.mkdir()
    try:
        yield staging
        sync_files(staging)
        check_destination(destination)
        if destination.exists():
            _link_foreign_files(destination, staging)
        replace_folder(staging, destination, aside := _beside(destination, "old"))
        _remove(aside)
    finally:
        _remove(staging)


def _link_foreign_files(old: Path, new: Path) -> None:
    """Whatever the user keeps in the bundle's folder stays there."""
    ours = _own_files(old) | {old / path.relative_to(new) for path in new.rglob("*")}
    thinker, had_thinker = old / THINKER_FOLDER, (peek_manifest(old) or {}).get("thinker")
    if had_thinker:
        ours |= {thinker, *_own_files(thinker)}
    if thinker.is_dir() and not thinker.is_symlink() and not ours.issuperset(thinker.iterdir()):
        ours.discard(thinker)
    shutil.copytree(
        old,
        new,
        symlinks=True,
        dirs_exist_ok=True,
        copy_function=_link,
        ignore=lambda folder, names: [name for name in names if Path(folder, name) in ours],
    )


def _own_files(folder: Path) -> set[Path]:
    listed = (peek_manifest(folder) or {}).get("files")
    names = MANIFEST_FILE, *(listed if isinstance(listed, dict) else ())
    engines = (path for graph in folder.glob("*.onnx") for path in engine_files(folder, graph.stem))
    return {*engines, *(folder / name for name in names)}


def _link(source: str, destination: str) -> None:
    """The same file, not a copy, so that it may be huge or still being written."""
    try:
        os.link(source, destination)
    except OSError:  # a file system without hard links
        shutil.copy2(source, destination)


def _beside(destination: Path, kind: str) -> Path:
    return destination.with_name(f".{destination.name}.talkport-{kind}")


def _remove(folder: Path) -> None:
    for parent, _, _ in os.walk(folder):  # the user's folders may be read-only
        with contextlib.suppress(OSError):
            Path(parent).chmod(0o700)
    shutil.rmtree(folder, ignore_errors=True)
