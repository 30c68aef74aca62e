"""What a search can find an operation by, and how typed text is compared with it."""

import re
import unicodedata
from collections.abc import Iterable, Iterator
from hashlib import blake2s
from itertools import islice

from otel_effects.core.evidence import Act, Attempt, Evidence, ProbeResult

SHORTEST_PREFIX = 6  # Of an operation id. A shorter one would match by chance.
MAX_KEPT_VALUES = 500

_DECIMAL = re.compile(r"-?\d+\.\d+")


def fold(text: str) -> str:
    """`text` without letter case, spaces, and the zeros that end a decimal number."""
    if not text.isascii():
        visible = (c for c in text if unicodedata.category(c) != "Cf")  # Pasting brings these.
        text = unicodedata.normalize("NFKC", "".join(visible))
    text = "".join(text.casefold().split())
    return text.rstrip("0").rstrip(".") if "." in text and _DECIMAL.fullmatch(text) else text


def digest(text: str) -> int:
    """A signed 64-bit number. Stores hold these, so a change here needs a new format."""
    return int.from_bytes(blake2s(text.encode(errors="replace")).digest()[:8], signed=True)


def term(text: str) -> int:
    return digest(fold(text))


def run_term(run_id: str) -> int:
    """Marks the operations that spans place in a run. It has a space, so no search equals it."""
    return digest(f"run {run_id}")


def kept_values(kept: object) -> list[str]:
    """The first `MAX_KEPT_VALUES` different strings and numbers in `kept`, shallowest first."""
    values, found = [kept], dict[str, None]()
    for value in values:  # The list grows, so that no depth of nesting overflows the stack.
        if isinstance(value, dict | list):
            values += value.values() if isinstance(value, dict) else value
        elif isinstance(value, str | int | float) and not isinstance(value, bool):
            found[str(value)] = None
    return list(islice(found, MAX_KEPT_VALUES))


def refs_and_traces(evidence: Iterable[Evidence]) -> Iterator[str]:
    """Of every record, so that a ref is still found after a ruling has set it aside."""
    for record in evidence:
        if isinstance(record, Attempt) and record.ref:
            yield record.ref
        elif isinstance(record, ProbeResult | Act):
            yield from record.refs
        if isinstance(record, ProbeResult):
            yield from (ref for ref, _ in record.unfinished)
        if record.span:
            yield record.span.trace


def names_id(typed: str, operation_id: str) -> bool:
    """Whether `typed` is the id, or enough of its start."""
    if len(typed := typed.strip()) < SHORTEST_PREFIX:
        return typed == operation_id
    return operation_id.startswith(tuple(id_prefixes(typed)))


def id_prefixes(typed: str) -> list[str]:
    """Our ids are in lower case. Other languages' ids can have any form."""
    forms = typed.strip(), fold(typed)
    return sorted({form for form in forms if len(form) >= SHORTEST_PREFIX})
