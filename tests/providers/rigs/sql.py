"""PostgreSQL, which ends the tool's session just before or just after its commit."""

import pytest

from otel_effects.providers import SqlContract
from tests.providers.rigs.wire import Rig
from tests.support.world import sql

INSERT = "INSERT INTO refunds (order_id, operation_id) VALUES (%s, %s)"
HANG_UP = "SELECT pg_terminate_backend(pg_backend_pid())"


class SqlRig(Rig):
    def __init__(self, stack, request):
        super().__init__()
        self.psycopg = pytest.importorskip("psycopg")
        self.error = self.psycopg.OperationalError
        self.url = request.getfixturevalue("refunds_database")
        sql(self.url, "DROP TABLE IF EXISTS refunds")
        sql(self.url, "CREATE TABLE refunds (id serial, order_id text, operation_id text)")

    def held(self):
        return [row[0] for row in sql(self.url, "SELECT order_id FROM refunds ORDER BY id")]

    def connect(self, operation):
        return self.psycopg.connect(self.url + ("_gone" if self.reads_fail else ""))

    def tool(self, connect=None, **options):
        settings = {"query": "SELECT id FROM refunds WHERE operation_id = %s"} | options
        self.contract = rows = SqlContract(connect or self.connect, identity=["text"], **settings)

        @rows
        def write(text):
            fault = self.next_fault()
            with self.psycopg.connect(self.url) as connection:
                for _ in range(2 if fault == "apply_twice" else 1):
                    connection.execute(f"{INSERT} ON CONFLICT DO NOTHING", (text, rows.stamp()))
                if fault != "drop_request":
                    connection.commit()
                if fault in ("drop_request", "lose_response"):
                    connection.execute(HANG_UP)

        return write
