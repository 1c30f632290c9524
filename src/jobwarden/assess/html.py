"""The assessment as one HTML file that needs no other, in the style of the web pages."""

from importlib.resources import files

from jinja2 import ChoiceLoader, Environment, PackageLoader, StrictUndefined

from jobwarden.assess import wording
from jobwarden.assess.record import Assessment
from jobwarden.model.period_usage import UsageRow
from jobwarden.model.text import printable
from jobwarden.report.usage_chart import usage_charts


def render_html(found: Assessment) -> str:
    loader = ChoiceLoader([PackageLoader("jobwarden.assess"), PackageLoader("jobwarden.web")])
    templates = Environment(
        loader=loader, autoescape=True, trim_blocks=True, lstrip_blocks=True, undefined=StrictUndefined
    )
    templates.globals["text"] = printable
    days = [
        UsageRow(
            group=day.name,
            gpu_hours=day.gpu_hours,
            used_gpu_hours=day.used_gpu_hours,
            wasted_gpu_hours=day.idle_gpu_hours,
        )
        for day in found.days
    ]
    style = (files("jobwarden.web") / "static/style.css").read_text(encoding="utf-8")
    page = templates.get_template("assessment.html")
    day_charts = [chart._replace(title="GPU-hours allocated") for chart in usage_charts(days)]
    return page.render(found=found, wording=wording, style=style, day_charts=day_charts)
