"""What `doctor` says of a Slurm node's name, and of the questions that its agent asks."""

import os

from jobwarden.model.check import Check
from jobwarden.model.text import counted
from jobwarden.schedulers.slurm.node_conf import NodeConf
from jobwarden.schedulers.slurm.node_files import setting
from jobwarden.schedulers.slurm.node_gres import Version

_ONE_JOB_AS_JSON = (23, 2)
_PROLOG = "make deploy/slurm/jobwarden-prolog the Prolog and Epilog"


def name_check(conf: NodeConf) -> Check:
    if conf.gres is not None:
        return Check("node name", "ok", conf.name)
    fix = "start slurmd, or set `node` to this host's NodeName"
    return Check("node name", "warn", f"{conf.name} is only a guess: {conf.problem}", fix)


def load_check(conf: NodeConf, prolog_dir: str, version: Version | None, search_interval: float) -> Check:
    name = "load on the scheduler"
    if not conf.contains_jobs:
        detail = f"while a GPU is free here, slurmctld sends its whole job table every {search_interval:g}s"
        if nodes := conf.gpu_nodes:
            detail += f": up to {nodes * 60 / search_interval:.0f} times a minute for {counted(nodes, 'GPU node')}"
        if not conf.lines:
            return Check(name, "warn", f"{detail} ({conf.problem})", "let the agent's user read slurm.conf")
        fix = f"set PrologFlags=Contain and ProctrackType=proctrack/cgroup in slurm.conf, and {_PROLOG}"
        return Check(name, "warn", detail, fix)
    question = "that job" if version and version >= _ONE_JOB_AS_JSON else "its whole job table (one job from 23.02)"
    detail = f"nothing is polled; when a job starts, slurmctld is asked for {question}"
    if conf.may_share:
        return Check(name, "ok", f"{detail}, since the prolog cannot tell shards from GPUs")
    if os.path.isdir(prolog_dir) or "jobwarden-prolog" in setting(conf.lines, "prolog"):
        return Check(name, "ok", "nothing is polled, and the prolog describes each job")
    return Check(name, "ok", f"{detail}. To ask nothing, {_PROLOG}")
