"""The `talkport triton` command."""

import click


@click.command(hidden=True)
def triton() -> None:
    raise click.UsageError("This command is not built yet.")
