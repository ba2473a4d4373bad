"""The `talkport` command."""

import dataclasses
from pathlib import Path
from typing import Any

import click

from talkport.api import load
from talkport.cli import bench as benchmark
from talkport.cli import reports
from talkport.cli.cache import cache
from talkport.cli.chat import chat
from talkport.cli.console import Group
from talkport.cli.evaluate import evaluate
from talkport.cli.load_test.command import load_server, options_for, server_options
from talkport.cli.options import (
    PATH,
    build_device_option,
    bundle_argument,
    codec_option,
    device_option,
    export_options,
    json_option,
    lora_option,
    threads_option,
)
from talkport.cli.plan import plan
from talkport.cli.recipes import recipes
from talkport.cli.serve import serve
from talkport.cli.triton import triton
from talkport.cli.tts_run import tts_run
from talkport.console import needing_extra, progress_bars, say
from talkport.engines.bundle import open_parts
from talkport.engines.gpu.builder import Builder
from talkport.errors import InputError, TalkportError
from talkport.exporter.model_name import is_checkpoint
from talkport.exporter.options import MAX_BATCH, ExportOptions
from talkport.files import check_writable
from talkport.models.cache import find_bundle
from talkport.models.exporting import describe_terms, run_export
from talkport.runtime.audio.files import SUFFIXES
from talkport.runtime.checks.self_check import open_checked_engine

_text_option = click.option("--text", show_default="a sentence of 20 words")


@click.group(
    cls=Group, context_settings={"help_option_names": ["-h", "--help"], "show_default": True}
)
@click.version_option(package_name="talkport")
def talkport() -> None:
    """Export speech models to bundles, inspect them and run them. `tts-run` is short for `speak`.

    A BUNDLE may also be `demo`, a checkpoint's folder, or a name on the Hugging Face hub:
    OWNER/NAME, with any /SUBFOLDER and @REVISION.
    """


@talkport.command()
@click.argument("model")
@click.option("-o", "--output", type=PATH, required=True, help="The bundle's folder.")
@export_options
@click.option("--no-build", is_flag=True, help="For TensorRT, stop at the ONNX graphs.")
@build_device_option
def export(model: str, output: Path, no_build: bool, **options: Any) -> None:
    """Export MODEL, a checkpoint folder, a hub name or `demo`, to a bundle."""
    chosen = ExportOptions.with_defaults(build=not no_build, **options)
    run_export(model, output, chosen)
    parts = open_parts(output)
    size = reports.megabytes(reports.bundle_size(parts))
    say(f"Wrote {output} ({size}{', and its engines' if chosen.builds_engines else ''}).")
    describe_terms(parts.main.manifest)
    if parts.speech and parts.speech.manifest.text.bridge and not parts.thinker:
        say("This bundle only speaks. Export with --thinker to chat too.")


@talkport.command()
@bundle_argument
@click.option(
    "--max-batch",
    type=click.IntRange(1, MAX_BATCH),
    show_default="the bundle's own",
    help="Requests in progress at once. The bundle keeps it.",
)
@build_device_option
def build(bundle: str, max_batch: int | None, device: int | str | None) -> None:
    """Build BUNDLE's TensorRT engines for this machine, or for a kind of card."""
    index = None if isinstance(device, str) else device
    # Without a GPU here, a checkpoint would be exported for the CPU.
    instead = "Give a GPU's number, or export it with --target tensorrt." * (index is None)
    folder = find_bundle(bundle, index, thinker=None, instead=instead)
    parts, builder = open_parts(folder, hash_all=True), Builder(device)
    with progress_bars() as progress:
        builder.build(*parts.present, progress=progress, max_batch=max_batch)
    # A stage that fails is built again from its fallback graph.
    for part in open_parts(folder).present if builder.index is not None else ():
        open_checked_engine(part, None, index).close()
    say(f"Built the engines of {bundle}.")


@talkport.command()
@click.argument("bundle")
@click.argument("clip", type=PATH)
@click.option("-o", "--output", type=PATH, required=True, help="The voice file, such as me.voice.")
@click.option("--text", help="What the clip says. Only Qwen3-TTS can do without it.")
@click.option("--raw", is_flag=True, help="Take the clip and the text exactly as they are.")
@device_option
def voice(
    bundle: str, clip: Path, output: Path, text: str | None, raw: bool, device: int | None
) -> None:
    """Clone the voice of CLIP into a file that `tts-run --voice` takes."""
    check_writable(output)
    if output.suffix.lower() in SUFFIXES or (output.exists() and output.samefile(clip)):
        raise InputError(f"A voice file is not audio. Name it such as {output.stem}.voice.")
    clip.open("rb").close()  # before the minutes that getting a model may take
    with load(find_bundle(bundle, device), device=device) as tts:
        tts.clone(clip, text, raw=raw).save(output)
    say(f"Wrote {output}.")


@talkport.command()
@bundle_argument
@json_option
def info(bundle: str, as_json: bool) -> None:
    """Check every file of BUNDLE, and describe it."""
    opened = open_parts(find_bundle(bundle, None, thinker=None), hash_all=True)
    reports.print_report(as_json, reports.info_fields(opened), reports.info_rows(opened))


@talkport.command()
@bundle_argument
@click.option("--checkpoint", help="Its folder or hub name. Not needed if it came from the hub.")
@codec_option
@lora_option
@_text_option
@click.option("--frames", type=click.IntRange(min=1), default=24, help="At most.")
@device_option
@json_option
def verify(bundle: str, as_json: bool, **options: Any) -> None:
    """Compare BUNDLE, on its own device, with its checkpoint in fp32."""
    with needing_extra("export", "Verifying a bundle"):
        from talkport.exporter import verify as verifier
    folder = find_bundle(bundle, options["device"], thinker=None)
    if is_checkpoint(bundle) and folder != Path(bundle):
        options["checkpoint"] = options["checkpoint"] or bundle
    with progress_bars() as progress:
        results = verifier.verify(folder, progress=progress, **options)
    failed = [result.stage for result in results if not result.passed]
    fields = {"passed": not failed, "stages": list(map(dataclasses.asdict, results))}
    reports.print_report(as_json, fields, reports.verify_rows(results))
    if failed:
        raise TalkportError(f"{bundle} differs from its checkpoint in the {' and '.join(failed)}.")


@talkport.command()
@click.argument("bundle", required=False)
@_text_option
@click.option(
    "--frames",
    type=click.IntRange(min=1),
    default=100,
    help="At most, in each run. For a thinker, tokens.",
)
@click.option("--runs", type=click.IntRange(min=1), default=3)
@click.option("--concurrency", type=click.IntRange(1, 1024), default=1, help="Requests at once.")
@threads_option
@device_option
@json_option
@server_options
def bench(bundle: str | None, as_json: bool, **options: Any) -> None:
    """Measure the speed and memory of BUNDLE, or load the server at --url."""
    options = options_for(bundle, options)
    if bundle is None:
        load_server(as_json=as_json, **options)
        return
    folder = find_bundle(bundle, options["device"], thinker=None)
    with progress_bars() as progress:
        measured = benchmark.bench_parts(folder, progress, **options)
    reports.print_report(as_json, reports.bench_fields(*measured), reports.bench_rows(*measured))


talkport.add_command(cache)
talkport.add_command(chat)
talkport.add_command(plan)
talkport.add_command(recipes)
talkport.add_command(evaluate)
talkport.add_command(serve)
talkport.add_command(tts_run, "speak")
talkport.add_command(triton)
