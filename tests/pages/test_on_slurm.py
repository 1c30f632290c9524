"""From a real warning mail on real Slurm, through nginx, to its page."""

import re
import signal

import pytest

from tests.pages.browsing import USERS, ZONE, chromium, column, first_screen, follow, visiting
from tests.support.nginx import nginx, web_settings
from tests.support.site import SlurmSite
from tests.support.site.base import RULE, WARNING

pytestmark = pytest.mark.cluster

PORT = 8080  # the lab's loopback is its own


def test_a_warnings_link_opens_a_page_that_agrees_with_it_and_the_command_signs_in():
    with SlurmSite() as site, nginx(site.dir / "nginx", PORT, 9822, USERS), chromium() as browser:
        idle, busy = site.submit("ana", load=0), site.submit("ben", load=90)
        web, email = web_settings(site.dir, PORT), site.mail.config(timeout="1m", time_zone=ZONE.key)
        site.evaluator.configure(visibility="owner", web=web, email=email)
        site.start(rules=[RULE | {"cancel_after": "1h", "max_extension": "4h"}])
        (mail,) = site.until(lambda: site.mails(idle, WARNING), "the warning")
        link = re.search(r"http://\S+token=\S+", mail.text)[0]
        assert link.startswith(f"{web['url']}/job/{idle}?")

        with visiting(browser, link, screen="phone") as page:
            shown = first_screen(page)
            # The deadline moves by the seconds that the mail took.
            assert re.search(r"from (.* \d\d):\d\d:\d\d IST", mail.subject)[1][:15] in shown
            assert re.search(r"May be cancelled from .* IST", shown)
            assert re.search(r"node1 GPU \d", mail.text)[0] in shown
            assert re.search(r"GPU use: +(\S+%)", mail.text)[1] + " in the mail" in shown
            extend = page.locator(".alert code").first.inner_text()
            assert extend == f"jobwarden extend {idle} 4h"
            assert extend in mail.text
            site.cli(*extend.split()[1:], user="ana")
            site.until(lambda: page.reload() and "Extended" in page.inner_text(".alert"), "the page to show more time")

        with visiting(browser, web["url"], "ben") as page:
            assert (column(page, "#worst"), page.goto(f"{web['url']}/job/{idle}").status) == ([busy], 404)

        site.evaluator.configure(web={"url": "http://127.0.0.1:9822"})
        site.evaluator.process.send_signal(signal.SIGHUP)
        for user, jobs in (("ana", [idle]), (None, [idle, busy])):
            printed = site.until(
                lambda user=user: re.search(r".*:9822/.*", site.cli("link", user=user).stdout), "a link"
            )
            with visiting(browser, printed[0]) as page:
                follow(page, "header >> text=Jobs")
                assert sorted(column(page, "#jobs")) == jobs
