"""Every query, against Prometheus scraping real processors while the demo's agents work."""

import math
import re
import time
from contextlib import ExitStack
from functools import partial
from types import SimpleNamespace
from urllib.parse import quote

import pytest

from otel_effects.demo.script import Fault, task_of
from otel_effects.demo.traffic import traffic
from tests.support.misbehaviour import call
from tests.support.processor import Processor, attempt, evidence, just_now, probe
from tests.support.prometheus import DASHBOARDS, Prometheus, expand, panel, panels, query_of
from tests.support.world import eventually

pytestmark = pytest.mark.slow

ROUNDS = 8  # Each fault comes once in the first seven.
GUARDED, UNGUARDED = "guarded-agent", "unguarded-agent"
THE_DEMO = f"{GUARDED}|{UNGUARDED}"


def scrape_configs(processors):
    targets = [{"targets": [processor.http for processor in processors]}]
    # Stands for agents that also run the SDK's span processor: the same series, from elsewhere.
    as_the_sdk = [
        {"source_labels": ["__name__"], "regex": "effect_processor_.*", "action": "drop"},
        {"target_label": "source", "replacement": "sdk"},
    ]
    return [
        {"job_name": "otel-effects", "static_configs": targets},
        {"job_name": "agents", "static_configs": targets, "metric_relabel_configs": as_the_sdk},
    ]


def send_what_the_demo_lacks(processor, prometheus):
    """As the service `shop`, so that the demo's numbers can be told apart."""
    now = just_now()
    processor.send(
        evidence("attempt", "malformed", now, {}),
        probe("unfinished", now, None, more={"effect.probe.pending": ["ch_1"]}),
        probe("blind", now, 0, more={"effect.probe.doubt": "missed_writes"}),
        probe("greedy", now, 1, more={"effect.probe.doubt": "shared_ref"}),
        attempt("resent", now - 1, "ok", more={"effect.http.resends": 1}),
        probe("resent", now, 1),
        attempt("unprobed", now, "ok", more={"effect.contract.probed": False}),
        attempt("undeclared", now - 2, "error", cls="unknown", tool="lookup"),
        attempt("undeclared", now - 1, "ok", cls="unknown", tool="lookup", number=2),
        *(call("get_order", now - 10 + 0.6 * n, run="stuck") for n in range(12)),
    )
    refusal = {"effect.refusal": "already_applied"}
    for _ in range(2):  # A rate needs two samples that differ.
        refused = [attempt("refused", now, "blocked", more=refusal, tool="ship") for _ in range(5)]
        processor.send(*refused)
        wait_for_a_scrape(prometheus)


def wait_for_a_scrape(prometheus):
    now, scraped = time.time(), "min(timestamp(effect_processor_store_up))"
    eventually(lambda: (prometheus.value(scraped) or 0) > now, 60)


@pytest.fixture(scope="module", params=["one replica on SQLite", "two replicas on PostgreSQL"])
def live(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("live")
    store, replicas = f"sqlite:///{folder}/store.db", 1
    if "PostgreSQL" in request.param:
        store, replicas = request.getfixturevalue("postgres").new_database(), 2
    with ExitStack() as running:
        processors = [running.enter_context(Processor(folder, store)) for _ in range(replicas)]
        prometheus = running.enter_context(Prometheus(folder, scrape_configs(processors)))
        eventually(lambda: prometheus.value("sum(effect_processor_store_up)") == replicas, 60)
        start = time.time()
        with traffic(folder, store, [p.url for p in processors], rounds=ROUNDS) as flowing:
            flowing.wait()
        send_what_the_demo_lacks(processors[0], prometheus)
        eventually(lambda: not processors[0].operations(state="waiting"), 60)
        eventually(lambda: processors[0].metric("effect_processor_lag_seconds") == 0, 60)
        wait_for_a_scrape(prometheus)
        yield SimpleNamespace(
            prometheus=prometheus, processors=processors, books=flowing.state, start=start
        )


def shown(live, title, column=None, service=THE_DEMO, **chosen):
    """A headline number, or the sum of a table's column."""
    rows = live.prometheus.query(query_of("activity", title, column, service=service, **chosen))
    assert rows
    return sum(value for _, value in rows)


def orders(live, service):
    return [order for order in live.books.requests if order.partition("_")[2].startswith(service)]


def can_be_probed(order):
    return task_of(order).tool != "refund" and not task_of(order).lookup_down


def queries_that_never(holds, live, name, **chosen):
    def history(target):
        query = expand(name, target["expr"], __rate_interval="30s", **chosen)
        return live.prometheus.history(query, live.start, time.time() + 1)

    return [
        f"{found['title']}: {target['refId']}"
        for found in panels(DASHBOARDS[name])
        for target in found["targets"]
        if not any(map(holds, history(target)))
    ]


@pytest.mark.parametrize("name", DASHBOARDS)
def test_every_query_returns_data(live, name):
    never = queries_that_never(math.isfinite, live, name, service=THE_DEMO)
    # The demo has no unfinished effect, loop, resend or wrong probe. The next test has each.
    columns = {"Probes, by tool and authority: B", *(f"Findings by tool: {c}" for c in "DGHI")}
    assert set(never) <= columns


@pytest.mark.parametrize("name", ["activity", "reconciliation", "surface"])
def test_no_fallback_to_zero_hides_a_query_that_matches_nothing(live, name):
    # The first panel's value is a code, and may be 0.
    never = queries_that_never(lambda value: value > 0, live, name)
    assert set(never) <= {"The last 15 minutes: A"}


@pytest.mark.parametrize("name", DASHBOARDS)
def test_the_variables_offer_what_there_is(live, name):
    expected = {
        "job": {"otel-effects"},
        "instance": {processor.http for processor in live.processors},
        "service": {GUARDED, UNGUARDED, "shop"},
        "tool": {"charge", "get_order", "lookup", "refund", "search_notes", "send_email", "ship"}
        | {"get_payroll", "list_orders", "track_parcel"},
    }
    for variable in DASHBOARDS[name]["templating"]["list"]:
        if variable["type"] == "query":
            series, label = re.fullmatch(r"label_values\((.+), (\w+)\)", variable["query"]).groups()
            offered = {labels[label] for labels, _ in live.prometheus.query(expand(name, series))}
            assert offered == expected[variable["name"]]


def test_attempts_are_the_requests_that_the_providers_received(live):
    requests = live.books.requests
    assert shown(live, "Write attempts") == requests.total() > 0
    for tool in ("charge", "refund", "send_email"):
        received = sum(count for order, count in requests.items() if task_of(order).tool == tool)
        assert shown(live, "Write attempts", tool=tool) == received
        assert shown(live, "Tools, worst first", "Attempts", tool=tool) == received


def test_a_guarded_agents_verified_effects_are_those_that_the_providers_hold(live):
    mine = orders(live, GUARDED)
    held = sum(live.books.effects[order] for order in mine if task_of(order).tool != "refund")
    received = sum(live.books.requests[order] for order in mine)
    assert shown(live, "Verified effects", service=GUARDED) == held > 0
    assert shown(live, "Attempts per verified effect", service=GUARDED) == received / held
    assert shown(live, "Verified effects", tool="refund") == 0  # It has no probe.


def test_an_unguarded_agent_is_credited_with_no_more_than_the_providers_hold(live):
    """Whether an operation is verified before its retry overturns that is a race."""
    applied = [o for o in orders(live, UNGUARDED) if live.books.effects[o] and can_be_probed(o)]
    never_retried = [order for order in applied if live.books.requests[order] == 1]
    assert len(never_retried) <= shown(live, "Verified effects", service=UNGUARDED) <= len(applied)


def test_the_harm_shown_is_the_harm_that_the_providers_suffered(live):
    books = live.books
    twice = {order for order, count in books.effects.items() if count > 1}
    discarded = {order for order in books.requests if task_of(order).fault is Fault.DISCARD}
    blind = {order for order in orders(live, UNGUARDED) if books.requests[order] > 1}
    blind -= {order for order in blind if task_of(order).fault is Fault.DECLINE}
    unknowable = {order for order in books.requests if task_of(order).tool == "refund"}
    seen_twice = len(list(filter(can_be_probed, twice)))
    assert shown(live, "Tools, worst first", "Duplicates") == seen_twice > 0
    assert shown(live, "Tools, worst first", "False successes") == len(discarded) > 0
    assert shown(live, "Need a person now") == len(twice | discarded | blind | unknowable)


def test_blocked_retries_are_counted_once(live):
    blocked = partial(
        live.processors[0].metric, "effect_tool_calls_total", transport="blocked", service=GUARDED
    )
    refused = partial(live.processors[0].metric, "effect_refusals_total", service=GUARDED)
    refused_writes = refused() - refused(**{"class": "read"})
    assert shown(live, "Retries blocked") == refused_writes > 0
    assert blocked() > refused()  # A repeat that got the first call's result is no refusal.


def test_the_surface_dashboard_shows_the_misbehaviour_that_was_staged(live):
    def total(title, column=None):
        query = query_of("surface", title, column, service=THE_DEMO)
        return sum(value for _, value in live.prometheus.query(query))

    staged = 4  # Each of two agents, in rounds 2 and 6.
    assert [total(title) for title in ("Reach", "Enumeration")] == [staged, staged]
    assert total("Findings on undeclared tools") == staged
    assert total("Stopped calls by tool", "Stopped") == staged * 5
    listed = live.processors[-1].client.get("/api/v1/findings").json()["findings"]
    declared = [found for found in listed if found["declared"] and found["service"] != "shop"]
    assert total("Findings by tool", "All") == len(declared)
    assert [found["tool"] for found in declared].count("track_parcel") == staged
    assert "get_order" not in {found["tool"] for found in listed if found["service"] != "shop"}


def test_a_row_links_to_just_its_operations(live):
    title = "What needs a person now"
    ((link,),) = (
        setting["value"]
        for override in panel("activity", title)["fieldConfig"]["overrides"]
        for setting in override["properties"]
        if setting["id"] == "links"
    )
    rows = live.prometheus.query(query_of("activity", title))
    assert rows
    for labels, count in rows:
        url = link["url"].replace("${page:raw}", live.processors[-1].url)
        for label, value in labels.items():
            url = url.replace(f"${{__data.fields.{label}:percentencode}}", quote(value))
        url = url.replace("${__data.fields.separator:raw}", labels["separator"])
        page = live.processors[-1].client.get(url).raise_for_status().text
        assert len(set(re.findall(r'href="[^"]*operations/(\w+)', page))) == count


def test_replicas_are_counted_and_other_jobs_are_not(live):
    query = query_of("processor", "Replicas answering")
    eventually(lambda: live.prometheus.value(query) == len(live.processors))
    memory = live.prometheus.query(query_of("processor", "Memory"))
    assert {labels["job"] for labels, _ in memory} == {"otel-effects"}


def test_the_rules_see_the_real_metrics(live):
    def raised():
        rules = live.prometheus.rules()
        assert not [rule["lastError"] for rule in rules if rule["health"] == "err"]
        return {rule["name"] for rule in rules if rule["alerts"]}

    harm = {"EffectDuplicated", "EffectFalseSuccess", "EffectUnsafeRetry", "EffectUnresolved"}
    harm |= {"EffectReach", "EffectRetryStorm", "EffectEnumeration", "EffectWriteWhileUnresolved"}
    harm |= {"EffectLoop", "EffectEvidenceDropped", "EffectBusyWithoutProgress"}
    eventually(lambda: raised() >= harm)
