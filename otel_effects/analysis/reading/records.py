"""What reading a file yields: records, and damage in place of those that cannot be read."""

import json
import re
from collections.abc import Mapping
from typing import Any, NamedTuple

from otel_effects.telemetry.attributes import OPERATION_ID, UNKNOWN_SERVICE

MAX_RECORD_BYTES = 32 * 1024 * 1024
MAX_DEPTH = 300
TOO_LARGE = f"a span or field is larger than the limit of {MAX_RECORD_BYTES} bytes"
TOO_DEEP = f"nested more than {MAX_DEPTH} levels deep"

# The attribute's value in any text format: whatever follows its name, less the punctuation and
# the keys that wrap a value. In protobuf, two tags and two lengths come between them.
_OPERATION = re.compile(
    re.escape(OPERATION_ID).encode() + rb"""(?:\x12.\n.|[\\"':,{\s]++"""
    rb"""(?:(?:type|string|value|stringValue|string_value)[\\"':,{\s]++)*+)([\w.:-]{1,256})""",
    re.DOTALL,
)


class BadRecord(ValueError):
    """The message names a field and what is wrong with it. It never quotes a value."""


class Origin(NamedTuple):
    """What the objects around a record say of it."""

    service: str = UNKNOWN_SERVICE
    scope: str = ""
    processes: Mapping[str, Any] = {}  # Jaeger's, by id.


class Record(NamedTuple):
    fields: dict[str, Any]
    place: str  # Follows the file's name in a message.
    origin: Origin = Origin()


class Damage(NamedTuple):
    place: str
    cause: str
    # Our own operations that the lost text names. Their evidence is incomplete.
    operations: frozenset[str] = frozenset()
    foreign: bool = False  # The text is no trace at all, as a log line is not.
    cut_off: bool = False  # The file ends inside a record, as when it is still being written.


def operations_named_in(lost: object) -> frozenset[str]:
    """`lost` is the bytes or the parsed JSON of what could not be read."""
    try:
        text = lost if isinstance(lost, bytes) else json.dumps(lost).encode()
    except RecursionError:
        return frozenset()
    return frozenset(found.decode() for found in _OPERATION.findall(text))
