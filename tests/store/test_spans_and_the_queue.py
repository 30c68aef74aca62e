"""On a shared store, no span keeps a ledger's operation from a person or bends what they do."""

import contextlib

import pytest
from msgspec.structs import replace

from otel_effects.core.advice import assess
from otel_effects.core.evidence import Authority, ProbeResult, Resolution, ResolutionKind, SpanId
from otel_effects.ledger.acts import NeedsConfirming, NotResolved
from otel_effects.store.observed import Observed, note_ruling
from otel_effects.store.sql import encode

YEAR = 365 * 86400.0
SPAN = SpanId("a" * 32, "b" * 16)


@pytest.fixture
def unknown(world, provider):
    """A keyed call whose outcome is unknown, and is with a person."""
    provider.lookup_down = True
    provider.fail("drop")
    with contextlib.suppress(TimeoutError):
        provider.tool("keyed", scope="service")("A1")
    world.wait(3600)
    assert world.only.state == "needs_human"
    return world.only.history.live[0]


def receive(world, *spans):
    """Leaves the spans where a processor on this store would."""
    (record,) = world.records()
    subject, now = record.subject, world.clock()
    observed = Observed(subject=subject, from_spans=list(spans), updated_at=now)
    with world.store.write() as session:
        session.execute("DELETE FROM effect_observations", ())
        session.execute(
            "INSERT INTO effect_observations "
            "(id, service, tool, class, verdict, state, place, started_at, record) "
            "VALUES (?, 'shop', 'charge', 'keyed', 'indeterminate', 'needs_human', 0, ?, ?)",
            (subject.id, now, encode(observed)),
        )


def probe_at(moment, **fields):
    return ProbeResult(
        id="span", start=moment, end=moment, span=SPAN, authority=Authority.PARTIAL, **fields
    )


@pytest.mark.parametrize("delay", ["end", "retry", "deadline", "settle", "lag"])
def test_no_span_puts_off_the_deadline(world, unknown, delay):
    now, retry = world.clock(), replace(unknown, id="span", number=2, span=SPAN)
    spans = {
        "end": replace(retry, end=now + YEAR),
        "retry": replace(retry, start=now, end=now),
        "deadline": replace(retry, terms=replace(retry.terms, deadline=YEAR)),
        "settle": replace(retry, terms=replace(retry.terms, settle=YEAR)),
        "lag": probe_at(now, matches=0, lag=YEAR),
    }
    receive(world, spans[delay])
    assert world.only.state == "needs_human"


def test_a_span_that_puts_nothing_off_still_counts(world, unknown):
    receive(world, probe_at(world.clock(), matches=2, refs=("ch_1", "ch_2")))
    assert (world.only.verdict, world.only.state) == ("duplicate_effect", "needs_human")


@pytest.mark.parametrize("first", [None, "closed"])
def test_a_span_from_the_future_does_not_put_off_an_act(world, provider, unknown, first):
    receive(world, probe_at(world.clock() + YEAR, matches=2, refs=("ch_1", "ch_2")))
    if first:
        world.act(first)
        assert world.only.state == "done"
        world.act("withdraw")
    world.act("probe_again")
    world.wait(600)
    assert world.only.history.probe_asked_at is None
    assert world.only.history.evidence[-1].start <= world.clock()


def test_a_ruling_that_the_operator_saw_cannot_be_sent_again_as_a_later_one(world, unknown):
    def ruling(name, after, kind, span=None):
        at = unknown.end + after
        return Resolution(id=name, start=at, end=at, ruling=ResolutionKind(kind), span=span)

    seen, entered = ruling("reported", 10, "closed", SPAN), ruling("entered", 20, "applied")
    observed = Observed(subject=world.records()[0].subject)
    note_ruling(observed, [unknown, seen])
    observed.from_spans = [unknown, entered, ruling("reported", 30, "not_applied", SPAN)]
    assert assess(observed.evidence, world.clock()).ruling == "applied"


def test_a_span_that_does_not_count_still_holds_back_not_applied(world, unknown):
    now = world.clock()
    receive(world, replace(unknown, id="retry", number=2, span=SPAN, start=now, end=now))
    with pytest.raises(NotResolved, match="may still land"):
        world.act("not_applied")
    receive(world, probe_at(now, matches=1, refs=("ch_1",)))
    assert world.only.state == "needs_human"
    with pytest.raises(NeedsConfirming, match="found 1 effect"):
        world.act("not_applied", confirmed=False)
