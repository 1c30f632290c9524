"""Stand-ins for LSF's commands: `commands.py LAB NAME ARGUMENT...`.

They are written from IBM's manuals and output that others have published, not from a running LSF. Like the real
ones they are dangerous: `bkill 0` ends every job, and an array's bare id ends all its elements.
"""

import contextlib
import fcntl
import json
import os
import signal
import sys
import time
from pathlib import Path

FINISHED = ("DONE", "EXIT")
FIELDS = """jobid jobindex user user_group queue proj_name service_class stat interactive first_host exec_host
    alloc_slot nalloc_slot submit_time start_time finish_time run_time runtimelimit memlimit max_mem cpu_used gpu_num
    gpu_mode j_exclusive gpu_alloc effective_resreq job_name job_description exit_code exit_reason kill_reason
    pend_reason"""


@contextlib.contextmanager
def cluster_state(lab):
    """The lab's one record, locked, and saved afterwards."""
    with open(Path(lab, "state.json"), "r+") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        state = json.load(file)
        try:
            yield state
        finally:
            file.seek(0)
            file.truncate()
            json.dump(state, file)


def processes(cgroups):
    pids = set()
    for cgroup in cgroups:
        with contextlib.suppress(OSError):
            pids.update(map(int, Path(cgroup, "cgroup.procs").read_text().split()))
    return sorted(pids)


def kill_all(cgroups, number=signal.SIGKILL):
    for pid in processes(cgroups):
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, number)


def finish(job, stat, reason="", status=0):
    """`status` is negative for a signal."""
    if job["fields"]["STAT"] not in FINISHED:
        code = 128 - status if status < 0 else status
        job["fields"] |= {"STAT": stat, "EXIT_REASON": reason, "EXIT_CODE": str(code or "")}
        job["ended"] = time.time()


def bjobs(state, arguments):
    options, ids = _parse(arguments, valued=("-u", "-o", "-m"), flags=("-a", "-X", "-json"))
    names = options["-o"].upper().split()
    if unknown := set(names) - set(FIELDS.upper().split()):
        return _fail(f"<{min(unknown)}> in the format string is not a valid field name.")
    jobs = [job for jobid in ids for job in _named(state, jobid)] if ids else state["jobs"]
    jobs = [job for job in jobs if "-a" in options or ids or job["fields"]["STAT"] not in FINISHED]
    jobs = [job for job in jobs if "-m" not in options or options["-m"] in job["hosts"]]
    records = [{name: fields.get(name, "") for name in names} for fields in map(_shown, jobs)]
    records += [{"JOBID": i, "ERROR": f"Job <{i}> is not found"} for i in ids if not _named(state, i)]
    if not records:
        print("No job found" if "-a" in options else "No unfinished job found", file=sys.stderr)
        return 0
    print(json.dumps({"COMMAND": "bjobs", "JOBS": len(records), "RECORDS": records}, indent=2).replace("/", "\\/"))
    return 0


def bkill(state, arguments):
    options, ids = _parse(arguments, valued=("-C", "-s"))
    jobs = (
        state["jobs"] if "0" in ids else [job for i in ids for job in _named(state, i)] if ids else state["jobs"][-1:]
    )
    if not (jobs := [job for job in jobs if job["fields"]["STAT"] not in FINISHED]):
        return _fail(f"Job <{' '.join(ids)}>: No matching job found")
    for job in jobs:
        if "-s" in options:
            kill_all(job["cgroups"], signal.Signals[f"SIG{options['-s']}"])
            print(f"Job <{job['id']}> is being signaled")
            continue
        job["fields"]["KILL_REASON"] = options.get("-C", "")
        finish(job, "EXIT", "TERM_ADMIN: job killed by root or an administrator", -signal.SIGKILL)
        kill_all(job["cgroups"])
        print(f"Job <{job['id']}> is being terminated")
    return 0


def brequeue(state, arguments):
    options, ids = _parse(arguments, valued=(), flags=("-H",))
    for job in [job for jobid in ids for job in _named(state, jobid)] if ids else state["jobs"][-1:]:
        if job["fields"].get("INTERACTIVE") == "Y":
            return _fail(f"Job <{job['id']}>: Interactive job cannot be requeued")
        kill_all(job["cgroups"])
        job["fields"] |= {"STAT": "PSUSP" if "-H" in options else "PEND", "EXEC_HOST": "", "FIRST_HOST": ""}
        job["started"] = None
        print(f"Job <{job['id']}> is being requeued")
    return 0


def bpost(state, arguments):
    _, (jobid,) = _parse(arguments, valued=("-d",))
    return 0 if _named(state, jobid) else _fail(f"Job <{jobid}>: No matching job found")


def bmod(state, arguments):
    options, (jobid,) = _parse(arguments, valued=("-Jd",), flags=("-Jdn",))
    for job in _named(state, jobid):
        job["fields"]["JOB_DESCRIPTION"] = options.get("-Jd", "")
        print(f"Parameters of job <{job['id']}> are being changed")
    return 0 if _named(state, jobid) else _fail(f"Job <{jobid}>: No matching job found")


def bhosts(state, _):
    print("HOST_NAME          STATUS          JL/U    MAX  NJOBS    RUN  SSUSP  USUSP    RSV")
    for host, status in state["hosts"].items():
        print(f"{host:18} {status:15}    -     48      0      0      0      0      0")


def lsid(state, _):
    print(f"IBM Spectrum LSF Standard 10.1.0.14\n\nMy cluster name is {state['cluster']}\nMy master name is head")


def lsclusters(state, _):
    print(f"CLUSTER_NAME   STATUS\n{state['cluster']}   ok\nLSF administrators: {' '.join(state['admins'])}")


def bparams(state, _):
    print(f"\tSECURE_JOB_INFO_LEVEL = {state['job_info_level']}")


COMMANDS = {
    command.__name__: command for command in (bjobs, bkill, brequeue, bpost, bmod, bhosts, lsid, lsclusters, bparams)
}


def _parse(arguments, valued, flags=()):
    options, rest = {}, list(arguments)
    while rest and rest[0].startswith("-"):
        option = rest.pop(0)
        assert option in valued or option in flags, f"illegal option {option}"
        options[option] = rest.pop(0) if option in valued else True
    return options, rest


def _named(state, jobid):
    return [job for job in state["jobs"] if jobid in (job["id"], job["fields"]["JOBID"])]


def _shown(job):
    times = {"SUBMIT_TIME": _time(job["submitted"]), "RUN_TIME": "0 second(s)"}
    if job["started"]:
        times |= {
            "START_TIME": _time(job["started"]),
            "FINISH_TIME": _time(job["ended"] or job["started"] + 6 * 3600) + " L",
            "RUN_TIME": f"{int((job['ended'] or time.time()) - job['started'])} second(s)",
        }
    return times | job["fields"]


def _time(moment):
    year = " %Y" if os.environ.get("LSB_DISPLAY_YEAR") == "Y" else ""
    return time.strftime(f"%b %e %H:%M:%S{year}", time.localtime(moment))


def _fail(message):
    print(message, file=sys.stderr)
    return 255


def main(lab, name, *arguments):
    with cluster_state(lab) as state:
        state["calls"].append([name, *arguments])
        if state["down"]:
            return _fail("LSF is down. Please wait...")
        return COMMANDS[name](state, arguments)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
