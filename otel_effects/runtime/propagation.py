"""What an MCP client tells the server about a call, so that both record one attempt."""

from collections.abc import Iterable
from enum import Enum, auto
from typing import Annotated, Literal, cast

from pydantic import BaseModel, ConfigDict, Field

from otel_effects.runtime.turns import MAX_TOLD, Turn, Unfinished, unfinished_blocks
from otel_effects.store.transaction import RunKey

MAX_HOPS = 100
_Prefix = Annotated[str, Field(max_length=512)]
_Text = Annotated[str, Field(min_length=1, max_length=512)]


class RunOrigin(Enum):
    """Where a call's run id comes from, which decides whether other runs' operations block it."""

    NAMED = auto()  # `run()`, a framework's conversation, or an MCP host's `_meta`.
    HOST = auto()  # A task or a workflow, by `host_runs`.
    # A connection or a trace of the proxy's host, if any. A retry may well arrive in another.
    IMPLICIT = auto()


class RemoteTurn(BaseModel):
    """The client's turn. `prefixes` and `finished` are those of `Unfinished`."""

    model_config = ConfigDict(frozen=True)

    id: _Text
    prefixes: Annotated[tuple[_Prefix, ...], Field(max_length=MAX_TOLD)]
    finished: Annotated[tuple[_Text, ...], Field(max_length=MAX_TOLD)]

    @classmethod
    def of(cls, turn: Turn, runs: Iterable[RunKey]) -> "RemoteTurn":
        unfinished = turn.unfinished if turn.operations is None else unfinished_blocks(*runs)
        if not isinstance(unfinished, Unfinished):  # An adapter has listed them, each in full.
            unfinished = Unfinished(tuple(cast(Iterable[str], unfinished)), ())
        prefixes, finished = unfinished.prefixes[-MAX_TOLD:], unfinished.finished[-MAX_TOLD:]
        return cls(id=turn.id, prefixes=prefixes, finished=finished)


class RemoteCall(BaseModel):
    """The payload is untrusted: it names an attempt, and the server still decides for itself."""

    model_config = ConfigDict(frozen=True)

    version: Literal[1] = 1  # A server ignores a payload of a later version.
    tool: _Text
    operation_id: Annotated[str, Field(pattern="^[0-9a-f]{32}$")]
    evidence_id: Annotated[str, Field(pattern="^[0-9a-f]{16}$")]
    request_hash: Annotated[str, Field(pattern="^[0-9a-f]{64}$")]
    key: _Text
    declared: bool = False
    attempt: Annotated[int, Field(ge=1, le=10**6)] | None = None
    run_id: _Text | None = None
    run_is_hosts: bool | None = None
    # An implicit run is not put in `run_id`, where an older server would take it for a named one.
    implicit_run: _Text | None = None
    call_id: _Text | None = None
    turn: RemoteTurn | None = None
    hops: Annotated[int, Field(ge=1, le=MAX_HOPS)] | None = None  # How many proxies it has passed.

    @property
    def delivery(self) -> str:
        """Names the arrival of this attempt at one server or proxy, for `Record.served`."""
        return f"{self.evidence_id}/{self.hops}" if self.hops else self.evidence_id

    def is_delivered_again(self, last_delivery: str | None) -> bool:
        """False if the attempt has so far reached only the proxies in front of this server."""
        evidence_id, _, hops = (last_delivery or "").partition("/")
        return evidence_id == self.evidence_id and int(hops or 0) >= (self.hops or 0)

    @property
    def run(self) -> tuple[str | None, RunOrigin]:
        if self.implicit_run and not self.run_id:
            return self.implicit_run, RunOrigin.IMPLICIT
        return self.run_id, RunOrigin.HOST if self.run_is_hosts else RunOrigin.NAMED

    def read_turn(self) -> Turn | None:
        if self.turn is None:
            return None
        return Turn(self.turn.id, unfinished=Unfinished(self.turn.prefixes, self.turn.finished))
