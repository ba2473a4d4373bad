"""Export full-size random checkpoints, and time a frame against reading its weights."""

import argparse
import json
import os
import shutil
import subprocess
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from benchmarks.floor import bytes_per_frame, read_bandwidth

TALKPORT = Path(sys.executable).with_name("talkport")
_UNCALIBRATED = """
import pathlib, sys
from talkport.exporter.export import ExportOptions, export
options = ExportOptions(precision=sys.argv[3], calibrate=False)
export(sys.argv[1], pathlib.Path(sys.argv[2]), options)
"""


def export(checkpoint: Path, bundle: Path, *options: str) -> tuple[float, float]:
    return _timed(TALKPORT, "export", checkpoint, "-o", bundle, *options)


def _timed(*line: str | Path) -> tuple[float, float]:
    """Seconds, and peak resident bytes."""
    start = time.perf_counter()
    process = subprocess.Popen(line)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit("The export failed.")
    return time.perf_counter() - start, usage.ru_maxrss * 1024


def export_uncalibrated(checkpoint: Path, bundle: Path, precision: str) -> tuple[float, float]:
    """Calibration takes long, and changes the weights' values but not their speed."""
    return _timed(sys.executable, "-c", _UNCALIBRATED, checkpoint, bundle, precision)


def measure(checkpoint: Path, bundle: Path, precision: str, threads: int) -> str:
    seconds, memory = export_uncalibrated(checkpoint, bundle, precision)
    options = "--frames", "30", "--runs", "3", "--threads", str(threads), "--json"
    report = json.loads(subprocess.check_output([TALKPORT, "bench", bundle, *options]))
    with ProcessPoolExecutor(1) as pool:  # or later exports would inherit this peak of memory
        bandwidth = pool.submit(read_bandwidth, threads).result()
    stages = report["stage_ms_per_frame"]
    codec, weights = stages.pop("codec"), bytes_per_frame(bundle)
    frame, floor = sum(stages.values()) + report["host_ms_per_frame"], 1000 * weights / bandwidth
    size = sum(path.stat().st_size for path in bundle.iterdir())
    return (
        f"export {seconds:.0f} s in {memory / 1e9:.1f} GB; bundle {size / 1e9:.2f} GB; "
        f"frame {frame:.0f} ms + codec {codec:.0f} ms; reading {weights / 1e9:.2f} GB at "
        f"{bandwidth / 1e9:.0f} GB/s takes {floor:.0f} ms ({frame / floor:.1f} times); "
        f"RTF {report['rtf']:.2f}; first audio {report['first_audio_ms'] / 1000:.2f} s; "
        f"peak {report['peak_memory_mb'] / 1000:.1f} GB"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("presets", nargs="*", default=["qwen3-tts-1.7b", "omni", "fish", "higgs"])
    parser.add_argument("--precisions", nargs="+", default=["int8", "int6"])
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--keep", action="store_true", help="leave the bundles in build/benchmark")
    arguments = parser.parse_args()
    for preset in arguments.presets:
        folder = Path("build/benchmark") / preset
        checkpoint = folder / "checkpoint"
        subprocess.run([sys.executable, "-m", "tests.checkpoints", preset, checkpoint], check=True)
        for precision in arguments.precisions:
            result = measure(checkpoint, folder / precision, precision, arguments.threads)
            print(f"{preset} at {precision}: {result}", flush=True)
        shutil.rmtree(checkpoint)
        if not arguments.keep:
            shutil.rmtree(folder)


if __name__ == "__main__":
    main()
