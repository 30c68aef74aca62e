"""Reads a trace file of any format into spans. Damage costs only the records that it touches."""

import codecs
import io
import re
from collections.abc import Iterator
from typing import NamedTuple

from otel_effects.analysis.formats.otlp_protobuf import read_request
from otel_effects.analysis.formats.table import READERS, Format, format_of
from otel_effects.analysis.reading import frames
from otel_effects.analysis.reading.csv_text import csv_records, find_header
from otel_effects.analysis.reading.document import INVALID
from otel_effects.analysis.reading.json_text import JsonText
from otel_effects.analysis.reading.records import BadRecord, Damage, Record, operations_named_in
from otel_effects.analysis.reading.streams import as_utf8, decompressed, look_ahead
from otel_effects.telemetry.span_data import SpanData

_HEAD = 64 * 1024
_UTF16 = (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)  # Windows PowerShell's `>` writes it.
_UNREAD = {b"PAR1": "Parquet", b"PK\x03\x04": "a zip archive or a workbook"}
_NO_TRACE = f"{INVALID}, and no CSV header of a known format"
_OTLP_OR_GZIP = re.compile(rb'\x1f\x8b|[^"]*"resource(Spans|Metrics|Logs)"')


class Found(NamedTuple):
    place: str  # Follows the file's name in a message.
    span: SpanData
    format: Format


def read_spans(file: io.BufferedReader, given: Format | None = None) -> Iterator[Found | Damage]:
    """Text that is no trace is reported once, at the end. In the console exporter's output it is
    not reported, because the program prints to the same stream."""
    broken: list[Damage] = []
    foreign: Damage | None = None
    others, operations, formats = 0, set[str](), set[Format]()
    for item in _contents(decompressed(file, broken), given):
        if isinstance(item, Found):
            formats.add(item.format)
            yield item
        elif item.foreign:
            others += foreign is not None
            foreign = foreign or item
            operations |= item.operations
        elif not (broken and item.cut_off):
            yield item
    if foreign and Format.CONSOLE not in formats:
        cause = _NO_TRACE if foreign.cause == INVALID and not formats else foreign.cause
        cause += f"; likewise {others} more" if others else ""
        yield foreign._replace(cause=cause, operations=frozenset(operations))
    yield from broken


def holds_traces(head: bytes) -> bool:
    """Whether a file that starts with these bytes holds traces, as opposed to a tool list."""
    items = read_spans(io.BufferedReader(io.BytesIO(head)))
    return bool(_OTLP_OR_GZIP.match(head)) or any(isinstance(item, Found) for item in items)


def _contents(file: io.BufferedReader, given: Format | None) -> Iterator[Found | Damage]:
    head, file = look_ahead(file, _HEAD)
    if head.startswith(_UTF16):
        head, file = look_ahead(as_utf8(file, "utf-16"), _HEAD)
    if frames.is_framed(head):
        yield from _requests(frames.requests(file), given)
    elif given is Format.PROTOBUF or (given is None and frames.is_one_request(head)):
        yield from _requests(frames.one_request(file), given)
    elif kind := _UNREAD.get(head[:4]):
        yield Damage("", f"this is {kind}; save it as JSON, JSON Lines or CSV", foreign=True)
    elif b"\0" in head[:8]:
        yield Damage("", "this is binary, or UTF-16 with no byte order mark", foreign=True)
    elif header := find_header(head, lambda columns: format_of(columns) is not None):
        yield from (_read(record, given) for record in csv_records(file, header))
    else:
        yield from (_read(record, given) for record in JsonText(file).records())


def _requests(
    requests: Iterator[tuple[str, bytes] | Damage], given: Format | None
) -> Iterator[Found | Damage]:
    for request in requests:
        if isinstance(request, Damage):
            yield request
            continue
        place, data = request
        if data.startswith(b"{") and given is not Format.PROTOBUF:
            for record in JsonText(io.BufferedReader(io.BytesIO(data))).records():
                item = _read(record, given)._replace(place=place)
                # The request has its whole length, so JSON that ends early is damaged.
                yield item._replace(cut_off=False) if isinstance(item, Damage) else item
        else:
            for span in read_request(data, place):
                yield span if isinstance(span, Damage) else Found(place, span, Format.PROTOBUF)


def _read(record: Record | Damage, given: Format | None) -> Found | Damage:
    if isinstance(record, Damage):
        return record
    if (name := given or format_of(record.fields)) is None:
        keys = ", ".join(repr(key[:40]) for key in list(record.fields)[:4])
        cause = f"an object with {keys} is not a span of a known format (see --format)"
        foreign = "parent_id" not in record.fields  # With it, this is a console span, and damaged.
        return Damage(record.place, cause, operations_named_in(record.fields), foreign=foreign)
    try:
        return Found(record.place, READERS[name](record), name)
    except BadRecord as error:
        return Damage(record.place, f"{name}: {error}", operations_named_in(record.fields))
