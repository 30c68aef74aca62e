"""Lends a caller's agent or server to the probes that are other tools, and makes their calls."""

import contextvars
import inspect
import secrets
from collections.abc import Awaitable, Mapping
from functools import partial
from typing import Any

from opentelemetry import context as otel_context
from opentelemetry import trace

from otel_effects.contracts.errors import Inconclusive
from otel_effects.instrumentation import catalog
from otel_effects.instrumentation.siblings import probing_tools
from otel_effects.instrumentation.tool_call import FindSibling, Sibling, ToolCall
from otel_effects.runtime import loops
from otel_effects.runtime.blocks import current_run
from otel_effects.runtime.context import CALL, CallContext
from otel_effects.runtime.current import tenant_of
from otel_effects.runtime.engine import current_engine
from otel_effects.runtime.execution.layer import Layer
from otel_effects.runtime.reconcile.session_context import SessionContext
from otel_effects.runtime.reconcile.sessions import Owner
from otel_effects.runtime.workers import resolve
from otel_effects.telemetry.diagnostics import contained

_TIMEOUT = 30.0
_LENT_FOR = 300.0  # How long after a call its session serves operations that it has not sent.


class _ProbeCall(CallContext):
    """The context of a probe's call of `tool`."""

    def __init__(self, tool: str, caller: CallContext) -> None:
        self.tool = tool
        self.inherit(caller)


# The probes' calls that have not ended. The context alone does not show that a call is a probe's,
# because a connection that a probe opens keeps that context, and may later serve the agent.
_under_way: set[_ProbeCall] = set()


def belongs_to_a_probe(call: ToolCall) -> bool:
    """Whether a hook sees a probe's call, or a read that the probing tool makes.

    Such a call passes no gate and leaves no evidence. A declared write is never one.
    """
    if not _under_way or call._gate:
        return False
    probe = CALL.get().nearest(_ProbeCall)
    if probe is None or probe not in _under_way:
        return False
    if contract := catalog.current.contracts.get(call.name):
        return contract.reads
    # A framework may put a prefix on an MCP tool's name, which the client and the server lack.
    is_unprefixed = call.framework.startswith("mcp-") and probe.tool.endswith(f"_{call.name}")
    return call.read_only or call.name == probe.tool or is_unprefixed


class CallerSession:
    """A `ProbeSession` with the tools, the event loop and the context variables of one call."""

    def __init__(self, find: FindSibling, caller: CallContext) -> None:
        self._find, self._loop = find, loops.current_loop()
        self._caller = CallContext()
        self._caller.inherit(caller)
        self._variables = {
            variable: value
            for variable, value in contextvars.copy_context().items()
            if variable is not CALL
        }

    def reaches(self, tool: str) -> bool:
        with contained("looking for a probing tool"):
            return self._sibling(tool) is not None
        return False

    def call(self, tool: str, arguments: Mapping[str, Any]) -> object:
        if (sibling := self._sibling(tool)) is None:
            raise Inconclusive(f"the session with {tool} has closed")
        probe = _ProbeCall(tool, self._caller)
        begin = partial(contextvars.Context().run, self._begin, probe, sibling, arguments)
        try:
            _under_way.add(probe)
            return resolve(begin, sibling.loop or self._loop, _TIMEOUT)
        finally:
            _under_way.discard(probe)

    def _sibling(self, tool: str) -> Sibling | None:
        sibling = self._find(tool)
        if sibling and sibling.needs_loop:
            loop = sibling.loop or self._loop
            return sibling if loop and loops.is_running(loop) else None
        return sibling

    def _begin(self, probe: _ProbeCall, sibling: Sibling, arguments: Mapping[str, Any]) -> object:
        self._enter(probe)
        result = sibling.call(arguments)
        return self._finish(probe, sibling, result) if inspect.isawaitable(result) else result

    async def _finish(self, probe: _ProbeCall, sibling: Sibling, result: Awaitable[Any]) -> object:
        if sibling.needs_loop and loops.current_loop() is not (sibling.loop or self._loop):
            # From another loop, the probe could break the connection that the caller is using.
            getattr(result, "close", lambda: None)()
            raise Inconclusive(f"the event loop of {probe.tool} is blocked or has ended")
        self._enter(probe)  # This task has a context of its own.
        return await result

    def _enter(self, probe: _ProbeCall) -> None:
        """Restore the caller's context variables, under a parent span that is not sampled.

        The probing tool's own spans are then dropped, and do not pass for the agent's activity.
        """
        for variable, value in self._variables.items():
            variable.set(value)
        CALL.set(probe)
        unsampled = trace.SpanContext(secrets.randbits(128) | 1, secrets.randbits(64) | 1, False)
        otel_context.attach(trace.set_span_in_context(trace.NonRecordingSpan(unsampled)))


class Lending(SessionContext):
    """Lends the session of a layer's call to the probes.

    It is the context around that layer, from before the guard is asked until the call ends, so
    that the prober finds the session when the operation is dispatched or retried.
    """

    def __init__(self, layer: Layer, find: FindSibling) -> None:
        principal = layer.principal
        self.owner = Owner(tenant_of(current_run(), layer), principal.id if principal else None)
        self.name, self.session = layer.name, CallerSession(find, layer)
        self._layer = layer
        self.outer = CALL.get()
        self.inherit(self.outer)

    def begin(self) -> None:
        layer = self._layer
        layer.outer = self
        CALL.set(self)
        last = layer.invocation.last
        if last and last.admitted and last.request.tool.contract.probe:
            current_engine().prober.sessions.bind_inner(self.owner, last.subject.id, self.session)
        self._lend()

    def end(self) -> None:
        """The session is lent again, because an MCP client may have listed its tools since."""
        self.deactivate()
        self.outer = None  # A task that the tool has started must not keep the outer calls alive.
        with contained("lending a session to the probes"):
            self._lend()

    def _lend(self) -> None:
        if not (tools := [tool for tool in probing_tools() if self.session.reaches(tool)]):
            return
        engine = current_engine()
        was_awaited = bool(engine.prober.waiting)
        engine.prober.sessions.lend(self.owner, self.session, tools, engine.clock() + _LENT_FOR)
        engine.start()  # After a restart the first call may be a read, which starts nothing.
        if was_awaited:
            engine.wake()
