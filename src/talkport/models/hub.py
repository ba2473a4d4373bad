"""Fetches a bundle that someone has put on the Hugging Face hub. It needs no torch."""

import functools
import shutil
from pathlib import Path

import msgspec

from talkport.console import require
from talkport.engines.bundle import open_parts, peek_manifest
from talkport.engines.manifest import MANIFEST_FILE, THINKER_FOLDER
from talkport.errors import BundleError
from talkport.exporter import staging
from talkport.exporter.model_name import HubName

_ORIGIN_FILE = ".fetched.json"


class Origin(msgspec.Struct, frozen=True):
    """Where a bundle itself was fetched from. Its manifest's `source` is its checkpoint."""

    name: str
    revision: str | None


def read_origin(folder: Path) -> Origin | None:
    try:
        return msgspec.json.decode((folder / _ORIGIN_FILE).read_bytes(), type=Origin)
    except (FileNotFoundError, msgspec.DecodeError):
        return None


def fetch_bundle(model: str, destination: Path) -> bool:
    """False if the hub does not show a bundle there. The name may then be a checkpoint's."""
    require("huggingface_hub", f"{model} is not a folder, and looking for it on the hub")
    import huggingface_hub as hub

    from talkport.exporter.hub import HubError, fetch_first_file, find_cached_file, patiently

    def download(folder: Path) -> None:
        files, scratch = _files(manifest.parent), folder / ".download"
        if (peek_manifest(manifest.parent) or {}).get("thinker"):
            inner = fetch_first_file(name, f"{THINKER_FOLDER}/{MANIFEST_FILE}").path
            files += [f"{THINKER_FOLDER}/{file}" for file in _files(inner.parent)]
        for path in map(name.path, files):
            hub.hf_hub_download(name.repository, path, revision=name.revision, local_dir=scratch)
        shutil.rmtree(scratch / ".cache", ignore_errors=True)
        for fetched in list((scratch / name.path("")).iterdir()):
            fetched.rename(folder / fetched.name)
        shutil.rmtree(scratch)

    def refusal(error: HubError) -> BundleError:
        return BundleError(f"{error}, or download it elsewhere and give its folder as the model.")

    name = HubName.parse(model)
    try:
        ask = functools.partial(fetch_first_file, name, MANIFEST_FILE)
        cached_checkpoint = functools.partial(find_cached_file, name, "config.json")
        manifest, name = patiently(name, ask, cached_checkpoint)
    except HubError as error:
        if error.may_pass or error.lacks_model:
            raise refusal(error) from error
        return False
    if peek_manifest(manifest.parent) is None:
        return False
    with staging.exclusive(destination):
        if destination.exists():  # another run was first
            return True
        with staging.staged(destination) as folder:
            try:
                patiently(name, functools.partial(download, folder))
            except HubError as error:
                raise refusal(error) from error
            open_parts(folder, hash_all=True)
            origin = Origin(name.unpinned, name.revision)
            (folder / _ORIGIN_FILE).write_bytes(msgspec.json.encode(origin))
    return True


def _files(folder: Path) -> list[str]:
    """Those that its manifest lists. An engine suits one GPU, so it is not among them."""
    listed = (peek_manifest(folder) or {}).get("files")
    return [MANIFEST_FILE, *(listed if isinstance(listed, dict) else ())]
