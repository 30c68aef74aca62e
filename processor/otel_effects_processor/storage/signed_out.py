"""The page's sessions that have ended early. A row is kept until its cookie has expired."""

from otel_effects.store.sql import Session


def add(session: Session, session_id: str, expires_at: float) -> None:
    sql = "INSERT INTO effect_signed_out VALUES (?, ?) ON CONFLICT DO NOTHING"
    session.execute(sql, (session_id, expires_at))


def holds(session: Session, session_id: str) -> bool:
    return bool(session.rows("SELECT 1 FROM effect_signed_out WHERE id = ?", session_id))


def expire(session: Session, now: float, limit: int) -> int:
    # The hour allows for a replica whose clock is behind, and which still accepts the cookie.
    return session.expire("effect_signed_out", "expires_at", now - 3600, limit)
