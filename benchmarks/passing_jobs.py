"""Jobs come and go on a test node, faster than Slurm starts them: real processes, cgroups and prolog files.

python passing_jobs.py AGENT_PORT FIRST_ID COUNT
"""

import subprocess
import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))

from tests.support.metrics_page import fetch
from tests.support.waiting import until

BATCH = 250
NOTES = Path("/run/jobwarden-prolog")


def cgroups(jobid):
    return [Path(f"/sys/fs/cgroup/{tree}/slurm_node1/uid_0/job_{jobid}") for tree in ("cpuacct", "memory", "freezer")]


def begin(jobid):
    facts = f"SLURM_JOB_NODELIST=node1\nSLURM_JOB_CPUS_PER_NODE=1\nSLURM_JOB_GPUS={jobid % 8}\n"
    (NOTES / str(jobid)).write_text(f"SLURM_JOB_USER=user{jobid}\n{facts}END\n")
    process = subprocess.Popen(["sleep", "9000"])
    for cgroup in cgroups(jobid):
        cgroup.mkdir(parents=True)
        (cgroup / "cgroup.procs").write_text(str(process.pid))
    return process


def end(jobid, process):
    process.kill()
    process.wait()
    for cgroup in cgroups(jobid):
        cgroup.rmdir()
    (NOTES / str(jobid)).unlink()


def main(port, first, count):
    NOTES.mkdir(exist_ok=True)
    for start in range(first, first + count, BATCH):
        jobs = {jobid: begin(jobid) for jobid in range(start, start + BATCH)}
        until(lambda jobs=jobs: fetch(port).jobs == set(map(str, jobs)), "the agent to show the jobs")
        for jobid, process in jobs.items():
            end(jobid, process)
    until(lambda: not fetch(port).jobs, "the agent to forget the jobs")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
