"""One call of a tool, from admission to the end of its body.

Nothing that goes wrong in here after dispatch may replace the tool's result or run it again.
"""

import asyncio
import os
from collections.abc import Iterator, Mapping
from concurrent.futures import Future
from contextlib import contextmanager
from dataclasses import replace
from functools import partial

from opentelemetry import context

from otel_effects.core.advice import assess
from otel_effects.core.evidence import LIVE, Attempt, ToolClass, Transport
from otel_effects.core.failures import failure_transport, is_pause
from otel_effects.runtime.contract import Contract
from otel_effects.runtime.engine import Engine, current_engine
from otel_effects.runtime.errors import NotApplied
from otel_effects.runtime.guard import Admission
from otel_effects.runtime.ledger import Ended
from otel_effects.runtime.operation import CURRENT, Operation
from otel_effects.runtime.probe import ref_text
from otel_effects.runtime.request import Request, prepare
from otel_effects.runtime.threads import running_loop
from otel_effects.runtime.tool import Tool
from otel_effects.telemetry.contain import contained, warn_once
from otel_effects.telemetry.emitter import AttemptSpan

# Set on a `NotApplied` once it has spoken for a call: it says nothing about an enclosing tool.
_SPENT = "_otel_effects_spent"
_MAX_CAUSES = 8


def begin(tool: Tool, values: Mapping[str, object]) -> "Call":
    """Admit a call, or raise `Refused`."""
    engine, request = _prepare(tool, values)
    return Call(engine, request, _admit(engine, request)).admitted()


async def begin_async(tool: Tool, values: Mapping[str, object]) -> "Call":
    """As `begin`, with the waits for the disk and for a probe kept off the event loop."""
    engine, request = _prepare(tool, values)
    tool.loop = running_loop()
    future = None
    if tool.loop and tool.contract.tool_class is not ToolClass.READ:
        with contained("handing a call to a thread"):
            future = engine.executor.submit(_admit, engine, request)
    if future is None:
        return Call(engine, request, _admit(engine, request)).admitted()
    try:
        admission = await asyncio.wrap_future(future)
    except asyncio.CancelledError:
        future.add_done_callback(partial(_abandon, engine, request))
        raise
    return Call(engine, request, admission).admitted()


def _prepare(tool: Tool, values: Mapping[str, object]) -> tuple[Engine, Request]:
    engine = current_engine()
    return engine, prepare(tool, values, engine.service, engine.settings.hash_key)


def _admit(engine: Engine, request: Request) -> Admission:
    contract = request.tool.contract
    if contract.tool_class is not ToolClass.READ:
        with contained("starting the background threads"):
            engine.start()
    default_store = engine.settings.store_url is None
    if contract.enforced and default_store and "KUBERNETES_SERVICE_HOST" in os.environ:
        warn_once(
            "the ledger is a file inside this pod, so it protects neither other replicas nor a "
            "replacement pod; set OTEL_EFFECTS_STORE"
        )
    return engine.guard.admit(request)


def _abandon(engine: Engine, request: Request, admitted: Future[Admission]) -> None:
    """The caller was cancelled while its receipt was being written. The body never began."""
    if not admitted.cancelled():
        call = Call(engine, request, admitted.result())
        call.end(Transport.NOT_SENT, error_type=asyncio.CancelledError.__name__)


class Call:
    def __init__(self, engine: Engine, request: Request, admission: Admission) -> None:
        self._engine = engine
        self._request = request
        self._admission = admission
        self._contract = request.tool.contract
        self._span = AttemptSpan(engine.emitter, self._contract.name, admission.attempt.start)
        self._pid = os.getpid()
        self.operation = Operation(
            replace(admission.record, kept=request.kept),
            request.request_hash,
            admission.key,
            partial(request.tool.hash_of, secret=engine.settings.hash_key),
        )

    def admitted(self) -> "Call":
        if refusal := self._admission.refusal:
            self.end(Transport.BLOCKED)
            raise refusal
        if self._contract.probe or self._contract.outcome:
            self._engine.prober.remember(self.operation.id, self._request.tool)
        return self

    @contextmanager
    def running(self) -> Iterator[None]:
        """The block in which the body runs. If it raises, the attempt ends with that."""
        operation = CURRENT.set(self.operation)
        span = context.attach(self._span.as_current())
        try:
            try:
                yield
            finally:
                context.detach(span)
                with contained("leaving a tool"):
                    CURRENT.reset(operation)
        except BaseException as error:
            self.end(_transport_of(error, self._contract), error_type=type(error).__qualname__)
            raise

    def succeed(self, result: object) -> None:
        ref = None
        if self._contract.ref:
            with contained(f"reading the ref from the result of {self._contract.name}"):
                found = self._contract.ref(result)
                ref = None if found is None else ref_text(found)
        self.end(Transport.OK, ref=ref)

    def end(
        self, transport: Transport, *, error_type: str | None = None, ref: str | None = None
    ) -> None:
        if os.getpid() != self._pid:
            return  # The body forked. The attempt is the parent's to end.
        admission, engine = self._admission, self._engine
        attempt, retryable = admission.attempt, True
        if admission.refusal:
            retryable = admission.refusal.retryable
        else:
            attempt = self._ended(transport, error_type, ref)
        if not admission.refusal and attempt.tool_class is not ToolClass.READ:
            with contained("recording the end of a call"):
                self._record(attempt)
                retryable = assess([*admission.record.evidence, attempt], attempt.end).retryable
        self._span.end(admission.record.subject, attempt, retryable=retryable)
        if self._contract.probe:
            engine.wake()

    def _ended(self, transport: Transport, error_type: str | None, ref: str | None) -> Attempt:
        receipt, operation = self._admission.attempt, self.operation
        key = self._request.given_key or receipt.key
        if receipt.tool_class is ToolClass.KEYED and not self._request.given_key:
            # A request that may have gone out without the key is not protected by it.
            unprotected = transport in LIVE and not operation._key_taken
            key = None if unprotected else self._admission.key
        return replace(
            receipt,
            end=max(receipt.start, self._engine.clock()),
            span=self._span.id or receipt.span,
            transport=transport,
            key=key,
            number=None if transport is Transport.PAUSED else receipt.number,
            ref=ref,
            receipt_hash=operation._receipt_hash if transport is Transport.OK else None,
            error_type=None if transport is Transport.PAUSED else error_type,
        )

    def _record(self, attempt: Attempt) -> None:
        engine = self._engine
        received = attempt.transport is Transport.OK
        engine.ledger.defer(Ended(self._admission.record, attempt, self._request.run_id, received))
        if not self._contract.enforced and not engine.guard.observing:
            return  # The heartbeat writes the backlog once the ledger is back.
        write = partial(engine.quietly, engine.ledger.catch_up)
        if running_loop():
            # Not awaited: a cancellation that arrived during the wait would lose the result.
            engine.executor.submit(write)
        else:
            write()


def _transport_of(error: BaseException, contract: Contract) -> Transport:
    if any(is_pause(kind.__name__) for kind in type(error).__mro__):
        return Transport.PAUSED
    if isinstance(error, NotApplied) and not getattr(error, _SPENT, False):
        setattr(error, _SPENT, True)
        return Transport.REJECTED
    if isinstance(error, contract.rejects):
        return Transport.REJECTED
    names = []
    cause: BaseException | None = error
    for _ in range(_MAX_CAUSES):
        if cause is not None:
            names += [kind.__name__ for kind in type(cause).__mro__]
            cause = cause.__cause__ or cause.__context__
    return failure_transport(names)
