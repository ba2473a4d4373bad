"""Stand-ins for /sys, laid out as cgroups(7) describes."""


def version_2(limit, group="."):
    return {f"sys/fs/cgroup/{group}/cpu.max": f"{limit}\n"}


def version_1(quota):
    return {
        "sys/fs/cgroup/cpu/cpu.cfs_quota_us": f"{quota}\n",
        "sys/fs/cgroup/cpu/cpu.cfs_period_us": "50000\n",
    }


# Each host's files, and the cores that they allow.
QUOTAS = {
    "no control groups": ({}, None),
    "no limit": (version_2("max 100000"), None),
    "a container": (version_2("400000 100000"), 4),
    "a fraction": (version_2("250000 100000"), 3),
    "under one core": (version_2("1000 100000"), 1),
    "another group's": (version_2("1 1", group="other"), None),
    "no period": (version_2("1 0"), None),
    "nonsense": (version_2("many"), None),
    "version 1, no limit": (version_1(-1), None),
    "version 1, a container": (version_1(200000), 4),
}


def make_host(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)
    return root
