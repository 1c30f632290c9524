"""The names of this host's accounts."""

import getpass
import os
import pwd


def known_name(uid: int) -> str | None:
    try:
        return pwd.getpwuid(uid).pw_name
    except (KeyError, OverflowError):
        return None


def user_name(uid: int) -> str:
    """The bare number where there is no name, as in a container."""
    return known_name(uid) or str(uid)


def own_name() -> str:
    return user_name(os.geteuid())


def caller_name() -> str:
    """For the audit trail: the person behind sudo."""
    return os.environ.get("SUDO_USER") or getpass.getuser()


def is_user(name: str) -> bool:
    try:
        pwd.getpwnam(name)
    except KeyError:
        return False
    return True
