"""Recognises paging by the names that APIs give its arguments."""

from collections.abc import Mapping
from functools import lru_cache

_CURSORS = frozenset({
    "after", "continuationtoken", "cursor", "marker", "nextcursor", "nextpagetoken", "nexttoken",
    "offset", "page", "pagenumber", "pagetoken", "skip", "startat", "startcursor", "startingafter",
})  # fmt: skip


@lru_cache(1024)
def is_cursor(name: object) -> bool:
    return str(name).replace("_", "").replace("-", "").lower() in _CURSORS


def continues_a_list(arguments: Mapping[str, object]) -> bool:
    """Whether a call asks for a page past the first."""
    for name in filter(is_cursor, arguments):
        if isinstance(value := arguments[name], str | int) and value not in ("", "0", "1", 0, 1):
            return True
    return False
