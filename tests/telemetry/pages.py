"""Agents' pages with known values, and small servers that answer well or badly."""

import contextlib
import re
import socketserver
import ssl
import threading
import time

from jobwarden.model.metrics import METRICS, Signal


def job_series(jobid, clock, *, node="n1", cluster="lab", epoch="e1", mapping="proven", busy=0.25, **extra):
    """A job with one GPU, as (labels, value). Values follow from the clock, so that mixed scrapes show."""
    job = {"cluster": cluster, "node": node, "jobid": jobid, **extra}
    gpu = job | {"gpu": f"GPU-{jobid}"}
    rows = [
        (Signal.INFO, job | {"user": "ana", "account": "bio", "partition": "gpu"}, 1),
        (Signal.CLOCK, job | {"epoch": epoch, "restarts": "2", "mapping": mapping}, clock),
        (Signal.CPU, job, 2 * clock),
        (Signal.CPU_USER, job, clock),
        (Signal.CPUS, job, 4),
        (Signal.MEMORY, job, 1000),
        (Signal.GPU_INFO, gpu | {"index": "3", "model": "H100", "shared": "false"}, 1),
        (Signal.GPU_BUSY, gpu, busy * clock),
        (Signal.GPU_OBSERVED, gpu, clock),
        (Signal.GPU_POWER, gpu, 300),
    ]
    return [(labels | {"__name__": METRICS[signal].name}, value) for signal, labels, value in rows]


def node_series(node="n1", cluster="lab", **extra):
    own = {"cluster": cluster, "node": node, **extra}
    rows = [
        (Signal.AGENT_INFO, own | {"version": "1.2"}, 1),
        (Signal.SOURCE_UP, own | {"source": "cgroups"}, 1),
        (Signal.SOURCE_UP, own | {"source": "nvml"}, 0),
        (Signal.NODE_CPUS, own, 64),
    ]
    return [(labels | {"__name__": METRICS[signal].name}, value) for signal, labels, value in rows]


def line(labels, value):
    pairs = ",".join(f'{name}="{text}"' for name, text in labels.items() if name != "__name__")
    return f"{labels['__name__']}{{{pairs}}} {value}"


def page(series):
    return "".join(line(*one) + "\n" for one in series).encode()


def live_page(jobids=("11", "12", "7303[4]"), node="n1", **options):
    """A function that gives an agent's page, whose clock counts the scrapes."""
    scrapes = iter(range(1, 10**6))

    def render():
        clock = next(scrapes)
        jobs = [series for jobid in jobids for series in job_series(jobid, clock, node=node, **options)]
        return page(jobs + node_series(node))

    return render


def assert_one_scrape(reading, busy=0.25):
    (gpu,) = reading.gpus
    assert reading.values[Signal.CPU] == 2 * reading.clock
    assert gpu.values[Signal.GPU_OBSERVED] == reading.clock
    assert gpu.values[Signal.GPU_BUSY] == busy * reading.clock


def ok(body):
    return b"HTTP/1.0 200 OK\r\nContent-Type: text/plain\r\nContent-Length: %d\r\n\r\n%s" % (len(body), body)


def drip(start):
    yield start
    while True:
        time.sleep(0.05)
        yield b"x"


def hang():
    while True:
        time.sleep(0.05)
        yield b""


def flood(start):
    yield start
    while True:
        yield b"#" * 65536


@contextlib.contextmanager
def serving(answer, certificate=None):
    """Answers each request (as text) with bytes, or pieces of bytes. Gives HOST:PORT."""
    closed = threading.Event()

    class Handler(socketserver.StreamRequestHandler):
        def handle(self):
            with contextlib.suppress(OSError):
                head = b""
                while (text := self.rfile.readline()).strip():
                    head += text
                length = re.search(rb"Content-Length: (\d+)", head)
                body = self.rfile.read(int(length[1])) if length else b""
                reply = answer((head + body).decode()) if head else b""
                for piece in [reply] if isinstance(reply, bytes) else reply:
                    if closed.is_set():
                        break
                    self.wfile.write(piece)

    class Server(socketserver.ThreadingTCPServer):
        daemon_threads, request_queue_size = True, 256

    with Server(("127.0.0.1", 0), Handler) as server:
        if certificate:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            certificate.configure_cert(context)
            server.socket = context.wrap_socket(server.socket, server_side=True, do_handshake_on_connect=False)
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield f"127.0.0.1:{server.server_address[1]}"
        finally:
            closed.set()
            server.shutdown()
