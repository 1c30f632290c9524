"""Long, wide, repeated and oddly named jobs, and finding them."""

import re

import pytest

from jobwarden.demo import month
from jobwarden.model.action import Kind, Outcome
from jobwarden.model.job import State
from jobwarden.model.units import DAY, HOUR, MINUTE
from tests.pages.browsing import clock, column, column_of_all_pages, first_screen, follow, proxied, search
from tests.support.runs import Node, idle_gpu
from tests.web.served import breach

HOSTILE = "<script>document.title='run'</script><img src=x onerror=alert(1)>" + "x" * 100


@pytest.fixture(scope="module")
def full(tmp_path_factory):
    with proxied(tmp_path_factory.mktemp("month")) as served:
        month.fill_month(served.ledger, served.now)
        yield served


def test_a_long_cancelled_job_opens_with_why_and_shows_its_last_hours(full, visit):
    ended = full.now - 2 * DAY
    with visit(f"{full.front}/job/{month.LONG_JOB}", "dee", "phone") as page:
        assert re.search(r"(?s)Cancelled by jobwarden.*Idle since.*1h54m.*under 10%", first_screen(page))
        assert page.locator(".view h3").all_inner_texts() == ["Last 4 hours", "Whole run"]
        last_hours = page.locator(".view").first
        plot = last_hours.locator(".plot").first.bounding_box()
        warning, cancel = (last_hours.locator(f".mark.{kind}").first.bounding_box() for kind in ("warn", "cancel"))
        assert (cancel["x"] - warning["x"]) / plot["width"] == pytest.approx(1 / 4, abs=0.02)
        idle = last_hours.locator("rect.idle").first.bounding_box()
        assert idle["width"] / plot["width"] == pytest.approx(114 / 240, abs=0.02)
        ticks = last_hours.locator(".axis").first.locator("text").all()
        assert len(ticks) >= 3
        for tick in ticks:
            at = ended - 4 * HOUR * (1 - float(tick.get_attribute("x").rstrip("%")) / 100) + 10
            assert tick.text_content() in (clock(at), clock(at, "%-d %b"))


@pytest.mark.parametrize("colours", ["light", "dark"])
def test_one_picture_has_64_gpus_and_the_odd_ones_stand_out(full, visit, colours):
    with visit(f"{full.front}/job/{month.WIDE_JOB}", "ops", colours=colours) as page:
        picture = page.locator(".strips").last
        assert picture.bounding_box()["height"] < 760
        strips = picture.evaluate(
            """it => [...it.querySelectorAll("g")].map(strip => [strip.querySelector("title").textContent,
                [...strip.querySelectorAll("rect")]
                    .map(band => [getComputedStyle(band).fill, band.width.baseVal.valueInSpecifiedUnits])])"""
        )
        odd = {title: bands for title, bands in strips if bands}
        idle, gap = [['url("#idle-pattern")', 100]], [['url("#gap-pattern")', pytest.approx(100 * 45 / 480, abs=1)]]
        assert len(strips) == 64
        assert odd == {f"gpu03 GPU {index}": gap for index in range(8)} | {"gpu06 GPU 3": idle, "gpu06 GPU 5": idle}
        assert re.search(r"(?s)readings missing for 45m.*GPUs 3, 5 idle since the start", picture.inner_text())
        assert page.locator(".node[open] summary b").all_inner_texts() == ["gpu03", "gpu06"]
        assert page.locator(".node figure.gpu .line").count() == 64


def test_an_array_has_the_roll_up_of_report_and_every_task(full, visit):
    with visit(full.front, "ops") as page:
        search(page, month.ARRAY)
        assert "249 COMPLETED, 1 FAILED; median run 15m" in page.inner_text(".story")
        assert re.search(r"In 1 of 250. 60003_77", page.inner_text("main"))
        tasks = column_of_all_pages(page, "#tasks")
        assert tasks[:2] == ["60003_12", "60003_77"]
        assert sorted(tasks) == sorted(f"60003_{task}" for task in range(1, 251))
        follow(page, "text=By number")
        assert column(page, "#tasks")[:2] == ["60003_1", "60003_2"]
        follow(page, "text='60003_12'")
        assert "exit code 1" in page.inner_text(".facts")
        follow(page, "text=array 60003")
        assert page.inner_text("h1").startswith("Array 60003")


def test_the_runs_of_a_requeued_job_are_told_apart_near_the_top(full, visit):
    with visit(f"{full.front}/job/{month.REQUEUED_JOB}", "ana", "phone") as page:
        runs = re.findall(r"(requeued|completed) ran (\w+)", first_screen(page))
        assert runs == [("requeued", "2h"), ("requeued", "5h"), ("completed", "8h")]
        follow(page, "#runs a")
        assert "2h of 1d" in page.inner_text(".facts")


def test_every_run_of_a_job_that_was_often_requeued_can_be_reached(site, visit):
    for run in range(60):
        site.add("5", run=run, restarts=run, elapsed=MINUTE, ago=(60 - run) * HOUR, state=State.REQUEUED)
    with visit(f"{site.front}/job/5", "ana") as page:
        follow(page, "text=List them all")
        assert len(set(column_of_all_pages(page, "#tasks"))) == 60


def test_a_reused_id_names_the_older_job_to_those_who_may_see_it(site, visit):
    site.add("5", ago=90 * DAY, name="older", user="ben")
    site.add("5", name="newer")
    with visit(f"{site.front}/job/5", "ana") as page:
        assert not re.search(r"\b(older|ben)\b", page.content())
    with visit(f"{site.front}/job/5", "ops", "phone") as page:
        assert "also used for: older of ben" in first_screen(page)
        follow(page, "#namesakes a")
        assert page.inner_text("h1 .name") == "older"
        assert "newer of ana" in page.inner_text("#namesakes")


def test_search_takes_jobs_as_the_schedulers_print_them_and_names(site, visit):
    site.add("60005")
    site.add("7302[4]", array="7302", raw_id="7302[4]", user="anatole", account="bio")
    site.add("80_2", array="80", raw_id="83")
    site.add("90+0", raw_id="90")
    site.add("90+1", raw_id="91")
    with visit(site.front, "ops") as page:
        for wanted, heading in (
            *((each, "Job 60005") for each in ("60005.batch", " 60005.0 ", "Job 60005", "60005.ext+")),
            ("'7302[4]'", "Job 7302[4]"),
            ("80_2.batch", "Job 80_2"),
            ("83", "Job 80_2"),
            ("90+1", "Job 90+1"),
            ("90", "Job 90 train 2 runs"),
            ("ana", "User ana"),
            ("bio", "Account bio"),
            ("ANA", "Names that contain ANA"),
        ):
            search(page, wanted)
            assert page.inner_text("h1").startswith(heading), wanted
        assert page.locator("main a").all_inner_texts() == ["ana", "anatole"]
        page.goto(f"{site.front}/?job=60005")
        assert page.inner_text("h1").startswith("Job 60005")


def test_names_stay_text_on_every_page(site, visit):
    verdict = breach(deadline=site.now + 40 * MINUTE, extension_left=4 * HOUR)
    names = {"name": HOSTILE, "user": "<b>ben", "account": '"><i>x y?', "partition": HOSTILE}
    job = site.add("7302[4]", Node(gpus=[idle_gpu()]), verdicts=[verdict], **names)
    site.act(job, Kind.WARN, 21 * MINUTE, Outcome.FAILED, detail=HOSTILE)
    site.act(job, Kind.WARN, 20 * MINUTE, verdict=verdict)
    with visit(f"{site.front}/job/7302[4]", "ops", "phone") as page:
        assert page.locator("h1 .name").inner_text() == HOSTILE
        assert page.title() == "Job 7302[4] · jobwarden"
        assert "jobwarden extend '7302[4]' 4h" in page.inner_text(".alert")
        assert page.locator(".plot").first.locator(".mark").count() == 1  # the failed warning is not one
        links = page.locator(".facts a").evaluate_all("links => links.map(link => link.href)")
        paths = ("", "jobs", f"jobs?name={HOSTILE}", "actions", "usage?group_by=partition", f"search?q={HOSTILE}")
        for url in (page.url, *links, *(f"{site.front}/{path}" for path in paths)):
            assert page.goto(url).ok or "search" in url
            assert page.locator("script, img, i, a b").count() == 0
            assert page.evaluate("document.documentElement.scrollWidth") <= 360


def test_a_wide_job_is_shown_some_nodes_at_a_time(site, visit):
    record = site.add("40", *(Node(read=n > 0) for n in range(40)), elapsed=10 * MINUTE)
    with visit(site.server.link("40", record.id)) as page:
        unread = page.locator(".node figure").first
        assert "unknown: no readings" in unread.inner_text()
        assert unread.locator(".line").count() == 0
        follow(page, "text=33 to 40")
        assert page.locator(".node summary b").all_inner_texts() == [f"gpu{n}" for n in range(33, 41)]
