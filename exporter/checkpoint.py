"""Reads a checkpoint folder: its JSON files, and its weights one tensor at a time.

A family `take`s each tensor with the shape that its config implies and `skip`s what it does not
need. `check_all_used` then refuses whatever is left, so no tensor is passed over silently.
"""

import functools
import itertools
import json
import pickle
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import msgspec
import torch
from safetensors import SafetensorError, safe_open
from torch import Tensor
from torch.linalg import vector_norm

from talkport.engines.manifest import FileName
from talkport.errors import CheckpointError, first_line
from talkport.exporter.weights import Weight, derive

T = TypeVar("T")

_SINGLE_FILE = "model.safetensors"
_INDEX_FILE = "model.safetensors.index.json"
_FLOAT_TYPES = {torch.bfloat16: "BF16", torch.float16: "F16", torch.float32: "F32"}
_WEIGHT_NORMS = (
    ("weight_g", "weight_v"),
    ("parametrizations.weight.original0", "parametrizations.weight.original1"),
)
_REOPEN_BYTES = 64 << 20
_LFS_POINTER = b"version https://git-lfs"


class _Index(msgspec.Struct):
    weight_map: dict[str, FileName]


@dataclass(frozen=True)
class _Entry:
    file: Path
    shape: tuple[int, ...]
    dtype: str
    read: Callable[[slice], Tensor]  # some rows, as float32


class Checkpoint:
    def __init__(self, place: Path, needed: tuple[str, ...] = ("",)) -> None:
        """`place` is a folder of safetensors, or a pickle. Names that start as `needed` count."""
        if not place.exists():
            raise CheckpointError(f"{place} is missing. Download the whole checkpoint.")
        self.folder = place
        self._entries: dict[str, _Entry] = {}
        for file in weight_files(place, needed) if place.is_dir() else [place]:
            entries = _read_header(file) if place.is_dir() else _read_pickle(file)
            for name, entry in entries.items():
                if name in self._entries:
                    other = self._entries[name].file.name
                    raise CheckpointError(f"Tensor {name} is in both {file} and {other}.")
                self._entries[name] = entry
        self._unused = {name for name in self._entries if name.startswith(needed)}

    def has(self, name: str) -> bool:
        return name in self._entries

    def count(self, pattern: str) -> int:
        """How many tensors there are, with 0, 1, 2 and so on in place of the `{}`."""
        return next(i for i in itertools.count() if not self.has(pattern.format(i)))

    def size(self, name: str, axis: int = 0) -> int:
        """For a model that has no config."""
        shape = self._find(name).shape
        if axis >= len(shape):
            raise CheckpointError(
                f"Tensor {name} in {self.folder} has too few axes: {list(shape)}."
            )
        return shape[axis]

    def take(self, name: str, *shape: int) -> Weight:
        """The tensor as float32."""
        entry = self._find(name)
        if entry.shape != shape:
            raise CheckpointError(
                f"Tensor {name} in {entry.file} has shape {list(entry.shape)}, "
                f"but the config calls for {list(shape)}."
            )
        if entry.dtype not in _FLOAT_TYPES.values():
            raise CheckpointError(
                f"Tensor {name} in {entry.file} is {entry.dtype}. "
                f"Use an unquantised checkpoint ({', '.join(_FLOAT_TYPES.values())})."
            )
        self._unused.discard(name)
        return Weight(shape, torch.float32, lambda: self._read(name, slice(None)))

    def take_layer(self, layer: str, outputs: int, *inputs: int) -> tuple[Weight, Weight]:
        """A layer's weight and bias."""
        return self.take(f"{layer}.weight", outputs, *inputs), self.take(f"{layer}.bias", outputs)

    def take_kernel(self, layer: str, *shape: int, axis: int = 0) -> Weight:
        """A layer's weight, with any weight normalisation along `axis` folded in."""
        others = [i for i in range(len(shape)) if i != axis]
        gains = [size if i == axis else 1 for i, size in enumerate(shape)]
        for gain, direction in _WEIGHT_NORMS:
            if self.has(f"{layer}.{direction}"):
                v, g = (
                    self.take(f"{layer}.{direction}", *shape),
                    self.take(f"{layer}.{gain}", *gains),
                )
                return derive(lambda v, g: v * (g / vector_norm(v, 2, others, True)), v, g)
        return self.take(f"{layer}.weight", *shape)

    def take_rows(self, name: str, shape: tuple[int, ...], first: int, count: int) -> Weight:
        """Part of a tensor, which is all that is ever read of it."""
        self.take(name, *shape)
        rows = slice(first, first + count)
        return Weight((count, *shape[1:]), torch.float32, lambda: self._read(name, rows))

    def take_parts(self, name: str, counts: Sequence[int], width: int) -> list[Weight]:
        """Matrices of `counts` rows that are stored one after another."""
        *starts, rows = itertools.accumulate(counts, initial=0)
        return [
            self.take_rows(name, (rows, width), *part) for part in zip(starts, counts, strict=True)
        ]

    def take_in_blocks(self, name: str, *shape: int, rows: int) -> list[Weight]:
        """A tensor too large to hold at once, as blocks of `rows`."""
        starts = range(0, shape[0], rows)
        return [self.take_rows(name, shape, i, min(rows, shape[0] - i)) for i in starts]

    def skip(self, *prefixes: str) -> None:
        self._unused = {name for name in self._unused if not name.startswith(prefixes)}

    def skip_endings(self, *endings: str) -> None:
        self._unused = {name for name in self._unused if not name.endswith(endings)}

    def check_all_used(self) -> None:
        if self._unused:
            first, *others = sorted(self._unused)
            more = f" and {len(others)} more" if others else ""
            raise CheckpointError(
                f"{self.folder} has tensors that its config does not call for: {first}{more}. "
                "Check that the weights and config.json belong together."
            )

    def _find(self, name: str) -> _Entry:
        if name not in self._entries:
            raise CheckpointError(
                f"{self.folder} has no tensor {name}, which its config calls for. "
                "Check that the weights and config.json belong together."
            )
        return self._entries[name]

    def _read(self, name: str, rows: slice) -> Tensor:
        file, values = self._entries[name].file, self._entries[name].read(rows)
        if not all(extreme.isfinite() for extreme in values.aminmax()):
            raise CheckpointError(
                f"Tensor {name} in {file} holds NaN or infinity. Download the checkpoint again."
            )
        return values


def read_text(path: Path) -> str:
    _check_present(path)
    try:
        return path.read_text("utf-8-sig")
    except UnicodeDecodeError as error:
        raise CheckpointError(f"{path} is not UTF-8 text. Download it again.") from error


def read_json(path: Path, schema: type[T]) -> T:
    _check_present(path)
    try:
        # The standard parser takes the byte-order marks and UTF-16 that editors leave behind.
        return msgspec.convert(json.loads(path.read_bytes()), schema)
    except (ValueError, RecursionError, msgspec.ValidationError) as error:
        raise CheckpointError(f"Cannot use {path}: {first_line(error)}.") from error


def read_optional_json(path: Path, schema: type[T]) -> T:
    """Without the file, the schema's defaults."""
    return read_json(path, schema) if path.exists() else schema()


def _check_present(path: Path) -> None:
    if not path.is_file():
        raise CheckpointError(f"{path} is missing. Download the whole checkpoint.")
    with path.open("rb") as file:
        if file.read(len(_LFS_POINTER)) == _LFS_POINTER:
            raise CheckpointError(
                f"{path} is a Git LFS pointer, not the file itself. "
                "Run `git lfs pull` in the checkpoint's folder."
            )


def weight_files(folder: Path, needed: tuple[str, ...]) -> list[Path]:
    """The files, present or not, that hold the tensors whose names start as `needed`."""
    if (folder / _SINGLE_FILE).exists() or not (folder / _INDEX_FILE).exists():
        return [folder / _SINGLE_FILE]
    places = read_json(folder / _INDEX_FILE, _Index).weight_map
    return sorted({folder / shard for name, shard in places.items() if name.startswith(needed)})


def _open(file: Path) -> Any:
    try:
        return safe_open(file, framework="pt")
    except SafetensorError as error:
        raise CheckpointError(
            f"{file} is truncated or damaged ({first_line(error)}). Download it again."
        ) from error


def _read_header(file: Path) -> dict[str, _Entry]:
    _check_present(file)
    reader = _Reader(file)
    with _open(file) as tensors:
        names = tensors.keys()
        slices = {name: tensors.get_slice(name) for name in names}
        return {
            name: _Entry(
                file,
                tuple(part.get_shape()),
                part.get_dtype(),
                functools.partial(reader.read, name),
            )
            for name, part in slices.items()
        }


class _Reader:
    """An open file keeps every page it has touched, and opening one with many tensors is slow."""

    def __init__(self, file: Path) -> None:
        self._file = file
        self._tensors: Any = None
        self._touched = 0

    def read(self, name: str, rows: slice) -> Tensor:
        self._tensors = self._tensors or _open(self._file)
        values: Tensor = self._tensors.get_slice(name)[rows].to(torch.float32, copy=True)
        self._touched += values.nbytes
        if self._touched > _REOPEN_BYTES:
            self._tensors, self._touched = None, 0
        return values


def _read_pickle(file: Path) -> dict[str, _Entry]:
    """Tensors only, so the file cannot run code. A training run's wrapping is taken off."""
    _check_present(file)
    try:
        state = torch.load(file, "cpu", weights_only=True, mmap=True)
    except pickle.UnpicklingError as error:
        raise CheckpointError(
            f"{file} holds more than tensors, so loading it could run code. Use the real file."
        ) from error
    except (RuntimeError, OSError, EOFError, ValueError) as error:
        raise CheckpointError(f"{file} is truncated or damaged. Download it again.") from error
    state = state.get("state_dict", state) if isinstance(state, dict) else {}
    tensors = {str(name): t for name, t in state.items() if isinstance(t, Tensor)}
    prefix = "generator."
    inner = {k.removeprefix(prefix): t for k, t in tensors.items() if k.startswith(prefix)}

    def entry(tensor: Tensor) -> _Entry:
        dtype = _FLOAT_TYPES.get(tensor.dtype, str(tensor.dtype))
        return _Entry(file, tuple(tensor.shape), dtype, lambda rows: tensor.detach()[rows].float())

    return {name: entry(tensor) for name, tensor in (inner or tensors).items()}
