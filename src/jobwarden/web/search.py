"""The search box, which takes a job, a user or an account."""

import time

from flask import redirect, render_template, request
from flask.typing import ResponseReturnValue
from werkzeug.exceptions import NotFound

from jobwarden.ledger.names import NAME_KINDS, has_runs, names_containing
from jobwarden.ledger.reader import Reader
from jobwarden.model.job_ids import job_of_step
from jobwarden.model.text import printable
from jobwarden.model.units import DAY
from jobwarden.web.access import viewer
from jobwarden.web.links import job_path, name_path
from jobwarden.web.lookup import jobs_named, no_such_job
from jobwarden.web.rendering import root

LONGEST_QUERY = 100
MOST_NAMES = 50  # of each kind
NAMES_WITHIN = 30 * DAY  # only an admin's search for a whole name looks further back


def search_page(ledger: Reader) -> ResponseReturnValue:
    wanted = request.args.get("q", "")[:LONGEST_QUERY].strip().strip("'\"")
    if not wanted:
        return redirect(root(), 303)
    jobid = job_of_step(wanted.lower().removeprefix("job").lstrip(" #"))
    if jobid and jobs_named(ledger, jobid):
        return redirect(root() + job_path(jobid, None), 303)
    scope, since = viewer().scope, time.time() - NAMES_WITHIN
    found = [(kind, wanted) for kind in NAME_KINDS if has_runs(ledger, kind, wanted, scope, since if scope else 0)]
    if len(found) == 1:
        return redirect(root() + name_path(*found[0]), 303)
    found = found or [
        (kind, name) for kind in NAME_KINDS for name in names_containing(ledger, kind, wanted, scope, since, MOST_NAMES)
    ]
    if found:
        return render_template("search.html", wanted=wanted, found=found)
    if jobid:
        raise no_such_job(jobid)
    raise NotFound(
        f"'{printable(wanted, 64)}' is no job id, and no user or account with recent jobs that you may see. A job"
        " id looks like 123, 123_4, 123+1 or 7302[4]"
    )
