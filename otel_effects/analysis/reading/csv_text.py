"""Records from CSV, each a mapping from the header's names to the row's cells."""

import csv
import io
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any, NamedTuple

from otel_effects.analysis.reading.records import (
    MAX_RECORD_BYTES,
    TOO_LARGE,
    BadRecord,
    Damage,
    Record,
    operations_named_in,
)

_MAX_TITLE_LINES = 20
_NOT_UTF8 = re.compile("[\udc80-\udcff]")


class Header(NamedTuple):
    line: int
    delimiter: str
    names: list[str]


def find_header(head: bytes, is_known: Callable[[dict[str, Any]], bool]) -> Header | None:
    """The first row that names the columns of a format. A spreadsheet may have changed the
    delimiter, or put a title above it."""
    lines = head.removeprefix(b"\xef\xbb\xbf").splitlines()[:_MAX_TITLE_LINES]
    for number, line in enumerate(lines, 1):
        if line.lstrip().startswith((b"{", b"[")):
            break
        for delimiter in ",;\t|":
            with suppress(csv.Error):
                rows = _reader(iter([line.decode(errors="replace")]), delimiter)
                row: list[str] = next(rows, [])
                names = [name.strip().lower() for name in row]
                if is_known(dict.fromkeys(names)):
                    return Header(number, delimiter, names)
    return None


def csv_records(file: io.BufferedReader, header: Header) -> Iterator[Record | Damage]:
    text = io.TextIOWrapper(file, "utf-8-sig", errors="surrogateescape", newline="")
    for _ in range(header.line):
        text.readline()
    row_size = 0

    def lines() -> Iterator[str]:
        nonlocal row_size
        while line := text.readline(MAX_RECORD_BYTES + 1):
            if (row_size := row_size + len(line)) > MAX_RECORD_BYTES:
                raise BadRecord(TOO_LARGE)
            yield line

    csv.field_size_limit(max(csv.field_size_limit(), MAX_RECORD_BYTES))
    rows = _reader(lines(), header.delimiter)
    while True:
        place, row_size = f":{header.line + rows.line_num + 1}", 0
        try:
            row = next(rows, None)
        except (BadRecord, csv.Error) as error:  # Where the next row starts is not known.
            yield Damage(place, f"{error}; the rest of the file was skipped")
            return
        if row is None:
            return
        cells = [cell.strip() for cell in row]
        if not any(cells) or [cell.lower() for cell in cells] == header.names:
            continue
        if cause := _fault(cells, len(header.names)):
            yield Damage(place, cause, operations_named_in(cells))
        else:
            pairs = zip(header.names, cells, strict=False)
            yield Record({name: cell or None for name, cell in pairs}, place)


def _fault(cells: list[str], columns: int) -> str | None:
    if len(cells) < columns or any(cells[columns:]):
        return f"the row has {len(cells)} cells, and the header {columns}"
    if any(not cell.isascii() and _NOT_UTF8.search(cell) for cell in cells):
        return "the row is not UTF-8; save the file as UTF-8"
    return None


def _reader(lines: Iterator[str], delimiter: str) -> Any:
    return csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
