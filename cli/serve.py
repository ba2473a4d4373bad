"""The `talkport serve` command."""

import ctypes
import faulthandler
import ipaddress
import logging
import os
import platform
import sys
from pathlib import Path

import click
import platformdirs

from talkport import load
from talkport.cli.options import device_option, max_queue_option, threads_option
from talkport.cli.word_times import load_aligner, word_times_options
from talkport.console import needing_extra, say
from talkport.errors import InputError, TalkportError
from talkport.exporter.options import MAX_BATCH
from talkport.runtime.chat.prompter import check_libraries

_KEY_VARIABLE = "TALKPORT_API_KEY"
_FILES_PER_REQUEST = 4  # its socket, an idle one, an upload, and one to spare
_COUNT = click.IntRange(min=1)


@click.command()
@click.argument("bundle")
@click.option("--host", default="127.0.0.1", help="0.0.0.0 is every address of this machine.")
@click.option("--port", type=click.IntRange(0, 65535), default=8000, help="0 is any free one.")
@click.option("--api-key", help=f"For clients to send. ${_KEY_VARIABLE} keeps it out of `ps`.")
@click.option(
    "--voices",
    type=click.Path(file_okay=False, path_type=Path),
    show_default="in the user's data folder",
    help="The folder that keeps cloned voices.",
)
@click.option("--voice", help="For requests that name none, or one of OpenAI's.")
@click.option("--language", help="For requests that name none.")
@click.option("--instructions", help="For requests that give none.")
@click.option(
    "--alias",
    multiple=True,
    metavar="NAME=VOICE[:LANGUAGE[:INSTRUCTIONS]]",
    help="Another name for a voice, such as nova=serena:german. May be repeated.",
)
@click.option("--strict", is_flag=True, help="Refuse fields that would be ignored, and blank text.")
@click.option(
    "--cors", multiple=True, metavar="ORIGIN", help="A site whose pages may call it, or *."
)
@click.option("--access-log/--no-access-log", default=True, help="Log a line for each request.")
@click.option(
    "--max-batch",
    type=click.IntRange(1, MAX_BATCH),
    show_default="as exported",
    help="Requests in progress at once, on a CPU.",
)
@click.option(
    "--max-wait",
    type=click.FloatRange(min=0, min_open=True),
    default=30,
    help="Seconds that a request may have to wait for a row. Others are refused.",
)
@click.option("--max-text", type=_COUNT, default=10_000, help="Characters in one speech.")
@click.option("--max-upload", type=_COUNT, default=25, help="Megabytes, of a voice or a chat.")
@max_queue_option
@click.option("--max-requests", type=_COUNT, default=512, help="Open at once, and idle WebSockets.")
@click.option(
    "--drain-timeout",
    type=click.FloatRange(min=0),
    default=25,
    help="Seconds for open requests to finish after SIGTERM.",
)
@word_times_options
@threads_option
@device_option
def serve(
    bundle: str,
    host: str,
    port: int,
    api_key: str | None,
    voices: Path | None,
    voice: str | None,
    language: str | None,
    instructions: str | None,
    alias: tuple[str, ...],
    strict: bool,
    cors: tuple[str, ...],
    access_log: bool,
    max_batch: int | None,
    max_wait: float,
    max_text: int,
    max_upload: int,
    max_queue: int,
    max_requests: int,
    drain_timeout: float,
    word_times: bool,
    aligner: str | None,
    threads: int | None,
    device: int | None,
) -> None:
    """Serve BUNDLE over HTTP, with OpenAI's speech and chat APIs."""
    with needing_extra("serve", "Serving"):
        from talkport.runtime.serving.http.limits import Limits
        from talkport.runtime.serving.http.server import Server, listen
        from talkport.runtime.serving.http.settings import Persona, Settings
    api_key = _checked_key(api_key)
    settings = Settings(
        voices=voices or platformdirs.user_data_path("talkport") / "voices",
        limits=Limits(max_text, max_upload * 1_000_000, max_requests),
        api_key=api_key,
        drain_seconds=drain_timeout,
        default=Persona(voice, language, instructions),
        aliases={name: Persona(*parts) for name, parts in map(_read_alias, alias)},
        strict=strict,
        origins=tuple(origin.rstrip("/") for origin in cors),
        access_log=access_log,
        aligner=load_aligner(word_times, aligner),
    )
    faulthandler.enable(all_threads=False)  # so that the log shows a crash, such as a bus error
    _give_back_large_blocks()
    _allow_open_files(_FILES_PER_REQUEST * max_requests)
    logging.basicConfig(format="%(message)s")
    logging.getLogger("talkport").setLevel(logging.INFO)
    # The port comes first: a model may take minutes to load.
    with (
        listen(host, port) as listener,
        load(
            bundle,
            threads=threads,
            device=device,
            max_queue=max_queue,
            max_wait=max_wait,
            max_batch=max_batch,
        ) as tts,
    ):
        if tts.can_chat:
            check_libraries()
        if not (api_key or ipaddress.ip_address(listener.getsockname()[0]).is_loopback):
            say(f"Warning: Anyone who can reach {host} can use this server. Set {_KEY_VARIABLE}.")
        server = Server(tts, settings)
        server.run([listener])
    if server.requests_cut:
        raise TalkportError(f"Open requests were cut off ({server.requests_cut}).")


def _give_back_large_blocks() -> None:
    """A FLAC encoder takes 7 MB, which glibc would keep in the heap of each thread that had one."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_threshold, libc = -1, -3, ctypes.CDLL(None)
        libc.mallopt(mmap_threshold, 4 << 20)
        libc.mallopt(trim_threshold, 8 << 20)  # twice that, as glibc itself would choose


def _allow_open_files(count: int) -> None:
    """The usual limit of 1,024 or less would let idle connections shut the others out."""
    if sys.platform != "win32":
        import resource

        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        most = count if hard == resource.RLIM_INFINITY else min(count, hard)
        if 0 <= soft < most:
            resource.setrlimit(resource.RLIMIT_NOFILE, (most, hard))


def _read_alias(given: str) -> tuple[str, list[str | None]]:
    name, _, meaning = given.partition("=")
    if not (name.strip() and meaning.strip(": ")):
        raise click.BadParameter(f"{given!r} is not NAME=VOICE.", param_hint="--alias")
    return name, [part.strip() or None for part in meaning.split(":", 2)]


def _checked_key(option: str | None) -> str | None:
    """An empty one is most likely a secret that went missing, so it must not mean no key."""
    key = os.environ.get(_KEY_VARIABLE) if option is None else option
    if key is not None and not key.strip():
        raise InputError(f"The API key is empty. Give one, or unset {_KEY_VARIABLE}.")
    return key and key.strip()
