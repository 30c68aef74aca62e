"""The layers that an adapter adds to a call: one at its hook, and one at the tool's function."""

import time
import weakref
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from functools import partial
from types import MappingProxyType
from typing import Any

from opentelemetry import trace

from otel_effects.contracts.registry import MARK, Tool
from otel_effects.core.evidence import Subject, Transport
from otel_effects.core.interruptions import is_interruption
from otel_effects.instrumentation import catalog
from otel_effects.instrumentation.patching import Patch, function_patch
from otel_effects.instrumentation.probe_sessions import Lending
from otel_effects.instrumentation.siblings import probing_tools
from otel_effects.instrumentation.tool_call import ToolCall
from otel_effects.policy.gate import Gate
from otel_effects.runtime.binding import Binder
from otel_effects.runtime.blocks import current_run
from otel_effects.runtime.context import CALL, NO_CALL
from otel_effects.runtime.engine import current_engine
from otel_effects.runtime.errors import Refused, Stage, about_a_step, restated
from otel_effects.runtime.execution.call import State, ToolInvocation
from otel_effects.runtime.execution.classify import is_silence
from otel_effects.runtime.execution.layer import Failure, Layer
from otel_effects.runtime.guard.results import ResultForm, form_of, return_annotation
from otel_effects.runtime.hosts import host_run
from otel_effects.runtime.names import as_name
from otel_effects.runtime.operation import Operation
from otel_effects.runtime.propagation import RemoteCall, RunOrigin
from otel_effects.runtime.turns import Turn
from otel_effects.runtime.workers import off_loop
from otel_effects.store.record import Record
from otel_effects.telemetry import attributes as names
from otel_effects.telemetry.attempt_span import is_tool_span, mark_as_part
from otel_effects.telemetry.diagnostics import contained, warn

_READING_RESULT = contained("reading a tool's result")
_FAILURES = Transport.ERROR, Transport.NO_RESPONSE, Transport.REJECTED


class Interceptor(Layer):
    """The layer at a framework's hook. It finds the contract and applies the gate.

    It leaves the guard to the tool's wrapped function, or to that function's own `@effect`, if
    there is one: a hook runs before validation, and may never see the body's exception.
    """

    is_adapter = True
    gate: Gate | None = None
    served = False  # The call came in over the wire, so it is part of no call in this process.
    forwarded = False  # An inner adapter has seen the same call.
    function_patch: Patch | None = None
    guards_in_function = False  # The wrapped function's layer asks the guard, in this one's place.
    function_ran = False
    returns_a_steps_refusal = False
    _step_of: weakref.ref[ToolInvocation] | None = None
    body_error: BaseException | None = None  # Set even if the framework turns it into text.
    _own_tool: Tool | None = None  # From the function's `@effect`.
    _properties: Mapping[str, Any] = MappingProxyType({})  # The arguments that the schema lists.
    _host: trace.Span | None = None
    _visited: Operation | None = None
    _lending: Lending | None = None

    def __init__(self, call: ToolCall) -> None:
        """Raises `Refused` if the tool is misconfigured."""
        self.call, self._catalog = call, catalog.current
        self.name, self.framework, self.forwards_to = call.name, call.framework, call.forwards_to
        self.tool = call._tool or self._catalog.tool(call.name, read_only=call.read_only)
        self.values = values = dict(call.arguments)
        if call.schema:
            self._read_schema(call.schema, values)
        if call.function is not None:
            self._inspect_function(call.function)

        self.outer = outer = CALL.get()
        around = None if outer is NO_CALL else outer.nearest(Interceptor)
        self.served = call._served and not (around and around.handles_request_of(call))
        caller = None if outer is NO_CALL or self.served else outer.nearest(Layer)
        if caller:
            self.inherit(caller)
        remote = _remote_call(call) if self.served else None
        if call_id := call.call_id or (remote and remote.call_id):
            self.call_id = as_name(call_id)
        self.join(caller)
        invocation = self.invocation
        if call._continues is not None:
            invocation.continues = call._continues
        if self.call_id or remote:
            invocation.call_id = invocation.call_id or self.call_id
            invocation.remote = invocation.remote or remote
        if around and around.invocation is invocation:
            around.forwarded = True
        elif caller and caller.invocation is not invocation:
            self._step_of = weakref.ref(caller.invocation)

        if not (self.tool.declared or self._is_declared_further_out(remote)):
            self._catalog.warn_if_misspelt(call)
        self._identify_caller(around, remote)
        # An agent that a tool runs gets its prompt from that tool, and not from the user.
        is_inner_agent = caller and caller.invocation is not invocation
        if self.read_turn is None or call.turn is not None:
            self.read_turn = _turn_reader(call, remote, from_messages=not is_inner_agent)
        self._find_host()
        if invocation.remote and not self.tool.declared and not invocation.attempts:
            self._visit(invocation.remote)
        if self.function_patch:
            self.guards_in_function, self.guarded = self.guarded, False

    def handles_request_of(self, call: ToolCall) -> bool:
        """Whether `call` reaches a server from inside this served call, with no wire between.

        A low-level handler may hand its request to a high-level server. A tool that calls another
        tool of its server shows that tool the `_meta` of its own request.
        """
        if not self.call._served or self.forwarded or self.invocation.state is not State.RUNNING:
            return False
        return call.name == self.name or bool(call._remote and call._remote == self.call._remote)

    def expects(self, inner: Layer) -> bool:
        return inner.tool is self._own_tool

    def operation(self) -> Operation | None:
        return self._visited if self._visited and not self.invocation.last else super().operation()

    def begin(self) -> None:
        self._lend_session()
        if self.tool.from_config and not self.function_patch:
            self._check_arguments(())
        if self.gate and (refusal := self._refusal_at(self.gate, time.monotonic())):
            self.turn_away(refusal)
        super().begin()

    async def begin_async(self) -> None:
        self._lend_session()
        if self.tool.from_config and not self.function_patch:
            self._check_arguments(())
        if self.gate:
            check = partial(self._refusal_at, self.gate, time.monotonic())
            if refusal := await off_loop(check):
                self.turn_away(refusal)
        await super().begin_async()

    def failure_in(self, result: object) -> Failure | None:
        call = self.call
        if self.body_error:  # The framework has turned the exception into this result.
            silent = is_interruption(self.body_error) or is_silence(self.body_error)
            return Failure(Transport.NO_RESPONSE if silent else Transport.ERROR)
        with _READING_RESULT:
            failure = call._failure(result) if call._failure else None
            if handed_on := self._steps_refusal_in(result, failure):
                about = about_a_step(self.name, handed_on)
                return Failure(Transport.ERROR, restated(about, Stage.DURING))
            return failure or (Failure(Transport.ERROR) if call.is_error(result) else None)
        return None

    def _steps_refusal_in(self, result: object, failure: Failure | None) -> Refused | None:
        """A proxy's result speaks for its call. Another tool's refusal, handed on, does not."""
        refusal = None
        if failure and self.served and not self.forwarded:
            refusal = failure.refusal
        elif step := self.invocation.step_refusal:
            text = getattr(result, "content", result)  # As in LangChain's `ToolMessage`.
            refusal = step if isinstance(text, str) and text == str(step) else None
        self.returns_a_steps_refusal = refusal is not None
        return refusal

    def answer(self, result: object) -> Any:
        """The tool's result. If only a server's contract reads it as a failure, it is marked so.

        The client would otherwise record a success, which outranks the server's record.
        """
        mark, last = self.call._mark_failed, self.invocation.last
        has_client = self.served and self.invocation.remote and self.failure is None
        if mark and has_client and last and last.admitted and last.evidence.transport in _FAILURES:
            with contained("marking an MCP result as failed"):
                return mark(result)
        return result

    def refuse(self, refusal: Refused) -> Any:
        """Answer in the framework's form. If this call is a step, its tool may hand that on."""
        if self._step_of and (around := self._step_of()):
            around.step_refusal = refusal
        return self.call.refuse(refusal)

    def result_form(self) -> ResultForm:
        if self.call._result_form:
            return self.call._result_form()
        return ResultForm(self.framework, return_annotation(self.function))

    def is_abandoned(self) -> bool:
        if self.call.abandoned:
            with contained("asking whether the caller is still waiting"):
                return self.call.abandoned()
        return False

    def finish(self, result: object) -> Callable[[], object] | None:
        """Call this when the call has ended. Returns the gate's work in the store, if any."""
        if self._lending:
            self._lending.end()
        if self.call._on_end:
            self.call._on_end(self.invocation.last)
        if self._host is None and self.gate is None:
            return None
        last = self.invocation.last
        if last and self.parent and self._host is not None:
            mark_as_part(self._host, last.subject, last.request.request_hash, last.evidence.number)
        if self.gate is None or last is None:
            return None
        pause = last.pushback.retry_after if last.pushback else None
        return self.gate.finalize_quota(result, pause, last.refusal)

    def function_layer(self, binder: Binder, args: Any, kwargs: Any) -> "FunctionLayer":
        """The model's arguments are taken as validation left them, so "5" may have become 5."""
        self.function_ran, self.body_error = True, None
        validated: Mapping[str, object] = {}
        with suppress(TypeError):  # The function will raise this itself.
            validated = binder.bind(args, kwargs)
        if self.tool.from_config:
            try:
                self._check_arguments(validated)
            except Refused as misconfigured:
                self.body_error = misconfigured
                raise
        known = (
            validated.keys() & {*self._properties, *self.values}
            if self.call.schema
            else validated.keys()
        )
        values = {**self.values, **{name: validated[name] for name in known}}
        return FunctionLayer(self, values, binder)

    def _is_declared_further_out(self, remote: RemoteCall | None) -> bool:
        """A framework may know an MCP tool by a name with a prefix, which inner layers lack."""
        return bool(remote and remote.declared) or any(at.tool.declared for at in self.layers())

    def _lend_session(self) -> None:
        if self.call._siblings and probing_tools():
            with contained("lending a session to the probes"):
                self._lending = Lending(self, self.call._siblings)
                self._lending.begin()

    def _inspect_function(self, function: Callable[..., Any]) -> None:
        """A function's own `@effect` holds, unless the config asks for more."""
        self.function, self.function_patch = function, function_patch(function)
        self._own_tool = own = self.call._tool or getattr(function, MARK, None)
        if own is None or own.strictness < self.tool.strictness:
            return
        if self.tool.from_config:
            warn(f"{self.name} is declared with @effect, so its config entry is not used")
        self.tool, self.guarded = own, False

    def _read_schema(self, schema: Mapping[str, Any], values: dict[str, object]) -> None:
        with contained("reading a tool's schema"):
            self._properties = dict(schema.get("properties") or {})
        for name, spec in self._properties.items():
            if isinstance(spec, Mapping) and "default" in spec:
                values.setdefault(name, spec["default"])

    def _check_arguments(self, bound: Iterable[str]) -> None:
        """Raises `Refused` if the config of an enforced tool names an argument that it lacks."""
        if self._properties:
            self._catalog.check_arguments(self.name, {*self._properties, *self.values, *bound})

    def _identify_caller(self, around: "Interceptor | None", remote: RemoteCall | None) -> None:
        call, config = self.call, self._catalog
        current_run()  # This puts a generator's run in the context, which the body's thread copies.
        named = call.conversation_id, RunOrigin.NAMED
        runs = named, remote.run if remote else named
        conversation, origin = next((run for run in runs if run[0]), call._default_run)
        if conversation or origin is RunOrigin.IMPLICIT:
            self.conversation_id = as_name(conversation) if conversation else None
            self.run_origin = origin
        elif self.conversation_id is None and (host := host_run()):
            # Celery's task is known only on its own thread, and the body may run on another.
            self.conversation_id, self.run_origin = host.id, RunOrigin.HOST
        if call.agent_tools:
            inherited = self.agent_tools
            self.agent_tools = {*inherited, *call.agent_tools} if inherited else call.agent_tools
        self.attributes = call._attributes
        if not (call._gate or config.identifies_callers):
            return
        self.gate = gate = call._gate or config.gate(self, around)
        principal = gate.principal if gate else self.principal or config.principal(call)
        self.principal = principal if call._gate else principal or self.principal
        checked_tenant = principal.tenant if gate and principal else None
        self.tenant = checked_tenant or self.tenant or config.tenant(call)
        self.lacks_tenant = self.tenant is None and config.tenant_source is not None
        # Where the model names the tenant, `check_operation` has no tenant to hold it to.
        self.confined = bool(principal or self.lacks_tenant) and not config.tenant_is_argument
        if gate and principal:
            self.attributes = {**(self.attributes or {}), names.PRINCIPAL: principal.id}
        if gate and gate.continues_a_list(call.arguments):
            self.attributes = {**(self.attributes or {}), names.PAGED: True}

    def _find_host(self) -> None:
        """Look for the framework's own span of this call, to put the evidence on."""
        span = self.call.span or trace.get_current_span()
        if span is trace.INVALID_SPAN:
            return
        with contained("looking for the framework's span"):
            taken = (c._host for c in self.chain() if isinstance(c, Interceptor))
            if (self.call.span or is_tool_span(span, self.name)) and span not in taken:
                self._host = span
                if self.parent is None:
                    self.invocation.host = span

    def _visit(self, remote: RemoteCall) -> None:
        """The client has recorded this call, and the server knows no more about the tool.

        So the server records nothing. It tags its span, and gives the body the client's operation.
        """
        engine, self.guarded = current_engine(), False
        subject = Subject(
            id=remote.operation_id, service=engine.service, tool=self.name, run_id=remote.run[0]
        )
        if self._host is not None:
            mark_as_part(self._host, subject, remote.request_hash, remote.attempt)
        hasher = partial(self.tool.hash_of, secret=engine.settings.hash_key)
        self._visited = Operation(Record(subject=subject), remote.request_hash, remote.key, hasher)

    def _refusal_at(self, gate: Gate, since: float) -> Refused | None:
        run, tenant = current_run(), self.tenant
        if self._catalog.tenant_is_argument:  # By naming another, the model could reset its counts.
            tenant = gate.principal.tenant if gate.principal else None
        run_id = run.id if run else self.conversation_id
        try:
            gate.enter(self.values, run_id, (run and run.tenant) or tenant, since)
        except Refused as refusal:
            return refusal
        self.invocation.waited = time.monotonic() - since
        return None


class FunctionLayer(Layer):
    """The layer at the tool's own function, which sees the body begin and end."""

    interceptor: Interceptor

    def __init__(
        self, interceptor: Interceptor, values: Mapping[str, object], binder: Binder
    ) -> None:
        self._binder = binder
        self.interceptor, self.guarded = interceptor, interceptor.guards_in_function
        self.name, self.tool, self.values = interceptor.name, interceptor.tool, values
        self.framework, self.function = interceptor.framework, interceptor.function
        self.forwards_to = interceptor.forwards_to
        self.inherit(interceptor)
        self.outer = outer = CALL.get()
        # Middleware between the hook and the function may have added a layer, of any call.
        layers = (context for context in outer.chain() if isinstance(context, Layer))
        self.join(next(layer for layer in layers if layer.invocation is interceptor.invocation))

    def expects(self, inner: Layer) -> bool:
        return self.interceptor.expects(inner)

    def can_replace(self, argument: str) -> bool:
        return self._binder.takes(argument)

    def failure_in(self, result: object) -> Failure | None:
        return self.interceptor.failure_in(result)

    def result_form(self) -> ResultForm:
        return form_of(self.function)

    def _leave(self, result: object, error: BaseException | None) -> None:
        self.interceptor.body_error = error if isinstance(error, Exception) else None
        super()._leave(result, error)


def _turn_reader(
    call: ToolCall, remote: RemoteCall | None, *, from_messages: bool
) -> Callable[[], Turn | None] | None:
    if call.turn is not None:
        unfinished = map(as_name, call.unfinished_turns)
        return partial(Turn, as_name(call.turn), unfinished=frozenset(unfinished))
    if remote:
        return remote.read_turn
    if call._read_turn and not from_messages:
        return lambda: None
    return call._read_turn


def _remote_call(call: ToolCall) -> RemoteCall | None:
    """The client's entry, if it is for this tool. A mounted server's tool lacks its prefix."""
    remote = call._remote
    return remote if remote and f"_{remote.tool}".endswith(f"_{call.name}") else None
