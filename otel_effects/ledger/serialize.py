"""A stored operation as JSON, the same from the commands and from the processor's API."""

from otel_effects.core.advice import Assessment
from otel_effects.core.decisions import evidence_version
from otel_effects.core.explain import describe, timeline, timestamp
from otel_effects.core.probe_record import ProbeRecord
from otel_effects.store.record import Record
from otel_effects.telemetry.encode import evidence_attributes


def in_brief(record: Record, assessment: Assessment) -> dict[str, object]:
    own = {"tenant": record.tenant, "refusals": record.refusals}
    return {**describe(record.subject, assessment), **own}


def in_listing(record: Record, assessment: Assessment) -> dict[str, object]:
    """With the version by which an act on many operations knows what the person saw."""
    return in_brief(record, assessment) | {"version": evidence_version(assessment.history)}


def in_detail(record: Record, assessment: Assessment) -> dict[str, object]:
    evidence = [
        {
            "start": timestamp(entry.evidence.start),
            "end": timestamp(entry.evidence.end),
            "description": f"{entry.title}: {entry.detail}",
            "attributes": evidence_attributes(record.subject, entry.evidence),
        }
        for entry in timeline(assessment.history)
    ]
    return {**in_brief(record, assessment), "evidence": evidence}


def describe_probe(probe: ProbeRecord) -> dict[str, object]:
    return {
        "service": probe.service,
        "tool": probe.tool,
        "tenant": probe.tenant,
        "found": probe.found,
        "missed": probe.missed,
        "suspect": probe.suspicion is not None,
        "suspect_for": probe.suspicion and probe.suspicion.value,
        "delays": [{"at_least": least, "at_most": most} for least, most in probe.delays],
        "contradictions": [
            {"kind": c.kind.value, "operation_id": c.operation_id, "at": timestamp(c.at)}
            for c in probe.contradictions
        ],
        "trusted_by": probe.trusted_by,
    }
