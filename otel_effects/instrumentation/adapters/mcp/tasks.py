"""Follows an MCP task from its handle to its end, as far as the client that began it looks.

The handle makes the attempt's effect pending. The task's result then counts as the call's own
result would have: a success is an acknowledgement, and a failure may have applied.
"""

from functools import partial
from typing import Any

from msgspec.structs import replace

from otel_effects.contracts.results import ResultView
from otel_effects.core.evidence import TASK_FAILED, Attempt, RefStatus, Transport
from otel_effects.instrumentation.adapters.mcp import compat
from otel_effects.runtime.execution.attempt import RunningAttempt
from otel_effects.runtime.execution.endings import end_with_result
from otel_effects.runtime.execution.layer import Layer
from otel_effects.runtime.execution.result_tests import ResultTests
from otel_effects.runtime.workers import off_loop
from otel_effects.telemetry.clock import TICK
from otel_effects.telemetry.diagnostics import contained

_MAX_OPEN = 10_000  # For each session. An older task stays pending, as after a restart.
_FAILED = {"content": [], "isError": True}
# The session's attribute that holds the layer and the attempt of each open task. A weak table would
# never let go of a session, because a layer refers to it.
_OPEN = "_otel_effects_tasks"


def note_handle(session: Any, layer: Layer, result: object) -> None:
    if type(result).__name__ == "CallToolResult" or ResultView(result).task_id is None:
        return
    end_with_result(layer, result)
    attempt = layer.invocation.last
    if attempt is None or attempt.evidence.status is not RefStatus.PENDING:
        return
    open_tasks = vars(session).setdefault(_OPEN, {})
    open_tasks[attempt.evidence.ref] = layer, attempt
    if len(open_tasks) > _MAX_OPEN:
        del open_tasks[next(iter(open_tasks))]
    if layer.parent:
        # A framework's call goes on until the task ends. If this process died meanwhile with only a
        # receipt in the ledger, a probe could clear the attempt while the task was still at work.
        attempt._record(attempt.evidence, received=False)


def watch_resolver(wrapped: Any, claim: Any, args: Any, kwargs: Any) -> Any:
    """A client extension's resolver turns a handle into the task's result."""
    object.__setattr__(claim, "resolve", partial(_resolve, claim.resolve))
    return wrapped(*args, **kwargs)


async def _resolve(resolve: Any, handle: object, context: Any) -> Any:
    result = await resolve(handle, context)  # If this raises, the task may still be at work.
    with contained("reading an MCP task's result"):
        await _end(context.session, ResultView(handle).task_id, result)
    return result


async def read_answer(wrapped: Any, session: Any, args: Any, kwargs: Any) -> Any:
    """Sees a task end when the caller polls it."""
    answer = await wrapped(*args, **kwargs)
    if vars(session).get(_OPEN):
        with contained("reading an MCP task's status"):
            request = args[0] if args else kwargs["request"]
            request = getattr(request, "root", request)
            await note_answer(session, request.method, request.params, answer)
    return answer


async def note_answer(
    session: Any, method: str, params: object, answer: object
) -> RunningAttempt | None:
    """Returns the attempt whose task the answer has ended, if any."""
    if (result := _result_in(method, answer)) is None:
        return None
    return await _end(session, compat.field(params, "task_id", "taskId"), result)


def _result_in(method: str, answer: Any) -> object:
    """None while the task may be at work, as it may even after it has been cancelled."""
    if method == "tasks/result":
        return answer
    status = compat.field(answer, "status", "status") if method == "tasks/get" else None
    if status == "completed":
        return compat.field(answer, "result", "result")
    return _FAILED if status == "failed" else None


async def _end(session: Any, task_id: object, result: Any) -> RunningAttempt | None:
    open_tasks: dict[str, tuple[Layer, RunningAttempt]] = vars(session).get(_OPEN, {})
    if not (known := open_tasks.pop(str(task_id), None)):
        return None
    layer, attempt = known
    attempt.evidence = replace(attempt.evidence, status=RefStatus.DONE, ref=None)
    tests = ResultTests(layer, attempt, result)
    if tests.is_rejected():
        attempt.revise(Transport.REJECTED, TASK_FAILED)
    elif compat.field(result, "is_error", "isError") is True or tests.has_failed():
        attempt.revise(Transport.ERROR, TASK_FAILED)
    else:
        tests.note_effect()
    engine = attempt._engine
    attempt.evidence = replace(attempt.evidence, end=_after(attempt.evidence, engine.clock()))
    # A declared call that is still running records its own end, which its framework may revise.
    if attempt.is_recorded or not attempt.request.tool.declared:
        await off_loop(partial(engine.ledger.quietly, _replace_handle, attempt))
        engine.wake()
    return attempt


def _replace_handle(attempt: RunningAttempt) -> None:
    """The stored copy is the one to change: a server on this ledger may have given it its terms."""
    ended = attempt.evidence
    with attempt._engine.ledger.transaction() as transaction:
        record = transaction.get(attempt.subject.id)
        stored = record and next((e for e in record.evidence if e.id == ended.id), None)
        if record and isinstance(stored, Attempt):
            record.received = record.received and ended.transport is Transport.OK
            news = {name: getattr(ended, name) for name in ("transport", "error_type", "status")}
            end = _after(stored, ended.end)
            transaction.add(record, replace(stored, **news, ref=ended.ref, end=end))


def _after(attempt: Attempt, now: float) -> float:
    """Of two records of one attempt, the one with the later end counts."""
    return max(now, attempt.end + TICK)
