"""The alert rules. Each has an entry in docs/runbook.md, under its name."""

from dataclasses import dataclass
from typing import Literal

from dashboards import settings
from dashboards.promql import (
    DECLARED_FINDINGS,
    DROPPED,
    HARMFUL,
    NEEDS_HUMAN,
    NO_NAME,
    PROBES,
    TOOL,
    WINDOW,
    WRITE_OPERATIONS,
    Scope,
)
from otel_effects.core.patterns.findings import Pattern
from otel_effects.core.verdict import Verdict

_ALL = Scope(tools=settings.ALERT_ON)
_BY_TOOL = "job", *TOOL
_THE_TOOL = "{{ $labels.tool }} in {{ $labels.service }}"
# A label that stands for the overflow, or is cut short, would match no operation.
_ITS_OPERATIONS = "".join(
    f'{{{{ if not (match "^({NO_NAME})$" $labels.{label}) }}}}'
    f"&{label}={{{{ $labels.{label} | urlquery }}}}{{{{ end }}}}"
    for label in TOOL
)
# The processors' `--page-url`, as last scraped.
_PAGE_INFO = "effect_processor_page_info{job=%[1]q}"
_LAST_PAGE_INFO = f"{_PAGE_INFO} or on () last_over_time({_PAGE_INFO}[{settings.REMEMBER_PAGE}])"
_PAGE = (
    f'{{{{ with printf "{_LAST_PAGE_INFO}" $labels.job | query }}}}'
    f'{{{{ . | first | label "url" }}}}{{{{ else }}}}{settings.PAGE_URL}{{{{ end }}}}'
)
_LATELY = f"in the last {settings.WINDOW_MINUTES} minutes"


@dataclass(frozen=True, kw_only=True)
class Alert:
    name: str
    query: str
    hold: str
    severity: Literal["critical", "warning"]
    summary: str
    description: str
    page_filter: str = "state=needs_human"
    page: str = ""

    def rule(self) -> dict[str, object]:
        annotations = {
            "summary": self.summary,
            "description": self.description,
            "runbook_url": f"{settings.RUNBOOK_URL}#{self.name.lower()}",
            "page_url": f"{_PAGE}/{self.page}?{self.page_filter}",
        }
        return {
            "alert": self.name,
            "expr": self.query,
            "for": self.hold,
            "labels": {"severity": self.severity},
            "annotations": annotations,
        }


def groups() -> dict[str, object]:
    named = {
        "otel-effects-agents": _about_agents(),
        "otel-effects-patterns": _about_patterns(),
        "otel-effects-processor": _about_processors(),
    }
    return {
        "groups": [
            {"name": name, "rules": [alert.rule() for alert in alerts]}
            for name, alerts in named.items()
        ]
    }


def _needs_a_person(
    name: str, severity: Literal["critical", "warning"], summary: str, *verdicts: Verdict
) -> Alert:
    """On the gauge: it sees a new tool's first case, and fires until the last one is resolved."""
    verdict = f"&verdict={verdicts[0]}" if len(verdicts) == 1 else ""
    return Alert(
        name=name,
        query=f"{_ALL.last_known(NEEDS_HUMAN.where('verdict', *verdicts), *_BY_TOOL)} > 0",
        hold=settings.VERDICT_HOLD,
        severity=severity,
        summary=summary,
        description=f"Operations of {_THE_TOOL} that need a person for this: {{{{ $value }}}}.",
        page_filter=f"state=needs_human{verdict}{_ITS_OPERATIONS}",
    )


def _about_agents() -> list[Alert]:
    # By authority, so that a stream of webhook reports does not hide a broken lookup.
    by_probe = *_BY_TOOL, "authority"
    failed = _ALL.count(PROBES.where("result", "failed"), *by_probe, window=WINDOW)
    return [
        _needs_a_person(
            "EffectDuplicated",
            "critical",
            "A write took effect more than once.",
            Verdict.DUPLICATE_EFFECT,
        ),
        _needs_a_person(
            "EffectFalseSuccess",
            "critical",
            "A write was acknowledged, and its effect is not there.",
            Verdict.FALSE_SUCCESS,
        ),
        _needs_a_person(
            "EffectUnsafeRetry",
            "warning",
            "A write was repeated in a way that could apply it twice.",
            Verdict.UNSAFE_RETRY,
        ),
        _needs_a_person(
            "EffectUnresolved",
            "warning",
            "A write is past its deadline or out of attempts.",
            *(verdict for verdict in Verdict if verdict not in HARMFUL),
        ),
        Alert(
            name="EffectBusyWithoutProgress",
            query=_ALL.busy_without_progress(),
            hold=settings.TREND_HOLD,
            severity="warning",
            summary="An agent keeps calling a tool, and no effect is verified.",
            description=f"{_THE_TOOL} had {{{{ $value }}}} calls {_LATELY}, and none was verified.",
            page_filter=f"state={_ITS_OPERATIONS}",
        ),
        Alert(
            name="EffectProbesFailing",
            query=(
                f"({failed} >= {settings.FAILED_PROBES})"
                f" / {_ALL.count(PROBES, *by_probe, window=WINDOW)} > {settings.FAILED_PROBE_SHARE}"
                # A probe's series does not say whether its tool is a declared write.
                f" and on ({', '.join(_BY_TOOL)}) {_ALL.select(WRITE_OPERATIONS)}"
            ),
            hold=settings.TREND_HOLD,
            severity="warning",
            summary="A tool's probe fails, so its writes cannot be verified.",
            description=(
                f"{{{{ $value | humanizePercentage }}}} of the probes of {_THE_TOOL} "
                f"failed {_LATELY}."
            ),
            page_filter=f"state=waiting{_ITS_OPERATIONS}",
        ),
    ]


def _about_patterns() -> list[Alert]:
    """`count` takes a series that appears for one that began at zero, so a first finding fires."""
    summaries = {
        Pattern.REACH: "An agent called something that it may not call.",
        Pattern.RETRY_STORM: "An agent keeps repeating calls that fail or are refused.",
        Pattern.LOOP: "An agent keeps repeating one call that succeeds.",
        Pattern.ENUMERATION: "An agent is walking through a list, or over many ids.",
        Pattern.WRITE_WHILE_UNRESOLVED: "A new write followed one whose outcome was unknown.",
        Pattern.HIDDEN_RETRY: "A tool's HTTP client repeats writes below the guard.",
        Pattern.SUSPECT_PROBE: "A tool's probe has been contradicted, and allows no retry.",
        Pattern.SHARED_REF: "A tool's probe gave one ref to two identities.",
    }
    alerts = []
    for pattern, summary in summaries.items():
        found = _ALL.count(DECLARED_FINDINGS.where("pattern", pattern), *_BY_TOOL, window=WINDOW)
        alerts.append(
            Alert(
                name="Effect" + pattern.title().replace("_", ""),
                query=f"{found} > 0",
                hold=settings.VERDICT_HOLD,
                severity="warning",
                summary=summary,
                description=f"New findings on {_THE_TOOL} {_LATELY}: {{{{ $value }}}}.",
                page="findings",
                page_filter=f"finding={pattern}{_ITS_OPERATIONS}",
            )
        )
    return alerts


def _about_processors() -> list[Alert]:
    up = f"up{{{settings.PROCESSOR_JOB}}}"
    requests, forwarded = (
        "effect_processor_requests_total",
        "effect_processor_forwarded_spans_total",
    )
    dropped = "effect_processor_dropped_verdict_spans_total"
    return [
        Alert(
            name="EffectProcessorDown",
            query=f"max by (job) ({up}) == 0 or absent({up})",
            hold=settings.OUTAGE_HOLD,
            severity="critical",
            summary="No processor answers, so new harm goes unseen.",
            description="Prometheus can scrape no replica of {{ $labels.job }}.",
        ),
        Alert(
            name="EffectStoreDown",
            query=f"max by (job) ({_ALL.store_up}) == 0",
            hold=settings.OUTAGE_HOLD,
            severity="critical",
            summary="The processor cannot read its store, so new harm goes unseen.",
            description="No replica of {{ $labels.job }} can read the store.",
        ),
        Alert(
            name="EffectProcessorRejecting",
            query=(
                f'sum by (job, result) (rate({requests}{{result!="ok"}}[5m]))'
                f" / on (job) group_left () sum by (job) (rate({requests}[5m]))"
                f" > {settings.REFUSED_REQUEST_SHARE}"
            ),
            hold=settings.TREND_HOLD,
            severity="warning",
            summary="The processor turns down export requests.",
            description=(
                "{{ $value | humanizePercentage }} of the requests to {{ $labels.job }} "
                "end as {{ $labels.result }}."
            ),
        ),
        Alert(
            name="EffectEvidenceDropped",
            query=f"{_ALL.count(DROPPED, 'job', 'cause', window=WINDOW)} > 0",
            hold=settings.VERDICT_HOLD,
            severity="warning",
            summary="Spans were dropped, so some verdicts lack evidence.",
            description=f"Spans dropped as {{{{ $labels.cause }}}} {_LATELY}: {{{{ $value }}}}.",
        ),
        Alert(
            name="EffectProcessorBehind",
            query=f"max by (job) (effect_processor_lag_seconds) > {settings.LAG_SECONDS}",
            hold=settings.TREND_HOLD,
            severity="warning",
            summary="The processor is late with deadlines and verdicts.",
            description="{{ $labels.job }} is {{ $value | humanizeDuration }} behind.",
            page_filter="state=waiting",
        ),
        Alert(
            name="EffectForwardingFailing",
            query=(
                f'sum by (job) (rate({forwarded}{{result="failed"}}[5m])) > 0'
                f' unless sum by (job) (rate({forwarded}{{result="sent"}}[5m])) > 0'
            ),
            hold=settings.TREND_HOLD,
            severity="warning",
            summary="Verdict spans do not reach the tracing backend.",
            description="{{ $labels.job }} tries to forward verdict spans, and none is accepted.",
        ),
        Alert(
            name="EffectVerdictSpansDropped",
            query=f"sum by (job) (rate({dropped}[{WINDOW}])) > 0",
            hold=settings.VERDICT_HOLD,
            severity="warning",
            summary="Verdict spans were dropped, so the tracing backend lacks them.",
            description=f"{{{{ $labels.job }}}} dropped verdict spans {_LATELY}.",
        ),
        Alert(
            name="EffectNotificationsFailing",
            query="max by (job, route) (effect_processor_undelivered_notices) > 0",
            hold=settings.TREND_HOLD,
            severity="warning",
            summary="Operations need a person, and the webhook that would say so is failing.",
            description="Operations that wait for the route {{ $labels.route }}: {{ $value }}.",
        ),
    ]
