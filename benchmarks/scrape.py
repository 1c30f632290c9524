"""Times direct scraping of simulated agents on loopback, a tenth of which hang. The last line is JSON."""

import argparse
import asyncio
import json
import multiprocessing
import socket
import time

from jobwarden.config.telemetry import AgentsConfig, TelemetryConfig
from jobwarden.model.metrics import METRICS, RECORDED
from jobwarden.telemetry.connect import connect

JOBS_A_NODE = 8
LABEL_VALUES = {"cluster": "bench", "mapping": "proven", "restarts": "0", "shared": "false"}


def page(number):
    """Every metric that an agent can export, for jobs of one GPU each."""
    lines = []
    for metric in METRICS.values():
        for job in range(1 if metric.scope == "node" else JOBS_A_NODE):
            jobid = number * JOBS_A_NODE + job
            values = LABEL_VALUES | {"node": f"n{number}", "jobid": jobid, "gpu": f"GPU-{jobid:036x}"}
            labels = ",".join(f'{label}="{values.get(label, "x")}"' for label in metric.labels)
            lines.append(f"{metric.name}{{{labels}}} 12345.678\n")
    return "".join(lines).encode()


def serve(listener, pages):
    async def answer(reader, writer):
        number = int((await reader.readuntil(b"\r\n\r\n")).split()[1].partition(b"?")[0].removeprefix(b"/n"))
        if number % 10 == 0:
            await reader.read()
        else:
            writer.write(b"HTTP/1.0 200 OK\r\nContent-Length: %d\r\n\r\n%s" % (len(pages[number]), pages[number]))
            await writer.drain()
        writer.close()

    async def forever():
        await (await asyncio.start_server(answer, sock=listener, backlog=1024)).serve_forever()

    asyncio.run(forever())


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--agents", type=int, default=500)
    count = parser.parse_args().agents
    listener = socket.create_server(("127.0.0.1", 0), backlog=1024)
    pages = [page(number) for number in range(count)]
    server = multiprocessing.get_context("fork").Process(target=serve, args=(listener, pages), daemon=True)
    server.start()
    url = f"http://127.0.0.1:{listener.getsockname()[1]}/{{node}}"
    telemetry = connect(TelemetryConfig(agents=AgentsConfig(url=url)), "bench")
    nodes, cycles = [f"n{number}" for number in range(count)], []
    for _ in range(3):
        began, cpu = time.perf_counter(), time.process_time()
        readings = telemetry.read(nodes, RECORDED)
        seconds, cpu = time.perf_counter() - began, time.process_time() - cpu
        cycles.append({"seconds": round(seconds, 2), "cpu_seconds": round(cpu, 2), "jobs": len(readings)})
    server.terminate()
    hanging = len(nodes[::10])
    result = {
        "agents": count,
        "hanging": hanging,
        "complete": all(cycle["jobs"] == (count - hanging) * JOBS_A_NODE for cycle in cycles),
        "share_of_cycle": round(max(cycle["seconds"] for cycle in cycles) / 60, 3),
        "cycles": cycles,
    }
    print(json.dumps(result))


if __name__ == "__main__":
    main()
