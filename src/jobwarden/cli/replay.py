"""`jobwarden replay`."""

import sys
import time
from collections.abc import Callable
from contextlib import ExitStack
from itertools import product
from pathlib import Path

import click
import msgspec
from msgspec.structs import replace
from rich.console import Console

from jobwarden.cli.options import evaluator_config_option, json_option
from jobwarden.config.evaluator import EvaluatorConfig
from jobwarden.config.loader import load
from jobwarden.evaluator.replay.output import jobs_table, json_lines, rules_table
from jobwarden.evaluator.replay.player import Replay
from jobwarden.evaluator.replay.source import find_past
from jobwarden.ledger.database import FILE_NAME
from jobwarden.ledger.reader import read_ledger
from jobwarden.model.errors import UsageError
from jobwarden.model.rule import Rule
from jobwarden.model.rule_metrics import GPU_POWER
from jobwarden.model.settings import Duration, Threshold, Watts
from jobwarden.model.text import counted, printable
from jobwarden.model.units import format_duration, format_time, parse_since

MOST_VARIANTS = 100


def _each(parse: Callable[[str], float]) -> Callable[[str], list[float]]:
    def parse_list(text: str) -> list[float]:
        values = [parse(part) for part in text.split(",")]
        if not all(values):
            raise ValueError("each must be above zero")
        return values

    return parse_list


@click.command("replay")
@evaluator_config_option
@click.option("--since", type=lambda text: parse_since(text, time.time()), metavar="T", help="Such as 7d or a date.")
@click.option("--source", type=click.Choice(["ledger", "prometheus"]), help="Default: whichever reaches back to T.")
@click.option("--step", type=Duration.parse, metavar="DURATION", help="Prometheus's resolution. Default: `interval`.")
@click.option("--below", type=_each(Threshold.parse), metavar="LIST", help="Sweep thresholds, such as 5%,10% or 100W.")
@click.option("--over", type=_each(Duration.parse), metavar="LIST", help="Sweep windows, such as 30m,1h.")
@json_option
def command(
    config_path: Path,
    since: float | None,
    source: str | None,
    step: float | None,
    below: list[Threshold] | None,
    over: list[Duration] | None,
    as_json: bool,
) -> None:
    """Show what a policy would have done to past jobs. It acts on nothing."""
    config = load(config_path, EvaluatorConfig)
    policies = _policies(config, below, over)
    with ExitStack() as stack:
        has_ledger = (config.state_path / FILE_NAME).exists()
        ledger = stack.enter_context(read_ledger(config.state_path)) if has_ledger else None
        past = find_past(
            config, [rule for rules in policies for rule in rules], ledger, since, source, step or config.interval
        )
        replays = [Replay(rules, past.step, config) for rules in policies]
        resolution = f"{counted(past.count, 'cycle')} at a resolution of {format_duration(past.step)}"
        click.echo(f"From {past.source} since {format_time(past.start)}: {resolution}.", err=as_json)
        with click.progressbar(past.cycles, past.count, label="Replaying", file=sys.stderr) as cycles:
            for cycle in cycles:
                for replay in replays:
                    replay.play(cycle)
    if past.traced:
        for run_id, replay in product(past.traced.tracer.distrusted(), replays):
            replay.fates.pop(run_id, None)
        for note in past.traced.caveats():
            click.echo(printable(note, 2000), err=True)
    if unjudged := [rule.name for rule in config.rules if _judged_none(rule, replays)]:
        why = "The ledger holds only what the rules in force needed; `--source prometheus` may have more."
        hint = (
            why if past.source == "the ledger" else "Of another exporter, only GPU use is read." if past.traced else ""
        )
        click.echo(f"No job could be judged under: {', '.join(unjudged)}. {hint}".strip(), err=True)
    if as_json:
        for line in json_lines(replays, sweep=bool(below or over)):
            click.echo(msgspec.json.encode(line))
        return
    console = Console(highlight=False)
    if len(replays) == 1 and replays[0].fates:
        console.print(jobs_table(replays[0]))
    console.print(rules_table(replays))
    console.print("Regret: jobs that would have been cancelled, and later went on to work.")


def _policies(config: EvaluatorConfig, below: list[Threshold] | None, over: list[Duration] | None) -> list[list[Rule]]:
    """The file's rules together or, in a sweep, each variant of each rule alone. All run as if enforced."""
    rules = [replace(rule, mode=None) for rule in config.rules]
    if not rules:
        raise UsageError("the file has no rules to replay")
    if not (below or over):
        return [rules]
    variants = [
        [replace(rule, below=threshold, over=window)]
        for rule in rules
        for threshold, window in product(below or [rule.below], over or [rule.over])
        if rule.metric == GPU_POWER.name or not isinstance(threshold, Watts)
    ]
    if not variants:
        raise UsageError("--below in watts needs a rule with `metric: gpu_power`")
    if len(variants) > MOST_VARIANTS:
        raise UsageError(f"a sweep may have at most {MOST_VARIANTS} variants, and this has {len(variants)}")
    return variants


def _judged_none(rule: Rule, replays: list[Replay]) -> bool:
    own = [replay for replay in replays if rule.name in replay.policy.rules]
    return bool(own) and all(rule.name in replay.unjudged for replay in own)
