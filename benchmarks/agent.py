"""The agent's cost on a node of a real Slurm cluster. Needs root and cgroup v1.

    python benchmarks/agent.py [dense] [steady] [churn]

Each part ends with one JSON line. CPU time is that of the whole process tree, with the scheduler's commands and the
NVML child, which talks to the stand-in library: a real driver adds its own time.
"""

import argparse
import gzip
import json
import sys
import time
import urllib.request
from pathlib import Path
from statistics import linear_regression

import psutil

sys.path.insert(0, str(Path(__file__).parents[1]))

from jobwarden.model.metrics import Signal
from jobwarden.model.units import MIB
from tests.support.metrics_page import Page, fetch
from tests.support.nvml import FakeGpus
from tests.support.slurm import SlurmLab
from tests.support.waiting import until

HERE = Path(__file__).parent.absolute()
AGENT_PORT, PLAIN_PORT = 9821, 9306
SETTLING = 90  # seconds until the agent walks a job's processes at its lasting pace


def dense(seconds):
    """128 jobs and 4 GPUs, scraped every second, beside the plain collector."""
    with SlurmLab(cpus=128) as lab, lab.network():
        start_jobs(lab, with_gpu=4, without=124)
        agent = start_agent(lab, gpus=4, jobs=128)
        plain = lab.popen(sys.executable, HERE / "plain_collector.py", PLAIN_PORT, node="node1")
        until(lambda: fetch(PLAIN_PORT), "the plain collector")
        ours, theirs = share_of_a_core({AGENT_PORT: agent, PLAIN_PORT: plain}, seconds, every=1)
        return {
            "agent_core_percent": round(ours * 100, 2),
            "plain_core_percent": round(theirs * 100, 2),
            "agent_series": len(scrape(AGENT_PORT).samples),
            "plain_series": len(scrape(PLAIN_PORT).samples),
            "cpu_ratio": round(ours / theirs, 3),
            "met": ours <= 0.4 * theirs,
        }


def steady(seconds):
    """8 jobs and 8 GPUs, scraped every 30 seconds."""
    with eight_gpu_lab() as lab, lab.network():
        start_jobs(lab, with_gpu=8, without=0)
        agent = start_agent(lab, gpus=8, jobs=8)
        (share,) = share_of_a_core({AGENT_PORT: agent}, seconds, every=30)
        pss, rss = tree_memory(agent, "pss"), tree_memory(agent, "rss")
        return {
            "core_percent": round(share * 100, 3),
            "pss_mib": pss,
            "rss_mib": rss,
            "met": share < 0.005 and pss < 60,
        }


def churn(_):
    """40,000 jobs come and go, after 2,000 that fill the allocator's pools and the agent's bounded tables.

    The resident size moves up and down by a MiB or two, so growth is the slope of a line through all sizes.
    """
    with eight_gpu_lab() as lab, lab.network():
        agent = start_agent(lab, gpus=8, jobs=0)
        sizes, files, firsts = [], [], range(1, 42_000, 2000)
        for first in firsts:
            lab.run(sys.executable, HERE / "passing_jobs.py", AGENT_PORT, first, 2000, node="node1", timeout=3600)
            sizes.append(tree_memory(agent, "rss"))  # PSS moves with whatever else runs Python
            files.append(psutil.Process(agent.pid).num_fds())
        growth = linear_regression(firsts, sizes).slope * 10_000
        return {
            "rss_mib": sizes,
            "mib_per_10000_jobs": round(growth, 2),
            "open_files": sorted(set(files)),
            "met": growth < 1 and files[-1] <= files[0],
        }


def eight_gpu_lab():
    return SlurmLab(gres="gpu:h100:8", gres_conf="Name=gpu Type=h100 File=/dev/nvidia[0-7]")


def start_jobs(lab, *, with_gpu, without):
    for count, request in ((with_gpu, ["--gres=gpu:1"]), (without, [])):
        if count:
            lab.sbatch("ana", "-w", "node1", f"--array=1-{count}", "--mem=50M", *request, "--wrap=sleep 9000")
    running = ("squeue", "--noheader", "--states=RUNNING")
    until(lambda: len(lab.run(*running).stdout.splitlines()) == with_gpu + without, "the jobs to start", 600)


def start_agent(lab, *, gpus, jobs):
    cards = FakeGpus(lab.dir / "gpus", gpus, utilization=50, gpm=True)
    argv = "-m", "jobwarden", "agent", "--listen", f"127.0.0.1:{AGENT_PORT}", "--state-dir", lab.dir / "agent"
    agent = lab.popen(sys.executable, *argv, node="node1", env=cards.env)
    until(lambda: (page := fetch(AGENT_PORT)) and len(page.all(Signal.CLOCK, mapping="proven")) == jobs, "jobs", 300)
    return agent


def share_of_a_core(servers, seconds, *, every):
    time.sleep(SETTLING)
    before, began = [tree_cpu(server) for server in servers.values()], time.monotonic()
    for turn in range(1, seconds // every + 1):
        for port in servers:
            download(port)
        time.sleep(max(began + turn * every - time.monotonic(), 0))
    elapsed = time.monotonic() - began
    return [(tree_cpu(server) - old) / elapsed for server, old in zip(servers.values(), before, strict=True)]


def download(port):
    """Compressed, as Prometheus asks for it."""
    request = urllib.request.Request(f"http://127.0.0.1:{port}/metrics", headers={"Accept-Encoding": "gzip"})
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request, timeout=60) as reply:
        return reply.read()


def scrape(port):
    return Page(gzip.decompress(download(port)))


def tree(server):
    root = psutil.Process(server.pid)
    return [root, *root.children(recursive=True)]


def tree_cpu(server):
    return sum(sum(process.cpu_times()[:4]) for process in tree(server))


def tree_memory(server, kind):
    return round(sum(getattr(process.memory_full_info(), kind) for process in tree(server)) / MIB, 1)


def main():
    parts = {part.__name__: part for part in (dense, steady, churn)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("parts", nargs="*", metavar="PART", help="default: all")
    parser.add_argument("--seconds", type=int, default=120, help="how long to measure CPU time; at least 30")
    options = parser.parse_args()
    if options.seconds < 30 or not set(options.parts) <= set(parts):
        parser.error(f"the parts are {', '.join(parts)}, and --seconds is at least 30")
    for name in options.parts or parts:
        print(json.dumps({"benchmark": f"agent-{name}"} | parts[name](options.seconds)), flush=True)


if __name__ == "__main__":
    main()
