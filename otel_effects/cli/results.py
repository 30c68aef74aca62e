"""The store in which `analyze --store` keeps its result, for `serve` to show.

The tables that the page reads are the processor's, which no part of this package may import. So
the processor registers its writer as an entry point, as it does its commands.
"""

import os
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager, suppress
from importlib.metadata import entry_points
from typing import Protocol

from otel_effects.cli.output import BadUsage
from otel_effects.core.evidence import Subject
from otel_effects.core.history import History
from otel_effects.core.patterns.findings import Finding
from otel_effects.store.errors import StoreError
from otel_effects.store.url import open_store


class Results(Protocol):
    def add_operation(
        self,
        subject: Subject,
        history: History,
        runs: Iterable[tuple[str, str]],
        callers: Iterable[str | None],
    ) -> None: ...

    def add_finding(self, finding: Finding) -> None: ...

    def finish(self) -> None:
        """Save what is left, and remove what only an earlier analysis had."""


@contextmanager
def open_results(url: str) -> Iterator[Results]:
    """Raises `StoreError` unless the store is new, or has only ever held analyses."""
    if not url.strip():
        raise BadUsage("--store is empty; name a store of its own, as in sqlite:///analysis.db")
    if _location(url) in map(_location, (None, os.environ.get("OTEL_EFFECTS_STORE"))):
        raise BadUsage(
            "--store names the store in which agents keep their ledger, by default or by "
            "OTEL_EFFECTS_STORE; name a store of its own, as in sqlite:///analysis.db"
        )
    writers = entry_points(group="otel_effects.results")
    if not writers:
        raise BadUsage("--store needs the processor's entry point; install otel-effects again")
    with closing(next(iter(writers)).load()(url)) as results:
        yield results


def _location(url: str | None) -> str | None:
    with suppress(StoreError):
        return os.path.realpath(open_store(url).location)
    return f"not usable: {url}"
