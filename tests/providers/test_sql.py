import sqlite3
from contextlib import closing

import pytest

from otel_effects import ContractError
from otel_effects.providers import SqlContract
from tests.providers.rigs.steps import FOUND, VOUCHED, fail, probe_failed, settled
from tests.support.world import sql


@pytest.mark.parametrize("fault", ["lose_response", "drop_request"])
def test_a_unique_column_allows_a_resend(world, rig, fault):
    sql(rig.url, "CREATE UNIQUE INDEX ON refunds (operation_id)")
    write = rig.tool(key_window="30d")
    rig.reads_fail = True
    fail(rig, fault, write)
    write("one")
    rig.reads_fail = False
    assert (settled(world), rig.held()) == (FOUND, ["one"])


def test_a_query_that_counts_does_not_verify_a_missing_row(world, rig):
    query = "SELECT count(*) FROM refunds WHERE operation_id = %s"
    fail(rig, "drop_request", rig.tool(**VOUCHED, query=query))
    assert probe_failed(world)


def test_rows_may_be_mappings_and_the_probes_connection_is_closed(world, rig):
    opened = []

    def connect(operation):
        opened.append(rig.psycopg.connect(rig.url, row_factory=rig.psycopg.rows.dict_row))
        return opened[-1]

    rig.tool(connect)("one")
    assert (settled(world), list(world.only.history.refs)) == (FOUND, ["1"])
    assert all(connection.closed for connection in opened)


def test_another_driver_works_and_an_open_connection_is_refused(world, tmp_path):
    path, query = tmp_path / "shop.db", "SELECT rowid FROM notes WHERE operation_id = ?"
    notes = SqlContract(lambda _: sqlite3.connect(path), query=query, identity="all")
    with closing(sqlite3.connect(path, isolation_level=None)) as connection:
        connection.execute("CREATE TABLE notes (operation_id)")
        notes(lambda: connection.execute("INSERT INTO notes VALUES (?)", (notes.stamp(),)))()
        with pytest.raises(ContractError, match="must open a new connection"):
            SqlContract(connection, query=query)
    assert settled(world) == FOUND
