"""A write to any HTTP API that has a URL to look it up."""

from collections.abc import Mapping
from functools import partial
from typing import Any, Literal

from otel_effects.contracts.durations import Duration
from otel_effects.contracts.template import Placeholders, templates_of
from otel_effects.providers.base import Authority
from otel_effects.providers.http_lookup import LookupRequest
from otel_effects.providers.listing import GivenMatcher, Listing, matcher_of
from otel_effects.providers.lookup import LookupContract
from otel_effects.providers.paging import Fetch
from otel_effects.runtime.context import current_operation
from otel_effects.runtime.operation import Operation

_HEADER = "Idempotency-Key"


class HttpContract(LookupContract):
    """A write that is found again by a GET that answers in JSON. JSON paths are dotted.

    Args:
        lookup: The URL, such as `https://api.example.com/orders?key={op.key}`.
        match: A matcher for this operation's entries, such as `{"key": "{op.key}"}`. An API
            that ignores a filter lists everything, so being listed is not enough.
        key_window: How long the API remembers a key. It makes the write `keyed`; a write that
            uses no key is `one_shot`.
        headers: For the lookup, such as `{"Authorization": "Bearer {env.TOKEN}"}`.
        items: The path to the list, or the one entry. By default, the whole answer.
        id_field: The path to an entry's id, or False if entries have none.
        pages: How to ask for the next page, if no `Link` header says so:
            `{"parameter": "page", "first": 1}`, `{"parameter": "after", "cursor": PATH}` or
            `{"link": PATH}`. `more` is the path to a field that is false on the last page, and
            `limit` the most pages to read, by default 20.
        status: A matcher for the entries that are `pending`, `partial`, `failed` or `done`.
        not_found: A matcher for a 404 that says "there is none", as opposed to "no access" or
            "no such URL". If unset, every 404 is a failed probe.
        authority: `authoritative` vouches that the lookup is complete, and shows deleted effects.
        lag: How stale the read may be.
        options: Any option of `effect`. `stamp` puts the operation's id into a text argument.
    """

    def __init__(
        self,
        lookup: str,
        *,
        match: GivenMatcher,
        key_window: Duration | None = None,
        headers: Mapping[str, str] | None = None,
        items: str = "",
        id_field: str | Literal[False] = "id",
        pages: Mapping[str, Any] | None = None,
        status: Mapping[str, GivenMatcher] | None = None,
        not_found: GivenMatcher | None = None,
        authority: Authority = "partial",
        lag: Duration = 0,
        **options: Any,
    ) -> None:
        none_found = matcher_of("not_found", not_found) if not_found else None
        self._request = LookupRequest(lookup, templates_of("headers", headers), none_found)
        listing = Listing(
            items=items,
            match=match,
            id_field=id_field,
            status=status,
            pages=pages,
            authority=authority,
        )
        super().__init__(listing, self._request.templates, authority, lag, key_window, options)

    def stamp(
        self, headers: Mapping[str, str] | None = None, *, quoted: bool = False
    ) -> dict[str, str]:
        """`headers` with the key added. `quoted` is for an API that follows the IETF draft."""
        stamped = dict(headers or {})
        if _HEADER.lower() not in map(str.lower, stamped):
            key = current_operation().idempotency_key
            stamped[_HEADER] = f'"{key}"' if quoted else key
        return stamped

    def _fetcher(self, operation: Operation, values: Placeholders) -> Fetch:
        return partial(self._request.fetch, values)
