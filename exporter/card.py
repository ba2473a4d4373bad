"""The bundle's README.md, which the Hugging Face hub shows as its model card."""

import hashlib
import importlib.metadata
import json
import os
import re
import shlex
import textwrap
from pathlib import Path

from talkport.engines.manifest import BaseManifest, Manifest
from talkport.exporter.model_name import HubName
from talkport.exporter.options import ExportOptions
from talkport.warnings import warn

CARD_FILE = "README.md"
_LIBRARIES = "talkport", "torch", "onnxscript", "onnx-ir"  # whose versions shape the files


def write_card(
    folder: Path, replaced: Path, manifest: BaseManifest, options: ExportOptions
) -> None:
    """`folder` is to take the place of `replaced`, whose card stays if a user wrote any of it."""
    if os.path.lexists(old := replaced / CARD_FILE) and not _is_unedited(old):
        warn(f"{old} has your own text, so it is kept. Delete it to get a new model card.")
        return
    card = _front_matter(manifest) + _body(manifest, options)
    (folder / CARD_FILE).write_bytes(_sealed(card.encode(errors="replace")))


def _sealed(card: bytes) -> bytes:
    digest = hashlib.sha256(card).hexdigest()[:16]
    return card + f"<!-- An export replaces this file unless it is edited. {digest} -->\n".encode()


def _is_unedited(path: Path) -> bool:
    content = path.read_bytes().replace(b"\r\n", b"\n") if path.is_file() else b""
    return content == _sealed(content.rpartition(b"<!--")[0])


def _front_matter(manifest: BaseManifest) -> str:
    source = manifest.source
    licence = re.sub(r"[^a-z0-9.]+", "-", source.license.partition(" (")[0].lower())
    fields: dict[str, object] = {"license": licence}
    if licence != "apache-2.0":  # the only one of the families' that the hub knows by name
        fields = {"license": "other", "license_name": licence}
    if source.revision:
        fields["base_model"] = HubName.parse(source.name).repository
        fields["base_model_relation"] = "finetune" if source.lora else "quantized"
    fields |= {
        "pipeline_tag": "text-to-speech" if isinstance(manifest, Manifest) else "text-generation",
        "library_name": "talkport",
        "tags": ["onnx", manifest.family],
    }
    lines = "".join(f"{key}: {json.dumps(value)}\n" for key, value in fields.items())
    return f"---\n{lines}---\n"


def _body(manifest: BaseManifest, options: ExportOptions) -> str:
    source, limits = manifest.source, manifest.limits
    title = re.sub(r"([^\w\s./-]|_)", r"\\\1", " ".join(source.name.split()))
    versions = ", ".join(f"{name} {importlib.metadata.version(name)}" for name in _LIBRARIES)
    use = ["talkport build MODEL --device 0"] * (manifest.target == "tensorrt")
    speaks = isinstance(manifest, Manifest)
    use += ['tts-run "Hello." -m MODEL -o hello.wav' if speaks else 'talkport chat MODEL "Hello."']
    return f"""
# {title} for talkport

A bundle of ONNX graphs for the target `{manifest.target}`, at {manifest.precision}, which runs \
without PyTorch.
It takes {limits.max_batch} requests at once, each of up to {limits.context} tokens and frames.

## Use

MODEL is this folder, or its name on the hub. End a name with `@COMMIT` to pin it.

{_code(*use)}

## Licence

These are its source's weights, converted, and they stay under its licence:
{source.license}.

## Source

This command makes it again, given any folders that it names:

{_code(shlex.join(_export_command(manifest, options)))}

It was run with {versions}.
The checkpoint's `weights_sha256` is `{manifest.weights_sha256}`.

"""


def _export_command(manifest: BaseManifest, options: ExportOptions) -> list[str]:
    source = manifest.source
    settings = {
        "--target": manifest.target,
        "--precision": manifest.precision,
        "--max-batch": manifest.limits.max_batch,
        "--context": manifest.limits.context,
        "--predictor": options.predictor,
        "--lora": source.lora,
        "--codec": source.codec or (options.codec and options.codec.resolve().name),
    }
    model = f"{source.name}@{source.revision}" if source.revision else source.name
    words = ["talkport", "export", f"./{model}" if model.startswith("-") else model, "-o", "bundle"]
    words += [word for flag, value in settings.items() if value for word in (flag, str(value))]
    words += ["--thinker"] * bool(options.thinker)
    return words + ["--no-build"] * (manifest.target == "tensorrt")


def _code(*lines: str) -> str:
    """Indented, since a folder's name could close a fence."""
    return textwrap.indent("\n".join(lines), "    ")
