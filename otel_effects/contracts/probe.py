"""How a tool's author says where to look for an effect."""

from collections.abc import Awaitable, Callable, Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal
from uuid import UUID

from otel_effects.contracts.durations import Duration, seconds
from otel_effects.contracts.errors import ContractError
from otel_effects.core.evidence import MAX_TEXT, Authority, RefStatus

if TYPE_CHECKING:
    from otel_effects.runtime.operation import Operation

Ref = str | int | UUID
Status = Literal["done", "pending", "partial", "failed"]


@dataclass(frozen=True, slots=True)
class Match:
    """An effect that a probe found.

    Attributes:
        ref: The provider's id of the effect.
        request_hash: The hash of the request that the effect answers to.
        status: `pending` if the provider holds the request and is not done; `partial` if it did
            some of it and will do no more; `failed` if it ended it with no effect, for good.
    """

    ref: Ref
    request_hash: str | None = None
    status: Status = "done"

    def __post_init__(self) -> None:
        status_of(self.status)


def has_failed(match: Match) -> bool:
    return status_of(match.status) is RefStatus.FAILED


Found = Iterable[Ref | Match] | None
Lookup = Callable[["Operation"], Found | Awaitable[Found]]


class Probe:
    """A read of the provider that lists the effects of an operation, one entry for each.

    Args:
        fn: Sync or async. It must raise or return None when it could not see everything, as at
            a page limit: an empty list says that there is no effect.
        authority: `authoritative` if absence counts as well as presence, `partial` if only
            presence does, `heuristic` if a match may belong to another operation.
        lag: How stale the read may be.
        timeout: After this long the probe counts as failed.
    """

    __slots__ = ("_doubts_rejections", "_tool", "authority", "fn", "lag", "timeout")

    def __init__(
        self,
        fn: Lookup,
        *,
        authority: Literal["authoritative", "partial", "heuristic"],
        lag: Duration = 0,
        timeout: Duration = 30,
    ) -> None:
        if not callable(fn):
            raise ContractError("Probe needs a function that takes the operation: Probe(find, ...)")
        if str(authority).lower() not in list(Authority):
            raise ContractError(f"Probe authority must be one of {', '.join(Authority)}")
        self.fn = fn
        # Set by a ready contract whose provider can still complete a request that it turned down.
        # The guard then probes before it lets a retry follow a rejection.
        self._doubts_rejections = False
        # Set if the probe is another tool, which it calls in a session of the operation's caller.
        self._tool: str | None = None
        self.authority = Authority(authority.lower())
        try:
            self.lag, self.timeout = seconds(lag), seconds(timeout)
        except ValueError as error:
            raise ContractError(f"Probe lag or timeout: {error}") from None
        if not self.timeout:
            raise ContractError("Probe timeout must be more than 0")


def status_of(word: object) -> RefStatus:
    try:
        return RefStatus("done" if word is None else str(word).lower())
    except ValueError:
        raise ValueError(f"the status of an effect is one of {', '.join(RefStatus)}") from None


def ref_text(ref: object) -> str:
    """A provider's id as text. Anything else is refused: its `str()` may hold a whole result."""
    if isinstance(ref, bool) or not isinstance(ref, Ref):
        raise TypeError(f"a ref is text, an integer or a UUID, not {type(ref).__name__}")
    text = str(ref)
    if not 0 < len(text.encode()) <= MAX_TEXT:
        raise ValueError(f"a ref is 1 to {MAX_TEXT} bytes long")
    return text
