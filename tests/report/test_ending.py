"""How a job ended, in its report."""

import pytest

from jobwarden.model.job import State
from jobwarden.model.units import GIB
from jobwarden.report.text import plain_report
from tests.support.runs import Node, report_of
from tests.web.served import serving


@pytest.mark.parametrize(
    ("fields", "lines"),
    [
        ({"state": State.FAILED, "exit_code": 3}, ["Ended with exit code 3"]),
        ({"state": State.FAILED, "exit_signal": 11}, ["Ended with signal 11 (SIGSEGV)"]),
        ({"state": State.FAILED, "exit_signal": 40}, ["Ended with signal 40"]),
        ({"state": State.FAILED}, []),
        ({"state": State.COMPLETED, "exit_code": 0}, []),
        ({"state": State.CANCELLED, "exit_signal": 15}, []),
    ],
)
def test_only_a_failed_job_is_told_its_exit_status(fields, lines):
    report = report_of(Node(), **fields)
    assert (report.exit_code, report.exit_signal) == (fields.get("exit_code"), fields.get("exit_signal"))
    assert [line for line in plain_report(report).splitlines() if "Ended" in line] == lines


def test_the_page_of_a_failed_job_has_its_exit_code(tmp_path):
    with serving(tmp_path) as served:
        served.add("7", Node(), state=State.FAILED, exit_code=3, ago=0)
        assert "<dd>exit code 3</dd>" in served.get("/job/7").text


@pytest.mark.parametrize(
    ("state", "gib", "noted"),
    [(State.OUT_OF_MEMORY, 1, True), (State.OUT_OF_MEMORY, 31, False), (State.FAILED, 1, False)],
)
def test_a_low_peak_is_explained_where_memory_ran_out(state, gib, noted):
    report = report_of(Node(memory=gib * GIB), state=state)
    assert any("spike" in note for note in report.notes) == noted
