"""The sessions through which a probe that is another tool makes its calls.

A session acts for one caller. An operation is probed only through a session of its own caller, and
waits while there is none.

One caller may have several agents or servers, each with an account of its own. So a session that
is *lent* with a tool call speaks for an operation only if it has dispatched or retried it. Whoever
calls `offer` vouches that the session speaks for all of the owner's operations.
"""

import threading
from collections import OrderedDict
from collections.abc import Callable, Collection, Mapping
from typing import Any, NamedTuple, Protocol, TypeVar

_MAX_CALLERS = 10_000
_MAX_LOANS = 10_000
_MAX_LAYERS = 4  # The sessions of one operation: a framework's, an MCP client's, a server's.

_Key = TypeVar("_Key")


class Owner(NamedTuple):
    """The caller for whom an operation was dispatched."""

    tenant: str | None
    principal: str | None


class ProbeSession(Protocol):
    def reaches(self, tool: str) -> bool:
        """Whether `call` can reach this tool now. It must not block."""

    def call(self, tool: str, arguments: Mapping[str, Any]) -> object:
        """The tool's result. This runs on a probe's thread, and passes no gate and no guard."""


class Choice(NamedTuple):
    session: ProbeSession
    is_certain: bool  # False if the session may be that of another server or account.


class _Loan(NamedTuple):
    sessions: tuple[ProbeSession, ...]
    until: float


class ProbeSessions:
    def __init__(self, on_offer: Callable[[Owner], None]) -> None:
        self._on_offer = on_offer
        self._lock = threading.Lock()
        self._offered: OrderedDict[Owner, list[ProbeSession]] = OrderedDict()
        self._lent: OrderedDict[tuple[Owner, str], _Loan] = OrderedDict()  # By probing tool.
        self._bound: OrderedDict[tuple[Owner, str], _Loan] = OrderedDict()  # By operation.

    def offer(self, owner: Owner, session: ProbeSession) -> None:
        """Let the owner's probes use `session`, in preference to those offered before."""
        with self._lock:
            others = [known for known in self._offered.pop(owner, ()) if known is not session]
            self._offered[owner] = [session, *others]
            if len(self._offered) > _MAX_CALLERS:
                self._offered.popitem(last=False)
        self._on_offer(owner)

    def withdraw(self, owner: Owner, session: ProbeSession) -> None:
        with self._lock:
            if others := [known for known in self._offered.get(owner, ()) if known is not session]:
                self._offered[owner] = others
            else:
                self._offered.pop(owner, None)

    def find(self, owner: Owner, tool: str) -> ProbeSession | None:
        """An offered session that reaches the tool."""
        return next((s for s in self._offered.get(owner, ()) if s.reaches(tool)), None)

    def lend(
        self, owner: Owner, session: ProbeSession, tools: Collection[str], until: float
    ) -> None:
        """Let probes try `session` for these tools, in place of the last one that was lent."""
        with self._lock:
            for tool in tools:
                _put(self._lent, (owner, tool), _Loan((session,), until))
        self._on_offer(owner)

    def bind(self, owner: Owner, operation_id: str, session: ProbeSession, until: float) -> None:
        """Note that the operation is this session's."""
        with self._lock:
            _put(self._bound, (owner, operation_id), _Loan((session,), until))

    def bind_inner(self, owner: Owner, operation_id: str, session: ProbeSession) -> None:
        """Note that the operation's call has gone on through this session, of an inner layer."""
        with self._lock:
            if loan := self._bound.get((owner, operation_id)):
                others = [known for known in loan.sessions if known is not session]
                sessions = *others[: _MAX_LAYERS - 1], session
                self._bound[owner, operation_id] = loan._replace(sessions=sessions)

    def unbind(self, owner: Owner, operation_id: str) -> None:
        with self._lock:
            self._bound.pop((owner, operation_id), None)

    def bound(self, owner: Owner, operation_id: str, tool: str) -> ProbeSession | None:
        return _reaching(self._bound.get((owner, operation_id)), tool)

    def choose(self, owner: Owner, operation_id: str, tool: str) -> Choice | None:
        if session := self.bound(owner, operation_id, tool) or self.find(owner, tool):
            return Choice(session, is_certain=True)
        session = _reaching(self._lent.get((owner, tool)), tool)
        return Choice(session, is_certain=False) if session else None

    def expire(self, now: float) -> None:
        """A lent session keeps its caller's context alive, which may be a whole conversation."""
        with self._lock:
            for loans in (self._lent, self._bound):
                for key in [key for key, loan in loans.items() if loan.until <= now]:
                    del loans[key]


def _put(loans: OrderedDict[_Key, _Loan], key: _Key, loan: _Loan) -> None:
    loans[key] = loan
    loans.move_to_end(key)
    if len(loans) > _MAX_LOANS:
        loans.popitem(last=False)


def _reaching(loan: _Loan | None, tool: str) -> ProbeSession | None:
    return next((s for s in loan.sessions if s.reaches(tool)), None) if loan else None
