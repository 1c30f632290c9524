"""From a user's name to the one address that a warning must reach."""

import time
import unicodedata

from jobwarden.config.notify import EmailConfig, is_address
from jobwarden.model.text import printable
from jobwarden.model.units import MINUTE
from jobwarden.notify.base import DeliveryError, TemporaryError
from jobwarden.system.commands import CommandError, run_command

REMEMBER_ADDRESS = 5 * MINUTE
REMEMBER_FAILURE = 2 * MINUTE
LONGEST_NAME = 256

# What accounts from a Windows domain need. The wildcards and brackets of LDAP filters and of shells stay out.
_PUNCTUATION = "_.@+-\\$^'\N{RIGHT SINGLE QUOTATION MARK} "


class AddressBook:
    def __init__(self, config: EmailConfig) -> None:
        self._config = config
        self._known: dict[str, tuple[float, str, type[DeliveryError] | None]] = {}  # until when, and `_ask`'s answer

    def address_of(self, user: str) -> str:
        if not is_account_name(user):
            raise _no_address(user, "that is not the name of a person's account")
        if self._config.address_command:
            return self._look_up(user)
        if not (domain := self._config.domain):
            raise _no_address(user, "set email.domain or email.address_command")
        address = user if user.lower().endswith(f"@{domain.lower()}") else f"{user}@{domain}"
        # Mail for CAMPUS+cai@example.org would go to the mailbox CAMPUS.
        if user.isdigit() or "+" in user or not is_address(address):
            raise _no_address(user, "such a name needs email.address_command")
        return address

    def _look_up(self, user: str) -> str:
        until, answer, failure = self._known.get(user, (float("-inf"), "", None))
        if until <= time.monotonic():
            answer, failure = self._ask(user)
            self._known[user] = time.monotonic() + (REMEMBER_FAILURE if failure else REMEMBER_ADDRESS), answer, failure
        if failure:
            raise _no_address(user, answer, failure)
        return answer

    def _ask(self, user: str) -> tuple[str, type[DeliveryError] | None]:
        """Returns the address and None, or why there is no address and the error to raise."""
        command = self._config.address_command
        try:
            said = run_command([*command, user], timeout=self._config.timeout).stdout.decode(errors="replace").strip()
        except CommandError as error:
            return str(error), TemporaryError
        if is_address(said):
            return said, None
        return f"{command[0]} printed {said[:80]!r}, not exactly one address", DeliveryError


def is_account_name(user: str) -> bool:
    """False also for a name that could be read as an option, even after a script has split it at its spaces."""
    # Slurm shows `nobody`, or the bare number, for a user id that it cannot resolve.
    return (
        user != "nobody"
        and len(user) <= LONGEST_NAME
        and all(word[:1].isalnum() or word.startswith("_") for word in user.split(" "))
        and all(letter in _PUNCTUATION or unicodedata.category(letter)[0] in "LMN" for letter in user)
    )


def _no_address(user: str, why: str, kind: type[DeliveryError] = DeliveryError) -> DeliveryError:
    return kind(f"no address for {printable(user, 64)}: {why}")
