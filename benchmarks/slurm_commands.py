"""Slurm's commands for the made-up cluster: scripts that print files, so that Slurm's own time is left out."""

from big_cluster import LIFETIME, USERS, write_squeue

from jobwarden.model.units import MINUTE
from jobwarden.schedulers.slurm.sacct import SacctRow

SCRIPTS = {
    "squeue": """
        case "$*" in
          *--jobs=*) all="$*"; exec cat "job-${all##*--jobs=}.json" ;;
          *) echo >> calls; exec cat squeue.json ;;
        esac""",
    "sacct": """for word; do case $word in --delimiter=*) exec sed "s/|/${word#*=}/g" sacct.txt ;; esac; done""",
    "scancel": 'for id; do :; done; echo "$id" >> cancelled; sed -i s/RUNNING/CANCELLED/ "job-$id.json"',
    "scontrol": "echo slurm 25.11.0",
}


def install(directory):
    for name, script in SCRIPTS.items():
        (directory / name).write_text(f'#!/bin/sh\ncd "${{0%/*}}" || exit\n{script}\n')
        (directory / name).chmod(0o755)
    (directory / "calls").touch()
    (directory / "cancelled").touch()


def move_to(directory, jobs, now, asked_about=()):
    """`asked_about` are the jobs that `squeue` can also list one by one."""
    gone = cancelled(directory)
    write_squeue(directory / "squeue.json", [job for job in jobs if job.id not in gone], now)
    for job in asked_about:
        if job.id not in gone:
            write_squeue(directory / f"job-{job.id}.json", [job], now)
    ended = (job for job in jobs if now - 6 * MINUTE <= job.started + LIFETIME <= now)
    (directory / "sacct.txt").write_text("".join("|".join(_account(job)) + "|\n" for job in ended))


def listings(directory):
    return (directory / "calls").stat().st_size


def cancelled(directory):
    return set(map(int, (directory / "cancelled").read_text().split()))


def _account(job):
    row = dict.fromkeys(SacctRow._fields, "") | {
        **dict.fromkeys(("jobid", "jobidraw"), job.id),
        "user": f"user{job.id % USERS}",
        "state": "COMPLETED",
        "exitcode": "0:0",
        "start": job.started,
        "end": job.started + LIFETIME,
        "elapsedraw": LIFETIME,
        "totalcpu": "01:36:00",
        "nodelist": job.node,
        "partition": "gpu",
    }
    return map(str, row.values())
