"""What this machine, or the container on it, allows; and what a process holds."""

import contextlib
import math
import os
import resource
import sys
from collections.abc import Collection, Iterator
from pathlib import Path

from spillmr.system.units import KIB

_FORKS_READ = 2


def memory_limit(root: Path = Path("/")) -> int:
    limit = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    for name in ("memory.max", "memory.high", "memory.limit_in_bytes"):
        for text in _cgroup_values(root, "memory", name):
            limit = min(limit, int(text)) if text.isdigit() else limit
    return limit


def available_memory(root: Path = Path("/")) -> int:
    """What other processes leave of the limit. The page cache gives way, so it counts as free."""
    limit = memory_limit(root)
    own_group = next(_cgroup_values(root, "memory", "memory.stat"), "")
    figures = dict(map(str.split, own_group.splitlines()))
    taken = int(figures.get("anon") or figures.get("total_rss") or 0)
    return min(limit - taken, _reported_size(root / "proc/meminfo", "MemAvailable") or limit)


def usable_cores(root: Path = Path("/")) -> int:
    cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
    version_1 = (_cgroup_values(root, "cpu", f"cpu.cfs_{n}_us") for n in ("quota", "period"))
    version_2 = map(str.split, _cgroup_values(root, "cpu", "cpu.max"))
    for quota, period in (*zip(*version_1, strict=False), *version_2):
        if quota.isdigit():
            cores = min(cores, math.ceil(int(quota) / int(period)))
    return cores


def spare_descriptors() -> int:
    """How many more files this process may open."""
    limit, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
    spare = sys.maxsize if limit == resource.RLIM_INFINITY else limit
    with contextlib.suppress(OSError):
        spare -= len(os.listdir("/dev/fd"))
    return spare


def _cgroup_values(root: Path, controller: str, name: str) -> Iterator[str]:
    """A setting of this process's control group and of each one above it, in either version."""
    for line in _read(root / "proc/self/cgroup").splitlines():
        _, controllers, group = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            below = Path(group.lstrip("/"))
            for directory in (below, *below.parents):
                if text := _read(root / "sys/fs/cgroup" / controllers / directory / name):
                    yield text


def _read(path: str | Path) -> str:
    with contextlib.suppress(OSError), open(path, "rb", buffering=0) as file:
        return os.fsdecode(file.read()).strip()
    return ""


def _reported_size(path: str | Path, name: str) -> int:
    """The bytes that a line such as `Pss: 12 kB` stands for; 0 if there is none."""
    _, found, rest = _read(path).partition(f"\n{name}:")
    return int(rest.split()[0]) * KIB if found else 0


def proportional_memory(pid: int) -> int:
    """A process's PSS, in which shared pages count in part; 0 where the system does not say."""
    return _reported_size(f"/proc/{pid}/smaps_rollup", "Pss")


def memory_of_forks(pids: Collection[int], room: int) -> dict[int, int]:
    """The PSS of each of some forks of one process.

    That takes milliseconds to read. So it is read for the few with the largest heaps, and the rest
    are taken to share as much as those do, unless they would then come near to filling the `room`.
    """
    heaps = {pid: heap_memory(pid) for pid in pids}
    largest = sorted(heaps, key=heaps.__getitem__)[-_FORKS_READ:]
    read = {pid: size for pid in largest if (size := proportional_memory(pid))}
    shared = sum(heaps[pid] - size for pid, size in read.items()) // max(len(read), 1)
    sizes = {pid: max(heap - shared, 0) if heap else 0 for pid, heap in heaps.items()} | read
    if sum(sizes.values()) > room * 0.9:
        return {pid: read.get(pid) or proportional_memory(pid) for pid in pids}
    return sizes


def heap_memory(pid: int | str = "self") -> int:
    """A process's resident memory that no file backs; 0 where the system does not say."""
    pages = _read(f"/proc/{pid}/statm").split()
    return (int(pages[1]) - int(pages[2])) * os.sysconf("SC_PAGE_SIZE") if pages else 0


def high_water() -> int:
    """Like `peak_resident_memory` and far quicker, but good only for how much it grows."""
    return resource.getrusage(0).ru_maxrss * (1 if sys.platform == "darwin" else KIB)


def peak_resident_memory() -> int:
    # On Linux, getrusage would count what the program that started this one held.
    return _reported_size("/proc/self/status", "VmHWM") or high_water()
