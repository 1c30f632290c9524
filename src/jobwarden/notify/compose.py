"""From a template to a message."""

import re
import shlex
from collections.abc import Collection, Iterator, Sequence
from email.message import EmailMessage
from email.policy import SMTP
from email.utils import formatdate, make_msgid
from pathlib import Path
from typing import Any, NamedTuple

import jinja2
from jinja2.sandbox import ImmutableSandboxedEnvironment

from jobwarden.config.notify import EmailConfig, is_address
from jobwarden.model.errors import UsageError
from jobwarden.model.text import counted, printable
from jobwarden.model.units import format_time
from jobwarden.notify.base import DeliveryError
from jobwarden.notify.layout import as_html
from jobwarden.notify.samples import samples
from jobwarden.notify.views import JobView

BUILT_IN = Path(__file__).with_name("templates")
LONGEST_WITH_HTML = 50_000  # characters of text; web mail clips long HTML, and could hide a job


class Letter(NamedTuple):
    subject: str
    text: str


class Composer:
    def __init__(self, config: EmailConfig, cluster: str) -> None:
        self._config, self.zone = config, config.zone
        sources = _read(BUILT_IN)
        overrides = _read(Path(config.templates)) if config.templates else {}
        if unknown := overrides.keys() - sources.keys():
            raise UsageError(f"email.templates: {min(unknown)} is none of {', '.join(sorted(sources))}")
        self._templates = ImmutableSandboxedEnvironment(
            loader=jinja2.DictLoader(sources | overrides),
            undefined=jinja2.StrictUndefined,
            trim_blocks=True,
            keep_trailing_newline=True,
        )
        contact = config.contact or next(iter(config.admins), config.sender)
        self._templates.globals.update(cluster=printable(cluster), contact=contact)
        self._templates.filters.update(counted=counted, hours=_hours, time=lambda at: format_time(at, config.zone))
        self._templates.filters.update(quoted=shlex.quote)
        try:
            for name, values in samples() if overrides else ():
                self.write(name, **values)
        except DeliveryError as error:
            raise UsageError(f"email.templates: {error}") from error

    def write(self, name: str, **values: Any) -> Letter:
        try:
            rendered = self._templates.get_template(f"{name}.txt").render(values)
        except jinja2.TemplateSyntaxError as error:
            raise DeliveryError(f"{error.name}, line {error.lineno}: {error.message}") from error
        except Exception as error:  # a template is a program, and can fail in any way
            raise DeliveryError(f"{name}.txt: {printable(str(error))}") from error
        first, _, body = rendered.lstrip().partition("\n")
        if not first.startswith("Subject: "):
            raise DeliveryError(f"{name}.txt must begin with a line `Subject: ...`")
        text = re.sub(r"\n{3,}", "\n\n", body).strip("\n") + "\n"
        if name == "warn" and (missing := next(_omissions(text, values["jobs"]), None)):
            raise DeliveryError(f"warn.txt must show {missing} for every job in its body")
        return Letter(printable(first.removeprefix("Subject: ").strip()), text)

    def encode(self, letter: Letter, recipients: Sequence[str], links: Collection[str] = ()) -> bytes:
        config, message = self._config, EmailMessage(SMTP)
        message["Subject"] = letter.subject.replace("=?", "= ?")  # an encoded word could hide a line break
        message["From"], message["To"] = config.sender, ", ".join(recipients)
        if config.contact and is_address(config.contact):
            message["Reply-To"] = config.contact
        message["Date"] = formatdate(localtime=True)
        message["Message-ID"] = make_msgid(domain=config.sender.partition("@")[2])
        message["Auto-Submitted"] = "auto-generated"
        message.set_content(letter.text, cte="quoted-printable")
        if len(letter.text) <= LONGEST_WITH_HTML:
            message.add_alternative(as_html(*letter, links), subtype="html", cte="quoted-printable")
        return message.as_bytes(policy=SMTP.clone(max_line_length=998))  # a folded subject gains a space


def _read(directory: Path) -> dict[str, str]:
    try:
        paths = [path for path in directory.iterdir() if path.suffix in (".txt", ".html")]
        return {path.name: path.read_text(encoding="utf-8-sig") for path in paths}
    except (OSError, UnicodeError) as error:
        raise UsageError(f"email.templates: cannot read {directory}: {error}") from error


def _omissions(text: str, jobs: Sequence[JobView]) -> Iterator[str]:
    """What the warning leaves out of the facts that a cancellation rests on."""
    facts = {job.deadline: "job.deadline" for job in jobs if job.deadline}
    for job in jobs:
        facts[job.id] = "job.id"
        for gpu in job.gpus:
            facts[gpu.name], facts[gpu.uuid] = "gpu.name of each of job.gpus", "gpu.uuid of each of job.gpus"
    near = 0  # facts mostly come in order, which keeps a long mail quick to search
    for fact, variable in facts.items():
        if (near := _find(text, fact, near)) < 0:
            yield variable


def _find(text: str, fact: str, near: int) -> int:
    """Finds `fact` as a whole word, so that 12_34 is no match for job 12_3."""
    for start in (max(near, 0), 0):
        while (at := text.find(fact, start)) >= 0:
            if not (text[at - 1 : at].isalnum() or text[at + len(fact) : at + len(fact) + 1].isalnum()):
                return at
            start = at + 1
    return -1


def _hours(hours: float | None) -> str:
    return "unknown" if hours is None else f"{hours:,.0f}" if hours >= 10 else f"{round(hours, 1):g}"
