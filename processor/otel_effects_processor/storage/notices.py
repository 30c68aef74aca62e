"""Operations that need a person who has not been told yet, and when each route may send.

An operation has at most one notice, which is deleted when it leaves the queue. So the backlog of
a dead address is never longer than the queue itself.
"""

import secrets
from collections.abc import Callable, Collection
from typing import NamedTuple

from otel_effects.core.advice import State
from otel_effects.core.aggregate import Status
from otel_effects.core.evidence import WRITES, Subject
from otel_effects.store.base import Store
from otel_effects.store.sql import PAGE, Session, marks
from otel_effects.telemetry.diagnostics import warn
from otel_effects_processor.storage import batching

MAX_AGE = 7 * 86400.0
MAX_PER_MESSAGE = 10_000

Router = Callable[[str, str], str | None]  # From a service and a tool to the name of a route.

_COLUMNS = "id", "route", "service", "tool", "verdict", "due_at", "message"
# A person's act reaches the processor's row at the next sweep. Until then it shows as a row that
# is due, or as a ledger's row that has changed to another state, and the notice is held back.
_STILL_NEEDED = f"""
    EXISTS (SELECT 1 FROM effect_observations o WHERE o.id = n.id
        AND o.state = '{State.NEEDS_HUMAN}' AND (o.due_at IS NULL OR o.due_at > ?))
    AND NOT EXISTS (SELECT 1 FROM effect_operations l WHERE l.id = n.id
        AND l.unnoticed = 1 AND l.state <> '{State.NEEDS_HUMAN}')"""


class Notice(NamedTuple):
    operation_id: str
    service: str
    tool: str
    verdict: str


class Message(NamedTuple):
    id: str  # The same for each attempt to deliver it.
    notices: list[Notice]  # The oldest first.
    failures: int  # The route's failed attempts in a row, before this one.


class Notices:
    """One transaction's changes to the notices. `router` is None if there are no routes."""

    def __init__(self, session: Session, router: Router | None) -> None:
        self._session, self._router = session, router
        self._rows: dict[str, tuple[object, ...] | None] = {}

    def note(self, subject: Subject, before: Status | None, now: Status, due_at: float) -> None:
        """Call this when an operation's status changes. A new verdict is news; a reason is not."""
        if self._router is None:
            return
        known_as = before.verdict if before and before.state is State.NEEDS_HUMAN else None
        if now.state is not State.NEEDS_HUMAN or subject.tool_class not in WRITES:
            if known_as:
                self._rows[subject.id] = None
        elif now.verdict is not known_as:
            names = subject.service, subject.tool
            if route := self._router(*names):
                self._rows[subject.id] = subject.id, route, *names, str(now.verdict), due_at, None
            else:
                warn(f"notify: no route matches {names[1]!r} in {names[0]!r}, so nobody is told")

    def write(self) -> None:
        """Call this after every other lock has been taken."""
        if self._rows:
            self._session.lock("notices")
            gone = [operation_id for operation_id, row in self._rows.items() if row is None]
            batching.for_each(self._session, "DELETE FROM effect_notices WHERE id IN ({})", gone)
            rows = [row for row in self._rows.values() if row]
            batching.upsert(self._session, "effect_notices", _COLUMNS, rows)


def claim(store: Store, route: str, now: float, lease: float) -> Message | None:
    """The route's next message, if one is due. Other replicas leave the route alone for `lease`."""
    with store.read() as session:
        if _next_message(session, route, now, limit=1) is None:
            return None
    with store.write(durable=True) as session:
        session.lock("notices")
        if message := _next_message(session, route, now, MAX_PER_MESSAGE):
            ids = [notice.operation_id for notice in message.notices]
            sql = "UPDATE effect_notices SET message = ? WHERE id IN ({})"
            batching.for_each(session, sql, ids, message.id)
            row = route, message.id, message.failures, now + lease
            batching.upsert(
                session, "effect_routes", ("id", "message", "failures", "send_at"), [row]
            )
        return message


def _next_message(session: Session, route: str, now: float, limit: int) -> Message | None:
    """A message that may have arrived keeps its id, and gains no operation that it did not have."""
    rows = session.rows("SELECT message, failures, send_at FROM effect_routes WHERE id = ?", route)
    unconfirmed, failures, send_at = rows[0] if rows else (None, 0, now)
    if send_at > now:
        return None

    def notices(condition: str, value: object) -> list[Notice]:
        sql = (
            f"SELECT id, service, tool, verdict FROM effect_notices n WHERE route = ? "
            f"AND {condition} AND {_STILL_NEEDED} ORDER BY due_at, id LIMIT ?"
        )
        return [Notice(*row) for row in session.rows(sql, route, value, now, limit)]

    if unconfirmed and (repeated := notices("message = ?", unconfirmed)):
        return Message(unconfirmed, repeated, failures)
    fresh = notices("due_at <= ?", now)
    return Message(secrets.token_hex(16), fresh, failures) if fresh else None


def release(store: Store, route: str, message: Message, *, delivered: bool, next_at: float) -> None:
    with store.write(durable=True) as session:
        session.lock("notices")
        if delivered:
            ids = [notice.operation_id for notice in message.notices]
            sql = "DELETE FROM effect_notices WHERE message = ? AND id IN ({})"
            batching.for_each(session, sql, ids, message.id)
        unconfirmed, failures = (None, 0) if delivered else (message.id, message.failures + 1)
        session.execute(
            "UPDATE effect_routes SET message = ?, failures = ?, send_at = ? "
            "WHERE id = ? AND message = ?",
            (unconfirmed, failures, next_at, route, message.id),
        )


def reroute(store: Store, routes: Collection[str], router: Router) -> bool:
    """Move one page of the notices whose route has left the config. Returns whether it was full."""
    sql = f"SELECT id, service, tool FROM effect_notices WHERE route NOT IN ({marks(routes)})"
    with store.write() as session:
        session.lock("notices")
        orphans = session.rows(f"{sql} LIMIT {PAGE}", *routes)
        for operation_id, service, tool in orphans:
            if route := router(service, tool):
                move = "UPDATE effect_notices SET route = ?, message = NULL WHERE id = ?"
                session.execute(move, (route, operation_id))
            else:
                warn("notify: notices of a removed route match no other, so nobody is told")
                session.execute("DELETE FROM effect_notices WHERE id = ?", [operation_id])
    return len(orphans) == PAGE


def undelivered(session: Session) -> list[tuple[str, int]]:
    """For each route whose last attempt failed, how many operations wait for it."""
    return session.rows(
        "SELECT route, COUNT(*) FROM effect_notices "
        "WHERE route IN (SELECT id FROM effect_routes WHERE failures > 0) GROUP BY route"
    )


def expire(session: Session, now: float, limit: int) -> int:
    session.lock("notices")
    if dropped := session.expire("effect_notices", "due_at", now - MAX_AGE, limit):
        warn("notify: notices that could not be delivered for 7 days were dropped")
    return dropped
