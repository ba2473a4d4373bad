"""Finds a checkpoint: a local folder, or a name on the Hugging Face hub."""

import functools
import glob
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

import huggingface_hub as hub
from huggingface_hub.errors import LocalEntryNotFoundError

from talkport.errors import CheckpointError
from talkport.exporter.checkpoint import INDEX_FILE, PICKLE_FILES, SINGLE_FILE, weight_files
from talkport.exporter.hub import HubError, fetch_first_file, patiently
from talkport.exporter.model_name import ADAPTER_CONFIG, ADAPTER_WEIGHTS, has_adapter, local_folder

# Each by its whole name, as the hub's `*` would match every training step's subfolder too.
_MODEL_FILES = ["config.json", SINGLE_FILE, INDEX_FILE, ADAPTER_CONFIG, *ADAPTER_WEIGHTS]
_OTHER_FILES = [f"{kind}_config.json" for kind in ("generation", "preprocessor", "processor")]
_OTHER_FILES += ["tokenizer.json", "tokenizer_config.json", "added_tokens.json", "vocab.json"]
_OTHER_FILES += ["merges.txt", "chat_template.json", "chat_template.jinja"]
_OTHER_FILES += ["speaker_embedding.safetensors"]


@dataclass(frozen=True)
class Located:
    folder: Path
    name: str
    revision: str | None


@dataclass(frozen=True)
class Needs:
    """What to fetch of a checkpoint."""

    tensors: tuple[str, ...] = ("",)  # how their names start
    codec: Callable[[Path], str] | None = None  # its file or subfolder, given the other files


# Sees a hub model's config before its gigabytes of weights are fetched, and may refuse it.
Screen = Callable[[Path], Needs]


def locate(
    model: str, screen: Screen, revision: str | None = None, given_as: str = "as the model"
) -> Located:
    """`given_as` says how a user would name a folder instead."""
    if folder := local_folder(model):
        return Located(folder, folder.resolve().name, None)
    download = functools.partial(_download, model, revision, screen)
    try:
        folder = patiently(model, download, lambda: _cached_snapshot(model, revision, screen))
    except HubError as error:
        if error.lacks_file and _is_adapter(model, revision):
            raise CheckpointError(
                f"{model} holds a LoRA adapter, but not the model that it changes. Download it "
                "(`hf download`), and run: talkport export BASE_MODEL --lora FOLDER -o BUNDLE"
            ) from error
        raise CheckpointError(
            f"{error}, or download it elsewhere and give its folder {given_as}."
        ) from error
    return Located(folder, model, folder.name)


def _download(name: str, revision: str | None, screen: Screen) -> Path:
    config = fetch_first_file(name, "config.json", revision)
    needs, commit = screen(config), config.parent.name
    return _snapshot(name, commit, needs, {*hub.HfApi().list_repo_files(name, revision=commit)})


def _cached_snapshot(name: str, revision: str | None, screen: Screen) -> Path | None:
    """An earlier download, if it is whole."""
    if not isinstance(
        config := hub.try_to_load_from_cache(name, "config.json", None, revision), str
    ):
        return None
    needs = screen(Path(config))
    try:
        folder = _snapshot(name, Path(config).parent.name, needs, listed=None)
    except LocalEntryNotFoundError:
        return None
    return folder if all(map(Path.exists, weight_files(folder, needs.tensors))) else None


def _snapshot(name: str, commit: str, needs: Needs, listed: set[str] | None) -> Path:
    """Without the files that the hub has `listed`, it only looks in the cache."""

    def fetch(*files: str) -> Path:
        patterns = ["config.json", *map(glob.escape, files)]  # it warns if nothing matches
        download = functools.partial(hub.snapshot_download, local_files_only=listed is None)
        folder = Path(download(name, revision=commit, allow_patterns=patterns))
        # If its own request for the list fails, it returns whatever is in the cache.
        if not all((folder / file).exists() for file in (listed or set()) & {*files}):
            raise ConnectionError("its list of files did not arrive")
        return folder

    def fetch_weights(part: PurePosixPath, tensors: tuple[str, ...]) -> None:
        names = [file.name for file in weight_files(folder / part, tensors)]
        if names == [SINGLE_FILE] and not (folder / part / SINGLE_FILE).exists():
            names = [*PICKLE_FILES]
        fetch(*(str(part / file) for file in names))

    folder = fetch(*_MODEL_FILES, *_OTHER_FILES)
    fetch_weights(PurePosixPath(), needs.tensors)
    if needs.codec:
        codec = PurePosixPath(needs.codec(folder))
        fetch(str(codec), *(str(codec / file) for file in _MODEL_FILES))
        fetch_weights(codec, ("",))
    return folder


def _is_adapter(name: str, revision: str | None) -> bool:
    fetch = functools.partial(fetch_first_file, name, ADAPTER_CONFIG, revision)
    try:
        return has_adapter(patiently(name, fetch).parent)
    except HubError:
        return False
