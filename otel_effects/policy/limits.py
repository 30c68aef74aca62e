"""Rate and paging limits, and the sentences that state them to the model."""

from dataclasses import dataclass
from typing import Literal

from otel_effects.contracts.durations import Duration, positive_seconds
from otel_effects.contracts.errors import ContractError

_MAX_COUNT = 10**9
_UNITS = ((86400, "day"), (3600, "hour"), (60, "minute"), (1, "second"))


def _check_count(name: str, value: object) -> None:
    if type(value) is not int or not 1 <= value <= _MAX_COUNT:
        raise ContractError(f"{name}: must be a whole number from 1 to {_MAX_COUNT}")


@dataclass(frozen=True, slots=True, init=False)
class Rate:
    """At most `calls` in any stretch of time of length `per`, for each principal or each run."""

    calls: int
    per: float
    by: Literal["principal", "run"]

    def __init__(
        self, calls: int, per: Duration, by: Literal["principal", "run"] = "principal"
    ) -> None:
        _check_count("calls", calls)
        try:
            window = positive_seconds(per)
        except ValueError as error:
            raise ContractError(f"per: {error}") from None
        if (scope := str(by).lower()) not in ("principal", "run"):
            raise ContractError("by: must be principal or run")
        for name, value in (("calls", calls), ("per", window), ("by", scope)):
            object.__setattr__(self, name, value)

    def __str__(self) -> str:
        size, unit = next((u for u in _UNITS if self.per % u[0] == 0), _UNITS[-1])
        window = unit if self.per == size else f"{self.per / size:g} {unit}s"
        within = " in one conversation" if self.by == "run" else ""
        return f"{_count(self.calls, 'call')} per {window}{within}"


@dataclass(frozen=True, slots=True, kw_only=True)
class Paging:
    """Pages of at most `size` items, and a budget of pages, of items, or of both, for each run."""

    size: int
    pages_per_run: int | None = None
    items_per_run: int | None = None
    size_argument: str = "limit"
    cursor_argument: str = "cursor"

    def __post_init__(self) -> None:
        _check_count("size", self.size)
        if self.pages_per_run is None and self.items_per_run is None:
            raise ContractError("pages_per_run: required unless items_per_run is set")
        for name in ("pages_per_run", "items_per_run"):
            if getattr(self, name) is not None:
                _check_count(name, getattr(self, name))
        if self.items_per_run is not None and self.items_per_run < self.size:
            raise ContractError("items_per_run: must be at least size")
        for name in ("size_argument", "cursor_argument"):
            if not isinstance(getattr(self, name), str):
                raise ContractError(f"{name}: must be the name of an argument")


def budget_in_words(paging: Paging) -> str:
    limits = (paging.pages_per_run, "page"), (paging.items_per_run, "item")
    return " and ".join(_count(limit, noun) for limit, noun in limits if limit)


@dataclass(frozen=True, slots=True)
class Limits:
    rates: tuple[Rate, ...] = ()
    paging: Paging | None = None

    def __str__(self) -> str:
        return " ".join(self.sentences())

    def sentences(self) -> list[str]:
        sentences = [f"At most {rate}." for rate in self.rates]
        if self.paging:
            sentences.append(
                f"At most {_count(self.paging.size, 'item')} a page, and "
                f"{budget_in_words(self.paging)} in one conversation: "
                "do not try to list everything."
            )
        return sentences


def _count(number: int, noun: str) -> str:
    return f"{number} {noun}{'s' * (number != 1)}"
