"""The rules under `promtool test rules`. Every case also asserts that no other alert fires."""

from dataclasses import dataclass, field

import pytest
from ruamel.yaml import YAML

from tests.support.prometheus import (
    RULE_FILE,
    calls,
    check_rules,
    operations,
    replica,
    selector,
    stored,
    verified,
)

pytestmark = pytest.mark.slow

RULES = {
    rule["alert"]: rule
    for group in YAML(typ="safe").load(RULE_FILE)["groups"]
    for rule in group["rules"]
}
JOB = {"job": "otel-effects"}
CHARGE = JOB | {"service": "shop", "tool": "charge"}
FIRING = 'count by (alertname) (ALERTS{alertstate="firing"})'
EVER_FIRED = 'count by (alertname) (max_over_time(ALERTS{alertstate="firing"}[3h]))'
# No series for ten minutes, as for a tool never seen. Then one operation, resolved in minute 50.
FIRST_EVER = "_x10 1x39 0x70"
# Two a minute, until minute 50.
STEADY = "0+2x50 100x69"
ONE_OPERATION = "Operations of charge in shop that need a person for this: 1."


def own(name, values, **labels):
    return {selector(f"effect_processor_{name}", **JOB, instance="a", **labels): values}


def probes(result, values, authority="authoritative", **labels):
    return stored("effect_probes_total", values, result=result, authority=authority, **labels)


def copied(series, **changes):
    """The same series with other labels: `instance=("a", "b")`."""
    for label, (old, new) in changes.items():
        series = {k.replace(f'{label}="{old}"', f'{label}="{new}"'): v for k, v in series.items()}
    return series


def only(*names):
    return {selector("", alertname=name): 1 for name in names}


@dataclass
class Trouble:
    """It is going on in minute 40, and long over in minute 90."""

    series: dict
    description: str
    labels: dict = field(default_factory=CHARGE.copy)
    page_filter: str | None = None
    page: str = ""


def harm(verdict):
    series = operations(verdict, "needs_human", FIRST_EVER)
    return Trouble(series, ONE_OPERATION, page_filter=f"state=needs_human&verdict={verdict}&")


def findings(pattern, values, declared="true", **labels):
    return stored("effect_findings_total", values, pattern=pattern, declared=declared, **labels)


def first_finding(pattern):
    """Of a tool that has no series until then."""
    description = "New findings on charge in shop in the last 15 minutes: 1."
    series = findings(pattern, "_x35 1x85")
    return Trouble(series, description, page_filter=f"finding={pattern}&", page="findings")


TROUBLES = {
    "EffectReach": first_finding("reach"),
    "EffectRetryStorm": first_finding("retry_storm"),
    "EffectLoop": first_finding("loop"),
    "EffectEnumeration": first_finding("enumeration"),
    "EffectWriteWhileUnresolved": first_finding("write_while_unresolved"),
    "EffectHiddenRetry": first_finding("hidden_retry"),
    "EffectSuspectProbe": first_finding("suspect_probe"),
    "EffectSharedRef": first_finding("shared_ref"),
    "EffectDuplicated": harm("duplicate_effect"),
    "EffectFalseSuccess": harm("false_success"),
    "EffectUnsafeRetry": harm("unsafe_retry"),
    "EffectUnresolved": Trouble(
        operations("indeterminate", "needs_human", FIRST_EVER),
        ONE_OPERATION,
        page_filter="state=needs_human&",
    ),
    "EffectBusyWithoutProgress": Trouble(
        # Prometheus 3 leaves a window's first instant out, so nothing happens in minute 26.
        calls("no_response", "0+2x25 50+2x24 98x69") | verified("7x120"),
        "charge in shop had 28 calls in the last 15 minutes, and none was verified.",
        page_filter="state=&",
    ),
    "EffectProbesFailing": Trouble(
        probes("failed", STEADY)
        | probes("found", "0+50x120", "partial")
        | operations("indeterminate", "waiting", "1x120"),
        "100% of the probes of charge in shop failed in the last 15 minutes.",
        CHARGE | {"authority": "authoritative"},
        page_filter="state=waiting&",
    ),
    "EffectProcessorDown": Trouble(
        {selector("up", **JOB, instance="a"): "1x9 0x39 1x70"} | own("store_up", "1x9 _x40 1x70"),
        "Prometheus can scrape no replica of otel-effects.",
        JOB,
    ),
    "EffectStoreDown": Trouble(
        own("store_up", "1x9 0x39 1x70"), "No replica of otel-effects can read the store.", JOB
    ),
    "EffectProcessorRejecting": Trouble(
        own("requests_total", STEADY, protocol="grpc", result="unauthenticated")
        | own("requests_total", "0+6x120", protocol="http", result="ok"),
        "25% of the requests to otel-effects end as unauthenticated.",
        JOB | {"result": "unauthenticated"},
    ),
    "EffectEvidenceDropped": Trouble(
        stored("effect_evidence_dropped_total", "_x35 1x85", cause="malformed", attribute="a"),
        "Spans dropped as malformed in the last 15 minutes: 1.",
        JOB | {"cause": "malformed"},
    ),
    "EffectProcessorBehind": Trouble(
        own("lag_seconds", "0x9 90x39 0x70"), "otel-effects is 1m 30s behind.", JOB
    ),
    "EffectForwardingFailing": Trouble(
        own("forwarded_spans_total", STEADY, result="failed")
        | own("forwarded_spans_total", "9x120", result="sent"),
        "otel-effects tries to forward verdict spans, and none is accepted.",
        JOB,
    ),
    "EffectVerdictSpansDropped": Trouble(
        own("dropped_verdict_spans_total", "0x34 1x85"),
        "otel-effects dropped verdict spans in the last 15 minutes.",
        JOB,
    ),
    "EffectNotificationsFailing": Trouble(
        own("undelivered_notices", "_x10 3x39 stale", route="payments"),
        "Operations that wait for the route payments: 3.",
        JOB | {"route": "payments"},
    ),
}


@pytest.mark.parametrize("crowded", [False, True], ids=["alone", "two replicas and the SDK"])
@pytest.mark.parametrize("name", RULES)
def test_an_alert_fires_once_says_why_and_ends(tmp_path, name, crowded):
    trouble, rule = TROUBLES[name], RULES[name]
    series = replica() | trouble.series
    page = "https://effects.example" if crowded else "http://127.0.0.1:14318"
    if crowded:
        series |= own("page_info", "1x9 stale", url=page)  # It is remembered through an outage.
        shared = {key: values for key, values in series.items() if "source=" in key}
        series |= copied(series, instance=("a", "b"))
        series |= copied(shared, instance=("a", "agent"), source=("processor", "sdk"))
    annotations = rule["annotations"] | {"description": trouble.description}
    query = "state=waiting" if name == "EffectProcessorBehind" else "state=needs_human"
    if trouble.page_filter is not None:
        query = f"{trouble.page_filter}service=shop&tool=charge"
    annotations["page_url"] = f"{page}/{trouble.page}?{query}"
    expected = {"exp_labels": trouble.labels | rule["labels"], "exp_annotations": annotations}
    check_rules(
        tmp_path,
        series,
        alerts=[{"alertname": name, "eval_time": "40m", "exp_alerts": [expected]}],
        answers=[(90, FIRING, {}), (90, EVER_FIRED, only(name))],
    )


HARMLESS = {
    "nothing has happened yet": {},
    "work gets done": calls("ok", STEADY) | verified(STEADY) | probes("found", STEADY),
    "some calls fail, and work gets done": calls("error", "0+20x120") | verified("0+1x120"),
    "a tool's first verified effect": calls("error", "0+1x20 20x99") | verified("_x15 1x105"),
    "acknowledged writes wait for a slow probe": calls("ok", STEADY)
    | operations("indeterminate", "waiting", STEADY)
    | probes("absent", STEADY),
    "a lost response waits, and a few retries are refused": calls("no_response", "_x10 1x110")
    | calls("blocked", "_x11 1+1x5 6x100")
    | operations("indeterminate", "waiting", "_x10 1x110"),
    "writes with no probe": calls("ok", STEADY) | operations("indeterminate", "unverified", STEADY),
    "honest rejections": calls("rejected", STEADY)
    | operations("verified_not_applied", "done", STEADY),
    "calls wait for approval": calls("paused", STEADY),
    "reads fail": calls("error", STEADY, class_="read"),
    "an undeclared tool": calls("error", STEADY, class_="unknown")
    | probes("failed", STEADY)
    | operations("unsafe_retry", "unverified", STEADY, class_="unknown")
    | operations("duplicate_effect", "needs_human", STEADY, class_="unknown"),
    "findings on an undeclared tool": findings("reach", STEADY, "false", class_="unknown"),
    "old findings, and a new Prometheus": findings("retry_storm", "7x120"),
    "a duplicate that was resolved": operations("duplicate_effect", "done", "1x120")
    | operations("duplicate_effect", "needs_human", "0x120"),
    "evidence out of order": operations("unsafe_retry", "needs_human", "_x10 1 1 0x108"),
    "only the SDK sees trouble": calls("error", STEADY, source="sdk")
    | operations("duplicate_effect", "needs_human", STEADY, source="sdk")
    | stored("effect_evidence_dropped_total", STEADY, cause="overflow", source="sdk"),
    "old failures, and a new Prometheus": calls("error", "500x120")
    | probes("failed", "500x120")
    | operations("verified_applied", "done", "1x120")
    | stored("effect_evidence_dropped_total", "500x120", cause="malformed"),
    "a probe fails now and then": probes("failed", "0+1x120")
    | probes("found", "0+3x120")
    | operations("verified_applied", "done", "1x120"),
    "one replica of two is down": {selector("up", **JOB, instance="b"): "0x120"},
    "another job is down": {selector("up", job="node", instance="b"): "0x120"},
    "a restart": {selector("up", **JOB, instance="a"): "1x9 0 0 1x108"}
    | own("store_up", "1x9 _ _ 1x108"),
    "a moment of overload": own("requests_total", "0x9 50x110", result="overloaded")
    | own("requests_total", "0+6x120", result="ok")
    | own("lag_seconds", "0x9 90x3 0x106"),
    "forwarding works at the second try": own("forwarded_spans_total", STEADY, result="failed")
    | own("forwarded_spans_total", STEADY, result="sent"),
}


@pytest.mark.parametrize("case", HARMLESS)
def test_nobody_is_paged_when(tmp_path, case):
    check_rules(tmp_path, replica() | HARMLESS[case], answers=[(90, EVER_FIRED, {})])


def test_the_very_first_duplicate_of_a_new_tool_fires_after_the_hold_time(tmp_path):
    series = replica() | operations("duplicate_effect", "needs_human", FIRST_EVER)
    answers = [(11, FIRING, {}), (12, FIRING, only("EffectDuplicated"))]
    check_rules(tmp_path, series, answers=answers)


def test_an_outage_of_the_store_does_not_end_an_alert(tmp_path):
    series = replica("1x19 0x100") | operations("duplicate_effect", "needs_human", "1x19 stale")
    answers = [(minute, FIRING, only("EffectDuplicated", "EffectStoreDown")) for minute in (22, 70)]
    check_rules(tmp_path, series, answers=answers)


def test_a_replica_that_is_gone_does_not_keep_an_alert_firing(tmp_path):
    series = replica() | operations("duplicate_effect", "needs_human", "1x19 0x100")
    series |= operations("duplicate_effect", "needs_human", "1x9 stale", instance="gone")
    answers = [(19, FIRING, only("EffectDuplicated")), (20, FIRING, {})]
    check_rules(tmp_path, series, answers=answers)


def test_separate_deployments_alert_separately(tmp_path):
    series = replica() | operations("duplicate_effect", "needs_human", "1x120")
    series |= copied(series, job=("otel-effects", "other"))
    check_rules(tmp_path, series, answers=[(9, FIRING, {'{alertname="EffectDuplicated"}': 2})])


def test_a_processor_that_was_never_discovered_is_down(tmp_path):
    series = {selector("up", job="node"): "1x120"}
    check_rules(tmp_path, series, answers=[(9, FIRING, only("EffectProcessorDown"))])


@pytest.mark.parametrize("verdict", ["verified_applied", "verified_not_applied"])
def test_an_unmet_outcome_or_a_spent_retry_budget_is_unresolved(tmp_path, verdict):
    series = replica() | operations(verdict, "needs_human", FIRST_EVER)
    check_rules(tmp_path, series, answers=[(40, FIRING, only("EffectUnresolved"))])


@pytest.mark.parametrize("transport", ["blocked", "ok"])
def test_repeating_finished_work_is_busy_though_another_tool_progresses(tmp_path, transport):
    series = replica() | calls(transport, STEADY) | verified("1x120")
    series |= operations("verified_applied", "done", "1x120") | verified(STEADY, tool="refund")
    check_rules(tmp_path, series, answers=[(40, FIRING, only("EffectBusyWithoutProgress"))])
