"""Declared tools, and the registry in which the reconciler finds their probes."""

import inspect
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from typing import Any

from otel_effects.contracts.arguments import Arguments
from otel_effects.contracts.contract import Contract
from otel_effects.contracts.errors import ContractError

# The attribute by which a function declared with `@effect` is known, through other decorators too.
MARK = "__otel_effects_tool__"


@dataclass(slots=True, eq=False, weakref_slot=True)
class Tool:
    contract: Contract
    defaults: Mapping[str, object] = field(default_factory=dict)
    declared: bool = True  # False if the contract is our guess, as from an MCP hint.
    origin: str | None = None  # The function whose name the tool took, unless it was given one.
    receiver: Collection[str] = ()  # A method's `self` or `cls`, which is not hashed.
    function: object = None  # What `@effect` has decorated.
    from_config: bool = False
    from_factory: bool = False  # The program may make more tools of this name as it runs.
    has_namesake: bool = False  # An earlier tool of this name looks for its effects elsewhere.
    gives_coroutines: bool = False  # A sync call of it has been seen to return a coroutine.
    # Async clients belong to one event loop, so an async probe runs where the tool last ran.
    loop: Any = None

    @property
    def strictness(self) -> int:
        """Where several layers see one call, the strictest contract governs it."""
        if not self.declared:
            return 0
        return 1 + (not self.contract.reads) + self.contract.enforced

    @property
    def checks(self) -> list[Callable[..., object]]:
        """What the reconciler may call: the probe, the outcome check and `compensate`."""
        probe, contract = self.contract.probe, self.contract
        checks = probe.fn if probe else None, contract.outcome, contract.compensate
        return [check for check in checks if check]

    @property
    def may_be_per_account(self) -> bool:
        """Whether a factory may have given this tool's probe the client of one account."""
        return self.from_factory and any(map(_holds_state, self.checks))

    def hash_of(self, values: Mapping[str, object], secret: bytes | None) -> str:
        return Arguments(self.contract, {**self.defaults, **values}).request_hash(secret)


_declared: dict[str, Tool] = {}


def register(tool: Tool) -> None:
    """A later tool replaces an earlier one of its name, but a config's never replaces code's."""
    name = tool.contract.name
    other = _declared.get(name)
    if other and not other.from_config:
        if tool.from_config:
            return
        if other.origin and tool.origin and other.origin != tool.origin:
            raise ContractError(
                f"name: {other.origin} is also called {name}, so they would share operations and "
                'probes; give one of them name="..."'
            )
        tool.has_namesake = other.has_namesake or _fingerprint(tool) != _fingerprint(other)
    _declared[name] = tool


def declared_tools() -> Mapping[str, Tool]:
    return _declared.copy()


def _holds_state(check: Callable[..., object]) -> bool:
    if not inspect.isfunction(check):
        return True
    return bool(check.__closure__ or check.__defaults__ or check.__kwdefaults__)


def _fingerprint(tool: Tool) -> list[object]:
    """Equal for two tools whose checks are the same, even if their module was loaded twice."""
    return [check if _holds_state(check) else check.__code__ for check in tool.checks]
