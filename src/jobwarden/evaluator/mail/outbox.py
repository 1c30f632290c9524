"""Sends the mail that the ledger has queued.

A notice of an action leaves the queue once it is sent, so a crash can repeat it. Any other mail leaves before, so a
crash can lose it.
"""

import logging
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from jobwarden.evaluator.action_log import ActionLog
from jobwarden.evaluator.mail.contents import Contents
from jobwarden.evaluator.mail.hangs import HANG_MAIL, hang_to_tell
from jobwarden.evaluator.mail.weekly import last_digest_time, queue_week
from jobwarden.evaluator.wiring import Wiring
from jobwarden.ledger.hangs import set_mail
from jobwarden.ledger.outbox import Queued, dequeue, enqueue, queued_mail
from jobwarden.ledger.records import RunRecord
from jobwarden.model.action import Action, Kind
from jobwarden.model.text import printable
from jobwarden.model.units import DAY, HOUR, MINUTE
from jobwarden.notify.base import RETRY_WITHIN, DeliveryError, ServerDownError, TemporaryError, UnconfirmedError
from jobwarden.notify.dispatch import Mail, dispatch, send_order, stall_time
from jobwarden.notify.views import hang_view

log = logging.getLogger(__name__)

TIME_A_CYCLE = 10  # seconds after which no further mail is begun
BETWEEN_REPORTS = 5 * MINUTE  # to one owner, so that an array's tasks share mails
GIVE_UP_AFTER = 3 * DAY
HANGS_A_MAIL = 200
_SPACED = ("report", HANG_MAIL)  # the kinds that BETWEEN_REPORTS applies to

Batch = list[Queued]  # what goes in one mail


class _Retry(NamedTuple):
    since: float  # the tick of the first failure
    due: float
    failures: int = 0


class Outbox:
    def __init__(self, action_log: ActionLog) -> None:
        self._action_log, self._ledger, self._time = action_log, action_log.ledger, action_log.time
        self._retries: dict[str, _Retry] = {}  # by the name of a batch's first entry
        self._reported: dict[tuple[str | None, str], float] = {}  # when each owner last got one of _SPACED
        self._unconfirmed: set[Queued] = set()  # notices that may have arrived, and are sent just once more
        self._sent: list[Queued] = []  # until the ledger has taken that in

    def send(self, wiring: Wiring) -> None:
        config, stop = wiring.config, self._time.tick() + TIME_A_CYCLE
        contents = Contents(config, wiring.cluster, wiring.scheduler.kind, self._ledger, wiring.link)
        self._dequeue_sent()
        if config.email and config.digests:
            queue_week(self._ledger, contents, last_digest_time(self._time.wall(), config.digests, config.email.zone))
        mails = (mail for batch in self._due() if (mail := self._mail(batch, wiring, contents)))
        dispatch(mails, lambda: self._time.tick() <= stop, wiring.notifier, stall_time(config.email))

    def post(self, wiring: Wiring) -> None:
        """The webhook gets one try: it is a convenience, and the ledger is the record."""
        news, self._action_log.news = self._action_log.news, []
        try:
            if news and wiring.config.webhook:
                wiring.notifier.post(news)
                self._action_log.health.worked("webhook")
        except DeliveryError as error:
            self._action_log.health.failed("webhook", error)

    def _dequeue_sent(self) -> None:
        """While this fails nothing more is sent, or a full disk would repeat a mail in every cycle."""
        if self._sent:
            with self._action_log.transaction():
                dequeue(self._ledger, self._sent)
            self._sent.clear()

    def _due(self) -> list[Batch]:
        """Those that may be tried now: the admins' notices, then the owners', then reports and digests."""
        now, admins = self._time.tick(), []
        self._reported = {key: at for key, at in self._reported.items() if now - at < BETWEEN_REPORTS}
        others: dict[tuple[str | None, str], Batch] = {}
        for mail in queued_mail(self._ledger):
            if mail.user is None and mail.action_id:
                admins.append([mail])
            elif (mail.user, mail.kind) not in self._reported:
                batch = others.setdefault((mail.user, mail.kind), [])
                if mail.kind != HANG_MAIL or len(batch) < HANGS_A_MAIL:
                    batch.append(mail)

        def order(batch: Batch) -> tuple[int, bool, float]:
            failures, due = send_order((retry := self._retry(batch, now)).failures, retry.due)
            return failures, not batch[0].action_id, due

        due = sorted((batch for batch in others.values() if self._retry(batch, now).due <= now), key=order)
        # The admins' mails go together and in order, so that a hold is not announced after its end.
        return admins + due if any(self._retry(batch, now).due <= now for batch in admins) else due

    def _retry(self, batch: Batch, now: float) -> _Retry:
        return self._retries.get(batch[0].name, _Retry(now, now))

    def _mail(self, batch: Batch, wiring: Wiring, contents: Contents) -> Mail | None:
        """None if nothing is left to tell. Reads the ledger now, so that another thread can send."""
        if batch[0].kind == HANG_MAIL:
            return self._hang_mail(batch, wiring)
        send = self._notice(batch, wiring) if batch[0].action_id else self._report(batch, wiring, contents)
        if send is None or not batch[0].action_id:
            self._sent += batch
            self._dequeue_sent()
        return send and Mail(send, partial(self._done, batch), self._retry(batch, self._time.tick()).failures)

    def _hang_mail(self, batch: Batch, wiring: Wiring) -> Mail | None:
        """What is dropped here is queued again by the recorder, if it is still true when it may be told."""
        ledger, wall, views = self._ledger, self._time.wall(), {}
        for mail in batch:
            if (run := ledger.run(mail.run_id or 0)) and (hang := hang_to_tell(ledger, run, wiring.config, wall)):
                views[mail] = hang_view(run.job, hang, wiring.link(run))
        with self._action_log.transaction():
            set_mail(ledger, (mail.run_id or 0 for mail in views), "begun")
            dequeue(ledger, batch)
        if not (told := list(views)):
            return None
        send = partial(wiring.notifier.mail_hangs, told[0].user or "", list(views.values()))
        return Mail(send, partial(self._hang_done, told), self._retry(told, self._time.tick()).failures)

    def _hang_done(self, batch: Batch, outcome: object) -> None:
        if not isinstance(outcome, UnconfirmedError):  # which may have arrived
            with self._action_log.transaction():
                state = None if isinstance(outcome, DeliveryError) else "sent"
                set_mail(self._ledger, (mail.run_id or 0 for mail in batch), state)
        self._done(batch, outcome)

    def _notice(self, batch: Batch, wiring: Wiring) -> Callable[[], object] | None:
        actions = [action for mail in batch if (action := self._ledger.action(mail.action_id or 0))]
        if actions and batch[0].user is None:
            return partial(wiring.notifier.mail_admins, actions[0])
        if batch[0].is_copy and not (wiring.config.email and wiring.config.email.copy_cancellations):
            return None
        records = ((self._ledger.run(action.run_id or 0), action) for action in actions)
        news = [(run, action) for run, action in records if run and _still_true(action, run)]
        if batch[0].kind == Kind.ALL_CLEAR:  # each job once, however many of its warnings have ended
            news = list({run.id: (run, action) for run, action in news}.values())
        notices = [wiring.notice(run.job, action, run) for run, action in news]
        send = wiring.notifier.mail_copy if batch[0].is_copy else wiring.notifier.mail_owner
        return partial(send, notices) if notices else None

    def _report(self, batch: Batch, wiring: Wiring, contents: Contents) -> Callable[[], object] | None:
        mail, user, digests, notifier = batch[0], batch[0].user or "", wiring.config.digests, wiring.notifier
        if not wiring.config.email:
            return None
        if mail.kind == "report":
            # A job that was only missing from a listing is queued again at its end.
            ended = [id for each in batch if (job := self._ledger.job(id := each.run_id or 0)) and not job.live]
            return partial(notifier.mail_reports, user, contents.reports(ended), len(ended)) if ended else None
        if mail.kind == "digest" and digests and (digest := contents.digest(user, mail.at)):
            return partial(notifier.mail_digest, user, digest)
        if mail.kind == "summary" and digests and digests.admin_summary:
            return partial(notifier.mail_summary, contents.summary(mail.at))
        return None

    def _done(self, batch: Batch, outcome: object) -> None:
        if isinstance(outcome, DeliveryError):
            if self._failed(batch, outcome):
                return
        elif outcome:
            self._action_log.health.worked("mail")
        self._retries.pop(batch[0].name, None)
        if batch[0].kind in _SPACED:
            self._reported[batch[0].user, batch[0].kind] = self._time.tick()
        if batch[0].action_id:
            self._sent += batch
            self._dequeue_sent()

    def _failed(self, batch: Batch, error: DeliveryError) -> bool:
        """Returns whether the mail will be tried again."""
        self._action_log.health.failed("mail", error)
        now, down, first = self._time.tick(), isinstance(error, ServerDownError), batch[0]
        since, _, failures = self._retry(batch, now)
        if not down and now - since >= GIVE_UP_AFTER:
            log.warning("gave up on the %s mail to %s", first.kind, printable(first.user or "the admins"))
            return False
        wait = min(now - since, RETRY_WITHIN if isinstance(error, TemporaryError) else HOUR)  # doubles the time so far
        self._retries[first.name] = _Retry(since, now + wait, failures + (not down))
        if isinstance(error, UnconfirmedError):
            self._sent += [mail for mail in batch if mail in self._unconfirmed]
            self._unconfirmed ^= {mail for mail in batch if mail.action_id}
            return bool(first.action_id)
        if not first.action_id:
            with self._action_log.transaction():
                enqueue(self._ledger, batch)
        return True


def _still_true(action: Action, record: RunRecord) -> bool:
    """No all-clear is sent for a job that has ended. Under another warning, it is news only if no deadline is left."""
    if action.kind is not Kind.ALL_CLEAR:
        return True
    rule = action.rule or {}
    milder = (each.deadline is None and each.rule != rule.get("name") for each in record.warnings)
    return record.job.live and (not record.warnings or ("cancel_after" in rule and all(milder)))
