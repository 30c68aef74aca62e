"""The frame that every dashboard has, and the kinds of panel."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from string import ascii_uppercase
from typing import TypeVar

from grafana_foundation_sdk.builders import common, dashboard, prometheus, timeseries
from grafana_foundation_sdk.builders import stat as stats
from grafana_foundation_sdk.builders import table as tables
from grafana_foundation_sdk.cog.builder import Builder
from grafana_foundation_sdk.models import common as style
from grafana_foundation_sdk.models import dashboard as model
from grafana_foundation_sdk.models.prometheus import PromQueryFormat

from dashboards import colours, settings
from dashboards.promql import CALLS, NO_NAME, TOOL, Scope
from otel_effects.core.advice import State

# What the dashboard's variables select.
CHOSEN = Scope(('job=~"$job"', 'instance=~"$instance"'), ('service=~"$service"', 'tool=~"$tool"'))

_TAG = "otel-effects"
_SOURCE = style.DataSourceRef(type_val="prometheus", uid="${datasource}")
_SEPARATOR = "separator"
_Panel = TypeVar("_Panel", stats.Panel, timeseries.Panel, tables.Panel)
Size = tuple[int, int]  # Width out of 24, and height.


def board(
    uid: str,
    title: str,
    description: str,
    *parts: Builder[model.Panel] | str,
    by_tool: bool = True,
) -> model.Dashboard:
    """Panels fill lines from the left. A string begins a row with that title."""
    built = (
        dashboard.Dashboard(title)
        .uid(f"{_TAG}-{uid}")
        .description(description)
        .tags([_TAG])
        .readonly()
        .time("now-1h", "now")
        .refresh("30s")
        .tooltip(model.DashboardCursorSync.CROSSHAIR)
        .variables(_variables(by_tool=by_tool))
        .link(
            dashboard.DashboardLink("Dashboards")
            .type(model.DashboardLinkType.DASHBOARDS)
            .tags([_TAG])
            .include_vars(True)
            .keep_time(True)
        )
        .link(queue_link().icon("external link"))
        .link(page_link("Findings", path="findings").icon("external link"))
    )
    for part in parts:
        if isinstance(part, str):
            built.with_row(dashboard.Row(part))
        else:
            built.with_panel(part)
    result = built.build()
    for number, panel in enumerate(result.panels or (), start=1):
        panel.id_val = number
    for link in result.links or ():
        _show_in_place(link)
    return result


def _variables(*, by_tool: bool) -> list[Builder[model.VariableModel]]:
    source = dashboard.DatasourceVariable("datasource").label("Data source").type("prometheus")
    variables: list[Builder[model.VariableModel]] = [
        source,
        _picker("job", "effect_processor_store_up", ".+"),
        _picker("instance", Scope(CHOSEN.processors[:1]).store_up, ".+"),
    ]
    if by_tool:
        # `.*`, since a span need not name its tool.
        variables += [
            _picker("service", Scope(CHOSEN.processors).select(CALLS), ".*"),
            _picker("tool", Scope(CHOSEN.processors, CHOSEN.tools[:1]).select(CALLS), ".*"),
        ]
    page = (
        dashboard.TextBoxVariable("page")
        .label("Operator page")
        .description("The processor's address as your browser reaches it, with no final slash.")
        .default_value(settings.PAGE_URL)
        .current(model.VariableOption(text=settings.PAGE_URL, value=settings.PAGE_URL))
    )
    return [*variables, page]


def _picker(label: str, series: str, everything: str) -> dashboard.QueryVariable:
    return (
        dashboard.QueryVariable(label)
        .label(label.capitalize())
        .datasource(_SOURCE)
        .query(f"label_values({series}, {label})")
        .refresh(model.VariableRefresh.ON_TIME_RANGE_CHANGED)
        .sort(model.VariableSort.ALPHABETICAL_ASC)
        .multi(True)
        .include_all(True)
        .all_value(everything)
        .current(model.VariableOption(text=["All"], value=["$__all"]))
    )


def page_link(
    title: str, *from_row: str, path: str = "", **filters: str
) -> dashboard.DashboardLink:
    """To the operator page. `from_row` names filters whose values are in the table's row."""
    own = {name: f"${{__data.fields.{name}:percentencode}}" for name in from_row}
    names = "&".join(f"{label}={own.pop(label)}" for label in TOOL if label in own)
    query = "&".join(f"{name}={value}" for name, value in (filters | own).items())
    if names:
        query += f"${{__data.fields.{_SEPARATOR}:raw}}{names}"
    url = "${page:raw}/" + path + (f"?{query}" if query else "")
    link = dashboard.DashboardLink(title).type(model.DashboardLinkType.LINK)
    _show_in_place(link.build())
    return link.url(url).target_blank(True)


def queue_link() -> dashboard.DashboardLink:
    return page_link("Open the queue", state=State.NEEDS_HUMAN)


def _show_in_place(link: model.DashboardLink) -> None:
    """The SDK puts every link into Grafana's dropdown of controls, and has no option for that."""
    link.placement = None  # type: ignore[assignment]


def _with_separator(query: str) -> str:
    """Add the label that a row's link has before its service and tool.

    It is `&`, but `#` where those labels are not whole names and would match no operation. That
    keeps them out of the request, since a link in Grafana can have no condition.
    """
    query = f'label_replace({query}, "{_SEPARATOR}", "&", "", "")'
    for label in TOOL:
        query = f'label_replace({query}, "{_SEPARATOR}", "#", "{label}", "{NO_NAME}")'
    return query


def _begin(panel: _Panel, title: str, description: str, size: Size, unit: str) -> _Panel:
    panel.title(title).description(description).datasource(_SOURCE).unit(unit)
    return panel.span(size[0]).height(size[1])


def _query(position: int, query: str, legend: str = "__auto") -> prometheus.Dataquery:
    target = prometheus.Dataquery().datasource(_SOURCE).ref_id(ascii_uppercase[position])
    return target.expr(query).legend_format(legend)


def _fixed(colour: str) -> dashboard.FieldColor:
    return dashboard.FieldColor().mode(model.FieldColorModeId.FIXED).fixed_color(colour)


def _set(name: str, value: object) -> model.DynamicConfigValue:
    return model.DynamicConfigValue(id_val=name, value=value)


def _when_missing(text: str) -> model.SpecialValueMap:
    """Else Grafana gives a missing value the colour of a good one."""
    result = model.ValueMappingResult(text=text, color=colours.QUIET)
    options = model.DashboardSpecialValueMapOptions(model.SpecialValueMatch.NULL_AND_NAN, result)
    return model.SpecialValueMap(options)


def stat(
    title: str,
    description: str,
    query: str,
    *,
    size: Size = (4, 4),
    unit: str = "locale",
    decimals: int = 0,
    colour: str = colours.PLAIN,
    above: Mapping[float, str] | None = None,
    words: Mapping[int, tuple[str, str]] | None = None,
    missing: str = "Unknown",
    link: dashboard.DashboardLink | None = None,
) -> stats.Panel:
    """One number. `above` gives colours from a value up, and `words` a text and colour for one."""
    steps = [model.Threshold(value, tint) for value, tint in (above or {}).items()]
    mappings: list[model.ValueMapping] = [_when_missing(missing)]
    if words:
        results = {str(value): model.ValueMappingResult(*word) for value, word in words.items()}
        mappings.append(model.ValueMap(results))
    return (
        _begin(stats.Panel(), title, description, size, unit)
        .with_target(_query(0, query).instant())
        .reduce_options(common.ReduceDataOptions().calcs(["lastNotNull"]))
        .decimals(decimals)
        .no_value(missing)
        .mappings(mappings)
        .thresholds(
            dashboard.ThresholdsConfig()
            .mode(model.ThresholdsMode.ABSOLUTE)
            .steps([model.Threshold(color=colour), *steps])
        )
        .color_mode(
            style.BigValueColorMode.BACKGROUND_SOLID if words else style.BigValueColorMode.VALUE
        )
        .graph_mode(style.BigValueGraphMode.NONE)
        .data_links([link] if link else [])
    )


def graph(
    title: str,
    description: str,
    lines: Mapping[str, str],
    *,
    size: Size = (12, 8),
    unit: str = "short",
    palette: Mapping[str, str] | None = None,
    stacked: bool = False,
    link: dashboard.DashboardLink | None = None,
) -> timeseries.Panel:
    """`lines` gives a query for each legend. `link` goes beside the title."""
    legend = common.VizLegendOptions().show_legend(True).display_mode(style.LegendDisplayMode.LIST)
    stacking = style.StackingMode.NORMAL if stacked else style.StackingMode.NONE
    panel = (
        _begin(timeseries.Panel(), title, description, size, unit)
        .min(0)
        .line_width(1 if stacked else 2)
        .fill_opacity(45 if stacked else 12)
        .show_points(style.VisibilityMode.NEVER)
        .stacking(common.StackingConfig().mode(stacking))
        .legend(legend.placement(style.LegendPlacement.BOTTOM))
        .tooltip(common.VizTooltipOptions().mode(style.TooltipDisplayMode.MULTI))
    )
    for position, (name, query) in enumerate(lines.items()):
        panel.with_target(_query(position, query, name).range())
    if link:
        panel.links([link])
    for name, colour in (palette or {}).items():
        panel.override_by_name(name, [_set("color", _fixed(colour).build())])
    return panel


@dataclass(frozen=True)
class Column:
    title: str
    query: str
    unit: str = "locale"
    decimals: int = 0
    colour: str = colours.PLAIN


def table(
    title: str,
    description: str,
    labels: Sequence[str],
    *columns: Column,
    size: Size = (12, 8),
    sort_by: str | None = None,
    link: dashboard.DashboardLink | None = None,
) -> tables.Panel:
    """A row for each set of `labels`, which the queries group by. `link` goes on the first
    label of a table that has no tool, and else on the tool."""
    # Grafana numbers the value fields only if there are several queries.
    values = [f"Value #{letter}" for letter in ascii_uppercase[: len(columns)]]
    values = values if len(columns) > 1 else ["Value"]
    names = {label: label.capitalize() for label in labels}
    names |= {value: column.title for value, column in zip(values, columns, strict=True)}
    layout = {
        "excludeByName": {"Time": True},
        "indexByName": {name: position for position, name in enumerate(names)},
        "renameByName": names,
    }
    order = common.TableSortByFieldState().display_name(sort_by or columns[0].title).desc(True)
    panel = (
        _begin(tables.Panel(), title, description, size, "locale")
        .with_transformation(model.DataTransformerConfig(id_val="merge", options={}))
        .with_transformation(model.DataTransformerConfig(id_val="organize", options=layout))
        .sort_by([order])
        .cell_height(style.TableCellHeight.SM)
        .min_width(80)
        .no_value("Nothing to show")  # Not "none": an outage empties a table too.
    )
    coloured = _set("custom.cellOptions", {"type": "color-text"})
    dash = model.ValueMap({"0": model.ValueMappingResult("-", colours.QUIET)})
    for position, column in enumerate(columns):
        query = _with_separator(column.query) if link and "tool" in labels else column.query
        panel.with_target(_query(position, query).instant().format(PromQueryFormat.TABLE))
        properties = [
            _set("unit", column.unit),
            _set("decimals", column.decimals),
            _set("color", _fixed(column.colour).build()),
            _set("mappings", [dash, _when_missing("-")]),
            coloured,
        ]
        panel.override_by_name(column.title, properties)
    if "verdict" in labels:
        tints = {name: model.ValueMappingResult(color=c) for name, c in colours.VERDICTS.items()}
        wide = _set("custom.width", 170)
        panel.override_by_name(
            "Verdict", [_set("mappings", [model.ValueMap(tints)]), coloured, wide]
        )
    if "service" in labels:
        panel.override_by_name("Service", [_set("custom.width", 150)])
    if link:
        linked = "Tool" if "tool" in labels else names[labels[0]]
        panel.override_by_name(linked, [_set("links", [link.build()])])
    if link and "tool" in labels:
        # Grafana 12.2 replaced the first of these options with the second.
        hidden = [_set("custom.hidden", True), _set("custom.hideFrom.viz", True)]
        panel.override_by_name(_SEPARATOR, hidden)
    return panel


def bars(
    title: str,
    description: str,
    label: str,
    column: Column,
    size: Size = (8, 8),
    link: dashboard.DashboardLink | None = None,
) -> tables.Panel:
    """A bar for each value of `label`. A table, since a bar gauge hides a lone bar's name."""
    gauge = _set(
        "custom.cellOptions", {"type": "gauge", "mode": "basic", "valueDisplayMode": "text"}
    )
    return table(title, description, [label], column, size=size, link=link).override_by_name(
        column.title, [gauge, _set("min", 0), _set("color", _fixed(colours.ACTIVITY).build())]
    )
