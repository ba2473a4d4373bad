"""What `info`, `bench` and `verify` print, and how any report is printed."""

import json
import textwrap
from collections.abc import Iterable, Sequence
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

import click
import msgspec

from talkport.cli.bench import Report
from talkport.engines.bundle import BaseBundle, Parts
from talkport.engines.gpu.memory import gpu_memory
from talkport.engines.gpu.records import EngineRecord, read_record
from talkport.engines.kernels import choose_kernels
from talkport.engines.manifest import Manifest, Source, ThinkerManifest
from talkport.models.hub import read_origin
from talkport.runtime.chat.images import ImagePreprocessor
from talkport.runtime.checks.thinker_speed import ThinkerReport

if TYPE_CHECKING:
    from talkport.exporter.verify import StageReport

Rows = Sequence[Sequence[str]]

# Named one by one, so that a new field of the manifest does not become public by accident.
_INFO_FIELDS = {"format_version", "talkport_version", "family", "fingerprint", "source", "target"}
_INFO_FIELDS |= {"precision", "predictor_form", "limits", "audio", "sampling", "voices"}


def megabytes(size: float) -> str:
    return f"{size / 1e6:,.0f} MB" if size >= 1e7 else f"{size / 1e6:.1f} MB"


def bundle_size(parts: Parts) -> int:
    """Without engines."""
    return sum(record.size for part in parts.present for record in part.manifest.files.values())


def info_fields(parts: Parts) -> dict[str, Any]:
    """A thinker's are under "thinker", whether or not there is speech beside it."""
    fields = _part_fields(parts.main) | {"size_bytes": bundle_size(parts)}
    if origin := read_origin(parts.main.folder):
        fields["fetched"] = msgspec.to_builtins(origin)
    if parts.speech:
        fields["cloning"] = parts.speech.manifest.cloning is not None
    if parts.thinker:
        fields["thinker"] = _part_fields(parts.thinker)
    return fields


def _part_fields(bundle: BaseBundle) -> dict[str, Any]:
    manifest = bundle.manifest
    fields = {k: v for k, v in msgspec.to_builtins(manifest).items() if k in _INFO_FIELDS}
    fields["kernels"] = msgspec.to_builtins(choose_kernels(manifest))
    if manifest.target != "cpu":
        memory = gpu_memory(bundle)
        fields["gpu_memory"] = {
            "weights_bytes": memory.weights,
            "stream_bytes": memory.streams // manifest.limits.max_batch,
            "scratch_bytes": memory.scratch,
        }
    if manifest.target == "tensorrt":
        fields["engines"] = {
            g: msgspec.to_builtins(read_record(bundle, g)) for g in manifest.graphs
        }
    return fields


def source_rows(source: Source, family: str) -> list[tuple[str, str]]:
    return [
        ("Model", f"{source.name} ({family})"),
        ("Revision", source.revision or "not known (a local folder)"),
        ("Weight licence", source.license),
    ]


def info_rows(parts: Parts) -> Rows:
    manifest, origin = parts.main.manifest, read_origin(parts.main.folder)
    size = megabytes(bundle_size(parts))
    rows = [
        *([("Fetched from", f"{origin.name}@{origin.revision}")] if origin else []),
        *source_rows(manifest.source, manifest.family),
        ("Target", f"{manifest.target}, {manifest.precision}"),
        ("Kernels", str(choose_kernels(manifest))),
        ("Size", f"{size}, format version {manifest.format_version}"),
    ]
    if parts.speech:
        rows += _speech_rows(parts.speech.manifest) + _gpu_rows(parts.speech, "")
    if parts.thinker:
        rows += _thinker_rows(parts.thinker.manifest) + _gpu_rows(parts.thinker, "Thinker's ")
    return rows


def _thinker_rows(manifest: ThinkerManifest) -> list[tuple[str, str]]:
    limits, picture = manifest.limits, manifest.graphs["vision"].largest[1]
    layers, graphs = len(manifest.cache) // 2, len(manifest.frame_graphs)
    return [
        ("Thinker", f"{layers} layers in {graphs} graphs, with audio and vision encoders"),
        ("Conversations", f"{limits.max_batch} at once, of {limits.context} tokens with the reply"),
        ("Images", f"scaled to at most {picture} tokens"),
        ("Videos", f"of up to {ImagePreprocessor(manifest).longest_video:.0f} s"),
    ]


def _speech_rows(manifest: Manifest) -> list[tuple[str, str]]:
    audio, limits = manifest.audio, manifest.limits
    voices, clip = manifest.voices, manifest.cloning
    speakers = [f"{s} (default)" if s == voices.default_speaker else s for s in voices.speakers]
    frame_ms, longest = 1000 * audio.frame_seconds, limits.context * audio.frame_seconds
    rows = [
        ("Predictor", manifest.predictor_form if "predictor" in manifest.graphs else "none"),
        ("Audio", f"{audio.sample_rate} Hz, {audio.codebooks} codes a {frame_ms:.4g} ms frame"),
        ("Context", f"{limits.context} tokens and frames (under {longest:.0f} s of speech)"),
        ("Max batch", str(limits.max_batch)),
        ("Speakers", ", ".join(speakers) or "none"),
        ("Languages", ", ".join(voices.languages)),
        ("Instructions", "yes" if voices.instructions else "no"),
        (
            "Cloning",
            f"from clips of up to {clip.max_samples / clip.sample_rate:.3g} s" if clip else "no",
        ),
    ]
    if manifest.tags:
        rows.append(("Tags", textwrap.shorten(" ".join(manifest.tags), 300)))
    if voices.demo_voice:
        rows.append(("Demo voice", f"knows only: {', '.join(voices.demo_voice.words)}"))
    return rows


def _gpu_rows(bundle: BaseBundle, whose: str) -> list[tuple[str, str]]:
    manifest, rows = bundle.manifest, []
    if manifest.target != "cpu":
        memory, gpu = gpu_memory(bundle), manifest.gpu_limits
        scratch = memory.scratch
        sizes = [
            ("GPU weights", megabytes(memory.weights)),
            ("GPU streams", f"{megabytes(memory.streams)} for all, reserved at the start"),
            ("KV cache", f"{gpu.pages * gpu.page_slots:,} tokens and frames, shared by all"),
            ("GPU scratch", "not known in advance" if scratch is None else megabytes(scratch)),
        ]
        rows += [(whose + name, size) for name, size in sizes]
    for graph in manifest.graphs if manifest.target == "tensorrt" else ():
        record = read_record(bundle, graph)
        built = record and f"{megabytes(record.size)}, {record.tensorrt}, for {record.target}"
        if record and record.fallback:
            built = f"{built}, without {manifest.graphs[graph].shortcut}"
        rows.append((f"{graph.capitalize()} engine", built or "none; run `talkport build`"))
        if record and (costs := _engine_costs(record, manifest.graphs[graph].repeats)):
            rows.append(("", costs))
    return rows


def _engine_costs(record: EngineRecord, repeats: int) -> str:
    """The first profile is the one for a lone stream."""
    sizes = {"weights": record.weights_bytes, "scratch": record.scratch_bytes}
    costs = [f"{count * repeats:,} launches for one stream" for count in record.launches[:1]]
    costs += [f"{megabytes(size)} of {what}" for what, size in sizes.items() if size is not None]
    return ", ".join(costs)


def bench_fields(speech: Report | None, thinker: ThinkerReport | None) -> dict[str, Any]:
    return (asdict(speech) if speech else {}) | ({"thinker": asdict(thinker)} if thinker else {})


def bench_rows(speech: Report | None, thinker: ThinkerReport | None) -> Rows:
    rows = _speech_bench_rows(speech) if speech else []
    if thinker:
        rows += [
            ("Thinker prefill", f"{thinker.prefill_tokens_per_second:.1f} tokens a second"),
            ("Thinker decode", f"{thinker.decode_tokens_per_second:.1f} tokens a second"),
            ("Audio encoder", f"{thinker.audio_ms_per_second:.1f} ms for a second of sound"),
            ("Vision encoder", f"{thinker.vision_ms_per_token:.2f} ms a token"),
        ]
    return rows


def _speech_bench_rows(report: Report) -> list[tuple[str, str]]:
    per_frame = report.stage_ms_per_frame | {"host": report.host_ms_per_frame}
    memory = report.peak_memory_mb
    waits = report.first_audio_ms, report.first_audio_p90_ms, report.first_audio_p99_ms
    return [
        ("Measured", f"{report.frames} frames, median of {report.runs}"),
        ("Kernels", str(report.kernels)),
        ("RTF", f"{report.rtf:.3f} (below 1 is faster than real time)"),
        ("Throughput", f"{report.throughput:.2f} s of audio a second"),
        ("Concurrency", f"{report.concurrency}, with a mean batch of {report.mean_batch:.1f}"),
        ("First audio", "{:.0f} ms; p90 {:.0f} ms, p99 {:.0f} ms".format(*waits)),
        ("Gapless start", f"{report.gapless_start_ms:.0f} ms (the least wait that leaves no gap)"),
        ("Underruns", str(report.underruns)),
        *((name.capitalize(), f"{ms:.2f} ms a frame") for name, ms in per_frame.items()),
        ("Load", f"{report.load_seconds:.1f} s"),
        ("Peak memory", "not known" if memory is None else megabytes(memory * 1e6)),
    ]


def verify_rows(reports: Iterable["StageReport"]) -> Rows:
    def cell(value: float | None, form: str, absent: str = "-") -> str:
        return absent if value is None else form.format(value)

    header = "Stage", "Logit error", "Top-1", "SNR", "Largest activation", "Result"
    return [header] + [
        (
            report.stage,
            cell(report.logit_error, "{:.2e}"),
            cell(report.top1_agreement, "{:.1%}"),
            cell(report.snr_db, "{:.0f} dB"),
            cell(report.largest_activation, "{:.3g}") + cell(report.type_range, " of {:.3g}", ""),
            "pass" if report.passed else "FAIL" + " (samples wrongly)" * bool(report.wrong_draws),
        )
        for report in reports
    ]


def print_report(
    as_json: bool, fields: dict[str, Any], rows: Rows, notes: Iterable[str] = ()
) -> None:
    if as_json:
        click.echo(json.dumps(fields, indent=2))
    else:
        print_table(rows)
        for note in notes:
            click.echo(note)


def print_table(rows: Rows) -> None:
    widths = [max(map(len, column)) + 2 for column in zip(*rows, strict=True)]
    for row in rows:
        click.echo("".join(map(str.ljust, row, widths)).rstrip())
