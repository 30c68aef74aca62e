"""Keeps our evidence readable behind a scrubber, such as the one that Logfire has on by default.

The writer adds a second form of each value that a verdict needs and that a scrubber may replace.
The reader takes a scrubbed value from that form, or else for absent.
"""

import re
from collections.abc import Mapping

from opentelemetry.util.types import AttributeValue

from otel_effects.core.digests import digest_of
from otel_effects.core.evidence import Authority, RefStatus
from otel_effects.telemetry import attributes as names
from otel_effects.telemetry.placeholders import is_placeholder

_PROVES: dict[str, str] = {
    Authority.AUTHORITATIVE: "absence",
    Authority.PARTIAL: "presence",
    Authority.HEURISTIC: "nothing",
}
_AUTHORITIES = {proves: str(authority) for authority, proves in _PROVES.items()}

# Wider than Logfire's default patterns. It is applied to text in lower case.
_LOOKS_SECRET = re.compile(
    "auth|session|secret|cookie|cred|pass|pwd|token|key|security|pylf|srf|jwt|ssn"
)
_PENDING, _PARTIAL, _FAILED = (
    names.UNFINISHED + status for status in (RefStatus.PENDING, RefStatus.PARTIAL, RefStatus.FAILED)
)
_SINGLE = names.REF, names.IDEMPOTENCY_KEY
_LISTS = (
    names.REFS, names.LINKED_REFS, names.UNATTRIBUTED, names.ACCOUNTED_FOR,
    _PENDING, _PARTIAL, _FAILED,
)  # fmt: skip
_COMPARED = frozenset({*_SINGLE, *_LISTS})
# Any other attribute that is scrubbed makes the span malformed, which leaves a gap.
_DISPENSABLE = names.RUN_ID, names.TOOL_NAME, names.RESOLVED_BY, names.ERROR_TYPE, names.REFUSAL
_UNKNOWN_REF = "(unknown)"


def protected(attributes: dict[str, AttributeValue]) -> dict[str, AttributeValue]:
    """Adds the second forms to the attributes of some evidence, and returns them."""
    if authority := attributes.get(names.AUTHORITY):
        attributes[names.PROVES] = _PROVES[str(authority)]
    for name in _COMPARED.intersection(attributes):
        value = attributes[name]
        if isinstance(value, str):
            if _LOOKS_SECRET.search(value.lower()):
                attributes[name + names.DIGEST] = digest_of(value)
        elif isinstance(value, tuple) and _LOOKS_SECRET.search(" ".join(value).lower()):
            attributes[name + names.DIGEST] = tuple(map(digest_of, value))
    return attributes


def restored(attributes: Mapping[str, object]) -> dict[str, object]:
    """`attributes` without the placeholders that a verdict can do without."""
    found = dict(attributes)
    authority = _AUTHORITIES.get(str(found.get(names.PROVES)))
    if authority and (names.AUTHORITY not in found or is_placeholder(found[names.AUTHORITY])):
        found[names.AUTHORITY] = authority
    for name in (*_DISPENSABLE, *_SINGLE):
        if is_placeholder(found.get(name)):
            digest = found.get(name + names.DIGEST)
            found[name] = None if is_placeholder(digest) else digest
    for name in _LISTS:
        _restore_refs(found, name)
    return found


def _restore_refs(found: dict[str, object], name: str) -> None:
    refs, twins = found.get(name), found.get(name + names.DIGEST)
    if not isinstance(refs, list | tuple) or not any(map(is_placeholder, refs)):
        return
    if isinstance(twins, list | tuple) and len(twins) == len(refs):
        refs = [twin if is_placeholder(ref) else ref for ref, twin in zip(refs, twins, strict=True)]
    found[name] = kept = [ref for ref in refs if not is_placeholder(ref)]
    if len(kept) < len(refs) and name in (_PENDING, _PARTIAL, _FAILED):
        # The effect that failed may be one that another record shows as done, or may not be.
        # Like a partial effect, it therefore proves neither presence nor absence.
        status = _PENDING if name == _PENDING else _PARTIAL
        if isinstance(others := found.get(status) or (), list | tuple):
            found[status] = [*others, _UNKNOWN_REF]
