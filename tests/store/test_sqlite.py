import os
import sqlite3
import stat
from contextlib import closing

import pytest

from otel_effects.core.advice import assess
from otel_effects.core.describe import Subject
from otel_effects.store import migrations
from otel_effects.store.errors import StoreError
from otel_effects.store.record import Record
from otel_effects.store.url import open_store
from tests.support.evidence import attempt, outcome, probe, ruling


@pytest.fixture
def path(tmp_path):
    return tmp_path / "ledger.db"


@pytest.fixture
def store(path):
    with closing(open_store(f"sqlite:///{path}")) as store:
        yield store


def save(store, name, *evidence, **fields):
    subject = Subject(id=name, service="shop", tool="charge")
    record = Record(subject=subject, evidence=list(evidence or [attempt(0, "ok")]), **fields)
    with store.write() as transaction:
        transaction.save(record, assess(record.evidence, 0), now=0, retention=100)
    return record


def sql(path, statement):
    with closing(sqlite3.connect(path)) as connection, connection:
        return connection.execute(statement).fetchall()


def test_a_record_comes_back_whole(store):
    evidence = attempt(0.1, "ok"), probe(2, None), outcome(3, None), ruling(4, "closed")
    record = save(store, "a'; --", *evidence, kept={"x": [None, 1.5, "é"]}, tenant="acme")
    store.close()
    assert list(store.records()) == [record]


def test_paging_misses_none_of_many_that_began_together(store):
    names = {save(store, f"op{number}").subject.id for number in range(1100)}
    listed = [record.subject.id for record in store.records()]
    assert (len(listed), set(listed)) == (1100, names)


def test_a_failed_transaction_leaves_nothing(store):
    record = save(store, "a")
    with pytest.raises(ZeroDivisionError), store.write() as transaction:  # noqa: PT012
        transaction.prune(now=1e9, limit=10)
        raise ZeroDivisionError
    assert list(store.records()) == [record]


def test_only_a_durable_write_syncs(store):
    for durable, level in ((True, 2), (False, 1), (True, 2)):
        with store.write(durable=durable) as transaction:
            assert transaction._rows("PRAGMA synchronous") == [(level,)]


def test_the_default_store_is_for_its_owner_alone(tmp_path):
    with closing(open_store(None)) as store:
        save(store, "a")
        folder = tmp_path / "state" / "otel-effects"
        modes = {
            file.name: stat.S_IMODE(file.stat().st_mode) for file in [folder, *folder.iterdir()]
        }
    files = dict.fromkeys(["ledger.db", "ledger.db-wal", "ledger.db-shm"], 0o600)
    assert modes == {"otel-effects": 0o700, **files}


@pytest.mark.parametrize("journal", ["WAL", "DELETE"])
def test_a_store_from_a_newer_release_is_refused_untouched(store, path, journal):
    save(store, "a")
    store.close()
    sql(path, f"PRAGMA journal_mode = {journal}")
    sql(path, "INSERT INTO effect_migrations VALUES (99)")
    before = path.read_bytes()
    with pytest.raises(StoreError, match=r"format 99, from a newer release.*upgrade"):
        save(store, "b")
    assert path.read_bytes() == before


def test_a_migration_runs_once_and_a_failing_one_changes_nothing(store, path, monkeypatch):
    record = save(store, "a")
    store.close()
    step = max(migrations.MIGRATIONS) + 1
    monkeypatch.setitem(migrations.MIGRATIONS, step, ("CREATE TABLE later (x)", "NONSENSE"))
    with pytest.raises(StoreError, match="syntax"):
        list(store.records())
    assert sql(path, "SELECT name FROM sqlite_master WHERE name = 'later'") == []

    monkeypatch.setitem(migrations.MIGRATIONS, step, ("CREATE TABLE later (x)",))
    for _ in range(2):
        assert list(store.records()) == [record]
        store.close()
    assert sql(path, "SELECT MAX(version) FROM effect_migrations") == [(step,)]


def test_another_kind_of_file_is_named_and_left_alone(store, path):
    path.write_text("my notes\n" * 100)
    with pytest.raises(StoreError, match=r"ledger\.db: file is not a database"):
        save(store, "a")
    assert path.read_text() == "my notes\n" * 100


@pytest.mark.parametrize("url", ["ledger.db", "sqlite:///:memory:", "mysql://u:hunter2@db/x"])
def test_an_unknown_url_is_refused_without_being_quoted(url):
    with pytest.raises(StoreError, match="sqlite:///") as caught:
        open_store(url)
    assert "hunter2" not in str(caught.value)


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_childs_writes_survive_its_parent_closing_the_store(store):
    save(store, "parent")
    ready, go = os.pipe(), os.pipe()
    if (child := os.fork()) == 0:
        try:
            save(store, "child-1")
            os.write(ready[1], b".")
            os.read(go[0], 1)
            save(store, "child-2")
        finally:
            os._exit(0)
    os.read(ready[0], 1)
    store.close()
    os.write(go[1], b".")
    os.waitpid(child, 0)
    assert {record.subject.id for record in store.records()} == {"parent", "child-1", "child-2"}
