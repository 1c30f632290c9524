"""Proving who a client is with MUNGE.

A credential holds a digest of the one request that it is for, so it opens no other, and a credential that was made for
another service opens nothing here. munged decodes each only once.
"""

import hashlib
import re

from jobwarden.model.errors import JobwardenError
from jobwarden.model.text import printable
from jobwarden.system.commands import run_command

SCHEME = "MUNGE"
LIFETIME = 120  # seconds; it also has to cover the skew between two hosts' clocks
TIMEOUT = 10


class BadCredentialError(JobwardenError):
    pass


def credential(target: str) -> str:
    """`target` is the path, without any prefix, and the query."""
    made = run_command(["munge", f"--ttl={LIFETIME}"], timeout=TIMEOUT, stdin=_payload(target))
    return made.stdout.decode().strip()


def verified_uid(credential: str, target: str) -> int:
    decoded = run_command(["unmunge", "--keys=UID"], timeout=TIMEOUT, stdin=credential.encode(), check=False)
    if decoded.returncode:
        why = printable(decoded.stderr.decode(errors="replace").strip()) or "it is expired or was used before"
        raise BadCredentialError(f"the evaluator could not accept the MUNGE credential: {why}")
    metadata, _, payload = decoded.stdout.partition(b"\n\n")
    uid = re.fullmatch(rb"UID: .*\(([0-9]+)\)", metadata)
    if not uid or payload != _payload(target):
        raise BadCredentialError("the MUNGE credential was not made for this request")
    return int(uid[1])


def _payload(target: str) -> bytes:
    # Never empty: Slurm checks a payload against its own message, but may take a credential without one for any.
    return f"jobwarden-http-1 {hashlib.sha256(target.encode()).hexdigest()}".encode()
