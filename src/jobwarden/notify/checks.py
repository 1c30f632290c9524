"""What `jobwarden doctor` tests of mail. Nothing is sent."""

import shutil
import time
from collections.abc import Callable, Collection, Iterable, Iterator
from functools import partial

from jobwarden.config.notify import EmailConfig
from jobwarden.model.check import Check
from jobwarden.model.text import counted, listed, printable
from jobwarden.notify.addresses import AddressBook, is_account_name
from jobwarden.notify.base import DeliveryError
from jobwarden.notify.dispatch import Mail, dispatch, stall_time
from jobwarden.notify.smtp import MailServer

TIME_A_STEP = 10  # seconds after which no further address is looked up, and again for trying them at the server


def check_server(config: EmailConfig, server: MailServer) -> Check:
    try:
        server.greet()
    except DeliveryError as error:
        return Check("mail server", "fail", str(error), "check host, port, starttls, sender and login under `email:`")
    tls = ", over verified TLS" if config.starttls else ""
    login = f", and accepts the login of {config.username}" if config.username else ""
    return Check("mail server", "ok", f"{server.name} answers{tls}{login}")


def check_addresses(config: EmailConfig) -> Check:
    name = "mail addresses"
    if config.domain:
        return Check(name, "ok", f"owners are USER@{config.domain}")
    if not config.address_command:
        return Check(name, "warn", "owners have none: nobody is warned or cancelled", "set email.domain")
    program = config.address_command[0]
    if shutil.which(program):
        return Check(name, "ok", f"{program} gives them")
    return Check(name, "fail", f"{program} is not an executable", "write email.address_command as [PROGRAM, ARG, ...]")


def check_owners(
    owners: Collection[str], config: EmailConfig, addresses: AddressBook, server: MailServer | None
) -> Iterator[Check]:
    """Looks up the owners' addresses, and tries them at the mail server unless `server` is None."""
    name = "owners' mail"
    users = sorted(set(owners), key=lambda user: (user.isascii() and user.isalnum(), user))  # unusual names first
    found = _try_each(users, addresses.address_of, None, 0)
    unknown = {user: error for user, error in found.items() if isinstance(error, DeliveryError)}
    known = [user for user in users if user in found and user not in unknown]
    tried: dict[str, object] = {}
    if server:
        tried = _try_each(known, lambda user: server.try_recipient(str(found[user])), server, stall_time(config))
    refused = {user: error for user, error in tried.items() if isinstance(error, DeliveryError)}
    odd = {user: unknown.pop(user) for user in list(unknown) if not is_account_name(user)}

    no_address = "in place of email.domain, set an email.address_command that knows these names"
    if config.address_command:
        no_address = "make email.address_command print one address for each, when given the name as its last argument"
    for errors, fix in (
        (odd, "make sure that the scheduler can resolve these users, or rename the accounts"),
        (unknown, no_address),
        (refused, "correct their addresses, or the mail server's rules for them"),
    ):
        if errors:
            names = sorted(errors)
            who = listed([printable(user, 64) for user in names])
            yield Check(name, "warn", f"{who} cannot be warned, so their jobs stay ({errors[names[0]]})", fix)
    untried = len(users) - len(found) + (len(known) - len(tried) if server else 0)
    if untried:
        detail = f"{untried:,} of {counted(len(users), 'owner')} could not be tried in time"
        yield Check(name, "warn", detail, "watch the evaluator's log for mail that fails")
    elif tried and not (odd or unknown or refused):
        yield Check(name, "ok", f"the server accepts the address of each owner of a live job ({len(users):,})")


def _try_each(
    users: Iterable[str], attempt: Callable[[str], object], server: MailServer | None, stall: float | None
) -> dict[str, object]:
    """What `attempt` returned, or its DeliveryError, for each user who was reached in time."""
    outcomes: dict[str, object] = {}
    stop = time.monotonic() + TIME_A_STEP
    attempts = (Mail(partial(attempt, user), partial(outcomes.__setitem__, user)) for user in users)
    dispatch(attempts, lambda: time.monotonic() <= stop, server, stall)
    return outcomes
