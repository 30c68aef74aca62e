"""A probe that is another tool, of the same MCP server or the same agent."""

import re
from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any, Literal

from pydantic import BaseModel

from otel_effects.contracts.durations import Duration
from otel_effects.contracts.errors import ContractError, Inconclusive
from otel_effects.contracts.paths import MISSING, dig, fields_of
from otel_effects.contracts.results import ResultView
from otel_effects.contracts.template import Placeholders, Template, arguments_of
from otel_effects.providers.base import Authority
from otel_effects.providers.listing import GivenMatcher, Listing, matcher_of
from otel_effects.providers.lookup import LookupContract
from otel_effects.providers.paging import PAGE_SIZE, Fetch, Page, Position
from otel_effects.runtime.operation import Operation
from otel_effects.runtime.reconcile.sessions import ProbeSession

# Text that no query language, shell or file path reads as anything but one word.
_PLAIN_WORD = re.compile(r"\w[\w@+]*([./-][\w@+]+)*")


class ToolLookupContract(LookupContract):
    """The settings are those of `HttpContract`, with a tool's call in place of the GET.

    Args:
        tool: The read that lists the effects.
        arguments: For that tool. Text at any depth is a template.
        not_found: A matcher for the tool's answer, or its error, that says "there is none".
    """

    def __init__(
        self,
        tool: str,
        *,
        match: GivenMatcher,
        arguments: Mapping[str, Any] | None = None,
        items: str = "",
        id_field: str | Literal[False] = "id",
        pages: Mapping[str, Any] | None = None,
        status: Mapping[str, GivenMatcher] | None = None,
        not_found: GivenMatcher | None = None,
        authority: Authority = "partial",
        lag: Duration = 0,
        **options: Any,
    ) -> None:
        if not (isinstance(tool, str) and tool):
            raise ContractError("tool: must be the name of a tool of class read")
        if not isinstance(arguments, Mapping | None):
            raise ContractError("arguments: must map the tool's arguments to their values")
        if isinstance(pages, Mapping) and "link" in pages:
            raise ContractError("pages.link: a tool has no links; use parameter, with cursor")
        self._tool, self._items = tool, items
        self._arguments = _parsed("arguments", arguments or {})
        self._not_found = matcher_of("not_found", not_found) if not_found else None
        listing = Listing(
            items=items,
            match=match,
            id_field=id_field,
            status=status,
            pages=pages,
            authority=authority,
        )
        templates = [*_templates_in(self._arguments)]
        templates += self._not_found.templates if self._not_found else []
        super().__init__(
            listing, templates, authority, lag, options.pop("key_window", None), options
        )
        self.options["probe"]._tool = tool

    def _fetcher(self, operation: Operation, values: Placeholders) -> Fetch:
        if operation._session is None:
            raise Inconclusive(
                f"the operation's caller has no session in which to call {self._tool}"
            )
        return partial(self._fetch, operation._session, values)

    def _fetch(self, session: ProbeSession, values: Placeholders, at: Position) -> Page | None:
        arguments = _filled(self._arguments, values) | dict(at.parameters)
        try:
            view = ResultView(session.call(self._tool, arguments))
        except Inconclusive:
            raise  # The session has not called the tool, so its words say nothing of the effect.
        except Exception as error:
            if self._says_none(ResultView(error), values, at):
                return None
            raise
        if self._says_none(view, values, at):
            return None
        if view.is_error or (view.response and view.response.status >= 400):
            raise Inconclusive(f"{self._tool} answered with an error; see not_found")
        sizes = (size for name, size in arguments.items() if re.fullmatch(PAGE_SIZE, name))
        return Page(self._body(view), size=next((s for s in sizes if type(s) is int), None))

    def _says_none(self, view: ResultView, values: Placeholders, at: Position) -> bool:
        matcher = self._not_found
        return bool(at.is_first and matcher and matcher.holds_for_result(view, values))

    def _body(self, view: ResultView) -> object:
        """The JSON in which `items` leads somewhere. Plain text is the field `text` of an entry."""
        said = {} if view.text is None else {"text": view.text}
        for document in view.documents:
            is_wrapper = said and type(document) is tuple  # LangChain's text with its artifact.
            if not is_wrapper and dig(document, self._items) is not MISSING:
                # A function may return models, whose paging fields must be seen like JSON's.
                plain = _plain(document)
                return {**said, **plain} if isinstance(plain, Mapping) else plain
        if not (said or view.documents):
            raise Inconclusive(f"{self._tool} answered with neither JSON nor text")
        return said


def _plain(document: object) -> object:
    """Models and records become dicts. A list's entries stay as they are."""
    if isinstance(document, tuple) and fields_of(document) is None:
        return list(document)
    if (fields := fields_of(document)) is None:
        return document
    plain = {str(name): _plain(value) for name, value in fields.items()}
    declared = type(document).model_fields if isinstance(document, BaseModel) else {}
    return plain | {field.alias: plain[name] for name, field in declared.items() if field.alias}


def _parsed(option: str, given: Any) -> Any:
    if isinstance(given, Mapping):
        return {str(name): _parsed(f"{option}.{name}", value) for name, value in given.items()}
    if isinstance(given, list):
        return [_parsed(f"{option}.{at}", value) for at, value in enumerate(given)]
    if not isinstance(given, str | int | float | None):
        raise ContractError(f"{option}: must be JSON; in YAML, put a date in quotes")
    return Template(option, given) if isinstance(given, str) else given


def _templates_in(value: object) -> Iterator[Template]:
    if isinstance(value, Template):
        yield value
    elif isinstance(value, dict | list):
        for member in value.values() if isinstance(value, dict) else value:
            yield from _templates_in(member)


def _filled(value: Any, values: Placeholders) -> Any:
    if isinstance(value, dict):
        return {name: _filled(member, values) for name, member in value.items()}
    if isinstance(value, list):
        return [_filled(member, values) for member in value]
    if not isinstance(value, Template):
        return value
    paths = arguments_of([value])
    if paths and value.is_one_placeholder:  # The argument stays a value, of any JSON type.
        if (given := values.kept.get(paths[0])) is None:
            raise Inconclusive(f"{{{paths[0]}}} is not set")
        return given
    pasted = {path: values.kept.get(path) for path in paths}
    if "op.tenant" in value.names and not value.is_one_placeholder:
        pasted["op.tenant"] = values.tenant  # The config may read the tenant from an argument.
    for path, given in pasted.items():
        # The model wrote the argument, and the text around it may be a query or a command.
        if not _PLAIN_WORD.fullmatch(str(given)):
            raise Inconclusive(f"{{{path}}} is more than a plain word, so it is not put into text")
    return value.fill(values)
