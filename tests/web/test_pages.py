"""The pages, in Chromium. Set SCREENSHOTS to a folder to keep a picture of each."""

import math
import os
from contextlib import contextmanager

import pytest
from playwright.sync_api import sync_playwright

from jobwarden.model.action import Kind, Outcome
from jobwarden.model.job import State
from jobwarden.model.units import DAY, GIB, HOUR, MINUTE
from jobwarden.model.verdict import Status
from tests.support.needs import need_program
from tests.support.runs import Gpu, Node, idle_gpu
from tests.web.served import breach, serving

HOSTILE = "<script>document.title='run'</script><img src=x onerror=alert(1)>" + "x" * 100
SCREENS = {
    "desktop": {"viewport": {"width": 1100, "height": 760}},
    "phone": {"viewport": {"width": 360, "height": 740}, "color_scheme": "dark", "is_mobile": True},
}


def training(age):
    """Works, is not read from 1h to 1h20m, and stops at 2h."""
    return None if HOUR < age <= 80 * MINUTE else 0.8 + 0.15 * math.sin(age / 200) if age < 2 * HOUR else 0.0


def stalling_gpu():
    observed = {"observed": lambda age: 0 if training(age) is None else 1}
    return Gpu(lambda age: training(age) or 0, vram=lambda age: min(age / 15, 61) * GIB, **observed)


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    with serving(tmp_path_factory.mktemp("pages")) as served:
        node = Node(
            16, lambda age: 11 + math.cos(age / 300) if age < 2 * HOUR else 0.2, gpus=[stalling_gpu(), idle_gpu()]
        )
        fields = {"elapsed": 4 * HOUR + 2 * MINUTE, "ago": 0, "state": State.CANCELLED, "time_limit": DAY}
        cancelled = served.add("4711", node, name="finetune-llama", verdicts=[breach(2)], **fields)
        served.act(cancelled, Kind.WARN, 62 * MINUTE, verdict=breach(2))
        served.act(cancelled, Kind.CANCEL, 2 * MINUTE, verdict=breach(2))
        verdict = breach(deadline=served.now + 40 * MINUTE, extension_left=4 * HOUR)
        hostile = served.add("7302[4]", Node(gpus=[idle_gpu()]), name=HOSTILE, user="<b>ben", verdicts=[verdict])
        served.act(hostile, Kind.WARN, 21 * MINUTE, Outcome.FAILED, detail=HOSTILE)
        served.act(hostile, Kind.WARN, 20 * MINUTE, verdict=verdict)
        served.add("64", *(Node(gpus=[Gpu(0.1 * (n + 1)) for _ in range(8)]) for n in range(8)), user="cy")
        served.add("40", *(Node(read=n > 0) for n in range(40)), user="dee", elapsed=10 * MINUTE)
        yield served


@pytest.fixture(scope="module")
def browser():
    chromium = need_program("chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=["--no-proxy-server"], timeout=180_000)


@pytest.fixture
def visit(browser):
    @contextmanager
    def visit(url, screen="desktop"):
        """Fails on anything that the page could not load, or that its content policy blocked."""
        with browser.new_context(**SCREENS[screen]) as context:
            page, complaints, asked = context.new_page(), [], []
            page.set_default_timeout(120_000)
            page.on("console", lambda message: complaints.append(message.text))
            page.on("request", lambda request: asked.append(request.url))
            page.goto(url)
            yield page
            assert not complaints
            assert all(each.startswith("http://127.0.0.1:") for each in asked)

    return visit


@pytest.mark.parametrize("screen", SCREENS)
@pytest.mark.parametrize("job", ["", "4711", "7302[4]", "64"])
def test_pages_fit_the_screen_and_follow_its_colours(site, visit, screen, job):
    with visit(site.url + (f"/job/{job}" if job else "/"), screen) as page:
        if folder := os.environ.get("SCREENSHOTS"):
            page.screenshot(path=f"{folder}/{job or 'overview'}-{screen}.png", full_page=True)
        assert page.evaluate("document.documentElement.scrollWidth") <= SCREENS[screen]["viewport"]["width"]
        red = int(page.evaluate("getComputedStyle(document.body).backgroundColor")[4:].split(",")[0])
        assert (red < 50) == (screen == "phone")
        assert page.locator("script, img").count() == 0


def test_a_name_stays_text(site, visit):
    with visit(site.server.link("7302[4]", 2)) as page:
        assert page.locator("h1 .name").inner_text() == HOSTILE
        assert page.title() == "Job 7302[4] · jobwarden"
        assert "jobwarden extend '7302[4]' 2h" in page.locator(".notice").inner_text()
        assert page.locator(".plot").first.locator(".mark").count() == 1  # the failed warning is not one


def test_gaps_and_actions_are_drawn_where_they_happened(site, visit):
    with visit(f"{site.url}/job/4711") as page:
        plot = page.locator(".plot").first

        def minutes(selector):
            box = plot.locator(selector).evaluate("shape => [shape.getBBox().x, shape.getBBox().width]")
            return [2.42 * share for share in box]

        assert minutes(".gap") == pytest.approx([60, 20], abs=4)
        assert plot.locator(".line").get_attribute("d").count("M") == 2
        assert [minutes(".mark.warn")[0], minutes(".mark.cancel")[0]] == pytest.approx([180, 240], abs=0.1)
        assert "some-gpus-idle" in page.inner_text("main")


def test_each_of_64_gpus_has_its_charts(site, visit):
    with visit(f"{site.url}/job/64", "phone") as page:
        assert page.locator("figure.gpu .line").count() == 64
        page.locator("summary").last.click()
        assert page.locator("figure.gpu").last.is_visible()


def test_a_wide_job_is_shown_some_nodes_at_a_time(site, visit):
    with visit(f"{site.url}/job/40") as page:
        assert "unknown: no readings" in page.locator("figure").first.inner_text()
        assert page.locator("figure").first.locator(".line").count() == 0
        page.click("text=33 to 40")
        page.wait_for_selector("text=gpu40")
        assert page.locator("summary").count() == 8


def test_the_overview_shows_warnings_waste_and_the_audit_trail(site, visit):
    with visit(site.url) as page:
        assert page.locator(".tile b").all_inner_texts() == ["3", "1", "1"]
        assert page.locator("#warned a, #idle a").all_inner_texts() == ["7302[4]"] * 2
        assert page.locator("#wasters td").first.inner_text() == "cy"
        assert page.locator(".actions .pill").all_inner_texts() == [
            "warning",
            "warning (failed)",
            "cancellation",
            "warning",
        ]


def test_gpus_that_cannot_be_judged_are_not_passed_off_as_busy(served, visit):
    served.add("1", verdicts=[breach(status=Status.UNKNOWN, warned=False)])
    with visit(served.url) as page:
        assert page.locator(".tile").nth(1).inner_text().split("\n") == ["Idle GPUs", "0", "unknown for 1 job"]


def test_the_audit_trail_goes_back_page_by_page(served, visit):
    for number in range(60):
        served.act(None, Kind.PAUSE, 60 - number, detail=f"number {number}")
    with visit(served.url) as page:
        page.click("text=Older actions")
        page.wait_for_selector("text=number 0")
        assert page.locator(".actions li").count() == 10


def test_pages_and_commands_work_under_a_prefix(served, visit):
    base = f"{served.url}/node/head/9822"
    served.server.reload(served.config(web={"url": base}))
    served.add("1")
    assert served.server.link("1", 1) == f"{base}/job/1?id=1"
    assert "Job 1" in served.cli("report", "1", "--server", base).stdout
    with visit(base) as page:
        page.click("#worst a")
        page.wait_for_url(f"{base}/job/1?id=1")
        assert page.evaluate("document.styleSheets[0].href") == f"{base}/static/style.css"
        page.fill("[name=job]", "1")
        page.click("button")
        page.wait_for_url(f"{base}/?job=1")
        assert page.inner_text("h1").startswith("Job 1")
