"""Account coordinators, from sacctmgr."""

from jobwarden.schedulers.commands import CommandRunner, failure
from jobwarden.schedulers.slurm.settings import read_settings


def read_coordinators(client: CommandRunner) -> dict[str, frozenset[str]]:
    """Slurm lists an account's sub-accounts with it, since their coordinator is the same."""
    if "slurmdbd" not in read_settings(client).get("AccountingStorageType", ""):
        return {}
    reply = client.run("sacctmgr", "--noheader", "--parsable2", "show", "user", "withcoord", "format=User,Coordinators")
    rows = [line.split("|") for line in reply.stdout.decode(errors="replace").splitlines()]
    if any(len(row) != 2 for row in rows):
        raise failure(reply, "a line is not a user and a list of accounts")
    return {user: frozenset(filter(None, accounts.split(","))) for user, accounts in rows if accounts}
