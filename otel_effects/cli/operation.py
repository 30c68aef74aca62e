"""How the `ops` commands name one operation, and how they print it."""

import re
import shlex
from typing import Annotated

import typer

from otel_effects.cli.output import BadUsage, print_json, print_line, print_table, storable
from otel_effects.core.advice import Assessment, State
from otel_effects.core.explain import next_in_words, reason_in_words, timeline, timestamp
from otel_effects.ledger.serialize import in_detail
from otel_effects.store import combined
from otel_effects.store.base import Store
from otel_effects.store.record import Record
from otel_effects.store.terms import SHORTEST_PREFIX

_ESCAPE = re.compile(r"\\(?:[nrt]|x[0-9a-f]{2}|u[0-9a-f]{4}|U00(?:0[0-9a-f]|10)[0-9a-f]{4})")
IdArgument = Annotated[
    str, typer.Argument(metavar="ID", help="An operation id, or the start of one.")
]


def find_operation(store: Store, typed: str) -> Record:
    """Other languages' ids can have any form. A line break may be typed as it is printed."""
    prefix = typed.strip()
    unescaped = _ESCAPE.sub(lambda found: found[0].encode().decode("unicode_escape"), prefix)
    forms = list(dict.fromkeys(map(storable, (typed, prefix, unescaped))))
    with store.read() as transaction:
        exact = combined.by_ids(transaction, forms)
        for form in forms:
            if form in exact:
                return exact[form][0]
        found = {
            record.subject.id: record
            for form in forms
            for record in combined.starting_with(transaction, form, limit=2)
        }
    if len(found) == 1:
        return found.popitem()[1]
    if len(prefix) < SHORTEST_PREFIX:
        raise BadUsage(f"give at least the first {SHORTEST_PREFIX} characters of the operation id")
    if found:
        raise BadUsage(f"several operations' ids start with {prefix}; give more of it")
    raise BadUsage(f"no operation's id starts with {prefix}; see `otel-effects ops list`")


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
        named = shlex.quote(subject.id)
        print_line(f"  otel-effects ops resolve {named} applied|not_applied|closed --by NAME")
