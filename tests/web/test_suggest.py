"""Which runs `suggest` takes, and what the commands say to an evaluator of the first release."""

import json

from jobwarden.model.units import DAY, GIB, HOUR
from jobwarden.web import api
from tests.support.runs import Node


def suggested(served, job):
    found = json.loads(served.cli("suggest", job, "--json").stdout)
    return found["runs"], next(line for line in found["directives"] if "--mem" in line)


def add(served, jobid, gibibytes, **fields):
    served.add(jobid, Node(memory=gibibytes * GIB, peak=gibibytes * GIB), **{"ago": DAY} | fields)


def test_it_takes_the_owners_earlier_runs_of_that_name(served):
    add(served, "1", 8, ago=30 * DAY)
    add(served, "2", 20, user="bo", ago=2 * DAY)
    add(served, "3", 20, name="train-large", ago=2 * DAY)
    add(served, "4", 4)
    add(served, "5", 20, ago=HOUR)
    assert suggested(served, "4") == (2, "#SBATCH --mem=10G")
    assert "#SBATCH --mem=10G" in served.cli("suggest", "4").stdout.splitlines()
    assert "no job 6 is on record" in served.cli("suggest", "6", status=1).stderr


def test_an_array_is_taken_whole_and_a_heterogeneous_job_by_the_part(served):
    for task, size in enumerate((4, 16, 8)):
        add(served, f"10_{task}", size, raw_id=f"1{2 - task}", array="10", name="sweep")
    assert suggested(served, "10") == (3, "#SBATCH --mem=20G")
    add(served, "20+0", 16, raw_id="20")
    add(served, "20+1", 4, raw_id="21")
    assert suggested(served, "20+1") == (1, "#SBATCH --mem=5G")
    assert "name one part" in served.cli("suggest", "20", status=2).stderr


def test_an_evaluator_that_lacks_the_route_or_the_filter_is_named_as_the_cause(served, monkeypatch):
    assert "earlier release, which has no `suggest`" in _refusal(
        served, "suggest", "1", "--server", f"{served.url}/api/x"
    )
    monkeypatch.setattr(api, "JobsQuery", api.JobQuery)
    assert "earlier release, which cannot select by" in _refusal(served, "jobs", "--name", "train")


def _refusal(served, *arguments):
    return served.cli(*arguments, status=1).stderr
