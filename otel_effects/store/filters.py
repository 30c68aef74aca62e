"""Which operations a person asks for, on the page, in the API or on the command line."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import NamedTuple

from otel_effects.core.advice import Assessment, State
from otel_effects.core.evidence import Subject
from otel_effects.core.history import History
from otel_effects.store.terms import digest


class Kind(NamedTuple):
    """What operations have in common if no filter but a search or a run tells them apart.

    Of those that need a person, one kind is one cause.
    """

    service: str
    tool: str
    tool_class: str
    verdict: str
    reason: str
    state: str
    error: str  # The last dispatch's. It is empty unless the operation needs a person.

    @property
    def key(self) -> int:
        return digest("\0".join(self))


def kind_of(subject: Subject, assessment: Assessment) -> Kind:
    error = last_error(assessment.history) if assessment.state is State.NEEDS_HUMAN else ""
    status = str(assessment.verdict), str(assessment.reason), str(assessment.state)
    return Kind(subject.service, subject.tool, str(subject.tool_class), *status, error)


def last_error(history: History) -> str:
    return next((a.error_type for a in reversed(history.dispatched) if a.error_type), "")


@dataclass(frozen=True, slots=True, kw_only=True)
class Filter:
    """None matches any. Names match whatever their letter case and the spaces around them."""

    search: str | None = None
    run_id: str | None = None
    service: str | None = None
    tool: str | None = None
    tool_class: str | None = None
    verdict: str | None = None
    reason: str | None = None
    state: str | None = None
    error: str | None = None

    @property
    def names(self) -> dict[str, str]:
        """The fields of a `Kind` that are asked for."""
        return {name: value for name in Kind._fields if (value := getattr(self, name)) is not None}


def is_like(typed: str, name: str) -> bool:
    return typed == name or typed.strip().casefold() == name.strip().casefold()


def spellings(typed: str, known: Collection[str]) -> list[str]:
    """The known names that `typed` stands for. One that is spelled exactly so is the only one."""
    for exact in (typed, typed.strip()):
        if exact in known:
            return [exact]
    return sorted(name for name in known if is_like(typed, name))
