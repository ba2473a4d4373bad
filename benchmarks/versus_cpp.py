"""Time a page's stream in the C++ library and in Python, in turn and each in a fresh process.

`make benchmark-cpp BUNDLE=FOLDER` builds the library against Python's own ONNX Runtime first.
"""

import argparse
import importlib.metadata
import json
import statistics
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

import talkport
from talkport.cli.bench import measure_peak_memory_mb
from talkport.engines.bundle import open_bundle
from talkport.runtime.checks.sample_text import sample_text

BUILD = Path(__file__).parents[1] / "build"
WARM_UP_FRAMES = 3  # as in cpp/tools/bench.cpp


def time_python(bundle: Path, text: str, threads: int) -> dict[str, Any]:
    start = time.perf_counter()
    tts = talkport.load(bundle, threads=threads)
    load_seconds = time.perf_counter() - start
    sampling = talkport.Sampling(seed=0)
    tts.speak(text, sampling=sampling, max_frames=WARM_UP_FRAMES)
    first_audio, samples, made, code_sum = 0.0, 0, 0, 0
    start = time.perf_counter()
    for chunk in tts.stream(text, sampling=sampling):
        if not samples:
            first_audio = time.perf_counter() - start
        samples, made = samples + len(chunk.audio), made + len(chunk.codes)
        code_sum += int(chunk.codes.sum())
    return {
        "rtf": (time.perf_counter() - start) * tts.sample_rate / samples,
        "frames": made,
        "code_sum": code_sum,
        "first_audio_ms": 1000 * first_audio,
        "load_seconds": load_seconds,
        "peak_memory_mb": measure_peak_memory_mb(),
    }


def print_table(results: dict[str, list[dict[str, Any]]]) -> None:
    print("\n| Runtime | Frames | RTF (range) | First audio | Load | Peak memory |")
    print("|---|---|---|---|---|---|")
    for name, runs in results.items():
        median = {key: statistics.median(run[key] for run in runs) for key in runs[0]}
        rtfs = [run["rtf"] for run in runs]
        print(
            f"| {name} | {median['frames']:.0f} "
            f"| {median['rtf']:.3f} ({min(rtfs):.3f} to {max(rtfs):.3f}) "
            f"| {median['first_audio_ms']:.0f} ms | {median['load_seconds']:.1f} s "
            f"| {median['peak_memory_mb']:.0f} MB |"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("bundle", type=Path)
    parser.add_argument("--paragraphs", type=int, default=4)
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=2)
    parser.add_argument("--python-only", action="store_true", help="one run, as JSON")
    arguments = parser.parse_args()
    bundle, paragraphs, threads = arguments.bundle, arguments.paragraphs, arguments.threads
    text = "\n\n".join([sample_text(open_bundle(bundle).manifest)] * paragraphs)
    if arguments.python_only:
        print(json.dumps(time_python(bundle, text, threads)))
        return

    version = importlib.metadata.version("onnxruntime")
    linked = (BUILD / "cpp-onnxruntime" / "libonnxruntime.so.1").resolve()
    if not linked.name.endswith(version) or not (BUILD / "cpp-tested" / "talkport-bench").exists():
        sys.exit(f"The library is not built for ONNX Runtime {version}. Run `make benchmark-cpp`.")
    python = [sys.executable, "-m", "benchmarks.versus_cpp", bundle, "--python-only"]
    lines = {
        "Python": [*python, "--paragraphs", paragraphs, "--threads", threads],
        "C++": [BUILD / "cpp-tested" / "talkport-bench", bundle, text, threads],
    }
    results: dict[str, list[dict[str, Any]]] = {name: [] for name in lines}
    for turn in range(arguments.rounds):
        for name in reversed(lines) if turn % 2 else lines:
            results[name].append(json.loads(subprocess.check_output(list(map(str, lines[name])))))
            print(name, json.dumps(results[name][-1]), flush=True)
    if len({(run["frames"], run["code_sum"]) for runs in results.values() for run in runs}) > 1:
        sys.exit("The runs drew different codes, so their times cannot be compared.")
    print(f"\nONNX Runtime {version}, {threads} threads, medians of {arguments.rounds} runs.")
    print_table(results)


if __name__ == "__main__":
    main()
