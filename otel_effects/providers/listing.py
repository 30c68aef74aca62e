"""Finds an operation's effects in a JSON list, whatever fetches its pages."""

from collections.abc import Mapping, Sequence
from itertools import count
from typing import Any, Literal, NamedTuple

from otel_effects.contracts.errors import ContractError, Inconclusive
from otel_effects.contracts.matcher import Matcher
from otel_effects.contracts.paths import check_path, dig
from otel_effects.contracts.probe import Status
from otel_effects.contracts.template import Placeholders, as_text
from otel_effects.contracts.validation import check_keys, error_at, validate
from otel_effects.core.identity import derived_id
from otel_effects.providers.paging import Fetch, FullPage, Pages, required

GivenMatcher = Mapping[str, Any] | Sequence[Mapping[str, Any]]

_MATCHES_ANY_OPERATION = (
    'match: must tie an entry to the operation, as in {"reference": "{op.key}"}'
)
# If several hold, the first counts. `failed` allows a retry, so `partial` and `pending` go first.
_STATUSES: tuple[Status, ...] = "partial", "pending", "failed", "done"


class Entry(NamedTuple):
    ref: str
    status: Status
    value: object


class Listing:
    """The settings `items`, `match`, `id_field`, `status`, `pages` and `authority`.

    Attributes:
        id_field: None if entries have no id.
        by_operation: Whether `match` looks for the operation's own id or key.
        templates: All that the settings fill in.
    """

    def __init__(
        self,
        *,
        items: str,
        match: GivenMatcher,
        id_field: str | Literal[False],
        status: Mapping[str, GivenMatcher] | None,
        pages: Mapping[str, Any] | None,
        authority: str,
    ) -> None:
        """Raises `ContractError`."""
        if not match:
            raise ContractError(_MATCHES_ANY_OPERATION)
        self.match = matcher_of("match", match)
        self._items = _json_path("items", items)
        self.id_field = None if id_field is False else _json_path("id_field", id_field)
        self._statuses = _status_matchers({} if status is None else status)
        self._proves_absence = str(authority).lower() == "authoritative"
        try:
            self._pages = validate(Pages, {} if pages is None else pages)
        except ContractError as error:
            raise error_at("pages", error) from None
        ties = [
            {name for template in templates for name in template.names if name[:4] != "env."}
            for templates in self.match.templates_by_alternative
        ]
        if any(names <= {"op.tenant"} for names in ties):
            raise ContractError(_MATCHES_ANY_OPERATION)
        self.by_operation = all(names & {"op.id", "op.key"} for names in ties)
        matchers = self.match, *self._statuses.values()
        self.templates = [template for matcher in matchers for template in matcher.templates]

    def find(self, fetch: Fetch, values: Placeholders) -> list[Entry]:
        """The operation's entries, each once. Raises `Inconclusive` in place of a doubtful "none".

        If an entry leaves a page that has been read, another moves up from the next page and is
        never listed. So a list of several pages proves absence only if it reads the same twice.
        """
        found: dict[str, Entry] = {}
        try:
            ids = self._read(fetch, values, found)
            doubtful = self._proves_absence and len(ids) > 1 and not self._shows_an_effect(found)
            if doubtful and self._read(fetch, values, found) != ids:
                raise Inconclusive("the list changed while its pages were read")
        except FullPage:
            if self._proves_absence and all(entry.status == "failed" for entry in found.values()):
                raise
        except Inconclusive:
            if not self._shows_an_effect(found):
                raise
        return list(found.values())

    def _shows_an_effect(self, found: Mapping[str, Entry]) -> bool:
        """An entry that matches by its arguments alone may be an earlier operation's."""
        return self.by_operation and any(entry.status != "failed" for entry in found.values())

    def _read(self, fetch: Fetch, values: Placeholders, found: dict[str, Entry]) -> list[set[str]]:
        """Add the operation's entries to `found`, and return the ids on each page."""
        pages: list[set[str]] = []
        seen: set[str] = set()
        matched = count(1)
        for entries in self._pages.read(fetch, self._items):
            for entry in entries:
                if self.match.holds_for_entry(entry, values, "match"):
                    ref = self._ref(entry, values, next(matched))
                    found[ref] = Entry(ref, self._status(entry, values), entry)
            ids = {self._id(entry) or repr(entry) for entry in entries}
            if ids and ids in pages:
                raise Inconclusive("the lookup gave one page twice; see pages")
            pages.append(ids)
            seen |= ids
        if len(seen) < sum(map(len, pages)):
            raise Inconclusive("the list shifted while it was read: an entry is on two pages")
        return pages

    def _id(self, entry: object) -> str | None:
        return None if self.id_field is None else as_text(dig(entry, self.id_field))

    def _ref(self, entry: object, values: Placeholders, number: int) -> str:
        """An entry with no id is named by what it has matched, and by its place among the matches.

        So it keeps its ref when its content changes, and a second match counts as a second effect.
        """
        if self.id_field is None:
            sought = [template.fill(values) for template in self.match.templates]
            return f"match-{derived_id(*sought)[:12]}-{number}"
        required(entry, self.id_field, "id_field")
        if not (ref := self._id(entry)):
            raise Inconclusive("id_field: an entry's id is neither text nor an integer")
        return ref

    def _status(self, entry: object, values: Placeholders) -> Status:
        for status, matcher in self._statuses.items():
            if matcher.holds_for_entry(entry, values, f"status.{status}"):
                return status
        if "done" in self._statuses:
            raise Inconclusive("status: an entry is in a state that none of the matchers names")
        return "done"


def matcher_of(option: str, given: object) -> Matcher:
    try:
        return Matcher(given, whole_value=True)
    except ValueError as error:
        raise error_at(option, error) from None


def _status_matchers(given: object) -> dict[Status, Matcher]:
    try:
        named = check_keys(given, _STATUSES, "status")
        return {
            status: matcher_of(status, named[status]) for status in _STATUSES if status in named
        }
    except ValueError as error:
        raise error_at("status", error) from None


def _json_path(option: str, path: object) -> str:
    try:
        return "" if path == "" else check_path(path)
    except ValueError as error:
        raise error_at(option, error) from None
