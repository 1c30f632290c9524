import os
import resource

import pytest
from hypothesis import given
from hypothesis import strategies as st

from jobwarden.model.metrics import Signal
from jobwarden.probes.cgroup import CgroupV1, CgroupV2
from jobwarden.probes.cgroup_files import KeptFiles, count_cpus
from tests.support.paper_node import CAPTURED_CGROUP

V1 = {
    "cpuacct.usage": "2500000000\n",
    "cpu.stat": "nr_periods 9\nnr_throttled 4\nthrottled_time 1500000000\n",
    "cpu.cfs_quota_us": "-1\n",
    "cpu.cfs_period_us": "100000\n",
    "cpuset.cpus": "0-3,8\n",
    "memory.stat": "cache 1\nrss 2\ntotal_cache 900\ntotal_rss_huge 7\ntotal_rss 5000\ntotal_shmem 600\n",
    "memory.limit_in_bytes": "9223372036854771712\n",
    "memory.oom_control": "oom_kill_disable 0\nunder_oom 0\noom_kill 2\n",
    "blkio.throttle.io_service_bytes_recursive": "8:0 Read 10\n8:0 Write 20\n8:16 Read 1\n8:16 Write 2\nTotal 33\n",
}


def lay_out_v1(root, files):
    for name, content in files.items():
        (folder := root / name.partition(".")[0] / "job").mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())


def read(cgroup):
    values = cgroup.usage() | cgroup.limits() | {Signal.CPU: cgroup.cpu_seconds()}
    cgroup.files.close()
    return values


def test_v1_counts_shared_memory_as_memory_and_leaves_out_what_is_unlimited_or_absent(tmp_path):
    lay_out_v1(tmp_path, V1)
    assert read(CgroupV1(str(tmp_path), "/job")) == {
        Signal.CPU: 2.5,
        Signal.CPU_THROTTLED: 1.5,
        Signal.CPUS: 5,
        Signal.MEMORY: 5600,
        Signal.MEMORY_CACHE: 300,
        Signal.OOM_KILLS: 2,
        Signal.IO_READ: 11,
        Signal.IO_WRITTEN: 22,
    }


def test_v2_sums_io_over_many_devices_and_reads_the_quota(tmp_path):
    (tmp_path / "io.stat").write_text("".join(f"254:{n} rbytes=3 wbytes=5 rios=2 wios=2\n" for n in range(1000)))
    (tmp_path / "cpu.max").write_text("150000 100000\n")
    (tmp_path / "memory.max").write_text("max\n")
    expected = {Signal.IO_READ: 3000, Signal.IO_WRITTEN: 5000, Signal.CPU_QUOTA: 1.5, Signal.CPU: None}
    assert read(CgroupV2(str(tmp_path))) == expected


@pytest.mark.parametrize("text", [b"", b"\n", b"3-1", b"a", b"1,,2"])
def test_a_bad_cpu_list_is_unknown(text):
    assert count_cpus(text) is None


@given(st.integers(0, 300), st.binary(max_size=30))
def test_damaged_files_give_no_error_and_nothing_negative(tmp_path_factory, cut, junk):
    root = tmp_path_factory.mktemp("cgroup")
    lay_out_v1(root, {name: text.encode()[:cut] + junk for name, text in V1.items()})
    for file in CAPTURED_CGROUP.iterdir():
        (root / file.name).write_bytes(file.read_bytes()[:cut] + junk)
    for cgroup in (CgroupV1(str(root), "/job"), CgroupV2(str(root))):
        assert all(value is None or value >= 0 for value in read(cgroup).values())


def test_near_the_descriptor_limit_files_are_read_and_not_kept(monkeypatch):
    monkeypatch.setattr(resource, "getrlimit", lambda _: (256, 256))
    before = len(os.listdir("/proc/self/fd"))
    assert KeptFiles().read(str(CAPTURED_CGROUP / "memory.max")) == b"268435456\n"
    assert len(os.listdir("/proc/self/fd")) <= before
