"""Acts and sign-in on the operator page, in a real browser."""

import contextlib
import itertools
import re
import time
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import httpx
import pytest

from otel_effects import Probe, run
from otel_effects.runtime.engine import using
from tests.support.page import Person, tls_proxy
from tests.support.processor import OPERATOR, SEND, TOKENS, Processor, attempt, bearer, probe
from tests.support.world import FakeClock, World, eventually, locked, refused

pytestmark = pytest.mark.slow
everywhere = pytest.mark.parametrize("site", ["alone", "postgresql_replicas"], indirect=True)

RULINGS = ["applied", "not_applied", "closed"]
_names = (f"n{number}" for number in itertools.count())


@pytest.fixture(scope="module")
def alone(tmp_path_factory):
    folder = tmp_path_factory.mktemp("alone")
    with Processor(folder, f"sqlite:///{folder}/store.db", env=TOKENS) as processor:
        yield SimpleNamespace(url=processor.url, processor=processor, replicas=[processor])


@pytest.fixture(scope="module")
def postgresql_replicas(tmp_path_factory, postgres):
    """Behind a TLS proxy that sends each request to the other one."""
    folder, store = tmp_path_factory.mktemp("replicas"), postgres.new_database()
    flags = "--trace-url", "https://traces.example/{trace_id}"
    with (
        Processor(folder, store, *flags, env=TOKENS) as one,
        Processor(folder, store, *flags, env=TOKENS) as other,
        tls_proxy(one, other) as url,
    ):
        yield SimpleNamespace(url=url, processor=one, replicas=[one, other])


@pytest.fixture
def site(request):
    return request.getfixturevalue(getattr(request, "param", "alone"))


@pytest.fixture
def person(page, site):
    page.request.post(f"{site.url}/sign-in", form={"token": OPERATOR}, max_redirects=0)
    return Person(page, site.url)


class Agent:
    """Its ledger is the processor's store. Its troubles began two days ago."""

    def __init__(self, world, provider):
        self.world, self.provider, self.refunds = world, provider, []
        self.charge = provider.tool(
            keep=["order"],
            settle=0.001,
            compensate=lambda op, ref: self.refunds.append((op.id, ref)),
            compensation_probe=Probe(self._find_refunds, authority="authoritative"),
        )

    def _find_refunds(self, op):
        undone = op.kept["undone_operation"], op.kept["undone_ref"]
        return [f"re_{ref}" for _, ref in self.refunds if (_, ref) == undone]

    def unknown(self, order="A1"):
        """A call that got no answer, and that nothing has probed."""
        self.provider.fail("drop")
        with pytest.raises(TimeoutError):
            self.charge(order)
        self.world.engine.ledger.flush()
        return self.provider.requests[-1]["operation"]

    def duplicate(self, order="A1"):
        first = self.charge(order)
        self.provider.effects.append(first | {"id": f"{first['id']}_again"})
        self.world.wait(60)
        return first["operation"]

    def catch_up(self):
        self.world.clock.now = time.time()


@pytest.fixture
def agent(site, provider):
    clock = FakeClock(round(time.time() - 2.5 * 86400))
    with (
        World(site.processor.store, clock=clock, service=next(_names)) as world,
        using(world.engine),
        run(next(_names)),
    ):
        yield Agent(world, provider)


def decisions(site, operation_id):
    evidence = site.processor.operation(operation_id)["evidence"]
    by_people = (e for e in evidence if e["attributes"]["effect.kind"] in ("resolution", "act"))
    return [entry["description"].partition(": ")[2] for entry in by_people]


def from_spans(site, count=1, *, matches=None):
    """Operations of a new tool, whose agent has its ledger elsewhere."""
    tool = next(_names)
    ids = [f"{tool}-{number}" for number in range(count)]
    spans = [attempt(name, 0, "error", tool=tool) for name in ids]
    spans += [probe(name, 50, matches, tool=tool) for name in ids if matches]
    site.processor.send(*spans)
    return tool, ids


@everywhere
def test_back_after_a_ruling_offers_no_form_even_once_the_agent_has_retried(site, person, agent):
    operation = agent.unknown()
    person.open(f"/operations/{operation}").record("not_applied")
    assert person.status == "Recorded."
    agent.catch_up()
    agent.unknown()

    person.page.go_back()
    assert "Already recorded: not_applied by on-call" in person.text("#resolve")
    assert "has sent the request again since" in person.text("#resolve")
    assert person.page.locator("main form").count() == 0

    person.record("closed", "a deliberate step")
    person.page.go_back()
    assert "Already recorded: closed by on-call" in person.text("#resolve")
    assert person.page.locator("main form").count() == 0
    assert decisions(site, operation) == [
        "not_applied by on-call; looked at the provider",
        "closed by on-call; a deliberate step",
    ]
    agent.catch_up()
    refused(agent.charge, "A1")
    assert len(agent.provider.requests) == 2


@contextlib.contextmanager
def double_click(page):
    """On a slow line: the first submission arrives, and the browser drops its answer."""

    def twice(route):
        if route.request.method == "POST":
            route.fetch(max_redirects=0)
        route.continue_()

    page.route("**/*", twice)
    yield
    page.unroute("**/*")


@everywhere
def test_a_double_click_is_one_ruling_and_a_success(site, person):
    _, (operation,) = from_spans(site)
    person.open(f"/operations/{operation}")
    with double_click(person.page):
        person.record("closed")
    assert person.status.startswith("Already recorded.")
    assert person.texts("[role=alert]") == []
    assert decisions(site, operation) == ["closed by on-call; looked at the provider"]


@everywhere
def test_a_second_tab_does_not_override_a_colleague_unawares(site, person):
    _, (operation,) = from_spans(site)
    colleague = person.another_tab("night shift").open(f"/operations/{operation}")
    person.open(f"/operations/{operation}").record("closed")
    colleague.record("not_applied", "\nnothing there")
    assert colleague.alert.startswith("Nothing was recorded: new evidence has arrived")
    assert colleague.typed == ("not_applied", "night shift", "\nnothing there")
    assert "closed by on-call" in colleague.text(".summary")
    assert not colleague.page.evaluate("document.querySelector('#resolve form').checkValidity()")
    assert len(decisions(site, operation)) == 1

    colleague.page.get_by_label("what on-call has recorded").check()
    colleague.press("Record")
    assert decisions(site, operation)[1] == "not_applied by night shift; nothing there"
    traces = colleague.page.locator(".timeline a[href^='https://traces.example/']")
    assert traces.count() == (len(site.replicas) > 1)


def test_a_form_refused_for_its_note_does_not_override_a_colleague_unawares(site, person):
    _, (operation,) = from_spans(site)
    colleague = person.another_tab("night shift").open(f"/operations/{operation}")
    person.open(f"/operations/{operation}").record("closed")
    colleague.record("not_applied", "x" * 6000)
    assert "the note has 6000 characters" in colleague.alert
    colleague.page.fill("[name=note]", "shorter")
    assert not colleague.page.evaluate("document.querySelector('#resolve form').checkValidity()")
    colleague.page.get_by_label("what on-call has recorded").check()
    colleague.press("Record")
    assert decisions(site, operation)[1] == "not_applied by night shift; shorter"


@pytest.mark.parametrize("ruling", ["applied", "not_applied"])
def test_a_ruling_against_a_probe_that_found_two_must_be_confirmed(site, person, ruling):
    _, (operation,) = from_spans(site, matches=2)
    person.open(f"/operations/{operation}").record(ruling)
    assert re.match("Nothing was recorded: .* 2 effect", person.alert)
    person.press("Record")
    assert person.typed == (ruling, "on-call", "looked at the provider")
    assert decisions(site, operation) == []
    person.confirm()
    assert decisions(site, operation) == [f"{ruling} by on-call; looked at the provider"]


def test_a_confirmation_does_not_carry_over_to_another_ruling(site, person):
    _, (operation,) = from_spans(site, matches=2)
    person.open(f"/operations/{operation}").record("applied")
    person.fill("not_applied")
    person.confirm()
    assert "lets the agent make another" in person.alert
    assert decisions(site, operation) == []


# What is on offer after each first act, besides the three rulings.
AFTER = {
    ("unknown", "applied"): "withdraw probe_again allow_again",
    ("unknown", "not_applied"): "withdraw probe_again allow_again",
    ("unknown", "closed"): "withdraw allow_again",
    ("unknown", "probe_again"): "probe_again approve allow_again",
    ("unknown", "approve"): "withdraw probe_again",
    ("unknown", "allow_again"): "withdraw probe_again",
    ("unknown", "withdraw"): "probe_again approve allow_again",
    ("duplicate", "not_applied"): "withdraw probe_again allow_again",
    ("duplicate", "undo"): "withdraw probe_again allow_again",
    ("duplicate", "probe_again"): "undo probe_again allow_again",
    ("duplicate", "allow_again"): "undo withdraw probe_again",
    ("duplicate", "withdraw"): "undo probe_again allow_again",
}


@pytest.mark.parametrize(("trouble", "first"), AFTER)
def test_each_pair_of_acts(site, person, agent, trouble, first):
    def submit():
        person.press("Record")
        if person.page.get_by_label("all the same").count():
            person.confirm()
        assert person.status == "Recorded."

    def by_api(operation, act, refs):
        body = {"act": act, "by": "night shift", "refs": refs, "confirmed": True}
        body["request"] = next(iter(site.processor.operation(operation)["requests"]), None)
        site.processor.client.post(f"/api/v1/operations/{operation}/acts", json=body)

    def standing(operation):
        found = site.processor.operation(operation)
        return found["verdict"], found["state"], found["refs"]

    offered = RULINGS + AFTER[trouble, first].split()
    # With a duplicate, only the pairs that an unknown outcome does not cover.
    is_new = trouble == "unknown" or first in ("not_applied", "undo")
    seconds = offered if is_new else ["undo"]
    for second in seconds:
        operation = getattr(agent, trouble)(second)
        verdict, _, refs = at_first = standing(operation)
        if first == "withdraw":
            by_api(operation, "closed", refs)
        if second == seconds[0]:
            person.open(f"/operations/{operation}")
            person.fill(first, refs=refs[-1:] if first == "undo" else ())
            submit()
        else:  # The browser has made this first act once, and it is costly.
            by_api(operation, first, refs[-1:])
            person.open(f"/operations/{operation}")
        between = standing(operation)
        person.fill(second, refs=refs[-1:] if second == "undo" else ())
        assert person.offered == offered
        assert person.page.locator(".more li").count() == 8 - len(offered)
        submit()

        absent = "verified_not_applied", "done", []
        expected = {
            "applied": ("verified_applied" if trouble == "unknown" else verdict, "done", refs),
            "not_applied": absent,
            "closed": (between[0] if trouble == "unknown" else verdict, "done", refs),
            "withdraw": at_first,
            "approve": (verdict, "waiting", refs),
            "undo": (verdict, "waiting", refs),
        }.get(second, between)
        assert standing(operation) == expected, second
        assert len(decisions(site, operation)) == 2 + (first == "withdraw")


def test_an_approval_lets_one_retry_out(site, person, agent):
    operation = agent.unknown()
    agent.provider.lookup_down = True
    person.open(f"/operations/{operation}").record("approve")
    agent.catch_up()
    agent.unknown()
    refused(agent.charge, "A1")
    assert len(agent.provider.requests) == 2
    assert site.processor.operation(operation)["verdict"] == "indeterminate"


def test_an_approval_is_for_the_request_that_was_shown_whatever_came_since(site, person, agent):
    operation = agent.unknown()
    agent.provider.lookup_down = True
    refused(agent.charge, "A1", 7)
    reworded, sent = site.processor.operation(operation)["requests"]
    person.open(f"/operations/{operation}").fill("approve")
    assert person.texts("[name=request] option") == [
        f"{sent[:8]} (dispatched before)",
        f"{reworded[:8]} (refused)",
    ]
    refused(agent.charge, "A1", 9999)
    person.press("Record")
    assert f"request {sent[:8]}" in decisions(site, operation)[0]
    agent.catch_up()
    refused(agent.charge, "A1", 9999)
    assert len(agent.provider.requests) == 1


def test_an_undo_that_is_through_stays_at_the_top_with_its_reason(person, agent):
    address = f"/operations/{agent.duplicate()}"
    person.open(address).record("undo", "ticket 7", refs=["ch_1_again"])
    agent.catch_up()
    agent.world.wait(60)
    assert person.open(address).texts(".decision .detail") == [
        "closed by on-call; ch_1_again undone",
        "an undo was asked for by on-call; ch_1_again; ticket 7; carried out",
    ]


@everywhere
def test_two_people_who_undo_at_once_cause_one_refund(site, person, agent):
    operation = agent.duplicate()
    site.processor.send(probe(operation, 0, 3, more={"effect.probe.refs": ["only_in_a_span"]}))
    colleague = person.another_tab("night shift")
    submissions = []
    for tab, ref in ((person, "ch_1"), (colleague, "ch_1_again")):
        tab.open(f"/operations/{operation}").fill("undo", refs=[ref])
        assert tab.texts(".picks code") == ["ch_1", "ch_1_again"]
        assert "only_in_a_span" in tab.text("dl")
        submissions.append(tab.page.evaluate("[...new FormData(document.forms[2])]"))

    def submit(replica, fields):
        url, form = f"{replica.url}/operations/{operation}", dict(fields)
        return httpx.post(url, data=form, headers=bearer(OPERATOR), trust_env=False).status_code

    with ThreadPoolExecutor() as pool:
        statuses = list(pool.map(submit, itertools.cycle(site.replicas), submissions))
    assert sorted(statuses) == [303, 409]
    winner, loser = (person, colleague) if statuses[0] == 303 else (colleague, person)
    winner.press("Record")
    loser.press("Record")
    assert winner.status.startswith("Already recorded")
    assert loser.alert.startswith("Nothing was recorded")
    assert "undo" not in loser.offered

    agent.catch_up()
    agent.world.wait(60)
    assert agent.refunds == [(operation, "ch_1" if winner is person else "ch_1_again")]
    person.open(f"/operations/{operation}")
    assert f"closed by {winner.name}" in person.text(".summary")
    with person.page.expect_navigation():
        person.page.click("dt:text('Its undo') + dd a")
    assert person.text("h1").split() == ["charge.undo", "verified_applied", "Done"]
    assert operation in person.page.get_attribute("dt:text('Undoes') + dd a", "href")


def test_only_the_command_is_offered_for_what_needs_a_ledger_that_is_elsewhere(site, person):
    _, (operation,) = from_spans(site, matches=2)
    person.open(f"/operations/{operation}")
    assert person.offered == RULINGS
    person.page.get_by_text("Undo, and the other acts").click()
    assert f'ops undo {operation} --ref REF --by "$USER"' in person.text("#commands")
    assert "For REF, put an effect" in person.text("#commands")
    assert "Spans carry none" in person.text("dl")


def test_an_attempt_whose_process_has_died_does_not_count_as_running(site, person, agent):
    def die(operation, *_):
        person.open(f"/operations/{operation}")
        assert "lease_expired" in person.text(".timeline")
        assert "allow_again" in person.offered
        return {"id": "ch_1"}

    agent.provider.write = die  # The agent's clock is days behind, so its lease is over.
    agent.charge("A1")


def test_who_ruled_is_at_the_top_with_the_date_and_like_refusals_are_one_row(site, person, agent):
    operation = agent.duplicate()
    for _ in range(5):
        refused(agent.charge, "A1")
    agent.world.engine.ledger.flush()
    person.open(f"/operations/{operation}").record("closed", "refunded by hand")
    day = site.processor.operation(operation)["evidence"][-1]["start"][:10]
    assert person.text(".summary .decision").startswith(
        f"closed by on-call; refunded by hand\n{day}"
    )
    assert person.text("li.person time").startswith(day)
    assert person.text(".timeline").count("was refused before dispatch") == 1
    assert "the last of 5 like it" in person.text(".timeline")


def test_a_long_note_is_refused_whole_and_any_script_is_accepted(site, person):
    _, (operation, other) = from_spans(site, 2)
    person.open(f"/operations/{operation}")
    assert "up to 4,096 characters" in person.text("#resolve")
    person.fill("closed", "")
    person.page.keyboard.insert_text("字" * 6000)
    person.press("Record")
    assert "the note has 6000 characters, and may have 4096" in person.alert
    assert person.typed == ("closed", "on-call", "字" * 6000)
    person.record("closed", " \u3000 ")
    assert "say why" in person.alert
    lines = "\n".join(["x" * 79] * 50 + ["x" * 80])
    person.record("closed", lines)
    assert decisions(site, operation) == [f"closed by on-call; {lines}"]

    person.name = note = "👩\u200d💻 می\u200cخواهم\u00a0a\u3000b"  # noqa: RUF001
    person.open(f"/operations/{other}").record("closed", note)
    assert decisions(site, other) == [f"closed by {note}; {note}"]
    person.follow("Replace the ruling")
    assert person.page.input_value("[name=by]") == note


@everywhere
def test_a_session_that_ends_while_typing_keeps_the_form(site, person):
    _, (operation,) = from_spans(site)
    person.open(f"/operations/{operation}").fill("closed", "a long story")
    person.another_tab("on-call").open().press("Sign out")
    person.press("Record")
    assert person.alert.startswith("Nothing was recorded: your session has ended")
    assert "indeterminate" not in person.text()
    for token in (SEND, OPERATOR):
        assert person.typed == ("closed", "on-call", "a long story")
        assert decisions(site, operation) == []
        person.page.get_by_label("Operator token").fill(token)
        person.press("Send again")
    assert person.status == "Recorded."
    assert decisions(site, operation) == ["closed by on-call; a long story"]


@everywhere
def test_signing_out_ends_every_copy_of_that_cookie_and_no_other(site, person):
    _, (operation,) = from_spans(site)
    person.open(f"/operations/{operation}").fill("closed")
    form = dict(person.page.evaluate("[...new FormData(document.forms[2])]"))
    (cookie,) = person.page.context.cookies()
    assert cookie["secure"] == site.url.startswith("https")
    with httpx.Client(trust_env=False) as copy, httpx.Client(trust_env=False) as colleague:
        copy.headers["cookie"] = f"{cookie['name']}={cookie['value']}"
        colleague.post(f"{site.processor.url}/sign-in", data={"token": OPERATOR})
        assert copy.get(site.processor.url).status_code == 200
        person.press("Sign out")
        for replica in site.replicas:
            assert copy.get(replica.url).status_code == 401
            assert copy.post(f"{replica.url}/operations/{operation}", data=form).status_code == 401
            assert colleague.get(replica.url).status_code == 200
    assert decisions(site, operation) == []


def test_a_locked_store_keeps_the_form(site, person):
    _, (operation,) = from_spans(site)
    person.open(f"/operations/{operation}").fill("closed", "a long story")
    with locked(site.processor.store):
        person.press("Record")
    assert person.alert.startswith("Nothing was recorded: the store is locked")
    assert person.typed == ("closed", "on-call", "a long story")
    person.press("Send again")
    assert decisions(site, operation) == ["closed by on-call; a long story"]


def test_with_open_reads_the_form_is_there_only_while_signed_in(serve, page):
    processor = serve("--open-reads", env=TOKENS)
    processor.send(attempt("a", 0, "error"))
    person = Person(page, processor.url).open("/operations/a")
    assert person.offered == []
    person.follow("Sign in")
    assert person.sign_in("guess").alert.startswith("Wrong token")
    assert person.sign_in().offered == RULINGS
    person.press("Sign out")
    assert person.open("/operations/a").offered == []


def test_behind_a_sign_in_proxy_the_name_is_the_proxys(serve, page):
    processor = serve("--user-header", "X-Forwarded-User", env=TOKENS)
    processor.send(attempt("a", 0, "error"))
    headers = {"x-forwarded-user": "Дежурный".encode().decode("latin-1"), **bearer(OPERATOR)}
    with tls_proxy(processor, headers=headers) as url:
        person = Person(page, url).open("/operations/a")
        assert "Recorded as Дежурный" in person.text("#resolve")
        person.record("closed")
        assert "closed by Дежурный" in person.text(".summary")

    client, body = processor.client, {"act": "withdraw", "by": "typed"}
    form = body | {"version": processor.operation("a")["version"]}
    for unclear in ([], [("x-forwarded-user", "own"), ("x-forwarded-user", "appended")]):
        assert client.post("/operations/a", data=form, headers=unclear).status_code == 403
        assert client.post("/api/v1/operations/a/acts", json=body, headers=unclear).is_client_error
    named = {"x-forwarded-user": "script"}
    answer = client.post("/api/v1/operations/a/acts", json=body, headers=named).json()
    assert answer["evidence"][-1]["description"] == "withdraw: withdrawn by script"


def test_without_the_flag_no_header_gives_the_name(site, person):
    _, (operation,) = from_spans(site)
    person.page.set_extra_http_headers({"x-forwarded-user": "claimed"})
    person.open(f"/operations/{operation}").record("closed")
    assert decisions(site, operation) == ["closed by on-call; looked at the provider"]


@everywhere
def test_500_operations_with_one_cause_are_cleared_with_one_form(site, person):
    tool, _ = from_spans(site, 500)
    person.open(f"/?state=needs_human&tool={tool}").follow("all 500")
    person.record("closed", "the outage is dealt with")
    assert person.status == "Recorded for 500 operations."
    assert site.processor.operations(tool=tool, state="needs_human") == []
    person.page.go_back()
    assert "already recorded" in person.text()
    assert person.offered == []
    person.follow("← Operations")
    assert person.page.get_by_label("Tool").input_value() == tool


@everywhere
def test_a_selection_skips_and_names_those_with_new_evidence(site, person):
    tool, ids = from_spans(site, 4)
    person.open(f"/?tool={tool}")
    for operation in ids[:3]:
        person.page.get_by_label(f"Select {operation}").check()
    person.press("the selected")
    site.processor.send(probe(ids[1], 50, 1, tool=tool))
    with double_click(person.page):
        person.record("not_applied")
    assert person.status.startswith("Already recorded for 2 operations.")
    assert person.text(".skipped h2").startswith("New evidence has arrived")
    assert person.texts(".skipped a") == [ids[1]]
    assert [len(decisions(site, operation)) for operation in ids] == [1, 0, 1, 0]


def test_back_to_a_groups_form_leaves_out_what_a_retry_has_brought_back(site, person, agent):
    operations = [agent.unknown(order) for order in "AB"]
    person.open(f"/many?op={operations[0]}&op={operations[1]}").record("not_applied")
    agent.catch_up()
    agent.unknown("A")
    person.page.go_back()
    assert person.text("h2").startswith("Already recorded")
    assert person.offered == []


def test_a_group_is_probed_again(site, person, agent):
    operations = [agent.unknown(order) for order in "ABC"]
    agent.provider.lookup_down = True
    agent.world.wait(3600)
    service = site.processor.operation(operations[0])["service"]
    eventually(lambda: len(site.processor.operations(service=service, state="needs_human")) == 3)
    person.open(f"/?service={service}").follow("all 3")
    person.record("probe_again")
    assert person.status == "Recorded for 3 operations."
    assert "has not been made yet" in person.open(f"/operations/{operations[0]}").text(".summary")
    agent.provider.lookup_down = False
    agent.catch_up()
    agent.world.reconcile()
    verdicts = {site.processor.operation(operation)["verdict"] for operation in operations}
    assert verdicts == {"verified_not_applied"}


def test_a_ruling_on_many_against_the_evidence_must_be_confirmed(site, person):
    tool, ids = from_spans(site, 2, matches=2)
    person.open(f"/?tool={tool}").follow("all 2")
    assert "Against applied, in 2 operations: the provider holds 2" in person.text("#resolve")
    person.record("applied")
    assert person.alert == "Nothing was recorded: 2 operations skipped."
    assert person.typed == ("applied", "on-call", "looked at the provider")
    person.page.get_by_label("all the same").check()
    person.press("Send again")
    assert [len(decisions(site, operation)) for operation in ids] == [1, 1]
