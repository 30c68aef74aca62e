"""Records from JSON text: a document on each line, pretty-printed documents, or both.

After invalid JSON, reading goes on at the next line that starts a document.
"""

import codecs
import io
import json
import re
from collections import deque
from collections.abc import Iterator
from typing import NamedTuple

from otel_effects.analysis.reading.document import INVALID, Document
from otel_effects.analysis.reading.envelopes import LISTS, WRAPPERS, Walk
from otel_effects.analysis.reading.records import BadRecord, Damage, Record, operations_named_in

# A longer line is streamed, since parsed JSON takes many times the memory of its text.
_LONGEST_PARSED_LINE = 8 * 1024 * 1024
_LONGEST_GATHERED = 1024 * 1024
# A log line may start with a bracket too, as "[INFO] ..." and a printed dict do.
_OPENING = re.compile(rb'\s*(\{\s*(["}]|$)|\[\s*([\[{\]]|$))')


class _Piece(NamedTuple):
    """A line, or a part of a long one."""

    line: int
    data: bytes
    starts_line: bool

    @property
    def starts_document(self) -> bool:
        return self.starts_line and self.data.startswith((b"{", b"["))


class JsonText:
    def __init__(self, file: io.BufferedReader) -> None:
        self._pieces = _pieces(file)
        self._returned: deque[_Piece] = deque()  # Read ahead, and not yet used.
        self._walk = Walk()
        self._has_whole_document = False

    def records(self) -> Iterator[Record | Damage]:
        while piece := self._next():
            if not piece.data.strip():
                continue
            if not _OPENING.match(piece.data):
                # A span that a print() ran into is damaged. Other text is only foreign.
                foreign = b'"span_id"' not in piece.data
                lost = operations_named_in(piece.data)
                yield Damage(f":{piece.line}", INVALID, lost, foreign=foreign)
            elif (document := _parse(piece.data) or self._one_pretty_record(piece)) is not None:
                self._has_whole_document = True
                yield from self._walk.records(document, piece.line)
            else:
                yield from self._stream(piece)

    def _next(self) -> _Piece | None:
        return self._returned.popleft() if self._returned else next(self._pieces, None)

    def _one_pretty_record(self, first: _Piece) -> object:
        """Python's parser is ten times faster than streaming, and reads the NaN that Python
        writes. It gives no line numbers, so it is used only for a document that is one record."""
        if first.data.rstrip() != b"{":
            return None
        ahead, size = [], 0
        while size < _LONGEST_GATHERED and (piece := self._next()):
            ahead.append(piece)
            size += len(piece.data)
            if not piece.data[:1].isspace():
                break
        found = _parse(b"".join(piece.data for piece in (first, *ahead)))
        if isinstance(found, dict) and found.keys().isdisjoint((*LISTS, *WRAPPERS)):
            return found
        self._returned.extendleft(reversed(ahead))
        return None

    def _stream(self, first: _Piece) -> Iterator[Record | Damage]:
        document, last = Document(), first
        piece: _Piece | None = first
        try:
            while piece:
                last = piece
                is_whole = piece is not first and piece.starts_document and _parse(piece.data)
                if is_whole and not document.is_between_records:
                    raise BadRecord(f"{INVALID} (it ends early)")
                # With its newline, a line cut off inside a string would look invalid.
                for part in document.feed(piece.data.rstrip(b"\r\n"), piece.line):
                    yield from self._walk.records(part, first.line)
                if document.complete:
                    self._has_whole_document = True
                    document.abandon()
                    return
                piece = self._next()
        except BadRecord as error:
            part, unfinished = document.abandon()
            yield from self._walk.records(part, first.line)
            yield self._skip(first, last, str(error), operations_named_in(unfinished))
            return
        # Only a file that grows a document at a time can end early with nothing wrong.
        grows = self._has_whole_document or document.is_request
        yield from self._walk.records(document.abandon()[0], first.line)
        cause = "the last request is cut off" if grows else "the JSON ends early"
        yield Damage(f":{last.line}", cause, cut_off=grows)

    def _skip(self, first: _Piece, bad: _Piece, cause: str, lost: frozenset[str]) -> Damage:
        """Pass over the rest of a damaged document. `bad` is where the parser gave up."""
        is_next = bad is not first and bad.starts_document and _OPENING.match(bad.data)
        if is_next and cause.startswith(INVALID):  # The damaged document has only ended early.
            self._returned.appendleft(bad)
            return Damage(f":{first.line}", cause, lost)
        operations, last = {*lost, *operations_named_in(bad.data)}, bad
        # An attribute's name and its value may be some lines apart.
        recent = deque([bad.data[-200:]], maxlen=4)
        while (piece := self._next()) and not piece.starts_document:
            recent.append(piece.data)
            operations |= operations_named_in(b"".join(recent))
            last = piece if piece.data.strip() else last
        if piece:
            self._returned.appendleft(piece)
        if first.line != bad.line:
            cause += f", in the document that starts on line {first.line}"
        if last.line != bad.line:
            cause += f"; skipped to the end of line {last.line}"
        return Damage(f":{bad.line}", cause, frozenset(operations))


def _parse(text: bytes) -> object:
    """None leaves it to the streaming parser to say if the text is unfinished or invalid."""
    try:
        return json.loads(text.decode().rstrip().removesuffix(","))
    except (ValueError, RecursionError):
        return None


def _pieces(file: io.BufferedReader) -> Iterator[_Piece]:
    line, starts_line = 1, True
    while data := file.readline(_LONGEST_PARSED_LINE):
        yield _Piece(line, data.removeprefix(codecs.BOM_UTF8) if starts_line else data, starts_line)
        starts_line = data.endswith(b"\n")
        line += starts_line
