"""Run `talkport bench` in turn from this checkout and from another installation of talkport."""

import argparse
import json
import statistics
import subprocess
import sys
from pathlib import Path

from benchmarks.floor import bytes_per_frame, read_bandwidth, read_into_cache

TALKPORT = Path(sys.executable).with_name("talkport")


def bench(command: Path, bundle: Path, options: list[str]) -> dict[str, float]:
    read_into_cache([bundle])
    line = [command, "bench", bundle, "--runs=1", "--json", *options]
    report = json.loads(subprocess.check_output(line))
    kept = "rtf", "throughput", "first_audio_ms", "load_seconds", "peak_memory_mb"
    return {name: report[name] for name in kept} | report["stage_ms_per_frame"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("bundle", type=Path)
    add("command", type=Path, help="the other installation's `talkport`")
    add("other_bundle", type=Path, help="its export of the same checkpoint")
    add("--frames", type=int, default=50)
    add("--concurrency", type=int, default=1)
    add("--threads", type=int, default=2)
    add("--rounds", type=int, default=5)
    given = parser.parse_args()
    options = [f"--{name}={getattr(given, name)}" for name in ("frames", "concurrency", "threads")]
    ours, theirs, bandwidths = [], [], []
    for _ in range(given.rounds):
        ours.append(bench(TALKPORT, given.bundle, options))
        theirs.append(bench(given.command, given.other_bundle, options))
        bandwidths.append(read_bandwidth(given.threads))
        print(f"RTF {ours[-1]['rtf']:.2f} and {theirs[-1]['rtf']:.2f}", flush=True)
    for name in ours[0]:
        this, other = (statistics.median(run[name] for run in runs) for runs in (ours, theirs))
        print(f"{name}: {this:.4g} against {other:.4g}, a ratio of {this / other:.2f}")
    weights, bandwidth = bytes_per_frame(given.bundle), statistics.median(bandwidths)
    print(
        f"A step reads {weights / 1e9:.2f} GB: {1000 * weights / bandwidth:.0f} ms at "
        f"{bandwidth / 1e9:.1f} GB/s."
    )


if __name__ == "__main__":
    main()
