"""Makes the calls and runs the probes of a trial, each call on a throw-away ledger of its own.

An operation's id and key are derived from its service's name. So two calls under one name are the
same operation to the provider, and the guard, which sees an empty ledger, lets both out.
"""

import asyncio
import inspect
import os
import secrets
import tempfile
import threading
from collections.abc import Callable, Coroutine, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, NoReturn, cast

from opentelemetry.trace import NoOpTracerProvider

from otel_effects.contracts.contract import Contract, Mode
from otel_effects.contracts.errors import Inconclusive
from otel_effects.contracts.probe import Match
from otel_effects.contracts.registry import Tool
from otel_effects.core.evidence import Attempt
from otel_effects.core.history import History
from otel_effects.core.interruptions import is_interruption
from otel_effects.instrumentation.probe_sessions import CallerSession
from otel_effects.instrumentation.tool_call import Sibling
from otel_effects.ledger.settings import Settings
from otel_effects.policy.mandates import Principal
from otel_effects.runtime import engine as engines
from otel_effects.runtime.binding import Binder, is_async
from otel_effects.runtime.context import CallContext, current_operation
from otel_effects.runtime.engine import Engine, using
from otel_effects.runtime.execution.layer import Body, Layer
from otel_effects.runtime.reconcile.readings import Unreadable, matches_in
from otel_effects.runtime.reconcile.sessions import Owner, ProbeSession
from otel_effects.runtime.runs import run
from otel_effects.runtime.sleeper import Sleeper
from otel_effects.runtime.workers import resolve, spawn
from otel_effects.store import combined
from otel_effects.store.record import Record
from otel_effects.store.sqlite import SqliteStore
from otel_effects.telemetry.clock import system_clock
from otel_effects.telemetry.emitter import Emitter
from otel_effects.testing.trial_arguments import typed_arguments

_MAX_CAUSE = 200


@dataclass(frozen=True, slots=True)
class Call:
    """A call that has ended. `ended_at` is by the trial's sleeper."""

    engine: Engine
    operation_id: str
    attempt: Attempt
    ended_at: float
    result: object = None
    error: BaseException | None = None


class Caller:
    """A context manager. Inside a `Sandbox`, it keeps that sandbox's time."""

    def __init__(
        self,
        tool: Tool,
        *,
        tenant: str | None,
        principal: Principal | None,
        loop: asyncio.AbstractEventLoop | None,
        session: ProbeSession | None = None,
        probing: Callable[..., Any] | None = None,
    ) -> None:
        around = engines._engine  # `current_engine()` would open the user's ledger.
        self.sleeper = around.sleeper if around else Sleeper()
        self._clock = around.clock if around else system_clock
        self._tool = Tool(tool.contract, tool.defaults, function=tool.function, loop=loop)
        self._tenant = tenant or (principal.tenant if principal else None)
        self._principal, self._session, self._probing = principal, session, probing
        self._service = _new_service()
        self._sent: list[Engine] = []

    def __enter__(self) -> "Caller":
        with ExitStack() as stack:
            self._folder = stack.enter_context(tempfile.TemporaryDirectory(prefix="otel-effects-"))
            self._loop = self._tool.loop = self._tool.loop or stack.enter_context(_event_loop())
            if self._probing and not self._session:
                self._session = self._session_with(self._probing)
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    def send(self, arguments: Mapping[str, Any]) -> Call:
        """Really call the tool. Every call is for the same operation, under the same key."""
        self._sent.append(engine := self._new_engine(self._service))
        return self._call(engine, arguments, None)

    def drop(self, arguments: Mapping[str, Any], *, another: bool) -> Call:
        """Record a call whose request never left: of the operation that is sent, or `another`."""
        engine = self._new_engine(_new_service() if another else self._service)
        return self._call(engine, arguments, _lose_request)

    def probe(self, call: Call) -> list[Match]:
        """What the probe finds for the call's operation. Raises `Inconclusive` with the cause."""
        probe = self._tool.contract.probe
        assert probe is not None
        record = next(r for r in _records(call.engine) if r.subject.id == call.operation_id)
        operation = call.engine.prober._operation(record, History(record.evidence), self._tool)
        with using(call.engine):  # A ready contract's probe reads the operation from the ledger.
            future = spawn(
                lambda: matches_in(resolve(lambda: probe.fn(operation), self._loop, probe.timeout))
            )
            try:
                error = future.exception(probe.timeout)
            except TimeoutError:
                raise Inconclusive(f"the probe gave no answer in {probe.timeout:g} s") from None
        if error is not None:
            cause = error if isinstance(error, Unreadable) else cause_of(error)
            raise Inconclusive(f"the probe failed: {cause}")
        if (found := future.result()) is None:
            raise Inconclusive("the probe could not see everything; it may have logged why")
        return found

    def sent_records(self) -> Iterator[Record]:
        """The operation, once for each call of `send`, and those of the tools that it called."""
        for engine in self._sent:
            yield from _records(engine)

    def _session_with(self, function: Callable[..., Any]) -> ProbeSession:
        """A session whose one tool is `function`, called for the trial's tenant and principal."""
        caller = CallContext()
        caller.tenant, caller.principal = self._tenant, self._principal

        def call(name: str, given: Mapping[str, Any]) -> object:
            return function(**typed_arguments(name, function, given))

        return CallerSession(lambda name: Sibling(partial(call, name), loop=self._loop), caller)

    def _new_engine(self, service: str) -> Engine:
        path = Path(self._folder) / f"{secrets.token_hex(8)}.db"
        secret = os.fsencode(os.environ.get("OTEL_EFFECTS_HASH_KEY", "")) or None
        engine = Engine(
            SqliteStore(path),
            Settings(store_url=f"sqlite:///{path}", hash_key=secret),
            service=service,
            emitter=Emitter(NoOpTracerProvider()),
            clock=self._clock,
            background=False,
        )
        engine.sleeper = self.sleeper
        if self._session:
            owner = Owner(self._tenant, self._principal.id if self._principal else None)
            engine.prober.sessions.offer(owner, self._session)
        self._stack.callback(engine.close)
        return engine

    def _call(self, engine: Engine, arguments: Mapping[str, Any], body: Body | None) -> Call:
        function = cast(Callable[..., Any], self._tool.function)
        binder, failure = Binder(function), None
        result: object = None
        with using(engine), run(engine.service, tenant=self._tenant):
            layer = Layer(self._tool, binder.bind((), arguments, self._tool.contract.key_argument))
            layer.principal = self._principal
            try:
                if body is None and is_async(function):
                    result = layer.run_async(binder.body((), arguments))
                else:
                    result = layer.run(body or binder.body((), arguments))
                result = self._awaited(result) if inspect.iscoroutine(result) else result
            except (Exception, SystemExit) as error:
                if is_interruption(error) and not isinstance(error, SystemExit):
                    raise
                failure = error
        last, now = layer.invocation.last, self.sleeper.monotonic()
        if last is None or last.refusal:
            raise Inconclusive(f"the call was refused: {getattr(failure, 'message', failure)}")
        return Call(engine, last.subject.id, last.evidence, now, result, failure)

    def _awaited(self, coroutine: Coroutine[Any, Any, object]) -> object:
        async def outcome() -> tuple[object, BaseException | None]:
            try:
                return await coroutine, None
            except (KeyboardInterrupt, SystemExit) as error:  # These two would stop the loop.
                return None, error

        future = asyncio.run_coroutine_threadsafe(outcome(), self._loop)
        try:
            result, error = future.result()
        finally:
            future.cancel()
        if error:
            raise error
        return result


def for_trial(contract: Contract) -> Contract:
    """The contract as `enforce` would apply it to a first call, without waiting for the probe."""
    options: dict[str, Any] = {name: getattr(contract, name) for name in Contract.model_fields}
    # A tool that allows repeats gives each call a random id, so no repeat would share its key.
    changes = {"mode": Mode.ENFORCE, "repeats": "refuse", "confirm": 0.0, "on_repeat": "refuse"}
    options |= changes | {"identity": contract.identity or "all"}
    return Contract.model_construct(**options)


def cause_of(error: BaseException) -> str:
    text = " ".join(str(error).split())[:_MAX_CAUSE]
    return f"{type(error).__name__}: {text}" if text else type(error).__name__


def _new_service() -> str:
    return f"verify-{secrets.token_hex(16)}"


def _lose_request(filled: Mapping[str, object]) -> NoReturn:
    """Stands in for the tool's body. It reads the key and the stamp, so both count as sent."""
    _ = current_operation().idempotency_key, dict(filled)
    raise TimeoutError


def _records(engine: Engine) -> list[Record]:
    engine.ledger.flush()
    return list(combined.records(engine.ledger.store))


@contextmanager
def _event_loop() -> Iterator[asyncio.AbstractEventLoop]:
    """One loop for the tool and its probe, because an async client belongs to one loop."""
    loop, running = asyncio.new_event_loop(), threading.Event()

    def serve() -> None:
        with asyncio.Runner(loop_factory=lambda: loop) as runner:  # It cancels what is left.
            loop.call_soon(running.set)
            runner.get_loop().run_forever()

    thread = threading.Thread(target=serve, name="otel-effects-verify", daemon=True)
    thread.start()
    running.wait()
    try:
        yield loop
    finally:
        loop.call_soon_threadsafe(loop.stop)
        thread.join(timeout=1)
