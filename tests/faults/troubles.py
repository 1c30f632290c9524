"""What can go wrong around the evaluator. Most are blocks, and the fault is mended when they end."""

import signal
import socketserver
import threading
from contextlib import contextmanager, suppress

SLURMCTLD_PORT = 6817


@contextmanager
def prometheus_down(site):
    site.store.stop()
    yield
    site.store.start()


@contextmanager
def prometheus_slow(site):
    site.store.process.send_signal(signal.SIGSTOP)
    yield
    site.store.process.send_signal(signal.SIGCONT)


@contextmanager
def prometheus_nonsense(site):
    with prometheus_down(site), _answering(site.store.port, _http(b'{"status":"success","data":{"resultType":"mat')):
        yield


@contextmanager
def prometheus_stuck(site):
    """A cache in front of it gives one true answer for ever."""
    answer = site.store.get("/api/v1/query", query='{__name__=~"jobwarden_.*"}[15s]')
    with prometheus_down(site), _answering(site.store.port, _http(answer)):
        yield


def slurmctld_down(site):
    return site.lab.controller_down()


@contextmanager
def slurmctld_slow(site):
    pid = (site.dir / "slurmctld.pid").read_text().strip()
    site.lab.run("kill", "-STOP", pid)
    yield
    site.lab.run("kill", "-CONT", pid)


@contextmanager
def slurmctld_nonsense(site):
    with slurmctld_down(site), _answering(SLURMCTLD_PORT, b"\0\0\0\x20" + bytes(range(32))):
        yield


@contextmanager
def mail_down(site):
    site.mail.stop()
    yield
    site.mail.start()


def mail_slow(site):
    return _misbehaving(site, "drip")


def mail_nonsense(site):
    return _misbehaving(site, "nonsense")


@contextmanager
def recipient_refused(site):
    site.mail.refuse(*(f"{user}@example.org" for user in site.owners.values()))
    yield
    site.mail.refuse()


@contextmanager
def evaluator_killed(site):
    site.evaluator.kill()
    yield
    site.evaluator.start()


@contextmanager
def agent_killed(site):
    site.agents["node1"].kill()
    yield
    site.agents["node1"].start()


@contextmanager
def agent_state_lost(site):
    with agent_killed(site):
        yield
        (site.dir / "node1/agent-state.json").unlink(missing_ok=True)


@contextmanager
def agent_state_damaged(site):
    with agent_killed(site):
        yield
        with suppress(FileNotFoundError), (site.dir / "node1/agent-state.json").open("r+b") as file:
            file.truncate(100)


def reboot_node(site, job):
    """Slurm finds the node gone and requeues its job. The agent comes back with no state."""
    with agent_state_lost(site):
        site.lab.run("scontrol", "update", "NodeName=node1", "State=DOWN", "Reason=reboot")
        site.lab.wait_for(job, "PENDING")
        site.lab.run("scontrol", "update", "NodeName=node1", "State=RESUME")


@contextmanager
def driver_hung(site):
    site.gpus["node1"].hang()
    yield
    site.gpus["node1"].hang(False)


@contextmanager
def clock_ahead(site):
    site.step_clock(2 * 365 * 86400)  # past the ledger's retention too
    yield
    site.step_clock(0)


@contextmanager
def clock_behind(site):
    site.step_clock(-86400)
    yield
    site.step_clock(0)


@contextmanager
def _misbehaving(site, fault):
    site.mail.misbehave(fault)
    yield
    site.mail.misbehave(None)


def _http(body):
    return b"HTTP/1.1 200 OK\r\nConnection: close\r\nContent-Length: %d\r\n\r\n%s" % (len(body), body)


@contextmanager
def _answering(port, answer):
    class Server(socketserver.ThreadingTCPServer):
        allow_reuse_address = daemon_threads = True

    class Handler(socketserver.BaseRequestHandler):
        def handle(self):
            with suppress(OSError):
                self.request.recv(65536)
                self.request.sendall(answer)

    with Server(("127.0.0.1", port), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield
        finally:
            server.shutdown()
