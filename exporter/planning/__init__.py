"""What an export would cost, and what its bundle would, worked out without reading a weight."""

import bisect
from dataclasses import dataclass, replace

from talkport.engines.gpu.memory import HEADROOM
from talkport.engines.manifest import Limits, Precision, Source, Target
from talkport.exporter.export import read_for_export
from talkport.exporter.options import MAX_BATCH, PRECISIONS, ExportOptions
from talkport.exporter.outline import outlining
from talkport.exporter.planning.footprint import Footprint, Memory
from talkport.types import Progress, no_progress


@dataclass(frozen=True, kw_only=True)
class Choice:
    """The most rows that fit at one precision, and what they take. If none do, what one would."""

    precision: Precision
    max_batch: int
    memory_bytes: int
    bundle_bytes: int
    frame_bytes: int


@dataclass(frozen=True, kw_only=True)
class Plan:
    source: Source
    family: str
    target: Target
    precision: Precision
    limits: Limits
    download_bytes: int
    bundle_bytes: int  # without engines
    export_memory_bytes: int
    build_memory_bytes: int | None  # the host's, for TensorRT's engines
    run_memory: Memory
    frame_bytes: int  # or a token's, if there is only a thinker
    frame_seconds: float | None
    thinker_token_bytes: int | None
    fits: bool | None  # this and the next are for a given amount of memory
    choices: list[Choice]


def plan(
    model: str, options: ExportOptions, memory: int | None = None, progress: Progress = no_progress
) -> Plan:
    progress("Reading the config and the tensors' shapes")
    with outlining() as outline:
        source, models, options = read_for_export(model, options)
    advance, precisions = progress("Counting"), PRECISIONS[options.target]
    own, choices = Footprint(models, options), []
    for precision in precisions if memory else ():
        varied = replace(options, precision=precision)
        choices.append(
            _choose(own if varied == options else Footprint(models, varied), memory or 0)
        )
        advance(1 / len(precisions))
    main, run = own.parts[0], own.run_memory(options.limits.max_batch)
    return Plan(
        source=Source(source.name, source.revision, main.model.license),
        family=main.model.family,
        target=options.target,
        precision=options.precision,
        limits=options.limits,
        download_bytes=outline.download_bytes,
        bundle_bytes=own.bundle_bytes,
        export_memory_bytes=own.export_memory(),
        build_memory_bytes=own.build_memory() if options.target == "tensorrt" else None,
        run_memory=run,
        frame_bytes=main.step_bytes,
        frame_seconds=models.speech.audio.frame_seconds if models.speech else None,
        thinker_token_bytes=own.parts[-1].step_bytes if models.thinker else None,
        fits=_fits(run, memory) if memory else None,
        choices=choices,
    )


def _choose(footprint: Footprint, memory: int) -> Choice:
    def too_many(rows: int) -> bool:
        return not _fits(footprint.run_memory(rows), memory)

    rows = bisect.bisect(range(1, MAX_BATCH + 1), False, key=too_many)
    return Choice(
        precision=footprint.options.precision,
        max_batch=rows,
        memory_bytes=footprint.run_memory(rows or 1).most_bytes,
        bundle_bytes=footprint.bundle_bytes,
        frame_bytes=footprint.parts[0].step_bytes,
    )


def _fits(needed: Memory, memory: int) -> bool:
    return needed.most_bytes * HEADROOM <= memory
