"""The runtime's generated IR, and the limits that it reads."""

import os

import pytest

from topi_ext.runtime import memory, native


@pytest.mark.parametrize("unit", native.UNITS)
def test_the_generated_ir_is_of_the_present_source(unit):
    first = native.generated(unit).read_text().partition("\n")[0]
    assert first == native.stamp(unit), "run `make runtime`"


@pytest.mark.parametrize(
    ("groups", "files", "cores", "limit"),
    [
        ("0::/", {"cpu.max": "50000 100000", "memory.max": "1048576"}, 1, 2**20),
        ("0::/", {"cpu.max": "max 100000", "memory.max": "max"}, None, None),
        ("0::/", {"cpu.max": "150000 100000"}, 2, None),
        ("0::/a/b", {"a/cpu.max": "1 1", "a/b/cpu.max": "9 1", "a/b/memory.max": "77"}, 1, 77),
        (
            "5:cpuset:/\n4:cpu,cpuacct:/docker/x\n3:memory:/docker/x",
            {
                "cpu/cpu.cfs_quota_us": "100000",
                "cpu/cpu.cfs_period_us": "100000",
                "memory/memory.limit_in_bytes": "4096",
            },
            1,
            4096,
        ),
        ("4:cpu:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, None, None),
        ("nonsense", {}, None, None),
    ],
)
def test_a_containers_limits_are_read(groups, files, cores, limit, tmp_path):
    texts = {"proc/self/cgroup": groups, **{f"sys/fs/cgroup/{x}": files[x] for x in files}}
    for name, text in texts.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    allowed = len(os.sched_getaffinity(0))
    physical = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGESIZE")
    assert native.cores(str(tmp_path)) == min(cores or allowed, allowed)
    assert native.memory_limit(str(tmp_path)) == (limit or physical)


def test_a_result_must_fit_the_container(monkeypatch):
    monkeypatch.setattr(native, "memory_limit", lambda: 2**29)
    with pytest.raises(MemoryError, match="is available"):
        memory.check_room(2**29, "a result")
