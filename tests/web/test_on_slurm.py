"""Two users, the real evaluator, and the MUNGE of a real Slurm cluster."""

import json
import subprocess
import sys

import pytest

from jobwarden.model.units import HOUR
from tests.support.slurm import SlurmLab
from tests.support.waiting import until

pytestmark = pytest.mark.cluster

JOBWARDEN = (sys.executable, "-m", "jobwarden")
CONFIG = """
mode: warn
interval: 1s
visibility: owner
state_dir: {state_dir}
email: {{sender: hpc@example.org, domain: example.org}}
telemetry: {{agents: {{timeout: 1s}}}}
rules: [{{name: idle-gpu, metric: gpu_utilization, below: 10%, over: 1h, max_extension: 3h}}]
"""


def test_each_user_reads_and_extends_only_their_own_jobs():
    with SlurmLab() as lab:

        def ask(user, *arguments):
            return lab.run(*JOBWARDEN, *arguments, user=user, check=False)

        def jobs(user):
            return {json.loads(line)["jobid"] for line in ask(user, "jobs", "--all", "--json").stdout.splitlines()}

        def extension_left():
            return json.loads(ask("ana", "explain", anas, "--json").stdout)["verdicts"][0]["extension_left"]

        (lab.dir / "evaluator.yaml").write_text(CONFIG.format(state_dir=lab.dir / "evaluator"))
        lab.popen(*JOBWARDEN, "evaluator", "--config", lab.dir / "evaluator.yaml", stderr=subprocess.DEVNULL)
        anas, bens = (lab.sbatch(user, "--gpus=1", "--comment=mine", "--wrap=sleep 900") for user in ("ana", "ben"))
        until(lambda: jobs(None) == {anas, bens}, "root to see both jobs", timeout=120)

        assert (jobs("ana"), jobs("ben")) == ({anas}, {bens})
        assert f"Job {anas}" in ask("ana", "report", anas).stdout
        for arguments in (("report", anas), ("report", anas, "--js1"), ("explain", anas), ("jobs", "--user", "ana")):
            refused = ask("ben", *arguments)
            assert (refused.returncode, refused.stdout) == (1, "")
            assert "of ben's is on record" in refused.stderr or "only their own" in refused.stderr
        assert '"ana"' not in lab.get("http://127.0.0.1:9822/metrics")

        assert ask("ben", "extend", anas, "1h").returncode == 1
        assert "1h of its cap is left" in ask("ana", "extend", anas, "2h").stdout
        assert lab.run("squeue", "-h", "-j", anas, "-o%k").stdout == "mine jobwarden:idle-ok=2h\n"
        until(lambda: extension_left() == HOUR, "the evaluator to see the token")
