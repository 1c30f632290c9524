"""Mail that follows an action. The ledger holds what is still untold, so neither a crash nor an outage loses it."""

from collections import defaultdict
from functools import partial
from typing import NamedTuple

from jobwarden.evaluator.action_log import ActionLog
from jobwarden.evaluator.wiring import Wiring
from jobwarden.ledger.records import RunRecord
from jobwarden.model.action import Action, Kind
from jobwarden.model.units import DAY, HOUR
from jobwarden.notify.base import RETRY_WITHIN, DeliveryError, ServerDownError, TemporaryError, UnconfirmedError
from jobwarden.notify.dispatch import Mail, dispatch, send_order, stall_time

TIME_A_CYCLE = 10  # seconds after which no further mail is begun
GIVE_UP_AFTER = 3 * DAY


class _Retry(NamedTuple):
    since: float  # the tick of the first failure
    due: float
    failures: int = 0


class Outbox:
    def __init__(self, action_log: ActionLog) -> None:
        self._action_log = action_log
        self._retries: dict[int, _Retry] = {}  # by a mail's first action
        self._unconfirmed: set[int] = set()  # mails that may have arrived, and are sent just once more
        self._told: list[Action] = []  # until the ledger has taken that in

    def send(self, wiring: Wiring) -> None:
        time = self._action_log.time
        self._save_told()
        stop = time.tick() + TIME_A_CYCLE
        mails = (mail for actions in self._due() if (mail := self._mail(actions, wiring)))
        dispatch(mails, lambda: time.tick() <= stop, wiring.notifier, stall_time(wiring.config.email))

    def post(self, wiring: Wiring) -> None:
        """The webhook gets one try: it is a convenience, and the ledger is the record."""
        news, self._action_log.news = self._action_log.news, []
        try:
            if news and wiring.config.webhook:
                wiring.notifier.post(news)
                self._action_log.health.worked("webhook")
        except DeliveryError as error:
            self._action_log.health.failed("webhook", error)

    def _save_told(self) -> None:
        """While this fails nothing more is sent, or a full disk would repeat a mail in every cycle."""
        if self._told:
            with self._action_log.transaction():
                self._action_log.ledger.mark_told(self._told)
            self._told.clear()

    def _due(self) -> list[list[Action]]:
        """The actions of each mail that may be tried now, the admins' first."""
        now, admins = self._action_log.time.tick(), []
        owners: dict[tuple[str, Kind], list[Action]] = defaultdict(list)
        for action in self._action_log.ledger.actions_where("untold"):
            if action.user is None:
                admins.append([action])
            else:
                owners[action.user, action.kind].append(action)
        due = [actions for actions in owners.values() if self._retry(actions, now).due <= now]
        due.sort(key=lambda actions: send_order((retry := self._retry(actions, now)).failures, retry.due))
        # The admins' mails go together and in order, so that a hold is not announced after its end.
        return admins + due if any(self._retry(actions, now).due <= now for actions in admins) else due

    def _retry(self, actions: list[Action], now: float) -> _Retry:
        return self._retries.get(actions[0].id, _Retry(now, now))

    def _mail(self, actions: list[Action], wiring: Wiring) -> Mail | None:
        """None if nothing is left to tell."""
        done, failures = partial(self._done, actions), self._retry(actions, self._action_log.time.tick()).failures
        if actions[0].user is None:
            return Mail(partial(wiring.notifier.mail_admins, actions[0]), done, failures)
        records = ((self._action_log.ledger.run(action.run_id or 0), action) for action in actions)
        if notices := [
            wiring.notice(record, action) for record, action in records if record and _holds(action, record)
        ]:
            return Mail(partial(wiring.notifier.mail_owner, notices), done, failures)
        done(None)
        return None

    def _done(self, actions: list[Action], outcome: str | DeliveryError | None) -> None:
        if isinstance(outcome, DeliveryError):
            if self._failed(actions, outcome):
                return
        elif outcome:
            self._action_log.health.worked("mail")
        self._retries.pop(actions[0].id, None)
        self._told += actions
        self._save_told()

    def _failed(self, actions: list[Action], error: DeliveryError) -> bool:
        """Returns whether the mail will be tried again."""
        self._action_log.health.failed("mail", error)
        now, down = self._action_log.time.tick(), isinstance(error, ServerDownError)
        since, _, failures = self._retry(actions, now)
        wait = min(now - since, RETRY_WITHIN if isinstance(error, TemporaryError) else HOUR)  # doubles the time so far
        self._retries[actions[0].id] = _Retry(since, now + wait, failures + (not down))
        if isinstance(error, UnconfirmedError):
            self._told += [action for action in actions if action.id in self._unconfirmed]
            self._unconfirmed ^= {action.id for action in actions}
        return down or now - since < GIVE_UP_AFTER


def _holds(action: Action, record: RunRecord) -> bool:
    """An all-clear must not reach an owner whose job is under another warning, or has ended."""
    if action.kind is not Kind.ALL_CLEAR:
        return True
    return record.job.live and not any(verdict.warned and not verdict.rehearsal for verdict in record.verdicts)
