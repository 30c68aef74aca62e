"""Are the agents getting work done, or are they only busy?"""

from grafana_foundation_sdk.builders import stat as stats
from grafana_foundation_sdk.builders import table as tables
from grafana_foundation_sdk.models.dashboard import Dashboard

from dashboards import colours, settings
from dashboards.panels import CHOSEN, Column, bars, board, graph, page_link, queue_link, stat, table
from dashboards.promql import (
    ATTEMPTS,
    CALLS,
    HARMFUL,
    NEEDS_HUMAN,
    OPERATIONS,
    REFUSALS,
    TOOL,
    UNVERIFIED,
    VERDICTS,
    VERIFIED,
    WAITING,
    WINDOW,
    WRITE_CALLS,
)
from otel_effects.core.admission import Refusal
from otel_effects.core.advice import State
from otel_effects.core.evidence import ToolClass
from otel_effects.core.verdict import Verdict

# Other refusals can meet a first call too, so they are no sign of a retry.
_BLOCKED = REFUSALS.where(
    "error",
    Refusal.ALREADY_APPLIED,
    Refusal.CLOSED,
    Refusal.IN_FLIGHT,
    Refusal.NEEDS_APPROVAL,
    Refusal.OUTCOME_UNKNOWN,
    Refusal.REQUEST_CHANGED,
)
_ITS_OPERATIONS = page_link("Show this tool's operations", *TOOL)


def build() -> Dashboard:
    return board(
        "activity",
        "Agent effects: activity and progress",
        "What agents tried to write, against what is verified to have happened.",
        _answer(),
        stat(
            "Write attempts",
            "Calls of declared writes that were sent to a provider in this time range. Reads, "
            "undeclared tools and calls that were refused before dispatch are left out.",
            CHOSEN.or_zero(CHOSEN.count(ATTEMPTS)),
            colour=colours.ACTIVITY,
        ),
        stat(
            "Verified effects",
            "Operations that a probe, a receipt or a person showed to have applied, in this time "
            "range. It does not say 'only once': one that later proves to be a duplicate stays "
            "counted here, and needs a person.",
            CHOSEN.or_zero(CHOSEN.count(VERIFIED)),
            colour=colours.QUIET,
            above={1: colours.VERDICTS[Verdict.VERIFIED_APPLIED]},
            link=page_link("Show them", verdict=Verdict.VERIFIED_APPLIED),
        ),
        stat(
            "Attempts per verified effect",
            "1 is ideal. Retries and rejections raise it, and so do tools that have no probe.",
            _attempts_per_effect(),
            size=(5, 4),
            decimals=1,
            unit="none",
            missing="None verified",
        ),
        stat(
            "Need a person now",
            "Duplicates, false successes, unsafe retries, and operations past their deadline, "
            "however old, that nobody has resolved. Click for the queue.",
            CHOSEN.or_zero(CHOSEN.current(NEEDS_HUMAN)),
            above={1: colours.STATES[State.NEEDS_HUMAN]},
            link=queue_link(),
        ),
        graph(
            "Attempts against verified effects, per minute",
            "The gap between the first two lines is activity that brought no verified progress. "
            "A verdict follows its attempt by the probe's delay and the processor's grace period.",
            {
                "attempts": CHOSEN.or_zero(CHOSEN.per_minute(ATTEMPTS)),
                "verified effects": CHOSEN.or_zero(CHOSEN.per_minute(VERIFIED)),
                "retries blocked": CHOSEN.or_zero(CHOSEN.per_minute(_BLOCKED)),
            },
            size=(12, 9),
            palette={
                "attempts": colours.ACTIVITY,
                "verified effects": colours.VERDICTS[Verdict.VERIFIED_APPLIED],
                "retries blocked": colours.QUIET,
            },
            link=queue_link(),
        ),
        table(
            "What needs a person now",
            "Click a tool for these operations on the operator page.",
            (*TOOL, "verdict"),
            Column("Operations", f"{CHOSEN.current(NEEDS_HUMAN, *TOOL, 'verdict')} > 0"),
            size=(12, 9),
            link=page_link("Show these operations", *TOOL, "verdict", state=State.NEEDS_HUMAN),
        ),
        stat(
            "Retries blocked",
            "Repeated calls that the guard refused in this time range. None reached a provider.",
            CHOSEN.or_zero(CHOSEN.count(_BLOCKED)),
            size=(8, 3),
            link=queue_link(),
        ),
        stat(
            "Waiting for evidence now",
            "Operations that are inside their deadline. Nobody has to act on them yet.",
            CHOSEN.or_zero(CHOSEN.current(WAITING)),
            size=(8, 3),
            link=page_link("Show them", state=State.WAITING),
        ),
        stat(
            "Acknowledged but unverified, in the store",
            "The provider said yes, and the tool has no probe to check it. They are not counted "
            "as progress, page nobody, and stay here until they are pruned.",
            CHOSEN.or_zero(CHOSEN.current(UNVERIFIED)),
            size=(8, 3),
            link=page_link("Show them", state=State.UNVERIFIED),
        ),
        _worst_tools(),
        bars(
            "Verdicts reached",
            "In this time range. An operation counts under each verdict that it held for the "
            "grace period, so the bars can add up to more than the operations.",
            "verdict",
            Column("Operations", f"{CHOSEN.count(VERDICTS, 'verdict')} > 0"),
            link=page_link("Show those that have it now", "verdict"),
        ),
        bars(
            "What callers saw",
            "Calls of declared writes in this time range, by transport. Those that are blocked, "
            "paused or not_sent never reached the provider. A blocked call was refused, or was "
            "answered with an earlier call's result.",
            "transport",
            Column("Calls", f"{CHOSEN.count(WRITE_CALLS, 'transport')} > 0"),
        ),
        bars(
            "Why calls were refused",
            "The guard's refusals in this time range, by the code that the agent was given.",
            "error",
            Column("Calls", f"{CHOSEN.count(REFUSALS, 'error')} > 0"),
            link=queue_link(),
        ),
        "Not counted above",
        _undeclared_tools(),
        graph(
            "Reads and undeclared calls, per minute",
            "Activity that no verdict above speaks for. Class unknown means undeclared.",
            {
                "{{class}}": CHOSEN.per_minute(
                    CALLS.where("class", ToolClass.READ, ToolClass.UNKNOWN), "class"
                )
            },
            size=(12, 6),
            palette={ToolClass.READ: colours.ACTIVITY, ToolClass.UNKNOWN: colours.QUIET},
        ),
    )


def _answer() -> stats.Panel:
    stuck = f"count({CHOSEN.busy_without_progress()})"
    progress = f"{CHOSEN.count(VERIFIED, window=WINDOW)} > 0"
    # `or` takes the first that holds.
    cases = [
        (f"{stuck} and {progress}", "Progress, but a tool is stuck", colours.WARNING),
        (stuck, "Busy, with no progress", colours.BAD),
        (progress, "Work is getting done", colours.GOOD),
        (f"{CHOSEN.count(WRITE_CALLS, window=WINDOW)} > 0", "Active, none verified", "yellow"),
        ("vector(0)", "No writes", colours.QUIET),
    ]
    first = " or ".join(f"0 * ({query}) + {number}" for number, (query, *_) in enumerate(cases))
    return stat(
        f"The last {settings.WINDOW_MINUTES} minutes",
        f"Progress is a verified effect. A tool is stuck if it had {settings.BUSY_CALLS} calls or "
        "more and none, as in the alert EffectBusyWithoutProgress. The table of tools names it.",
        f"(({first}) and on () {CHOSEN.store_up} == 1) or vector({len(cases)})",
        size=(7, 4),
        words={number: (text, colour) for number, (_, text, colour) in enumerate(cases)}
        | {len(cases): ("Processor or store is down", colours.BAD)},
        link=queue_link(),
    )


def _attempts_per_effect(*by: str) -> str:
    return f"{CHOSEN.count(ATTEMPTS, *by)} / ({CHOSEN.count(VERIFIED, *by)} > 0)"


def _worst_tools() -> tables.Panel:
    titles = "Duplicates", "False successes", "Unsafe retries"
    zeros = f"0 * {CHOSEN.current(WRITE_CALLS, *TOOL)}"  # So that every row can be sorted.
    return table(
        "Tools, worst first",
        "Declared writes. Need a person is as of now. Stuck calls are those of a tool that got "
        f"nothing verified in the last {settings.WINDOW_MINUTES} minutes. The other numbers are "
        "for this time range.",
        TOOL,
        Column(
            "Need a person",
            f"{CHOSEN.current(NEEDS_HUMAN, *TOOL)} or {zeros}",
            colour=colours.STATES[State.NEEDS_HUMAN],
        ),
        Column(
            "Stuck calls",
            f"sum by ({', '.join(TOOL)}) ({CHOSEN.busy_without_progress()}) or {zeros}",
            colour=colours.WARNING,
        ),
        Column("Attempts", CHOSEN.count(ATTEMPTS, *TOOL)),
        Column(
            "Verified",
            CHOSEN.count(VERIFIED, *TOOL),
            colour=colours.VERDICTS[Verdict.VERIFIED_APPLIED],
        ),
        Column("Per effect", _attempts_per_effect(*TOOL), unit="none", decimals=1),
        Column("Blocked", CHOSEN.count(_BLOCKED, *TOOL)),
        *(
            Column(
                title,
                CHOSEN.count(VERDICTS.where("verdict", verdict), *TOOL),
                colour=colours.VERDICTS[verdict],
            )
            for title, verdict in zip(titles, HARMFUL, strict=True)
        ),
        size=(24, 8),
        link=_ITS_OPERATIONS,
    )


def _undeclared_tools() -> tables.Panel:
    suspect = OPERATIONS.where("class", ToolClass.UNKNOWN).where("verdict", *HARMFUL)
    calls = CALLS.where("class", ToolClass.UNKNOWN)
    return table(
        "Undeclared tools",
        "They may well be reads, so they page nobody. Suspect operations are those in the store "
        "that would need a person if the tool is a write: declare those tools first.",
        TOOL,
        Column("Calls", CHOSEN.count(calls, *TOOL)),
        Column(
            "Suspect operations",
            f"{CHOSEN.current(suspect, *TOOL)} or 0 * {CHOSEN.current(calls, *TOOL)}",
        ),
        size=(12, 6),
        sort_by="Suspect operations",
        link=page_link("Show this tool's operations", *TOOL, **{"class": ToolClass.UNKNOWN}),
    )
