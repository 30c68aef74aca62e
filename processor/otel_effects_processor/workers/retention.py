"""Deletes rows that have expired. Operations are deleted when they are judged, in `verdicts`."""

from otel_effects_processor.dependencies import Dependencies
from otel_effects_processor.storage import calls, findings, notices, outbox, signed_out, traces

_PAGE = 2000


def prune(deps: Dependencies) -> bool:
    """Delete one page from each table. Returns whether more may be waiting."""
    now, more = deps.clock(), False
    for expire in (
        calls.expire,
        findings.expire,
        traces.expire,
        outbox.expire,
        notices.expire,
        signed_out.expire,
    ):
        with deps.store.write() as session:
            more |= expire(session, now, _PAGE) >= _PAGE
    return more
