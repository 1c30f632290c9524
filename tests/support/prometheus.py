"""Real Prometheus or VictoriaMetrics on loopback.

with prometheus(tmp_path, ["127.0.0.1:9821"]) as server:
    until(lambda: server.query("jobwarden_agent_info"))
"""

import json
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import urlencode

import psutil
import requests
import yaml

from tests.support.needs import need_program
from tests.support.waiting import free_port, until

_FETCH = """
import sys, urllib.request
opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
sys.stdout.buffer.write(opener.open(sys.argv[1], timeout=60).read())
"""


class Server:
    """`start` and `stop` may be called again, for an outage; the data stays."""

    def __init__(self, argv, directory, port, prefix):
        self.url, self.port = f"http://127.0.0.1:{port}", port
        self._argv, self._log, self._prefix = argv, directory / "server.log", list(prefix)
        self.process = None

    def start(self):
        with self._log.open("ab") as log:
            self.process = subprocess.Popen([*self._prefix, *self._argv], stdout=log, stderr=log)
        until(self._ready, "the metrics server to start", 180)

    def stop(self):
        # A prefix such as nsenter or sudo stays as the server's parent.
        if self.process and self.process.poll() is None:
            for child in psutil.Process(self.process.pid).children(recursive=True):
                child.kill()
            self.process.kill()
            self.process.wait(30)

    def get(self, path, **params):
        url = f"{self.url}{path}?{urlencode(params)}"
        if self._prefix:
            fetch = [*self._prefix, sys.executable, "-c", _FETCH, url]
            return subprocess.run(fetch, capture_output=True, check=True, timeout=90).stdout
        with requests.Session() as session:
            session.trust_env = False
            response = session.get(url, timeout=60)
        if not response.ok:
            raise OSError(f"{url}: {response.status_code} {response.text}")
        return response.content

    def query(self, expression, **params):
        """An instant query's (labels, value) pairs."""
        reply = json.loads(self.get("/api/v1/query", query=expression, **params))
        return [(series["metric"], float(series["value"][1])) for series in reply["data"]["result"]]

    def _ready(self):
        assert self.process.poll() is None, self._log.read_text()[-2000:]
        try:
            self.query("vector(1)")
        except (OSError, subprocess.CalledProcessError):
            return False
        return True


def scrape_job(name, targets, **labels):
    return {"job_name": name, "honor_labels": True, "static_configs": [{"targets": list(targets), "labels": labels}]}


@contextmanager
def prometheus(directory, targets=(), *, jobs=(), rules=(), interval="1s", prefix=(), port=None, flags=()):
    """Scrapes `targets` (HOST:PORT) as the job "jobwarden", and any further scrape `jobs`.

    `prefix` is put before every command, to run in other namespaces. Blocks already in `directory`/data are served.
    """
    directory, port = _prepare(directory), port or free_port()
    config = _write_config(directory, targets, jobs, interval, rules)
    argv = [
        need_program("prometheus"),
        f"--config.file={config}",
        f"--storage.tsdb.path={directory / 'data'}",
        f"--web.listen-address=127.0.0.1:{port}",
        *flags,
    ]
    yield from _serve(Server(argv, directory, port, prefix))


@contextmanager
def victoria_metrics(directory, targets=(), *, jobs=(), interval="1s", prefix=(), port=None, flags=()):
    directory, port = _prepare(directory), port or free_port()
    argv = [
        need_program("victoria-metrics"),
        f"-promscrape.config={_write_config(directory, targets, jobs, interval)}",
        f"-storageDataPath={directory / 'data'}",
        f"-httpListenAddr=127.0.0.1:{port}",
        "-search.latencyOffset=1s",
        "-search.disableCache",
        "-memory.allowedBytes=256MB",
        *flags,
    ]
    yield from _serve(Server(argv, directory, port, prefix))


def _prepare(directory):
    Path(directory).mkdir(parents=True, exist_ok=True)
    return Path(directory)


def _write_config(directory, targets, jobs, interval, rules=()):
    config = {
        "global": {"scrape_interval": interval},
        "scrape_configs": ([scrape_job("jobwarden", targets)] if targets else []) + list(jobs),
    }
    if rules:
        config["global"]["evaluation_interval"] = interval
        config["rule_files"] = [str(path) for path in rules]
    path = directory / "prometheus.yml"
    path.write_text(yaml.safe_dump(config))
    return path


def _serve(server):
    try:
        server.start()
        yield server
    finally:
        server.stop()
