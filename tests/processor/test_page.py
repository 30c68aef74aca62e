"""Finding things on the operator page, in a real browser. The acts are in test_page_acts.py."""

import shlex
import time
from contextlib import suppress

import pytest

from otel_effects import NotApplied, run
from otel_effects.runtime.engine import using
from tests.support import otlp
from tests.support.cli import cli
from tests.support.page import Person
from tests.support.processor import (
    OPERATOR,
    SEND,
    TOKENS,
    Processor,
    attempt,
    bearer,
    evidence,
    just_now,
    probe,
)
from tests.support.world import FakeClock, World, eventually, refused

pytestmark = pytest.mark.slow

MARKUP = "<img src=x onerror=alert(1)></textarea><b id=injected>\"'&amp;"


@pytest.fixture(scope="module")
def processor(tmp_path_factory):
    """One for the whole module, whose tests use services and ids of their own."""
    folder = tmp_path_factory.mktemp("page")
    with Processor(folder, f"sqlite:///{folder}/store.db", env=TOKENS) as processor:
        yield processor


@pytest.fixture
def person(page, processor):
    return Person(page, processor.url).open("/sign-in").sign_in()


@pytest.fixture
def agent(processor, request):
    """Its ledger is the processor's store, and its service is named after the test."""
    clock = FakeClock(round(time.time() - 7200))
    with (
        World(processor.store, clock=clock, service=request.node.name) as world,
        using(world.engine),
    ):
        yield world


def in_run(run_id):
    return {"effect.run.id": run_id}


def test_find_an_operation_resolve_it_and_the_agent_proceeds(serve, store_url, page, provider):
    processor = serve(store=store_url, env=TOKENS)
    processor.send(attempt("other", 0, "ok", tool="mail"), probe("other", 1, 1))
    an_hour_ago = FakeClock(round(otlp.LAST_YEAR + just_now() - 3600))
    with World(store_url, clock=an_hour_ago) as world, using(world.engine), run("chat/42"):
        charge = provider.tool(probe=None, keep=["order"])
        provider.fail("drop")
        with pytest.raises(TimeoutError):
            charge("A1")
        world.skip(3600)
        assert refused(charge, "A1").error == "needs_approval"
        eventually(lambda: processor.operations(state="needs_human"))

        person = Person(page, processor.url).open("/?state=needs_human")
        assert "not the operator token" in person.sign_in(SEND).alert
        assert person.sign_in().tools == ["charge"]
        person.follow("charge")
        for words in ("It may still have taken effect.", "A person must look", "A1", "no probe"):
            assert words in person.text()
        assert "does not unlock" not in person.text()
        person.record("not_applied")
        assert "not_applied by on-call; looked at the provider" in person.text(".timeline")

        charge("A1")
    assert len(provider.effects) == 1
    person.follow("chat/42")
    assert person.text("h2 .state") == "unverified"
    person.press("Sign out")
    assert person.text("h1") == "Sign in"


def test_the_queue_is_in_order_of_urgency_with_filters_and_pages(serve, page):
    processor = serve()
    person = Person(page, processor.url).open()
    assert "No operation has been seen yet" in person.text()
    processor.send(
        *(attempt(f"old{n}", n, "rejected", tool="declined") for n in range(50)),
        attempt("a", just_now(), "error", tool="waiting"),
        attempt("b", 0, "error", tool="overdue"),
        attempt("c", 9, "ok", tool="duplicated"),
        probe("c", 10, 2),
    )
    assert person.open().tools[:4] == ["duplicated", "overdue", "waiting", "declined"]
    assert person.texts(".tile strong") == ["2", "1", "0", "50"]
    person.follow("Next page")
    assert person.tools == ["declined"] * 3
    person.follow("2 Needs a person")
    page.get_by_label("Verdict").select_option("indeterminate")
    person.press("Filter")
    assert person.tools == ["overdue"]
    person.follow("overdue")
    assert page.locator("main form").count() == 0
    assert "OTEL_EFFECTS_OPERATOR_TOKEN" in person.text("#resolve")


def test_the_box_on_each_page_finds_an_operation_by_whatever_is_at_hand(
    processor, person, agent, provider
):
    with run("ticket 77"):
        operation = provider.tool(keep=["order"])("ORD-1042")["operation"]
    agent.wait(60)
    trace = eventually(lambda: processor.operations(q=operation))[0]["trace_id"]
    starts = "/", "/findings", "/runs/ticket 77", f"/operations/{operation}", "/nowhere"
    typed = " ord-1042 ", "ch_1", trace, "ticket 77", operation[:12]
    for start, text in zip(starts, typed, strict=True):
        person.open(start).search(text)
        assert person.texts(".id") == [operation[:12]], text
    assert operation in person.open(f"/operations/{operation[:12].upper()}").text("dl")
    person.search("no such order")
    assert "No operation matches. Search takes" in person.text()


def test_the_start_of_an_id_with_capitals_opens_its_operation(processor, person):
    processor.send(attempt("Nightly-Job-1042", 0, "error", tool="capitals"))
    assert person.open("/operations/Nightly-Job-").page.url.endswith("/Nightly-Job-1042")


def test_a_groups_link_that_was_cut_short_opens_the_queue_and_says_so(person):
    assert person.open("/?cause=ebd6352").alert.endswith("no such value: cause=ebd6352.")


def test_a_sloppy_address_gives_the_same_rows(processor, person):
    processor.send(attempt("sloppy", 0, "error", tool="Refund"), service="sloppy")
    for query in (
        "service=Sloppy+&tool=refund",
        "Service=sloppy&state=Needs_Human+&utm_source=mail",
        "state=needs_human&service=sloppy&tool=&verdict=",
        "service=sloppy&tool=_other",
    ):
        assert (person.open(f"/?{query}").tools, person.texts("[role=alert]")) == (["Refund"], [])
    assert person.open("/?service=sloppy&state=stuck&cursor=x").tools == ["Refund"]
    assert "state=stuck, the cursor" in person.alert
    assert person.open("/findings?finding=Retry_Storm+&utm_source=mail").texts("[role=alert]") == []


def test_paging_keeps_the_order_the_count_and_the_way_back(processor, person):
    spans = (attempt(f"page{n:03}", n, "error", more=in_run("the run")) for n in range(120))
    processor.send(*spans, service="paged")
    newest_first = [f"page{n:03}" for n in reversed(range(120))]
    person.open("/?order=newest&service=paged").follow("Next page")
    assert person.texts(".id") == newest_first[50:100]
    assert person.text("#count") == "120 operations"
    person.follow("charge")
    person.record("closed")
    person.follow("the run")
    person.follow("← Operations")
    assert person.texts(".id") == newest_first[50:100]
    person.follow("Previous page")
    assert person.texts(".id") == newest_first[:50]


def test_counts_match_the_rows_past_the_metrics_labels_and_in_a_run(processor, person):
    spans = (attempt(f"many{n}", 0, "rejected", tool=f"tool{n}") for n in range(410))
    processor.send(*spans, service="many")
    late = (attempt(f"late{n}", 0, "error", tool="late", more=in_run("late")) for n in range(3))
    processor.send(*late, service="many")
    for query in ("tool=late", "run_id=late"):
        assert person.open(f"/?{query}").tools == ["late"] * 3
        assert person.texts(".tile strong") == ["3", "0", "0", "0"]


def test_a_row_says_why_it_needs_a_person(processor, person):
    processor.send(
        attempt("unmet", 0, "ok", more={"effect.contract.checks_outcome": True}),
        probe("unmet", 50, 1),
        evidence("outcome", "unmet", 60, {"effect.outcome": "unmet"}),
        attempt("final", 1, "error", more={"effect.contract.irreversible": True}),
        probe("final", 50, 0),
        service="why",
    )
    unmet, final = person.open("/?service=why&state=needs_human").texts(".operations .why")
    assert "its outcome check is not met" in unmet
    assert "The write is irreversible, so only a person may allow a retry." in final


@pytest.mark.parametrize("group", ["run", "trace", "principal"])
def test_a_storm_shows_what_to_do_its_error_and_its_calls(processor, person, group):
    more = {"error.type": "GatewayDown"}
    more |= {"run": in_run("stormy"), "principal": {"effect.principal": "agent-7"}}.get(group, {})
    start, trace = just_now() - 100, 100 + len(group)
    spans = (
        attempt(f"{group}{n}", start + 3 * n, "rejected", more=more, trace=trace) for n in range(12)
    )
    processor.send(*spans, service=f"storm-{group}")
    address = f"/findings?service=storm-{group}&finding=retry_storm"
    eventually(lambda: processor.client.get(f"/api/v1{address}").json()["findings"])
    assert "pause the agent" in person.open(address).text(".findings")
    person.follow("See the calls")
    assert "12 × GatewayDown" in person.text("dl")
    assert len(person.texts(".calls tbody tr")) == 12
    if group == "run":
        person.follow("run stormy")
        assert person.text(".calls").count("GatewayDown") == 10
    person.follow("← Findings")
    assert person.page.url.endswith(address)


def test_on_a_shared_ledger_a_runs_health_is_the_agents_own(person, agent, provider):
    charge, healths = provider.tool(scope="service"), {}
    with run("outer") as outer, run("inner"):
        provider.effects.append(charge("A1") | {"id": "ch_again"})
    with run("refused") as later:
        agent.wait(60)
        refused(charge, "A1")
    for tenant, fault in (("acme", None), ("globex", "reject")):
        with run("shared id", tenant=tenant) as healths[tenant]:
            provider.fail(fault)
            with suppress(NotApplied):
                charge("B2")
    agent.wait(60)
    for run_id, own in (("outer", outer), ("refused", later)):
        assert person.open(f"/runs/{run_id}").text("h2 .state") == own.health() == "unhealthy"
    shown = person.open("/runs/shared id").texts("h2")
    assert [heading.partition(", tenant ")[2] for heading in shown] == [
        f"globex {healths['globex'].health()}",
        f"acme {healths['acme'].health()}",
    ]
    (unknowns,) = person.texts(".unknowns")
    assert "a call may have been made outside the run" in unknowns


def test_from_spans_a_run_is_never_healthy_and_what_decides_comes_first(processor, person):
    fine = attempt("fine", 0, "ok", more=in_run("spans only")), probe("fine", 50, 1)
    processor.send(*fine, service="runs")
    assert person.open("/runs/spans only").text("h2 .state") == "unverified"
    assert "never shown as healthy" in person.text(".unknowns")

    more = in_run("busy")
    processor.send(
        attempt("twice", 0, "ok", more=more),
        probe("twice", 50, 2),
        attempt("declined", 1, "rejected", tool="mail", more=more),
        *(attempt(f"u{n}", 9 + n, "ok", cls="unknown", tool="x", more=more) for n in range(2100)),
        service="runs",
    )
    assert person.open("/runs/busy").text("h2 .state") == "unhealthy"
    assert person.tools[:3] == ["charge", "mail", "x"]
    assert person.texts(".marked a.name") == ["charge", "mail"]


def test_long_names_wrap_on_a_phone(processor, person):
    name = "W" * 40
    spans = [attempt(f"wide{n}", 0, "error", tool=name, more=in_run(name)) for n in range(2)]
    processor.send(*spans, service=name)
    person.page.set_viewport_size({"width": 390, "height": 800})
    for address in (f"/?tool={name}", "/operations/wide0", f"/runs/{name}", "/many?op=wide0"):
        assert not person.open(address).scrolls_sideways, address
    person.open(f"/?tool={name}")
    tool, age = (person.page.locator(part).first.bounding_box() for part in (".name", "td.age"))
    assert tool["x"] + tool["width"] <= age["x"]


def test_an_operation_says_why_it_shows_no_arguments(person, agent, provider):
    with run("bare"):
        operation = provider.tool()("A1")["operation"]
    assert "name them in the tool's keep" in person.open(f"/operations/{operation}").text("dl")


def test_the_keyboard_alone_finds_and_resolves_an_operation(processor, person):
    processor.send(attempt("by-keyboard", 0, "error"))
    page = person.open("/operations/by-keyboard").page

    def tab_to(selector):
        for _ in range(30):
            page.keyboard.press("Tab")
            if page.locator(f"{selector}:focus").count():
                return
        raise AssertionError(f"Tab never reaches {selector}")

    tab_to("[name=act]")
    page.keyboard.press("Space")
    for field, text in (("by", "on-call"), ("note", "seen")):
        tab_to(f"[name={field}]")
        page.keyboard.type(text)
    tab_to("button.primary")
    with page.expect_navigation():
        page.keyboard.press("Enter")
    assert processor.operation("by-keyboard")["verdict"] == "verified_applied"


def test_markup_stays_text_and_the_command_for_another_ledger_works(processor, person):
    name, page = f"a/b?c#%0A {MARKUP}", person.page
    more = {"effect.run.id": MARKUP, "effect.ref": MARKUP}
    processor.send(attempt(name, 0, "error", tool=MARKUP, more=more), service=MARKUP)
    person.search(MARKUP)

    def shows_it_as_text(where):
        assert page.locator("#injected, main img").count() == 0
        assert MARKUP[:30] in person.text(where)

    shows_it_as_text("a.name")
    page.get_by_label("Select").check()
    person.press("the selected")
    assert "does not unlock it" in person.text("#resolve")
    person.record("closed", MARKUP)
    person.follow("← Operations")
    person.follow(MARKUP[:30])
    assert "does not unlock it" in person.text("#resolve")
    shows_it_as_text("li.person")
    command = shlex.split(person.text("pre"))
    assert command[3:5] == [name, "closed"]
    assert cli(*command[1:], "--store", processor.store).code == 0
    person.open(page.get_attribute("a[href^='/runs/']", "href"))
    shows_it_as_text("h1")


def test_a_form_counts_only_with_the_token_or_its_own_sessions_key(serve):
    processor = serve(env=TOKENS)
    processor.send(attempt("a", 0, "error"))
    client = processor.client
    form = {"resolution": "closed", "by": "x", "version": processor.operation("a")["version"]}
    client.headers.clear()

    def post(headers=None, **fields):
        return client.post("/operations/a", data=form | fields, headers=headers).status_code

    assert [post(), post(token=SEND), post(bearer(SEND))] == [401] * 3
    assert (
        client.get("/", headers={"cookie": "otel_effects_session=99999999999.x"}).status_code == 401
    )
    signed_in = client.post("/sign-in", data={"token": OPERATOR, "back": "//elsewhere.example"})
    assert signed_in.headers["location"] == "/"
    assert OPERATOR not in signed_in.headers["set-cookie"]
    assert [post(), post(form_key="guess")] == [403] * 2
    origins = {"origin": "http://127.0.0.1:1"}, {"origin": "http://["}
    for other_site in ({"sec-fetch-site": "same-site"}, *origins):
        assert post(other_site, token=OPERATOR) == 403
    assert post(token=OPERATOR, version="") == 400
    assert "I have dealt" in (drawn := client.get("/operations/a").text)
    assert "closed by" not in drawn
    assert post(token=OPERATOR) == 303
