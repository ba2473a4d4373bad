"""The `talkport serve` command."""

import click


@click.command(hidden=True)
def serve() -> None:
    raise click.UsageError("This command is not built yet.")
