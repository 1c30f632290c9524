"""What `usage` counts inside a period."""

import random
from contextlib import closing
from datetime import UTC, datetime
from zoneinfo import ZoneInfo

import pytest
from msgspec.structs import asdict, replace

from jobwarden.config.evaluator import EvaluatorConfig
from jobwarden.config.loader import convert
from jobwarden.config.prices import Prices
from jobwarden.ledger.audit import group_actions
from jobwarden.ledger.period_usage import usage_in
from jobwarden.ledger.queries import list_jobs
from jobwarden.ledger.reader import read_ledger
from jobwarden.ledger.writer import Ledger
from jobwarden.model.action import Kind, Outcome
from jobwarden.model.audit import ActionSelection
from jobwarden.model.errors import UsageError
from jobwarden.model.job import State
from jobwarden.model.listing import Selection
from jobwarden.model.period import Period
from jobwarden.model.period_usage import add_up
from jobwarden.model.progress import Progress, Suspension
from jobwarden.model.scope import Scope
from jobwarden.model.units import DAY, HOUR
from jobwarden.report.totals import totals
from tests.support.runs import Gpu, Node, idle_gpu
from tests.web.served import Served, breach

JANUARY, FEBRUARY, MARCH = (datetime(2027, month, 1, tzinfo=UTC).timestamp() for month in (1, 2, 3))
BOTH = Period(JANUARY, MARCH)
H100 = "NVIDIA H100 80GB HBM3"
PRICES = Prices(cpu_hour=0.1, gpu_hour={"A100": 2, "H100": 5})
SUMS = ("gpu_hours", "used_gpu_hours", "wasted_gpu_hours", "freed_gpu_hours", "cpu_hours", "wasted_cpu_hours")
SUMS += ("energy_kwh", "cost", "wasted_cost", "cancelled", "unmeasured_gpu_hours", "unpriced_gpu_hours")


@pytest.fixture
def site(tmp_path):
    with closing(Ledger(tmp_path)) as ledger:
        yield Served(tmp_path, ledger)


def add(site, started, hours, *nodes, **fields):
    elapsed, jobid = round(hours * HOUR), str(site.ledger.last_run_id() + 1)
    return site.add(jobid, *nodes, elapsed=elapsed, ago=site.now - started - elapsed, **{"started": started} | fields)


def save(site, record, wall):
    with site.ledger.transaction():
        site.ledger.save_job(record.id, record.job, wall)
        site.ledger.save_usage(record, totals(record.job, record.usage), wall, 0)


def months(site, *names, **options):
    rows = usage_in(site.ledger, BOTH, "month", zone=UTC, **options)
    return [pytest.approx([getattr(row, name) for name in names], abs=0.01) for row in rows]


def test_waste_counts_in_the_month_in_which_the_job_was_idle(site):
    def until_midnight(before, after):
        return lambda age: before if age <= 6 * HOUR else after

    add(site, FEBRUARY - 6 * HOUR, 10, Node(busy=until_midnight(8, 1), gpus=[Gpu(until_midnight(1, 0))]))
    names = "gpu_hours", "used_gpu_hours", "wasted_gpu_hours", "cpu_hours", "wasted_cpu_hours", "energy_kwh"
    january, february = usage_in(site.ledger, BOTH, "month", zone=UTC)
    # The step of 16 minutes that holds midnight is divided evenly.
    assert [getattr(january, name) for name in names] == pytest.approx([6, 5.93, 0.07, 48, 0.47, 1.8], abs=0.01)
    assert [getattr(february, name) for name in names] == pytest.approx([4, 0.07, 3.93, 32, 27.53, 1.2], abs=0.01)


def test_time_spent_suspended_counts_in_no_period(site):
    record = add(site, FEBRUARY - 10 * HOUR, 4, ended=FEBRUARY + HOUR)
    record.progress = Progress(suspensions=(Suspension(FEBRUARY - 7 * HOUR, FEBRUARY, 3 * HOUR),))
    save(site, record, MARCH)
    assert months(site, "gpu_hours") == [[3], [1]]
    assert usage_in(site.ledger, Period(FEBRUARY - 6 * HOUR, FEBRUARY - HOUR))[0].gpu_hours == 0


def test_a_live_run_counts_as_far_as_it_is_recorded(site):
    record = site.add("1", elapsed=3 * HOUR, started=FEBRUARY - HOUR)
    save(site, record, FEBRUARY + 2 * HOUR)
    assert months(site, "jobs", "gpu_hours") == [[1, 1], [1, 2]]


def test_a_run_that_spans_the_whole_period_counts(site):
    add(site, JANUARY - 10 * DAY, 100 * 24, Node(gpus=[Gpu()], read=False), interval=DAY)
    assert months(site, "gpu_hours") == [[31 * 24], [28 * 24]]


@pytest.mark.parametrize("zone", ["UTC", "America/New_York", "America/Santiago"])
def test_days_and_months_and_groups_add_up_to_the_year(site, zone):
    chance, zone = random.Random(14), ZoneInfo(zone)
    year = Period(*(datetime(number, 1, 1, tzinfo=zone).timestamp() for number in (2027, 2028)))
    edges = [part.since for part in year.split("month", zone).values()] + [year.until]
    for _ in range(80):
        hours, stop = chance.choice([0, 1, 7, 24, 25, 900]), chance.random()
        started = chance.choice(edges) - chance.choice([0, 1, chance.random(), 3]) * hours * HOUR
        use = lambda age, stop=stop * hours * HOUR: 0.9 * (age < stop)  # noqa: E731
        gpus = [Gpu(use, model=chance.choice([H100, "other"])) for _ in range(chance.randrange(3))]
        node = Node(gpus=gpus, read=chance.random() < 0.8)
        fields = {"user": chance.choice("abc"), "time_limit": 1000 * HOUR, "interval": max(hours * 180, 60)}
        record = add(site, started, hours, node, **fields)
        if chance.random() < 0.3:
            site.act(record, Kind.CANCEL, site.now - record.job.ended)

    (whole,) = usage_in(site.ledger, year, prices=PRICES)
    assert all(getattr(whole, name) > 0 for name in SUMS)
    for by, count in (("month", 12), ("day", 365), ("user", 3), ("run", None)):
        rows = usage_in(site.ledger, year, by, prices=PRICES, zone=zone)
        assert count in (None, len(rows))
        assert [getattr(add_up(rows), name) for name in SUMS] == pytest.approx([getattr(whole, name) for name in SUMS])
        assert all(value >= -1e-9 for row in rows for value in asdict(row).values() if isinstance(value, float))
    (ever,) = usage_in(site.ledger, Period(0, 2 * year.until))
    assert ever.gpu_hours == pytest.approx(sum(totals(run.job, run.usage).gpu_hours for run in site.ledger.all_runs()))


def test_freed_hours_count_once_when_the_run_is_ended(site):
    def ended(*kinds, outcome=Outcome.DONE, gpus=2, **fields):
        node = Node(gpus=[idle_gpu() for _ in range(gpus)])
        record = add(site, FEBRUARY - 2 * HOUR, 1, node, state=State.CANCELLED, **{"time_limit": 11 * HOUR} | fields)
        for number, kind in enumerate(kinds):
            site.act(record, kind, site.now - record.job.ended - number * DAY, outcome)

    ended(Kind.CANCEL, Kind.CANCEL)
    ended(Kind.REQUEUE_HOLD, gpus=1)
    ended(Kind.CANCEL, time_limit=None)
    ended(Kind.CANCEL, time_limit=None, gpus=0)
    ended(Kind.WARN)
    for outcome in set(Outcome) - {Outcome.DONE}:
        ended(Kind.CANCEL, outcome=outcome)
    assert months(site, "freed_gpu_hours", "cancelled", "cancelled_without_limit") == [[30, 4, 1], [0, 0, 0]]


@pytest.mark.parametrize(
    ("state", "late", "later_kinds", "counted"),
    [
        (State.COMPLETED, -100, [], 1),
        (State.FAILED, 30, [], 1),
        (State.CANCELLED, 0, [Kind.CANCEL], 1),
        (State.REQUEUED, 0, [Kind.REQUEUE_HOLD], 1),
        (State.REQUEUED, -100, [], 0),  # it requeued itself
        (State.TIMEOUT, -100, [], 0),
        (State.COMPLETED, 1000, [], 0),  # it went back to work
    ],
)
def test_a_job_that_exits_on_its_signal_counts_once_as_ended(site, state, late, later_kinds, counted):
    """It ends `late` seconds after its time to save."""
    record = add(site, JANUARY, 1, state=state, time_limit=11 * HOUR)
    deadline = record.job.ended - late
    site.act(record, Kind.SIGNAL, site.now - deadline + 120, verdict=breach(deadline=deadline))
    for kind in later_kinds:
        site.act(record, kind, site.now - deadline)

    assert months(site, "freed_gpu_hours", "cancelled") == [[10 * counted, counted], [0, 0]]
    (owner,) = group_actions(site.ledger, ActionSelection(period=BOTH), "user", 10).rows
    (job,) = list_jobs(site.ledger, Selection(since=JANUARY), 10).rows
    assert owner.cancellations == job.cancelled == counted


def test_each_gpu_is_charged_at_its_models_price(site):
    add(site, JANUARY, 10, Node(4, 4, gpus=[Gpu(1)]), Node(4, 0, gpus=[Gpu(0, model=H100)]))
    add(site, FEBRUARY, 10, Node(4, 4, gpus=[Gpu(0, model="Tesla T4"), Gpu(0)]))
    costs = months(site, "cost", "wasted_cost", "unpriced_gpu_hours", prices=PRICES)
    assert costs == [[20 + 50 + 8, 50 + 4, 0], [20 + 4, 20, 10]]


def test_jobs_that_share_a_gpu_share_its_hours_energy_and_cost(site):
    for _ in range(2):
        record = add(site, JANUARY, 10, Node(gpus=[Gpu(shared=True)]), time_limit=20 * HOUR)
        (gpu,) = record.usage.nodes["gpu01"].gpus.values()
        gpu.sharers, record.job = 2, replace(record.job, nodes=(replace(record.job.nodes[0], shared=True),))
        save(site, record, MARCH)
        site.act(record, Kind.CANCEL, site.now - record.job.ended)
    names = "gpu_hours", "energy_kwh", "cost", "freed_gpu_hours"
    assert months(site, *names, prices=Prices(gpu_hour={"A100": 2})) == [[10, 3, 20, 10], [0, 0, 0, 0]]


def test_what_was_not_measured_is_unknown_and_not_zero(site):
    add(site, JANUARY, 10, Node(gpus=[Gpu()], read=False))
    add(site, JANUARY, 10, Node())
    (row,) = usage_in(site.ledger, BOTH, prices=Prices(gpu_hour={"A100": 2}))
    assert (row.gpu_hours, row.unmeasured_gpu_hours, row.unpriced_gpu_hours) == (10, 10, 10)
    assert {row.wasted_gpu_hours, row.used_gpu_hours, row.energy_kwh, row.cost, row.wasted_cost} == {None}
    assert usage_in(site.ledger, BOTH, prices=Prices(gpu_hour={"*": 2}))[0].cost == 20
    assert usage_in(site.ledger, BOTH)[0].cost is None


def test_a_job_without_gpus_does_not_make_unknown_gpu_hours_zero(site):
    add(site, JANUARY, 10, Node(read=False), unlisted_gpus=True)
    add(site, JANUARY, 10, Node())
    assert usage_in(site.ledger, BOTH)[0].gpu_hours is None


def test_a_run_that_ends_during_the_question_counts_once(site, tmp_path):
    record = site.add("1", elapsed=HOUR, started=JANUARY)
    save(site, record, JANUARY + HOUR)

    def end_it(statement):
        if "UNION ALL" in statement and record.job.live:
            record.job = replace(record.job, state=State.COMPLETED, ended=JANUARY + HOUR)
            save(site, record, JANUARY + HOUR)

    with read_ledger(tmp_path) as ledger:
        ledger.db.set_trace_callback(end_it)
        assert (usage_in(ledger, BOTH)[0].gpu_hours, record.job.live) == (1, False)


@pytest.mark.parametrize(
    ("model", "price"),
    [
        ("NVIDIA A100-PCIE-40GB", 1),
        ("NVIDIA A100-SXM4-80GB", 2),
        ("NVIDIA A10", 3),
        ("NVIDIA L40S", None),
        ("NVIDIA A100-SXM4-80GB MIG 1g.10gb", 5),
        ("NVIDIA A100-SXM4-80GB MIG 3g.40gb", None),
        ("AMD Instinct MI300X", 6),
        ("AMD Instinct MI300X CPX partition", None),
        ("", None),
    ],
)
def test_a_price_names_a_model_by_whole_words(model, price):
    prices = Prices(gpu_hour={"a100": 1, "A100 80GB": 2, "A10": 3, "L4": 4, "MIG 1g.10gb": 5, "MI300X": 6})
    assert prices.of_gpu(model) == price


@pytest.mark.parametrize(
    "prices",
    [{}, {"cpu_hour": "-1"}, {"cpu_hour": "nan"}, {"cpu_hour": "$1"}, {"gpu_hour": {"": "1"}}, {"gpu": {"H100": "1"}}],
)
def test_prices_that_make_no_sense_are_refused(prices):
    with pytest.raises(UsageError, match="prices"):
        convert({"prices": prices}, EvaluatorConfig, "test")


def test_the_work_does_not_grow_with_the_runs_outside_the_period(site):
    def steps(**names):
        count = []
        site.ledger.db.set_progress_handler(lambda: count.append(1), 10)
        rows = usage_in(site.ledger, BOTH, "account", **names)
        site.ledger.db.set_progress_handler(None, 0)
        return len(count), rows

    add(site, JANUARY, 1)
    add(site, MARCH - HOUR, 2)
    questions = [{}, {"user": "ana"}, {"account": "physics"}, {"scope": Scope("ben", frozenset({"physics"}))}]
    before = [steps(**names) for names in questions]
    for day in range(2, 100):
        for started in (JANUARY - day * DAY, MARCH + day * DAY):
            record = add(site, started, 1, Node(read=False), interval=HOUR)
            site.act(record, Kind.CANCEL, site.now - started)
    for names, (count, rows) in zip(questions, before, strict=True):
        assert steps(**names) == (pytest.approx(count, rel=0.3), rows), names
