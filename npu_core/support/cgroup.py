"""The CPU quota of a container, which sees all of its host's cores but may use only some of their time."""

import math
from contextlib import suppress
from functools import cache
from pathlib import Path, PurePosixPath


@cache
def cpu_quota(membership: Path = Path("/proc/self/cgroup"), mounts: Path = Path("/sys/fs/cgroup")) -> int | None:
    """The tightest quota on this process's control group and those above it, in cores, rounded up."""
    quotas = []
    with suppress(OSError):
        for line in membership.read_text().splitlines():
            _, controllers, group = line.split(":", 2)
            if controllers and "cpu" not in controllers.split(","):
                continue
            for level in (PurePosixPath(group), *PurePosixPath(group).parents):
                folder = mounts / controllers / level.relative_to("/")
                names = ("cpu.cfs_quota_us", "cpu.cfs_period_us") if controllers else ("cpu.max",)
                with suppress(OSError, ValueError):  # no such group here, or the quota is "max"
                    quota, period = (int(word) for name in names for word in (folder / name).read_text().split())
                    quotas += [math.ceil(quota / period)] if quota > 0 else []
    return min(quotas, default=None)
