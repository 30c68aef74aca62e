"""Can the other dashboards be believed?"""

from grafana_foundation_sdk.models.dashboard import Dashboard

from dashboards import colours, settings
from dashboards.panels import CHOSEN, Column, board, graph, page_link, queue_link, stat, table
from dashboards.promql import DROPPED
from otel_effects.core.advice import State

_THIRD = 8, 7


def _own(name: str, *matchers: str) -> str:
    return CHOSEN.own(f"effect_processor_{name}", *matchers)


def _rate(name: str, by: str) -> str:
    return f"sum by ({by}) (rate({_own(name)}[$__rate_interval]))"


def _results_seen(name: str) -> str:
    """Only those that occur in the time range: a red line at zero looks like trouble."""
    seen = f"sum by (result) (increase({_own(name)}[$__range] @ end())) > 0"
    return f"{_rate(name, 'result')} and {seen}"


def _of_processors(query: str) -> str:
    """For metrics that every target has, since the variables' "All" matches any job."""
    return f"{query} and on (job, instance) {CHOSEN.store_up}"


def build() -> Dashboard:
    refused = _own("requests_total", 'result!="ok"')
    undelivered = _own("undelivered_notices")
    durations = _rate("ingest_duration_seconds_bucket", "le")
    cpu = f"rate({CHOSEN.own('process_cpu_seconds_total')}[$__rate_interval])"
    return board(
        "processor",
        "Agent effects: processor health",
        "Whether evidence arrives, is stored and is judged in time.",
        stat(
            "Store",
            "While no replica can read the store, spans are turned away and no verdict is shown.",
            f"min({CHOSEN.store_up}) + max({CHOSEN.store_up}) or vector(3)",
            words={
                0: ("Down", colours.BAD),
                1: ("Down for some", colours.WARNING),
                2: ("Readable", colours.GOOD),
                3: ("No processor", colours.BAD),
            },
        ),
        stat(
            "Replicas answering",
            "Processors that answered their last scrape.",
            f"count({CHOSEN.store_up}) or vector(0)",
            colour=colours.BAD,
            above={1: colours.PLAIN},
        ),
        stat(
            "Behind by",
            "How overdue the oldest deadline or announcement of a verdict is.",
            f"max({_own('lag_seconds')})",
            unit="s",
            above={settings.LAG_SECONDS: colours.BAD},
            link=page_link("Show what is waiting", state=State.WAITING),
        ),
        stat(
            "Requests turned down",
            "Their share of the export requests in this time range.",
            f"sum(increase({refused}[$__range]))"
            f" / sum(increase({_own('requests_total')}[$__range]))",
            unit="percentunit",
            decimals=1,
            above={settings.REFUSED_REQUEST_SHARE: colours.BAD},
            missing="No requests",
        ),
        stat(
            "Spans dropped",
            "Evidence that could not be used in this time range. Verdicts may lack it.",
            CHOSEN.or_zero(CHOSEN.count(DROPPED)),
            above={1: colours.WARNING},
            link=queue_link(),
        ),
        stat(
            "Verdict spans to forward",
            "They wait in the store for up to 7 days. Always 0 without --forward.",
            f"sum(max by (job) ({_own('outbox_spans')}))",
        ),
        "Intake",
        graph(
            "Export requests",
            "A sender tries again after overloaded and unavailable. Other failures lose the spans.",
            {"{{result}}": _results_seen("requests_total")},
            size=_THIRD,
            unit="reqps",
            palette={"ok": colours.GOOD, "overloaded": "yellow", "unavailable": colours.WARNING}
            | {"invalid": colours.BAD, "unauthenticated": "purple"}
            | {"too_large": "dark-red", "unsupported": "super-light-red"},
        ),
        graph(
            "Spans per second",
            "Ignored spans are not about tools. If they are many, filter them in the Collector.",
            {"{{result}}": _results_seen("spans_total")},
            size=_THIRD,
            palette={"used": colours.GOOD, "ignored": colours.QUIET, "rejected": colours.BAD},
        ),
        graph(
            "Time to commit a request",
            "From its last byte to the store's commit. An estimate from histogram buckets.",
            {
                name: f"histogram_quantile({share}, {durations})"
                for name, share in (("median", 0.5), ("p99", 0.99))
            },
            size=_THIRD,
            unit="s",
            palette={"median": colours.ACTIVITY, "p99": colours.QUIET},
        ),
        "Verdicts",
        graph(
            "Delay of deadlines and verdicts",
            "If it grows, operations pass their deadline without anyone being told.",
            {"{{job}}": f"max by (job) ({_own('lag_seconds')})"},
            size=_THIRD,
            unit="s",
        ).axis_soft_max(settings.LAG_SECONDS),
        graph(
            "Verdict spans forwarded, per second",
            "Those that failed stay in the store, and are offered again.",
            {"{{result}}": _rate("forwarded_spans_total", "result")},
            size=_THIRD,
            palette={"sent": colours.GOOD, "failed": colours.BAD},
        ).axis_soft_max(1),
        table(
            "Why spans were dropped",
            "In this time range, with the attribute that was missing or wrong.",
            DROPPED.labels,
            Column("Spans", f"{CHOSEN.count(DROPPED, *DROPPED.labels)} > 0"),
            size=_THIRD,
        ),
        graph(
            "Operations whose notification has failed",
            "They need a person, and their route's webhook has not taken its last message.",
            {"operations": CHOSEN.or_zero(f"sum(max by (job, route) ({undelivered}))")},
            size=(24, 5),
            palette={"operations": colours.BAD},
            link=queue_link(),
        ).axis_soft_max(1),
        "Replicas",
        graph(
            "Requests in flight",
            "A replica takes in 16 at a time, and answers further ones with overloaded.",
            {"{{instance}}": _own("requests_in_flight")},
            size=_THIRD,
        ).axis_soft_max(16),
        graph(
            "CPU",
            "Of one core. A replica is one Python process, so add replicas near 100%.",
            {"{{instance}}": _of_processors(cpu)},
            size=_THIRD,
            unit="percentunit",
        ),
        graph(
            "Memory",
            "Resident memory. A replica keeps its state in the store, so this should level off.",
            {"{{instance}}": _of_processors(CHOSEN.own("process_resident_memory_bytes"))},
            size=_THIRD,
            unit="bytes",
        ),
        by_tool=False,
    )
