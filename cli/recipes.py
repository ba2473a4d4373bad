"""The `talkport recipes` command."""

import dataclasses
import tempfile
from pathlib import Path

import click

from talkport.cli import reports
from talkport.cli.options import PATH, bundle_argument, json_option
from talkport.console import progress_bars, say
from talkport.engines.bundle import open_parts
from talkport.engines.gpu.recipes import write_recipe
from talkport.engines.gpu.samples import sample_calls
from talkport.engines.manifest import BaseManifest
from talkport.errors import InputError
from talkport.models.cache import find_bundle

_EXPORT = "talkport export MODEL -o BUNDLE --target tensorrt --no-build"


@click.command()
@bundle_argument
@click.option("-o", "--output", type=PATH, required=True, help="A new or empty folder.")
@click.option("--batch", type=click.IntRange(min=1), default=1, help="Rows in the sample inputs.")
@json_option
def recipes(bundle: str, output: Path, batch: int, as_json: bool) -> None:
    """Write Polygraphy and trtexec commands, with sample inputs, for each graph of BUNDLE."""
    if output.exists() and (not output.is_dir() or any(output.iterdir())):
        raise InputError(f"{output} is in use, so it is left alone. Name a new or empty folder.")
    parts = open_parts(find_bundle(bundle, None, thinker=None, instead=f"First run: {_EXPORT}"))
    _check(bundle, parts.main.manifest, batch)
    samples = [(part, s) for part in parts.present for s in sample_calls(part.manifest, batch)]
    written = {}
    output.mkdir(parents=True, exist_ok=True)
    with progress_bars() as progress, tempfile.TemporaryDirectory(dir=output) as scratch:
        advance = progress("Writing the recipes")
        for part, sample in samples:
            written[sample.name] = write_recipe(part, sample, Path(scratch, sample.name))
            advance(1 / len(samples))
        for name in written:
            Path(scratch, name).rename(output / name)
    rows = [("Folder", "Profile", "Sample inputs")] + [
        (name, str(recipe.profile), ", ".join(f"{axis} {n}" for axis, n in recipe.shape.items()))
        for name, recipe in written.items()
    ]
    reports.print_report(as_json, {n: dataclasses.asdict(r) for n, r in written.items()}, rows)
    say(f"Wrote {output}. Each folder has convert.sh, run.sh and trtexec.sh.")


def _check(bundle: str, manifest: BaseManifest, batch: int) -> None:
    if manifest.target != "tensorrt":
        raise InputError(
            f"{bundle} was exported for {manifest.target}, so it has no profiles. Run: {_EXPORT}"
        )
    if not manifest.has_spans:
        raise InputError(f"{bundle} is from an earlier talkport. Export it again.")
    if batch > (most := manifest.limits.max_batch):
        raise InputError(f"--batch is {batch}, but {bundle} takes at most {most} rows.")
