"""Who is calling, and what they may call."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

from otel_effects.policy.limits import Limits
from otel_effects.runtime.names import name_text


@dataclass(frozen=True, slots=True)
class Principal:
    """On whose behalf an agent acts. The host supplies the principal, never the model.

    Attributes:
        id: Rate limits are counted for each id. The id is also put on spans.
        role: The name of the principal's mandate.
        resources: The allowed values of each argument that the mandate binds: one value, a
            collection, or a function that is given a value and returns True or False.
        tenant: Keeps the principal's operations apart from other tenants', as `run(tenant=)` does.
    """

    id: str
    role: str | None = field(default=None, kw_only=True)
    resources: Mapping[str, object] = field(default_factory=dict, kw_only=True, hash=False)
    tenant: str | None = field(default=None, kw_only=True)

    def __post_init__(self) -> None:
        object.__setattr__(self, "id", name_text("principal's id", self.id))
        try:
            object.__setattr__(self, "resources", dict(self.resources))
        except (TypeError, ValueError):
            raise TypeError("resources must map each argument's name to its values") from None
        if self.tenant is not None:
            object.__setattr__(self, "tenant", name_text("tenant", self.tenant))


@dataclass(frozen=True, slots=True)
class Mandate:
    verbs: tuple[str, ...]
    resources: tuple[str, ...] = ()


@dataclass(slots=True, kw_only=True)
class Policy:
    """What a `Surface` or a config allows. With no mandates, anyone may call any verb."""

    name: str = ""  # Keeps this policy's quota counts apart from other surfaces'.
    limits: dict[str, Limits] = field(default_factory=dict)
    mandates: dict[str, Mandate] = field(default_factory=dict)
    retired: dict[str, tuple[str, ...]] = field(default_factory=dict)
    instead: dict[str, str] = field(default_factory=dict)
    verbs: Collection[str] | None = None  # None if only the framework knows the tools.
    hidden: Collection[str] = ()  # Tools that nobody may call.

    @property
    def is_empty(self) -> bool:
        return not (self.mandates or self.limits or self.retired or self.hidden)

    def applies_to(self, verb: str) -> bool:
        """Whether a call of this verb must pass the gate."""
        return bool(self.mandates) or verb in self.limits or not self.allows(None, verb)

    def mandate_of(self, principal: Principal | None) -> Mandate | None:
        """None if the policy has no mandates. An unknown role gets an empty mandate."""
        if not self.mandates:
            return None
        return self.mandates.get((principal and principal.role) or "", Mandate(()))

    def allows(self, principal: Principal | None, verb: str) -> bool:
        mandate = self.mandate_of(principal)
        if verb in self.retired or verb in self.hidden:
            return False
        exists = self.verbs is None or verb in self.verbs
        return exists and (mandate is None or verb in mandate.verbs)

    def shows(self, principal: Principal | None, verb: str) -> bool:
        """Whether to offer the verb to a model. None is a principal that is not known yet."""
        if principal is None:
            return verb not in self.retired and verb not in self.hidden
        return self.allows(principal, verb)

    def permitted(self, principal: Principal | None) -> list[str]:
        mandate = self.mandate_of(principal)
        candidates = mandate.verbs if mandate else self.verbs or ()
        return [verb for verb in candidates if self.allows(principal, verb)]
