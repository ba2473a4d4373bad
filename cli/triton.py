"""The `talkport triton` command."""

from pathlib import Path
from typing import Any

import click
from click.core import ParameterSource

from talkport.cli.options import PATH, bundle_argument, max_queue_option
from talkport.console import progress_bars, say
from talkport.engines.bundle import open_bundle
from talkport.models.cache import find_bundle
from talkport.runtime.serving.triton.config import Deployment
from talkport.runtime.serving.triton.repository import write_model


@click.command()
@bundle_argument
@click.option(
    "-o", "--output", type=PATH, required=True, help="The repository. It may hold other models."
)
@click.option("--name", default="talkport", help="The model's name, as clients give it.")
@click.option(
    "--model-version",
    "version",
    type=click.IntRange(1, 2**63 - 1),
    show_default="1",
    help="Other versions stay. So does config.pbtxt, unless an option for it is given.",
)
@click.option(
    "--voice",
    "voices",
    type=PATH,
    multiple=True,
    help="A voice file, which requests choose by its name without the suffix. Repeatable.",
)
@click.option(
    "--instances",
    type=click.IntRange(1, 256),
    default=1,
    help="Loaded copies of the bundle: on each GPU, or in all for a CPU bundle.",
)
@max_queue_option
@click.option(
    "--threads",
    type=click.IntRange(1, 1024),
    show_default="an equal share of the server's cores",
    help="For each instance of a CPU bundle.",
)
@click.option(
    "--sequences",
    is_flag=True,
    help="For live text on several instances or GPUs. Every request then needs a sequence id.",
)
def triton(
    bundle: str,
    output: Path,
    name: str,
    version: int | None,
    voices: tuple[Path, ...],
    **options: Any,
) -> None:
    """Write a Triton Inference Server model repository that serves BUNDLE."""
    sources = set(map(click.get_current_context().get_parameter_source, options))
    deployment = None if version and sources == {ParameterSource.DEFAULT} else Deployment(**options)
    folder = find_bundle(bundle, None)
    with progress_bars() as progress:
        progress("Copying")
        opened = open_bundle(folder, hash_all=True)
        write_model(opened, output, name, version or 1, voices, deployment)
    say(f"Wrote {output / name}. Serve it with: tritonserver --model-repository={output}")
