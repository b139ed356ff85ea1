import os

import pytest

from spillmr.system import budget, machine
from spillmr.system.machine import available_memory, memory_limit, usable_cores
from spillmr.system.units import GIB, MIB
from tests.running import write

PHYSICAL = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")


@pytest.fixture
def container(tmp_path):
    def make(groups, settings):
        write("proc/self/cgroup", groups)
        for name, value in settings.items():
            write(f"sys/fs/cgroup/{name}", f"{value}\n")
        return tmp_path

    return make


@pytest.mark.parametrize(
    ("groups", "settings", "limit"),
    [
        ("", {}, PHYSICAL),
        ("0::/\n", {"memory.max": "max"}, PHYSICAL),
        ("0::/\n", {"memory.max": 300 * MIB}, 300 * MIB),
        ("0::/a/b\n", {"a/b/memory.max": "max", "a/memory.max": 200 * MIB}, 200 * MIB),
        ("0::/a\n", {"a/memory.max": 300 * MIB, "a/memory.high": 250 * MIB}, 250 * MIB),
        ("0::/a\n", {"b/memory.max": MIB}, PHYSICAL),
        ("4:memory:/docker/id\n", {"memory/memory.limit_in_bytes": 400 * MIB}, 400 * MIB),
        ("4:memory:/\n", {"memory/memory.limit_in_bytes": 2**63 - 4096}, PHYSICAL),
    ],
)
def test_the_tightest_memory_limit_above_the_process_holds(container, groups, settings, limit):
    assert memory_limit(container(groups, settings)) == limit


@pytest.mark.parametrize(
    ("groups", "settings", "most"),
    [
        ("0::/\n", {"cpu.max": "max 100000"}, 64),
        ("0::/\n", {"cpu.max": "50000 100000"}, 1),
        ("0::/a\n", {"a/cpu.max": "max 100000", "cpu.max": "250000 100000"}, 3),
        ("2:cpu:/\n", {"cpu/cpu.cfs_quota_us": 200000, "cpu/cpu.cfs_period_us": 100000}, 2),
        ("2:cpu:/\n", {"cpu/cpu.cfs_quota_us": -1, "cpu/cpu.cfs_period_us": 100000}, 64),
    ],
)
def test_a_cpu_quota_limits_the_cores(container, monkeypatch, groups, settings, most):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64), raising=False)
    monkeypatch.setattr(os, "cpu_count", lambda: 64)
    assert usable_cores(container(groups, settings)) == most


@pytest.mark.parametrize(
    ("limit", "default"), [(GIB, 256 * MIB), (200 * MIB, 128 * MIB), (64 * GIB, 4 * GIB)]
)
def test_the_default_memory_is_a_quarter_of_the_limit(monkeypatch, limit, default):
    monkeypatch.setattr(budget, "memory_limit", lambda: limit)
    assert budget.default_memory(1) == budget.default_memory(2) == default


@pytest.mark.parametrize(
    ("workers", "free", "default"), [(3, 500, 6), (64, 500, 128), (64, 100, 50), (64, 1, 4)]
)
def test_it_grows_with_the_workers_into_half_of_what_is_free(monkeypatch, workers, free, default):
    monkeypatch.setattr(budget, "memory_limit", lambda: 512 * GIB)
    monkeypatch.setattr(budget, "available_memory", lambda: free * GIB)
    assert budget.default_memory(workers) == default * GIB


@pytest.mark.parametrize(("on_the_machine", "free"), [(100, 100), (900, 212)])
def test_free_memory_is_what_both_the_container_and_the_machine_have(
    container, on_the_machine, free
):
    stat = f"anon {300 * MIB}\nfile {200 * MIB}"
    root = container("0::/job", {"job/memory.max": 512 * MIB, "job/memory.stat": stat})
    (root / "proc/meminfo").write_text(f"MemTotal: 1 kB\nMemAvailable: {on_the_machine << 10} kB")
    assert available_memory(root) == free * MIB


@pytest.mark.parametrize(("room", "reads"), [(10_000, 2), (600, 10)])
def test_every_fork_s_memory_is_read_only_near_the_ceiling(monkeypatch, room, reads):
    heaps, read = {pid: 80 + pid for pid in range(10)}, []
    monkeypatch.setattr(machine, "heap_memory", heaps.get)
    monkeypatch.setattr(machine, "proportional_memory", lambda pid: read.append(pid) or 55 + pid)
    assert machine.memory_of_forks(heaps, room) == {pid: 55 + pid for pid in heaps}
    assert len(read) == reads
