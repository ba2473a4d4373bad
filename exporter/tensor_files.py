"""Opens a safetensors file or a pickle, so that its tensors can be read one at a time."""

import functools
import pickle
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, BinaryIO

import msgspec
import torch
from safetensors import SafetensorError, safe_open
from torch import Tensor

from talkport.errors import CheckpointError, first_line

FLOAT_TYPES = {torch.bfloat16: "BF16", torch.float16: "F16", torch.float32: "F32"}
_REOPEN_BYTES = 64 << 20
_LFS_POINTER = b"version https://git-lfs"
_SHAPES_MARK = b"talkport: shapes only\n"


@dataclass(frozen=True)
class Entry:
    file: Path
    shape: tuple[int, ...]
    dtype: str
    read: Callable[[slice], Tensor]  # some rows, as float32

    def with_rows(self, places: list[int], values: Tensor) -> "Entry":
        def read(rows: slice) -> Tensor:
            result, wanted = self.read(rows).clone(), range(self.shape[0])[rows]
            for place, row in zip(places, values, strict=True):
                if place in wanted:
                    result[wanted.index(place)] = row
            return result

        return replace(self, read=read)


Tensors = dict[str, Entry]
Shapes = dict[str, tuple[str, tuple[int, ...]]]  # each tensor's type and shape


def check_present(path: Path) -> None:
    if not path.is_file():
        raise CheckpointError(f"{path} is missing. Download the whole checkpoint.")
    with path.open("rb") as file:
        if file.read(len(_LFS_POINTER)) == _LFS_POINTER:
            raise CheckpointError(
                f"{path} is a Git LFS pointer, not the file itself. "
                "Run `git lfs pull` in the checkpoint's folder."
            )


def read_tensors(file: Path) -> Tensors:
    check_present(file)
    with file.open("rb") as opened:
        if opened.read(len(_SHAPES_MARK)) == _SHAPES_MARK:
            return _without_values(file, msgspec.json.decode(opened.read(), type=Shapes))
    return _read_header(file) if file.suffix == ".safetensors" else read_pickle(file)


def write_shapes(file: Path, shapes: Shapes) -> None:
    """A stand-in for a file of either kind, from which a model can be described but not read."""
    file.write_bytes(_SHAPES_MARK + msgspec.json.encode(shapes))


def _without_values(file: Path, shapes: Shapes) -> Tensors:
    def read(rows: slice) -> Tensor:
        raise CheckpointError(f"{file} has no weights, only their shapes.")

    return {name: Entry(file, shape, dtype, read) for name, (dtype, shape) in shapes.items()}


def _open(file: Path) -> Any:
    try:
        return safe_open(file, framework="pt")
    except SafetensorError as error:
        raise CheckpointError(
            f"{file} is truncated or damaged ({first_line(error)}). Download it again."
        ) from error


def _read_header(file: Path) -> Tensors:
    reader = _Reader(file)
    with _open(file) as tensors:
        names = tensors.keys()
        slices = {name: tensors.get_slice(name) for name in names}
        return {
            name: Entry(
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


def read_pickle(file: Path, hollow: BinaryIO | None = None) -> Tensors:
    """Tensors only, so the file cannot run code. A training run's wrapping is taken off.

    From a `hollow` copy of the file, they have no values.
    """
    try:
        device = "meta" if hollow else "cpu"
        state = torch.load(hollow or file, device, weights_only=True, mmap=not hollow)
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

    def entry(tensor: Tensor) -> Entry:
        dtype = FLOAT_TYPES.get(tensor.dtype, str(tensor.dtype))
        return Entry(file, tuple(tensor.shape), dtype, lambda rows: tensor.detach()[rows].float())

    return {name: entry(tensor) for name, tensor in (inner or tensors).items()}
