"""The routes of the pages."""

from flask import Blueprint, request
from flask.typing import ResponseReturnValue

from jobwarden.ledger.reader import Reader
from jobwarden.web.access import site, viewer
from jobwarden.web.job_page import job_page
from jobwarden.web.list_pages import actions_page, hangs_page, jobs_page, live_page, suspects_page, usage_page
from jobwarden.web.rendering import helpers, with_ledger
from jobwarden.web.search import search_page
from jobwarden.web.sign_in import sign_in
from jobwarden.web.summary_pages import name_page, overview_page

pages = Blueprint("pages", __name__)
pages.app_context_processor(helpers)


def home_page(ledger: Reader) -> ResponseReturnValue:
    if jobid := request.args.get("job", "").strip():
        return job_page(ledger, jobid)
    user = viewer().user
    return name_page(ledger, "user", user) if user else overview_page(ledger)


pages.add_url_rule("/", "home", with_ledger(home_page))
pages.add_url_rule("/job/<jobid>", "job", with_ledger(job_page))
pages.add_url_rule("/user/<name>", "user", with_ledger(name_page), defaults={"kind": "user"})
pages.add_url_rule("/account/<name>", "account", with_ledger(name_page), defaults={"kind": "account"})
pages.add_url_rule("/jobs", "jobs", with_ledger(jobs_page))
pages.add_url_rule("/actions", "actions", with_ledger(actions_page))
pages.add_url_rule("/usage", "usage", with_ledger(usage_page))
pages.add_url_rule("/hangs", "hangs", with_ledger(hangs_page))
pages.add_url_rule("/suspects", "suspects", with_ledger(suspects_page))
pages.add_url_rule("/live", "live", with_ledger(live_page))
pages.add_url_rule("/search", "search", with_ledger(search_page))
pages.add_url_rule("/sign-in", "sign_in", lambda: sign_in(site()))
