"""What all that write files share: atomic writes, locks, and the cache's place."""

import contextlib
import os
import secrets
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

import platformdirs
from filelock import FileLock

from talkport.engines.errors import InputError


def cache_folder() -> Path:
    return Path(os.environ.get("TALKPORT_CACHE") or platformdirs.user_cache_dir("talkport"))


def check_writable(path: Path) -> None:
    if path.is_dir():
        raise InputError(f"{path} is a folder. Name a file to write.")
    if not path.parent.is_dir():
        raise InputError(f"Cannot write {path}: there is no folder {path.parent}.")


def is_device(path: Path) -> bool:
    """A pipe or a device, such as /dev/null, is written to and must never be replaced."""
    return path.exists() and not path.is_file() and not path.is_dir()


@contextlib.contextmanager
def locked(path: Path) -> Iterator[None]:
    """Waits for whoever else holds the lock file `path`, and leaves no such file behind."""
    with FileLock(path):
        try:
            yield
        finally:
            # Safe while held: whoever was waiting on this file sees that it is gone, and retries.
            with contextlib.suppress(OSError):
                path.unlink()


@contextlib.contextmanager
def atomic_file(path: Path, scratch: Path | None = None) -> Iterator[BinaryIO]:
    """A file that replaces `path` when the block ends well, and otherwise vanishes.

    It grows beside `path`, or in the folder `scratch` on the same file system.
    """
    check_writable(path)
    if is_device(path):
        with path.open("wb") as device:
            yield device
        return
    target = Path(os.path.realpath(path))
    partial = (scratch or target.parent) / f".talkport-{secrets.token_hex(4)}.partial"
    try:
        with partial.open("xb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        if target.exists():
            shutil.copymode(target, partial)
        partial.replace(target)
    except OSError as error:
        if error.filename in (None, str(partial)):
            error.filename = str(path)
        raise
    finally:
        partial.unlink(missing_ok=True)
