"""`jobwarden usage`. tests/ledger/test_period_usage.py has the sums."""

import csv
import io
import json
from datetime import datetime
from zoneinfo import ZoneInfo

import pytest

from jobwarden.ledger.schema import UNCHARGED_MARK
from jobwarden.model.units import HOUR
from tests.support.runs import Gpu, Node
from tests.web.served import serving

EMAIL = {"sender": "hpc@example.org", "domain": "example.org", "time_zone": "America/New_York"}
PRICES = {"currency": "USD", "cpu_hour": "0.05", "gpu_hour": {"A100": "2"}}
FEBRUARY = datetime(2025, 2, 1, tzinfo=ZoneInfo(EMAIL["time_zone"])).timestamp()
YEAR = ("--since", "2025-01-01", "--until", "2026-01-01")


@pytest.fixture
def site(tmp_path):
    with serving(tmp_path, email=EMAIL, prices=PRICES) as served:
        ago = served.now - FEBRUARY
        served.add("1", Node(gpus=[Gpu(0.25)]), elapsed=4 * HOUR, ago=ago - HOUR)
        served.add("2", Node(gpus=[Gpu()], read=False), ago=ago - 2 * HOUR, user="=ben", account="", partition="x")
        yield served


def test_dates_and_months_are_those_of_the_sites_zone(site):
    def rows(*arguments):
        printed = site.cli("usage", *arguments, "--json", env={"TZ": "Asia/Tokyo"}).stdout
        return [json.loads(line) for line in printed.splitlines()]

    months, (year,) = rows(*YEAR, "--group-by", "month"), rows(*YEAR)
    assert [row["group"] for row in months] == [f"2025-{month:02}" for month in range(1, 13)]
    assert [row["gpu_hours"] for row in months] == pytest.approx([3, 2] + [0] * 10)
    for name in ("gpu_hours", "wasted_gpu_hours", "freed_gpu_hours", "energy_kwh", "cost", "wasted_cost"):
        assert sum(row[name] for row in months) == pytest.approx(year[name])
    assert (year["group"], year["cost"]) == ("all", pytest.approx(4 * 2 + 5 * 8 * 0.05))
    assert [row["gpu_hours"] for row in rows(*YEAR, "--partition", "x")] == [1]
    assert len(rows("--group-by", "month")) == 12


def test_the_table_has_a_total_and_says_what_it_leaves_out(site):
    shown = site.cli("usage", *YEAR, "--group-by", "account")
    heading, *table = shown.stdout.splitlines()
    assert "Wed 01 Jan 2025 00:00:00 EST" in heading and "USD" in table[1]
    assert max(map(len, table)) <= 80
    assert [line.split() for line in table[3:] if line.strip()] == [
        ["physics", "4.0", "3.0", "0", "32.0", "4.0", "1.2", "9.60", "6.20"],
        ["(none)", "1.0", "unknown", "0", "8.0", "unknown", "unknown", "0.40", "unknown"],
        ["Total", "5.0", "3.0", "0", "40.0", "4.0", "1.2", "10.00", "6.20"],
    ]
    for words in ("record begins on Fri 31 Jan 2025", "1.0 GPU-hours were not measured", "cost leaves out 1.0"):
        assert words in shown.stderr


def test_csv_cells_stay_text_and_unknown_is_empty(site):
    _, row = csv.DictReader(io.StringIO(site.cli("usage", *YEAR, "--group-by", "user", "--csv").stdout))
    assert (row["group"], row["gpu_hours"], row["wasted_gpu_hours"]) == ("'=ben", "1.0", "")


def test_it_says_while_an_upgrade_leaves_figures_out(site):
    assert "upgrade" not in site.cli("usage", *YEAR).stderr
    with site.ledger.transaction():
        site.ledger.set_mark(UNCHARGED_MARK, 1)
    assert "before its upgrade" in site.cli("usage", *YEAR).stderr


def test_without_prices_there_is_no_cost(site):
    site.server.reload(site.config())
    assert "Cost" not in site.cli("usage", *YEAR).stdout
    assert site.get("/api/v1/usage").json()["rows"][0]["cost"] is None


@pytest.mark.parametrize(
    ("query", "said"),
    [
        ("since=2025-02-30", "is not a time"),
        ("since=nan", "is not a time"),
        ("until=" + "9" * 400, "between the years"),
        ("since=0001-01-01", "time"),
        ("until=9999-12-31&group_by=month", "between the years"),
        ("since=2026-01-01&until=2025-01-01", "the period is empty"),
        ("since=1990-01-01&group_by=day", "over 1,200 days"),
        ("group_by=run", "group_by"),
    ],
)
def test_a_bad_question_is_refused_with_its_cause(site, query, said):
    reply = site.get(f"/api/v1/usage?{query}")
    assert (reply.status_code, said in reply.json()["error"]) == (400, True), reply.text
