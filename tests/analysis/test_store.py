import sqlite3
import time
from contextlib import closing

import pytest

from otel_effects.store.url import open_store
from otel_effects_processor.storage.analyses import holds_analysis
from otel_effects_processor.web.queries import OperationQueries, OperationsQuery
from tests.support import otlp
from tests.support.cli import cli
from tests.support.evidence import DATA
from tests.support.exports import CONFIG, SAVED
from tests.support.in_process import InProcess
from tests.support.processor import TOKENS, Processor, attempt, just_now, probe
from tests.support.webhook import Webhook

JAEGER = SAVED["jaeger.json"]


def rows(url):
    tables = "effect_observations", "effect_findings"
    with closing(open_store(url, create=False)) as store, store.read() as session:
        ids = [sorted(session.rows(f"SELECT id FROM {table}")) for table in tables]
        return ids, sorted(session.rows("SELECT * FROM effect_totals"))


@pytest.fixture
def url(tmp_path):
    return f"sqlite:///{tmp_path}/analysis.db"


@pytest.mark.slow
def test_serve_shows_the_result_and_a_ruling_outlives_the_next_analysis(analyze, url, tmp_path):
    finished = analyze(JAEGER, "--json", "--store", url, config=CONFIG)
    expected = {found["operation_id"]: found["verdict"] for found in finished.operations}
    (retried,) = (name for name, verdict in expected.items() if verdict == "unsafe_retry")
    with Processor(tmp_path, url) as processor:
        assert {
            found["operation_id"]: found["verdict"] for found in processor.operations()
        } == expected
        findings = processor.client.get("/api/v1/findings").json()["findings"]
        assert sorted(findings, key=str) == sorted(finished.objects[len(expected) :], key=str)
        page = processor.client.get("/", follow_redirects=True).text
        assert retried in page
        assert "get_order" in processor.client.get("/findings").text

        ruling = cli("ops", "resolve", retried, "applied", "--by", "kim", "--store", url)
        assert ruling.code == 0, ruling.err
        assert analyze(JAEGER, "--store", url, config=CONFIG).code == 1
        assert processor.operation(retried)["state"] == "done"
        assert len(processor.operations()) == len(expected)


def test_a_second_analysis_doubles_nothing(analyze, store_url):
    first = analyze(JAEGER, "--store", store_url, config=CONFIG)
    stored = rows(store_url)
    assert [len(ids) for ids in stored[0]] == [3, 2]
    assert analyze(SAVED["zipkin.json"], "--store", store_url, config=CONFIG) == first
    assert rows(store_url) == stored


def test_an_analysis_replaces_the_last_unless_it_found_nothing(analyze, url, tmp_path):
    fresh = f"sqlite:///{tmp_path}/fresh.db"
    analyze(JAEGER, "--store", url)
    for store in (url, fresh):
        analyze(JAEGER, "--store", store, config=CONFIG)
    analyze(b"not traces", "--store", url)
    assert rows(url)[0] == rows(fresh)[0]


@pytest.mark.parametrize("stored_format", [1, 2])
def test_a_ledger_is_refused_and_left_as_it_is(analyze, url, tmp_path, stored_format):
    ledger = (DATA / "stores" / f"format-{stored_format}.db").read_bytes()
    (tmp_path / "analysis.db").write_bytes(ledger)
    assert "was not made by analyze" in analyze(JAEGER, "--store", url).complaint
    assert (tmp_path / "analysis.db").read_bytes() == ledger


def test_a_ledger_with_no_call_yet_is_refused(analyze, store_url):
    with closing(open_store(store_url)) as store, store.write():
        pass
    assert "was not made by analyze" in analyze(JAEGER, "--store", store_url).complaint


def test_a_store_that_an_agent_has_since_used_is_refused(analyze, url, tmp_path):
    analyze(JAEGER, "--store", url)
    with closing(sqlite3.connect(tmp_path / "analysis.db")) as db, db:
        db.execute("INSERT INTO effect_usage VALUES ('calls', 1, 0)")
    assert "agents keep their ledger in" in analyze(JAEGER, "--store", url).complaint


def test_the_agents_own_store_is_never_used(analyze, url, tmp_path, monkeypatch):
    monkeypatch.setenv("OTEL_EFFECTS_STORE", url)
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))
    assert analyze(JAEGER).err == ""
    for named in (url, f"sqlite:///{tmp_path}/otel-effects/ledger.db", ""):
        assert "name a store of its own" in analyze(JAEGER, "--store", named).complaint
    assert not list(tmp_path.rglob("*.db"))


def test_the_page_finds_and_groups_what_it_would_from_the_same_spans(analyze, url, tmp_path):
    runs = {"effect.run.id": "inner", "effect.run.ids": ["inner", "outer"]}
    spans = [
        attempt("a", 0, "ok", more=runs | {"effect.run.tenants": ["t1", "t1"], "effect.ref": "R1"}),
        probe("a", 1, 2, more={"effect.run.id": "inner", "effect.probe.refs": ["R1", "R2"]}),
        attempt("b", 2, "error", more=runs | {"effect.run.tenants": ["t2", "t2"]}, trace=2),
        attempt("b", 3, "blocked", more={"effect.run.id": "later"}, trace=3),
    ]
    analyze(otlp.lines(otlp.request(*spans)), "--store", url)

    def shown(pipeline):
        queries = OperationQueries(pipeline.deps)
        typed = "outer", "later", "r2", f"{3:032x}"
        found = [queries.search(OperationsQuery(q=text)).operations for text in typed]
        parts = [(part.tenant, part.health, part.writes) for part in queries.run("outer").parts]
        hits = [[(v.record.subject.id, v.record.refusals) for v in views] for views in found]
        return hits, parts, queries.search(OperationsQuery()).groups

    with closing(open_store(url)) as one, closing(open_store(f"sqlite:///{tmp_path}/b")) as other:
        live = InProcess(other)
        live.now = time.time()
        live.send(*spans)
        live.wait(10)
        hits, parts, groups = shown(InProcess(one))
        assert (hits, parts, groups) == shown(live)
    assert hits == [[("b", 1), ("a", 0)], [("b", 1)], [("a", 0)], [("b", 1)]]
    assert ([tenant for tenant, *_ in parts], len(groups)) == (["#t1", "#t2"], 2)


def test_the_index_keeps_nothing_of_an_earlier_analysis(analyze, url, tmp_path):
    def traces(word, *operations):
        more = {"effect.ref": f"ref-{word}", "effect.run.id": f"run-{word}"}
        return otlp.lines(otlp.request(*(attempt(o, 0, "ok", more=more) for o in operations)))

    def index(url):
        tables = "effect_terms", "effect_kinds", "effect_kind_members"
        with closing(open_store(url)) as store, store.read() as session:
            return [sorted(session.rows(f"SELECT * FROM {table}")) for table in tables]

    analyze(traces("old", "stays", "goes"), "--store", url)
    for store in (url, fresh := f"sqlite:///{tmp_path}/fresh.db"):
        analyze(traces("new", "stays"), "--store", store)
    assert index(url) == index(fresh)


@pytest.mark.slow
def test_acts_outlive_the_next_analysis_and_page_nobody(analyze, url, tmp_path):
    traces = otlp.lines(otlp.request(*(attempt(name, just_now() - 9000, "error") for name in "ab")))
    analyze(traces, "--store", url)
    with Webhook() as hook:
        (config := tmp_path / "serve.yaml").write_text(f"notify: {{all: {{url: '{hook.url}'}}}}")
        with Processor(tmp_path, url, "--config", config, env=TOKENS) as processor:
            for name, act in ("a", "closed"), ("b", "closed"), ("b", "withdraw"):
                body = {"act": act, "by": "kim", "note": "looked"}
                answer = processor.client.post(f"/api/v1/operations/{name}/acts", json=body)
                assert answer.status_code == 200, answer.text
            before = [processor.operation(name) for name in "ab"]
            analyze(traces, "--store", url)
            assert [processor.operation(name) for name in "ab"] == before
            queue = processor.operations(state="needs_human")
            assert [found["operation_id"] for found in queue] == ["b"]
            assert "no message is sent" in processor.log
    with closing(open_store(url)) as store, store.read() as session:
        assert session.rows("SELECT * FROM effect_notices") == []


def test_a_new_store_or_an_empty_file_holds_no_analysis(url, tmp_path):
    assert not holds_analysis(url)
    (tmp_path / "analysis.db").touch()
    assert not holds_analysis(url)
