"""The probe's record, and what a suspect probe may and may not do."""

import contextlib
import random
from concurrent.futures import ThreadPoolExecutor
from contextvars import Context

import pytest

from otel_effects import Match, NotApplied, Probe, report, run
from otel_effects.contracts import registry
from otel_effects.core.advice import assess
from otel_effects.runtime.engine import using
from otel_effects.store.probes import all_probes
from otel_effects.telemetry.decode import decode
from otel_effects.telemetry.span_processor import _span_data
from tests.support.cli import cli
from tests.support.world import World, refused, sql


@pytest.fixture
def world(store_url):
    with World(store_url) as world, using(world.engine), run("job"):
        yield world


class Lookup:
    """The provider's own lookup, until a test blinds it."""

    def __init__(self, provider, blind=False):
        self.provider, self.blind = provider, blind

    def __call__(self, op):
        return [] if self.blind else self.provider.find(op)

    def tool(self, tool_class="one_shot", **options):
        return self.provider.tool(
            tool_class, probe=Probe(self, authority="authoritative"), **options
        )


def fail(provider, fault, tool, *arguments):
    provider.fail(fault)
    with pytest.raises(TimeoutError):
        tool(*arguments)


def miss(world, charge, times, prefix="missed"):
    for number in range(times):
        charge(f"{prefix}-{number}")
    world.wait(31)


def records(world):
    with world.store.read() as session:
        return all_probes(session)


def suspicion(world):
    (record,) = records(world)
    return record.suspicion


def last(world):
    assessment = world.assessments()[-1]
    return assessment.verdict, assessment.reason


@pytest.mark.parametrize(("misses", "expected"), [(2, None), (3, "missed_writes")])
def test_a_probe_is_suspect_after_three_misses_however_often_it_looked(
    world, provider, misses, expected
):
    miss(world, Lookup(provider, blind=True).tool(), misses)
    world.wait(3600)
    assert (suspicion(world), records(world)[0].missed) == (expected, misses)


def test_a_write_that_is_found_breaks_the_row(world, provider):
    charge = provider.tool()
    for number, fault in enumerate(["discard", "discard", None, "discard", "discard"]):
        provider.fail(fault)
        charge(f"A{number}")
        world.wait(31)
    (record,) = records(world)
    assert (record.found, record.missed, record.suspicion) == (1, 4, None)


@pytest.mark.parametrize("amount", [100, 200])
def test_a_suspect_probe_allows_neither_a_retry_nor_a_correction(world, provider, amount):
    charge = Lookup(provider, blind=True).tool()
    miss(world, charge, 3)
    fail(provider, "lose", charge, "A1", 100)
    world.wait(60)
    refusal = refused(charge, "A1", amount)
    assert "suspect" in refusal.message
    assert (refusal.retryable, refusal.retry_after) == (False, None)
    assert last(world) == ("indeterminate", "outcome_unknown")
    assert len(provider.effects) == 4
    world.wait(3600)
    assert world.assessments()[-1].state == "needs_human"


@pytest.mark.parametrize("amount", [100, 200])
def test_an_absence_proved_before_the_suspicion_keeps_its_verdict_and_allows_no_retry(
    world, provider, amount
):
    charge = Lookup(provider, blind=True).tool()
    fail(provider, "lose", charge, "A1", 100)
    world.wait(31)
    miss(world, charge, 3)
    assert not refused(charge, "A1", amount).retryable
    assert len(provider.effects) == 4
    world.wait(3600)
    first = world.assessments()[0]
    assert (first.verdict, first.state) == ("verified_not_applied", "needs_human")


def test_a_rejected_retry_does_not_become_a_blind_one_when_its_probe_turns_suspect(world, provider):
    lookup = Lookup(provider, blind=True)
    charge = lookup.tool()
    fail(provider, "drop", charge, "A1")
    world.wait(31)
    provider.fail("reject")
    with pytest.raises(NotApplied):
        charge("A1")
    miss(world, charge, 3)
    refusal = refused(charge, "A1")
    assert (refusal.error, "probe is suspect" in refusal.message) == ("outcome_unknown", True)
    lookup.blind = False
    world.wait(1)
    charge("found")
    world.wait(1)
    assert charge("A1")["id"] == "ch_5"


def test_an_approval_that_a_rejected_retry_has_spent_does_not_overrule_a_suspicion(world, provider):
    charge = Lookup(provider, blind=True).tool()
    fail(provider, "lose", charge, "A1")
    refused(charge, "A1")
    world.wait(3600)
    world.act("approve", place=0)
    world.wait(1)
    provider.fail("reject")
    with pytest.raises(NotApplied):
        charge("A1")
    miss(world, charge, 3)
    assert refused(charge, "A1").error == "outcome_unknown"


def test_a_person_can_allow_the_retry_that_a_suspect_probe_cannot(world, provider):
    charge = Lookup(provider, blind=True).tool()
    miss(world, charge, 3)
    fail(provider, "drop", charge, "A1")
    world.wait(31)
    world.resolve("not_applied")
    assert charge("A1")["id"] == "ch_4"


def test_a_key_still_allows_a_resend(world, provider):
    charge = Lookup(provider, blind=True).tool("keyed")
    miss(world, charge, 3)
    fail(provider, "lose", charge, "A1")
    world.wait(31)
    assert charge("A1")["id"] == "ch_4"
    assert len(provider.effects) == 4


def test_suspicion_for_misses_ends_when_a_write_is_found(world, provider):
    charge = provider.tool()
    provider.fail("discard", "discard", "discard")
    miss(world, charge, 3)
    fail(provider, "drop", charge, "A1")
    world.wait(31)
    assert refused(charge, "A1").error == "outcome_unknown"
    charge("A2")
    world.wait(2)
    assert suspicion(world) is None
    assert charge("A1")["id"] == "ch_2"


@pytest.mark.parametrize("news", ["probe", "webhook", "duplicate"])
def test_an_effect_after_a_proved_absence_is_forgiven_only_by_a_person(world, provider, news):
    lookup = Lookup(provider, blind=True)
    charge = lookup.tool()
    fail(provider, "lose", charge, "A1")
    world.wait(31)
    assert not records(world)
    lookup.blind = news == "webhook"
    if news == "webhook":
        report(world.records()[0].subject.id, "ch_1")
    elif news == "duplicate":
        charge("A1")
    world.wait(3600)
    lookup.blind = False
    charge("A2")
    fail(provider, "drop", charge, "A3")
    world.wait(31)
    assert suspicion(world) == "late_effect"
    assert refused(charge, "A3").error == "outcome_unknown"

    listed = cli("probes", "list", "--store", world.url, "--json")
    assert (listed.code, listed.objects[0]["suspect_for"]) == (1, "late_effect")
    assert cli("probes", "trust", "charge", "--by", "on-call", "--store", world.url).code == 0
    world.wait(2)
    charge("A3")
    world.wait(3600)
    assert cli("probes", "list", "--store", world.url).code == 0
    assert [c.kind for c in records(world)[0].contradictions] == ["late_effect"]


def test_trusting_names_what_is_wrong_with_its_arguments(world, provider):
    miss(world, provider.tool(), 1)
    trust = "probes", "trust", "--store", world.url
    assert "no such probe record" in cli(*trust, "charg", "--by", "me").complaint
    assert "say who" in cli(*trust, "charge", "--by", " ").complaint


def test_an_effect_that_is_deleted_later_is_no_contradiction(world, provider):
    charge = provider.tool()
    for number in range(3):
        charge(f"A{number}")
    world.wait(1)
    provider.effects.clear()
    world.wait(3600)
    (record,) = records(world)
    assert (record.found, record.contradictions) == (3, [])


def test_an_upsert_that_was_overwritten_is_no_miss(world, provider):
    save = Lookup(provider, blind=True).tool("upsert")
    for amount in range(5):
        save("A1", amount)
    world.wait(3600)
    assert records(world)[0].missed == 1


def test_one_tenants_misses_leave_anothers_probe_alone(world, provider):
    charge = provider.tool()
    provider.fail("discard", "discard", "discard")
    with run("other", tenant="acme"):
        miss(world, charge, 3)
    fail(provider, "drop", charge, "A1")
    world.wait(31)
    assert charge("A1")["id"] == "ch_1"
    assert [record.tenant for record in records(world) if record.suspicion] == ["acme"]


def test_a_suspect_reading_withholds_no_result_and_still_calls_a_person(world, provider):
    charge = Lookup(provider, blind=True).tool(confirm=60)
    assert [refused(charge, f"A{n}").error for n in range(3)] == ["false_success"] * 3
    assert charge("A3")["id"] == "ch_4"
    assert last(world) == ("false_success", "effect_absent")


def test_the_record_bounds_how_long_an_effect_took_to_show(world, provider):
    lookup = Lookup(provider, blind=True)
    lookup.tool()("A1")
    world.wait(10)
    lookup.blind = False
    world.wait(10)
    (delay,) = records(world)[0].delays
    assert 6 < delay.at_least <= 10 <= delay.at_most < 17


def test_one_ref_for_two_identities_is_a_finding_and_no_more(world, provider):
    charge = provider.tool(probe=Probe(lambda _: ["ch_1"], authority="authoritative"), ref=None)
    charge("A1")
    with run("another job"):
        charge("A1")
    world.wait(1)
    assert not records(world)[0].contradictions
    charge("A2")
    world.wait(3600)
    assert [c.kind for c in records(world)[0].contradictions] == ["shared_ref"]
    assert (suspicion(world), last(world)) == (None, ("verified_applied", "probe"))


def test_spans_give_the_same_verdict_and_show_an_earlier_release_no_absence(world, provider):
    charge = Lookup(provider, blind=True).tool()
    miss(world, charge, 3)
    fail(provider, "lose", charge, "A1")
    world.wait(60)
    operation_id = world.records()[-1].subject.id
    spans = [s for s in world.spans() if s.attributes.get("effect.operation.id") == operation_id]
    evidence = [decode(_span_data(span))[1] for span in spans]
    assert assess(evidence, world.clock()).reason == "outcome_unknown"
    assert all("effect.probe.matches" not in span.attributes for span in spans)


@pytest.mark.parametrize("store_url", ["sqlite"], indirect=True)
@pytest.mark.parametrize("seed", range(5))
def test_an_honest_probe_is_never_contradicted(world, provider, seed):
    chance, charge = random.Random(seed), provider.tool(max_attempts=5)
    for _ in range(60):
        provider.faults = [chance.choice([None, "lose", "drop", "crash", "reject"])]
        provider.lookup_down = chance.random() < 0.2
        with contextlib.suppress(Exception):
            charge(f"A{chance.randrange(20)}", chance.randrange(2))
        world.wait(chance.choice([0, 1, 40]))
    (record,) = records(world)
    assert record.found > 0
    assert record.contradictions == []


def test_an_effect_that_its_result_called_pending_is_neither_late_nor_slow(world, provider):
    lookup = Lookup(provider, blind=True)  # It lists only the effects that are done.
    lookup.tool(ref=lambda result: Match(result["id"], status="pending"))("A1")
    world.wait(300)
    lookup.blind = False
    world.wait(3600)
    (record,) = records(world)
    assert last(world) == ("verified_applied", "probe")
    assert (record.found, record.delays, record.contradictions) == (1, [], [])


def test_another_upserts_effect_under_the_same_ref_is_not_late(world, provider):
    by_order = Probe(lambda _: ["A1"] * bool(provider.effects), authority="authoritative")
    save = provider.tool("upsert", identity="all", probe=by_order, ref=None)
    fail(provider, "drop", save, "A1", 100)
    world.wait(31)
    save("A1", 200)
    world.wait(3600)
    assert records(world)[0].contradictions == []


def test_upserts_that_other_runs_have_overwritten_make_no_probe_suspect(world, provider):
    def latest_write(op):
        return ["A1" for effect in provider.effects[-1:] if effect["operation"] == op.id]

    save = provider.tool("upsert", probe=Probe(latest_write, authority="authoritative"), ref=None)
    for amount in range(4):
        with run(f"job-{amount}"):
            save("A1", amount)
    world.wait(3600)
    assert (records(world)[0].found, suspicion(world)) == (1, None)


def test_a_late_effect_counts_beside_one_that_is_another_operations(world, provider):
    shown = []
    charge = provider.tool(probe=Probe(lambda _: shown, authority="authoritative"), ref=None)
    fail(provider, "drop", charge, "A1")
    world.wait(31)
    with run("another job"):
        charge("A1")
    shown.append("theirs")
    world.wait(60)
    shown.append("late")
    world.wait(3520)  # The last look of the first operation, and not yet that of the second.
    assert suspicion(world) == "late_effect"


def test_a_damaged_record_stops_no_call_or_probe_and_allows_no_retry_until_trusted(world, provider):
    charge = provider.tool()
    charge("A1")
    fail(provider, "drop", charge, "A2")
    world.wait(31)
    sql(world.url, "UPDATE effect_probes SET record = '{'")
    assert "is damaged" in cli("probes", "list", "--store", world.url).err

    assert refused(charge, "A2").error == "outcome_unknown"
    charge("A3")
    world.wait(31)
    assert (last(world), suspicion(world)) == (("verified_applied", "probe"), "damaged_record")
    assert cli("probes", "trust", "charge", "--by", "on-call", "--store", world.url).code == 0
    assert charge("A2")["id"] == "ch_3"


@pytest.mark.parametrize("store_url", ["postgresql"], indirect=True)
def test_processes_that_probe_at_once_keep_one_record_and_lose_no_count(world, provider):
    charge = provider.tool()
    for number in range(8):
        charge(f"A{number}")
    ids = [record.subject.id for record in world.records()]
    with world.another_process() as other, ThreadPoolExecutor(2) as pool:
        for process, share in ((world, ids[::2]), (other, ids[1::2])):
            for operation_id in share:
                process.engine.prober.remember(operation_id, registry.declared_tools()["charge"])
        halves = [pool.submit(list, map(world.engine.prober.check, ids[::2]))]
        halves += [pool.submit(list, map(other.engine.prober.check, ids[1::2]))]
        for half in halves:
            half.result()
    assert [record.found for record in records(world)] == [8]


@pytest.mark.parametrize("proved_before", [False, True])
def test_a_waiter_outlasts_a_suspicion_for_misses(world, provider, monkeypatch, proved_before):
    charge, sleep = provider.tool(wait=120), world.engine.sleeper.sleep
    if proved_before:
        fail(provider, "drop", charge, "A1")
    provider.fail("discard", "discard", "discard")
    world.wait(31)
    miss(world, charge, 3)
    if not proved_before:
        fail(provider, "drop", charge, "A1")
    world.wait(31)

    def another_write_is_found(*arguments, **options):
        if not provider.effects:
            Context().run(charge, "A2")
        sleep(*arguments, **options)

    monkeypatch.setattr(world.engine.sleeper, "sleep", another_write_is_found)
    assert charge("A1")["id"] == "ch_2"
