"""One attempt, from the guard's decision to its end in the ledger and in its span.

A signal may cut any method short. `end` and `commit` are therefore safe to call again.
"""

import asyncio
import logging
import os
import time
from collections.abc import Callable, Collection
from functools import partial

from msgspec.structs import replace

from otel_effects.contracts.hosts import Host
from otel_effects.contracts.probe import Match, ref_text, status_of
from otel_effects.core.advice import Assessment, assess
from otel_effects.core.evidence import (
    IGNORED,
    INPUT_REQUIRED,
    LIVE,
    WRITES,
    Attempt,
    RefStatus,
    Subject,
    ToolClass,
    Transport,
)
from otel_effects.core.history import History
from otel_effects.ledger.ledger import AttemptEnd
from otel_effects.runtime import unprotected
from otel_effects.runtime.engine import Engine
from otel_effects.runtime.errors import Refused
from otel_effects.runtime.execution import resends, steps
from otel_effects.runtime.guard.callers import salted_digest
from otel_effects.runtime.guard.decisions import Decision, Dispatch, Progress, Refuse, Step
from otel_effects.runtime.guard.refusals import may_repeat
from otel_effects.runtime.guard.repeats import TELLING_REFUSALS
from otel_effects.runtime.guard.request import Request
from otel_effects.runtime.guard.results import ResultForm, to_stored
from otel_effects.runtime.loops import current_loop
from otel_effects.runtime.operation import Operation
from otel_effects.runtime.propagation import MAX_HOPS, RemoteCall, RunOrigin
from otel_effects.runtime.pushback import Pushback
from otel_effects.runtime.workers import running_loop
from otel_effects.store.results import StoredResult
from otel_effects.telemetry import attributes as names
from otel_effects.telemetry.attempt_span import AttemptSpan
from otel_effects.telemetry.diagnostics import contained, warn
from otel_effects.telemetry.encode import Attributes
from otel_effects.telemetry.run_keys import run_attributes

_SUCCESSES = RefStatus.DONE, RefStatus.PENDING
_STAMP_LOST = (
    "a call lost its stamp on the way to the tool, so no probe can verify it; an adapter's "
    "`proceed` and any middleware must pass on the arguments that they are given"
)
_STOPPED_SHORT = frozenset({Transport.NOT_SENT, *IGNORED})


class RunningAttempt:
    """It ends when the tool's body does, and is committed once the caller's answer is known."""

    admitted = False  # The guard has decided, so `decision` and `evidence` are set.
    decision: Decision
    evidence: Attempt
    ended = False
    refusal: Refused | None = None
    pushback: Pushback | None = None
    needs_delivery = False  # A success counts only if the caller gets a result too.
    sent = False  # The tool's body has begun, so the call may have had an effect.
    stamped = False  # The arguments that the body got hold the contract's `stamp`.
    http_method: str | None = None  # Of a request by which an undeclared tool seems to write.
    _resends: resends.ResendWatch | None = None
    _operation: Operation | None = None
    _delivered: bool | None = None  # None until it is committed.
    _confirming = False  # Its end was recorded before the commit, for `confirm`.
    _result: StoredResult | None = None

    def __init__(
        self, engine: Engine, request: Request, span: AttemptSpan, attributes: Attributes
    ) -> None:
        self.request, self.span = request, span
        self._engine, self._attributes = engine, attributes

    def request_admission(self, waited: float, form: ResultForm | None) -> None:
        """Ask the guard until it decides, and take each step that it asks for on the way.

        Args:
            waited: How long the caller has waited for the ledger already.
            form: What the asking layer returns, if it takes an earlier call's result.
        """
        self._prepare()
        progress, since = Progress(form), time.monotonic() - waited
        while step := self._ask_guard(progress, since):
            steps.take(step, progress, self._engine, self.request.tool)
            since = time.monotonic()
        self._begin()

    async def request_admission_async(self, waited: float, form: ResultForm | None) -> None:
        """The same, with every wait kept off the event loop."""
        engine, tool = self._engine, self.request.tool
        tool.loop = current_loop()
        if tool.loop is None:
            return self.request_admission(waited, form)
        self._prepare()
        progress, since = Progress(form), time.monotonic() - waited
        while step := await steps.on_executor(partial(self._ask_guard, progress, since), engine):
            await steps.take_async(step, progress, engine, tool)
            since = time.monotonic()
        return self._begin()

    def confirm(self) -> Refused | None:
        """Hold a success back for the probe. Returns the refusal that replaces it, if any."""
        ask, progress = self._begin_confirming()
        while isinstance(answer := ask(), Step):
            steps.take(answer, progress, self._engine, self.request.tool)
        return answer

    async def confirm_async(self) -> Refused | None:
        if current_loop() is None:
            return self.confirm()
        ask, progress = self._begin_confirming()
        while isinstance(answer := await steps.on_executor(ask, self._engine), Step):
            await steps.take_async(answer, progress, self._engine, self.request.tool)
        return answer

    @property
    def is_recorded(self) -> bool:
        """Whether the end has gone to the ledger, so that it can no longer be revised."""
        return self._confirming or self._delivered is not None

    @property
    def needs_confirming(self) -> bool:
        evidence = self.evidence
        succeeded = evidence.transport is Transport.OK and evidence.status in _SUCCESSES
        return succeeded and self.request.tool.contract.confirm > 0 and not self.is_recorded

    def _begin_confirming(self) -> tuple[Callable[[], Refused | Step | None], Progress]:
        """End the attempt and its lease, as a success that no caller has heard of yet."""
        self._confirming = True
        with contained("recording the end of a call"):
            self._commit(delivered=True, received=False)
        operation_id = self.decision.record.subject.id
        progress = Progress(bound_to=operation_id)
        ask = partial(self._engine.guard.confirmation, self.request, operation_id, progress)
        return ask, progress

    def keep_result(self, result: object, form: ResultForm, *, awaited: bool) -> None:
        """Have the result written with the attempt's end, for `on_repeat: return`."""
        if self.evidence.transport is Transport.OK and (
            stored := to_stored(result, self.request.tool.contract, form)
        ):
            caller = salted_digest(self.request.caller, self._engine.settings.hash_key)
            self._result = replace(
                stored, attempt_id=self.evidence.id, caller=caller, awaited=awaited
            )

    def turn_away(self, refusal: Refused) -> None:
        """Record that the gate has refused the call, which the guard is then not asked about."""
        self._prepare()
        self._accept(self._engine.guard.turn_away(self.request, self.span.parent, refusal))
        self._begin()

    def _prepare(self) -> None:
        self._pid = os.getpid()
        self._engine.start(enforcing=self.request.tool.contract.enforced)

    def _ask_guard(self, progress: Progress, since: float) -> Step | None:
        answer = self._engine.guard.admit(
            self.request, self.span.parent, since=since, progress=progress, on_receipt=self._accept
        )
        if isinstance(answer, Step):
            return answer
        if not (isinstance(answer, Dispatch) and self.admitted):
            self._accept(answer)
        if self.ended:  # An async caller was cancelled while this thread waited for the ledger.
            self.end(Transport.NOT_SENT, asyncio.CancelledError.__name__)
            self.commit(delivered=False)
        return None

    def _accept(self, decision: Decision) -> None:
        self.decision, self.evidence = decision, decision.attempt
        if decision.attempt.transport is Transport.PAUSED:  # The ledger holds only a placeholder.
            self.evidence = replace(decision.attempt, transport=Transport.PENDING)
        self.refusal = decision.refusal if isinstance(decision, Refuse) else None
        self.admitted = True

    def _begin(self) -> None:
        contract = self.request.tool.contract
        if (contract.probe or contract.outcome) and isinstance(self.decision, Dispatch):
            self._engine.prober.remember(self.decision.record.subject.id, self.request.tool)
        if contract.hosts and not resends.clients_hooked:
            unprotected.note_no_http_hooks(self._engine, contract.name)
        self.span.open(contract.name, self.evidence.start)

    def watch_resends(self, hosts: Collection[Host]) -> resends.ResendWatch:
        """The first HTTP request makes the watch. Two threads may make theirs at once."""
        if self._resends is None:
            watch = resends.ResendWatch(self.request.tool.contract, hosts)
            vars(self).setdefault("_resends", watch)
        assert self._resends is not None
        return self._resends

    @property
    def operation(self) -> Operation:
        """Most tools never ask for it, so it is made on demand."""
        request, decision = self.request, self.decision
        if self._operation is None:
            record = replace(decision.record, kept=request.kept or {})
            key = decision.key if isinstance(decision, Dispatch) else record.subject.id
            hasher = partial(request.tool.hash_of, secret=self._engine.settings.hash_key)
            self._operation = Operation(record, request.request_hash, key, hasher)
            self._operation._attempt_number = decision.attempt.number
            self._operation._in_ledger = isinstance(decision, Dispatch) and bool(decision.stored)
        return self._operation

    @property
    def subject(self) -> Subject:
        """The subject as this call's span gives it. The operation may have begun in another run."""
        return replace(self.decision.record.subject, run_id=self.request.run_id)

    def as_remote_call(self, tool: str) -> RemoteCall:
        request, remote = self.request, self.request.remote
        run_id = None if request.run_is_trace else request.run_id
        is_implicit = request.run_origin is RunOrigin.IMPLICIT
        passes_on = remote and remote.evidence_id == self.evidence.id
        return RemoteCall(
            tool=tool,
            operation_id=self.operation.id,
            evidence_id=self.evidence.id,
            request_hash=request.request_hash,
            key=self.operation._key,
            declared=request.tool.strictness > 1,
            attempt=self.evidence.number,
            run_id=None if is_implicit else run_id,
            run_is_hosts=request.run_origin is RunOrigin.HOST or None,
            implicit_run=run_id if is_implicit else None,
            call_id=request.call_id,
            hops=min((remote.hops or 0) + 1, MAX_HOPS) if remote and passes_on else None,
        )

    def assessment(self) -> Assessment:
        """The operation as this process last saw it, with this attempt as it stands."""
        return assess([*self.decision.record.evidence, self.evidence], self._engine.clock())

    def end(self, transport: Transport, error_type: str | None = None) -> None:
        """Record how the attempt ended. Only the first call has an effect."""
        self.ended = True
        if not self.admitted or (receipt := self.evidence).transport is not Transport.PENDING:
            return
        if not self.sent:
            transport = Transport.NOT_SENT
        if transport in _STOPPED_SHORT and getattr(self.decision, "resumes", False):
            transport, error_type = Transport.ERROR, INPUT_REQUIRED  # As the last round left it.
        elif error_type == INPUT_REQUIRED and receipt.tool_class not in WRITES:
            transport = Transport.PAUSED  # An undeclared tool may be a read.
        operation = self._operation
        key = self.request.given_key or receipt.key
        if receipt.tool_class is ToolClass.KEYED and not self.request.given_key:
            # A request that may have gone out without the key is not protected by it.
            unkeyed = transport in LIVE and not (operation and operation._key_taken)
            key = None if unkeyed and not self._server_adds_key() else self.operation._key
        if receipt.stamped and not self.stamped and transport in LIVE:
            warn(f"{self.request.tool.contract.name}: {_STAMP_LOST}", logging.ERROR)
        ended = replace(
            receipt,
            stamped=receipt.stamped and self.stamped,
            end=max(receipt.start, self._engine.clock()),
            span=self.span.id or receipt.span,
            transport=transport,
            key=key,
            number=None if transport in IGNORED else receipt.number,
            receipt_hash=operation._receipt_hash if operation and transport == "ok" else None,
            error_type=None if transport is Transport.PAUSED else error_type,
        )
        watch, contract = self._resends, self.request.tool.contract
        self.evidence = watch.counted(ended) if watch else ended
        if contract.hosts and transport is Transport.OK and resends.clients_hooked:
            seen = bool(watch and watch.saw_write)
            unprotected.note_success_with_hosts(self._engine, contract.name, saw_write=seen)

    def _server_adds_key(self) -> bool:
        """Whether this is an MCP client's resend to a server whose tool has used the key before.

        The client never reads the key, and its record stands alone if the server runs nothing.
        """
        record, receipt = self.decision.record, self.evidence
        if self.request.remote or not record.served:
            return False
        earlier = (a for a in History(record.evidence).live if a.id != receipt.id)
        return any(attempt.key and attempt.key == receipt.key for attempt in earlier)

    def revise(self, transport: Transport, error_type: str) -> None:
        """Change the end, which is not yet committed, because the contract reads it otherwise."""
        if self.evidence.transport in LIVE:
            revised = replace(
                self.evidence, transport=transport, error_type=error_type, receipt_hash=None
            )
            self.evidence = self._resends.counted(revised) if self._resends else revised

    def add_ref(self, ref: object) -> None:
        match = ref if isinstance(ref, Match) else Match(ref)  # type: ignore[arg-type]
        self.evidence = replace(self.evidence, ref=ref_text(match.ref))
        self.add_status(status_of(match.status))

    def add_status(self, status: RefStatus) -> None:
        """Record that the result says that its effect is not done."""
        if status is not RefStatus.DONE:
            self.evidence = replace(self.evidence, status=status, receipt_hash=None)

    def outlive_caller(self) -> None:
        """The caller has gone and its span is about to end, while the body runs on."""
        if self.admitted:
            alive = replace(self.evidence, end=max(self.evidence.start, self._engine.clock()))
            self.span.leave(self.subject, alive)

    def discard(self) -> None:
        """Remove the receipt, because a layer with a stricter contract records the call."""
        if not self.request.tool.contract.reads:
            end = AttemptEnd(self.decision.record, self.evidence, discarded=True)
            self._engine.ledger.defer(end)

    def commit(self, *, delivered: bool) -> None:
        """Write the end to the ledger and the span. `delivered`: the caller gets the result."""
        if not self.admitted or self.evidence.transport is Transport.PENDING:
            return  # The guard's thread is still deciding, and will end the attempt.
        if self._delivered is False or (self._delivered and delivered):
            return  # A second commit matters only if a signal has taken the result away.
        if os.getpid() == self._pid:  # If the body has forked, the parent records the attempt.
            with contained("recording the end of a call"):
                if self._confirming:  # Only `received` is news.
                    self._record(self.evidence, received=delivered)
                else:
                    self._commit(delivered=delivered, received=delivered)
        self._delivered = delivered

    def note_heard(self, heard: bool) -> None:
        """For an adapter that passes the answer on after the call has ended: say if it arrived."""
        evidence, decision = self.evidence, self.decision
        if evidence.tool_class not in WRITES or getattr(decision, "shared", False):
            return  # An MCP client that shares our ledger knows better.
        tells_of_success = evidence.replayed or evidence.error_type in TELLING_REFUSALS
        if evidence.transport is Transport.OK or (tells_of_success and not heard):
            ledger = self._engine.ledger
            ledger.defer(AttemptEnd(decision.record, evidence, self.request.runs, heard))
            with contained("handing a write to a thread"):
                self._engine.executor.submit(ledger.quietly, ledger.flush, time.monotonic())

    def _commit(self, *, delivered: bool, received: bool) -> None:
        evidence, subject, refusal = self.evidence, self.subject, self.refusal
        servers_id = refusal and not self.request.tool.declared and refusal.operation_id
        if refusal and servers_id and servers_id != subject.id:
            # A server that knows the contract took this for a retry, and has recorded it so.
            self.discard()
            self.span.end_as_part(replace(subject, id=servers_id), evidence, refusal.retryable)
            return
        # Repeats of an undeclared success pass for reads, so a success nobody saw must not count.
        doubtful = self.needs_delivery or evidence.tool_class is ToolClass.UNKNOWN
        if evidence.transport is Transport.OK and doubtful and not delivered:
            evidence = replace(evidence, transport=Transport.NO_RESPONSE)
        if (
            self.decision.attempt.transport is Transport.PAUSED
            and evidence.transport is not Transport.OK
        ):
            # Only the server knows whether this call was sent, so its record is the evidence.
            # `received` stays as it is: an earlier caller may have heard of a success.
            self._record(self.decision.attempt, received=None)
            self.span.end_as_part(subject, evidence, bool(refusal and refusal.retryable))
            return
        try:
            self._record(evidence, received=received and evidence.transport is Transport.OK)
        finally:
            self.span.end(subject, evidence, self._span_attributes(evidence))

    def _record(self, evidence: Attempt, *, received: bool | None) -> None:
        engine, request, decision = self._engine, self.request, self.decision
        if not isinstance(decision, Dispatch) or evidence.tool_class is ToolClass.READ:
            return
        ledger = engine.ledger
        if received:
            engine.guard.fallback.forget(request)
        # An MCP client that shares our ledger is the one who knows whether the answer arrived.
        known = None if decision.shared else received
        if request.tool.contract.enforced and not (received or self._delivered):
            known = None  # A repeat may have been told of the success that this caller has missed.
        end = AttemptEnd(decision.record, evidence, request.runs, known, decision.stored)
        end.heard = self.evidence.error_type in TELLING_REFUSALS
        if self._result and evidence.transport is Transport.OK:
            end.result, self._result = self._result, None
        ledger.defer(end)
        # While the ledger is away, the heartbeat writes the backlog once it is back.
        if request.tool.contract.enforced or not ledger.failed_lately:
            if running_loop():
                # Not awaited: a cancellation that arrived during the wait would lose the result.
                engine.executor.submit(ledger.quietly, ledger.flush, time.monotonic())
            elif self.sent:  # An interrupted caller does not wait for the ledger a second time.
                ledger.quietly(ledger.flush, time.monotonic())
        if evidence.terms.probed or not self.sent:
            engine.wake()

    def _span_attributes(self, evidence: Attempt) -> Attributes:
        attributes = dict(self._attributes)
        if self.refusal:
            attributes[names.RETRYABLE] = self.refusal.retryable
        elif evidence.transport is Transport.OK or evidence.replayed:
            attributes[names.RETRYABLE] = evidence.tool_class is ToolClass.READ
        else:
            attributes[names.RETRYABLE] = may_repeat(self.request, self.assessment(), self.pushback)
        if self.http_method:
            attributes[names.HTTP_METHOD] = self.http_method
        if self.pushback:
            attributes[names.REFUSAL] = self.pushback.code.value
        if (told := self.refusal or self.pushback) and isinstance(told.retry_after, int):
            attributes[names.RETRY_AFTER] = told.retry_after
        if evidence.tool_class is not ToolClass.READ:
            secret = self._engine.settings.hash_key
            attributes |= run_attributes(self.request.runs, self.subject.run_id, secret)
        return attributes
