"""How soon is doubt about a write settled, and by what evidence?"""

from grafana_foundation_sdk.models.dashboard import Dashboard

from dashboards import colours, settings
from dashboards.panels import CHOSEN, Column, bars, board, graph, page_link, queue_link, stat, table
from dashboards.promql import (
    MAY_HAVE_APPLIED,
    NEEDS_HUMAN,
    OLDEST_OPEN,
    PROBES,
    TIME_TO_VERDICT,
    TOOL,
    UNVERIFIED,
    WAITING,
    WRITE_CALLS,
    WRITE_OPERATIONS,
)
from otel_effects.core.advice import State

_OPEN = WRITE_OPERATIONS.where("state", State.WAITING, State.NEEDS_HUMAN)
_ESTIMATE = "An estimate from histogram buckets."


def build() -> Dashboard:
    failed = CHOSEN.or_zero(CHOSEN.count(PROBES.where("result", "failed")))
    may_have_applied = CHOSEN.count(WRITE_CALLS.where("transport", *MAY_HAVE_APPLIED), *TOOL)
    unchecked = f"({may_have_applied} > 0 unless {CHOSEN.current(PROBES, *TOOL)})"
    unverified = f"({CHOSEN.current(UNVERIFIED, *TOOL)} > 0)"
    buckets = CHOSEN.count(TIME_TO_VERDICT, "verdict", "le")
    return board(
        "reconciliation",
        "Agent effects: reconciliation",
        "Open operations of declared writes, and the probes that settle them.",
        stat(
            "Waiting now",
            "Operations that are inside their deadline. Nobody has to act on them yet.",
            CHOSEN.or_zero(CHOSEN.current(WAITING)),
            link=page_link("Show them", state=State.WAITING),
        ),
        stat(
            "Oldest waiting",
            "Time since the first attempt of the oldest operation that is still waiting.",
            CHOSEN.or_zero(CHOSEN.highest(OLDEST_OPEN.where("state", State.WAITING))),
            unit="s",
            link=page_link("Show them, oldest first", state=State.WAITING),
        ),
        stat(
            "Need a person now",
            "Operations that will stay open until someone resolves them. Click for the queue.",
            CHOSEN.or_zero(CHOSEN.current(NEEDS_HUMAN)),
            above={1: colours.STATES[State.NEEDS_HUMAN]},
            link=queue_link(),
        ),
        stat(
            "Oldest needing a person",
            "Time since the first attempt of the oldest operation that needs a person.",
            CHOSEN.or_zero(CHOSEN.highest(OLDEST_OPEN.where("state", State.NEEDS_HUMAN))),
            unit="s",
            link=queue_link(),
        ),
        stat(
            "Time to verdict, p95",
            "From the first attempt to the first verdict other than indeterminate, for those "
            f"reached in this time range. Undecided operations are not in it. {_ESTIMATE}",
            f"histogram_quantile(0.95, {CHOSEN.count(TIME_TO_VERDICT, 'le')})",
            unit="s",
            decimals=1,
            missing="No verdicts",
        ),
        stat(
            "Probes that failed",
            "Their share in this time range. A failed probe proves nothing either way.",
            f"{failed} / ({CHOSEN.count(PROBES)} > 0)",
            unit="percentunit",
            above={settings.FAILED_PROBE_SHARE: colours.BAD},
            missing="No probes",
            link=page_link("Show what waits for a probe", state=State.WAITING),
        ),
        graph(
            "Open operations, by verdict",
            "Those that wait or need a person. A band that only grows is not being resolved.",
            {"{{verdict}}": CHOSEN.current(_OPEN, "verdict")},
            size=(12, 9),
            palette=colours.VERDICTS,
            link=queue_link(),
            stacked=True,
        ),
        table(
            "Open operations now",
            "Oldest first. Click a tool for these operations on the operator page.",
            (*TOOL, "state"),
            Column("Operations", f"{CHOSEN.current(_OPEN, *TOOL, 'state')} > 0"),
            Column("Oldest", CHOSEN.highest(OLDEST_OPEN, *TOOL, "state"), unit="s"),
            size=(12, 9),
            sort_by="Oldest",
            link=page_link("Show these operations", *TOOL, "state"),
        ),
        graph(
            "Age of the oldest open operation",
            "Waiting ends at an operation's deadline. Needing a person ends when someone acts.",
            {
                state: CHOSEN.or_zero(CHOSEN.highest(OLDEST_OPEN.where("state", state)))
                for state in colours.STATES
            },
            size=(8, 7),
            unit="s",
            palette=colours.STATES,
            link=queue_link(),
        ),
        graph(
            "Time to verdict",
            f"From the first attempt to the first verdict other than indeterminate. {_ESTIMATE}",
            {
                name: f"histogram_quantile({share}, {CHOSEN.per_minute(TIME_TO_VERDICT, 'le')})"
                for name, share in (("median", 0.5), ("p95", 0.95))
            },
            size=(8, 7),
            unit="s",
            palette={"median": colours.ACTIVITY, "p95": colours.QUIET},
        ),
        bars(
            "Time to each verdict, p95",
            f"For this time range. Proving absence takes at least the tool's settle. {_ESTIMATE}",
            "verdict",
            Column("Time", f"histogram_quantile(0.95, {buckets}) >= 0", unit="s", decimals=1),
            size=(8, 7),
        ),
        "Probes",
        graph(
            "Probe results, per minute",
            "Webhook reports count as probes that found something.",
            {"{{result}}": CHOSEN.per_minute(PROBES, "result")},
            palette=colours.PROBE_RESULTS,
            link=page_link("Show what waits for a probe", state=State.WAITING),
            stacked=True,
        ),
        table(
            "Probes, by tool and authority",
            "In this time range. Only an authoritative probe can show that an effect is absent. "
            "A partial one counts when it finds something, and a heuristic one never counts.",
            (*TOOL, "authority"),
            *(
                Column(
                    result.capitalize(),
                    CHOSEN.count(PROBES.where("result", result), *TOOL, "authority"),
                    colour=colour,
                )
                for result, colour in colours.PROBE_RESULTS.items()
            ),
            sort_by="Failed",
            link=page_link("Show this tool's operations", *TOOL),
        ),
        table(
            "Writes with no probe",
            "Attempts in this time range that may have applied, by tools that no probe has ever "
            "checked; and acknowledged operations in the store that none will check. For such a "
            "tool, every lost response needs a person.",
            TOOL,
            Column("Unchecked attempts", unchecked),
            Column("Acknowledged but unverified", f"{unverified} or 0 * {unchecked}"),
            size=(24, 5),
            link=page_link("Show this tool's operations", *TOOL),
        ),
    )
