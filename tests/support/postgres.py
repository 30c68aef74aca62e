"""A PostgreSQL server of the tests' own, on loopback."""

import itertools
import os
import shutil
import socket
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import urlsplit

import pytest

from tests.support.launcher import free_port, not_as_root
from tests.support.world import eventually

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
        if os.geteuid() == 0:  # PostgreSQL refuses to run as root, and so does PgBouncer.
            shutil.chown(self._folder, "postgres")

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

    def new_database(self, options=""):
        psycopg = pytest.importorskip("psycopg")
        server, name = f"postgresql://tests@127.0.0.1:{self._port}", next(_names)
        with psycopg.connect(f"{server}/postgres", autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name} {options}")
        return f"{server}/{name}"

    def _run(self, program, *arguments):
        command = [self._programs / program, "--pgdata=data", *arguments]
        finished = subprocess.run(
            not_as_root("postgres", command), cwd=self._folder, capture_output=True, text=True
        )
        assert finished.returncode == 0, finished.stderr


@contextmanager
def pgbouncer(url, sessions):
    """Gives the URL of the same database through PgBouncer, in transaction mode."""
    program = shutil.which("pgbouncer") or shutil.which("/usr/sbin/pgbouncer")
    if not program:
        pytest.skip("PgBouncer is not installed")
    server, port = urlsplit(url), free_port()
    with tempfile.TemporaryDirectory(prefix="otel-effects-pgbouncer-") as folder:
        Path(folder).chmod(0o755)
        (config := Path(folder, "pgbouncer.ini")).write_text(
            f"[databases]\n* = host=127.0.0.1 port={server.port} user={server.username}\n"
            f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\n"
            f"auth_type = any\npool_mode = transaction\ndefault_pool_size = {sessions}\n"
        )
        with subprocess.Popen(not_as_root("postgres", [program, "--quiet", config])) as process:
            try:
                eventually(lambda: _listens(port))
                yield url.replace(f":{server.port}/", f":{port}/")
            finally:
                process.kill()


def _listens(port):
    with socket.socket() as client:
        return client.connect_ex(("127.0.0.1", port)) == 0
