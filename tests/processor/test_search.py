"""The page and the command find the same operations, by whatever a person has at hand."""

import pytest

from otel_effects import effect, run
from otel_effects.runtime.engine import using
from otel_effects.store import terms
from otel_effects_processor.pipeline import verdicts
from otel_effects_processor.storage import backfill, listing
from otel_effects_processor.workers import upgrade
from tests.support import formats
from tests.support.finding import ids, listed, processor_of, search
from tests.support.processor import attempt, probe
from tests.support.world import FakeClock, World, sql

ORDER = {"id": "AB-77 x", "lines": [{"sku": "Größe", "count": 4711, "price": 12.5}], "gift": True}


@pytest.fixture
def shop(store_url):
    with World(store_url) as world, using(world.engine):
        yield world


def test_each_thing_finds_its_operation_with_or_without_a_processor(shop, provider):
    charge = provider.tool(keep=["order"])
    with run("Other"):
        charge("B2")
    shop.skip(1)
    provider.fail("lose")
    tracer = shop.tracing.get_tracer("test")
    turn = tracer.start_as_current_span("turn")
    with turn as span, run("Outer"), run("Chat-9"), pytest.raises(TimeoutError):
        charge(ORDER)
    shop.wait(100)
    shop.act("not_applied")
    assert shop.assessments()[-1].history.refs == []
    wanted, trace = shop.records()[-1].subject.id, f"{span.context.trace_id:032X}"
    found = ["AB-77 x", " ab-77X ", "GRÖSSE", "4711", "4 711", "12.50", "\u200eCH_2", "chat-9 "]
    found += ["outer", trace, wanted, f" {wanted[:6].upper()}"]
    missed = ["AB-77", "471", "true", "sku", "%", "_", "' OR 1=1 --", "{}", "?", wanted[:5], "\0"]
    expected = {typed: [wanted] if typed in found else [] for typed in found + missed}

    def by_command():
        return {typed: listed(shop.url, "--search", typed) for typed in expected}

    assert by_command() == expected
    assert listed(shop.url, "--run", " chat-9") == [wanted]
    assert sql(shop.url, "SELECT COUNT(*) FROM effect_terms") == [(0,)]
    (processor := processor_of(shop)).wait(0)
    assert {typed: ids(search(processor, q=typed)) for typed in expected} == expected
    processor.wait(20)
    assert by_command() == expected
    for filters in {"run_id": "OUTER "}, {"q": "4711", "tool": "Charge ", "state": " Done"}:
        assert ids(search(processor, **filters)) == [wanted]
    assert len(ids(search(processor, q="  "))) == 2


def test_the_command_finds_what_the_processor_has_not_copied_or_has_forgotten(shop, provider):
    charge = provider.tool(keep=["order"], scope="service")
    charge("old")
    shop.wait(100)
    (processor := processor_of(shop)).wait(0)
    processor.wait(20)
    processor.wait(400 * 86400)
    for table in ("effect_observations", "effect_terms", "effect_kinds", "effect_kind_members"):
        assert processor.rows(table) == 0
    charge("copied")
    processor.wait(0)
    shop.skip(1)
    charge("new")
    by_order = {record.kept["order"]: record.subject.id for record in shop.records()}
    for order, operation_id in by_order.items():
        assert listed(shop.url, "--search", order) == [operation_id]
    assert listed(shop.url, "--tool", "CHARGE") == list(by_order.values())[::-1]


def test_spans_are_found_at_once_and_after_the_grace_period(pipeline):
    pipeline.send(
        attempt("Go-Operation", 0, "ok", trace=0xABC, more={"effect.run.id": "Job"}),
        probe("Go-Operation", 5, 1, more={"effect.probe.refs": ["RE_1"]}),
        attempt("other", 0, "ok"),
    )
    for _ in range(2):
        for typed in ("re_1", "job", f"{0xABC:032x}", "Go-Ope"):
            assert ids(search(pipeline, q=typed)) == ["Go-Operation"]
        pipeline.wait(20)


def test_a_search_says_when_it_could_not_read_all_that_awaits_indexing(pipeline, monkeypatch):
    monkeypatch.setattr(listing, "MAX_UNINDEXED", 2)
    pipeline.send(*(attempt(f"op{n}", 0, "ok") for n in range(5)))
    assert search(pipeline, q="ch_1").incomplete
    pipeline.wait(20)
    assert not search(pipeline, q="ch_1").incomplete


def test_operations_of_format_1_are_found_and_counted(store_url, tmp_path, monkeypatch):
    formats.restore(1, store_url, tmp_path / "scratch.db")
    assert len(wanted := listed(store_url, "--search", " a2")) == 1
    monkeypatch.setattr(backfill, "PAGE", 2)
    with World(store_url, clock=FakeClock(formats.LATER)) as world:
        processor = processor_of(world)
        before = search(processor, tool="charge")
        assert (before.incomplete, search(processor, q="a2").incomplete) == (False, True)
        assert before.counts.total == len(ids(before)) > 0
        announced = processor.total("effect.verdicts"), processor.rows("effect_outbox")
        upgrade.move_format1_rows(processor.deps)
        assert listed(store_url, "--search", " a2") == wanted
        while upgrade.move_format1_rows(processor.deps):
            pass
        after, found = search(processor, tool="charge"), search(processor, q="a2")
        assert (ids(after), after.counts) == (ids(before), before.counts)
        assert (ids(found), found.incomplete) == (wanted, False)
        assert ids(search(processor, q="OUTER")) == ids(search(processor, run_id="chat")) != []
        assert (processor.total("effect.verdicts"), processor.rows("effect_outbox")) == announced
        assert listed(store_url, "--search", " a2") == wanted


def test_an_operation_of_format_1_that_is_saved_before_its_backfill_is_found(store_url, tmp_path):
    formats.restore(1, store_url, tmp_path / "scratch.db")
    wanted = listed(store_url, "--search", "a2")
    assert len(wanted) == 1
    with World(store_url, clock=FakeClock(formats.LATER)) as world:
        processor = processor_of(world)
        with processor.deps.unit_of_work() as work, verdicts.updating(processor.deps, work, wanted):
            pass
        while upgrade.move_format1_rows(processor.deps):
            pass
        assert ids(search(processor, q="a2")) == wanted


def test_a_guarded_call_does_not_touch_the_index(world):
    @effect("one_shot", identity="all", keep=["order"])
    def charge(order): ...

    statements = []
    with run("job"):
        charge("A1")
        world.store.slots[0].connection.set_trace_callback(statements.append)
        charge("A2")
    assert any("effect_operations" in statement for statement in statements)
    assert not [text for text in statements if "effect_terms" in text or "effect_kind" in text]


def test_stored_terms_keep_their_value():
    assert (terms.term("Ch_1 "), terms.run_term("job")) == (
        2101069640498302926,
        -1492223464948678135,
    )
