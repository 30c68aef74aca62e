"""The gate: checks one call against a policy, before the guard and the tool see the call."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from otel_effects.core.admission import Refusal
from otel_effects.policy.limits import Limits
from otel_effects.policy.mandates import Policy, Principal
from otel_effects.policy.quota import Quota
from otel_effects.policy.resources import given, owns
from otel_effects.runtime.engine import current_engine
from otel_effects.runtime.errors import Refused
from otel_effects.runtime.guard import refusals
from otel_effects.store.errors import StoreError
from otel_effects.telemetry.diagnostics import contained, warn


@dataclass(slots=True, kw_only=True)
class Gate:
    """No refusal from here repeats the name that was called unless the caller may call it, and a
    verb that is denied looks like one that does not exist."""

    policy: Policy
    principal: Principal | None
    verb: str
    schema: Mapping[str, Any] = field(default_factory=dict)
    problem: str | None = None  # What is wrong with the arguments, if that is known already.
    count_items: Callable[[Any], int] | None = None
    # An outer layer of this same call has passed under the name that the model used.
    authorised: bool = False
    counted: bool = False
    _quota: Quota | None = None
    _items: int = 0

    @property
    def limits(self) -> Limits | None:
        return self.policy.limits.get(self.verb)

    def continues_a_list(self, arguments: Mapping[str, object]) -> bool:
        paging = self.limits and self.limits.paging
        return bool(paging and arguments.get(paging.cursor_argument))

    def enter(
        self, values: Mapping[str, object], run_id: str | None, tenant: str | None, since: float
    ) -> None:
        """Raises `Refused`. May wait for the store, for a time that counts from `since`."""
        if not self.authorised and not self.policy.allows(self.principal, self.verb):
            raise self._denial()
        if self.problem:
            raise self._invalid(self.problem)
        self._check_resources(values)
        if self.limits is None:
            return
        self._items = self._page_size(self.limits, values)
        if not self.counted:
            self._charge(self.limits, run_id, tenant, since)

    def finalize_quota(
        self, result: object, pause: float | None, refusal: Refused | None
    ) -> Callable[[], object] | None:
        """The call has ended. Returns the work that is left to do in the store, if any."""
        quota, paging = self._quota, self.limits and self.limits.paging
        if quota is None:
            return None
        if refusal and refusal.error == Refusal.LEDGER_UNAVAILABLE:
            quota.cancel()
            return None
        unused = 0
        if self.count_items and paging and paging.items_per_run:
            unused = self._items - self.count_items(result)

        def write() -> None:
            if pause:
                quota.pause(pause)
            if unused:
                quota.refund(unused)

        return (lambda: quota.engine.ledger.quietly(write)) if pause or unused else None

    def _denial(self) -> Refused:
        permitted = self.policy.permitted(self.principal)
        if self.verb in self.policy.retired:
            named = self.policy.retired[self.verb]
            successors = [verb for verb in named if self.policy.allows(self.principal, verb)]
            advice = f"Use {' or '.join(successors)}." if successors else _TELL_THE_USER
            return Refused(
                Refusal.VERB_RETIRED.value,
                f"That tool is retired, and this is permanent. {advice}",
                permitted=successors or permitted,
                next=next(iter(successors), None),
            )
        other = self.policy.instead.get(self.verb)
        step = other if other and self.policy.allows(self.principal, other) else None
        advice = f"Use {step} instead." if step else _TELL_THE_USER
        return Refused(
            Refusal.SCOPE_DENIED.value,
            f"That tool is not available to you, and this is permanent. {advice}",
            permitted=permitted or ([step] if step else []),
            next=step,
        )

    def _check_resources(self, values: Mapping[str, object]) -> None:
        mandate = self.policy.mandate_of(self.principal)
        if mandate is None or self.principal is None:
            return
        for resource in mandate.resources:
            if resource not in self.principal.resources:
                # Without this check, a name that is misspelt in a config would bind nothing.
                raise _misconfigured(f"a principal lacks {resource}, which its mandate binds")
            own, allowed = self.principal.resources[resource], False
            with contained(f"checking who owns a {resource}"):
                allowed = all(owns(own, value) for value in given(resource, values, self.schema))
            if not allowed:
                raise Refused(
                    Refusal.SCOPE_DENIED.value,
                    f"You may act only on your own {resource}, which must be given, and this is "
                    "permanent. Do not try others.",
                    permitted=self.policy.permitted(self.principal),
                )

    def _page_size(self, limits: Limits, values: Mapping[str, object]) -> int:
        if limits.paging is None:
            return 0
        name, most = limits.paging.size_argument, limits.paging.size
        if name not in (self.schema.get("properties") or [name]):
            # A tool may ignore an argument that it lacks, and its pages would have no bound.
            raise _misconfigured(f"{self.verb} has no argument {name}; set paging.size_argument")
        size = values.get(name)
        if type(size) is not int or not 1 <= size <= most:
            raise self._invalid(f"`{name}` must be a whole number from 1 to {most}.")
        return size

    def _charge(self, limits: Limits, run_id: str | None, tenant: str | None, since: float) -> None:
        engine = current_engine()
        quota = Quota(
            engine=engine,
            surface=self.policy.name,
            verb=self.verb,
            limits=limits,
            tenant=tenant,
            principal=self.principal.id if self.principal else None,
            run_id=run_id,
        )
        engine.start()  # The reconciler prunes the counts.
        try:
            quota.charge(self._items, since)
        except StoreError as error:
            engine.ledger.note_failure(error)
            if limits.rates or limits.paging:
                raise refusals.ledger_unavailable(self.verb) from None
        self._quota = quota

    def _invalid(self, problem: str) -> Refused:
        return Refused(
            Refusal.INVALID_ARGUMENTS.value,
            f"{problem} Nothing was done. The same call will always fail; correct it first.",
            permitted=[self.verb],
            next=self.verb,
        )


_TELL_THE_USER = "If no permitted tool will do, tell the user that you cannot do this."


def _misconfigured(cause: str) -> Refused:
    warn(cause)
    message = "This tool is disabled because its configuration is invalid. An operator must fix it."
    return Refused(Refusal.MISCONFIGURED.value, message)
