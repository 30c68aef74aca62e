"""Refusals in words that tell a model what happened and what to do next."""

import math
from functools import partial
from typing import Any

from otel_effects.core.admission import Refusal
from otel_effects.core.advice import Assessment
from otel_effects.core.describe import reason_in_words
from otel_effects.core.evidence import Authority, Ruling
from otel_effects.core.verdict import Reason, Verdict
from otel_effects.runtime.errors import Refused
from otel_effects.runtime.request import Request

CHECK_OPERATION = "check_operation"
_TRY_AGAIN_AFTER = 5


def refusal(
    code: Refusal, request: Request, operation_id: str, so_far: Assessment, now: float
) -> Refused:
    """The refusal of a call to an operation that has a history."""
    tool = request.tool.contract.name
    check = [CHECK_OPERATION] if CHECK_OPERATION in request.agent_tools else []
    refuse = partial(_refused, code, operation_id)
    match code:
        case Refusal.CLOSED:
            return refuse("A person has closed this operation. Do not try it again.", [])
        case Refusal.ALREADY_APPLIED:
            verified = so_far.verdict is Verdict.VERIFIED_APPLIED or so_far.ruling is Ruling.APPLIED
            done = "is verified as done" if verified else "reported success, which is unverified"
            return refuse(
                f"An earlier call of {tool} for this {done}. Do not repeat it.",
                [] if verified else check,
                ref=next(iter(so_far.history.refs), None),
                verified=verified,
            )
        case Refusal.IN_FLIGHT:
            return refuse(
                f"An earlier call of {tool} for this is still running. Wait, then ask again.",
                [*check, tool],
                retryable=True,
                retry_after=_TRY_AGAIN_AFTER,
            )
        case Refusal.REQUEST_CHANGED:
            message = (
                f"{tool} was already called for this with other arguments, so this call was not "
                f"sent. About the first call: {reason_in_words(so_far)}"
            )
            if so_far.retryable:
                return refuse(f"{message} Only its arguments may be sent again.", [*check, tool])
            return refuse(message, check)
        case Refusal.OUTCOME_UNKNOWN:
            return refuse(
                f"An earlier call of {tool} may have taken effect. Do not repeat it, and do not "
                "report it as done or as failed.",
                check,
                retry_after=_until_known(request, so_far, now),
            )
    return refuse(
        f"A person must look at this before {tool} is called for it again. "
        + reason_in_words(so_far),
        check,
    )


def unanswered(request: Request, operation_id: str, so_far: Assessment, now: float) -> Refused:
    """What a model is told in place of a bare timeout, which it would take for a failure."""
    tool = request.tool.contract.name
    check = [CHECK_OPERATION] if CHECK_OPERATION in request.agent_tools else []
    refuse = partial(_refused, Refusal.OUTCOME_UNKNOWN, operation_id)
    message = f"{tool} did not answer in time, and may have taken effect."
    if so_far.retryable:
        message += " It is safe to call it again with exactly the same arguments."
        answer = refuse(message, [*check, tool], retryable=True)
    else:
        message += " Do not repeat it, and do not report it as done or as failed."
        answer = refuse(message, check, retry_after=_until_known(request, so_far, now))
    answer._stopped = False
    return answer


def invalid_arguments(request: Request, operation_id: str) -> Refused:
    message = f"{request.problem} Nothing was sent."
    return _refused(Refusal.INVALID_ARGUMENTS, operation_id, message, [request.tool.contract.name])


def ledger_unavailable(request: Request, operation_id: str) -> Refused:
    return _refused(
        Refusal.LEDGER_UNAVAILABLE,
        operation_id,
        "The call could not be recorded, so it was not sent. Try it again later.",
        [request.tool.contract.name],
        retryable=True,
        retry_after=_TRY_AGAIN_AFTER,
    )


def _refused(
    code: Refusal, operation_id: str, message: str, permitted: list[str], **details: Any
) -> Refused:
    step = next(iter(permitted), None)
    return Refused(
        code.value, message, permitted=permitted, next=step, operation_id=operation_id, **details
    )


def _until_known(request: Request, so_far: Assessment, now: float) -> int | None:
    """Seconds until a probe can tell either way, if one ever can."""
    contract = request.tool.contract
    if not contract.probe or so_far.reason is not Reason.OUTCOME_UNKNOWN:
        return None
    conclusive = contract.probe.authority is Authority.AUTHORITATIVE and contract.settle is not None
    visible_at = so_far.history.visible_at
    moment = visible_at if conclusive and visible_at > now else so_far.probe_at
    return None if moment is None else max(1, math.ceil(moment - now))
