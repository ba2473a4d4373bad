"""How many cores this process may keep busy, by its affinity and its control groups' CPU quotas.

`root` is where /proc and /sys are found.
"""

import contextlib
import math
import os
import re
from collections.abc import Iterator
from pathlib import Path, PurePosixPath


def default_threads(root: Path = Path("/")) -> int:
    """0 lets ONNX Runtime take every physical core, even those this process was kept off."""
    if (usable := usable_cores(root)) >= (os.cpu_count() or 1):
        return 0
    siblings = root.glob("sys/devices/system/cpu/cpu*/topology/thread_siblings_list")
    return min(usable, len({_read(path) for path in siblings}) or usable)


def usable_cores(root: Path = Path("/")) -> int:
    """Logical ones."""
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min(allowed or 1, cpu_quota(root) or allowed or 1)


def cpu_quota(root: Path) -> int | None:
    """In cores, rounded up: the least of this process's group and of those above it."""
    quotas = []
    for group in _groups(root):
        version_1 = f"{_read(group / 'cpu.cfs_quota_us')} {_read(group / 'cpu.cfs_period_us')}"
        # No limit is "max" in version 2, and -1 in version 1.
        with contextlib.suppress(ValueError):
            quota, period = map(int, (_read(group / "cpu.max") or version_1).split())
            if quota > 0 and period > 0:
                quotas.append(math.ceil(quota / period))
    return min(quotas, default=None)


def _groups(root: Path) -> Iterator[Path]:
    own = re.findall(r"^\d+:([^:]*):(.*)", _read(root / "proc/self/cgroup"), re.MULTILINE)
    mounts = _read(root / "proc/self/mountinfo")
    for top, place, kind, options in re.findall(
        r"^\S+ \S+ \S+ (\S+) (\S+) .* - (cgroup2?) \S+ (\S+)", mounts, re.MULTILINE
    ):
        controller = "" if kind == "cgroup2" else "cpu"
        if controller and controller not in options.split(","):
            continue
        # A container sees only the part of the hierarchy below `top`.
        top, mounted = _unescaped(top), root / _unescaped(place).lstrip("/")
        yield mounted
        for path in (PurePosixPath(p) for names, p in own if controller in names.split(",")):
            if path.is_relative_to(top) and ".." not in (below := path.relative_to(top)).parts:
                yield from (mounted / group for group in (below, *below.parents))


def _unescaped(field: str) -> str:
    return re.sub(r"\\([0-7]{3})", lambda octal: chr(int(octal[1], 8)), field)


def _read(path: Path) -> str:
    try:
        return os.fsdecode(path.read_bytes())
    except OSError:
        return ""
