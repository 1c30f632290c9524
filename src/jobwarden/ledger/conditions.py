"""The parts of a WHERE clause that several questions share."""

import json
from collections.abc import Mapping

from jobwarden.model.scope import Scope


def fitting(
    scope: Scope | None, columns: Mapping[str, object], *, indexed: bool = True
) -> tuple[str, dict[str, object]]:
    """SQL with named values, for the rows in the scope that have each value given. None leaves a column free.

    Unless `indexed`, SQLite uses no index for these, which leaves it to use a better one.
    """
    plus = "" if indexed else "+"
    values = {column: value for column, value in columns.items() if value is not None}
    conditions = [f"{plus}{column} = :{column}" for column in values]
    if scope and scope.accounts:
        conditions.append(f"({plus}user = :viewer OR {plus}account IN (SELECT value FROM json_each(:accounts)))")
        values |= {"viewer": scope.user, "accounts": json.dumps(sorted(scope.accounts))}
    elif scope:
        conditions.append(f"{plus}user = :viewer")
        values["viewer"] = scope.user
    return " AND ".join(conditions) or "1", values
