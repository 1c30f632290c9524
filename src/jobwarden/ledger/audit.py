"""The audit trail across jobs."""

from typing import get_args

from jobwarden.ledger.conditions import fitting
from jobwarden.ledger.reader import Reader, decode_action
from jobwarden.ledger.schema import ENDS_A_RUN
from jobwarden.model.audit import ActionGroup, ActionGrouping, ActionListing, ActionOrder, ActionRow, ActionSelection

_COUNTS = {
    "jobs": "count(DISTINCT run_id)",
    "actions": "count(*)",
    "warnings": "sum(kind = 'warn' AND outcome = 'done')",
    "cancellations": f"count(DISTINCT CASE WHEN {ENDS_A_RUN} AND outcome = 'done' THEN run_id END)",
    "extensions": "sum(kind = 'extension' AND outcome = 'done')",
    "rehearsed": "sum(outcome = 'rehearsed')",
    "last": "max(at)",
}


def list_actions(
    ledger: Reader,
    selection: ActionSelection,
    limit: int,
    offset: int = 0,
    *,
    order: ActionOrder = "at",
    ascending: bool = False,
) -> ActionListing[ActionRow]:
    if order not in get_args(ActionOrder):
        raise ValueError(f"actions cannot be sorted by {order!r}")
    condition, values = _where(selection)
    way = "ASC" if ascending else "DESC"
    # The + keeps SQLite on the period, and off the whole of the column's index.
    keys = f"at {way}, id {way}" if order == "at" else f"{order} IS NULL, +{order} {way}, at DESC, id DESC"
    rows = []
    for id, account, rule, encoded in ledger.db.execute(
        f"SELECT id, account, rule, action FROM actions WHERE {condition} ORDER BY {keys} LIMIT :limit OFFSET :offset",
        values | {"limit": limit, "offset": offset},
    ):
        action = decode_action(encoded)
        reason = action.verdict.reason if action.verdict else ""
        rows.append(
            ActionRow(
                at=action.at,
                kind=action.kind.value,
                outcome=action.outcome.value,
                jobid=action.jobid,
                user=action.user,
                account=account,
                rule=rule,
                actor=action.actor or None,
                detail="; ".join(filter(None, (reason, action.detail if action.detail not in reason else ""))),
                id=id,
                run_id=action.run_id,
            )
        )
    total = ledger.db.execute(f"SELECT count(*) FROM actions WHERE {condition}", values).fetchone()[0]
    return ActionListing(rows, total, selection.period.since, selection.period.until, selection.scope)


def group_actions(
    ledger: Reader, selection: ActionSelection, column: ActionGrouping, limit: int, offset: int = 0
) -> ActionListing[ActionGroup]:
    """Actions that have no such value, as a pause has no user, are left out."""
    if column not in get_args(ActionGrouping):
        raise ValueError(f"actions cannot be grouped by {column!r}")
    condition, values = _where(selection)
    counts = ", ".join(f"{sql} AS n_{name}" for name, sql in _COUNTS.items())
    # The + keeps SQLite on the period, and off the whole of the column's index.
    found = ledger.db.execute(
        f"SELECT {column}, {counts} FROM actions WHERE {condition} AND +{column} IS NOT NULL GROUP BY +{column}"
        " ORDER BY n_cancellations DESC, n_warnings DESC, n_actions DESC, 1",
        values,
    ).fetchall()
    rows = [
        ActionGroup(group=group, **dict(zip(_COUNTS, numbers, strict=True)))
        for group, *numbers in found[offset : offset + limit]
    ]
    return ActionListing(rows, len(found), selection.period.since, selection.period.until, selection.scope)


def _where(selection: ActionSelection) -> tuple[str, dict[str, object]]:
    columns = {name: getattr(selection, name) for name in ("user", "account", "rule", "kind")}
    condition, values = fitting(selection.scope, columns)
    period = {"since": selection.period.since, "until": selection.period.until}
    return f"at >= :since AND at < :until AND {condition}", values | period
