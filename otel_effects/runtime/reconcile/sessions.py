"""The sessions through which a probe that is another tool makes its calls.

A session acts for one caller. An operation is probed only through a session of its own caller, and
waits while there is none.
"""

import threading
from collections import OrderedDict
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, Protocol

_MAX_CALLERS = 10_000


class Owner(NamedTuple):
    """The caller for whom an operation was dispatched."""

    tenant: str | None
    principal: str | None


class ProbeSession(Protocol):
    def reaches(self, tool: str) -> bool:
        """Whether `call` can reach this tool now. It must not block."""

    def call(self, tool: str, arguments: Mapping[str, Any]) -> object:
        """The tool's result. This runs on a probe's thread, and passes no gate and no guard."""


class ProbeSessions:
    def __init__(self, on_offer: Callable[[Owner], None]) -> None:
        self._on_offer = on_offer
        self._lock = threading.Lock()
        self._offered: OrderedDict[Owner, list[ProbeSession]] = OrderedDict()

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
        return next((s for s in self._offered.get(owner, ()) if s.reaches(tool)), None)
