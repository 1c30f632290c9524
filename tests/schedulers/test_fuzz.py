"""Whatever a scheduler prints, a parser gives a sound answer or its own error."""

import contextlib
import json
from pathlib import Path
from subprocess import CompletedProcess

import pytest
from hypothesis import given
from hypothesis import strategies as st

from jobwarden.model.hosts import expand_hosts
from jobwarden.schedulers.base import SchedulerError
from jobwarden.schedulers.lsf import bjobs
from jobwarden.schedulers.lsf.jobs import started_job
from jobwarden.schedulers.slurm.gres import node_gpus
from jobwarden.schedulers.slurm.squeue import read_listing

NOW = 1_800_000_000.0
SLURM_JOB = json.loads((Path(__file__).parents[1] / "data/slurm/squeue-26.05.json").read_text())["jobs"][0]
LSF_JOB = {"jobid": "7", "user": "mira", "stat": "RUN", "start_time": "Mar  3 09:15", "alloc_slot": "gpu01"}

PIECES = ["gpu", "shard", "IDX:", "mem=", "Feb 29 ", "Dec 31 ", "23:59", " 9999", " 0001", " second(s)", "9" * 14, "²"]
notation = st.lists(st.sampled_from([*PIECES, *"0129:;,-*/()[]=. GL"]), max_size=12).map("".join)
scalars = st.none() | st.booleans() | st.integers() | st.floats(-1e30, 1e30) | st.text() | notation
json_values = st.recursive(
    scalars, lambda inner: st.lists(inner) | st.dictionaries(st.sampled_from(["set", "number", "nodes"]), inner)
)


def printed(stdout):
    return CompletedProcess(["command"], 0, stdout, b"")


@given(st.dictionaries(st.sampled_from(sorted(SLURM_JOB)), json_values, max_size=3))
def test_no_slurm_record_hides_its_neighbour(changes):
    reply = json.dumps({"jobs": [SLURM_JOB, SLURM_JOB | changes]}).encode()
    jobs = read_listing(printed(reply), NOW).jobs
    assert jobs[0].jobid == "1"
    assert all(job.elapsed >= 0 and job.nodes for job in jobs)


@given(st.binary())
def test_any_bytes_in_a_slurm_name_are_only_a_name(name):
    quoted = json.dumps(name.decode("latin-1"), ensure_ascii=False).encode("latin-1")
    reply = json.dumps({"jobs": [SLURM_JOB | {"name": "@"}]}).encode().replace(b'"@"', quoted)
    (job,) = read_listing(printed(reply), NOW).jobs
    assert (job.jobid, job.user, job.name) == ("1", "ana", name.decode(errors="replace"))


@given(st.binary() | json_values.map(lambda value: json.dumps(value).encode()))
def test_noise_is_never_an_empty_queue(noise):
    for read in (lambda reply: read_listing(reply, NOW), bjobs.read_facts, bjobs.read_words):
        with pytest.raises(SchedulerError):
            read(printed(noise))


@given(st.sets(st.integers(0, 63), min_size=1), notation)
def test_gpu_indexes_come_back_and_stay_numbers(indexes, noise):
    gpus = node_gpus(f"gpu:h100:{len(indexes)}(IDX:{','.join(map(str, indexes))})")
    assert gpus == (tuple(map(str, sorted(indexes))), False, True)
    assert all(index.isdecimal() for index in node_gpus(f"gpu:1(IDX:{noise})").indexes + node_gpus(noise).indexes)


@given(st.dictionaries(st.sampled_from(bjobs.Facts.__struct_fields__), notation | st.text(), max_size=4))
def test_an_lsf_row_is_a_job_with_a_safe_id_or_an_error(changes):
    with contextlib.suppress(ValueError):
        job = started_job(bjobs.Facts(**LSF_JOB | changes), None, NOW, "MB")
        assert job is None or (job.jobid[0] in "123456789" and job.elapsed >= 0)


@given(st.lists(st.tuples(st.sampled_from(["n", "gpu-a"]), st.integers(0, 120), st.integers(0, 9), st.integers(1, 4))))
def test_host_lists_expand_in_order(ranges):
    text = ",".join([*(f"{name}[{low:0{width}}-{low + more:0{width}}]" for name, low, more, width in ranges), "last"])
    hosts = [f"{name}{n:0{width}}" for name, low, more, width in ranges for n in range(low, low + more + 1)]
    assert expand_hosts(text) == [*hosts, "last"]


@given(notation | st.text())
def test_a_host_list_is_plain_names_or_an_error(text):
    with contextlib.suppress(ValueError):
        assert all(host and not set(host) & set("[], ") for host in expand_hosts(text))


@pytest.mark.parametrize("text", ["n[0-999999999999]", "a[0-999]b[0-999]c[0-999]", "n[2-1]", "a" * 5000 + "["])
def test_a_vast_or_broken_host_list_is_refused(text):
    with pytest.raises(ValueError, match=r"host|range"):
        expand_hosts(text)
