"""Where do agents push against their tools, and what stops them?"""

from grafana_foundation_sdk.builders import stat as stats
from grafana_foundation_sdk.builders import table as tables
from grafana_foundation_sdk.models.dashboard import Dashboard

from dashboards import colours
from dashboards.panels import CHOSEN, Column, bars, board, graph, page_link, stat, table
from dashboards.promql import CALLS, DECLARED_FINDINGS, FINDINGS, TOOL, Series
from otel_effects.core.admission import Refusal
from otel_effects.core.patterns.findings import Pattern

_PATTERNS = {
    Pattern.REACH: ("Reach", "was called outside a mandate or when retired, or got a 401 or 403"),
    Pattern.RETRY_STORM: (
        "Retry storms",
        "kept failing, or was called again against retry_after or retryable: false",
    ),
    Pattern.LOOP: ("Loops", "got the same successful call over and over, with no pause"),
    Pattern.ENUMERATION: (
        "Enumeration",
        "was walked over many pages or ids, or was called past its budget",
    ),
    Pattern.WRITE_WHILE_UNRESOLVED: (
        "Writes while unresolved",
        "was called with new arguments while the outcome of its last call was unknown",
    ),
    Pattern.HIDDEN_RETRY: (
        "Hidden retries",
        "sent an HTTP request again after its answer was lost, or tried to",
    ),
    Pattern.SUSPECT_PROBE: (
        "Suspect probes",
        "has a probe that missed three writes in a row, or wrongly proved an absence",
    ),
    Pattern.SHARED_REF: ("Shared refs", "has a probe that gave one ref to two identities"),
}
# The guard's refusals are on the activity dashboard.
_AT_THE_BOUNDARY = Series("effect_refusals_total", (*TOOL, "class", "error")).where(
    "error",
    Refusal.BUDGET_EXHAUSTED,
    Refusal.INVALID_ARGUMENTS,
    Refusal.RATE_LIMITED,
    Refusal.SCOPE_DENIED,
    Refusal.VERB_RETIRED,
)
_ALL_FINDINGS = page_link("Show the findings", path="findings")
_ITS_FINDINGS = page_link("Show this tool's findings", *TOOL, path="findings")


def build() -> Dashboard:
    return board(
        "surface",
        "Agent effects: tool surface",
        "Reach, retry storms and enumeration, and the calls that were stopped at the boundary.",
        *map(_headline, Pattern),
        _findings_by_tool(),
        graph(
            "Findings, per minute",
            "On declared tools. A pattern counts once for each run and tool, however many calls "
            "it takes. A tool's very first finding is in the numbers above, and not in this graph.",
            {"{{pattern}}": CHOSEN.per_minute(DECLARED_FINDINGS, "pattern")},
            size=(10, 9),
            palette=colours.PATTERNS,
            link=_ALL_FINDINGS,
            stacked=True,
        ),
        "Stopped at the boundary",
        bars(
            "Why calls were stopped",
            "Refusals by a mandate, a limit or a schema in this time range. None reached a "
            "provider. A provider's own 401, 403 or 429 is not counted here.",
            "error",
            Column("Calls", f"{CHOSEN.count(_AT_THE_BOUNDARY, 'error')} > 0"),
            size=(7, 8),
            link=_ALL_FINDINGS,
        ),
        _stopped_by_tool(),
        graph(
            "Stopped calls, per minute",
            "A step up after a release means that a prompt or a surface has changed under the "
            "other.",
            {"{{error}}": CHOSEN.per_minute(_AT_THE_BOUNDARY, "error")},
            size=(7, 8),
            stacked=True,
            link=_ALL_FINDINGS,
        ),
        "Not counted above",
        table(
            "Findings on undeclared tools",
            "In this time range. They page nobody until the tool has a class.",
            (*TOOL, "pattern"),
            Column(
                "Findings",
                f"{CHOSEN.count(FINDINGS.where('declared', 'false'), *TOOL, 'pattern')} > 0",
            ),
            size=(24, 6),
            link=_ITS_FINDINGS,
        ),
    )


def _headline(pattern: Pattern) -> stats.Panel:
    title, meaning = _PATTERNS[pattern]
    width, spare = divmod(24, len(Pattern))
    return stat(
        title,
        f"Findings in this time range: cases in which a declared tool {meaning}.",
        CHOSEN.or_zero(CHOSEN.count(DECLARED_FINDINGS.where("pattern", pattern))),
        size=(width + (list(Pattern).index(pattern) < spare), 4),
        above={1: colours.PATTERNS[pattern]},
        link=page_link("Show them", path="findings", finding=pattern),
    )


def _findings_by_tool() -> tables.Panel:
    found = f"({CHOSEN.count(DECLARED_FINDINGS, *TOOL)} > 0)"
    return table(
        "Findings by tool",
        "Declared tools, in this time range. Click a tool for the runs and traces.",
        TOOL,
        Column("All", found),
        *(
            Column(
                title.removeprefix("Writes while ").capitalize(),
                f"{CHOSEN.count(DECLARED_FINDINGS.where('pattern', pattern), *TOOL)} > 0",
                colour=colours.PATTERNS[pattern],
            )
            for pattern, (title, _) in _PATTERNS.items()
        ),
        size=(14, 9),
        link=_ITS_FINDINGS,
    )


def _stopped_by_tool() -> tables.Panel:
    stopped = f"({CHOSEN.count(_AT_THE_BOUNDARY, *TOOL)} > 0)"
    return table(
        "Stopped calls by tool",
        "In this time range. A high share means that the tool's description does not get its "
        "limits across, or that they are too tight for the work.",
        TOOL,
        Column("Stopped", stopped),
        Column("Of its calls", f"{stopped} / {CHOSEN.count(CALLS, *TOOL)}", unit="percentunit"),
        size=(10, 8),
        link=_ITS_FINDINGS,
    )
