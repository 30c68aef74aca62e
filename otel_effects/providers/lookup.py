"""What the contracts share whose probe reads a JSON list: over HTTP, or through another tool."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from copy import copy
from typing import Any, Literal

from otel_effects.contracts.durations import Duration
from otel_effects.contracts.errors import ContractError, Inconclusive
from otel_effects.contracts.probe import Match
from otel_effects.contracts.result_options import ResultPath
from otel_effects.contracts.template import Placeholders, Template, arguments_of
from otel_effects.providers.base import Authority, ReadyContract, probe_of
from otel_effects.providers.listing import Entry, Listing
from otel_effects.providers.paging import Fetch
from otel_effects.providers.probing import history_of
from otel_effects.runtime.operation import Operation


class LookupContract(ReadyContract, ABC):
    """A subclass says how a page of the list is fetched."""

    def __init__(
        self,
        listing: Listing,
        request_templates: Iterable[Template],
        authority: Authority,
        lag: Duration,
        key_window: Duration | None,
        options: Mapping[str, Any],
    ) -> None:
        self._listing = listing
        templates = [*request_templates, *listing.templates]
        self._searches_by_key = any("op.key" in template.names for template in templates)
        defaults: dict[str, object] = {
            "key_window": key_window,
            "probe": probe_of(self._find, authority, lag),
            "keep": arguments_of(templates),
        }
        if listing.id_field is not None:
            # The id of any other result than the entry would count as a second effect.
            defaults["ref"] = ResultPath(listing.id_field, only_if=listing.match)
        elif options.get("ref"):
            raise ContractError("id_field: is false, so no entry could have the tool's ref; set it")
        # Settings that use a key and give no `key_window` are then refused for the lack of it.
        keyed = key_window is not None or self._searches_by_key or options.get("key_argument")
        tool_class: Literal["keyed", "one_shot"] = "keyed" if keyed else "one_shot"
        # An entry with no id is not the record that the write has returned.
        recover = None if listing.id_field is None else self._recover
        super().__init__(tool_class, defaults, options, recover)

    @abstractmethod
    def _fetcher(self, operation: Operation, values: Placeholders) -> Fetch: ...

    def _find(self, operation: Operation) -> list[str | Match]:
        found = self._entries(operation)
        if self._searches_by_key and all(entry.status == "failed" for entry in found):
            key = operation.idempotency_key
            if any(attempt.key != key for attempt in history_of(operation).live):
                raise Inconclusive("the lookup uses {op.key}, which an attempt may not have sent")
        return [ref if status == "done" else Match(ref, status=status) for ref, status, _ in found]

    def _recover(self, operation: Operation, ref: str) -> object:
        for entry in self._entries(operation):
            if entry.ref == ref:
                return entry.value
        raise Inconclusive("the lookup no longer lists the entry")

    def _entries(self, operation: Operation) -> list[Entry]:
        values = self._placeholders(operation)
        return self._listing.find(self._fetcher(operation, values), values)

    def _placeholders(self, operation: Operation) -> Placeholders:
        """The prober takes a probe that reads the operation's id or key to match by operation.

        An API may ignore the request's filter, so that is true only if `match` has one of them.
        """
        source = operation if self._listing.by_operation else copy(operation)
        key = copy(operation).idempotency_key  # Reading it here is not yet a search by key.
        return Placeholders(source.id, key, source.tenant, source.kept)
