"""What holds for every page of the demo's month. Set SCREENSHOTS to a folder to keep a picture of each."""

import os
import re

import pytest

from jobwarden.demo import month
from tests.pages.browsing import SCREENS, column, proxied

JOBS = (month.LONG_JOB, month.WIDE_JOB, month.ARRAY, month.REQUEUED_JOB, month.HELD_JOB, month.HUNG_JOB)
PATHS = ("", "user/cai", "account/language", "jobs", "actions", "actions?group_by=user", "usage", "live", "search?q=a")
PATHS += (*(f"job/{jobid}" for jobid in JOBS), "job/1", "hangs", "suspects")

# The texts whose contrast with what lies behind them is under 4.5, the least that WCAG's level AA allows.
FAINT_TEXTS = """() => {
    const pixel = document.createElement("canvas").getContext("2d", {willReadFrequently: true});
    const luminance = colour => {
        pixel.fillStyle = colour;
        pixel.fillRect(0, 0, 1, 1);
        const [r, g, b] = [...pixel.getImageData(0, 0, 1, 1).data].map(value => ((value / 255 + 0.055) / 1.055) ** 2.4);
        return 0.2126 * r + 0.7152 * g + 0.0722 * b + 0.05;
    };
    const behind = it => {
        const colour = getComputedStyle(it).backgroundColor;
        return /, 0\\)|\\//.test(colour) ? behind(it.parentElement) : colour;
    };
    return [...document.querySelectorAll("body *")].filter(it => it.innerText).filter(it => {
        const ratio = luminance(getComputedStyle(it).color) / luminance(behind(it));
        return Math.max(ratio, 1 / ratio) < 4.5;
    }).map(it => it.innerText);
}"""
CONTROLS = "[...document.querySelectorAll('a, input, select, button, summary')].filter(it => it.checkVisibility())"


@pytest.fixture(scope="module")
def full(tmp_path_factory):
    with proxied(tmp_path_factory.mktemp("month")) as served:
        month.fill_month(served.ledger, served.now)
        yield served


@pytest.mark.parametrize("colours", ["light", "dark"])
@pytest.mark.parametrize("screen", SCREENS)
def test_pages_fit_the_screen_and_can_be_read_in_its_colours(full, visit, screen, colours):
    with visit(full.front, "ops", screen, colours) as page:
        for path in PATHS:
            assert page.goto(f"{full.front}/{path}").status == (404 if path == "job/1" else 200)
            if folder := os.environ.get("SCREENSHOTS"):
                name = re.sub(r"\W", "-", path) or "overview"
                page.screenshot(path=f"{folder}/{name}-{screen}-{colours}.png", full_page=True)
            assert page.evaluate("document.documentElement.scrollWidth") <= SCREENS[screen]["viewport"]["width"], path
            red = int(page.evaluate("getComputedStyle(document.body).backgroundColor")[4:].split(",")[0])
            assert (red < 50) == (colours == "dark")
            assert page.evaluate(FAINT_TEXTS) == [], path
            assert page.locator("script, img, .pill:empty, svg:not([aria-hidden], [aria-label], svg svg)").count() == 0


def test_every_link_stays_under_the_prefix_and_leads_somewhere(full, visit):
    with visit(full.front, "ops") as page:
        links = {}
        for path in PATHS:
            page.goto(f"{full.front}/{path}")
            for link in page.locator("a").evaluate_all("links => links.map(link => link.href.split('#')[0])"):
                assert link.startswith(f"{full.front}/")
                links[re.sub(r"[0-9]+", "", link)] = link
        assert len(links) > 40
        assert [link for link in links.values() if not page.request.get(link).ok] in ([], [f"{full.front}/job/1"])


def test_the_tab_key_reaches_every_control_and_shows_where_it_is(full, visit):
    with visit(full.front, "ops") as page:
        for path in PATHS:
            page.goto(f"{full.front}/{path}")
            controls = page.evaluate(f"(window.unreached = new Set({CONTROLS})).size")
            page.evaluate(
                """addEventListener("focusin", ({target}) => {
                    const named = target.innerText || target.ariaLabel || target.labels.length;
                    if (named && getComputedStyle(target).outlineStyle == "solid") unreached.delete(target);
                })"""
            )
            for _ in range(controls):
                page.keyboard.press("Tab")
            assert page.evaluate("[...unreached].map(it => it.outerHTML)") == [], path


def test_a_job_is_found_and_read_by_keyboard_alone(full, visit):
    def tab_to(selector):
        for _ in range(100):
            page.keyboard.press("Tab")
            if page.evaluate("selector => document.activeElement.matches(selector)", selector):
                return
        pytest.fail(f"the tab key does not reach {selector}")

    def enter():
        with page.expect_navigation():
            page.keyboard.press("Enter")

    with visit(f"{full.front}/jobs", "ops") as page:
        tab_to(".skip")
        enter()
        page.keyboard.press("Tab")
        page.keyboard.type("jon")
        enter()
        assert set(column(page, "#jobs", 2)) == {"jon"}
        tab_to("#jobs td a")
        enter()
        assert page.inner_text("h1").startswith(f"Job {month.WIDE_JOB}")
        tab_to(".node:not([open]) summary")
        page.keyboard.press("Enter")
        assert page.locator(".node figure").first.is_visible()
