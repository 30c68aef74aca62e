"""The GET of one page of an HTTP lookup.

Arguments come from a model and links from a server, so neither may change the host. An unclear
answer is `Inconclusive`, never "no effect".
"""

import json
import re
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any
from urllib.parse import quote, unquote_plus, urlencode, urljoin, urlsplit

from otel_effects.contracts.errors import ContractError, Inconclusive
from otel_effects.contracts.matcher import Matcher
from otel_effects.contracts.template import Placeholders, Template
from otel_effects.providers.paging import PAGE_SIZE, Page, Position

if TYPE_CHECKING:
    from email.message import Message

MAX_BYTES = 4 * 1024 * 1024
_TIMEOUT = 20
_URL = re.compile(r"(https?://[^/?#{}@\s]+|\{env\.\w+\})([/?][^#\s]*)?")
_HEADER_NAME = re.compile(r"[\w-]+", re.ASCII)
_HEADER_VALUE = re.compile("[ -~]*")
# One link of a `Link` header (RFC 8288): its target, and its parameters.
_LINK = re.compile(r'<([^<>]*)>((?:[^<"]|"[^"]*")*)')
_REL_NEXT = re.compile(r"""\brel\s*=\s*["']?[^";,]*\bnext\b""", re.IGNORECASE)
_PAGING_HEADER = re.compile(
    r"(?:x-)?(?:pagination-|wp-|ms-)?"
    r"(total(?:-?count|-?pages)?|page-?count|has-?more|next-?(?:page|cursor|token)|continuation)"
)
_PAGE_SIZE = re.compile(rf"[?&]{PAGE_SIZE}=([0-9]{{1,9}})(?:&|$)")


class _Declined(Inconclusive):
    """It has the answer's status and headers, from which the probe reads a rate limit."""

    def __init__(self, status: int, headers: "Message") -> None:
        super().__init__(f"the lookup answered {status}")
        self.status, self.headers = status, headers


class LookupRequest:
    def __init__(
        self, url: object, headers: Mapping[str, Template], not_found: Matcher | None
    ) -> None:
        if not (parts := isinstance(url, str) and _URL.fullmatch(url)):
            raise ContractError(
                "lookup: must begin with https://HOST/ or {env.NAME}/, and hold no space, # or "
                "user name; other placeholders go in the path or the query"
            )
        if not all(map(_HEADER_NAME.fullmatch, headers)):
            raise ContractError("headers: a name is made of letters, digits, - and _")
        self._base, self._rest = Template("lookup", parts[1]), Template("lookup", parts[2] or "")
        self._headers, self._not_found = headers, not_found
        self.templates = [self._base, self._rest, *headers.values()]
        self.templates += not_found.templates if not_found else []

    def fetch(self, values: Placeholders, position: Position) -> Page | None:
        """None for a 404 on the first page that `not_found` holds for."""
        url = _page_url(self._url(values), position)
        status, headers, body = self._get(url, values)
        if status == 200:
            return Page(body, _next_link(headers, url), _paging_fields(headers), _page_size(url))
        if not position.is_first:
            raise Inconclusive("a later page of the lookup answered 404")
        if self._not_found and self._not_found.holds_for_entry(body, values, "not_found"):
            return None
        raise Inconclusive("the lookup answered 404, which may mean no access; see not_found")

    def _get(self, url: str, values: Placeholders) -> tuple[int, "Message", Any]:
        """Raises `Inconclusive` unless the status is 200 or 404."""
        # These are slow to import, and a config is read at start-up.
        from http.client import HTTPException
        from urllib import request
        from urllib.error import URLError

        headers = {"Accept": "application/json", "Cache-Control": "no-cache"}
        for name, template in self._headers.items():
            headers[name] = template.fill(values)
            if not _HEADER_VALUE.fullmatch(headers[name]):
                raise Inconclusive(f"the header {name} would hold more than printable ASCII")
        # No redirect handler is added, because a redirect would carry credentials to another host.
        opener = request.OpenerDirector()
        for handler in (request.ProxyHandler(), request.HTTPHandler(), request.HTTPSHandler()):
            opener.add_handler(handler)
        try:
            with opener.open(request.Request(url, headers=headers), timeout=_TIMEOUT) as response:
                if response.status not in (200, 404):
                    raise _Declined(response.status, response.headers)
                data = response.read(MAX_BYTES + 1)
        except (OSError, HTTPException, UnicodeError) as error:
            # Only the class is named, because the message may hold the URL, and that a secret.
            cause = error.reason if isinstance(error, URLError) else error
            raise Inconclusive(f"the lookup got no answer: {type(cause).__name__}") from None
        return response.status, response.headers, _json(data, response.status)

    def _url(self, values: Placeholders) -> str:
        base = self._base.fill(values).rstrip("/")
        url = base + self._rest.fill(values, lambda value: quote(value, safe=""))
        parts = urlsplit(url)
        if parts.scheme not in ("http", "https") or not parts.hostname:
            raise Inconclusive("the lookup URL does not begin with https://HOST")
        # Quoting does not help here: servers resolve %2E%2E too.
        if {".", ".."} & set(parts.path.split("/")):
            raise Inconclusive("an argument would lead the lookup to another path")
        return url


def _json(data: bytes, status: int) -> Any:
    if len(data) > MAX_BYTES:
        raise Inconclusive(f"the lookup's answer is larger than {MAX_BYTES} bytes")
    try:
        return json.loads(data)
    except ValueError:
        raise Inconclusive(f"the lookup answered {status}, and not in JSON") from None


def _page_url(first: str, position: Position) -> str:
    if position.link is not None:
        url = _resolved(first, position.link)
        if _origin(url) != _origin(first):
            raise Inconclusive(
                "the next page is at another scheme, host or port, which must not get the "
                "lookup's headers; use the server's own address in lookup, or set pages"
            )
        return url
    if not position.parameters:
        return first
    parts, ours = urlsplit(first), dict(position.parameters)
    pairs = filter(None, parts.query.split("&"))
    others = [pair for pair in pairs if unquote_plus(pair.partition("=")[0]) not in ours]
    return parts._replace(query="&".join([*others, urlencode(ours)])).geturl()


def _resolved(base: str, link: str) -> str:
    try:
        return urljoin(base, link)
    except ValueError:
        raise Inconclusive("the link to the next page is no URL") from None


def _origin(url: str) -> tuple[str, str]:
    """The host is compared as it is written, so no two parsers can disagree about it."""
    parts = urlsplit(url)
    default_port = ":443" if parts.scheme == "https" else ":80"
    return parts.scheme, parts.netloc.lower().removesuffix(default_port)


def _next_link(headers: "Message", url: str) -> str | None:
    text = ", ".join(headers.get_all("Link", []))
    targets = {target for target, about in _LINK.findall(text) if _REL_NEXT.search(about)}
    if len(targets) > 1 or (not targets and _REL_NEXT.search(text)):
        raise Inconclusive("the lookup's Link header does not name one next page")
    return _resolved(url, targets.pop().strip()) if targets else None


def _page_size(url: str) -> int | None:
    found = _PAGE_SIZE.search(url)
    return int(found[1]) if found else None


def _paging_fields(headers: "Message") -> dict[str, str]:
    """Headers such as `X-Total-Count`, under the names that a body would give them."""
    named = ((_PAGING_HEADER.fullmatch(name.lower()), value) for name, value in headers.items())
    fields = {name[1]: text for name, text in named if name and text.lower() not in ("false", "0")}
    if total := re.search(r"/([0-9]+)$", headers.get("Content-Range", "")):
        fields["total"] = total[1]
    return fields
