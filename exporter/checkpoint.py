"""Reads a checkpoint folder: its JSON files, and its weights one tensor at a time.

A family `take`s each tensor with the shape that its config implies and `skip`s what it does not
need. `check_all_used` then refuses whatever is left, so no tensor is passed over silently.
"""

import copy
import hashlib
import itertools
import json
import math
from collections.abc import Callable, Container, Sequence
from pathlib import Path
from typing import TypeVar

import msgspec
import msgspec.inspect
import torch
from torch import Tensor
from torch.linalg import vector_norm

from talkport.engines.manifest import FileName
from talkport.errors import CheckpointError, first_line
from talkport.exporter.conversions import PACKED_TYPE, check_not_gguf, quantised
from talkport.exporter.model_name import has_adapter
from talkport.exporter.tensor_files import FLOAT_TYPES, Entry, Tensors, check_present, read_tensors
from talkport.exporter.weights import Weight, derive

T = TypeVar("T")

SINGLE_FILE = "model.safetensors"
INDEX_FILE = "model.safetensors.index.json"
PICKLE_FILE = "model.pth"
PICKLE_FILES = PICKLE_FILE, "pytorch_model.bin"
_HASHED_AT_ONCE = 1 << 20  # values
_WEIGHT_NORMS = (
    ("weight_g", "weight_v"),
    ("parametrizations.weight.original0", "parametrizations.weight.original1"),
)

# Given the tensors that were opened, and the names of all, returns those that replace some.
Adapt = Callable[[Tensors, set[str]], Tensors]


class _Index(msgspec.Struct):
    weight_map: dict[str, FileName]


class Checkpoint:
    def __init__(
        self, place: Path, needed: tuple[str, ...] = ("",), adapt: Adapt | None = None
    ) -> None:
        """`place` is a folder of weights, or one file. Names that start as `needed` count."""
        if not place.exists():
            raise CheckpointError(f"{place} is missing. Download the whole checkpoint.")
        if has_adapter(place) and not adapt:
            raise CheckpointError(
                f"{place} has a LoRA adapter, and talkport merges none into a codec. Merge it with "
                "PEFT's merge_and_unload(), and give a folder with only the result as --codec."
            )
        self.folder = place
        self._entries: Tensors = {}
        for file in weight_files(place, needed) if place.is_dir() else [place]:
            check_not_gguf(file)
            for name, entry in read_tensors(file).items():
                if name in self._entries:
                    other = self._entries[name].file.name
                    raise CheckpointError(f"Tensor {name} is in both {file} and {other}.")
                self._entries[name] = entry
        changes = adapt(self._entries, {*self._entries, *_read_index(place)}) if adapt else {}
        self._entries |= changes
        self._unused = {name for name in self._entries if name.startswith(needed)}
        self._taken: set[str] = set()
        self.is_adapted = not self._unused.isdisjoint(changes)

    def split_off(self, prefix: str) -> "Checkpoint":
        """The tensors whose names start so, as a checkpoint of their own, without that start."""
        part, names = copy.copy(self), [name for name in self._entries if name.startswith(prefix)]
        part._entries = {name.removeprefix(prefix): self._entries[name] for name in names}
        part._unused, part._taken = set(part._entries), set()
        self.skip(prefix)
        return part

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
            raise self._misfit(
                f"Tensor {name} in {entry.file} has shape {list(entry.shape)}, "
                f"but the config calls for {list(shape)}."
            )
        if entry.dtype not in FLOAT_TYPES.values():
            raise self._misfit(
                f"Tensor {name} in {entry.file} is {entry.dtype}. "
                f"Use a checkpoint in one of: {', '.join(FLOAT_TYPES.values())}."
            )
        self._unused.discard(name)
        self._taken.add(name)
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

    def set_rows(self, name: str, places: list[int], values: Tensor) -> None:
        self._entries[name] = self._find(name).with_rows(places, values)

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

    def digest(self) -> bytes:
        """Of each tensor that was taken: its name, its shape, and its values as float32."""
        digest = hashlib.sha256()
        for name in sorted(self._taken):
            entry = self._entries[name]
            digest.update(f"{name} {list(entry.shape)}".encode())
            rows = math.ceil(_HASHED_AT_ONCE / math.prod(entry.shape[1:]))
            for first in range(0, entry.shape[0], rows):
                digest.update(entry.read(slice(first, first + rows)).contiguous().numpy().data)
        return digest.digest()

    def _find(self, name: str) -> Entry:
        if name not in self._entries:
            raise self._misfit(
                f"{self.folder} has no tensor {name}, which its config calls for. "
                "Check that the weights and config.json belong together."
            )
        return self._entries[name]

    def _misfit(self, message: str) -> CheckpointError:
        """Each tool that quantises has its own names and shapes, but all use the same types."""
        for name in sorted(self._unused):
            if len((entry := self._entries[name]).shape) > 1 and PACKED_TYPE.fullmatch(entry.dtype):
                return quantised(self.folder, f"its tensor {name} is {entry.dtype}")
        return CheckpointError(message)

    def _read(self, name: str, rows: slice) -> Tensor:
        file, values = self._entries[name].file, self._entries[name].read(rows)
        if not all(extreme.isfinite() for extreme in values.aminmax()):
            raise CheckpointError(
                f"Tensor {name} in {file} holds NaN or infinity. Download the checkpoint again."
            )
        return values


def read_text(path: Path) -> str:
    check_present(path)
    try:
        return path.read_text("utf-8-sig")
    except UnicodeDecodeError as error:
        raise CheckpointError(f"{path} is not UTF-8 text. Download it again.") from error


def read_optional_json(path: Path, schema: type[T]) -> T:
    """The schema's defaults stand for a missing file, and for a null in a field that takes none."""
    fields = getattr(msgspec.inspect.type_info(schema), "fields", ())
    never_null = {f.encode_name for f in fields if not getattr(f.type, "includes_none", False)}
    return read_json(path, schema, unset_by_null=never_null) if path.exists() else schema()


def read_json(path: Path, schema: type[T], *, unset_by_null: Container[str] = ()) -> T:
    check_present(path)
    try:
        # The standard parser takes the byte-order marks and UTF-16 that editors leave behind.
        # As text, NaN and Infinity fit no field that is read, and may stay in those that are not.
        fields = json.loads(path.read_bytes(), parse_constant=str)
        if isinstance(fields, dict):
            fields = {k: v for k, v in fields.items() if v is not None or k not in unset_by_null}
        return msgspec.convert(fields, schema)
    except (ValueError, RecursionError, msgspec.ValidationError) as error:
        raise CheckpointError(f"Cannot use {path}: {first_line(error)}.") from error


def weight_files(folder: Path, needed: tuple[str, ...]) -> list[Path]:
    """The files, present or not, that hold the tensors whose names start as `needed`."""
    if places := _read_index(folder):
        return sorted({folder / shard for name, shard in places.items() if name.startswith(needed)})
    present = (folder / name for name in (SINGLE_FILE, *PICKLE_FILES) if (folder / name).exists())
    return [next(present, folder / SINGLE_FILE)]


def _read_index(folder: Path) -> dict[str, str]:
    """Each tensor's shard. As in transformers, a single file goes before an index."""
    if (folder / SINGLE_FILE).exists() or not (folder / INDEX_FILE).exists():
        return {}
    return read_json(folder / INDEX_FILE, _Index).weight_map
