"""A digest stands in for a ref or a key that was scrubbed from a span, so that equal ones match."""

from collections.abc import Mapping

from msgspec.structs import replace

from otel_effects.core.evidence import Attempt, Evidence, ProbeResult
from otel_effects.core.identity import derived_id

_PREFIX = "digest:"


def digest_of(text: str) -> str:
    return _PREFIX + derived_id(text.encode(errors="replace").decode())[:16]


def without_known_digests(evidence: list[Evidence]) -> list[Evidence]:
    """Put back each ref and key that some record has in full.

    One process may scrub its spans while another does not. A ref beside its own digest would pass
    for a second effect.
    """
    texts: list[str] = []
    for record in evidence:
        if isinstance(record, Attempt):
            texts += record.ref or "", record.key or ""
        elif isinstance(record, ProbeResult):
            texts += record.refs
            if record.unfinished:
                texts += [ref for ref, _ in record.unfinished]
            texts += record.unattributed + record.accounted_for
    if _PREFIX not in "".join(texts):
        return evidence
    known = {digest_of(text): text for text in set(texts)}
    return [_with_texts(record, known) for record in evidence]


def _with_texts(record: Evidence, known: Mapping[str, str]) -> Evidence:
    if isinstance(record, Attempt):
        ref, key = record.ref, record.key
        return replace(record, ref=ref and known.get(ref, ref), key=key and known.get(key, key))
    if isinstance(record, ProbeResult):
        return replace(
            record,
            refs=_in_full(record.refs, known),
            unattributed=_in_full(record.unattributed, known),
            accounted_for=_in_full(record.accounted_for, known),
            unfinished=tuple((known.get(ref, ref), status) for ref, status in record.unfinished),
        )
    return record


def _in_full(refs: tuple[str, ...], known: Mapping[str, str]) -> tuple[str, ...]:
    return tuple(known.get(ref, ref) for ref in refs)
