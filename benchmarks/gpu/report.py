"""Export at full size, build, verify, test and sweep the load on GPU 0, and write one page.

Each step runs in a process of its own, and leaves its section in the folder. A later run does only
the steps that have not passed, or those that it is given.
"""

import argparse
import multiprocessing
import sys
import time
import traceback
import warnings
from pathlib import Path

import onnxruntime

from benchmarks.gpu.steps import STEPS, StepFailed
from talkport import TalkportWarning
from talkport.engines.gpu import library

_CAVEATS = {
    "torch": "The graphs ran on torch's operators, so the speeds are not those of TensorRT.",
    "simulated": "**This is a rehearsal on a simulated device. Its times mean nothing.**",
}
_NEEDED_BY_ALL = "export", "build"


def run_step(name: str, run: argparse.Namespace) -> None:
    start, outcome = time.perf_counter(), "failed"
    with warnings.catch_warnings(record=True) as caught:
        try:
            section, outcome = STEPS[name](run), "passed"
        except StepFailed as failure:
            section = str(failure)
        except Exception:
            section = f"```\n{traceback.format_exc()}```"
    said = {f"\n\nWarning: {w.message}" for w in caught if w.category is TalkportWarning}
    heading = f"## {name.capitalize()}: {outcome} in {time.perf_counter() - start:.0f} s"
    (run.folder / f"{name}.{outcome}").write_text(
        f"{heading}\n\n{section}{''.join(sorted(said))}\n"
    )


def write_page(run: argparse.Namespace) -> Path:
    parts = [f"# talkport on a GPU, through {run.backend}\n"]
    parts += [
        f"{_CAVEATS[key]}\n" for key in (run.backend, "simulated" * run.simulate) if key in _CAVEATS
    ]
    for name in STEPS:
        found = next(run.folder.glob(f"{name}.*"), None)
        parts.append(found.read_text() if found else f"## {name.capitalize()}: not run\n")
    (page := run.folder / "report.md").write_text("\n".join(parts))
    return page


def installed_backend() -> str:
    if library.is_installed():
        return "tensorrt"
    return "cuda" if "CUDAExecutionProvider" in onnxruntime.get_available_providers() else "torch"


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", nargs="+", choices=STEPS, help="by default, all that are left")
    parser.add_argument(
        "--backend", choices=["tensorrt", "cuda", "torch"], default=installed_backend()
    )
    parser.add_argument("--simulate", action="store_true", help="rehearse on the simulated device")
    parser.add_argument("--checkpoint", type=Path, help="in place of random weights")
    parser.add_argument("--preset", default="qwen3-tts-0.6b", help="the random weights' sizes")
    parser.add_argument("--precision", default="bf16")
    parser.add_argument("--max-batch", type=int, default=256)
    parser.add_argument("--context", type=int, default=2048)
    parser.add_argument("--frames", type=int, default=100, help="of each stream in the sweep")
    parser.add_argument("--folder", type=Path, default=Path("build/gpu-report"))
    run = parser.parse_args()
    run.bundle = run.folder / "bundle"
    return run


def start_or_resume(run: argparse.Namespace) -> None:
    """Sections that were made with other settings do not belong on this page."""
    settings = repr(sorted((vars(run) | {"steps": None}).items()))
    note = run.folder / "settings"
    if note.exists() and note.read_text() != settings:
        for name in STEPS:
            forget(run, name)
    run.folder.mkdir(parents=True, exist_ok=True)
    note.write_text(settings)


def forget(run: argparse.Namespace, name: str) -> None:
    for outcome in "passed", "failed":
        (run.folder / f"{name}.{outcome}").unlink(missing_ok=True)


def main() -> None:
    run = parse_arguments()
    start_or_resume(run)
    for name in run.steps or [
        name for name in STEPS if not (run.folder / f"{name}.passed").exists()
    ]:
        forget(run, name)
        # A fault on a GPU spoils all that its process does next.
        process = multiprocessing.get_context("spawn").Process(target=run_step, args=(name, run))
        process.start()
        process.join()
        failed = run.folder / f"{name}.failed"
        if process.exitcode:
            failed.write_text(f"## {name.capitalize()}: died with status {process.exitcode}\n")
        print(next(run.folder.glob(f"{name}.*")).read_text(), flush=True)
        write_page(run)
        if name in _NEEDED_BY_ALL and failed.exists():
            break
    print(f"Wrote {write_page(run)}.")
    sys.exit(any(run.folder.glob("*.failed")))


if __name__ == "__main__":
    main()
