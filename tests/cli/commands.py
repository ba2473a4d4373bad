"""Runs a command in this process, which has imported torch already."""

import contextlib
import io
import json

from talkport.cli.main import talkport


def invoke(*arguments):
    """What it printed. A failure is raised."""
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        name, *rest = map(str, arguments)
        with talkport.commands[name].make_context(name, rest) as context:
            context.command.invoke(context)
    return printed.getvalue()


def report(*arguments):
    return json.loads(invoke(*arguments, "--json"))
