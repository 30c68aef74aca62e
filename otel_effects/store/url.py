"""From a store URL to a backend."""

import os
from pathlib import Path

import platformdirs

from otel_effects.store.base import Store
from otel_effects.store.errors import StoreError
from otel_effects.store.sqlite import SqliteStore

_SQLITE = "sqlite:///"


def open_store(url: str | None, *, create: bool = True) -> Store:
    """The store at `url`, or the default one. Nothing is opened until it is used."""
    if not url:
        path = platformdirs.user_state_path("otel-effects") / "ledger.db"
        return SqliteStore(path, create=create, create_folder=True)
    location = url[len(_SQLITE) :]
    if url.lower().startswith(_SQLITE) and location not in ("", ":memory:"):
        expanded = os.path.expanduser(location)  # noqa: PTH111  Path's raises on an unknown user.
        return SqliteStore(Path(expanded), create=create)
    # The URL is not quoted: it may hold a password.
    raise StoreError("the store URL must be sqlite:///relative/path or sqlite:////absolute/path")
