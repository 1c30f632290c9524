import base64
import gzip
import json

from jobwarden.model.units import GIB
from jobwarden.report.js1 import js1
from tests.support.runs import Gpu, Node, run_of


def decoded(summary):
    assert summary.startswith("JS1:H4s")
    return json.loads(gzip.decompress(base64.b64decode(summary[4:], validate=True)))


def test_the_stored_summary():
    assert decoded(js1(*run_of(Node(8, 2, gpus=[Gpu(0.25), Gpu(None, vram=None)]), Node(read=False)))) == {
        "total_time": 3600,
        "gpus": 2,
        "nodes": {
            "gpu01": {
                "cpus": 8,
                "total_time": 7200.0,
                "total_memory": 32 * GIB,
                "used_memory": 20 * GIB,
                "gpu_total_memory": {"0": 80 * GIB, "1": 80 * GIB},
                "gpu_used_memory": {"0": 60 * GIB},
                "gpu_utilization": {"0": 25.0},
            }
        },
    }


def test_a_cpu_job_has_no_gpu_keys():
    summary = decoded(js1(*run_of(Node())))
    assert summary["gpus"] == 0
    assert summary["nodes"]["gpu01"].keys() == {"cpus", "total_time", "total_memory", "used_memory"}


def test_short_and_unread_jobs():
    assert js1(*run_of(Node(), elapsed=59, interval=10)) == "JS1:Short"
    assert js1(*run_of(Node(read=False))) == "JS1:None"
