"""The settings that requests are answered under. A reload replaces them whole."""

from dataclasses import dataclass
from typing import Self

from jobwarden.config.evaluator import EvaluatorConfig
from jobwarden.model.errors import UsageError
from jobwarden.system.files import read_secret
from jobwarden.web.links import Signer

SHORTEST_SECRET = 16


@dataclass(frozen=True)
class Site:
    config: EvaluatorConfig
    signer: Signer | None  # None when everyone sees every job
    proxy_secret: str | None

    @classmethod
    def load(cls, config: EvaluatorConfig) -> Self:
        secret = None
        if proxy := config.web.proxy:
            secret = read_secret(proxy.secret_file)
            if len(secret) < SHORTEST_SECRET:
                raise UsageError(f"{proxy.secret_file} must hold a secret of {SHORTEST_SECRET} characters or more")
        return cls(config, Signer(config.state_path) if config.visibility == "owner" else None, secret)
