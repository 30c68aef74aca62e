"""Output for all commands: results go to stdout, remarks to stderr, and user text is escaped."""

import csv
import io
import json
import sys
import unicodedata
from collections.abc import Iterable, Mapping
from itertools import chain, islice, pairwise
from typing import Annotated

import typer
from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from otel_effects.core.verdict import Verdict

FINDINGS = 1
BAD_INPUT = 2

JsonOption = Annotated[bool, typer.Option("--json", help="Print one JSON object a line.")]
StoreOption = Annotated[
    str | None,
    typer.Option(
        "--store",
        envvar="OTEL_EFFECTS_STORE",
        metavar="URL",
        help="sqlite:///PATH or postgresql://... By default, a file in your state folder.",
    ),
]

_COLOURS = {
    Verdict.VERIFIED_APPLIED: "green",
    Verdict.VERIFIED_NOT_APPLIED: "grey58",
    Verdict.INDETERMINATE: "yellow",
    Verdict.DUPLICATE_EFFECT: "red",
    Verdict.FALSE_SUCCESS: "magenta",
    Verdict.UNSAFE_RETRY: "dark_orange",
}
_JOINERS = "\N{ZERO WIDTH NON-JOINER}\N{ZERO WIDTH JOINER}"
_PIPE_WIDTH = 400  # Wide enough that no row wraps, so that grep finds whole rows.


class BadUsage(Exception):
    """The message is one line that names the cause."""


def printable(text: object) -> str:
    """Control characters from a trace or a ledger must not reach the terminal."""
    if (text := str(text)).isprintable():
        return text
    return "".join(c if _is_text(c, last) else ascii(c)[1:-1] for last, c in pairwise(f" {text}"))


def _is_text(character: str, last: str) -> bool:
    """Persian and emoji need their joiners. After an ASCII letter, a joiner would only hide."""
    if character in _JOINERS:
        return last.isprintable() and not last.isascii()
    return character.isprintable() or unicodedata.category(character) == "Zs"


def storable(typed: str) -> str:
    """An argument that is not valid in the locale's encoding would fail in the store."""
    return typed.encode(errors="backslashreplace").decode()


def say(message: str) -> None:
    sys.stderr.write(printable(message) + "\n")


def warn(message: str) -> None:
    say(f"warning: {message}")


def print_json(value: Mapping[str, object]) -> None:
    sys.stdout.write(json.dumps(value) + "\n")


def print_csv(columns: Iterable[str], rows: Iterable[Iterable[str]]) -> None:
    """In UTF-8 whatever the locale, with the byte order mark by which Excel recognises that."""
    rows = iter(rows)
    first = list(islice(rows, 1))  # If the source cannot be opened, nothing is printed.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace", newline="")
    sys.stdout.write("\N{BYTE ORDER MARK}")
    csv.writer(sys.stdout, quoting=csv.QUOTE_ALL).writerows(chain([columns], first, rows))


def print_line(text: str = "", style: str = "") -> None:
    _console().print(Text(printable(text), style=style), soft_wrap=True)


def print_table(columns: Iterable[str], rows: Iterable[Iterable[object]]) -> None:
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    rows = [list(row) for row in rows]
    for index, column in enumerate(columns):
        numeric = any(isinstance(row[index], int) for row in rows)
        table.add_column(Text(column), justify="right" if numeric else "left", overflow="fold")
    for row in rows:
        table.add_row(*map(_cell, row))
    _console().print(table)


def _cell(value: object) -> Text:
    style = _COLOURS[value] if isinstance(value, Verdict) else ""
    return Text("" if value is None else printable(value), style=style)


def _console() -> Console:
    if isinstance(sys.stdout, io.TextIOWrapper):  # A name may not fit the locale's encoding.
        sys.stdout.reconfigure(errors="backslashreplace")
    return Console(width=None if sys.stdout.isatty() else _PIPE_WIDTH, highlight=False)
