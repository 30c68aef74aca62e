"""The trace files and folders that a command is given, and what it says of their damage."""

import io
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

import typer

from otel_effects.analysis.files import Found, holds_traces, read_spans
from otel_effects.analysis.formats.table import Format
from otel_effects.analysis.reading.records import Damage
from otel_effects.analysis.reading.streams import look_ahead
from otel_effects.cli.output import BAD_INPUT, BadUsage, say, warn
from otel_effects.cli.sources import open_source
from otel_effects.lint.definitions import MAX_LIST_BYTES
from otel_effects.telemetry.span_data import SpanData

FormatOption = Annotated[
    Format | None,
    typer.Option("--format", case_sensitive=False, help="By default, told from the structure."),
]

_MAX_SHOWN = 20
_MAX_OPERATIONS = 100_000
_TRACE_SUFFIXES = {".json", ".jsonl", ".ndjson", ".csv", ".pb", ".binpb", ".gz", ".zst"}


class TraceFiles:
    def __init__(self, given: Format | None = None) -> None:
        self.damaged = 0
        self.incomplete: set[str] = set()  # Our own operations that have lost a span to damage.
        self._given = given

    def spans(self, name: str) -> Iterator[tuple[str, Found]]:
        """Each span of a file, of stdin or of a folder, with its file's name."""
        if name == "-" or not Path(name).is_dir():
            with open_source(name) as (file, label):
                yield from self._spans_in(file, label)
            return
        for path in self._files_under(name):
            try:
                with open_source(str(path)) as (file, label):
                    yield from self._spans_in(file, label, path.suffix.lower() in _TRACE_SUFFIXES)
            except BadUsage as error:
                self._fail(str(error))

    @contextmanager
    def or_list(self, name: str) -> Iterator[tuple[Iterator[SpanData] | io.BufferedReader, str]]:
        """The spans in `name`, or else the open file if it should be a tool list; and its label."""
        if name != "-" and Path(name).is_dir():
            yield (found.span for _, found in self.spans(name)), name
            return
        with open_source(name) as (file, label):
            head, file = look_ahead(file, MAX_LIST_BYTES)
            if self._given or holds_traces(head):
                yield (found.span for _, found in self._spans_in(file, label)), label
            else:
                yield file, label

    def _spans_in(
        self, file: io.BufferedReader, label: str, must_be_traces: bool = True
    ) -> Iterator[tuple[str, Found]]:
        try:
            for item in read_spans(file, self._given):
                if isinstance(item, Found):
                    must_be_traces = True
                    yield label, item
                elif item.foreign and not must_be_traces:
                    warn(f"{label}: skipped, because it holds no traces")
                else:
                    self._report(label, item)
        except OSError as error:
            self._fail(f"{label}: cannot be read: {error.strerror}")

    def exit_if_damaged(self) -> None:
        """Call this last, after reporting on what could be read."""
        if self.damaged > _MAX_SHOWN:
            say(f"error: {self.damaged - _MAX_SHOWN} more damaged record(s) are not listed")
        if self.damaged:
            raise typer.Exit(BAD_INPUT)

    def _files_under(self, folder: str) -> Iterator[Path]:
        """In order of name. Hidden files, and links to folders, are left out."""
        walk = os.walk(folder, onerror=lambda e: self._fail(f"{e.filename}: {e.strerror}"))
        for parent, folders, files in walk:
            folders[:] = sorted(name for name in folders if not name.startswith("."))
            paths = (Path(parent, name) for name in sorted(files) if not name.startswith("."))
            yield from filter(Path.is_file, paths)

    def _report(self, label: str, damage: Damage) -> None:
        message = f"{label}{damage.place}: {damage.cause}"
        if damage.cut_off:
            warn(f"{message}; the rest was analysed")
            return
        self._fail(message)
        if len(self.incomplete) < _MAX_OPERATIONS:
            self.incomplete |= damage.operations

    def _fail(self, message: str) -> None:
        self.damaged += 1
        if self.damaged <= _MAX_SHOWN:
            say(f"error: {message}")
