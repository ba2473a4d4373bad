"""Options that several commands take."""

from pathlib import Path

import click

PATH = click.Path(path_type=Path)

bundle_argument = click.argument("bundle", type=PATH)
device_option = click.option("--device", type=click.IntRange(min=0), help="Which GPU, from 0.")
threads_option = click.option(
    "--threads", type=int, show_default="one for each physical core that it may use"
)
