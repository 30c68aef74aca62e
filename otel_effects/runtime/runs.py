"""Runs: the unit of work inside which a repeated call is a retry, and whose health is asked."""

import asyncio
import datetime as dt
import math
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from uuid import UUID

from otel_effects.core.advice import Assessment, State, assess
from otel_effects.core.evidence import ToolClass
from otel_effects.core.health import Health, run_health
from otel_effects.runtime.durations import Duration, seconds
from otel_effects.runtime.engine import Engine, current_engine
from otel_effects.runtime.request import CURRENT_RUN, RunScope
from otel_effects.runtime.threads import blocking
from otel_effects.store.errors import StoreError
from otel_effects.telemetry.contain import contained

MAX_ID_LENGTH = 512
_POLL = 0.05

Name = str | int | UUID | dt.date


class Run:
    """What `run()` gives. It can be asked after its block has ended, too."""

    def __init__(self, scope: RunScope, engine: Engine) -> None:
        self.id = scope.id
        self.tenant = scope.tenant
        self._engine = engine

    def health(self) -> Health:
        """`healthy` only if every declared write is verified, with its outcome met, or closed."""
        return self._look()[0]

    def wait(self, timeout: Duration | None = None) -> Health:
        """Block until no operation is waiting or the time is up, and return the health."""
        give_up = _give_up_at(timeout)
        with blocking():
            while True:
                health, waiting = self._look()
                if not waiting or time.monotonic() >= give_up:
                    return health
                time.sleep(_POLL)

    async def wait_async(self, timeout: Duration | None = None) -> Health:  # noqa: ASYNC109
        """As `wait`, leaving the event loop free for other work and for async probes."""
        give_up = _give_up_at(timeout)
        while True:
            health, waiting = await asyncio.to_thread(self._look)
            if not waiting or time.monotonic() >= give_up:
                return health
            await asyncio.sleep(_POLL)

    def _look(self) -> tuple[Health, bool]:
        """The health, and whether any operation is waiting."""
        try:
            writes = self._writes()
        except StoreError as error:
            self._engine.guard.ledger_failed(error)
            return "unverified", False
        return run_health(writes), any(write.state is State.WAITING for _, write in writes)

    def _writes(self) -> list[tuple[str, Assessment]]:
        engine = self._engine
        engine.ledger.catch_up()
        with engine.ledger.store.read() as transaction:
            records = transaction.in_run(self.id)
        now = engine.clock()
        return [
            (record.subject.tool, assess(record.evidence, now))
            for record in records
            if (record.subject.service, record.tenant) == (engine.service, self.tenant)
            and record.subject.tool_class is not ToolClass.UNKNOWN
        ]


@contextmanager
def run(
    run_id: Name, /, *, tenant: Name | None = None, tools: Iterable[str] | None = None
) -> Iterator[Run]:
    """Group the calls made in this block, and in the tasks that it starts, into one run.

    Args:
        run_id: Must be the same after a restart, as a conversation id or a job's date is.
        tenant: Keeps one customer's operations apart from another's.
        tools: The names of the agent's tools. A refusal points to `check_operation` only if it
            is among them.

    An inner run inherits the tenant and the tools.
    """
    outer = CURRENT_RUN.get() or RunScope("")
    scope = RunScope(
        name_text("run id", run_id),
        outer.tenant if tenant is None else name_text("tenant", tenant),
        outer.tools if tools is None else frozenset([tools] if isinstance(tools, str) else tools),
    )
    engine = current_engine()
    with contained("starting the background threads"):
        engine.start()
    token = CURRENT_RUN.set(scope)
    try:
        yield Run(scope, engine)
    finally:
        CURRENT_RUN.reset(token)


def name_text(what: str, value: object) -> str:
    if not isinstance(value, Name):
        raise TypeError(f"the {what} must be text, a number, a UUID or a date")
    text = str(value)
    if not 0 < len(text) <= MAX_ID_LENGTH or not text.isprintable():
        raise ValueError(f"the {what} must be 1 to {MAX_ID_LENGTH} printable characters")
    return text


def _give_up_at(timeout: Duration | None) -> float:
    return math.inf if timeout is None else time.monotonic() + seconds(timeout)
