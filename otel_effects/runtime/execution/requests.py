"""Gathers what the guard needs to know of a call from its layer and from the run around it."""

from typing import TYPE_CHECKING

from otel_effects.runtime import unprotected
from otel_effects.runtime.blocks import current_run, note_write
from otel_effects.runtime.current import current_turn, named_tenant, tenant_of
from otel_effects.runtime.engine import Engine
from otel_effects.runtime.execution.stamping import can_stamp
from otel_effects.runtime.guard.request import Request
from otel_effects.runtime.hosts import host_run
from otel_effects.runtime.propagation import RunOrigin
from otel_effects.telemetry.attempt_span import AttemptSpan

if TYPE_CHECKING:
    from otel_effects.runtime.execution.layer import Layer


def request_of(layer: "Layer", engine: Engine, span: AttemptSpan) -> Request:
    run, contract = current_run(), layer.tool.contract
    enforced = contract.enforced
    run_id = run.id if run else layer.conversation_id
    origin = RunOrigin.NAMED if run else layer.run_origin
    if run_id is None and (host := host_run()):
        run_id, origin = host.id, RunOrigin.HOST
    tenant = tenant_of(run, layer)
    request = Request(
        tool=layer.tool,
        service=engine.service,
        # A restart brings a new trace, so `enforce` cannot take a trace for a run.
        run_id=run_id or (None if enforced else span.trace_id),
        run_is_trace=run_id is None,
        run_origin=origin,
        enclosing_runs=run.keys if run else (),
        tenant=tenant,
        tenant_is_principals=tenant != named_tenant(run, layer),
        agent_tools=run.tools.union(layer.agent_tools) if run and run.tools else layer.agent_tools,
        call_id=layer.invocation.call_id,
        remote=layer.invocation.remote,
        principal=layer.principal.id if layer.principal else None,
        turn=current_turn(layer) if contract.repeats == "next_turn" else None,
    )
    if not contract.reads:
        note_write(run)
        if run_id is None and enforced and contract.scope == "run":
            unprotected.note_no_run(engine, contract.name)
        if request.turn is None and contract.repeats == "next_turn":
            unprotected.note_no_turn(engine, contract.name)
    if layer.lacks_tenant and request.tenant is None and enforced:
        request.problem = "The call has no tenant, which its operation needs."
    if contract.stamp:
        request.stamped = can_stamp(layer, request.tenant)
    request.identify(layer.values, engine.settings.hash_key)
    return request
