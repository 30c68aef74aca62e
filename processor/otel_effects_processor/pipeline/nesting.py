"""Finds the layers of each call among the stored tool spans, without reading a whole trace."""

from collections.abc import Mapping

from otel_effects.store.sql import Session
from otel_effects.telemetry.third_party.grouping import is_same_call
from otel_effects_processor.storage import traces
from otel_effects_processor.storage.traces import StoredSpan


def related_spans(
    session: Session, seeds: Mapping[str, StoredSpan], *, are_new: bool
) -> tuple[dict[str, StoredSpan], set[str]]:
    """The seeds, and the stored spans whose layers may depend on them, directly or in turn.

    Also returns the ids of those spans' parents that are stored, and are other calls.
    """
    related, other_parents = dict(seeds), set[str]()
    frontier = dict(seeds)
    while frontier:
        found = traces.nested_in_time(session, frontier)
        parent_ids = {span.parent_id for span in frontier.values() if span.parent_id}
        parents = {p.id: p for p in traces.by_ids(session, parent_ids - related.keys())}
        other_parents.update(parents)
        for span in frontier.values():
            parent = parents.get(span.parent_id or "")
            if parent and is_same_call(span.call, parent.call):
                found.append(parent)
        for child in traces.children(session, frontier):
            parent = frontier[child.parent_id or ""]
            # A span that was joined by time for want of its parent is regrouped when that arrives.
            if (are_new and parent.id in seeds) or is_same_call(child.call, parent.call):
                found.append(child)
        frontier = {span.id: span for span in found if span.id not in related}
        related |= frontier
    return related, other_parents
