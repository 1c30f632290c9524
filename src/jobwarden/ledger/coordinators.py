"""The scheduler's account coordinators, as the recorder last copied them."""

from msgspec import Struct

from jobwarden.ledger.reader import Reader
from jobwarden.ledger.writer import Ledger

MARK = "coordinators"


class Coordinators(Struct, frozen=True):
    accounts: dict[str, frozenset[str]]  # by user
    expires: float  # a list that can no longer be confirmed gives nobody access


def save_coordinators(ledger: Ledger, accounts: dict[str, frozenset[str]], expires: float) -> None:
    ledger.set_mark(MARK, Coordinators(accounts, expires))


def accounts_coordinated_by(ledger: Reader, user: str, wall: float) -> frozenset[str]:
    saved = ledger.mark(MARK, Coordinators)
    return saved.accounts.get(user, frozenset()) if saved and wall < saved.expires else frozenset()
