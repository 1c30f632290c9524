"""The overview, the pages of users and accounts, and the full lists."""

import csv
import re

import pytest

from jobwarden.ledger.records import EvaluatorHealth
from jobwarden.model.action import Kind, Outcome
from jobwarden.model.coverage import Coverage, Excluded
from jobwarden.model.job import State
from jobwarden.model.units import DAY, HOUR, MINUTE
from jobwarden.model.verdict import Status
from jobwarden.web import list_pages
from tests.pages.browsing import clock, column, column_of_all_pages, follow
from tests.support.runs import Gpu, Node, idle_gpu
from tests.web.served import breach


def tiles(page, selector="#totals"):
    return {
        label: figure for label, figure, *_ in map(str.splitlines, page.locator(f"{selector} .tile").all_inner_texts())
    }


def download(page):
    with page.expect_download() as saved:
        page.click("text=as CSV")
    with open(saved.value.path(), newline="") as file:
        return list(csv.DictReader(file))


def add_short_jobs(site, count, **fields):
    """Job n uses n% of its GPU."""
    gpus = [Node(gpus=[Gpu(n / 100)]) for n in range(count)]
    return [site.add(str(n), node, elapsed=10 * MINUTE, **fields) for n, node in enumerate(gpus)]


def test_the_overview_counts_only_what_falls_inside_its_period(site, visit):
    long_job = {"elapsed": 20 * DAY, "interval": 6 * HOUR, "ago": 7 * DAY - 2 * HOUR}
    site.add("1", Node(gpus=[idle_gpu()]), user="ben", **long_job)
    site.add("2", Node(gpus=[idle_gpu()]), elapsed=5 * HOUR, ago=DAY, account="bio")
    with visit(site.front, "ops") as page:
        assert list(zip(*(column(page, "#by-user", n) for n in (1, 3)), strict=True)) == [
            ("ana", "5.0"),
            ("ben", "2.0"),
        ]
        assert (column(page, "#worst"), column(page, "#by-account")) == (["2", "1"], ["bio", "physics"])
        assert tiles(page)["GPU-hours wasted"] == "7.0"
        follow(page, "text=30 days")
        assert (column(page, "#worst"), tiles(page)["GPU-hours held"]) == (["1", "2"], "485")
        follow(page, "#by-user a")
        assert (page.inner_text("h1"), tiles(page)["GPU-hours held"]) == ("User ben on lab", "480")
        page.click("text=Other dates")
        page.fill("[name=since]", clock(site.now - 20 * DAY, "%Y-%m-%d"))
        page.fill("[name=until]", clock(site.now - 18 * DAY, "%Y-%m-%d"))
        follow(page, ".filters button")
        assert tiles(page)["GPU-hours held"] == "48.0"
        follow(page, "text=The figures for each day")
        assert column(page, "#usage", 2) == ["24.0", "24.0", "48.0"]


def test_the_overview_draws_hours_used_wasted_and_freed(site, visit):
    facts = {"state": State.CANCELLED, "time_limit": 10 * HOUR, "elapsed": 4 * HOUR, "ago": 0}
    site.act(site.add("1", Node(gpus=[Gpu(0.25)]), **facts), Kind.CANCEL, 1, verdict=breach())
    with visit(site.front, "ops") as page:
        used, wasted = (page.locator(f".plot .{kind}").last.bounding_box()["height"] for kind in ("used", "wasted"))
        assert wasted / used == pytest.approx(3, rel=0.1)
        assert page.locator("g:has(.freed) title").text_content().endswith("6.0 freed")
        assert tiles(page)["GPU-hours freed"] == "6.0"


def test_the_overview_shows_what_status_shows(site, visit):
    site.add("1", verdicts=[breach(status=Status.UNKNOWN, warned=False)])
    site.set_status(pause="paused by ops: repairs")
    excluded = [Excluded("no_readings", "Check its agent.", 2, 1, ["1"], ["gpu01"])]
    with site.ledger.transaction():
        site.ledger.set_mark("health", EvaluatorHealth(failing=["telemetry"], coverage=Coverage(8, 6, excluded)))
    with visit(site.front, "ops") as page:
        page.click("#status summary")
        for said in ("repairs", "enforce", "telemetry", "6 of 8 allocated GPUs (75%)", "Check its agent. Such as 1"):
            assert said in page.inner_text("main")
        assert page.locator(".now .tile").nth(1).inner_text().split("\n") == ["Idle GPUs", "0", "unknown for 1 job"]


def test_short_lists_lead_to_full_ones(site, visit):
    for n in range(55):
        verdicts = [breach(deadline=site.now + HOUR - n)]
        job = site.add(str(n), elapsed=MINUTE, user=f"user{n}", account=f"lab{n}", verdicts=verdicts)
        site.act(job, Kind.WARN, 60, verdict=breach())
    with visit(site.front, "ops") as page:
        assert column(page, "#warned") == ["54", "53", "52", "51", "50"]
        for link, table, rows in (
            ("All 55 warned jobs", "#warned", 55),
            ("All 55 jobs with idle GPUs", "#idle", 55),
            ("All 55 users", "#usage tr:not(.total)", 55),
            ("All 55 accounts", "#usage tr:not(.total)", 55),
            ("All jobs", "#jobs", 55),
            ("list running", "#jobs", 55),
            ("All 55 actions", "#actions", 55),
        ):
            page.goto(site.front)
            follow(page, f"text={link}")
            assert len(column_of_all_pages(page, table)) == rows, link


def test_a_users_home_is_their_own_page(site, visit):
    for jobid in "123":
        job = site.add(jobid, Node(gpus=[idle_gpu()]), ago=DAY)
    site.act(job, Kind.WARN, DAY, verdict=breach())
    site.add("4", verdicts=[breach(deadline=site.now + HOUR)])
    site.add("5", user="ben", verdicts=[breach()])
    with visit(site.front, "ana") as page:
        assert page.inner_text("h1") == "User ana on lab"
        assert re.search(r"(?s)Recurring findings.*In 3 jobs", page.inner_text("main"))
        assert (column(page, "#worst"), column(page, "#warned")) == (["1", "2", "3", "4"], ["4"])
        assert column(page, "#actions", 2) == ["warning"]
        assert tiles(page)["Cost in USD"] == f"{4 * (1.4 + 8 * 0.02):.2f}"
        site.server.reload(site.config(**site.settings | {"prices": None}))
        page.reload()
        assert "Cost" not in page.inner_text("main")
    with visit(site.front, "cai") as page:
        assert "No job ran in this period" in page.inner_text("main")


def test_an_accounts_page_is_whole_only_for_its_coordinator(site, visit):
    site.add("1")
    site.add("2", user="ben")
    site.add("3", user="ben", account="bio")
    with visit(site.front, "dee") as page:
        follow(page, "[aria-label='Your accounts'] a")
        assert (column(page, "#by-user"), page.locator("#scope").count()) == (["ana", "ben"], 0)
        follow(page, "#by-user >> text=ben")
        assert column(page, "#worst") == ["2"]
        assert "shows you only your own jobs and those of the account physics" in page.inner_text("#scope")
        anothers, none = (page.request.get(f"{site.front}/account/{name}").text() for name in ("bio", "geo"))
        assert anothers.replace("bio", "geo") == none
    with visit(f"{site.front}/account/physics", "ana") as page:
        assert (column(page, "#worst"), page.inner_text("#scope")) == (["1"], "This site shows you only your own jobs.")
        assert [page.goto(f"{site.front}/user/{name}").status for name in ("ben", "nobody")] == [403, 403]
        assert [page.goto(f"{site.front}/search?q={name}").status for name in ("ben", "bio")] == [404, 404]


def test_jobs_are_filtered_sorted_paged_and_downloaded_by_the_address(site, visit):
    add_short_jobs(site, 60, name="=1+1", ago=HOUR)
    site.add("100", user="ben", name="=1+1", ago=HOUR)
    site.add("101", name="=1+1", ago=HOUR, state=State.FAILED)
    site.add("102", ago=HOUR)
    site.add("103", name="=1+1", ago=8 * DAY)
    with visit(f"{site.front}/jobs", "ops") as page:
        page.fill("[name=user]", "ana")
        page.fill("[name=name]", "=1+1")
        page.select_option("[name=state]", "COMPLETED")
        follow(page, ".filters button")
        assert column(page, "#jobs")[:2] == ["0", "1"]
        follow(page, "th >> text=GPU use")
        assert column_of_all_pages(page, "#jobs") == [str(n) for n in reversed(range(60))]
        rows, address = download(page), page.url
        assert [(row["jobid"], row["name"]) for row in rows] == [(str(n), "'=1+1") for n in reversed(range(60))]
        assert rows[0]["started"].endswith("+05:30")
    with visit(address, "ops") as page:
        assert (column(page, "#jobs")[0], page.input_value("[name=user]")) == ("9", "ana")
        follow(page, "th >> text=GPU use")
        assert (column(page, "#jobs")[0], page.locator("[aria-sort=ascending]").count()) == ("0", 1)
        page.fill("[name=since]", "30d")
        follow(page, ".filters button")
        assert column_of_all_pages(page, "#jobs")[-2:] == ["59", "103"]


def test_actions_are_filtered_sorted_counted_and_downloaded(site, visit):
    anas, bens = site.add("1"), site.add("2", user="ben")
    for number in range(60):
        site.act(anas, Kind.WARN, HOUR - number, verdict=breach(), detail=f"number {number}")
    site.act(bens, Kind.SIGNAL, 50, verdict=breach())
    site.act(bens, Kind.CANCEL, 40, Outcome.FAILED, verdict=breach())
    site.act(bens, Kind.REQUEUE_HOLD, 30, verdict=breach())
    site.act(None, Kind.PROTECT, 20, user="ben", actor="ops", detail="@phoned")
    with visit(f"{site.front}/actions", "ops") as page:
        assert column(page, "#actions")[0] == clock(site.now - 20, "%d %b %Y %H:%M IST")
        assert column(page, "#actions", 6)[0] == "@phoned (by ops)"
        assert column(page, "#actions", 2)[2:5] == ["cancellation (failed)", "signal", "warning"]
        assert next((row["actor"], row["detail"]) for row in download(page)) == ("ops", "'@phoned")
        follow(page, "th >> text=Action")
        assert column(page, "#actions", 2)[0] == "cancellation (failed)"
        page.select_option("[name=group_by]", "user")
        follow(page, ".filters button")
        assert [(row["group"], row["cancellations"]) for row in download(page)] == [("ben", "1"), ("ana", "0")]
        follow(page, "#groups >> text=ana")
        follow(page, "th >> text=Time")
        follow(page, "th >> text=Time")
        assert column(page, "#actions", 6)[0].endswith("number 0")
        assert len(column_of_all_pages(page, "#actions")) == 60


@pytest.mark.parametrize(("path", "field"), [("jobs", "user"), ("actions", "user"), ("usage", "group")])
def test_a_download_holds_only_what_its_viewer_may_see(site, visit, path, field):
    for jobid, user, account in (("1", "ana", "physics"), ("2", "ben", "physics"), ("3", "cai", "bio")):
        site.act(site.add(jobid, user=user, account=account), Kind.WARN, 60, verdict=breach())
    for viewer, users in (("ana", {"ana"}), ("dee", {"ana", "ben"}), ("ops", {"ana", "ben", "cai"})):
        with visit(f"{site.front}/{path}", viewer) as page:
            assert {row[field] for row in download(page)} == users
            assert viewer != "ana" or page.goto(f"{site.front}/{path}?user=cai&format=csv").status == 403


def test_a_bad_filter_or_too_large_a_download_is_refused_with_its_cause(site, visit, monkeypatch):
    add_short_jobs(site, 3)
    monkeypatch.setattr(list_pages, "MOST_ROWS", 2)
    with visit(f"{site.front}/jobs?page=99", "ops") as page:
        assert len(column(page, "#jobs")) == 3
        for target, cause in (
            ("jobs?sort=colour", "sort"),
            ("actions?kind=nothing", "kind"),
            ("?since=yesterday", "'yesterday' is not a time"),
            ("user/ana?since=1d&until=2d", "period is empty"),
            ("usage?since=1971-01-01&group_by=day", "choose a shorter one"),
            ("jobs?format=csv", "3 rows fit, and a download holds 2"),
        ):
            assert page.goto(f"{site.front}/{target}").status == 400
            assert cause in page.inner_text("main")
