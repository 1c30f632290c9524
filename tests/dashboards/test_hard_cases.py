"""The panels on a shared GPU, an unobserved one, two replicas and a second cluster, by Prometheus's own engine."""

import subprocess

import yaml

from tests.dashboards.grafana import queries
from tests.support.needs import need_program

OWNERS = {"1": "ana", "2": "ben", "3": "cy"}
# jobid, GPU, shared, and the seconds busy and observed in each minute
GPUS = [("1", "a", "true", 30, 60), ("2", "a", "true", 30, 60), ("1", "b", "false", 0, 60), ("3", "c", "false", 0, 0)]
EXPECTED = {
    "cluster/Jobs": {"{}": 3},
    "cluster/GPUs allocated": {"{}": 3},
    "cluster/GPUs idle": {"{}": 1},
    "cluster/GPUs unobserved": {"{}": 1},
    "cluster/GPU use": {"{}": 0.25},
    "cluster/GPUs/Busy": {"{}": 0.5},
    "cluster/GPU use by partition": {'{partition="p"}': 0.25},
    "cluster/Idle GPUs by user": {'{user="ana"}': 1.25, '{user="ben"}': 0.25},
    "cluster/Idle GPU-hours by user": {'{user="ana"}': 0.5},
    "user/GPUs allocated": {"{}": 1},
    "user/GPUs unobserved": {"{}": 1},
    "user/GPUs idle": {},
    "user/GPU use": {},
    "job/Owner": {'{user="cy",partition="p"}': 1},
    "job/GPU use": {},
    "job/GPU use over time": {},
}


def input_series():
    for source in ('cluster="c",replica="1"', 'cluster="c",replica="2"', 'cluster="other"'):
        for jobid, user in OWNERS.items():
            yield f'jobwarden_job_info{{{source},node="n",jobid="{jobid}",user="{user}",partition="p"}}', "_x40 1x20"
            yield f'jobwarden_job_info{{{source},node="n",jobid="{jobid}"}}', "1x39 stale"  # the owner is not yet known
        for jobid, gpu, shared, busy, observed in GPUS:
            labels = f'{source},node="n",jobid="{jobid}",gpu="{gpu}"'
            yield f'jobwarden_job_gpu_info{{{labels},shared="{shared}"}}', "1x60"
            yield f"jobwarden_job_gpu_busy_seconds_total{{{labels}}}", f"0+{busy}x60"
            yield f"jobwarden_job_gpu_observed_seconds_total{{{labels}}}", f"0+{observed}x60"


def test_nothing_counts_twice_and_unknown_is_not_zero(tmp_path):
    panels = queries(cluster="c", user="cy", account=".*", jobid="3", __rate_interval="4m", __range="30m")
    checks = [
        {
            "expr": panels[name],
            "eval_time": "1h",
            "exp_samples": [{"labels": labels, "value": value} for labels, value in samples.items()],
        }
        for name, samples in EXPECTED.items()
    ]
    series = [{"series": name, "values": values} for name, values in input_series()]
    path = tmp_path / "panels.yml"
    path.write_text(yaml.safe_dump({"tests": [{"interval": "1m", "input_series": series, "promql_expr_test": checks}]}))
    done = subprocess.run([need_program("promtool"), "test", "rules", path], capture_output=True, timeout=300)
    assert done.returncode == 0, done.stderr.decode() + done.stdout.decode()
