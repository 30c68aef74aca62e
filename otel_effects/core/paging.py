"""Recognises paging by the names that APIs give its arguments."""

from collections.abc import Mapping

_CURSORS = frozenset({
    "after", "continuationtoken", "cursor", "marker", "nextcursor", "nextpagetoken", "nexttoken",
    "offset", "page", "pagenumber", "pagetoken", "skip", "startat", "startcursor", "startingafter",
})  # fmt: skip


def is_cursor(name: str) -> bool:
    return name.replace("_", "").replace("-", "").lower() in _CURSORS


def continues_a_list(arguments: Mapping[str, object]) -> bool:
    """Whether a call asks for a page past the first."""
    return any(
        isinstance(value, str | int) and str(value) not in ("", "0", "1") and is_cursor(name)
        for name, value in arguments.items()
    )
