"""The one path of every tool call: join the call around it or begin one, admit, run, and end."""

import weakref
from collections.abc import Callable, Iterator, Mapping
from types import CoroutineType
from typing import Any, NamedTuple, NoReturn

from opentelemetry import context as otel_context

from otel_effects.contracts.registry import Tool
from otel_effects.core.evidence import WRITES, Transport
from otel_effects.core.interruptions import is_interruption
from otel_effects.core.patterns.calls import continues_a_list
from otel_effects.runtime.context import CALL, NO_CALL, CallContext
from otel_effects.runtime.engine import current_engine
from otel_effects.runtime.errors import Refused, ResendBlocked, about_a_step
from otel_effects.runtime.execution import joining
from otel_effects.runtime.execution.attempt import RunningAttempt
from otel_effects.runtime.execution.call import State, ToolInvocation
from otel_effects.runtime.execution.endings import end_with_error, end_with_result
from otel_effects.runtime.execution.reads import ReadAttempt
from otel_effects.runtime.execution.requests import request_of
from otel_effects.runtime.execution.resends import EndlessResends
from otel_effects.runtime.execution.stamping import stamp
from otel_effects.runtime.guard.decisions import Replay
from otel_effects.runtime.guard.request import Request
from otel_effects.runtime.guard.results import ResultForm, form_of
from otel_effects.runtime.operation import Operation
from otel_effects.telemetry.attempt_span import AttemptSpan
from otel_effects.telemetry.attributes import FORWARDS_TO, PAGED

# Makes the call. It takes the arguments that the guard fills in.
Body = Callable[[Mapping[str, object]], Any]


class Failure(NamedTuple):
    """A failure that a tool returned, and did not raise."""

    transport: Transport
    refusal: Refused | None = None
    error_type: str | None = None


class Layer(CallContext):
    """One wrapper's view of a call: that of `@effect`, an adapter's hook, or a tool's function.

    The first layer that is `guarded` starts an attempt. Each inner layer takes the attempt over,
    so the layer nearest the provider ends it.

    `outer` is the context in which the layer was entered. `parent` is set only if the layer around
    this one sees the same call.
    """

    name: str
    tool: Tool
    values: Mapping[str, object]
    invocation: ToolInvocation
    framework = "effect"
    function: object = None  # Tells apart two tools of one name in one framework.
    forwards_to: str | None = None  # The name under which the next layer knows the tool.
    call_id: str | None = None
    is_adapter = False
    guarded = True  # False if this layer leaves the guard to an inner one.
    interceptor: "Layer | None" = None  # For a wrapped function, the hook that is calling it.

    parent: "Layer | None" = None
    attempt: RunningAttempt | None = None
    passed_on: Mapping[str, object] | None = None  # The arguments of the first inner layer.
    failure: Failure | None = None  # What the result said, if it reported a failure.
    finished = False
    _resends = False  # The parent has passed its call on before.
    # The request that this layer has put to the guard, if its result is to be stored or confirmed.
    _own_request: Request | None = None
    _form: ResultForm | None = None
    _replay: Replay | None = None
    _gave_coroutine = False  # A sync call has returned a coroutine, which gives the result.
    _outer_otel: otel_context.Context | None = None

    def __init__(self, tool: Tool, values: Mapping[str, object]) -> None:
        self.name, self.tool, self.values = tool.contract.name, tool, values
        self.outer = outer = CALL.get()
        if outer is not NO_CALL:
            self.inherit(outer)
        self.join(None if outer is NO_CALL else outer.nearest(Layer))

    def join(self, caller: "Layer | None") -> None:
        """Become part of the call that `caller` is making, or else begin a call."""
        if caller is None:
            self.invocation = ToolInvocation(self.name, is_step=False)
        elif joining.continues(caller, self):
            self.parent, self.invocation = caller, caller.invocation
            self._resends, caller.passed_on = caller.passed_on is not None, self.values
        else:
            self.invocation = ToolInvocation(self.name, is_step=True)
            last = caller.invocation.last
            if last and last.ended and last.evidence.transport is not Transport.OK:
                caller.invocation.commit_ended()  # The guard must not find it still in flight.

    def layers(self) -> Iterator["Layer"]:
        """This layer and the outer ones of the same call."""
        layer: Layer | None = self
        while layer:
            yield layer
            layer = layer.parent

    def expects(self, inner: "Layer") -> bool:
        """Whether this layer knows `inner` to be the function that it calls."""
        return False

    def can_replace(self, argument: str) -> bool:
        """Whether the body can be given another value for this argument."""
        return True

    def failure_in(self, result: object) -> Failure | None:
        """Only the MCP server's layer around `@effect` can read a request for input."""
        if self.parent and type(result).__name__.startswith("InputRequired"):
            return self.parent.failure_in(result)
        return None

    def is_abandoned(self) -> bool:
        """Whether the caller has stopped waiting for the result."""
        return False

    def operation(self) -> Operation | None:
        attempt = self.attempt or self.invocation.last
        return attempt.operation if attempt else super().operation()

    def run(self, body: Body) -> Any:
        """Make the call, or raise `Refused`.

        A signal can cut `_leave` short, even inside the first handler. So after any exception the
        second handler calls it again, which changes nothing if the first call got through.
        """
        try:
            try:
                self.begin()
                result = self._replayed() if self._replay else body(self._enter())
                if type(result) is CoroutineType:  # An async function behind a sync decorator.
                    return self._resume(result)
                if self._own_request and (success := self._end_and_store(result)):
                    self._raise_unconfirmed(success.confirm())
                self._leave(result, None)
                return result
            except BaseException as error:
                self._leave(None, error)
                self._raise_in_its_place(error)
                raise
        except BaseException as error:
            self._leave(None, error)
            raise

    async def run_async(self, body: Body, *, begun: bool = False) -> Any:
        try:
            try:
                if not begun:
                    await self.begin_async()
                replay = None if begun else self._replay
                result = replay.result if replay else await body(self._enter())
                if self._own_request and (success := self._end_and_store(result)):
                    self._raise_unconfirmed(await success.confirm_async())
                self._leave(result, None)
                return result
            except BaseException as error:
                self._leave(None, error)
                self._raise_in_its_place(error)
                raise
        except BaseException as error:
            self._leave(None, error)
            raise

    def run_when_awaited(self, body: Body) -> Any:
        """For an async function behind a sync decorator, whose waiter must not block the loop."""
        self._gave_coroutine = True
        return self.run_async(body)

    def begin(self) -> None:
        if self.guarded and (attempt := self._new_attempt()):
            attempt.request_admission(self.invocation.waited, self._form)
            self._note_replay(attempt)

    async def begin_async(self) -> None:
        if self.guarded and (attempt := self._new_attempt()):
            await attempt.request_admission_async(self.invocation.waited, self._form)
            self._note_replay(attempt)

    def result_form(self) -> ResultForm:
        """What this layer returns, for `on_repeat: return`."""
        return form_of(self.tool.function)

    def _note_replay(self, attempt: RunningAttempt) -> None:
        if self._form and isinstance(attempt.decision, Replay):
            self._replay, self._own_request = attempt.decision, None

    def _replayed(self) -> object:
        assert self._replay is not None
        result = self._replay.result
        return _resolved(result) if self._replay.awaited else result

    def _end_and_store(self, result: object) -> RunningAttempt | None:
        """End the attempt, and store its result for repeats.

        Returns the attempt if its success must be confirmed.
        """
        self._restore_context()
        self.finished = True
        end_with_result(self, result)
        last = self.invocation.last
        if last is None or last.request is not self._own_request:
            return None  # An inner layer with a stricter contract has answered for the call.
        if self._form:
            last.keep_result(result, self._form, awaited=self._gave_coroutine)
        return last if last.needs_confirming and self.invocation.state is State.RUNNING else None

    def _raise_unconfirmed(self, refusal: Refused | None) -> None:
        if refusal:
            self.invocation.refusal = refusal
            raise refusal

    def _raise_in_its_place(self, error: BaseException) -> None:
        if isinstance(error, EndlessResends):
            raise ResendBlocked(*error.args) from None
        self._raise_about_step(error)

    def _raise_about_step(self, error: BaseException) -> None:
        """An enforced function answers for itself, and not with the refusal of one of its steps."""
        # A `Refused` that names no operation is the user's own exception.
        if not (isinstance(error, Refused) and error.operation_id and self.tool.function):
            return
        last = self.invocation.last
        if last is None or last.refusal or error is self.invocation.refusal:
            return  # It is this call's own refusal.
        answer = about_a_step(self.name, error, last.subject.id)
        if self.tool.contract.enforced and answer is not error:
            raise answer from error

    def turn_away(self, refusal: Refused) -> NoReturn:
        """Record that the gate has refused the call, and raise the refusal."""
        if attempt := self._new_attempt(RunningAttempt):
            attempt.turn_away(refusal)
        elif self.attempt:  # An outer layer has written a receipt.
            self.attempt.refusal = refusal
            self.attempt.end(Transport.BLOCKED, refusal.error)
        raise refusal

    def _new_attempt(self, kind: type[RunningAttempt] | None = None) -> RunningAttempt | None:
        """Start an attempt. Gives None if this layer takes over the attempt of an outer one."""
        invocation, engine = self.invocation, current_engine()
        request = span = None
        if self.parent and (last := invocation.last):
            # The strictest contract governs the call. In a tie, the outer layer's does.
            request = None if self.tool.strictness > last.request.tool.strictness else last.request
            holder = next((layer for layer in self.layers() if layer.attempt is last), None)
            if holder is None or self._resends:
                invocation.commit_ended()  # This is a resend, so the guard must see the first end.
            elif request:
                last.needs_delivery |= self._joined_by_prefix()
                self.attempt, holder.attempt = last, None
                return None
            else:
                invocation.discard(last)
                span, holder.attempt = last.span, None
        span = span or AttemptSpan(engine.emitter, invocation.host)
        request = request or request_of(self, engine, span)
        request.continues = invocation.continues

        contract, attributes = request.tool.contract, self.attributes or {}
        if contract.tool_class not in WRITES and continues_a_list(self.values):
            attributes = {**attributes, PAGED: True}
        if self.forwards_to and self.forwards_to != contract.name:
            attributes = {**attributes, FORWARDS_TO: self.forwards_to}
        if contract.enforced and (contract.replays or contract.confirm):
            self._own_request = request
            self._form = self.result_form() if contract.replays else None
        kind = kind or (ReadAttempt if contract.reads else RunningAttempt)
        self.attempt = attempt = kind(engine, request, span, attributes)
        invocation.add(attempt)
        return attempt

    def _joined_by_prefix(self) -> bool:
        """If so, this layer may be only one step of the outer tool, and cannot vouch for it."""
        outer = self.parent
        if outer is None or outer.expects(self) or self.interceptor:
            return False
        return self.name not in (outer.name, outer.forwards_to)

    def _enter(self) -> Mapping[str, object]:
        """Make this layer the current context. Returns the arguments that the guard fills in."""
        attempt, contract = self.attempt, self.tool.contract
        if attempt and attempt.refusal:
            raise attempt.refusal
        CALL.set(self)
        if attempt is None:
            return {}
        self._outer_otel = around = otel_context.get_current()
        otel_context.attach(attempt.span.as_current(around))
        filled: Mapping[str, object] = {}
        if contract.key_argument and contract.enforced:
            filled = {contract.key_argument: attempt.operation.idempotency_key}
        if contract.stamp or attempt.request.stamped:
            filled = stamp(self, attempt, filled)
        attempt.sent = True
        return filled

    def _restore_context(self) -> None:
        if self.outer and (CALL.get() is self or self.is_active()):
            if self._outer_otel is not None:
                otel_context.attach(self._outer_otel)
            CALL.set(self.outer)

    def _resume(self, coroutine: Any) -> Any:
        async def rest() -> Any:
            self.outer = CALL.get()
            return await self.run_async(lambda _: coroutine, begun=True)

        def give_up() -> None:
            if not self.finished:
                self._leave(None, NeverAwaited())

        self._gave_coroutine = self.tool.gives_coroutines = True
        self._restore_context()
        resumed = rest()
        weakref.finalize(resumed, current_engine().ledger.deferred_callbacks.append, give_up)
        return resumed

    def _leave(self, result: object, error: BaseException | None) -> None:
        """End the attempt that this layer holds. The outermost layer also closes the call."""
        if error is not None and is_interruption(error):
            current_engine().ledger.release()
        self._restore_context()
        # A task that the tool started keeps this layer alive, and must not keep the outer ones.
        read_already, self.finished, self.outer = self.finished, True, None
        if error is not None:
            end_with_error(self, error)
        elif self._replay and self.attempt:
            self.attempt.end(Transport.BLOCKED)
        elif not read_already:
            end_with_result(self, result)
        if self.parent is None:
            succeeded = error is None and self.failure is None
            self.invocation.close(answered=succeeded and not self.is_abandoned())
        elif self.invocation.state is not State.RUNNING:
            self.invocation.commit_ended()


async def _resolved(result: object) -> object:
    return result


class NeverAwaited(TimeoutError):
    """Ends the attempt of a coroutine that was dropped. Its sync part may have had an effect."""
