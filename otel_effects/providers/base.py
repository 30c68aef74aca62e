"""The base class of the ready contracts, and the helpers that their constructors share."""

from collections.abc import Callable, Iterable, Mapping
from types import MappingProxyType
from typing import Any, Literal, TypeVar

from otel_effects.contracts.contract import OPTIONS
from otel_effects.contracts.durations import Duration
from otel_effects.contracts.errors import ContractError, Inconclusive
from otel_effects.contracts.probe import Found, Match, Probe, Ref
from otel_effects.contracts.result_options import checked_reader
from otel_effects.contracts.validation import check_keys
from otel_effects.runtime.decorator import effect
from otel_effects.runtime.operation import Operation
from otel_effects.telemetry.diagnostics import warn

Authority = Literal["authoritative", "partial", "heuristic"]
_Function = TypeVar("_Function", bound=Callable[..., Any])
_OPTIONS = [option for option in OPTIONS if option != "class"]


class ReadyContract:
    """A decorator that is the same as `effect(self.tool_class, **self.options)`.

    The contract never makes or wraps the provider's call, so it works wherever `effect` does.

    Attributes:
        tool_class: The class of the tool.
        options: The provider's options for `effect`, overridden by the user's.
    """

    def __init__(
        self,
        tool_class: Literal["keyed", "one_shot"],
        defaults: Mapping[str, Any],
        given: Mapping[str, Any],
        recover: Callable[[Operation, str], object] | None = None,
    ) -> None:
        if recover and str(given.get("on_repeat")).strip().lower() == "return":
            defaults = {**defaults, "recover": _picking(recover, given.get("result"))}
        if "compensate" in given:  # The contract's probe could not find what the user's undo does.
            defaults = {**defaults, "compensation_probe": None}
        options = {**defaults, **check_keys(given, _OPTIONS, "option")}
        # The user adds to these two, because the probe needs its kept arguments in any case.
        for option in ("keep", "rejects"):
            both = [*_listed(defaults.get(option)), *_listed(given.get(option))]
            options[option] = tuple(item for at, item in enumerate(both) if item not in both[:at])
        self.tool_class = tool_class
        self.options: Mapping[str, Any] = MappingProxyType(options)

    def __call__(self, function: _Function, /) -> _Function:
        return effect(self.tool_class, **self.options)(function)


def probe_of(
    find: Callable[[Operation], Iterable[Ref | Match]], authority: Authority, lag: Duration
) -> Probe:
    def look(operation: Operation) -> Found:
        try:
            return list(find(operation))
        except Inconclusive as reason:
            if hasattr(reason, "headers"):
                raise  # The reconciler reads from them how long the provider wants us to wait.
            warn(f"the probe of {operation.tool} failed: {reason}")
            return None

    return Probe(look, authority=authority, lag=lag)


def per_operation(
    source: Any, attribute: str, expected: str, what: str = "the first argument"
) -> Callable[[Operation], Any]:
    """`source` is a client, which has `attribute`, or a function from an operation to a client."""
    if isinstance(source, type) or not (hasattr(source, attribute) or callable(source)):
        raise ContractError(
            f"{what} must be {expected}, or a function of the operation that returns it"
        )
    return (lambda _: source) if hasattr(source, attribute) else source


def _picking(
    recover: Callable[[Operation, str], object], result: object
) -> Callable[[Operation, str], object]:
    """A repeat gets what `result` picks, whether that was stored or has to be recovered."""
    if result is None:
        return recover
    return lambda operation, ref: checked_reader(result)(recover(operation, ref))


def _listed(value: object) -> Iterable[object]:
    if value is None:
        return ()
    return value if isinstance(value, Iterable) and not isinstance(value, str) else (value,)
