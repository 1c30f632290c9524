"""Chromium, and a site that it reaches through nginx."""

from contextlib import contextmanager
from datetime import datetime
from urllib.parse import urljoin
from zoneinfo import ZoneInfo

from playwright.sync_api import sync_playwright

from jobwarden.demo.month import PRICES
from tests.support.needs import need_program
from tests.support.nginx import PASSWORD, nginx, web_settings
from tests.support.waiting import free_port
from tests.web.served import serving

ZONE = ZoneInfo("Asia/Kolkata")  # the mails'; half an hour off that of most hosts
USERS = ("ops", "ana", "ben", "cai", "dee")
SCREENS = {
    "desktop": {"viewport": {"width": 1100, "height": 760}},
    "phone": {"viewport": {"width": 360, "height": 740}, "is_mobile": True},
}


@contextmanager
def chromium():
    program = need_program("chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=["--no-proxy-server"], timeout=180_000)


@contextmanager
def visiting(browser, url, user=None, screen="desktop", colours="light"):
    """Fails on anything that a page could not load, or that its content policy blocked."""
    sign_in = {"username": user, "password": PASSWORD} if user else None
    with browser.new_context(**SCREENS[screen], color_scheme=colours, http_credentials=sign_in) as context:
        page, complaints, asked = context.new_page(), [], []
        page.set_default_timeout(120_000)
        page.on("console", lambda message: complaints.append(message))
        page.on("request", lambda request: asked.append(request))
        page.goto(url)
        yield page
        documents = {request.url.partition("#")[0] for request in asked if request.is_navigation_request()}
        if any("/api/" in document for document in documents):  # JSON names no icon, so the browser guesses
            documents.add(urljoin(url, "/favicon.ico"))
        assert not [each.location for each in complaints if each.location["url"].partition("#")[0] not in documents]
        assert not [each.text for each in complaints if not each.text.startswith("Failed to load resource")]
        assert all(request.url.startswith("http://127.0.0.1:") for request in asked)


@contextmanager
def proxied(directory, **web):
    """A `Served` under `visibility: owner`. Its `front` is the proxy's address, and `settings` are its own."""
    port = free_port()
    email = {"sender": "hpc@example.org", "domain": "example.org", "time_zone": ZONE.key}
    settings = {"visibility": "owner", "email": email, "prices": PRICES, "web": web_settings(directory, port, **web)}
    with serving(directory, **settings) as served, nginx(directory / "nginx", port, served.server.port, USERS):
        served.front, served.settings = served.server.url, settings
        yield served


def clock(moment, form="%H:%M"):
    return datetime.fromtimestamp(moment, ZONE).strftime(form)


def first_screen(page):
    """The text of the blocks that can be read whole without scrolling."""
    return page.evaluate(
        """[...document.querySelectorAll("main :is(h1, h2, p, dt, dd, li)")]
            .filter(each => each.getBoundingClientRect().bottom <= innerHeight)
            .map(each => each.innerText).join("\\n")"""
    )


def follow(page, selector):
    with page.expect_navigation():
        page.locator(selector).first.click()


def search(page, wanted):
    page.fill("[name=q]", wanted)
    follow(page, "[role=search] button")


def column(page, table, number=1):
    return [text.strip() for text in page.locator(f"{table} td:nth-child({number})").all_inner_texts()]


def column_of_all_pages(page, table):
    cells = column(page, table)
    while page.locator(".pager >> text=Next").count():
        follow(page, ".pager >> text=Next")
        cells += column(page, table)
    return cells
