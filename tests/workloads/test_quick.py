"""The workloads that need no framework. frameworks.py has the rest, and their twins."""

import sys
from concurrent.futures import ThreadPoolExecutor

from tests.workloads.harness import Program, run


def test_threads_that_take_turns_and_a_loader_that_waits():
    programs = (Program("pools threads"), Program("plain_loader", gpus=1))
    with ThreadPoolExecutor() as pool:
        threads, loader = pool.map(run, programs, [sys.executable] * 2)
    assert threads.own_findings == ["gil-bound"], threads.figures
    assert loader.own_findings == ["input-bottleneck"], loader.figures


def test_a_healthy_program_on_a_crowded_machine_is_not_blamed():
    result = run(Program("pools", neighbours=4), sys.executable)
    assert [name for name in result.findings if name != "cpu-steal"] == ["crowded-node"], result.figures
