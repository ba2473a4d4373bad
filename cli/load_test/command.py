"""The options of `talkport bench --url`, and its run."""

import asyncio
import contextlib
import json
import sys
import urllib.parse
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click
from click.core import ParameterSource

from talkport.cli.load_test import chart as curve
from talkport.cli.load_test.results import PERCENTILES, Goal, Level, Results
from talkport.cli.load_test.texts import MIXED
from talkport.cli.load_test.traffic import Speak, Traffic
from talkport.cli.options import PATH
from talkport.cli.reports import print_report
from talkport.cli.text_input import read_file
from talkport.console import needing_extra, progress_bars, say
from talkport.errors import InputError, TalkportError
from talkport.evaluation.sentences import read_sentences
from talkport.files import atomic_file
from talkport.runtime.text.checks import EMPTY, MAX_CHARACTERS, check_text
from talkport.runtime.text.cleaning import clean
from talkport.runtime.text.decoding import check_encoding

# Not the variable of `talkport serve`, whose key would go to whichever server was measured.
_KEY_VARIABLE = "TALKPORT_BENCH_API_KEY"
_OPEN_FILES = 10_240  # the most that macOS allows
_FOR_BUNDLES = "frames", "runs", "threads", "device"
_FOR_BOTH = "text", "concurrency"
_NEEDS = dict.fromkeys(["percentile", "max_streams", "chart"], "max_latency")
_NEEDS |= {"encoding": "sentences"}
_RIVALS = ("rate", "concurrency", "max_latency"), ("text", "sentences")


def _up_to(most: int, unit: str) -> Callable[[str], float]:
    """click's own range lets NaN through."""

    def read(given: str) -> float:
        with contextlib.suppress(ValueError):
            if 0 < float(given) <= most:
                return float(given)
        raise ValueError(f"{given!r} is not a number of {unit}, above 0 and at most {most:,}.")

    return read


def _url(given: str) -> str:
    with contextlib.suppress(ValueError):
        parts = urllib.parse.urlsplit(given := given.strip())
        if (
            parts.scheme in ("http", "https", "grpc", "grpcs")
            and parts.hostname
            and parts.port != 0
        ):
            return given
    raise ValueError(f"{given!r} is not like http://HOST:8000/v1, or grpc://HOST:8001 for Triton.")


def _field(given: str) -> tuple[str, Any]:
    name, equals, value = map(str.strip, check_text(given, "field").partition("="))
    if not (name and equals):
        raise ValueError(f"{given!r} is not NAME=VALUE.")
    if name in ("input", "text"):
        raise ValueError("Give the text as --text or --sentences.")
    try:
        return name, json.loads(value, parse_constant=str)
    except (ValueError, RecursionError):
        return name, value


def _key(given: str) -> str:
    if not given.strip().isprintable():
        raise ValueError("It holds a line break or another control character.")
    return given.strip()


_OPTIONS: dict[str, dict[str, Any]] = {
    "--url": {
        "type": _url,
        "metavar": "URL",
        "help": "Load a server instead: an OpenAI speech API, or Triton as grpc://HOST:PORT. "
        "--concurrency is then its listeners, and the options below apply.",
    },
    "--rate": {
        "type": _up_to(1000, "requests a second"),
        "metavar": "N",
        "help": "Requests a second, at random times.",
    },
    "--max-latency": {
        "type": _up_to(30, "seconds"),
        "metavar": "SECONDS",
        "help": "Find the most live streams whose gapless start is within this.",
    },
    "--percentile": {
        "type": click.Choice(PERCENTILES),
        "default": 90,
        "help": "The share of requests that must keep that latency.",
    },
    "--max-streams": {"type": click.IntRange(1, 4096), "default": 1024, "help": "To try."},
    "--chart": {"type": PATH, "metavar": "FILE.svg", "help": "Draw that search's curve."},
    "--duration": {
        "type": _up_to(86_400, "seconds"),
        "metavar": "SECONDS",
        "default": "30",
        "help": "For how long requests start, at each load.",
    },
    "--sentences": {
        "type": PATH,
        "metavar": "FILE",
        "show_default": "ten of mixed lengths",
        "help": "A text on each line, or a list in Seed-TTS-eval's form.",
    },
    "--encoding": {"help": "Of that file, if it is not UTF-8 or UTF-16."},
    "--model": {"show_default": "tts-1, or talkport for Triton"},
    "--voice": {"show_default": "alloy, or the model's own for Triton"},
    "--field": {
        "type": _field,
        "multiple": True,
        "metavar": "NAME=VALUE",
        "help": "Another field of each request, as JSON or plain text. May be repeated.",
    },
    "--api-key": {
        "type": _key,
        "metavar": "KEY",
        "envvar": _KEY_VARIABLE,
        "help": f"${_KEY_VARIABLE} keeps it out of `ps`.",
    },
}


def server_options(command: Callable[..., None]) -> Callable[..., None]:
    for flag, settings in reversed(_OPTIONS.items()):
        command = click.option(flag, **settings)(command)
    return command


def options_for(bundle: str | None, options: dict[str, Any]) -> dict[str, Any]:
    """Those that apply to a bundle, or else to a server. One that would be ignored is refused."""
    source = click.get_current_context().get_parameter_source
    given = [name for name in options if source(name) == ParameterSource.COMMANDLINE]
    if (bundle is None) == (options["url"] is None):
        raise click.UsageError("Give either a BUNDLE, or the --url of a server.")
    for_servers = bundle is None
    for name in given:
        if name not in _FOR_BOTH and (name in _FOR_BUNDLES) == for_servers:
            raise click.UsageError(f"{_flag(name)} needs {'a BUNDLE' if for_servers else '--url'}.")
        if name in _NEEDS and _NEEDS[name] not in given:
            raise click.UsageError(f"{_flag(name)} needs {_flag(_NEEDS[name])}.")
    for rivals in _RIVALS:
        if len(clash := [_flag(name) for name in rivals if name in given]) > 1:
            raise click.UsageError(f"Give only one of {' and '.join(clash)}.")
    return {
        n: v for n, v in options.items() if n in _FOR_BOTH or (n in _FOR_BUNDLES) != for_servers
    }


def _flag(name: str) -> str:
    return f"--{name.replace('_', '-')}"


def load_server(
    *,
    as_json: bool,
    url: str,
    api_key: str | None,
    model: str | None,
    voice: str | None,
    field: tuple[tuple[str, Any], ...],
    text: str | None,
    sentences: Path | None,
    encoding: str | None,
    duration: float,
    rate: float | None,
    concurrency: int,
    max_latency: float | None,
    percentile: int,
    max_streams: int,
    chart: Path | None,
) -> None:
    if text is not None and not clean(check_text(text, "text")):
        raise InputError(EMPTY)
    if chart and chart.suffix.lower() != ".svg":
        raise InputError(f"The chart is SVG, so name it such as {chart.stem}.svg.")
    check_encoding(encoding)
    texts = [text] if text else list(MIXED)
    if sentences:
        read = read_sentences(read_file(sentences, encoding), sentences, MAX_CHARACTERS)
        texts = [sentence.text for sentence in read]
    named = {"model": model, "voice": voice}
    fields = dict(field) | {name: check_text(v, name) for name, v in named.items() if v}
    goal = Goal(1000 * max_latency, percentile) if max_latency else None

    async def measure() -> list[Level]:
        async with _connect(url, api_key, fields) as speak:
            traffic = Traffic(speak, texts, duration, progress)
            await traffic.warm_up()
            if goal:
                return await traffic.sweep(goal, max_streams, _tell)
            return [await (traffic.arrivals(rate) if rate else traffic.listeners(concurrency))]

    _allow_many_connections()
    # The chart is opened first, so that a bad path does not cost the measurement.
    with atomic_file(chart) if chart else contextlib.nullcontext() as picture:
        with progress_bars() as progress:
            results = Results(asyncio.run(measure()), goal)
        if picture and goal:
            picture.write(curve.draw(results, goal).encode())
    print_report(as_json, results.fields(), results.rows(), results.notes())


def _connect(
    url: str, key: str | None, fields: dict[str, Any]
) -> contextlib.AbstractAsyncContextManager[Speak]:
    if url.lower().startswith("http"):
        with needing_extra("full", "Loading a server"):
            from talkport.cli.load_test import openai_api
        return openai_api.connect(url, key, fields)
    try:
        from talkport.cli.load_test import triton_api
    except ModuleNotFoundError as error:
        raise TalkportError('Triton needs its client: pip install "tritonclient[grpc]".') from error
    return triton_api.connect(url, key, fields)


def _tell(level: Level) -> None:
    say(f"Streams {level.streams}: {'kept' if level.kept else 'missed'} the goal.")


def _allow_many_connections() -> None:
    """Or the usual limit of 256 or 1,024 open files would pass for the server's."""
    if sys.platform != "win32":
        import resource

        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        if 0 <= soft < _OPEN_FILES:  # no limit at all may be -1
            most = _OPEN_FILES if hard == resource.RLIM_INFINITY else min(hard, _OPEN_FILES)
            resource.setrlimit(resource.RLIMIT_NOFILE, (most, hard))
