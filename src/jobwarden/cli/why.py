"""`jobwarden why`. It asks the scheduler and the job's nodes, and no daemon of ours."""

import time

import click
from rich.console import Console

from jobwarden.cli.client import job_id, print_json
from jobwarden.cli.options import json_option
from jobwarden.config.scheduler import SchedulerConfig
from jobwarden.measure.node_entry import entry_command
from jobwarden.measure.node_look import WITHIN, decode
from jobwarden.model.errors import JobwardenError
from jobwarden.model.job import Job, State
from jobwarden.model.schedulers import SCHEDULERS
from jobwarden.model.stuck import NodeLook
from jobwarden.model.text import printable
from jobwarden.report.stuck import render_look
from jobwarden.report.stuck_groups import build_look
from jobwarden.schedulers.connect import adapter_for, connect
from jobwarden.system.users import own_name

PATIENCE = WITHIN + 40  # seconds; the scheduler needs some to start the step


@click.command("why")
@click.argument("jobid", metavar="JOB", type=job_id)
@json_option
def command(jobid: str, as_json: bool) -> None:
    """Show where your running job is stuck, without pausing it."""
    scheduler = connect(SchedulerConfig())
    job = _own_running_job(jobid, scheduler.lookup(jobid))
    inside = adapter_for(scheduler.kind).inside
    setting = f"{SCHEDULERS[scheduler.kind].job_variable}={job.raw_id}"
    argv = entry_command(inside.node_variable, inside.cgroup(job), setting, inside.rank_variable)
    at, launch = time.time(), inside.launch(job, argv, PATIENCE)
    answers = decode(launch.stdout)
    complaint = printable(launch.complaint.rpartition("\n")[2], 300) or "it gave no answer"
    if not answers and any(held.node not in launch.vacant for held in job.nodes):
        raise JobwardenError(f"could not look inside job {jobid}: {complaint}")
    answers |= {node: NodeLook(node=node) for node in launch.vacant}
    nodes = [
        answers.get(held.node) or NodeLook(node=held.node, problem=launch.skipped.get(held.node, complaint))
        for held in job.nodes
    ]
    look = build_look(job.jobid, at, nodes, inside.launchers)
    if as_json:
        print_json(look)
    else:
        Console().print(render_look(look, job.name), soft_wrap=True)
    if not look.groups and any(node.problem for node in nodes):
        raise click.exceptions.Exit(1)


def _own_running_job(jobid: str, job: Job | None) -> Job:
    if job is None:
        raise JobwardenError(
            f"{jobid} does not name one running job on this cluster. It may be pending or over; "
            "for an array, name a task"
        )
    if not job.live:
        raise JobwardenError(f"job {jobid} has ended, so its processes are gone. Try `jobwarden report {jobid}`")
    if job.user != own_name():
        raise JobwardenError(f"job {jobid} belongs to {job.user}, and only its owner can look inside it")
    if job.state is not State.RUNNING:
        doing = "suspended by the scheduler" if job.state is State.SUSPENDED else "starting or ending"
        raise JobwardenError(f"job {jobid} is {doing}, so it cannot be looked at now")
    return job
