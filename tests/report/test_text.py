import io

import pytest
from rich.cells import cell_len
from rich.console import Console

from jobwarden.model.job import State
from jobwarden.model.units import GIB
from jobwarden.report.array import render_array
from jobwarden.report.glyphs import sparkline
from jobwarden.report.text import plain_report, render_report
from tests.support.runs import Gpu, Node, forum_case, idle_gpu, report_of


def printed(text, **options):
    console = Console(file=io.StringIO(), width=80, **options)
    console.print(text)
    return console.file.getvalue()


def line_with(text, words):
    return next(line for line in text.splitlines() if words in line)


def test_a_typical_report_fits_one_screen():
    text = plain_report(report_of(Node(8, 2, gpus=[Gpu(), idle_gpu()])))
    assert len(text.splitlines()) <= 24
    assert max(map(cell_len, text.splitlines())) <= 80
    assert line_with(text, "CPU  ").split()[1:3] == ["█" * 5 + "░" * 15, "25%"]
    assert "0%  " + "_" * 24 in line_with(text, "  GPU 1")
    assert "`#SBATCH --gres=gpu:1`" in text


def test_the_lsf_job_that_ran_on_its_first_host_only():
    text = plain_report(forum_case())
    assert "8 GPUs" in text
    assert "0.26%" in line_with(text, "CPU  ")
    assert "started nothing" in line_with(text, "gpu02 48 CPUs")
    assert "blaunch" in text


def test_colour_only_on_a_terminal_that_wants_it():
    text = render_report(report_of(Node()))
    assert "\x1b[32m" in printed(text, force_terminal=True, color_system="standard", _environ={})
    assert "\x1b[32m" not in printed(text, force_terminal=True, color_system="standard", _environ={"NO_COLOR": "1"})
    assert printed(text, _environ={}) == text.plain + "\n"


@pytest.mark.parametrize("name", ["[red]x[/blink] :smile:", "a\x1b[2J\nb\u202e", "実験" * 100])
def test_names_stay_text(name):
    report = report_of(Node(gpus=[Gpu(model=name)]), name=name, user=name, account=name)
    for text in (printed(render_report(report), _environ={}), printed(render_array([report]), _environ={})):
        assert all(line.isprintable() and cell_len(line) <= 80 for line in text.splitlines())
        assert name[0] in text.splitlines()[0]
        assert (name in text) == name.startswith("[red]")


def test_a_large_job_folds_to_its_outliers():
    nodes = [Node(gpus=[Gpu(), Gpu(), Gpu(), Gpu(0.33 if n == 40 else 0.9)], read=n != 50) for n in range(1, 65)]
    text = plain_report(report_of(*nodes, elapsed=600))
    assert len(text.splitlines()) <= 30
    assert "33%" in line_with(text.partition("gpu40")[2], "  GPU 3")
    assert "unknown" in line_with(text, "gpu50")
    assert "GPUs at 90%" in " ".join(text.split())


def test_unknown_shows_with_its_reason_and_never_as_zero():
    text = plain_report(report_of(Node(gpus=[Gpu()]), elapsed=20, state=State.COMPLETED))
    assert "unknown: the job was too short to be sampled" in line_with(text, "CPU  ")
    assert "%" not in text
    assert "No findings" not in text


def test_shared_gpus_energy_and_profile():
    text = plain_report(report_of(Node(gpus=[Gpu(shared=True, vram=GIB, profiled=1, tensor=0.4, capped=0.2)])))
    assert "shared" in line_with(text, "  GPU 0")
    assert "tensor 40%" in text
    assert "0.300 kWh; slowed by the power limit 20% of the time" in text


def test_a_sparkline_tells_gaps_from_idle_from_a_little():
    assert sparkline([None, 0, 0.02, 0.5, 1], 1, 5) == "·_▁▅█"
    assert sparkline([0, 1, None, 1], 1, 2) == "▅█"


def test_an_array_rolls_up():
    def task(number):
        node = Node(8, 2, gpus=[Gpu(0 if number == 17 else 0.9)])
        return report_of(node, elapsed=600, jobid=f"9_{number}", array="9", state=State.COMPLETED)

    text = render_array([task(number) for number in range(40)]).plain
    assert "Array 9" in text
    assert "40 COMPLETED" in text
    assert "tasks from 0% to 90%" in text
    assert "gpu-unused" in line_with(text, "9_17")
    assert "In 1 of 40" in text
    assert len(text.splitlines()) <= 30
