"""Stand-ins for /proc and /sys, laid out as cgroups(7) and proc_pid_mountinfo(5) describe."""

_DISK = "21 1 8:1 / / rw,relatime shared:1 - ext4 /dev/sda1 rw\n"


def version_2(group, limits, top="/"):
    mount = f"30 21 0:26 {top} /sys/fs/cgroup rw,nosuid shared:4 - cgroup2 cgroup2 rw\n"
    files = {f"sys/fs/cgroup/{folder}/cpu.max": f"{limit}\n" for folder, limit in limits.items()}
    return files | {"proc/self/cgroup": f"0::{group}\n", "proc/self/mountinfo": _DISK + mount}


def version_1(group, quotas, top="/"):
    """Beside an empty hierarchy of version 2, and a controller whose name starts with cpu."""
    files = {
        "proc/self/cgroup": f"5:cpuset:/other\n4:cpu,cpuacct:{group}\n0::/other\n",
        "proc/self/mountinfo": _DISK
        + "30 21 0:26 / /sys/fs/cgroup/unified rw - cgroup2 cgroup2 rw\n"
        + "31 21 0:27 / /sys/fs/cgroup/cpuset rw - cgroup cgroup rw,cpuset\n"
        + f"32 21 0:28 {top} /sys/fs/cgroup/cpu,cpuacct rw - cgroup cgroup rw,cpu,cpuacct\n",
    }
    for folder, quota in quotas.items():
        files[f"sys/fs/cgroup/cpu,cpuacct/{folder}/cpu.cfs_quota_us"] = f"{quota}\n"
        files[f"sys/fs/cgroup/cpu,cpuacct/{folder}/cpu.cfs_period_us"] = "50000\n"
    return files


ONE_CORE = version_2("/", {".": "100000 100000"})
# Each host's files, and the cores that they allow.
QUOTAS = {
    "no control groups": ({}, None),
    "no limit": (version_2("/a", {"a": "max 100000"}), None),
    "a container": (version_2("/", {".": "400000 100000"}), 4),
    "a fraction": (version_2("/", {".": "250000 100000"}), 3),
    "under one core": (version_2("/", {".": "1000 100000"}), 1),
    "a tighter parent": (version_2("/a/b/c", {"a": "30 10", "a/b/c": "80 10", "d": "1 1"}), 3),
    "a tighter child": (version_2("/a/b:c", {"a": "80 10", "a/b:c": "20 10"}), 2),
    "outside the namespace": (version_2("/../a", {"../a": "1 1", "a": "1 1"}), None),
    "an escaped name": (version_2(r"/a\x2d b/c", {"c": "5 1"}, top=r"/a\134x2d\040b"), 5),
    "nonsense": (version_2("/a/b", {".": "6 1", "a": "1 0", "a/b": "many"}), 6),
    "version 1, no limit": (version_1("/", {".": -1}), None),
    "version 1, nested": (version_1("/a/b", {".": -1, "a": 150000, "a/b": -1, "other": 1}), 3),
    "version 1, a container": (version_1("/docker/x", {".": 200000}, top="/docker/x"), 4),
    "version 1, within one": (version_1("/docker/x/a", {".": 200000, "a": 99000}, "/docker/x"), 2),
}


def make_host(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)
    return root
