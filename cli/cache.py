"""The `talkport cache` command."""

import shutil
from dataclasses import asdict, dataclass
from pathlib import Path

import click
import msgspec

from talkport.cli import reports
from talkport.cli.options import json_option
from talkport.console import say
from talkport.engines.bundle import peek_manifest
from talkport.errors import InputError
from talkport.exporter import staging
from talkport.files import cache_folder
from talkport.models.cache import is_cached_for
from talkport.models.hub import read_origin

_UNFINISHED = ".talkport-partial"  # as `staging` ends the name of a bundle that it is writing


@dataclass(frozen=True)
class _Cached:
    model: str | None  # None for what an export or a download is writing, or left when killed
    revision: str | None
    size_bytes: int
    folder: str

    @property
    def destination(self) -> Path:
        """The bundle that it is, or was to become."""
        name = self.folder if self.model else self.folder[1:].removesuffix(_UNFINISHED)
        return cache_folder() / name

    def is_of(self, model: str) -> bool:
        names = self.model, f"{self.model}@{self.revision}", self.folder
        return model in names or is_cached_for(self.destination, model)


@click.command()
@click.argument("models", nargs=-1)
@click.option("--clear", is_flag=True, help="Delete them. They are made again when next needed.")
@json_option
def cache(models: tuple[str, ...], clear: bool, as_json: bool) -> None:
    """List the bundles in the cache: all, or those of MODELS."""
    root, found = cache_folder(), _find_all()
    for model in models:
        if not any(cached.is_of(model) for cached in found):
            raise InputError(f"The cache has no {model}. `talkport cache` lists what it has.")
    chosen = [cached for cached in found if not models or any(map(cached.is_of, models))]
    for cached in chosen if clear else ():
        with staging.exclusive(cached.destination):
            if (root / cached.folder).exists():  # or the export that it waited for has finished
                shutil.rmtree(root / cached.folder)
    rows = [("Model", "Commit", "Size", "Folder")] + [
        (c.model or "(unfinished)", c.revision or "-", reports.megabytes(c.size_bytes), c.folder)
        for c in chosen
    ]
    fields = {"folder": str(root), "bundles": list(map(asdict, chosen))}
    reports.print_report(as_json, fields, rows if chosen and not clear else [])
    size = reports.megabytes(sum(cached.size_bytes for cached in chosen))
    say(f"{'Freed' if clear else 'In all,'} {size} in {root}.")


def _find_all() -> list[_Cached]:
    """The folder may be shared, so nothing else in it counts."""
    found = []
    for folder in sorted(cache_folder().glob("*-v1-*")):
        if folder.name.startswith("."):
            if folder.name.endswith(_UNFINISHED):
                found.append(_Cached(None, None, _size(folder), folder.name))
        elif manifest := peek_manifest(folder):
            origin = read_origin(folder)
            source = msgspec.to_builtins(origin) if origin else manifest.get("source", {})
            name, revision = str(source.get("name")), source.get("revision")
            found.append(_Cached(name, revision, _size(folder), folder.name))
    return found


def _size(folder: Path) -> int:
    return sum(file.stat().st_size for file in folder.rglob("*") if file.is_file())
