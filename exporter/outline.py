"""A hub checkpoint without its weights: the small files, and each tensor's type and shape."""

import contextlib
import io
import tempfile
import zipfile
from collections.abc import Iterator, Mapping, Sequence
from contextvars import ContextVar
from pathlib import Path

import huggingface_hub as hub
from huggingface_hub.errors import SafetensorsParsingError

from talkport.errors import CheckpointError
from talkport.exporter.model_name import ADAPTER_WEIGHTS, HubName
from talkport.exporter.tensor_files import Shapes, read_pickle, write_shapes

_WEIGHTS = ".safetensors", ".pth", ".bin"
_READ_FOR_VALUES = *ADAPTER_WEIGHTS, "speaker_embedding.safetensors"
_BLOCK_BYTES = 1 << 16


class Outline:
    """It lays files out as the hub has them, with `write_shapes` in place of each of weights."""

    def __init__(self, root: Path) -> None:
        self._root = root
        self._sizes: dict[Path, int] = {}

    @property
    def download_bytes(self) -> int:
        """Of the files that were asked for, had they been fetched whole."""
        return sum(self._sizes.values())

    def fetch(self, name: HubName, sizes: Mapping[str, int], files: Sequence[str]) -> Path:
        folder = self._root / name.repository
        for path in map(name.path, files):
            if path not in sizes or (file := folder / path) in self._sizes:
                continue
            if file.suffix in _WEIGHTS and file.name not in _READ_FOR_VALUES:
                file.parent.mkdir(parents=True, exist_ok=True)
                write_shapes(file, _fetch_shapes(name, path))
            else:
                hub.hf_hub_download(name.repository, path, revision=name.revision, local_dir=folder)
            self._sizes[file] = sizes[path]
        return folder / name.path("")


OUTLINE = ContextVar[Outline | None]("outline", default=None)


@contextlib.contextmanager
def outlining() -> Iterator[Outline]:
    """All that is located on the hub meanwhile is outlined, even a codec that a family names."""
    with tempfile.TemporaryDirectory(prefix="talkport-") as root:
        token = OUTLINE.set(outline := Outline(Path(root)))
        try:
            yield outline
        finally:
            OUTLINE.reset(token)


def _fetch_shapes(name: HubName, path: str) -> Shapes:
    try:
        if path.endswith(".safetensors"):
            header = hub.HfApi().parse_safetensors_file_metadata(
                name.repository, path, revision=name.revision
            )
            return {key: (t.dtype, tuple(t.shape)) for key, t in header.tensors.items()}
        hollow = _fetch_hollow(place := f"{name.repository}@{name.revision}/{path}")
    except (SafetensorsParsingError, zipfile.BadZipFile, ValueError) as error:
        raise CheckpointError(f"{path} in {name.repository} is damaged on the hub.") from error
    return {key: (e.dtype, e.shape) for key, e in read_pickle(Path(place), hollow).items()}


def _fetch_hollow(place: str) -> io.BytesIO:
    """torch saves a zip archive, with the tensors' values in its folder `data`."""
    files, hollow = hub.HfFileSystem(skip_instance_cache=True), io.BytesIO()
    with (
        files.open(place, "rb", block_size=_BLOCK_BYTES) as file,
        zipfile.ZipFile(file) as whole,
        zipfile.ZipFile(hollow, "w") as copy,
    ):
        for member in whole.namelist():
            copy.writestr(member, b"" if "/data/" in member else whole.read(member))
    return io.BytesIO(hollow.getvalue())
