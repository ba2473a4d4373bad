"""Finds the bundle for a model's name, and fetches or exports it into the cache if need be."""

import contextlib
import hashlib
import itertools
import json
import os
import re
import shlex
import shutil
from dataclasses import replace
from pathlib import Path

from talkport.console import say
from talkport.engines.bundle import open_parts, peek_manifest
from talkport.engines.gpu import library
from talkport.engines.gpu.cuda import select_gpu
from talkport.engines.kernels import installed_kernels
from talkport.engines.manifest import EXPORT_REVISION, BaseManifest, Precision
from talkport.errors import (
    BundleError,
    CheckpointError,
    DamagedBundleError,
    InputError,
    TalkportError,
    os_errors_as,
)
from talkport.exporter.model_name import is_checkpoint, is_demo, local_folder
from talkport.exporter.options import ExportOptions
from talkport.files import cache_folder
from talkport.models.exporting import describe_terms, run_export
from talkport.models.hub import fetch_bundle
from talkport.warnings import warn

DEMO_BUNDLE = Path(__file__).with_name("demo")  # `make demo-bundle` writes it
# Their order goes into the names of cached exports, so add new ones at the end.
_MODEL_FILES = ["*.json", "*.safetensors", "*.pth", "merges.txt", "*/config.json"]
_MODEL_FILES += ["*/*.safetensors", "adapter_model.bin"]
_MODEL_FILES += ["pytorch_model.bin", "*/pytorch_model.bin", "*/model.pth", "chat_template.jinja"]


def find_bundle(
    model: str, device: int | None, *, thinker: bool | None = False, instead: str = ""
) -> Path:
    """`model` itself if it is a bundle, and otherwise the one that the name stands for.

    With advice on what to do `instead`, a checkpoint is refused and not exported.
    """
    with os_errors_as(BundleError, f"Cannot open {model}"):
        path = Path(model)
        if path.is_dir() and (peek_manifest(path) or not is_checkpoint(model)):
            return path  # if it is no bundle either, loading says so
        if instead and is_checkpoint(model):
            raise InputError(f"{model} is a checkpoint. {instead}")
        if is_demo(model) and device is None:
            return DEMO_BUNDLE
        return _find_in_cache(model, device, thinker, instead)


def is_cached_for(folder: Path, model: str) -> bool:
    try:
        return folder.name.startswith(_cache_key(model))
    except CheckpointError:
        return False


class _Entry:
    """The cache's bundles of one name: NAME, and beside it NAME-2, NAME-r4 and so on.

    The cache is ours, so a damaged one is removed. One that is too new, or that cannot be read just
    now, may serve another program or a later run, so it is skipped and kept.
    """

    def __init__(self, name: str) -> None:
        self._first = cache_folder() / name
        self._skipped: dict[Path, BundleError] = {}
        self.usable: dict[Path, BaseManifest] = {}
        for folder in sorted(self._first.parent.glob(f"{name}*")):
            if re.fullmatch(r"(-r?\d+)?", folder.name.removeprefix(name)):
                try:
                    self.usable[folder] = open_parts(folder).main.manifest
                except DamagedBundleError:
                    shutil.rmtree(folder, ignore_errors=True)
                except BundleError as error:
                    self._skipped[folder] = error

    def newest(self) -> Path:
        return max(self.usable, key=lambda folder: self.usable[folder].export_revision)

    def free_folder(self) -> Path:
        """Where to put a new one. Runs that start together choose the same place."""
        folder, number = self._first, 1
        while folder in self._skipped:
            say(f"Skipping a cached bundle. {self._skipped[folder]}")
            number += 1
            folder = self._first.with_name(f"{self._first.name}-{number}")
        return folder


def _find_in_cache(model: str, device: int | None, thinker: bool | None, instead: str) -> Path:
    try:
        checkpoint = local_folder(model)
    except CheckpointError as error:
        raise BundleError(f"{model} is not a bundle. {error}") from None
    if (fetched := _Entry(f"{_cache_key(model)}-hub")).usable:
        return fetched.newest()
    options = replace(_default_options(device), thinker=thinker)
    kind = f"{options.target}-{options.precision}{'-thinker' * bool(thinker)}"
    if (exported := _Entry(f"{_cache_key(model)}-{kind}")).usable and not instead:
        if _is_outdated(exported.usable[folder := exported.newest()]):
            warn(
                f"An earlier talkport exported {folder}. To export it again with today's graphs, "
                f"first run: talkport cache --clear {shlex.quote(model)}"
            )
        return folder
    if not checkpoint and fetch_bundle(model, folder := fetched.free_folder()):
        say(f"Fetched {model} to {folder}. Later runs start from there.")
    elif instead:
        raise InputError(f"The hub shows no bundle at {model}. {instead}")
    else:
        try:
            run_export(model, folder := exported.free_folder(), options, keep_existing=True)
        except TalkportError as error:
            if checkpoint:
                raise
            raise BundleError(str(error)) from error  # it may be a bundle's path, mistyped
        say(f"Exported {model} to {folder}. Later runs start from there.")
    describe_terms(open_parts(folder).main.manifest)
    return folder


def _is_outdated(manifest: BaseManifest) -> bool:
    # Where the kernels are missing, an export from before them is the faster one.
    better_as_it_is = manifest.target == "cpu" and not (
        manifest.kernels or installed_kernels().instruction_set
    )
    return manifest.export_revision < EXPORT_REVISION and not better_as_it_is


def _default_options(device: int | None) -> ExportOptions:
    if device is None:
        return ExportOptions()
    precision: Precision = "bf16" if select_gpu(device).has_bf16 else "fp16"
    if library.is_installed():
        return ExportOptions(target="tensorrt", precision=precision, device=device)
    return ExportOptions(target="cuda", precision=precision)


def _cache_key(model: str) -> str:
    """A hub name is exported once. A folder is exported again when its model files change."""
    name, identity = model, [model]
    if folder := local_folder(model):
        folder = folder.resolve()
        name, identity = folder.name, [str(folder)]
        for place, pattern in itertools.product([folder, *_outside_codec(folder)], _MODEL_FILES):
            for file in sorted(place.glob(pattern)):
                status = file.stat()
                identity.append(f"{file} {status.st_size} {status.st_mtime_ns}")
    digest = hashlib.sha256(os.fsencode("\n".join(identity))).hexdigest()[:12]
    label = re.sub(r"[^A-Za-z0-9.]+", "-", name).strip(".-")[:64] or "model"
    return f"{label}-v1-{digest}"


def _outside_codec(folder: Path) -> list[Path]:
    """Higgs's processor may name a folder elsewhere. An export reports any fault in that file."""
    with contextlib.suppress(OSError, ValueError, LookupError, TypeError, RecursionError):
        processor = json.loads((folder / "processor_config.json").read_bytes())
        name = processor["audio_tokenizer"]["audio_tokenizer_name_or_path"]
        for codec in filter(Path.is_dir, [folder / name, Path(name)]):
            return [] if codec.parent == folder else [codec.resolve()]
    return []
