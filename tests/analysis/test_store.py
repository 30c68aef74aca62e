import sqlite3
from contextlib import closing

import pytest

from otel_effects.store.url import open_store
from tests.support.cli import cli
from tests.support.evidence import DATA
from tests.support.exports import CONFIG, SAVED
from tests.support.processor import Processor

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
