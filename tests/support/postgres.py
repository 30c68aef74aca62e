"""A PostgreSQL server of the tests' own, on loopback."""

import itertools
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest

from tests.support.launcher import free_port

_names = (f"test_{number}" for number in itertools.count())


def _programs():
    on_path = [Path(found).resolve() for found in [shutil.which("initdb")] if found]
    found = on_path or sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"))
    if not found:
        pytest.skip("PostgreSQL is not installed")
    return found[-1].parent


class Postgres:
    def __init__(self, *, fsync=False):
        """Only processes crash here. With `fsync`, recovery syncs every test's database."""
        self._fsync = fsync
        self._programs = _programs()
        self._port = free_port()
        self._folder = Path(tempfile.mkdtemp(prefix="otel-effects-pg-"))
        self._user = "postgres" if os.geteuid() == 0 else None  # It refuses to run as root.
        if self._user:
            shutil.chown(self._folder, self._user)

    def __enter__(self):
        self._run("initdb", "--auth=trust", "--username=tests", "--encoding=UTF8", "--no-sync")
        self.start()
        return self

    def __exit__(self, *_):
        self.crash()
        shutil.rmtree(self._folder)

    def start(self):
        settings = f"-h 127.0.0.1 -p {self._port} -k '' -c max_connections=200"
        settings += f" -c fsync={self._fsync}"
        self._run("pg_ctl", "start", "--wait", "--log=log", "-o", settings)

    def crash(self):
        """With no checkpoint, so that the next start has to recover."""
        self._run("pg_ctl", "stop", "--mode=immediate")

    def new_database(self):
        psycopg = pytest.importorskip("psycopg")
        server, name = f"postgresql://tests@127.0.0.1:{self._port}", next(_names)
        with psycopg.connect(f"{server}/postgres", autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name}")
        return f"{server}/{name}"

    def _run(self, program, *arguments):
        command = [self._programs / program, "--pgdata=data", *arguments]
        finished = subprocess.run(
            command, cwd=self._folder, user=self._user, capture_output=True, text=True
        )
        assert finished.returncode == 0, finished.stderr
