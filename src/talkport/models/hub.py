"""Fetches a bundle that someone has put on the Hugging Face hub. It needs no torch."""

import functools
import shutil
from pathlib import Path

from talkport.console import require
from talkport.engines.bundle import open_parts, peek_manifest
from talkport.engines.manifest import MANIFEST_FILE, THINKER_FOLDER
from talkport.errors import BundleError
from talkport.exporter import staging


def fetch_bundle(name: str, destination: Path) -> bool:
    """False if the hub does not show a bundle there. The name may then be a checkpoint's."""
    require("huggingface_hub", f"{name} is not a folder, and looking for it on the hub")
    import huggingface_hub as hub

    from talkport.exporter.hub import HubError, fetch_first_file, patiently

    def cached_checkpoint() -> Path | None:
        config = hub.try_to_load_from_cache(name, "config.json")
        return Path(config) if isinstance(config, str) else None

    def download(snapshot: Path, folder: Path) -> None:
        files = _files(snapshot)
        if (peek_manifest(snapshot) or {}).get("thinker"):
            inner = fetch_first_file(name, f"{THINKER_FOLDER}/{MANIFEST_FILE}", snapshot.name)
            files += [f"{THINKER_FOLDER}/{file}" for file in _files(inner.parent)]
        for file in files:
            hub.hf_hub_download(name, file, revision=snapshot.name, local_dir=folder)

    def refusal(error: HubError) -> BundleError:
        return BundleError(f"{error}, or download it elsewhere and give its folder as the model.")

    try:
        ask = functools.partial(fetch_first_file, name, MANIFEST_FILE)
        snapshot = patiently(name, ask, cached_checkpoint).parent
    except HubError as error:
        if error.may_pass or error.lacks_model:
            raise refusal(error) from error
        return False
    if peek_manifest(snapshot) is None:
        return False
    with staging.exclusive(destination):
        if destination.exists():  # another run was first
            return True
        with staging.staged(destination) as folder:
            try:
                patiently(name, functools.partial(download, snapshot, folder))
            except HubError as error:
                raise refusal(error) from error
            shutil.rmtree(folder / ".cache", ignore_errors=True)
            open_parts(folder, hash_all=True)
    return True


def _files(folder: Path) -> list[str]:
    """Those that its manifest lists. An engine suits one GPU, so it is not among them."""
    listed = (peek_manifest(folder) or {}).get("files")
    return [MANIFEST_FILE, *(listed if isinstance(listed, dict) else ())]
