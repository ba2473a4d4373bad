"""How many cores this process may keep busy, by its affinity and its container's CPU quota.

`root` is where /sys is found.
"""

import math
import os
from pathlib import Path


def default_threads(root: Path = Path("/")) -> int:
    """One for each usable physical core. Where those are unknown, 0 leaves it to ONNX Runtime."""
    siblings = root.glob("sys/devices/system/cpu/cpu*/topology/thread_siblings_list")
    usable, physical = usable_cores(root), len({_read(path) for path in siblings})
    if physical:
        return min(usable, physical)
    # ONNX Runtime would take even the cores that this process was kept off.
    return 0 if usable >= (os.cpu_count() or 1) else usable


def usable_cores(root: Path = Path("/")) -> int:
    """Logical ones."""
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min(allowed or 1, cpu_quota(root) or allowed or 1)


def cpu_quota(root: Path) -> int | None:
    """In cores, rounded up. A container sees its own control group at the top of the hierarchy."""
    group = root / "sys/fs/cgroup"
    version_1 = f"{_read(group / 'cpu/cpu.cfs_quota_us')} {_read(group / 'cpu/cpu.cfs_period_us')}"
    try:
        quota, period = map(int, (_read(group / "cpu.max") or version_1).split())
    except ValueError:  # no limit is "max" in version 2, and -1 in version 1
        return None
    return math.ceil(quota / period) if quota > 0 and period > 0 else None


def _read(path: Path) -> str:
    try:
        return os.fsdecode(path.read_bytes())
    except OSError:
        return ""
