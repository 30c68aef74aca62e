"""The rules that say whether a tool is ready. They mirror the table in docs/contracts.md."""

import math
from dataclasses import dataclass, field

from otel_effects.analysis.readiness.rehearsal import SHORTEST_DELIBERATE_GAP, Motive, WouldRefuse
from otel_effects.analysis.readiness.usage import Refusals, Usage
from otel_effects.contracts.contract import Contract
from otel_effects.contracts.durations import duration_text
from otel_effects.core.admission import Refusal
from otel_effects.core.evidence import Authority, Doubt, Terms, ToolClass
from otel_effects.core.probe_record import Conflict
from otel_effects.core.verdict import Reason

_WAIT_MARGIN = 30.0  # A suggested `wait` is this much longer than `settle` and `lag`.
_SINCE_HINT = "once that is mended, `--since` leaves out the earlier calls"
_SUSPICIONS = {
    Doubt.MISSED_WRITES: "it missed three acknowledged writes in a row",
    Doubt.LATE_EFFECT: "an effect showed after it had proved absence",
    Doubt.DAMAGED_RECORD: "its record was damaged",
}
_OPEN_FAULTS = {
    Reason.EFFECT_ABSENT: "reported success, and the probe found nothing",
    Reason.ACKNOWLEDGED: "reported success, and the probe has not found them in time",
    Reason.MULTIPLE_EFFECTS: "have several effects that no retry of the agent's explains",
    Reason.HASH_MISMATCH: "have an effect that is not the one requested",
}


@dataclass
class Review:
    """A tool is ready if there are no `reasons` against it. `notes` are advice."""

    usage: Usage
    is_proxied: bool = False  # The proxy guards the tool, so advice for Python does not apply.
    reasons: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    changes: dict[str, object] = field(default_factory=dict)  # The tool's options to set.
    needs_host_runs: bool = False

    @property
    def contract(self) -> Contract | None:
        return self.usage.contract

    @property
    def ready(self) -> bool:
        return not self.reasons

    @property
    def terms(self) -> Terms:
        """The contract as it stands, or else as it stood at the last call."""
        if self.contract:
            return self.contract.terms
        return self.usage.latest.terms if self.usage.latest else Terms()

    @property
    def has_probe(self) -> bool:
        """True also of a probe that only `enforce` can run, because it looks for a stamp."""
        return self.terms.probed or bool(self.contract and self.contract.probe)

    @property
    def lag(self) -> float:
        return self.contract.probe.lag if self.contract and self.contract.probe else self.usage.lag

    @property
    def tool_class(self) -> ToolClass:
        source = self.contract or self.usage.latest
        return source.tool_class if source else ToolClass.UNKNOWN

    @property
    def required_options(self) -> dict[str, object]:
        """Without these, the tool's entry in a config would not load."""
        required: dict[str, object] = {"class": self.tool_class.value}
        if self.tool_class is ToolClass.KEYED:
            required["key_window"] = duration_text(self.terms.key_window or 3600)
        return required


def review(usage: Usage, *, min_writes: int, host_runs: bool, for_proxy: bool = False) -> Review:
    """`for_proxy` says that the config is a proxy's."""
    result, contract = Review(usage, for_proxy or usage.in_connections), usage.contract
    if not usage.operations:
        result.reasons.append(_why_unseen(result))
        return result
    if usage.acknowledged < min_writes:
        result.reasons.append(
            f"too little evidence: {usage.acknowledged} of the {min_writes} successful writes "
            "that are needed; observe for longer"
        )
    for cause, refusals in usage.would_refuse.items():
        _check_refusals(result, cause, refusals)
    _check_probe(result, min_writes)
    _check_delays(result)
    _check_runs(result, host_runs=host_runs)
    if usage.resends and not (contract and contract.hosts):
        result.reasons.append(
            f"its HTTP client made {usage.resends} resend(s) below the guard; turn off the "
            f"client's retries, or name the write's host in `hosts`; {_SINCE_HINT}"
        )
    for reason, count in usage.unexplained.items():
        if reason in _OPEN_FAULTS:
            result.reasons.append(
                f"{count} operation(s) {_OPEN_FAULTS[reason]}; find out why, and resolve them "
                "(`otel-effects ops list` shows them)"
            )
    _suggest_enforce(result)
    return result


def config_entries(reviews: list[Review]) -> dict[str, dict[str, object]]:
    """The options to set, by tool. One entry holds for a tool in all services, so it says
    `mode: enforce` only if the tool is ready in each."""
    waiting = {found.usage.tool for found in reviews if not found.ready}
    entries: dict[str, dict[str, object]] = {}
    for found in reviews:
        tool, changes = found.usage.tool, dict(found.changes)
        if tool in waiting and changes.pop("mode", None):
            del changes["identity"]
        if changes:
            entries.setdefault(tool, found.required_options).update(changes)
    return entries


def _why_unseen(result: Review) -> str:
    if result.contract is None:
        init = "init --mcp" if result.is_proxied else "init"
        return (
            "it is undeclared, so enforce would not guard it; give it a class, or `class: read` if "
            f"it changes nothing (`otel-effects {init}` writes a config to start from)"
        )
    if result.usage.undeclared_calls:
        return "too little evidence: it was never seen since it was declared; observe for longer"
    if result.is_proxied:
        return (
            "it is declared, and was never seen; check that the host starts the proxy with this "
            "config and store, or `hide` it if the model has no use for it"
        )
    return "it is declared, and was never seen; check its name, and that this is its agent's store"


def _check_refusals(result: Review, cause: WouldRefuse, refusals: Refusals) -> None:
    """Objects to each refusal of ordinary work, unless the contract has since allowed for it."""
    contract, motive, calls = result.contract, cause.motive, f"{refusals.calls} call(s)"
    if motive is Motive.RETRY:
        _suggest_wait(result, calls)
        if cause.code is Refusal.REQUEST_CHANGED:
            options = "`rejected`" if result.is_proxied else "`rejects` or `rejected`"
            result.notes.append(
                f"{calls} changed the request after a failure; if that failure means that nothing "
                f"was done, name it in {options}, and a correction will go out at once"
            )
    elif motive is Motive.UNHASHABLE:
        whose = "proxy's" if result.is_proxied else "agent's"
        result.reasons.append(
            f"the arguments of {calls} could not be hashed; the {whose} log names the argument, "
            f"which must become plain data or go under `ignore`; {_SINCE_HINT}"
        )
    elif motive is Motive.CORRECTION:
        if not (contract and contract.supersedes):
            result.reasons.append(f"{calls} corrected a request that had no effect")
            result.changes["supersede"] = True
    elif _may_repeat(result, refusals.shortest_gap):
        return
    elif motive is Motive.DELIBERATE:
        result.reasons.append(
            f"{calls} look like deliberate repeats of a success; allow them with `repeats`, or "
            "add to `identity` the argument that sets them apart"
        )
        _suggest_repeats(result)
    elif not (contract and contract.on_repeat == "return"):
        result.reasons.append(
            f"{calls} repeated a success at once, and would get an error in place of its result; "
            "if each is a deliberate repeat, set `repeats: allow` and not `on_repeat`"
        )
        result.changes["on_repeat"] = "return"


def _may_repeat(result: Review, gap: float) -> bool:
    """An operation does not record each call's turn, so `next_turn` is taken at its word, except
    in a connection, which has no turns."""
    repeats = result.contract.repeats if result.contract else None
    if repeats == "next_turn":
        return not result.usage.in_connections
    return repeats <= gap if isinstance(repeats, float) else repeats == "allow"


def _suggest_repeats(result: Review) -> None:
    """Half the shortest gap, in a round unit: the next repeat may come sooner than any so far."""
    causes = result.usage.would_refuse.items()
    gap = min(same.shortest_gap for cause, same in causes if cause.motive is Motive.DELIBERATE)
    unit = next((unit for unit in (86400, 3600, 60) if gap / 2 >= unit), 1)
    half = duration_text(gap / 2 // unit * unit)
    result.changes["repeats"] = half if gap >= SHORTEST_DELIBERATE_GAP else "allow"


def _suggest_wait(result: Review, calls: str) -> None:
    terms, contract = result.terms, result.contract
    if not result.has_probe or (contract and contract.wait) or "wait" in result.changes:
        return
    wait = duration_text(math.ceil((terms.settle or 0) + result.lag + _WAIT_MARGIN))
    result.notes.append(
        f"{calls} retried before the outcome was known; with `wait` they would wait for the probe "
        "(keep it under the caller's own timeout)"
    )
    result.changes["wait"] = wait


def _check_probe(result: Review, min_writes: int) -> None:
    usage = result.usage
    if not result.has_probe:
        result.notes.append("with no probe at work, each unknown outcome goes to a person")
        return
    for probe in usage.probes:
        whose = f"for tenant {probe.tenant}, " if probe.tenant else ""
        mend = "mend the contract, and then run `otel-effects probes trust`"
        if probe.suspicion:
            why = _SUSPICIONS[probe.suspicion]
            result.reasons.append(f"{whose}the probe is suspect: {why}; {mend}")
        recent = (c for c in probe.contradictions if c.at > probe.trusted_at)
        if any(contradiction.kind is Conflict.SHARED_REF for contradiction in recent):
            result.reasons.append(f"{whose}the probe gave one ref to two identities; {mend}")
    found, needed = sum(probe.found for probe in usage.probes), math.ceil(min_writes / 2)
    findable = usage.acknowledged - usage.unstamped
    if found < needed <= findable:
        result.reasons.append(
            f"too little evidence that the probe works: it has found {found} of {findable} "
            f"acknowledged writes; try it with `otel-effects verify`"
        )
    if usage.unstamped:
        result.notes.append(
            f"only enforce adds the `stamp`, so {usage.unstamped} write(s) say nothing of the "
            "probe; try it with `otel-effects verify` before you switch on"
        )
    declared = result.contract.probe if result.contract else None
    if declared and declared.authority is not Authority.AUTHORITATIVE:
        result.notes.append(
            f"its probe is {declared.authority}, so an empty answer will never allow a retry"
        )
    elif result.terms.settle is None:
        result.notes.append("it has no `settle`, so an empty answer will never allow a retry")


def _check_delays(result: Review) -> None:
    delays = [delay for probe in result.usage.probes for delay in probe.delays]
    if not delays or (settle := result.terms.settle) is None:
        return
    slowest, allowed = max(delays), settle + result.lag
    if slowest.at_least <= allowed / 2:
        return
    message = (
        f"an effect was still hidden {slowest.at_least:g} s after its call, and `settle` and `lag` "
        f"allow {allowed:g} s"
    )
    (result.reasons if slowest.at_least >= allowed else result.notes).append(message)
    result.changes["settle"] = duration_text(math.ceil(max(2 * slowest.at_least, slowest.at_most)))


def _check_runs(result: Review, *, host_runs: bool) -> None:
    contract, calls = result.contract, result.usage.calls_without_run
    needless = contract and (contract.scope == "service" or contract.repeats == "allow")
    if needless or result.tool_class is ToolClass.UPSERT:
        return
    if result.usage.in_connections:
        result.notes.append(
            "its runs are the host's connections, so a success that the host has heard of can be "
            "repeated after it reconnects; `scope: service` would prevent that"
        )
    if not calls:
        return
    if result.is_proxied:
        result.reasons.append(
            f"{calls} call(s) had neither a named run nor a connection, so a finished call could "
            "be sent again; have the host name its run in `_meta`, or set `scope: service`, or "
            f"`repeats: allow` if that is no harm; {_SINCE_HINT}"
        )
        return
    result.reasons.append(
        f"{calls} call(s) had no run, so a finished step would be sent again; call it inside "
        "`with run(id)`, set `scope: service`, or use `host_runs` under LangGraph, Celery or "
        f"Temporal; {_SINCE_HINT}"
    )
    result.needs_host_runs = not host_runs


def _suggest_enforce(result: Review) -> None:
    contract = result.contract
    if contract is None:
        if result.ready:
            result.notes.append("set `mode: enforce` beside its `identity`")
    elif contract.identity is None:
        result.reasons.append(
            "it has no `identity`, which enforce needs; list the arguments that name the operation"
        )
    elif result.ready and not contract.enforced:
        result.changes |= {"identity": list(contract.identity_names) or "all", "mode": "enforce"}
