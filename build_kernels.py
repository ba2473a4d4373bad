"""Compiles kernels/ into the library that engines/kernels.py loads, or records why it cannot.

    python build_kernels.py [OUTPUT_FOLDER OBJECT_FOLDER]

Installs and `make kernels` both run this. Only what has changed is compiled again.
"""

import hashlib
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).parent
LIBRARY, FAILURE = "libtalkport_kernels.so", "kernels_failure.txt"
# A fused multiply-add would round otherwise on one instruction set than on another.
FLAGS = "-std=c++17", "-O2", "-ffp-contract=off", "-fvisibility=hidden", "-Ikernels"
_POSIX = ["-fPIC", "-pthread"]
COMPILERS = ("clang++",) if os.name == "nt" else ("c++", "g++", "clang++")


class BuildError(Exception):
    """Why, as a clause."""


def main(output: Path = ROOT / "engines", objects: Path = ROOT / "build" / "kernels") -> None:
    try:
        build(output / LIBRARY, objects)
    except BuildError as error:
        (output / LIBRARY).unlink(missing_ok=True)  # it is of other sources
        (output / FAILURE).write_text(str(error), "utf-8", "replace")
        sys.exit(f"The kernels were not built: {error}.")
    (output / FAILURE).unlink(missing_ok=True)


def build(library: Path, objects: Path) -> None:
    compiler = find_compiler()
    # Python looks for a DLL's own needs only beside it, so the C++ runtime goes inside.
    compiling, linking = ([], ["-static"]) if targets_windows(compiler) else (_POSIX, [])
    command = [*compiler, *FLAGS, *compiling]
    objects /= hashlib.sha256(ascii(command).encode()).hexdigest()[:8]
    objects.mkdir(parents=True, exist_ok=True)
    files = [*ROOT.glob("kernels/isa/*.*"), *ROOT.glob("kernels/*.*")]  # the slowest first
    sources = [file for file in files if file.suffix == ".cpp"]
    headers = set(files) - set(sources)

    def compile_one(source: Path) -> Path:
        target = objects / f"{source.parent.name}-{source.stem}.o"
        changed = max(file.stat().st_mtime_ns for file in (source, *headers))
        if not target.exists() or target.stat().st_mtime_ns != changed:
            run([*command, "-c", source.relative_to(ROOT)], target)
            os.utime(target, ns=(changed, changed))  # so that an edit made meanwhile counts
        return target

    with ThreadPoolExecutor(os.cpu_count()) as pool:
        run([*command, "-shared", *linking, *sorted(pool.map(compile_one, sources))], library)


def find_compiler() -> list[str]:
    if named := shlex.split(os.environ.get("CXX", ""), posix=os.name == "posix"):
        return named
    if found := next(filter(shutil.which, COMPILERS), None):
        return [found]
    raise BuildError(f"no C++ compiler was found (none of {', '.join(COMPILERS)}, and no CXX)")


def targets_windows(compiler: list[str]) -> bool:
    try:
        target = subprocess.run([*compiler, "-dumpmachine"], capture_output=True).stdout
    except OSError as error:
        raise BuildError(f"the compiler {compiler[0]} did not start ({error.strerror})") from None
    return b"windows" in target or b"mingw" in target


def run(command: list[str | Path], target: Path) -> None:
    """`target` is replaced in one step, since a running program may have it mapped."""
    with tempfile.TemporaryDirectory(prefix=".kernels-", dir=target.parent) as scratch:
        partial = Path(scratch, target.name).absolute()
        result = subprocess.run([*command, "-o", partial], cwd=ROOT, stderr=subprocess.PIPE)
        sys.stderr.write(messages := result.stderr.decode(errors="replace"))
        if result.returncode or not partial.exists():
            errors = (line for line in messages.splitlines() if "error" in line.lower())
            detail = next(errors, f"exit status {result.returncode}")
            raise BuildError(f"the compiler {command[0]} failed ({detail.strip()})")
        partial.replace(target)


if __name__ == "__main__":
    main(*(Path(folder).absolute() for folder in sys.argv[1:]))
