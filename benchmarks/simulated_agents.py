"""The agents of the made-up cluster, in one process on loopback. What they answer is worked out before each cycle."""

import asyncio
import multiprocessing
import socket
from collections import defaultdict
from contextlib import contextmanager
from urllib.parse import parse_qs, urlsplit

import msgspec
from big_cluster import CLUSTER, LIFETIME, reading_of
from msgspec.structs import replace

from jobwarden.measure.usage import fold
from jobwarden.model.agent_views import MESSAGEPACK, AgentUsage, ReadingsView, UsageView
from jobwarden.model.job import Job, State
from jobwarden.model.metrics import RECORDED
from jobwarden.model.units import MINUTE
from jobwarden.model.usage import Usage

LONGEST_GAP = 10 * MINUTE  # between two folds; an agent folds more often, which does not change the size of its answer


class Agents:
    def __init__(self, jobs, signals):
        self._jobs, self._signals = {str(job.id): job for job in jobs}, signals
        self._folded = {}  # one usage for all jobs that behave alike

    def move_to(self, now):
        self._now, readings = now, defaultdict(dict)
        for jobid, job in self._jobs.items():
            if job.started < now < job.started + LIFETIME:
                readings[job.node][jobid] = reading_of(job, now, self._signals)
            if job.started < now:
                self._usage(job)
        self._readings = {node: msgspec.msgpack.encode(ReadingsView(CLUSTER, node, r)) for node, r in readings.items()}

    def answer(self, target):
        url = urlsplit(target)
        node = url.path[1:]
        if url.query.startswith("view=readings"):
            return self._readings[node]
        runs = {jobid: [self._run(self._jobs[jobid])] for jobid in parse_qs(url.query)["job"]}
        return msgspec.msgpack.encode(UsageView(CLUSTER, node, self._now, runs))

    def _usage(self, job):
        alike = job._replace(id=0, node="", gpus=tuple(range(len(job.gpus))))
        usage, at = self._folded.get(alike) or (Usage(MINUTE), job.started)
        while at < (until := min(self._now, job.started + LIFETIME)):
            at = min(at + LONGEST_GAP, until) if usage.nodes else at + 1
            run = Job(jobid="", raw_id="", user="", state=State.RUNNING, started=job.started, elapsed=at - job.started)
            fold(usage, run, [reading_of(alike, at, RECORDED)], at)
        self._folded[alike] = usage, at
        return usage, at

    def _run(self, job):
        usage, at = self._usage(job)
        last, node = reading_of(job, at, RECORDED), usage.nodes[""]
        pairs = zip(last.gpus, node.gpus.values(), strict=True)
        node = replace(node, epoch=last.epoch, gpus={own.gpu: replace(gpu, index=own.index) for own, gpu in pairs})
        live = self._now < job.started + LIFETIME
        return AgentUsage(key="", started=job.started, first_read=1, step=usage.step, usage=node, last=last, live=live)


def _serve(listener, pipe, agents):
    async def answer(reader, writer):
        body = agents.answer((await reader.readuntil(b"\r\n\r\n")).split()[1].decode())
        head = f"HTTP/1.0 200 OK\r\nContent-Type: {MESSAGEPACK}\r\nContent-Length: {len(body)}\r\n\r\n"
        writer.write(head.encode() + body)
        writer.close()

    async def forever():
        asyncio.get_running_loop().add_reader(pipe, lambda: pipe.send(agents.move_to(pipe.recv())))
        await (await asyncio.start_server(answer, sock=listener, backlog=1024)).serve_forever()

    asyncio.run(forever())


@contextmanager
def simulated_agents(jobs, signals):
    """Gives their `url` for the evaluator's file, and a function that sets their clock."""
    listener, (ours, theirs) = socket.create_server(("127.0.0.1", 0), backlog=1024), multiprocessing.Pipe()
    process = multiprocessing.get_context("fork").Process(target=_serve, args=(listener, theirs, Agents(jobs, signals)))
    process.start()

    def move_to(now):
        ours.send(now)
        ours.recv()

    try:
        yield f"http://127.0.0.1:{listener.getsockname()[1]}/{{node}}", move_to
    finally:
        process.terminate()
        listener.close()
