"""Opens a bundle's folder, and refuses one that is damaged or too new."""

import contextlib
import hashlib
import json
import os
import weakref
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from talkport.engines.manifest import (
    FORMAT,
    FORMAT_VERSION,
    MANIFEST_FILE,
    STAGES,
    THINKER_FOLDER,
    BaseManifest,
    FileRecord,
    Manifest,
    ThinkerManifest,
)
from talkport.engines.mapped import MappedFile
from talkport.errors import BundleError, DamagedBundleError, InputError, os_errors_as
from talkport.files import cache_folder

# Hashing gigabytes of weights would delay every start, so a larger file is hashed once, and from
# then on only sampled, for as long as it stays the same file.
_QUICK_HASH_BYTES = 32 << 20
_SAMPLES, _SAMPLE_BYTES = 256, 4096
# The other fields must agree with each other and with the graphs. A slip in them would give wrong
# speech more often than an error, so the manifest carries their checksum.
_UNHASHED = ("files", "sampling", "source", "structure_sha256")


@dataclass(frozen=True)
class BaseBundle:
    """A bundle's folder, and the manifest that it had when it was opened."""

    folder: Path
    manifest: BaseManifest
    _mapped: list[weakref.ref[MappedFile]] = field(default_factory=list, compare=False, repr=False)

    @property
    def overwritten(self) -> bool:
        """Whether a file has changed that is still mapped."""
        return any((file := weak()) and file.overwritten for weak in self._mapped)

    def guard(self, name: str) -> contextlib.AbstractContextManager[None]:
        """For each use of that file's mapping."""
        if name not in self.manifest.files:  # as the weights of a graph that has few
            return contextlib.nullcontext()
        with os_errors_as(BundleError, f"Cannot read the bundle {self.folder}"):
            self._mapped.append(weakref.ref(file := MappedFile(self.folder / name)))
        return file

    def damaged(self, problem: str) -> BundleError:
        return _damaged(self.folder, problem)

    @contextlib.contextmanager
    def reading(self, *names: str) -> Iterator[None]:
        """Fails if the files that the block has read, by default all, may be another export's."""
        try:
            yield
        finally:
            found = (peek_manifest(self.folder) or {}).get("files")
            own = msgspec.to_builtins(self.manifest.files)
            if not isinstance(found, dict) or any(found.get(n) != own.get(n) for n in names or own):
                raise BundleError(
                    f"Bundle {self.folder} was replaced or moved after it was opened. "
                    "Load it again."
                )


@dataclass(frozen=True)
class Bundle(BaseBundle):
    """One that speaks."""

    manifest: Manifest


@dataclass(frozen=True)
class ThinkerBundle(BaseBundle):
    """One that writes text. It stands alone, or lies inside one that speaks its replies."""

    manifest: ThinkerManifest


class Parts(NamedTuple):
    """What a bundle's folder holds, which is at least one of the two."""

    speech: Bundle | None
    thinker: ThinkerBundle | None

    @property
    def present(self) -> list[Bundle | ThinkerBundle]:
        return [part for part in self if part]

    @property
    def main(self) -> Bundle | ThinkerBundle:
        """The one whose manifest is at the top."""
        return self.present[0]

    def with_max_batch(self, rows: int) -> "Parts":
        """A CPU's graphs take any batch. A GPU's engines and cache were sized beforehand."""
        if self.main.manifest.target != "cpu":
            raise InputError(
                "A GPU bundle's batch size is set by `talkport export --max-batch`, "
                "or for TensorRT by `talkport build --max-batch`."
            )

        def resized(part: Any) -> Any:
            limits = msgspec.structs.replace(part.manifest.limits, max_batch=rows)
            return replace(part, manifest=msgspec.structs.replace(part.manifest, limits=limits))

        return Parts(self.speech and resized(self.speech), self.thinker and resized(self.thinker))


def open_bundle(folder: Path, *, hash_all: bool = False) -> Bundle:
    """Read the manifest and check the files against it. Any thinker is left unopened."""
    if isinstance(bundle := _open(folder, hash_all), ThinkerBundle):
        raise BundleError(f"{folder} has no talker, so it only writes text. Use `talkport chat`.")
    return bundle


def open_parts(folder: Path, *, hash_all: bool = False) -> Parts:
    if isinstance(bundle := _open(folder, hash_all), ThinkerBundle):
        return Parts(None, bundle)
    if not bundle.manifest.thinker:
        return Parts(bundle, None)
    if not (folder / THINKER_FOLDER).is_dir():
        raise bundle.damaged(f"its folder {THINKER_FOLDER} is missing")
    thinker = _open(folder / THINKER_FOLDER, hash_all)
    found = thinker.manifest.fingerprint, thinker.manifest.weights_sha256
    wanted = bundle.manifest.thinker, bundle.manifest.thinker_weights_sha256
    if isinstance(thinker, Bundle) or found != wanted:
        raise bundle.damaged(f"its folder {THINKER_FOLDER} is from another model")
    return Parts(bundle, thinker)


def _open(folder: Path, hash_all: bool) -> Bundle | ThinkerBundle:
    bundle: Bundle | ThinkerBundle
    with os_errors_as(BundleError, f"Cannot read the bundle {folder}"):
        if isinstance(manifest := _read_manifest(folder), Manifest):
            bundle = Bundle(folder.absolute(), manifest)
            own_file = manifest.cloning.encoder.file if manifest.cloning else None
        else:
            bundle, own_file = ThinkerBundle(folder.absolute(), manifest), manifest.chat
        _check_files(bundle, own_file, hash_all)
    return bundle


def _check_files(bundle: Bundle | ThinkerBundle, own_file: str | None, hash_all: bool) -> None:
    folder, manifest = bundle.folder, bundle.manifest
    needed = [*msgspec.structs.astuple(manifest.text), manifest.self_check, own_file]
    needed += [
        name for graph in manifest.graphs.values() for name in (graph.file, graph.fallback.file)
    ]
    if unlisted := [name for name in needed if name and name not in manifest.files]:
        raise bundle.damaged(f"its manifest does not list {unlisted[0]}")
    unread = manifest.text.tokenizer if manifest.text.packed_tokenizer else None
    for name, record in manifest.files.items():
        path = folder / name
        try:
            size = path.stat().st_size
        except FileNotFoundError:
            raise bundle.damaged(f"{name} is missing") from None
        if size != record.size:
            raise bundle.damaged(f"{name} has {size:,} bytes instead of {record.size:,}")
        if hash_all:
            intact = record_file(path) == record
        elif name == unread or _was_hashed(path, record):
            intact = _hash_samples(path) == record.samples_sha256
        else:
            intact = _hash_whole(path) == record.sha256
        if not intact:
            raise bundle.damaged(f"{name} does not match its checksum")


def write_manifest(folder: Path, manifest: BaseManifest) -> None:
    (folder / MANIFEST_FILE).write_bytes(encode_manifest(manifest))


def encode_manifest(manifest: BaseManifest) -> bytes:
    fields = msgspec.to_builtins(manifest)
    fields["structure_sha256"] = _hash_structure(fields)
    return (json.dumps(fields, indent=1) + "\n").encode()


def record_file(path: Path) -> FileRecord:
    return FileRecord(path.stat().st_size, _hash_whole(path), _hash_samples(path))


def _hash_whole(path: Path) -> str:
    with path.open("rb") as file:
        status = os.fstat(file.fileno())
        digest = hashlib.file_digest(file, "sha256").hexdigest()
    if status.st_size > _QUICK_HASH_BYTES:
        with contextlib.suppress(OSError):  # with no cache to write to, each start hashes it
            (mark := _mark(digest, status)).parent.mkdir(parents=True, exist_ok=True)
            mark.touch()
    return digest


def _was_hashed(path: Path, record: FileRecord) -> bool:
    # Unlike `Path`'s, this raises nothing for a cache that may not be read.
    return os.path.exists(_mark(record.sha256, path.stat()))  # noqa: PTH110


def _mark(digest: str, status: os.stat_result) -> Path:
    """An empty file that says which digest a file had. No write leaves its name the same."""
    name = f"{digest}-{status.st_ino}-{status.st_mtime_ns}-{status.st_ctime_ns}"
    return cache_folder() / "checked" / name


def _hash_samples(path: Path) -> str:
    digest, last = hashlib.sha256(), max(path.stat().st_size - _SAMPLE_BYTES, 0)
    with path.open("rb") as file:
        for i in range(_SAMPLES):
            file.seek(last * i // (_SAMPLES - 1))
            digest.update(file.read(_SAMPLE_BYTES))
    return digest.hexdigest()


def peek_manifest(folder: Path) -> dict[str, Any] | None:
    """The unchecked manifest of a bundle of any version, or None if this is not a bundle."""
    try:
        fields = json.loads((folder / MANIFEST_FILE).read_bytes())
    except (FileNotFoundError, NotADirectoryError, IsADirectoryError, ValueError, RecursionError):
        return None
    return fields if isinstance(fields, dict) and fields.get("format") == FORMAT else None


def check_not_newer(folder: Path) -> None:
    """Before replacing it. This talkport could not make again what a later one wrote."""
    for part in folder, folder / THINKER_FOLDER:
        version = (peek_manifest(part) or {}).get("format_version")
        if isinstance(version, int) and version > FORMAT_VERSION:
            raise InputError(
                f"{part} has format version {version}, and this talkport writes {FORMAT_VERSION}, "
                "so it is left alone. Write to another place, or upgrade talkport."
            )


def _read_manifest(folder: Path) -> Manifest | ThinkerManifest:
    fields = peek_manifest(folder)
    if fields is None:
        if (folder / MANIFEST_FILE).is_file():
            raise _damaged(folder, f"{MANIFEST_FILE} is not a talkport manifest")
        found = f"it has no {MANIFEST_FILE}" if folder.is_dir() else "there is no such folder"
        raise DamagedBundleError(
            f"{folder} is not a bundle: {found}. Make one with `talkport export`."
        )
    version = fields.get("format_version")
    if type(version) is not int or version < 1:
        raise _damaged(folder, f"its format version is {version!r}")
    if version > FORMAT_VERSION:
        raise BundleError(
            f"Bundle {folder} has format version {version}, but this talkport reads up to "
            f"{FORMAT_VERSION}. Upgrade talkport, or export the model to another folder."
        )
    try:
        manifest: Manifest | ThinkerManifest = (
            msgspec.convert(fields, ThinkerManifest)
            if "kind" in fields
            else msgspec.convert(fields, Manifest)
        )
    except msgspec.ValidationError as error:
        raise _damaged(folder, f"{MANIFEST_FILE}: {error}") from error
    if manifest.structure_sha256 != _hash_structure(fields):
        raise _damaged(folder, f"{MANIFEST_FILE} does not match its checksum")
    # The order of a JSON object's keys means nothing, but readers go through the graphs in order.
    order = STAGES if isinstance(manifest, Manifest) else sorted(manifest.graphs)
    graphs = {name: manifest.graphs[name] for name in order if name in manifest.graphs}
    return msgspec.structs.replace(manifest, graphs=graphs)


def _hash_structure(fields: dict[str, Any]) -> str:
    structure = {key: value for key, value in fields.items() if key not in _UNHASHED}
    return hashlib.sha256(
        json.dumps(structure, sort_keys=True, separators=(",", ":")).encode()
    ).hexdigest()


def _damaged(folder: Path, problem: str) -> BundleError:
    return DamagedBundleError(
        f"Bundle {folder} is damaged: {problem}. Copy it again, or delete it and export again."
    )
