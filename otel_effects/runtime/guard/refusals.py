"""Refusals in words that tell a model what happened and what to do next."""

import math
from functools import partial
from typing import Any

from otel_effects.core.admission import Refusal, may_have_stopped_part_way
from otel_effects.core.advice import Assessment, Next, in_conflict
from otel_effects.core.evidence import A_LATER_UPSERT, Authority, Relation, ResolutionKind
from otel_effects.core.explain import next_in_words, reason_in_words
from otel_effects.core.verdict import Reason, Verdict
from otel_effects.runtime.errors import Refused, Stage
from otel_effects.runtime.guard.callers import warn_of_shared_account
from otel_effects.runtime.guard.repeats import repeats_at
from otel_effects.runtime.guard.request import Request
from otel_effects.runtime.pushback import Pushback

CHECK_OPERATION = "check_operation"
_TRY_AGAIN_AFTER = 5


def refusal(
    code: Refusal, request: Request, operation_id: str, so_far: Assessment, now: float
) -> Refused:
    """The refusal of a call to an operation that has a history."""
    contract = request.tool.contract
    tool, check = contract.name, _check(request)
    refuse = partial(_refused, code, operation_id)
    match code:
        case Refusal.CLOSED:
            if so_far.history.resolutions[-1].by == A_LATER_UPSERT:
                return refuse(
                    f"A later call of {tool} has overtaken this one, which was not sent.", []
                )
            return refuse("A person has closed this operation. Do not try it again.", [])
        case Refusal.ALREADY_APPLIED:
            return _already_applied(request, operation_id, so_far, now)
        case Refusal.REQUEST_CHANGED:
            return _request_changed(request, operation_id, so_far, now)
        case Refusal.IN_FLIGHT:
            state = "running" if so_far.history.pending else "being carried out by the provider"
            return refuse(
                f"An earlier call of {tool} for this is still {state}. Wait, then ask again.",
                [*check, tool],
                retryable=True,
                retry_after=_TRY_AGAIN_AFTER,
            )
        case Refusal.OUTCOME_UNKNOWN:
            part_way = may_have_stopped_part_way(so_far)
            doubt = "have stopped part-way" if part_way else "have taken effect"
            message = (
                f"An earlier call of {tool} may {doubt}. Do not repeat it, and do not "
                "report it as done or as failed."
            )
            if so_far.history.rests_on_suspect_probe:
                message += " The tool's probe is suspect, so a person must look at the provider."
            return refuse(message, check, retry_after=_until_known(request, so_far, now))
        case Refusal.TOOL_FAILED:
            return _effect_failed(request, operation_id, so_far)
    if contract.confirm and _is_proved_false(so_far):
        return _false_success(request, operation_id)
    has_own_words = in_conflict(so_far.history) or so_far.history.reopened
    why = next_in_words(so_far) if has_own_words else reason_in_words(so_far)
    return refuse(f"A person must look at this before {tool} is called for it again. {why}", check)


def unconfirmed(request: Request, operation_id: str, so_far: Assessment) -> Refused | None:
    """What the caller of a held-back success gets in its place, if the provider contradicts it."""
    if so_far.ruling is ResolutionKind.APPLIED:
        return None
    if _is_proved_false(so_far):
        answer = _false_success(request, operation_id)
    elif so_far.verdict is Verdict.VERIFIED_NOT_APPLIED:
        answer = _effect_failed(request, operation_id, so_far)
    elif so_far.reason is Reason.UNATTRIBUTED:
        message = f"{reason_in_words(so_far)} Do not repeat it, or report it as done or as failed."
        answer = _refused(Refusal.OUTCOME_UNKNOWN, operation_id, message, _check(request))
    elif so_far.reason is Reason.EFFECT_PARTIAL:
        message = f"{reason_in_words(so_far)} Do not report it as done. A person must finish it."
        answer = _refused(Refusal.NEEDS_APPROVAL, operation_id, message, _check(request))
    else:
        return None
    answer.stage = Stage.DURING
    return answer


def _is_proved_false(so_far: Assessment) -> bool:
    return so_far.verdict is Verdict.FALSE_SUCCESS and not so_far.history.rests_on_suspect_probe


def _already_applied(
    request: Request, operation_id: str, so_far: Assessment, now: float
) -> Refused:
    tool = request.tool.contract.name
    if request.unhashed:
        message = (
            f"Argument `{request.unhashed}` cannot be hashed, so this call cannot be told from "
            f"an earlier call of {tool} that succeeded. This call was not sent. A developer "
            "must pass the argument as plain data, or list it under `ignore`."
        )
        return _refused(Refusal.INVALID_ARGUMENTS, operation_id, message, [])
    warn_of_shared_account(tool, [*request.tool.receiver, *request.credentials])
    verified = so_far.verdict is Verdict.VERIFIED_APPLIED or so_far.ruling is ResolutionKind.APPLIED
    done = "is verified as done" if verified else "reported success, which is unverified"
    if so_far.next is Next.VERIFY_OUTCOME:
        done = "has taken effect, but its outcome is not met yet, so do not report it as done"
    return _refused(
        Refusal.ALREADY_APPLIED,
        operation_id,
        f"An earlier call of {tool} for this {done}. Do not repeat it. "
        + _way_to_repeat(request, so_far, now),
        [] if verified else _check(request),
        ref=next(iter(so_far.history.done_refs), None),
        verified=verified,
    )


def _request_changed(
    request: Request, operation_id: str, so_far: Assessment, now: float
) -> Refused:
    contract, check = request.tool.contract, _check(request)
    refuse = partial(_refused, Refusal.REQUEST_CHANGED, operation_id)
    if so_far.history.link(Relation.SUPERSEDED_BY):
        message = f"A corrected call of {contract.name} has replaced this one, which was not sent."
        return refuse(message, check)
    if so_far.history.link(Relation.FOLLOWED_BY) and not so_far.history.has_effect_or_success:
        message = f"A later call of {contract.name} has replaced this one, which was not sent."
        return refuse(message, check)
    message = (
        f"{contract.name} was already called for this with other arguments, so this call was not "
        f"sent. About the first call: {reason_in_words(so_far)}"
    )
    absent = so_far.verdict is Verdict.VERIFIED_NOT_APPLIED
    if so_far.verdict is Verdict.VERIFIED_APPLIED or so_far.reason is Reason.ACKNOWLEDGED:
        return refuse(f"{message} {_way_to_repeat(request, so_far, now)}", check)
    if so_far.retryable:
        message += " Only its arguments may be sent again"
        if not contract.supersedes:
            message += ", unless a developer turns on the tool's `supersede` option"
        elif not absent:
            message += ", until it is known to have had no effect"
        message += "."
    elif contract.supersedes and contract.probe and so_far.reason is Reason.OUTCOME_UNKNOWN:
        message += " This call will be accepted if the first turns out to have had no effect."
    wait = _until_known(request, so_far, now) if contract.supersedes else None
    return refuse(message, [*check, contract.name] if so_far.retryable else check, retry_after=wait)


def call_again(request: Request, operation_id: str, so_far: Assessment) -> Refused:
    """For a waiter with other arguments. It needs a new operation, which only a new call starts."""
    tool = request.tool.contract.name
    message = (
        f"This call waited for an earlier call of {tool} with other arguments, and was not sent. "
        f"About that call: {reason_in_words(so_far)} This call may now be made again."
    )
    permitted = [tool, *_check(request)]
    return _refused(Refusal.REQUEST_CHANGED, operation_id, message, permitted, retryable=True)


def _way_to_repeat(request: Request, so_far: Assessment, now: float) -> str:
    contract, lead = request.tool.contract, "If the user wants it done a second time,"
    if contract.repeats == "next_turn":
        return f"{lead} that can be done after their next message."
    if (at := repeats_at(request, so_far)) is not None:
        when = f"in {math.ceil(at - now)} s" if at > now else "by calling again"
        return f"{lead} that can be done {when}."
    if request.allows_repeats:
        return f"{lead} that can be done once this operation's deadline has passed."
    way = "a new run, or a developer" if contract.scope == "run" else "a developer"
    return (
        f"{lead} that needs {way} to set the tool's `repeats` option, or an operator to allow it."
    )


def _false_success(request: Request, operation_id: str) -> Refused:
    message = (
        f"{request.tool.contract.name} reported success, but the provider holds no effect. Do not "
        "report it as done, and do not repeat it. A person must find out why."
    )
    return _refused(Refusal.FALSE_SUCCESS, operation_id, message, _check(request))


def _effect_failed(request: Request, operation_id: str, so_far: Assessment) -> Refused:
    tool = request.tool.contract.name
    message = f"{reason_in_words(so_far)} Do not report it as done."
    if so_far.retryable:
        message += " The same call may be made again."
    permitted = [tool] if so_far.retryable else _check(request)
    return _refused(
        Refusal.TOOL_FAILED, operation_id, message, permitted, retryable=so_far.retryable
    )


def _check(request: Request) -> list[str]:
    return [CHECK_OPERATION] if CHECK_OPERATION in request.agent_tools else []


def unanswered(request: Request, operation_id: str, so_far: Assessment, now: float) -> Refused:
    """What a model is told in place of a bare timeout, which it would take for a failure."""
    tool, check = request.tool.contract.name, _check(request)
    refuse = partial(_refused, Refusal.OUTCOME_UNKNOWN, operation_id)
    message = f"{tool} did not answer in time, and may have taken effect."
    if so_far.retryable:
        message += " It is safe to call it again with exactly the same arguments."
        answer = refuse(message, [*check, tool], retryable=True)
    else:
        message += " Do not repeat it, and do not report it as done or as failed."
        answer = refuse(message, check, retry_after=_until_known(request, so_far, now))
    answer.stage = Stage.NO_RESPONSE
    return answer


def failed(
    request: Request, operation_id: str, so_far: Assessment, pushback: Pushback | None, now: float
) -> Refused:
    """What a model is told in place of a tool's exception, whose text is not for it to read."""
    tool, reads = request.tool.contract.name, request.tool.contract.reads
    unknown = not reads and bool(so_far.history.uncleared)
    retryable = may_repeat(request, so_far, pushback)
    if pushback is None:
        code = Refusal.OUTCOME_UNKNOWN if unknown else Refusal.TOOL_FAILED
        message = f"{tool} failed." if reads or unknown else f"{tool} was turned down."
    elif (code := pushback.code) is Refusal.RATE_LIMITED:
        message = "The provider is limiting calls, which is temporary."
    else:
        message = "The provider denied access, and this is permanent until a person acts."

    wait = pushback.retry_after if pushback else None
    if unknown:
        message += (
            " The call may still have taken effect, so do not report it as done or as failed."
        )
    elif not reads:
        message += " It had no effect."
    if retryable:
        message += f" The same call may be made again{f' in {wait} s' if wait else ''}."
    else:
        message += " Do not repeat the same call."
    check = _check(request) if unknown else []
    return _refused(
        code,
        None if reads else operation_id,
        message,
        [tool, *check] if retryable else check,
        retryable=retryable,
        retry_after=wait if pushback or retryable else _until_known(request, so_far, now),
    )


def may_repeat(request: Request, so_far: Assessment, pushback: Pushback | None) -> bool:
    """Whether the same call may be made again. `Retry-After` never overrides the evidence."""
    if pushback and pushback.code is Refusal.SCOPE_DENIED:
        return False
    if request.tool.contract.reads:
        return True
    return so_far.retryable or (pushback is not None and so_far.next is Next.FIX_REQUEST)


def invalid_arguments(request: Request, operation_id: str) -> Refused:
    message = f"{request.problem} Nothing was sent."
    return _refused(Refusal.INVALID_ARGUMENTS, operation_id, message, [request.tool.contract.name])


def ledger_unavailable(tool: str, operation_id: str | None = None) -> Refused:
    return _refused(
        Refusal.LEDGER_UNAVAILABLE,
        operation_id,
        "The call could not be recorded, so it was not sent. Try it again later.",
        [tool],
        retryable=True,
        retry_after=_TRY_AGAIN_AFTER,
    )


def _refused(
    code: Refusal, operation_id: str | None, message: str, permitted: list[str], **details: Any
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
    if so_far.history.rests_on_suspect_probe:
        return None
    conclusive = contract.probe.authority is Authority.AUTHORITATIVE and contract.settle is not None
    visible_at = so_far.history.visible_at
    conclusive = conclusive and contract.can_find(so_far.history.live)
    moment = visible_at if conclusive and visible_at > now else so_far.awaited_probe_at
    return None if moment is None else max(1, math.ceil(moment - now))
