"""The contract, gate and tenant of each tool that a framework calls, as the config gives them."""

import difflib
import logging
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any, cast

from opentelemetry import baggage

from otel_effects.contracts.contract import Contract, undeclared
from otel_effects.contracts.errors import ContractError
from otel_effects.contracts.registry import Tool, register
from otel_effects.contracts.validation import suggestion
from otel_effects.core.admission import Refusal
from otel_effects.core.interruptions import reraise_interruption
from otel_effects.instrumentation.tool_call import ToolCall
from otel_effects.policy.gate import Gate
from otel_effects.policy.mandates import Policy, Principal
from otel_effects.runtime.errors import Refused
from otel_effects.runtime.guard.refusals import CHECK_OPERATION
from otel_effects.runtime.names import name_text
from otel_effects.telemetry.diagnostics import contained, warn

if TYPE_CHECKING:
    from otel_effects.instrumentation.interceptor import Interceptor

_MAX_UNDECLARED = 10_000

Source = tuple[str, str]  # Where a value is read from, as in ("context", "customer_id").


@dataclass(kw_only=True)
class Catalog:
    """The code that the config names is imported at the first call of any tool. At start-up the
    application's modules may not be importable yet."""

    path: object = None
    contracts: Mapping[str, Contract] = field(default_factory=dict)  # Without their code.
    policy: Policy = field(default_factory=Policy)
    tenant_source: Source | None = None
    principal_source: Source | Principal | None = None
    principals: Mapping[str, Principal] = field(default_factory=dict)  # By id.
    # For each tool that is a probe, the writes that it probes.
    probing_tools: Mapping[str, list[str]] = field(default_factory=dict)
    # These two import the user's code, and raise `ContractError`.
    whole_contract: Callable[[str], Contract] = undeclared
    import_function: Callable[[str], Any] = str

    def __post_init__(self) -> None:
        self._has_policy = not self.policy.is_empty
        self.enforces = self._has_policy or any(c.enforced for c in self.contracts.values())
        self.identifies_callers = bool(
            self._has_policy or self.tenant_source or self.principal_source
        )
        self.tenant_is_argument = bool(self.tenant_source and self.tenant_source[0] == "argument")
        self._tools: dict[str, Tool] = {}
        self._imported = False
        self._undeclared = lru_cache(_MAX_UNDECLARED)(_guess)
        self._similar = lru_cache(_MAX_UNDECLARED)(self._find_similar)

    def import_all(self) -> list[ContractError]:
        """Make the tools known to the reconciler, which may have work from before a restart."""
        problems = []
        for name in self.contracts:
            try:
                self._whole(name)
            except ContractError as error:
                problems.append(error)
        for key, source in (("tenant", self.tenant_source), ("principal", self.principal_source)):
            if isinstance(source, tuple) and source[0] == "fn":
                try:
                    self.import_function(source[1])
                except ContractError as error:
                    problems.append(ContractError(f"{self.path}: {key}.fn: {error}"))
        return problems

    def tool(self, name: str, *, read_only: bool) -> Tool:
        """Raises `Refused` for a tool that is to be enforced and cannot be."""
        if not self._imported:
            for problem in self.import_all():
                warn(str(problem), logging.ERROR)
            self._imported = True
        if name not in self.contracts:
            return self._undeclared(name, read_only)
        try:
            return self._whole(name)
        except ContractError as error:
            self._refuse_if_enforced(name, str(error))
            return Tool(self.contracts[name], from_config=True)

    def check_arguments(self, name: str, known: Collection[str]) -> None:
        """A call is the first chance to see whether the config names arguments that exist."""
        for option, argument in self.contracts[name].unknown_arguments(known):
            problem = f"the tool has no argument {argument}; {suggestion(argument, known)}"
            self._refuse_if_enforced(name, f"{self.path}: tools.{name}.{option}: {problem}")

    def warn_if_misspelt(self, call: ToolCall) -> None:
        """For an undeclared call. A later layer guards one that goes on under a declared name."""
        if call.forwards_to not in self.contracts and (similar := self._similar(call.name)):
            warn(
                f"{self.path}: tools.{similar}: the tool {call.name} was called and is "
                "not declared; did you mean that one?"
            )

    def tenant(self, call: ToolCall) -> str | None:
        with contained("reading the tenant"):
            found = self.tenant_source and self._read("tenant", call, *self.tenant_source)
            return None if found is None else name_text("tenant", found)
        return None

    def principal(self, call: ToolCall) -> Principal | None:
        with contained("reading the principal"):
            return self._principal(call)
        return None

    def principal_before_call(self, **known: object) -> Principal | None:
        """`known` holds the fields of `ToolCall` that every later call will have.

        A source that reads any other field raises, and the principal is then not known. Nothing
        is logged, because a source that is really broken fails again at the call.
        """
        try:
            return self._principal(cast(ToolCall, SimpleNamespace(**known)))
        except Exception as error:  # noqa: BLE001  The source may be the user's function.
            reraise_interruption(error)
            return None

    def gate(self, layer: "Interceptor", around: "Interceptor | None") -> Gate | None:
        """None for a call on which the config puts no limit or mandate.

        `around` is the nearest adapter's layer that encloses `layer` in this process.
        """
        policy, call = self.policy, layer.call
        if not policy.applies_to(call.name):
            return None
        principal = self.principal(call)
        gate = Gate(policy=policy, principal=principal, verb=call.name, schema=call.schema or {})
        outer = around.gate if around else None
        if around and outer and layer.served:
            same = outer.policy is policy and (outer.verb, outer.principal) == (
                call.name,
                principal,
            )
            gate.counted = same and _is_sending(around, layer)
        elif around and outer:
            # A call with an id of its own is a model's, as when a tool runs an inner agent.
            if layer.call_id in (None, around.invocation.call_id):
                given = around.call.arguments.items()
                unchanged = all(call.arguments.get(name) == value for name, value in given)
                if outer.policy is not policy:
                    gate.authorised = True  # A surface's verb is calling.
                elif around.invocation is layer.invocation and unchanged:
                    gate.authorised, gate.counted = True, outer.verb == call.name
            ours, theirs = principal, outer.principal
            gate.principal = (theirs or ours) if gate.authorised else (ours or theirs)
        if policy.mandates and not gate.authorised and gate.principal is None:
            warn(f"{self.path}: principal: a call came with none, and is refused")
        return gate

    def _principal(self, call: ToolCall) -> Principal | None:
        source = self.principal_source
        if not isinstance(source, tuple):
            return source
        found = self._read("principal", call, *source)
        if isinstance(found, str):
            return self.principals.get(found) or Principal(found, role=found)
        if found is None or isinstance(found, Principal):
            return found
        return Principal(**found)  # type: ignore[arg-type]

    def _read(self, key: str, call: ToolCall, source: str, name: str) -> object:
        if source == "baggage":
            return baggage.get_baggage(name)
        if source == "fn":
            try:
                function = self.import_function(name)
            except ContractError as error:
                warn(f"{self.path}: {key}.fn: {error}", logging.ERROR)
                return None
            return function(call)
        holder = call.arguments if source == "argument" else call.context
        return holder.get(name) if isinstance(holder, Mapping) else getattr(holder, name, None)

    def _whole(self, name: str) -> Tool:
        if name not in self._tools:
            tool = Tool(self.whole_contract(name), from_config=True)
            register(self._tools.setdefault(name, tool))
        return self._tools[name]

    def _refuse_if_enforced(self, name: str, problem: str) -> None:
        warn(problem, logging.ERROR)
        if self.contracts[name].enforced:
            raise Refused(
                Refusal.MISCONFIGURED.value,
                f"{name} is disabled because its configuration is invalid. An operator must fix "
                "it. Nothing was sent.",
            )

    def _find_similar(self, name: str) -> str | None:
        declared = {_letters(other): other for other in self.contracts}
        near = difflib.get_close_matches(_letters(name), declared, n=1, cutoff=0.88)
        return declared[near[0]] if near else None


def _guess(name: str, read_only: bool) -> Tool:
    return Tool(undeclared(name, read_only=read_only or name == CHECK_OPERATION), declared=False)


def _is_sending(client: "Interceptor", server: "Interceptor") -> bool:
    """Whether the served call is the one that an MCP client in this process is making now."""
    sent, remote = client.invocation.last, server.invocation.remote
    return bool(sent and remote and not sent.ended and sent.evidence.id == remote.evidence_id)


def _letters(name: str) -> str:
    """Frameworks change a name's case and separators, as CrewAI does with "Send Email"."""
    return "".join(filter(str.isalnum, name.casefold()))


current = Catalog()  # `instrument()` replaces it as a whole.
