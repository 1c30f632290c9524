"""Mail that follows an action. The ledger holds what is still untold, so neither a crash nor an outage loses it."""

from collections import defaultdict

from jobwarden.evaluator.journal import Journal
from jobwarden.evaluator.wiring import Wiring
from jobwarden.ledger.records import RunRecord
from jobwarden.model.action import Action, Kind
from jobwarden.model.units import DAY, HOUR
from jobwarden.notify.base import DeliveryError, ServerDownError, UnconfirmedError

TIME_A_CYCLE = 10  # seconds
GIVE_UP_AFTER = 3 * DAY


class Outbox:
    def __init__(self, journal: Journal) -> None:
        self._journal = journal
        self._retries: dict[int, tuple[float, float]] = {}  # by a mail's first action: when it first and last failed
        self._unconfirmed: set[int] = set()  # mails that may have arrived, and are sent just once more
        self._told: list[Action] = []  # until the ledger has taken that in

    def send(self, wiring: Wiring) -> None:
        journal, time = self._journal, self._journal.time
        self._save_told()
        mails: dict[object, list[Action]] = defaultdict(list)
        for action in journal.ledger.actions_where("untold"):
            mails[(action.user, action.kind) if action.user else action.id].append(action)
        stop = time.tick() + TIME_A_CYCLE
        for actions in mails.values():
            now = time.tick()
            first, last = self._retries.get(actions[0].id, (now, now))
            if now > stop or now < last + min(last - first, HOUR):  # each wait doubles the time so far
                continue
            try:
                self._deliver(actions, wiring)
            except DeliveryError as error:
                journal.health.failed("mail", error)
                self._retries[actions[0].id] = first, now
                if isinstance(error, UnconfirmedError):
                    self._told += [action for action in actions if action.id in self._unconfirmed]
                    self._unconfirmed ^= {action.id for action in actions}
                if isinstance(error, ServerDownError):
                    return
                if now - first < GIVE_UP_AFTER:
                    continue
            self._retries.pop(actions[0].id, None)
            self._told += actions
            self._save_told()

    def post(self, wiring: Wiring) -> None:
        """The webhook gets one try: it is a convenience, and the ledger is the record."""
        news, self._journal.news = self._journal.news, []
        try:
            if news and wiring.config.webhook:
                wiring.notifier.post(news)
                self._journal.health.worked("webhook")
        except DeliveryError as error:
            self._journal.health.failed("webhook", error)

    def _save_told(self) -> None:
        """While this fails nothing more is sent, or a full disk would repeat a mail in every cycle."""
        if self._told:
            with self._journal.transaction():
                self._journal.ledger.mark_told(self._told)
            self._told.clear()

    def _deliver(self, actions: list[Action], wiring: Wiring) -> None:
        if actions[0].user is None:
            wiring.notifier.mail_admins(actions[0])
            return
        records = ((self._journal.ledger.run(action.run_id or 0), action) for action in actions)
        if notices := [
            wiring.notice(record, action) for record, action in records if record and _holds(action, record)
        ]:
            wiring.notifier.mail_owner(notices)
            self._journal.health.worked("mail")


def _holds(action: Action, record: RunRecord) -> bool:
    """An all-clear must not reach an owner whose job is under another warning, or has ended."""
    if action.kind is not Kind.ALL_CLEAR:
        return True
    return record.job.live and not any(verdict.warned and not verdict.rehearsal for verdict in record.verdicts)
