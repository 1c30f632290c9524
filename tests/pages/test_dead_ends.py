"""Links that no longer work, mistyped ids, and signing in without a proxy."""

import time

import pytest

from jobwarden.model.units import DAY, HOUR
from jobwarden.web.links import KEY_FILE
from jobwarden.web.sign_in import link_for
from jobwarden.web.site import Site
from tests.pages.browsing import follow, search
from tests.web.served import serving


def made_earlier(monkeypatch, age, make):
    then = time.time() - age
    with monkeypatch.context() as earlier:
        earlier.setattr(time, "time", lambda: then)
        return make()


def assert_has_a_way_on(page, home):
    assert "JOB" not in page.inner_text("main")
    assert page.locator("[role=search] input").is_visible()
    assert page.locator("text=go to the home page").evaluate("link => link.href") == f"{home}/"


@pytest.mark.parametrize(
    ("fault", "cause"), [("changed", "lost in copying"), ("voided", "voided all links"), ("expired", "has expired")]
)
def test_a_link_that_does_not_work_gives_the_cause_and_the_next_step(site, visit, monkeypatch, fault, cause):
    site.add("7302[4]")
    link = made_earlier(monkeypatch, 15 * DAY if fault == "expired" else 0, lambda: site.server.link("7302[4]", 1))
    if fault == "voided":
        (site.state_dir / KEY_FILE).unlink()
        site.server.reload(site.config(**site.settings))
    with visit(link[:-1] if fault == "changed" else link, "ana", "phone") as page:
        assert cause in page.inner_text("main")
        assert "jobwarden report '7302[4]'" in page.inner_text("#next")
        assert_has_a_way_on(page, site.front)
        follow(page, "text=Sign in and open the job")
        assert page.inner_text("h1").startswith("Job 7302[4]")


def test_a_good_link_to_a_job_that_is_gone_says_so(site, visit):
    with visit(site.server.link("5", 1)) as page:
        assert "its record is gone" in page.inner_text("main")
        assert_has_a_way_on(page, site.front)


def test_a_mistyped_id_and_anothers_job_get_the_same_way_on(site, visit):
    site.add("6", user="ben")
    with visit(site.front, "ana") as page:
        for wanted, said in (("5", "No job 5 of ana's"), ("6", "No job 6 of ana's"), ("6o", "A job id looks like")):
            search(page, wanted)
            assert said in page.inner_text("main")
            assert_has_a_way_on(page, site.front)
        page.goto(f"{site.front}/no/such/page")
        assert_has_a_way_on(page, site.front)


def test_a_mails_link_leads_to_no_other_page(site, visit):
    site.add("5", ago=DAY)
    site.add("5", run=1, restarts=1)
    with visit(site.server.link("5", 2)) as page:
        assert page.inner_text("h1").startswith("Job 5")
        assert page.locator("main a:not([href^='#']), header nav").count() == 0
        for path in ("jobs", "user/ana", "search", ""):
            assert page.goto(f"{site.front}/{path}?{page.url.partition('?')[2]}").status == 401


def test_a_sign_in_link_opens_what_its_user_may_see_until_it_expires(tmp_path, visit, monkeypatch):
    with serving(tmp_path) as served:
        home = f"{served.url}/node/head/9822"
        config = served.config(visibility="owner", web={"url": home, "admins": ["ops"]})
        served.server.reload(config)
        served.add("5")
        served.add("6", user="ben")
        anas, admins = (link_for(Site.load(config), user).url for user in ("ana", "ops"))
        with visit(f"{home}/job/5") as page:
            assert "jobwarden link" in page.inner_text("#next")
            assert_has_a_way_on(page, home)
            page.goto(anas)
            assert (page.url, page.inner_text("h1")) == (f"{home}/", "User ana on lab")
            assert [page.goto(f"{home}/{path}").status for path in ("job/5", "job/6", "api/v1/link")] == [200, 404, 401]
            assert page.goto(anas.replace(b"ana".hex(), b"ops".hex())).status == 403
            page.goto(admins)
            assert "everyone's jobs" in page.inner_text("h1")
            assert [(each["path"], each["httpOnly"]) for each in page.context.cookies()] == [("/node/head/9822", True)]
            cookie = {"Cookie": "jobwarden=" + page.context.cookies()[0]["value"]}
        later = time.time() + HOUR
        assert served.get(f"{home}/", cookie).status_code == 200
        monkeypatch.setattr(time, "time", lambda: later)
        assert served.get(f"{home}/", cookie).status_code == 401
        assert "has expired" in served.get(admins).text
