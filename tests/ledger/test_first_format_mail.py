"""What the first release still owed when it was stopped."""

import json
import shutil
import sqlite3
from contextlib import closing

from jobwarden.ledger.outbox import Queued, dequeue, queued_mail
from jobwarden.ledger.writer import Ledger
from tests.ledger.test_first_format import STORED


def test_its_mail_is_queued_and_can_be_taken_off_the_queue(tmp_path):
    shutil.copytree(STORED, tmp_path, dirs_exist_ok=True)
    marks = {
        "outbox:report:3": {"kind": "report", "at": 1.0, "user": "ana", "run_id": 3},
        "outbox:digest:ben": {"kind": "digest", "at": 2.0, "user": "ben", "run_id": 0},
        "outbox:summary:": {"kind": "summary", "at": 3.0, "user": "", "run_id": 0},
    }
    with closing(sqlite3.connect(tmp_path / "ledger.sqlite")) as db, db:
        db.executemany("INSERT INTO marks VALUES (?, ?)", [(name, json.dumps(mail)) for name, mail in marks.items()])
        db.execute("UPDATE actions SET untold = 1 WHERE kind = 'cancel'")
    with closing(Ledger(tmp_path)) as ledger:
        mails = queued_mail(ledger)
        assert mails == [
            Queued("report", 1, "ana", 3),
            Queued("digest", 2, "ben"),
            Queued("summary", 3),
            Queued("cancel", ledger.action(4).at, "ana", 1, 4),
        ]
        with ledger.transaction():
            dequeue(ledger, mails)
        assert queued_mail(ledger) == []
