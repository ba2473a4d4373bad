"""The `talkport plan` command."""

import math
import re
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click
import msgspec

from talkport.cli import reports
from talkport.cli.options import export_options, json_option
from talkport.cli.reports import megabytes
from talkport.console import needing_extra, progress_bars
from talkport.engines.bundle import peek_manifest
from talkport.errors import CheckpointError, InputError, os_errors_as
from talkport.exporter.model_name import local_folder
from talkport.exporter.options import ExportOptions

if TYPE_CHECKING:
    from talkport.exporter.planning import Plan


def parse_size(text: str) -> int:
    """As vendors, nvidia-smi, Docker and Kubernetes write one."""
    found = re.fullmatch(r"([0-9]{1,7}(?:\.[0-9]+)?)\s*([mgt])(i?)b?", text.strip().lower())
    if not found or not float(found[1]):
        raise ValueError(f"{text!r} is not an amount with its unit, such as 8GB, 7.5GiB or 512MB.")
    unit: int = (1024 if found[3] else 1000) ** (2 + "mgt".index(found[2]))
    return math.ceil(float(found[1]) * unit)


@click.command()
@click.argument("model")
@export_options
@click.option(
    "--memory",
    type=parse_size,
    metavar="SIZE",
    help="The machine's or the card's, such as 8GB. Lists the precisions and batches that fit.",
)
@json_option
def plan(model: str, memory: int | None, as_json: bool, **options: Any) -> None:
    """Say what exporting and running MODEL would take, without fetching its weights."""
    chosen = ExportOptions.with_defaults(**options)
    with os_errors_as(CheckpointError, f"Cannot read {model}"):
        if local_folder(model) and peek_manifest(Path(model)):
            raise InputError(f"{model} is a bundle already. `talkport info` describes it.")
    with needing_extra("export", "Planning an export"):
        from talkport.exporter import planning
    with progress_bars() as progress:
        planned = planning.plan(model, chosen, memory, progress)
    reports.print_report(as_json, msgspec.to_builtins(planned), _rows(planned, memory))
    if planned.choices and not as_json:
        click.echo()
        reports.print_table(_choice_rows(planned))


def _rows(planned: "Plan", memory: int | None) -> reports.Rows:
    limits, run, download = planned.limits, planned.run_memory, planned.download_bytes
    scratch = "not known" if run.scratch_bytes is None else megabytes(run.scratch_bytes)
    rows = [
        *reports.source_rows(planned.source, planned.family),
        ("Target", f"{planned.target}, {planned.precision}"),
        ("Max batch", f"{limits.max_batch}, with a context of {limits.context}"),
        ("Download", megabytes(download) if download else "none"),
        ("Bundle", megabytes(planned.bundle_bytes)),
        ("Memory to export", megabytes(planned.export_memory_bytes)),
    ]
    if planned.build_memory_bytes:
        rows.append(("Memory to build", megabytes(planned.build_memory_bytes)))
    if planned.target == "cpu":
        rows.append(("Memory to run", f"{megabytes(run.total_bytes)} with a sentence in each row"))
    else:
        rows.append(("GPU memory to run", f"{megabytes(run.total_bytes)}, and CUDA's own share"))
    rows += [
        ("  weights", megabytes(run.weights_bytes)),
        ("  KV cache and state", megabytes(run.streams_bytes)),
        ("  scratch", scratch),
    ]
    if planned.target == "cpu":
        rows.append(("Memory at most", f"{megabytes(run.most_bytes)} with every context full"))
    if planned.frame_seconds:
        rate = f"{planned.frame_bytes / planned.frame_seconds / 1e9:.3g} GB/s for real time"
        rows.append(("Read for a frame", f"{megabytes(planned.frame_bytes)}, which is {rate}"))
    if planned.thinker_token_bytes:
        rows.append(("Read for a token", megabytes(planned.thinker_token_bytes)))
    if memory:
        rows.append((f"Fits in {megabytes(memory)}", "yes" if planned.fits else "no"))
    return rows


def _choice_rows(planned: "Plan") -> reports.Rows:
    unit = "frame" if planned.frame_seconds else "token"
    return [("Precision", "Largest --max-batch", "Memory", "Bundle", f"Read for a {unit}")] + [
        (
            choice.precision,
            str(choice.max_batch or "none fits"),
            *map(megabytes, (choice.memory_bytes, choice.bundle_bytes, choice.frame_bytes)),
        )
        for choice in planned.choices
    ]
