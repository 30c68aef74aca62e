"""The real engine, on a real ledger, with its spans in memory."""

import sqlite3
import time
from contextlib import closing, contextmanager
from pathlib import Path

import pytest
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from otel_effects import Refused
from otel_effects.core.advice import assess
from otel_effects.core.decisions import Choice
from otel_effects.core.evidence import ActKind, ResolutionKind
from otel_effects.ledger.acts import Signature, record_act
from otel_effects.ledger.resolution import resolve
from otel_effects.ledger.settings import Settings
from otel_effects.runtime.engine import Engine
from otel_effects.store import combined
from otel_effects.store.url import open_store
from otel_effects.telemetry.clock import system_clock
from otel_effects.telemetry.emitter import Emitter
from otel_effects.testing.clock import FakeClock, FakeSleeper, pass_time


class World:
    def __init__(self, place, *, live=False, clock=None, service="shop", sampler=None, **settings):
        """`place` is a file, or a store's URL."""
        self.url = place if isinstance(place, str) else f"sqlite:///{place}"
        self.path = sqlite_path(self.url)
        self.clock = clock or (system_clock if live else FakeClock(1_750_000_000.0))
        self.exporter = InMemorySpanExporter()
        resource = Resource({"service.name": service})
        self.tracing = TracerProvider(sampler, resource, shutdown_on_exit=False)
        self.tracing.add_span_processor(SimpleSpanProcessor(self.exporter))
        self.store = open_store(self.url)
        self.engine = Engine(
            self.store,
            Settings(store_url=self.url, **settings),
            emitter=Emitter(self.tracing),
            clock=self.clock,
            background=live,
        )
        if isinstance(self.clock, FakeClock):
            self.engine.sleeper = FakeSleeper(self.engine, self.clock)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.engine.close(budget=0.5)

    def another_process(self, **options):
        return World(self.url, clock=self.clock, **options)

    def reconcile(self):
        self.engine.reconciler.drain()

    def skip(self, seconds):
        """Time passes while no reconciler runs."""
        self.clock.now += seconds

    def wait(self, seconds):
        """Time passes, and the reconciler does each thing when it is due."""
        pass_time(self.engine, self.clock, self.clock.now + seconds)

    @contextmanager
    def locked_out(self):
        """Someone else holds the ledger's lock, and a call on SQLite soon gives up waiting.

        The short wait holds only here: on a busy machine our own threads would outlast it.
        """
        usual = self.store.busy_timeout
        self.store.busy_timeout = 0.2 if self.path else usual
        try:
            with locked(self.url):
                yield
        finally:
            self.store.busy_timeout = usual

    def records(self):
        self.engine.ledger.flush()
        return list(combined.records(self.store))[::-1]

    def assessments(self):
        return [assess(record.evidence, self.clock()) for record in self.records()]

    @property
    def only(self):
        (assessment,) = self.assessments()
        return assessment

    @property
    def verdict(self):
        return self.only.verdict, self.only.reason

    def resolve(self, ruling):
        operation_id = self.records()[-1].subject.id
        return resolve(self.engine.ledger, operation_id, ResolutionKind(ruling), by="on-call")

    def act(self, kind, *, place=-1, request=None, refs=(), confirmed=True, **signed):
        """A person acts, or rules, on the newest operation or on the one at `place`."""
        kinds = {str(known): known for known in (*ResolutionKind, *ActKind)}
        choice = Choice(kinds[kind], request, tuple(refs))
        signature = Signature(by="on-call", confirmed=confirmed, **signed)
        return record_act(self.engine.ledger, self.records()[place].subject.id, choice, signature)

    def spans(self, kind=None):
        spans = self.exporter.get_finished_spans()
        return [span for span in spans if kind in (None, span.attributes.get("effect.kind"))]


def sqlite_path(url):
    return Path(url.removeprefix("sqlite:///")) if url.startswith("sqlite:") else None


def connect(url):
    """Past the product, as an administrator would."""
    if path := sqlite_path(url):
        return closing(sqlite3.connect(path, isolation_level=None))
    import psycopg

    return closing(psycopg.connect(url, autocommit=True))


def sql(url, statement):
    with connect(url) as connection:
        cursor = connection.execute(statement)
        return cursor.fetchall() if cursor.description else None


@contextmanager
def locked(url):
    """Someone else keeps all writers out."""
    tables = "effect_operations, effect_observations, effect_calls"
    exclusive = "BEGIN IMMEDIATE" if sqlite_path(url) else f"BEGIN; LOCK {tables} IN EXCLUSIVE MODE"
    with connect(url) as connection:
        connection.execute(exclusive)
        yield


def refused(call, *args, **kwargs):
    with pytest.raises(Refused) as caught:
        call(*args, **kwargs)
    return caught.value


def eventually(condition, timeout=60):
    """Polls until the condition gives something true. The timeout only ends a hang."""
    give_up = time.monotonic() + timeout
    while not (result := condition()):
        assert time.monotonic() < give_up, "the condition never held"
        time.sleep(0.02)
    return result
