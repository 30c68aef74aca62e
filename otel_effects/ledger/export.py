"""An operation with all its evidence and every act, for an audit: as JSON, or as rows of CSV."""

import json
import re
from collections.abc import Iterator
from typing import Any

from otel_effects.core.evidence import Act, Decision, Evidence, Resolution, is_reported, merge
from otel_effects.core.explain import timeline, timestamp
from otel_effects.core.history import History
from otel_effects.ledger.serialize import in_listing
from otel_effects.store.selection import Selected
from otel_effects.telemetry.encode import evidence_attributes

_OF_OPERATION = (
    "operation_id", "service", "tool", "class", "tenant", "run_id", "started", "verdict", "reason",
    "state", "kept",
)  # fmt: skip
_OF_EVIDENCE = (
    "evidence_id", "kind", "start", "end", "description", "trace_id", "counts", "act", "by", "note",
    "withdrawn", "reported_in_span", "attributes",
)  # fmt: skip
COLUMNS = *_OF_OPERATION, *_OF_EVIDENCE

# What a spreadsheet would run as a formula, or turn into a number, a date or a truth value.
_NOT_READ_AS_TEXT = re.compile(r"[\s\ufeff]*[-+=@'\uff1d\uff0b\uff0d\uff20]|[\t\r\n]")
_READ_AS_VALUE = re.compile(r"(?i)\s*(true|false|[(.$]?\d[\d\s.,:/%)-]*(e[+-]?\d+)?)\s*")
# Where the list separator is `;` or a tab, a spreadsheet may begin a new cell inside ours.
_FORMULA_INSIDE = re.compile(r"""(?<=[;\t\r\n])(?=[ "]*[-+=@\uff1d\uff0b\uff0d\uff20])""")


def as_json(selected: Selected) -> dict[str, Any]:
    record, assessment, overruled = selected
    history = assessment.history
    words = (
        {entry.evidence.id: entry for entry in timeline(History(overruled))} if overruled else {}
    )
    uncounted = set(words)
    words |= {entry.evidence.id: entry for entry in timeline(history)}
    withdrawn = history.withdrawn | {
        v for e in overruled if isinstance(e, Decision) for v in e.voids if v in uncounted
    }
    evidence = [
        {
            "evidence_id": one.id,
            "kind": one.kind,
            "start": timestamp(one.start),
            "end": timestamp(one.end),
            "description": f"{words[one.id].title}: {words[one.id].detail}",
            "trace_id": one.span and one.span.trace,
            "counts": one.id not in uncounted,
            **_decision(one, withdrawn=one.id in withdrawn),
            "attributes": evidence_attributes(record.subject, one),
        }
        for one in merge([*history.evidence, *overruled])
    ]
    return in_listing(record, assessment) | {"kept": record.kept, "evidence": evidence}


def _decision(evidence: Evidence, *, withdrawn: bool) -> dict[str, object]:
    if not isinstance(evidence, Resolution | Act):
        return {}
    return {
        "act": (evidence.act if isinstance(evidence, Act) else evidence.ruling).value,
        "by": evidence.by,
        "note": evidence.note,
        "withdrawn": withdrawn,
        "reported_in_span": is_reported(evidence),
    }


def as_rows(selected: Selected) -> Iterator[list[str]]:
    """One row of `COLUMNS` for each record of evidence."""
    operation = as_json(selected)
    own = [_cell(operation[column]) for column in _OF_OPERATION]
    for evidence in operation["evidence"]:
        yield own + [_cell(evidence.get(column)) for column in _OF_EVIDENCE]


def _cell(value: object) -> str:
    """A leading `'` makes a spreadsheet take the cell as text."""
    if value is None:
        return ""
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    text = "".join(c if c >= " " or c in "\t\r\n" else ascii(c)[1:-1] for c in text)
    if not isinstance(value, str):  # JSON's own escape keeps the value as it is.
        return text.replace(";", "\\u003b")
    is_at_risk = _NOT_READ_AS_TEXT.match(text) or _READ_AS_VALUE.fullmatch(text)
    return "'" * bool(is_at_risk) + _FORMULA_INSIDE.sub("'", text)
