"""The jobs that one person may see."""

from msgspec import Struct

from jobwarden.model.text import listed


class Scope(Struct, frozen=True):
    """A user's own jobs, and every job of the accounts that they coordinate."""

    user: str
    accounts: frozenset[str] = frozenset()

    def includes(self, user: str | None, account: str | None) -> bool:
        return user == self.user or account in self.accounts

    def __str__(self) -> str:
        names = sorted(self.accounts)
        if not names:
            return "your own jobs"
        return f"your own jobs and those of the {'accounts' if names[1:] else 'account'} {listed(names, 10)}"
