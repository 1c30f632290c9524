"""Two users, the real evaluator, and the MUNGE of a real Slurm cluster."""

import json
import subprocess
import sys

import pytest

from jobwarden.model.units import HOUR
from tests.support.slurm import SlurmLab
from tests.support.waiting import until
from tests.web.served import breach, serving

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


def test_extend_changes_no_job_but_the_one_that_the_evaluator_means(tmp_path):
    with SlurmLab() as lab, lab.network(), serving(tmp_path) as other:

        def extend(*arguments, **env):
            done = lab.run(*JOBWARDEN, "extend", job, *arguments, user="ana", env=env, check=False)
            return done.returncode, done.stdout + done.stderr

        def refusal(*arguments, **env):
            status, said = extend("30m", *arguments, **env)
            assert (status, comment()) == (1, "mine"), said
            return said

        def comment():
            return lab.run("squeue", "-h", "-j", job, "-o%k").stdout.strip()

        def judged():
            return "idle-gpu" in lab.run(*JOBWARDEN, "explain", job, check=False).stdout

        lab.wait_for(job := lab.sbatch("ana", "--gpus=1", "--comment=mine", "--wrap=sleep 900"))
        other.set_status(cluster="b")
        assert "is on record" in refusal("--server", other.url)
        assert "cannot reach" in refusal("--server", "127.0.0.1:1")
        other.add(job, verdicts=[breach(extension_left=HOUR)])
        assert "ana's on b" in refusal("--server", other.url)
        assert "SLURM_CLUSTERS names b" in refusal("--server", other.url, SLURM_CLUSTERS="b")
        assert "SLURM_CLUSTERS names b" in refusal(SLURM_CLUSTERS="b")

        assert "not confirmed: cannot reach" in extend("00:30:00")[1]  # this host's own evaluator is down
        renamed = CONFIG.format(state_dir=lab.dir / "evaluator") + "scheduler: {cluster: renamed}"
        (lab.dir / "evaluator.yaml").write_text(renamed)
        lab.popen(*JOBWARDEN, "evaluator", "--config", lab.dir / "evaluator.yaml", stderr=subprocess.DEVNULL)
        until(judged, "the evaluator to judge the job", timeout=120)
        assert "1h30m of its cap is left" in extend("60", "--server", "head:9822", SLURM_CLUSTERS="b,lab")[1]
        assert comment() == "mine jobwarden:idle-ok=30m jobwarden:idle-ok=1h"
