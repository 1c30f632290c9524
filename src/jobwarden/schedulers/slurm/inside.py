"""A step beside a job's own, and the allocation that Slurm's variables describe."""

import re
from collections.abc import Mapping, Sequence

from jobwarden.model.hosts import expand_hosts
from jobwarden.model.job import Job
from jobwarden.model.units import MIB
from jobwarden.schedulers.commands import CommandRunner
from jobwarden.schedulers.inside import Inside, Launch, Share, whole_number
from jobwarden.system.commands import CommandTimeout, run_command

STEP_NAME = "jobwarden-why"
_PASSED = ("SLURM_CONF", "SLURM_CONF_SERVER", "KRB5CCNAME", "PYTHONPATH")
_TAKES_NOTHING = ("--overlap", "--cpus-per-task=1", "--mem=0", "--gres=none", "--cpu-bind=none", "--mpi=none")
_NODES_FAIL_ALONE = ("--kill-on-bad-exit=0", "--no-kill", "--wait=0")


def _launch(job: Job, argv: Sequence[str], timeout: float) -> Launch:
    client = CommandRunner(timeout, _PASSED, {})
    vacant = _vacant_nodes(job, client)
    if not (nodes := [held.node for held in job.nodes if held.node not in vacant]):
        return Launch(b"", vacant=vacant)
    srun = (
        *("srun", *_naming(job), f"--job-name={STEP_NAME}", *_TAKES_NOTHING, *_NODES_FAIL_ALONE),
        *(f"--nodes={len(nodes)}", f"--ntasks={len(nodes)}", "--ntasks-per-node=1"),
        *([f"--nodelist={','.join(nodes)}"] if vacant else []),
        *("--immediate=15", "--time=2", "--chdir=/", "--input=none", "--export=ALL", "--quiet"),
    )
    try:
        reply = run_command((*srun, *argv), timeout=timeout, env=client.env, check=False)
    except CommandTimeout as late:
        return Launch(late.stdout, str(late), vacant=vacant)
    return Launch(reply.stdout, reply.stderr.decode(errors="replace").strip(), vacant=vacant)


def _vacant_nodes(job: Job, client: CommandRunner) -> frozenset[str]:
    """Those with no step. One of ours would run the prolog there, and its new cgroup would restart the idle window."""
    number, names = job.array or job.raw_id, f"{re.escape(job.jobid)}|{job.raw_id}"  # a component goes by its raw id
    rows = client.text("squeue", "--all", "--local", "--steps", "--noheader", f"--jobs={number}", "--format=%i %N")
    try:
        lists = re.findall(rf"^(?:{names})\.\S+ (\S+)$", rows, re.MULTILINE)
        used = {node for hosts in lists for node in expand_hosts(hosts)}
    except ValueError:
        return frozenset()
    # A batch job always has a step, so none listed means that they are hidden.
    return frozenset({held.node for held in job.nodes} - used if used or (job.interactive and not rows.strip()) else ())


def _naming(job: Job) -> tuple[str, ...]:
    """The raw id is safe here, since srun takes it for one job even where it is also an array's."""
    leader, _, component = job.jobid.partition("+")
    return (f"--jobid={leader}", f"--het-group={component}") if component else (f"--jobid={job.raw_id}",)


def _share(environment: Mapping[str, str]) -> Share | None:
    def number(name: str) -> int | None:
        return whole_number(environment, f"SLURM_{name}")

    if not number("JOB_ID") or "SLURMD_NODENAME" not in environment:  # salloc's shell may be on a login node
        return None
    cpus, tasks = number("CPUS_ON_NODE"), number("STEP_NUM_TASKS") or 1
    megabytes = number("MEM_PER_NODE") or (number("MEM_PER_CPU") or 0) * (cpus or 0)
    if tasks > 1:  # the node's memory and GPUs are shared among them
        return Share(scheduler="slurm", jobid=str(number("JOB_ID")), cpus=number("CPUS_PER_TASK") or 1)
    return Share(
        scheduler="slurm",
        jobid=str(number("JOB_ID")),
        cpus=cpus,
        memory_bytes=megabytes * MIB or None,
        gpus=number("GPUS_ON_NODE") or 0,
        whole_job=environment.get("SLURM_JOB_CPUS_PER_NODE") == str(cpus),
    )


INSIDE = Inside(
    launch=_launch,
    share=_share,
    cgroup=lambda job: f"job_{job.raw_id}|s[0-9A-HJKMNP-TV-Z]{{13}}",
    launchers=("srun", "sbatch", "salloc"),
    node_variable="SLURMD_NODENAME",
    rank_variable="SLURM_PROCID",
)
