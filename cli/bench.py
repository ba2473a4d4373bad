"""Measures one stream, or many at once, on this machine."""

import statistics
import sys
import time
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from talkport import Synthesizer, load
from talkport.engines.bundle import open_parts
from talkport.engines.kernels import Kernels, choose_kernels
from talkport.runtime.audio.clock import PlaybackClock
from talkport.runtime.checks.sample_text import sample_text
from talkport.runtime.checks.thinker_speed import ThinkerReport, bench_thinker
from talkport.types import Progress
from talkport.warnings import warn

_WARM_UP_FRAMES = 3


@dataclass(frozen=True)
class Report:
    """Medians over the runs. Times for a frame are totals, prefill included, over `frames`."""

    frames: int  # of one request
    runs: int
    concurrency: int
    rtf: float  # seconds of work for a second of audio, over all requests
    throughput: float  # its inverse
    first_audio_ms: float  # this and the next two are percentiles of all requests in all runs
    first_audio_p90_ms: float
    first_audio_p99_ms: float
    gapless_start_ms: float  # the least wait from a request to playing it that leaves no gap
    underruns: int  # in all runs: how often a player would have run dry
    mean_batch: float  # rows in a step
    stage_ms_per_frame: dict[str, float]
    host_ms_per_frame: float  # everything outside the graphs
    load_seconds: float
    peak_memory_mb: float | None  # resident, in millions of bytes
    kernels: Kernels


def bench_parts(
    folder: Path, progress: Progress, **options: Any
) -> tuple[Report | None, ThinkerReport | None]:
    """A bundle's speech, and then its thinker, each loaded alone."""
    parts, speech, text = open_parts(folder), None, None
    if parts.speech:
        speech = bench(folder, advance=progress("Measuring"), **options)
    if parts.thinker:
        sizes = options["frames"], options["runs"], options["concurrency"]
        place = options["threads"], options["device"]
        text = bench_thinker(parts.thinker, *place, sizes, progress("Measuring the thinker"))
    return speech, text


def bench(
    folder: Path,
    *,
    text: str | None,
    frames: int,
    runs: int,
    concurrency: int,
    threads: int | None,
    device: int | None,
    advance: Callable[[float], None],
) -> Report:
    """Each run starts `concurrency` requests at once, each with a seed of its own."""
    start = time.perf_counter()
    with load(folder, threads=threads, device=device, max_queue=concurrency, thinker=False) as tts:
        load_seconds = time.perf_counter() - start
        if concurrency > (rows := tts.manifest.limits.max_batch):
            warn(f"The bundle has {rows} rows, so the other requests wait. See --max-batch.")
        text = text or sample_text(tts.manifest)
        _run(tts, text, _WARM_UP_FRAMES, concurrency)
        warm_up = Counter(tts.status().batch_sizes)
        results, clocks = [], []
        for _ in range(runs):
            result, heard = _run(tts, text, frames, concurrency)
            results.append(result)
            clocks += heard
            advance(1 / runs)
        steps = Counter(tts.status().batch_sizes) - warm_up
    median = {name: statistics.median(result[name] for result in results) for name in results[0]}
    waits = [1000 * (clock.first_audio or 0) for clock in clocks]
    p50, p90, p99 = np.percentile(waits, [50, 90, 99]).tolist()
    return Report(
        frames=round(median["frames"]),
        runs=runs,
        concurrency=concurrency,
        rtf=median["rtf"],
        throughput=1 / median["rtf"],
        first_audio_ms=p50,
        first_audio_p90_ms=p90,
        first_audio_p99_ms=p99,
        gapless_start_ms=1000 * statistics.median(clock.gapless_start for clock in clocks),
        underruns=sum(clock.underruns for clock in clocks),
        mean_batch=statistics.fmean(steps.elements()) if steps else 0,
        stage_ms_per_frame={name: median[name] for name in tts.status().stage_seconds},
        host_ms_per_frame=median["host"],
        load_seconds=load_seconds,
        peak_memory_mb=measure_peak_memory_mb(),
        kernels=choose_kernels(tts.manifest),
    )


def _run(
    tts: Synthesizer, text: str, max_frames: int, concurrency: int
) -> tuple[dict[str, float], list[PlaybackClock]]:
    def listen(seed: int) -> tuple[int, float]:
        frames, heard = 0, 0.0
        for chunk in tts.stream(text, seed=seed, max_frames=max_frames):
            clocks[seed].deliver(seconds := len(chunk.audio) / chunk.sample_rate)
            frames, heard = frames + len(chunk.codes), heard + seconds
        return frames, heard

    before = tts.status().stage_seconds
    start = time.perf_counter()
    clocks = [PlaybackClock() for _ in range(concurrency)]
    with ThreadPoolExecutor(concurrency) as pool:
        try:
            counts, seconds = zip(*pool.map(listen, range(concurrency)), strict=True)
        except BaseException:  # such as Ctrl-C, which the listeners do not get
            tts.close()
            raise
    total, frames = time.perf_counter() - start, statistics.fmean(counts)
    parts = {name: s - before.get(name, 0) for name, s in tts.status().stage_seconds.items()}
    parts["host"] = total - sum(parts.values())
    per_frame = {name: 1000 * part / frames for name, part in parts.items()}
    return {"frames": frames, "rtf": total / sum(seconds), **per_frame}, clocks


def measure_peak_memory_mb() -> float | None:
    if sys.platform == "win32":
        return None
    if sys.platform == "linux":
        # getrusage would count the peak of the parent that this process was forked from.
        status = Path("/proc/self/status").read_text()
        return int(status.split("VmHWM:")[1].split()[0]) * 1024 / 1e6
    import resource

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
