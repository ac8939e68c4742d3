"""The kinds of panel, and the frame of a dashboard. Queries are narrowed to the chosen hosts here."""

from collections.abc import Mapping, Sequence
from typing import Any

from grafana_foundation_sdk.builders import common, dashboard, prometheus
from grafana_foundation_sdk.builders import heatmap as heatmaps
from grafana_foundation_sdk.builders import stat as stats
from grafana_foundation_sdk.builders import statetimeline as timelines
from grafana_foundation_sdk.builders import table as tables
from grafana_foundation_sdk.builders import timeseries as charts
from grafana_foundation_sdk.models import common as options
from grafana_foundation_sdk.models import dashboard as model
from grafana_foundation_sdk.models.heatmap import HeatmapColorMode
from grafana_foundation_sdk.models.prometheus import PromQueryFormat

from latmond.model.verdicts import State
from scripts.monitoring.promql import labelled, narrowed

Panel = Any
"""The builders share no base class."""
Columns = Mapping[str, tuple[str, str | list[model.ValueMap]]]
Steps = Sequence[tuple[float | None, str]]

HOST_UID, FLEET_UID, SERVERS_UID = "latmond-host", "latmond-fleet", "latmond-servers"
_SOURCE = options.DataSourceRef(type_val="prometheus", uid="${datasource}")
_CHOSEN = 'job=~"$job", instance=~"$instance"'
_GRID = 24

_STATE_COLOURS = {
    State.PAUSED: "text",
    State.LEARNING: "purple",
    State.HEALTHY: "green",
    State.BUSY: "blue",
    State.FAILING: "orange",
    State.SATURATED: "red",
}
SILENT_CODE = len(_STATE_COLOURS) + 1


def named(*values: tuple[str, str], first: int = 0) -> list[model.ValueMap]:
    """A text and a colour for each whole number from `first`."""
    results = {str(n): model.ValueMappingResult(*each) for n, each in enumerate(values, first)}
    return [model.ValueMap(results)]


_SILENT = "silent", "yellow"
STATES = named(*_STATE_COLOURS.items(), _SILENT, first=1)
SILENT_IF_EMPTY = model.SpecialValueMap(
    model.DashboardSpecialValueMapOptions(model.SpecialValueMatch.NULL, model.ValueMappingResult(*_SILENT))
)


def state_code(metric: str, labels: str) -> str:
    """A state set as one number, higher for worse, which STATES names."""
    codes = (f'{metric}{{state="{state}"}} * {code}' for code, state in enumerate(_STATE_COLOURS, 1))
    return f"max by ({labels}) ({' or '.join(codes)})"


def _target(query: str, legend: str = "", index: int = 0) -> prometheus.Dataquery:
    target = prometheus.Dataquery().datasource(_SOURCE).expr(narrowed(query, _CHOSEN))
    return target.ref_id(chr(ord("A") + index)).legend_format(legend)


def _panel(builder: Panel, title: str, about: str, unit: str, height: int = 8) -> Panel:
    return builder.title(title).description(about).datasource(_SOURCE).unit(unit).height(height)


def stat(
    title: str, about: str, query: str, *, unit: str = "none", empty: str, steps: Steps = (), legend: str = ""
) -> Panel:
    """Grafana gives `empty` the colour of the first step, which has no lower bound."""
    thresholds = [model.Threshold(*step) for step in steps or [(None, "text")]]
    return (
        _panel(stats.Panel(), title, about, unit, 4)
        .with_target(_target(query, legend).instant())
        .reduce_options(common.ReduceDataOptions().calcs(["lastNotNull"]))
        .graph_mode(options.BigValueGraphMode.NONE)
        .color_mode(options.BigValueColorMode.VALUE)
        .thresholds(dashboard.ThresholdsConfig().mode(model.ThresholdsMode.ABSOLUTE).steps(thresholds))
        .no_value(empty)
    )


def words(title: str, about: str, query: str, label: str, otherwise: str) -> Panel:
    """One label of the result, or `otherwise` for a host that answers and is not in it."""
    query = f"{query} or on (instance) {labelled('latmond_build_info', label, otherwise)}"
    return stat(title, about, query, empty="-", legend=f"{{{{{label}}}}}").text_mode(
        options.BigValueTextMode.NAME
    )


def chart(title: str, about: str, unit: str, lines: Mapping[str, str], *, dashed: str = "") -> Panel:
    """`lines` maps a legend to its query. Those whose legend ends in `dashed` are references."""
    panel = (
        _panel(charts.Panel(), title, about, unit)
        .targets([_target(query, legend, n).range() for n, (legend, query) in enumerate(lines.items())])
        .legend(common.VizLegendOptions().show_legend(True).placement(options.LegendPlacement.BOTTOM))
        .tooltip(common.VizTooltipOptions().mode(options.TooltipDisplayMode.MULTI))
        .axis_soft_min(0)
    )
    if dashed:
        style = model.DynamicConfigValue("custom.lineStyle", {"fill": "dash", "dash": [10, 10]})
        panel.override_by_regexp(f"/.*{dashed}$/", [style])
    return panel


def timeline(title: str, about: str, legend: str, query: str, names: list[model.ValueMap]) -> Panel:
    return (
        _panel(timelines.Panel(), title, about, "none")
        .with_target(_target(query, legend).range())
        .mappings(names)
        .color_scheme(dashboard.FieldColor().mode(model.FieldColorModeId.FIXED).fixed_color("text"))
        .legend(common.VizLegendOptions().show_legend(False))
        .merge_values(True)
    )


def heatmap(title: str, about: str, unit: str, query: str) -> Panel:
    colours = (
        heatmaps.HeatmapColorOptions()
        .mode(HeatmapColorMode.SCHEME)
        .scheme("Oranges")
        .steps(64)
        .exponent(0.5)
        .fill("dark-orange")
    )
    return (
        _panel(heatmaps.Panel(), title, about, "short")
        .with_target(_target(query, "{{le}}").range().format(PromQueryFormat.HEATMAP))
        .calculate(False)
        .color(colours)
        .filter_values(heatmaps.FilterValueRange().le(1e-9))
        .y_axis(heatmaps.YAxisConfig().unit(unit))
        .max_data_points(120)
    )


def table(title: str, about: str, columns: Columns) -> Panel:
    """`columns` maps a heading to its query and its unit or names. The first ranks the rows.

    Each `instance` links to its host's dashboard.
    """
    panel = _panel(tables.Panel(), title, about, "none", 10)
    headings = {"Value": next(iter(columns))} if len(columns) == 1 else {}
    for n, (heading, (query, shown)) in enumerate(columns.items()):
        panel.with_target(_target(query, index=n).instant().format(PromQueryFormat.TABLE))
        headings[f"Value #{chr(ord('A') + n)}"] = heading
        coloured = {"mappings": shown, "custom.cellOptions": {"type": "color-text"}}
        properties = {"unit": shown} if isinstance(shown, str) else coloured
        panel.override_by_name(heading, [model.DynamicConfigValue(*each) for each in properties.items()])
    url = (
        f"/d/{HOST_UID}?${{datasource:queryparam}}&${{job:queryparam}}"
        "&var-instance=${__value.text:percentencode}&${__url_time_range}"
    )
    steps = {
        "merge": {},
        "organize": {"excludeByName": {"Time": True, "job": True}, "renameByName": headings},
        "sortBy": {"sort": [{"field": next(iter(columns)), "desc": True}]},
    }
    link = model.DynamicConfigValue("links", [{"title": "Open this host", "url": url}])
    return panel.override_by_name("instance", [link]).transformations(
        [model.DataTransformerConfig(name, options=settings) for name, settings in steps.items()]
    )


def _variable(name: str, matchers: str, *, everything: bool) -> dashboard.QueryVariable:
    variable = (
        dashboard.QueryVariable(name)
        .label(name.title())
        .datasource(_SOURCE)
        .query(f"label_values(latmond_build_info{matchers}, {name})")
        .refresh(model.VariableRefresh.ON_TIME_RANGE_CHANGED)
        .sort(model.VariableSort.ALPHABETICAL_ASC)
        .multi(everything)  # The legends of one host's charts do not name it.
        .include_all(everything)
        .all_value(".+")
    )
    return variable.current(model.VariableOption(True, "All", "$__all")) if everything else variable


def board(
    uid: str, title: str, about: str, rows: Mapping[str, Sequence[Sequence[Panel]]], *, every_host: bool
) -> model.Dashboard:
    """Each row is a list of lines, and the panels of a line share its width."""
    others = dashboard.DashboardLink("latmond").type(model.DashboardLinkType.DASHBOARDS).tags(["latmond"])
    builder = (
        dashboard.Dashboard(title)
        .uid(uid)
        .description(about)
        .tags(["latmond"])
        .readonly()
        .refresh("30s")
        .time("now-3h", "now")
        .timezone("browser")
        .tooltip(model.DashboardCursorSync.CROSSHAIR)
        .link(others.keep_time(True))
        .with_variable(dashboard.DatasourceVariable("datasource").label("Data source").type("prometheus"))
        .with_variable(_variable("job", "", everything=True))
        .with_variable(_variable("instance", '{job=~"$job"}', everything=every_host))
    )
    for heading, lines in rows.items():
        builder.with_row(dashboard.Row(heading))
        for line in lines:
            for panel in line:
                builder.with_panel(panel.span(_GRID // len(line)))
    built = builder.build()
    for number, each in enumerate(built.panels or [], 1):
        each.id_val = number
    return built
