"""An agent's /metrics, read with Prometheus's own parser."""

from urllib.request import ProxyHandler, build_opener

from prometheus_client.parser import text_string_to_metric_families

from jobwarden.model.metrics import METRICS, Signal


class Page:
    def __init__(self, text):
        self.text = text.decode() if isinstance(text, bytes) else text
        self.samples = [sample for family in text_string_to_metric_families(self.text) for sample in family.samples]

    def all(self, signal, **labels):
        name = METRICS[signal].name if isinstance(signal, Signal) else signal
        wanted = {key: str(value) for key, value in labels.items()}.items()
        return [sample for sample in self.samples if sample.name == name and wanted <= sample.labels.items()]

    def value(self, signal, **labels):
        """None if the series is left out."""
        found = self.all(signal, **labels)
        assert len(found) <= 1, found
        return found[0].value if found else None

    def run(self, jobid):
        """The labels of the job's clock, or none."""
        return next((sample.labels for sample in self.all(Signal.CLOCK, jobid=jobid)), {})

    def gpus(self, jobid):
        """UUIDs by the scheduler's number."""
        return {sample.labels["index"]: sample.labels["gpu"] for sample in self.all(Signal.GPU_INFO, jobid=jobid)}

    @property
    def jobs(self):
        return {sample.labels["jobid"] for sample in self.all(Signal.CLOCK)}


def fetch(port, host="127.0.0.1"):
    """None while nothing listens."""
    try:
        with build_opener(ProxyHandler({})).open(f"http://{host}:{port}/metrics", timeout=60) as reply:
            return Page(reply.read())
    except OSError:
        return None
