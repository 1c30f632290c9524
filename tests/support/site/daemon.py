import subprocess
import sys

import requests
import yaml
from prometheus_client.parser import text_string_to_metric_families

from jobwarden.model.api import API_HEADER, API_VERSION
from tests.support.waiting import until

JOBWARDEN = (sys.executable, "-m", "jobwarden")
PATIENCE = 180  # seconds for any one thing to happen


class Daemon:
    """`jobwarden agent` or `jobwarden evaluator`, with its file and its log. `popen` starts it on its host."""

    def __init__(self, command, stem, popen, config):
        self._command, self._popen, self.config = command, popen, config
        self.file, self._log = stem.with_suffix(".yaml"), stem.with_suffix(".log")
        self.program, self.process = JOBWARDEN, None

    def configure(self, **settings):
        self.config |= settings
        self.file.write_text(yaml.safe_dump(self.config))

    def start(self):
        self.configure()
        with self._log.open("ab") as log:
            argv = *self.program, self._command, "--config", self.file
            self.process = self._popen(*argv, stdin=subprocess.DEVNULL, stdout=log, stderr=log)

    def stop(self):
        self.process.terminate()
        assert self.process.wait(PATIENCE) == 0

    def kill(self):
        if self.process:
            self.process.kill()
            self.process.wait(PATIENCE)

    def until(self, condition, what):
        """Gives up at once if the daemon has died."""

        def alive_and_true():
            result = condition()
            assert result or self.process.poll() is None, f"the {self._command} exited before {what}"
            return result

        return until(alive_and_true, what, PATIENCE)

    def get(self, path, **params):
        """None while it does not answer, or refuses."""
        with requests.Session() as session:
            session.trust_env = False
            session.headers[API_HEADER] = API_VERSION
            try:
                return session.get(f"http://{self.config['listen']}{path}", params=params, timeout=30) or None
            except requests.RequestException:
                return None

    def metric(self, name, **labels):
        sample = self.sample(name, **labels)
        return sample and sample.value

    def sample(self, name, **labels):
        reply = self.get("/metrics")
        for family in text_string_to_metric_families(reply.text if reply else ""):
            for sample in family.samples:
                if sample.name == f"jobwarden_{name}" and labels.items() <= sample.labels.items():
                    return sample
        return None

    @property
    def log(self):
        return self._log.read_text(errors="replace") if self._log.exists() else ""
