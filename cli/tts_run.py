"""The `tts-run` command."""

import contextlib
import dataclasses
import os
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import click

from talkport import Synthesizer, load
from talkport.cli.batch import AUDIO_SUFFIXES, Batch
from talkport.cli.books.book import KEEPABLE, Omissions
from talkport.cli.books.command import BookOptions, book_options
from talkport.cli.books.narration import check_by_sentence
from talkport.cli.books.output import CHAPTER, with_placeholder
from talkport.cli.books.preview import preview, say_omissions
from talkport.cli.console import EXIT_CUT_SHORT, Command
from talkport.cli.jobs import job, request_digest
from talkport.cli.options import PATH, device_option, speech_options, threads_option
from talkport.cli.playback import Player
from talkport.cli.scene import make_scene
from talkport.cli.script import Script
from talkport.cli.source import Source, book_of_rows, chapter_ranges, read_batch, read_source
from talkport.cli.speaking import Advance, Outputs, check_pipe, is_pipe, speak
from talkport.cli.text_input import read_beside
from talkport.console import progress_bars
from talkport.errors import InputError
from talkport.files import Inputs, check_writable, is_device
from talkport.models.cache import find_bundle
from talkport.runtime.audio.files import check_audio_path, check_sample_rate
from talkport.runtime.options import SpeechOptions
from talkport.runtime.text.decoding import check_encoding
from talkport.runtime.text.pronunciations import read_pronunciations
from talkport.warnings import warn

DEFAULT_MODEL = "Qwen/Qwen3-TTS-12Hz-0.6B-CustomVoice"


@click.command(cls=Command, context_settings={"help_option_names": ["-h", "--help"]})
@click.argument("text", required=False)
@click.option("-f", "--file", type=PATH, multiple=True, help="A text, Markdown, HTML or EPUB file.")
@click.option("--batch", type=PATH, help="Speak each row of this CSV or JSON Lines file.")
@click.option("--encoding", help="Of the text, if it is not UTF-8 or UTF-16.")
@click.option(
    "--chapters", type=chapter_ranges, metavar="LIST", help="Only these, such as 2 or 1-3,7-."
)
@click.option(
    "--keep",
    type=click.Choice(KEEPABLE, case_sensitive=False),
    multiple=True,
    help="Read this part of a document too. Repeatable.",
)
@click.option(
    "--dry-run",
    is_flag=True,
    help="Show the chapters, length, text and what is left out, and stop.",
)
@click.option(
    "-m",
    "--model",
    default=DEFAULT_MODEL,
    show_default=True,
    help="A bundle, `demo`, or a checkpoint folder or hub name, exported once into the cache.",
)
@click.option(
    "-o",
    "--output",
    type=PATH,
    help="An audio file, such as a.wav or a.m4b; a name with {chapter} for a file for each; - for "
    "WAV on a pipe; with --batch, also a folder for a file for each row.",
)
@click.option("--play", is_flag=True, help="Play the speech as it is made.")
@click.option("--sample-rate", type=int, help="Of the output. By default, the model's own.")
@click.option("--save-codes", type=PATH, help="Also write the codes [frames, codebooks] as .npy.")
@speech_options
@book_options
@threads_option
@device_option
@click.version_option(package_name="talkport")
def tts_run(
    text: str | None,
    file: tuple[Path, ...],
    batch: Path | None,
    encoding: str | None,
    chapters: list[tuple[int, int | None]] | None,
    keep: tuple[str, ...],
    dry_run: bool,
    model: str,
    output: Path | None,
    play: bool,
    sample_rate: int | None,
    save_codes: Path | None,
    threads: int | None,
    device: int | None,
    **flags: Any,
) -> None:
    """Speak TEXT, a file's text, or standard input as it arrives.

    A long text that is interrupted goes on where it was when the same command is run again. The
    exit status is 3 if some speech had to be cut short; what was made is kept.
    """
    # Everything that can be checked without the model comes first: it may take minutes to get.
    output, flags["subtitles"] = map(with_placeholder, (output, flags["subtitles"]))
    book = BookOptions(**{f.name: flags.pop(f.name) for f in dataclasses.fields(BookOptions)})
    check_encoding(encoding)
    sayings = flags["pronounce"]
    if sayings:
        flags["pronounce"] = read_pronunciations(read_beside(sayings, encoding), str(sayings))
    options, omissions = SpeechOptions.from_flat(flags), Omissions(keep)
    check_sample_rate(".wav", sample_rate)
    if len(file) + (text is not None) + (batch is not None) > 1:
        raise click.UsageError("Give one of TEXT, --file and --batch, not both.")
    if (chapters and batch) or ((chapters or dry_run) and options.raw):
        raise click.UsageError("--chapters takes no --batch, and it and --dry-run take no --raw.")
    if book.retake and flags["greedy"]:
        raise click.UsageError("--retake changes a seed, which --greedy does not use.")
    inputs = Inputs([*file, batch, sayings, book.cover, flags["voice"], flags["ref_audio"]])
    inputs.add(0, "on standard input")
    inputs.protect_from(output, save_codes, book.subtitles)
    only_to_file = not (output is None or is_pipe(output) or play or save_codes)

    def read(*, live: bool = False) -> Source:
        source = read_source(text, file, encoding, options, omissions, live=live)
        return source.only(chapters, options) if chapters else source

    @contextlib.contextmanager
    def loaded() -> Iterator[tuple[Synthesizer, SpeechOptions, Advance]]:
        say_omissions(omissions)
        bundle = find_bundle(model, device)
        Inputs(bundle.glob("**/text_table.npy")).protect_from(save_codes)
        with (
            load(bundle, threads=threads, device=device, thinker=False) as tts,
            progress_bars() as progress,
        ):
            yield tts, options.with_speaker_for_voice(tts.speakers), progress("Speaking")

    if dry_run:
        if batch:
            shown = book_of_rows(read_batch(batch, encoding, options, omissions), batch, options)
        else:
            shown = read().book(options)
        click.echo("\n".join(preview(book.describe(shown), omissions, options)))
        return
    if batch and (folder := _batch_folder(output, play, save_codes, book.subtitles)):
        rows = read_batch(batch, encoding, options, omissions)
        with loaded() as (tts, options, advance):
            Batch(Script(tts, batch, rows, options, inputs), folder, sample_rate, book).run(advance)
        return
    if batch:
        check_by_sentence(options)
        files = book.output(output or Path(os.devnull), sample_rate, inputs)
        files = dataclasses.replace(files, player=Player() if play else None)
        rows = read_batch(batch, encoding, options, omissions)
        with loaded() as (tts, options, advance):
            said_all = make_scene(Script(tts, batch, rows, options, inputs), book, files, advance)
    elif book.wanted_for(output) or (only_to_file and book.suits(options)):
        if not (output and only_to_file):
            raise click.UsageError("A book needs a file as -o, and no --play or --save-codes.")
        files, source = book.output(output, sample_rate, inputs, *file), read()
        with loaded() as (tts, options, advance):
            said_all = book.make(tts, source.book(options), options, files, advance)
    else:
        outputs = _outputs(output, play, sample_rate, save_codes)
        source = read(live=not (keep or chapters))
        with loaded() as (tts, options, advance):
            words, kept = source.so_far(), None
            # A pipe that is still open cannot be read again, so there is no job to keep.
            if outputs.file and isinstance(words, str) and not outputs.heard_at_once:
                digest = request_digest(tts, source.given or words, options)
                kept = job(outputs.file, words, digest)
            if source.document:  # its markup has gone, and what looks like some is its text
                options = dataclasses.replace(options, plain=True)
            said_all = speak(tts, words, options, outputs, advance, kept)
    if not said_all:
        sys.exit(EXIT_CUT_SHORT)


def _batch_folder(
    output: Path | None, play: bool, codes: Path | None, subtitles: Path | None
) -> Path | None:
    """None if the rows are to be joined into a scene."""
    if codes:
        raise click.UsageError("--batch takes no --save-codes.")
    if output is None and not play:
        raise click.UsageError("--batch needs -o: a folder, or an audio file to join the rows in.")
    if output is None or is_pipe(output) or is_device(output):
        return None
    if output.name.lower().endswith(AUDIO_SUFFIXES):
        if output.is_dir():
            warn(f"{output} is a folder. To join the rows, move it or name another file.")
        elif CHAPTER in output.name:
            raise click.UsageError(f"A scene has no {CHAPTER}. For a file a row, name a folder.")
        else:
            return None
    if output.is_file() or play or subtitles:
        raise click.UsageError(
            "--batch needs an audio file as -o, such as scene.wav, or else a folder and no --play "
            "or --subtitles."
        )
    return output


def _outputs(
    audio: Path | None, play: bool, sample_rate: int | None, codes: Path | None
) -> Outputs:
    if audio is None and not play:
        raise click.UsageError("Missing option '-o' / '--output', or '--play'.")
    if pipe := is_pipe(audio):
        check_pipe()
    elif audio:
        check_audio_path(audio, sample_rate)
    if codes:
        check_writable(codes)
        if codes.suffix.lower() != ".npy":
            raise InputError(f"Cannot save the codes as {codes}: the name must end in .npy.")
    return Outputs(None if pipe else audio, pipe, Player() if play else None, sample_rate, codes)
