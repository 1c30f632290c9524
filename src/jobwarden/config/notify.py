"""The `email:`, `webhook:` and `digests:` sections of the evaluator's file."""

from jobwarden.model.settings import Section


class EmailConfig(Section, frozen=True, kw_only=True):
    host: str = "localhost"
    port: int = 25
    sender: str
    domain: str | None = None
    admins: tuple[str, ...] = ()


class WebhookConfig(Section, frozen=True, kw_only=True):
    url: str
