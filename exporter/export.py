"""A checkpoint in, a bundle out."""

import os
from dataclasses import replace
from pathlib import Path

from talkport.engines.bundle import BaseBundle, peek_manifest
from talkport.engines.gpu.builder import Builder
from talkport.engines.manifest import THINKER_FOLDER
from talkport.engines.ort.session import import_onnxruntime
from talkport.errors import CheckpointError, InputError, TalkportError, os_errors_as
from talkport.exporter import staging
from talkport.exporter.card import write_card
from talkport.exporter.families import Models, read_models
from talkport.exporter.options import ExportOptions
from talkport.exporter.source import Located
from talkport.exporter.speech import write_speech
from talkport.exporter.thinker import write_thinker
from talkport.exporter.writer import Writer
from talkport.types import Progress, no_progress


def export(
    model: str,
    destination: Path,
    options: ExportOptions,
    progress: Progress = no_progress,
    *,
    keep_existing: bool = False,
) -> None:
    """With `keep_existing`, a bundle that another export finished meanwhile is left as it is."""
    destination = Path(os.path.realpath(destination))
    with os_errors_as(InputError, f"Cannot write the bundle {destination}"):
        staging.check_destination(destination)
    builder = Builder(options.device) if options.builds_engines else None
    if builder:
        builder.check_precision(options.precision)
    source, models, options = read_for_export(model, options)
    if options.calibrates and models.speech:
        import_onnxruntime("cpu", f"Calibrating {options.precision}")
    try:
        with staging.exclusive(destination):
            if keep_existing and peek_manifest(destination) is not None:
                return
            with staging.staged(destination) as folder:
                bundles = _write(Writer(folder, source, options, progress), models)
                for bundle in bundles:
                    if builder:
                        builder.build(bundle, progress=progress)
                write_card(folder, destination, bundles[-1].manifest, options)
    except OSError as error:
        raise TalkportError(
            f"Cannot write the bundle {destination}: {error.strerror or error}. "
            "Nothing there was changed."
        ) from error


def read_for_export(model: str, options: ExportOptions) -> tuple[Located, Models, ExportOptions]:
    """With the options that the model leaves open settled."""
    with os_errors_as(CheckpointError, f"Cannot read {model}"):
        source, models = read_models(
            model, options.codec, thinker=options.thinker, lora=options.lora
        )
    options = replace(options, thinker=models.thinker is not None)
    context, most = options.limits.context, min(part.max_context for part in models if part)
    if context > most:
        raise InputError(f"A context of {context} is more than this model's {most}.")
    return source, models, options


def _write(writer: Writer, models: Models) -> list[BaseBundle]:
    bundles: list[BaseBundle] = []
    if models.thinker:
        folder = writer.folder / THINKER_FOLDER if models.speech else writer.folder
        bundles.append(write_thinker(replace(writer, folder=folder), models.thinker))
    if models.speech:
        thinker = bundles[0].manifest if bundles else None
        bundles.append(write_speech(writer, models.speech, thinker))
    return bundles
