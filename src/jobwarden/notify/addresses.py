"""From a user's name to the one address that a warning must reach."""

import re
import time

from jobwarden.config.notify import EmailConfig, is_address
from jobwarden.model.text import printable
from jobwarden.model.units import MINUTE
from jobwarden.notify.base import DeliveryError, ServerDownError
from jobwarden.system.commands import CommandError, run_command

REMEMBER_ADDRESS = 5 * MINUTE
REMEMBER_FAILURE = 2 * MINUTE

# Cannot be read as an option, nor change an LDAP filter or a shell's words.
_PLAIN_NAME = re.compile(r"\w[\w.@+-]{0,127}", re.ASCII)


class AddressBook:
    def __init__(self, config: EmailConfig) -> None:
        self._config = config
        self._known: dict[str, tuple[float, str, str]] = {}  # until when, and the address or why there is none

    def address_of(self, user: str) -> str:
        # Slurm shows `nobody`, or the bare number, for a user id that it cannot resolve.
        if user == "nobody" or not _PLAIN_NAME.fullmatch(user):
            raise _no_address(user, "that is not the plain name of a person's account")
        if self._config.address_command:
            return self._look_up(user)
        if not self._config.domain:
            raise _no_address(user, "set email.domain or email.address_command")
        if user.isdigit() or not is_address(address := f"{user}@{self._config.domain}"):
            raise _no_address(user, "such a name needs email.address_command")
        return address

    def _look_up(self, user: str) -> str:
        now = time.monotonic()
        until, address, problem = self._known.get(user, (now, "", ""))
        if until <= now:
            address, problem = self._ask(user)
            done = time.monotonic()
            self._known[user] = done + (REMEMBER_FAILURE if problem else REMEMBER_ADDRESS), address, problem
            if problem and done - now >= self._config.timeout:
                raise _no_address(user, problem, ServerDownError)  # or a hung directory costs that long per owner
        if problem:
            raise _no_address(user, problem)
        return address

    def _ask(self, user: str) -> tuple[str, str]:
        command = self._config.address_command
        try:
            said = run_command([*command, user], timeout=self._config.timeout).stdout.decode(errors="replace").strip()
        except CommandError as error:
            return "", str(error)
        return (said, "") if is_address(said) else ("", f"{command[0]} printed {said[:80]!r}, not exactly one address")


def _no_address(user: str, why: str, kind: type[DeliveryError] = DeliveryError) -> DeliveryError:
    return kind(f"no address for {printable(user, 64)}: {why}")
