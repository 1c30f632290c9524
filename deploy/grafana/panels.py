"""The three kinds of panel, and the frame that the dashboards share."""

from grafana_foundation_sdk.builders import common, dashboard, prometheus
from grafana_foundation_sdk.builders import stat as stat_builder
from grafana_foundation_sdk.builders import table as table_builder
from grafana_foundation_sdk.builders import timeseries as timeseries_builder
from grafana_foundation_sdk.models.common import BigValueColorMode, BigValueGraphMode, DataSourceRef
from grafana_foundation_sdk.models.dashboard import (
    DashboardCursorSync,
    DashboardLinkType,
    DataTransformerConfig,
    DynamicConfigValue,
    VariableRefresh,
    VariableSort,
)
from grafana_foundation_sdk.models.prometheus import PromQueryFormat

from jobwarden.model.metrics import METRICS, Signal

SOURCE = DataSourceRef(type_val="prometheus", uid="${datasource}")
TAG = "jobwarden"
LINKED_COLUMNS = {"jobid": "job", "user": "user", "account": "user"}


def _panel(builder, title, unit, about, width, height):
    builder.title(title).datasource(SOURCE).span(width).height(height).unit(unit)
    return builder.description(about) if about else builder


def _query(expression, number=0):
    return prometheus.Dataquery().expr(expression).ref_id(chr(ord("A") + number)).datasource(SOURCE)


def stat(title, expression, unit="none", about=""):
    return (
        _panel(stat_builder.Panel(), title, unit, about, 4, 4)
        .with_target(_query(expression).instant())
        .reduce_options(common.ReduceDataOptions().calcs(["last"]))
        .color_mode(BigValueColorMode.NONE)
        .graph_mode(BigValueGraphMode.NONE)
        .no_value("unknown")
    )


def chart(title, lines, unit="none", about=""):
    """`lines` maps each legend to its query."""
    panel = _panel(timeseries_builder.Panel(), title, unit, about, 12, 8).min(0).span_nulls(False)
    panel.legend(common.VizLegendOptions().show_legend(True))
    for number, (legend, expression) in enumerate(lines.items()):
        panel.with_target(_query(expression, number).range().legend_format(legend))
    return panel.axis_soft_max(1) if unit == "percentunit" else panel


def table(title, expression, value=None, unit="none", about=""):
    """A column for each label, and the value under the heading `value`, if any, with the largest first."""
    columns = {"excludeByName": {"Time": True, "Value": not value}, "renameByName": {"Value": value or ""}}
    panel = (
        _panel(table_builder.Panel(), title, "string", about, 12, 8)
        .with_target(_query(expression).instant().format(PromQueryFormat.TABLE))
        .with_transformation(DataTransformerConfig(id_val="organize", options=columns))
    )
    if value:
        panel.sort_by([common.TableSortByFieldState().display_name(value).desc(True)])
        panel.override_by_name(value, [DynamicConfigValue(id_val="unit", value=unit)])
    for label, target in LINKED_COLUMNS.items():
        context = "${datasource:queryparam}&${cluster:queryparam}&${__url_time_range}"
        url = f"/d/{TAG}-{target}?{context}&var-{label}=${{__value.raw:percentencode}}"
        panel.override_by_name(label, [DynamicConfigValue(id_val="links", value=[{"title": "Open", "url": url}])])
    return panel


def choice(label, selector):
    return (
        dashboard.QueryVariable(label)
        .label(label.capitalize())
        .datasource(SOURCE)
        .query(f"label_values({selector}, {label})")
        .refresh(VariableRefresh.ON_TIME_RANGE_CHANGED)
        .sort(VariableSort.ALPHABETICAL_ASC)
    )


def board(name, title, panels, variables=()):
    others = dashboard.DashboardLink("jobwarden").type(DashboardLinkType.DASHBOARDS).tags([TAG])
    others.build().placement = None  # the builder's default hides the links in a menu
    built = (
        dashboard.Dashboard(f"jobwarden: {title}")
        .uid(f"{TAG}-{name}")
        .tags([TAG])
        .time("now-6h", "now")
        .tooltip(DashboardCursorSync.CROSSHAIR)
        .link(others.include_vars(True).keep_time(True))
        .with_variable(dashboard.DatasourceVariable("datasource").label("Data source").type("prometheus"))
        .with_variable(choice("cluster", METRICS[Signal.AGENT_INFO].name))
    )
    for variable in variables:
        built.with_variable(variable)
    for number, panel in enumerate(panels, 1):
        built.with_panel(panel.id(number))
    return built.build()
