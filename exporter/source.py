"""Finds a checkpoint: a local folder, or a name on the Hugging Face hub."""

import functools
import glob
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath

import huggingface_hub as hub
from huggingface_hub.errors import LocalEntryNotFoundError

from talkport.errors import CheckpointError
from talkport.exporter.checkpoint import INDEX_FILE, PICKLE_FILES, SINGLE_FILE, weight_files
from talkport.exporter.hub import Fetched, HubError, fetch_first_file, find_cached_file, patiently
from talkport.exporter.model_name import (
    ADAPTER_CONFIG,
    ADAPTER_WEIGHTS,
    HubName,
    has_adapter,
    local_folder,
)
from talkport.exporter.outline import OUTLINE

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
    name = HubName.parse(model)
    name = replace(name, revision=revision or name.revision)
    try:
        folder, name = patiently(
            name, lambda: _download(name, screen), lambda: _cached_snapshot(name, screen)
        )
    except HubError as error:
        if error.lacks_file and _is_adapter(name):
            raise CheckpointError(
                f"{model} holds a LoRA adapter, but not the model that it changes. Download it "
                "(`hf download`), and run: talkport export BASE_MODEL --lora FOLDER -o BUNDLE"
            ) from error
        raise CheckpointError(
            f"{error}, or download it elsewhere and give its folder {given_as}."
        ) from error
    return Located(folder, name.unpinned, name.revision)


def _download(name: HubName, screen: Screen) -> Fetched:
    config, name = fetch_first_file(name, "config.json")
    needs = screen(config)
    tree = hub.HfApi().list_repo_tree(name.repository, recursive=True, revision=name.revision)
    sizes = {file.path: file.size for file in tree if isinstance(file, hub.RepoFile)}
    fetch = outline.fetch if (outline := OUTLINE.get()) else _fetch
    return Fetched(_gather(needs, functools.partial(fetch, name, sizes)), name)


def _cached_snapshot(name: HubName, screen: Screen) -> Fetched | None:
    """An earlier download, if it is whole."""
    if not (config := find_cached_file(name, "config.json")):
        return None
    needs = screen(config.path)
    try:
        folder = _gather(needs, functools.partial(_fetch, config.name, None))
    except LocalEntryNotFoundError:
        return None
    whole = all(map(Path.exists, weight_files(folder, needs.tensors)))
    return Fetched(folder, config.name) if whole else None


def _gather(needs: Needs, fetch: Callable[[Sequence[str]], Path]) -> Path:
    """`fetch` gets those of the files that exist, and gives their folder."""

    def fetch_weights(part: PurePosixPath, tensors: tuple[str, ...]) -> None:
        names = [file.name for file in weight_files(folder / part, tensors)]
        if names == [SINGLE_FILE] and not (folder / part / SINGLE_FILE).exists():
            names = [*PICKLE_FILES]
        fetch([str(part / file) for file in names])

    folder = fetch(_MODEL_FILES + _OTHER_FILES)
    fetch_weights(PurePosixPath(), needs.tensors)
    if needs.codec:
        codec = PurePosixPath(needs.codec(folder))
        fetch([str(codec), *(str(codec / file) for file in _MODEL_FILES)])
        fetch_weights(codec, ("",))
    return folder


def _fetch(name: HubName, listed: Collection[str] | None, files: Sequence[str]) -> Path:
    """Without the files that the hub has `listed`, it only looks in the cache."""
    paths = list(map(name.path, ["config.json", *files]))  # it warns if nothing matches
    snapshot = Path(
        hub.snapshot_download(
            name.repository,
            revision=name.revision,
            allow_patterns=list(map(glob.escape, paths)),
            local_files_only=listed is None,
        )
    )
    # If its own request for the list fails, it returns whatever is in the cache.
    if not all((snapshot / path).exists() for path in paths if path in (listed or ())):
        raise ConnectionError("its list of files did not arrive")
    return snapshot / name.path("")


def _is_adapter(name: HubName) -> bool:
    try:
        config = patiently(name, functools.partial(fetch_first_file, name, ADAPTER_CONFIG))
    except HubError:
        return False
    return has_adapter(config.path.parent)
