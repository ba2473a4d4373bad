"""The commands' way to the exporter, which may not be installed."""

from pathlib import Path

from talkport.console import needing_extra, progress_bars, say
from talkport.engines.manifest import BaseManifest, Manifest
from talkport.errors import CheckpointError, os_errors_as
from talkport.exporter.model_name import local_folder
from talkport.exporter.options import ExportOptions


def run_export(
    model: str, destination: Path, options: ExportOptions, *, keep_existing: bool = False
) -> None:
    with os_errors_as(CheckpointError, f"Cannot read {model}"):
        local_folder(model)  # a mistyped name needs no torch to be told so
    with needing_extra("export", f"{model} is not a bundle, and exporting it"):
        from talkport.exporter.export import export
    with progress_bars() as progress:
        export(model, destination, options, progress, keep_existing=keep_existing)


def describe_terms(manifest: BaseManifest) -> None:
    say(f"Weight licence: {manifest.source.license}.")
    if isinstance(manifest, Manifest) and (voice := manifest.voices.demo_voice):
        say(f"This is a demo voice that knows only these words: {', '.join(voice.words)}.")
