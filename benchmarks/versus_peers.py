"""Time talkport and other Qwen3-TTS engines in turn, on one CustomVoice checkpoint.

Each run is a fresh process that writes 16-bit audio to a pipe, and is timed from outside.
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from concurrent.futures import ProcessPoolExecutor
from dataclasses import astuple, dataclass
from pathlib import Path
from typing import Any

from benchmarks.chart import bar_chart
from benchmarks.floor import bytes_per_frame, matrix_speed, read_bandwidth, read_into_cache
from talkport.runtime.checks.sample_text import TEXT

TALKPORT = Path(sys.executable).with_name("talkport")
FRAME_BYTES, FRAME_SECONDS = 2 * 1920, 0.08
CODEC_OPERATIONS = 5e9  # in a frame, by direct convolution
# Each paragraph is a segment. They are short, as random weights go on for twice the time of speech.
PAGE = (
    "The ferry left the harbour at six.",
    "By sunrise the town was out of sight.",
    "My sister had brought some coffee.",
    "She asked the deckhand about his work.",
    "He had made this crossing for years.",
    "We were on the island by noon.",
)


@dataclass(frozen=True)
class Engine:
    line: list[Any]
    weights: list[Path]
    loaded: bytes = b"Model loaded"  # what it logs when it starts on the text


@dataclass(frozen=True)
class Run:
    rtf: float
    first_audio: float  # seconds from the model being loaded
    gapless_start: float  # the least wait, from then too, for a player never to run dry
    start_to_audio: float
    memory: float  # peak resident bytes
    frames: int


def run(engine: Engine, text: str, frames: int) -> Run:
    """With 0 `frames`, it may make any number."""
    log: list[tuple[float, bytes]] = []
    arrivals, starts, received = [], [], 0
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    read_into_cache(engine.weights)
    start = time.perf_counter()
    process = subprocess.Popen(list(map(str, engine.line)), **pipes)
    reader = threading.Thread(
        target=lambda: log.extend((time.perf_counter(), line) for line in process.stderr)
    )
    reader.start()
    process.stdin.write(text.encode())
    process.stdin.close()
    while data := process.stdout.read1():
        before, received = received / FRAME_BYTES * FRAME_SECONDS, received + len(data)
        if received > FRAME_BYTES // 2:  # past any header
            arrivals.append(time.perf_counter())
            starts.append(arrivals[-1] - before)
    _, status, usage = os.wait4(process.pid, 0)
    reader.join()
    made = round(received / FRAME_BYTES)
    if status or (frames and abs(made - frames) > frames // 10):  # an engine may force an early end
        messages = b"".join(line for _, line in log[-20:]).decode(errors="replace")
        sys.exit(f"{messages}{engine.line[0]} made {made} of {frames} frames.")
    loaded = next(when for when, line in log if engine.loaded in line)
    rtf = (arrivals[-1] - loaded) / (received / FRAME_BYTES * FRAME_SECONDS)
    waits = arrivals[0] - loaded, max(starts) - loaded, arrivals[0] - start
    return Run(rtf, *waits, usage.ru_maxrss * 1024, made)


def engines(given: argparse.Namespace, bundle: Path, text: str, frames: int) -> dict[str, Engine]:
    threads, limit = given.threads, 0 if given.page else frames

    def talkport(python: Any, folder: Path, layout: str = "whole") -> Engine:
        script = "-m", "benchmarks.speak_talkport"
        return Engine([python, *script, folder, text, limit, threads, layout], [folder])

    found = {"talkport": talkport(sys.executable, bundle)}
    for folder in given.also:
        found[f"talkport, {folder.name}"] = talkport(sys.executable, folder)
    if given.other:
        found["talkport, the other installation"] = talkport(*given.other)
    if given.streamed:
        found["talkport, streamed layout"] = talkport(sys.executable, bundle, "streamed")
    if given.c:
        line = [given.c, "-d", given.checkpoint, "--text", text, "-s", "ryan", "-l", "English"]
        line += ["--int8", "--stdout", "--seed", 1, "-m", frames, "-j", threads]
        found["qwen3-tts (C), int8"] = Engine(line + given.c_options.split(), [given.checkpoint])
    if given.cpp:
        binary, talker, codec = given.cpp
        line = [binary, "--model", talker, "--codec", codec, "--speaker", "ryan", "-o", "-"]
        line += ["--lang", "english", "--seed", 1, "--max-new", frames]
        found["qwentts.cpp, Q8_0"] = Engine(line, [talker, codec], b"[WAV-Stream]")
    if given.upstream_python:
        line = [given.upstream_python, "-m", "benchmarks.speak_upstream", given.checkpoint]
        line += [text, frames, threads, *given.upstream_types]
        found["qwen-tts"] = Engine(line, [given.checkpoint])
    return found


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("checkpoint", type=Path)
    add("--bundle", type=Path, help="the checkpoint's, if it is already exported")
    add(
        "--also", type=Path, action="append", default=[], help="another bundle, such as an int6 one"
    )
    add("--page", type=int, metavar="N", help=f"speak so many paragraphs, up to {len(PAGE)}")
    add("--streamed", action="store_true", help="also time talkport's streamed layout")
    add("--c", type=Path, metavar="BINARY", help="gabriele-mastrapasqua/qwen3-tts")
    add("--c-options", default="", help="more options for it")
    add("--cpp", nargs=3, type=Path, metavar=("BINARY", "TALKER", "CODEC"), help="qwentts.cpp")
    add("--other", nargs=2, type=Path, metavar=("PYTHON", "BUNDLE"), help="another talkport")
    add("--upstream-python", type=Path, help="a Python that has qwen-tts")
    # Without bf16 instructions, torch's bf16 convolutions are so slow that they would flatter us.
    add("--upstream-types", nargs=2, metavar=("MODEL", "CODEC"), default=["bfloat16", "float32"])
    add("--chart", type=Path, help="an SVG file to draw the results in")
    add("--frames", type=int, default=100)
    add("--threads", type=int, default=2, help="qwentts.cpp fixes its own when it is built")
    add("--rounds", type=int, default=5)
    return parser.parse_args()


def main() -> None:
    given = parse()
    with tempfile.TemporaryDirectory() as folder:
        bundle = given.bundle or Path(folder, "bundle")
        if not given.bundle:
            subprocess.run([TALKPORT, "export", given.checkpoint, "-o", bundle], check=True)
        text, frames = "\n\n".join(PAGE[: given.page]) if given.page else TEXT, given.frames
        if given.page:  # talkport ends each segment itself, and the others make as many frames
            frames = run(engines(given, bundle, text, 0)["talkport"], text, 0).frames
        chosen, machine = engines(given, bundle, text, frames), []
        results: dict[str, list[Run]] = {name: [] for name in chosen}
        for _ in range(given.rounds):
            for name, engine in chosen.items():
                results[name].append(run(engine, text, frames))
                print(name, results[name][-1], flush=True)
            with ProcessPoolExecutor(1) as pool:  # its memory would count as our children's
                speeds = pool.submit(read_bandwidth, given.threads), pool.submit(matrix_speed)
                machine.append([speed.result() for speed in speeds])
        weights = bytes_per_frame(bundle)
    medians = {
        name: Run(*map(statistics.median, zip(*map(astuple, runs), strict=True)))
        for name, runs in results.items()
    }
    print("\n| Engine | RTF (range) | First audio | Gapless | Start to first audio | Peak memory |")
    print("|---|---|---|---|---|---|")
    for name, median in medians.items():
        rtfs = [run.rtf for run in results[name]]
        print(
            f"| {name} | {median.rtf:.2f} ({min(rtfs):.2f} to {max(rtfs):.2f}) "
            f"| {median.first_audio:.2f} s | {median.gapless_start:.2f} s "
            f"| {median.start_to_audio:.2f} s "
            f"| {median.memory / 1e9:.2f} GB |"
        )
    if given.chart:
        panels = {
            "Seconds for a second of audio": {name: m.rtf for name, m in medians.items()},
            "Seconds to first audio": {name: m.first_audio for name, m in medians.items()},
            "Peak memory, GB": {name: m.memory / 1e9 for name, m in medians.items()},
        }
        given.chart.write_text(bar_chart(panels))
    bandwidth, operations = map(statistics.median, zip(*machine, strict=True))
    reading, multiplying = weights / bandwidth, CODEC_OPERATIONS / operations
    floor = (reading + multiplying) / FRAME_SECONDS
    print(
        f"\nFloor: {weights / 1e9:.2f} GB at {bandwidth / 1e9:.1f} GB/s is "
        f"{1000 * reading:.0f} ms, and the codec at {operations / 1e9:.0f} GFLOP/s is "
        f"{1000 * multiplying:.0f} ms: an RTF of {floor:.2f}. "
        f"talkport takes {medians['talkport'].rtf / floor:.2f} times that."
    )


if __name__ == "__main__":
    main()
