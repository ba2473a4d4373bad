"""Whose files a folder holds, where talkport chose their names: a batch's numbers, or chapters."""

import contextlib
import hashlib
import os
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path

import msgspec

from talkport.console import say
from talkport.errors import InputError
from talkport.files import atomic_file, locked

RECORD = ".talkport-outputs"


class _Entry(msgspec.Struct):
    sources: list[str]  # digests of paths
    group: str = ""  # which the files of one set share
    sha256: str = ""


class Written:
    """As one run sees it. A file is its own if it shares a source, such as the document."""

    def __init__(self, folder: Path, sources: Iterable[Path | None], group: str = "") -> None:
        self._folder, self._group = folder, group
        real = [path.resolve() for path in sources if path and (path.is_file() or path.is_dir())]
        self._sources = [_digest(s) for path in real for s in _spellings(path, folder.resolve())]

    def check(self, names: Iterable[str]) -> None:
        entries = self._read()
        for name in filter(entries.__contains__, names):
            if not self._owns(entries[name]) and (self._folder / name).is_file():
                raise InputError(
                    f"{self._folder / name} was made from another file, and would be replaced. "
                    "Move or delete it, or write to another folder."
                )

    def claim(self, names: Collection[str]) -> None:
        """Before they are written."""
        with self._changing() as entries:
            self.check(names)
            entries |= dict.fromkeys(names, _Entry(self._sources, self._group))

    def settle(self, names: Collection[str], *, whole: bool) -> None:
        """After they are. A `whole` set replaces the one before, except for changed files."""
        with self._changing() as entries:
            for name in entries.keys() & names:
                entries[name].sha256 = _contents(self._folder / name)
            for name in entries.keys() - names if whole else ():
                if entries[name].group == self._group and self._owns(entries[name]):
                    self._remove(name, entries.pop(name).sha256, names)

    def _remove(self, name: str, sha256: str, others: Collection[str]) -> None:
        path = self._folder / name
        # Where case does not count, a title that changed only in that names the same file.
        alike = (self._folder / other for other in others if other.casefold() == name.casefold())
        if path.name != name or not path.is_file() or any(map(path.samefile, alike)):
            return
        if _contents(path) == sha256:
            path.unlink()
        else:
            say(f"{path} is no longer a chapter. It is kept, as it may have been changed.")

    def _owns(self, entry: _Entry) -> bool:
        return not set(entry.sources).isdisjoint(self._sources)

    def _read(self) -> dict[str, _Entry]:
        try:
            return msgspec.json.decode((self._folder / RECORD).read_bytes(), type=dict[str, _Entry])
        except (FileNotFoundError, msgspec.DecodeError):
            return {}

    @contextlib.contextmanager
    def _changing(self) -> Iterator[dict[str, _Entry]]:
        with locked(self._folder / f"{RECORD}.lock"):
            yield (entries := self._read())
            if self._sources:  # a pipe's or an argument's files could not be known again
                with atomic_file(self._folder / RECORD) as file:
                    file.write(msgspec.json.encode(entries))


def _spellings(source: Path, folder: Path) -> Iterator[str]:
    """So that the folder may move, with its source or without."""
    yield str(source)
    with contextlib.suppress(ValueError):  # it is on another drive
        yield os.path.relpath(source, folder)


def _digest(text: str) -> str:
    return hashlib.sha256(os.fsencode(text)).hexdigest()[:16]


def _contents(path: Path) -> str:
    if not path.is_file():
        return ""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
