"""How the `ops` commands name one operation, and how they print it."""

from typing import Annotated

import typer

from otel_effects.cli.output import BadUsage, print_json, print_line, print_table, printable
from otel_effects.core.advice import Assessment, State
from otel_effects.core.explain import next_in_words, reason_in_words, timeline, timestamp
from otel_effects.ledger.serialize import in_detail
from otel_effects.store import combined
from otel_effects.store.base import Store
from otel_effects.store.record import Record

_SHORTEST_PREFIX = 6
IdArgument = Annotated[
    str, typer.Argument(metavar="ID", help="An operation id, or the start of one.")
]


def find_operation(store: Store, typed: str) -> Record:
    with store.read() as transaction:
        for exact, _ in combined.by_ids(transaction, [printable(typed.strip())]).values():
            return exact  # Other languages' ids can have any form.
    prefix = typed.strip().lower()
    if len(prefix) < _SHORTEST_PREFIX or not prefix.isascii():
        raise BadUsage(f"give at least the first {_SHORTEST_PREFIX} characters of the operation id")
    with store.read() as transaction:
        found = combined.starting_with(transaction, prefix, limit=2)
    if not found:
        raise BadUsage(f"no operation's id starts with {prefix}; see `otel-effects ops list`")
    if len(found) > 1:
        raise BadUsage(f"several operations' ids start with {prefix}; give more of it")
    return found[0]


def print_operation(record: Record, assessment: Assessment, *, as_json: bool) -> None:
    subject, entries = record.subject, timeline(assessment.history)
    if as_json:
        print_json({**in_detail(record, assessment), "kept": record.kept})
        return

    print_line(f"{subject.tool} ({subject.tool_class}) {subject.id}", "bold")
    facts = {"service": subject.service, "tenant": record.tenant, "run": subject.run_id}
    shown = [*facts.items(), *record.kept.items()]
    print_line(", ".join(f"{name} {value}" for name, value in shown if value is not None))
    print_line()
    rows = ((timestamp(e.evidence.start), e.title, e.detail) for e in entries)
    print_table(("time", "evidence", "what happened"), rows)
    print_line()
    print_line(
        f"Verdict: {assessment.verdict} ({assessment.reason}). {reason_in_words(assessment)}"
    )
    print_line(f"Next: {assessment.next} ({assessment.state}). {next_in_words(assessment)}")
    if assessment.state is State.WAITING and assessment.changes_at:
        print_line(f"A person is needed if it is still open at {timestamp(assessment.changes_at)}.")
    if assessment.state is State.NEEDS_HUMAN:
        print_line(f"  otel-effects ops resolve {subject.id} applied|not_applied|closed --by NAME")
