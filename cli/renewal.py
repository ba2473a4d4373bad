"""Exports a cached bundle again if it is older than the kernels. A failure loses nothing."""

from pathlib import Path

import msgspec

from talkport.cli.console import needing_extra, say
from talkport.cli.exporting import run_export
from talkport.engines.bundle import open_bundle, write_manifest
from talkport.engines.errors import TalkportError, first_line, warn
from talkport.engines.kernels import installed_kernels, is_outdated
from talkport.engines.manifest import Manifest
from talkport.exporter import staging
from talkport.exporter.options import ExportOptions


def renew(model: str, cached: Path, old: Manifest, options: ExportOptions, resuming: bool) -> None:
    """`resuming`: there may be a job to go on with, which another bundle would start afresh."""
    if not is_outdated(old) or not installed_kernels().instruction_set:
        return  # without the kernels, a new export would be the slower one
    try:
        if resuming:
            raise TalkportError("An unfinished job in the output's folder may need it")
        with staging.exclusive(cached):
            if is_outdated(open_bundle(cached).manifest):  # unless another run was first
                with staging.staged(cached) as folder:
                    _export_again(model, folder, old, options)
                say(f"Exported {model} again, to run on the faster kernels.")
    except (TalkportError, OSError, ImportError, MemoryError) as error:
        warn(f"Speaking from the older, slower export in {cached}. {first_line(error)}.")


def _export_again(model: str, folder: Path, old: Manifest, options: ExportOptions) -> None:
    """From the very same weights, as saved voices belong to them. The hub may have newer ones."""
    with needing_extra("export", "Renewing it"):
        from talkport.exporter.families import read_model
    source, weights = read_model(model, None, old.source.revision)
    if weights.fingerprint() != old.fingerprint:
        raise TalkportError("The model's weights have changed since. Delete it to take those")
    run_export(str(source.folder), folder, options)
    write_manifest(folder, msgspec.structs.replace(open_bundle(folder).manifest, source=old.source))
