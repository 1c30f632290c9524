"""Which users and accounts have runs."""

from typing import Literal, get_args

from jobwarden.ledger.conditions import fitting
from jobwarden.ledger.reader import Reader
from jobwarden.model.scope import Scope

NameKind = Literal["user", "account"]
NAME_KINDS: tuple[NameKind, ...] = get_args(NameKind)


def has_runs(ledger: Reader, kind: NameKind, name: str, scope: Scope | None = None, since: float = 0) -> bool:
    """With a scope, this can read each of the name's runs from `since` on."""
    visible, values = fitting(scope, {}, indexed=False)
    select = f"SELECT 1 FROM runs WHERE {kind} = :name AND ended >= :since AND {visible} LIMIT 1"
    return ledger.db.execute(select, values | {"name": name, "since": since}).fetchone() is not None


def names_containing(
    ledger: Reader, kind: NameKind, part: str, scope: Scope | None, since: float, limit: int
) -> list[str]:
    """Of the runs that were running at or after `since`, in either case."""
    condition, values = fitting(scope, {})
    rows = ledger.db.execute(
        f"SELECT DISTINCT +{kind} FROM runs WHERE ended >= :since AND instr(lower({kind}), lower(:part))"
        f" AND {condition} ORDER BY 1 LIMIT :limit",
        values | {"since": since, "part": part, "limit": limit},
    )
    return [name for (name,) in rows]
