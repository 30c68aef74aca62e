"""Reads a JSON list page by page, whatever fetches the pages. An unclear end is `Inconclusive`."""

import re
from collections.abc import Callable, Iterator, Mapping
from types import MappingProxyType
from typing import Annotated, Any, NamedTuple, Self

from pydantic import Field, PlainValidator, StrictStr, model_validator

from otel_effects.contracts.errors import Inconclusive
from otel_effects.contracts.paths import MISSING, check_path, dig
from otel_effects.contracts.template import as_text
from otel_effects.contracts.validation import Section

MAX_PAGES = 200
# The names of the parameter or argument that sets the size of a page.
PAGE_SIZE = r"(?i:limit|per_?page|page_?(?:size|len)|max_?results|\$top)"
# The names that APIs commonly give to their paging fields, in lower case and without separators.
_MORE = re.compile(r"next.*|(has|is)?(more|next|truncated).*")
# These may also point backwards, or at the page itself.
_POINTER = re.compile(r".*cursor|continuation.*|after|marker|pagetoken|lastevaluatedkey")
_IS_LAST = re.compile(r"(is)?last(page)?|done")  # These tell of more pages by being false.
_SUCCEEDED = re.compile(r"ok|success")
_FAULT = re.compile(r"errors?|(has|is)?incomplete.*")
_TOTAL = re.compile(r"count|total(count|items|results|size|elements|entries|records)?")
_PAGES = re.compile(r"(total|num)?pages|pagecount|lastpage")
_Path = Annotated[str, PlainValidator(check_path)]


class Position(NamedTuple):
    """Which page to fetch: the one at `link`, or else the first request with `parameters` set."""

    parameters: tuple[tuple[str, str | int], ...] = ()
    link: str | None = None
    is_first: bool = False


class Page(NamedTuple):
    """`link` and `fields` are what came beside the body, as in HTTP's headers."""

    body: Any
    link: str | None = None
    fields: Mapping[str, str] = MappingProxyType({})
    size: int | None = None  # The most entries that the request has asked for.


class FullPage(Inconclusive):
    """The only page is full, and nothing says whether the list goes on."""


# None says that there is no such list, which only the first page can tell.
Fetch = Callable[[Position], Page | None]


class Pages(Section, frozen=True):
    """The `pages` setting. With no `first`, `cursor` or `link`, each page's own link is followed.

    Attributes:
        parameter: The parameter that takes the page number or the cursor.
        first: The number of the first page. The list ends at an empty page.
        cursor: The path to the next page's cursor.
        link: The path to the next page's URL.
        more: The path to a field that is false or empty on the last page.
        limit: The most pages to read.
    """

    parameter: Annotated[StrictStr, Field(min_length=1)] = ""
    first: Annotated[int, Field(ge=0, le=1, strict=True)] | None = None
    cursor: _Path = ""
    link: _Path = ""
    more: _Path = ""
    limit: Annotated[int, Field(ge=1, le=MAX_PAGES, strict=True)] = 20

    @model_validator(mode="after")
    def _check_style(self) -> Self:
        styles = [self.first is not None, bool(self.cursor), bool(self.link)]
        if sum(styles) > 1 or bool(self.parameter) != any(styles[:2]):
            raise ValueError(
                "must be {parameter: page, first: 1}, {parameter: after, cursor: PATH} or "
                "{link: PATH}"
            )
        return self

    def read(self, fetch: Fetch, items: str) -> Iterator[list[Any]]:
        """The entries of each page. Raises `Inconclusive` after them if there may be others."""
        numbered = () if self.first is None else ((self.parameter, self.first),)
        position = Position(numbered, is_first=True)
        asked, listed, total = {position}, 0, 0
        for count in range(1, self.limit + 1):
            if (page := fetch(position)) is None:
                return
            found = required(page.body, items, "items")
            if not isinstance(found, list | Mapping):
                raise Inconclusive("items: the lookup's answer has no list or entry at that path")
            entries = found if isinstance(found, list) else [found]
            yield entries

            # The fields of a single entry, such as `next_delivery`, say nothing about pages.
            fields = [*_fields(page.body), *_fields(page.fields)] if entries is found else []
            if any(map(_reports_a_fault, fields)):
                raise Inconclusive("the lookup's answer reports errors, or that it is incomplete")
            listed, total = listed + len(entries), max(total, _largest(_TOTAL, fields))
            if (following := self._following(page, count, bool(entries))) is None:
                if total > listed:
                    raise Inconclusive("the lookup listed fewer entries than its total; see pages")
                if page.link or self._tells_of_more(page, count, fields):
                    raise Inconclusive("the lookup's answer has further pages; see pages")
                if count == 1 and len(entries) == page.size and not self._tells_the_end(fields):
                    raise FullPage("the lookup's only page is full, so more may follow; see pages")
                return
            if following in asked:
                raise Inconclusive("the lookup's pages lead round in a loop")
            asked.add(position := following)
        raise Inconclusive(f"the list has over {self.limit} pages; narrow it, or raise pages.limit")

    def _following(self, page: Page, count: int, has_entries: bool) -> Position | None:
        if self.more and not required(page.body, self.more, "pages.more"):
            return None
        following = None
        if self.first is not None:
            following = Position(((self.parameter, self.first + count),)) if has_entries else None
        elif not (path := self.cursor or self.link):
            following = Position(link=page.link) if page.link else None
        elif (pointer := dig(page.body, path)) not in (MISSING, None, ""):
            if isinstance(pointer, bool) or not isinstance(pointer, str | int):
                raise Inconclusive(f"pages: {path} is neither text nor an integer in the answer")
            by_cursor = Position(((self.parameter, pointer),))
            following = by_cursor if self.cursor else Position(link=str(pointer))
        if self.more and following is None:
            raise Inconclusive(f"pages: {self.more} tells of a page to which nothing leads")
        return following

    def _tells_the_end(self, fields: list["_Field"]) -> bool:
        """Whether the settings or the answer have a way to say that a page is the last."""
        names = _MORE, _IS_LAST, _TOTAL, _PAGES
        in_answer = any(name.fullmatch(field.name) for name in names for field in fields)
        return in_answer or bool(self.more or self.cursor or self.link)

    def _tells_of_more(self, page: Page, count: int, fields: list["_Field"]) -> bool:
        """Whether a page that seems to be the last has a sign of another way of paging."""
        path = self.cursor or self.link
        # Nothing has shown yet that the list is paged in the way that the settings say.
        untried = count == 1 and (not path or dig(page.body, path) is MISSING)
        return _largest(_PAGES, fields) > count or any(
            _says_more(field) or (untried and _is_pointer(field))
            for field in fields
            if field.path != path
        )


def required(value: object, path: str, option: str) -> object:
    if (found := dig(value, path)) is MISSING:
        raise Inconclusive(f"{option}: the lookup's answer has no {path}")
    return found


class _Field(NamedTuple):
    path: str
    name: str  # In lower case, and without separators.
    value: object


def _fields(envelope: object, prefix: str = "") -> Iterator[_Field]:
    """The fields at any depth, except those inside lists."""
    for key, value in envelope.items() if isinstance(envelope, Mapping) else ():
        yield _Field(prefix + key, re.sub("[^a-z]", "", key.lower().rpartition(".")[2]), value)
        yield from _fields(value, f"{prefix}{key}.")


def _reports_a_fault(field: _Field) -> bool:
    if field.value is False:
        return bool(_SUCCEEDED.fullmatch(field.path))
    return bool(field.value and _FAULT.fullmatch(field.name))


def _says_more(field: _Field) -> bool:
    if field.value is False:
        return bool(_IS_LAST.fullmatch(field.name))
    if field.name in ("link", "links") and isinstance(field.value, list):
        return any(dig(link, "rel") == "next" for link in field.value)
    return bool(field.value and _MORE.fullmatch(field.name))


def _is_pointer(field: _Field) -> bool:
    if field.name == "offset" and isinstance(field.value, str):  # Airtable's cursor is named so.
        return bool(field.value) and not field.value.isdecimal()
    return bool(field.value and _POINTER.fullmatch(field.name))


def _largest(names: re.Pattern[str], fields: list[_Field]) -> int:
    texts = (as_text(field.value) or "" for field in fields if names.fullmatch(field.name))
    return max((int(text) for text in texts if re.fullmatch("[0-9]{1,18}", text)), default=0)
