"""Filters, counts, groups and paging agree with each other, and read few rows."""

import itertools
from collections import Counter
from contextlib import closing

import pytest

from otel_effects.store.url import open_store
from otel_effects_processor.storage import listing
from otel_effects_processor.web.queries import (
    BadCursor,
    FindingsQuery,
    OperationQueries,
    OperationsQuery,
)
from tests.support import misbehaviour
from tests.support.finding import ids, search
from tests.support.in_process import InProcess
from tests.support.processor import attempt, probe
from tests.support.world import sql

ORDERS = "newest", "urgent"


def spans_of(number, tool):
    """Five at a time start together. They end as duplicates, unknowns, successes or rejections."""
    name, start = f"op{number:05}", number // 5
    more = {"effect.run.id": f"run{number % 3}", "effect.ref": "EUR"}
    options = {"tool": tool, "trace": number + 1}
    if number % 4 == 3:
        return [attempt(name, start, "rejected", more=more, **options)]
    error = {"error.type": "TimeoutError" if number % 8 < 4 else "ConnectionError"}
    spans = [attempt(name, start, "no_response", more=more | error, **options)]
    if matches := number % 4:
        refs = {"effect.probe.refs": ["EUR", f"ch_{number}"][:matches]}
        spans.append(probe(name, start + 1, matches, more=refs, **options))
    return spans


def fill(pipeline, numbers, tools=3):
    pipeline.send(*(span for n in numbers for span in spans_of(n, f"tool{n % tools}")))
    pipeline.wait(20)


def all_pages(pipeline, **query):
    """Walks to the end and back, which must give the same pages."""
    pages = [search(pipeline, **query)]
    while pages[-1].next_cursor:
        pages.append(search(pipeline, **query, cursor=pages[-1].next_cursor))
    back = pages[-1:]
    while back[-1].previous_cursor:
        back.append(search(pipeline, **query, cursor=back[-1].previous_cursor))
        assert back[-1].next_cursor
    assert list(map(ids, back[::-1])) == list(map(ids, pages))
    return [name for page in pages for name in ids(page)]


@pytest.mark.parametrize("most", [10_000, 12])
@pytest.mark.parametrize("is_busy", [False, True])
def test_each_filter_pages_both_ways_in_each_order_and_counts_its_rows(
    pipeline, monkeypatch, most, is_busy
):
    monkeypatch.setattr(listing, "MAX_COUNT", most)
    fill(pipeline, [n for n in range(48) if n % 5 or not is_busy])
    if is_busy:  # Some matches await their indexing, and some indexed ones have changed their kind.
        pipeline.send(*(span for n in range(0, 48, 5) for span in spans_of(n, f"tool{n % 3}")))
        pipeline.send(*(probe(f"op{n:05}", 30, 1, tool=f"tool{n % 3}") for n in (4, 8, 12)))
    facts = {operation["operation_id"]: operation for operation in pipeline.operations()}
    filters = [
        {},
        {"tool": "tool1"},
        {"state": "needs_human"},
        {"state": "done", "service": "shop"},
    ]
    filters += [{"run_id": "run1"}, {"reason": "outcome_unknown"}, {"class": "one_shot"}]
    filters += [{"verdict": "duplicate_effect", "tool": "tool2"}, {"tool": "none"}]
    for order, wanted, q in itertools.product(ORDERS, filters, (None, "eur")):
        everything = ids(search(pipeline, order=order))
        expected = [name for name in everything if wanted.items() <= facts[name].items()]
        assert all_pages(pipeline, **wanted, q=q, order=order, limit=9) == expected
        counts = search(pipeline, **wanted, q=q).counts
        is_counted = len(expected) <= most or not (q or "run_id" in wanted)
        assert counts[:2] == ((len(expected), True) if is_counted else (most, False))
        others = {name: value for name, value in wanted.items() if name != "state"}
        states = Counter(f["state"] for f in facts.values() if others.items() <= f.items())
        if counts.by_state is not None or most > 48:
            assert +Counter(counts.by_state) == states


def test_counts_are_right_past_the_metrics_limit_of_tools_and_follow_changes(pipeline):
    fill(pipeline, range(0, 1800, 4), tools=1800)
    last = search(pipeline, tool=" TOOL1796")
    assert (ids(last), last.counts.by_state["needs_human"]) == (["op01796"], 1)
    pipeline.send(probe("op01796", 900, 1, tool="tool1796"))
    by_state = search(pipeline, tool="tool1796").counts.by_state
    assert +Counter(by_state) == {"done": 1}
    assert ids(search(pipeline, service="shop", limit=3)) == ids(search(pipeline, limit=3))
    assert pipeline.rows("effect_kinds") == pipeline.rows("effect_kind_members") == 450


def test_a_damaged_operations_terms_follow_it_and_go_with_it(pipeline, store_url):
    fill(pipeline, [1, 5], tools=1)
    sql(store_url, "UPDATE effect_observations SET record = 'x' WHERE id = 'op00001'")
    pipeline.send(attempt("op00001", 50, "no_response", number=2, tool="tool0"))
    pipeline.wait(20)
    states = Counter(operation["state"] for operation in pipeline.operations())
    assert len(states) == 2
    assert +Counter(search(pipeline, q="eur").counts.by_state) == states
    pipeline.send(probe("op00001", 60, 1, tool="tool0"))
    for seconds in 20, 400 * 86400:
        pipeline.wait(seconds)
    assert pipeline.rows("effect_observations") == pipeline.rows("effect_terms") == 0


@pytest.mark.parametrize("indexed", [6, 3])
def test_ids_that_start_together_page_whole_in_a_database_made_for_a_language(postgres, indexed):
    names = ["a1", "B2", "c3", "D4", "e5", "F6"]
    spans = [attempt(name, 0, "ok", tool="send", more={"effect.ref": "EUR"}) for name in names]
    url = postgres.new_database("TEMPLATE template0 LOCALE_PROVIDER icu ICU_LOCALE 'en-US'")
    with closing(open_store(url)) as store:
        (processor := InProcess(store)).send(*spans[:indexed])
        processor.wait(20)
        processor.send(*spans[indexed:])
        for query, order in itertools.product([{"q": "eur"}, {"tool": "send"}, {}], ORDERS):
            assert sorted(all_pages(processor, **query, order=order, limit=2)) == sorted(names)


def test_a_search_follows_an_operation_whose_earlier_span_comes_late(pipeline):
    more = {"effect.ref": "EUR"}
    pipeline.send(attempt("a", 10, "ok", more=more), attempt("b", 20, "ok", number=2, more=more))
    pipeline.wait(20)
    assert ids(search(pipeline, q="eur")) == ["b", "a"]
    pipeline.send(attempt("b", 0, "rejected"))
    pipeline.wait(20)
    assert ids(search(pipeline, q="eur")) == ["a", "b"]


def test_a_name_that_is_spelled_exactly_matches_only_itself(pipeline):
    pipeline.send(attempt("a", 0, "ok", tool="send"), attempt("b", 1, "ok", tool="Send"))
    found = [ids(search(pipeline, tool=typed)) for typed in ("send ", "Send", "SEND")]
    assert found == [["a"], ["b"], ["b", "a"]]


def test_a_cursor_belongs_to_its_order(pipeline):
    fill(pipeline, range(4))
    cursor = search(pipeline, order="newest", limit=1).next_cursor
    with pytest.raises(BadCursor, match="another order"):
        search(pipeline, order="urgent", cursor=cursor)
    for text in ("nonsense", "ü", "W10="):
        with pytest.raises(BadCursor):
            search(pipeline, cursor=text)


def test_the_queue_is_grouped_by_cause_and_a_group_gives_its_members(pipeline):
    fill(pipeline, range(36), tools=1)
    groups = search(pipeline).groups
    assert [(g.kind.verdict, g.kind.error, g.size) for g in groups] == [
        ("duplicate_effect", "TimeoutError", 5),
        ("duplicate_effect", "ConnectionError", 4),
        ("indeterminate", "TimeoutError", 5),
        ("indeterminate", "ConnectionError", 4),
    ]
    queries = OperationQueries(pipeline.deps)
    members = queries.members(OperationsQuery(cause=groups[2].cause, limit=1))
    assert ids(members) == [f"op{n:05}" for n in range(0, 36, 8)]
    assert len({view.version for view in members.operations}) == 5
    for group in search(pipeline, run_id="run0").groups:
        in_run = queries.members(OperationsQuery(cause=group.cause, run_id="run0"))
        assert len(in_run.operations) == group.size < 3


def test_ten_times_the_operations_take_no_more_steps(tmp_path, monkeypatch):
    monkeypatch.setattr(listing, "MAX_COUNT", 20)
    filters = [{}, {"tool": "tool1"}, {"state": "done"}, {"verdict": "duplicate_effect"}]
    filters += [{"q": "ch_6"}, {"q": "op00005"}, {"q": "nothing"}, {"tool": "nothing"}]
    filters += [{"q": "ch_6", "state": "done"}, {"run_id": "nothing"}, {"q": "eur"}]
    filters += [{"q": "eur", "tool": "tool1"}, {"q": "eur", "tool": "nothing"}]

    def steps(**query):
        taken, connection = itertools.count(), store.slots[0].connection
        connection.set_progress_handler(lambda: next(taken) < 0, 1)
        search(pipeline, **query, limit=5)
        connection.set_progress_handler(None, 1)
        return next(taken)

    with closing(open_store(f"sqlite:///{tmp_path}/store.db")) as store:
        queries = [wanted | {"order": order} for wanted in filters for order in ORDERS]
        fill(pipeline := InProcess(store), range(150))
        small = [steps(**query) for query in queries]
        fill(pipeline, range(150, 1500))
        large = [steps(**query) for query in queries]
    assert not [row for row in zip(queries, small, large, strict=True) if row[2] > 1.3 * row[1]]


def test_a_common_value_under_a_filter_reads_only_the_rows_of_its_page(tmp_path, monkeypatch):
    monkeypatch.setattr(listing, "MAX_COUNT", 30)
    with closing(open_store(f"sqlite:///{tmp_path}/store.db")) as store:
        fill(pipeline := InProcess(store), range(48))
        statements = []
        store.slots[0].connection.set_trace_callback(statements.append)
        found = search(pipeline, q="eur", verdict="duplicate_effect", order="urgent", limit=2)
    assert (ids(found), found.counts.total) == (["op00002", "op00006"], 12)
    assert not [text for text in statements if "JOIN effect_observations" in text]


def test_a_finding_gives_its_error_and_its_calls_and_is_found_by_trace_or_principal(pipeline):
    failure = {"error.type": "RateLimitError", "effect.principal": "Ann"}
    pipeline.send(
        *(attempt("op", n, "error", number=n + 1, trace=7, more=failure) for n in range(12))
    )
    pipeline.send(*misbehaviour.storm(count=10))
    pipeline.wait(20)
    queries = OperationQueries(pipeline.deps)
    (storm,) = queries.findings(FindingsQuery(principal="ann ", finding="Retry_Storm")).findings
    assert storm in queries.findings(FindingsQuery(trace_id=f"{7:032x} ")).findings
    assert queries.findings(FindingsQuery(trace_id=f"{8:032x}")).findings == []
    view = queries.finding(storm.id)
    assert view.errors == [("RateLimitError", 12)]
    assert all(one.has_operation for one in view.calls)

    first = queries.findings(FindingsQuery(limit=1))
    second = queries.findings(FindingsQuery(limit=1, cursor=first.next_cursor))
    assert second.findings != first.findings
    assert queries.findings(FindingsQuery(limit=1, cursor=second.previous_cursor)) == first

    pipeline.wait(7 * 3600)
    assert [one.call for one in queries.finding(storm.id).calls] == [storm.latest]
    assert queries.finding("nothing") is None
