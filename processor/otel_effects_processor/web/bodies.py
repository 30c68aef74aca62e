"""The bodies of the API's requests for acts."""

from typing import Annotated

from pydantic import BaseModel, ConfigDict, PlainValidator

from otel_effects.core.decisions import Choice
from otel_effects.core.evidence import ActKind, ResolutionKind
from otel_effects_processor.web.acts import KINDS


def _kind_named(name: object) -> ResolutionKind | ActKind:
    """A plain union would name only the rulings in its error."""
    for kind in KINDS:
        if kind == name:
            return kind
    raise ValueError(f"must be one of {', '.join(KINDS)}")


_Kind = Annotated[ResolutionKind | ActKind, PlainValidator(_kind_named)]


class Signed(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    by: str | None = None  # Required, unless a sign-in proxy gives the name.
    note: str | None = None
    idempotency_key: str | None = None


class ResolutionRequest(Signed):
    resolution: ResolutionKind
    version: str | None = None


class ActRequest(Signed):
    act: _Kind
    version: str | None = None
    confirmed: bool = False
    request: str | None = None
    refs: tuple[str, ...] = ()

    @property
    def choice(self) -> Choice:
        return Choice(self.act, self.request, self.refs)


class ManyRequest(Signed):
    act: _Kind
    operations: dict[str, str | None]  # The version that the caller saw of each.
    confirmed: bool = False
