"""The commonest call, made cheap: a read that no other layer sees, and that succeeds.

It needs a span and nothing else. As soon as anything more is asked of it, it becomes a `Call`.
"""

import inspect
import threading
from collections.abc import Mapping
from contextvars import copy_context
from typing import Any

from msgspec.structs import replace
from opentelemetry import context, trace

from otel_effects.core.paging import continues_a_list
from otel_effects.runtime.arguments import Arguments
from otel_effects.runtime.call import ACTIVE, Call, admit_read
from otel_effects.runtime.chain import INVOCATION
from otel_effects.runtime.engine import current_engine
from otel_effects.runtime.operation import CURRENT, Operation
from otel_effects.runtime.request import CURRENT_RUN
from otel_effects.runtime.tool import Tool
from otel_effects.telemetry import attributes as names
from otel_effects.telemetry.attempt_span import AttemptSpan
from otel_effects.telemetry.contain import contained
from otel_effects.telemetry.encode import Attributes

_SUCCESS: Attributes = {
    names.KIND: "attempt",
    names.TOOL_CLASS: "read",
    names.TRANSPORT: "ok",
    names.RETRYABLE: True,
}


def stands_alone() -> bool:
    return ACTIVE.get() is None and INVOCATION.get() is None


class Read:
    """Run the body inside `with`, and then call `finish`."""

    def __init__(self, tool: Tool, values: Mapping[str, object], layer: str) -> None:
        engine, contract = current_engine(), tool.contract
        self._tool, self._values, self._layer = tool, values, layer
        self._before, self._lock = copy_context(), threading.Lock()
        self._call: Call | None = None
        self._done = False
        self._start = start = engine.clock()
        self._span = AttemptSpan(engine.emitter, contract.name, start, is_write=False, host=None)
        self._hash: str | None = None
        if self._span.is_recording:  # Now, since the body may change its arguments.
            try:
                self._hash = Arguments(contract, values).request_hash(engine.settings.hash_key)
            except Exception:  # noqa: BLE001  A whole call knows what to do about it.
                self._as_call()

    def __enter__(self) -> None:
        self._tokens = (
            ACTIVE.set(self._as_call),
            CURRENT.set(self._operation),
            context.attach(self._span.as_current()),
        )

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        active, operation, span = self._tokens
        context.detach(span)
        with contained("leaving a tool"):
            CURRENT.reset(operation)
            ACTIVE.reset(active)
        if error is not None:
            self._as_call().fail(error)

    def finish(self, result: Any) -> Any:
        with self._lock:
            self._done = self._call is None and not inspect.iscoroutine(result)
        if not self._done:
            return self._as_call().run(lambda _: result)
        ids, attributes = self._span.id, _SUCCESS
        if ids and self._hash:
            attributes = attributes | {
                names.OPERATION_ID: ids.trace[16:] + ids.span,
                names.REQUEST_HASH: self._hash,
            }
            if run_id := _run_id():
                attributes[names.RUN_ID] = run_id
            if continues_a_list(self._values):
                attributes[names.PAGED] = True
        self._span.end_with(attributes, current_engine().clock())
        return result

    def _operation(self) -> Operation:
        dispatch = self._as_call().dispatch
        assert dispatch is not None
        return dispatch.operation

    def _as_call(self) -> Call:
        with self._lock:
            if self._call is None:
                call = self._before.run(
                    admit_read, self._tool, self._values, self._layer, self._span
                )
                assert call.dispatch is not None
                attempt = call.dispatch.attempt
                request_hash = self._hash or attempt.request_hash
                call.dispatch.attempt = replace(
                    attempt, start=self._start, request_hash=request_hash
                )
                call.finished = self._done  # A task that the body started may outlive it.
                self._call = call
            return self._call


def _run_id() -> str | None:
    if run := CURRENT_RUN.get():
        return run.id
    with contained("reading the current span"):
        parent = trace.get_current_span().get_span_context()
        return f"{parent.trace_id:032x}" if parent.is_valid else None
    return None
