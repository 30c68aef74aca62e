"""The addresses of the page."""

from collections.abc import Mapping
from urllib.parse import quote, urlencode

from starlette.requests import Request

_OWN_PAGES = "/?", "/operations/", "/runs/", "/findings", "/many?"


def url(path: str, given: Mapping[str, object] | None = None, **changes: object) -> str:
    """Empty parameters are left out."""
    query = urlencode(
        {name: value for name, value in {**(given or {}), **changes}.items() if value}
    )
    return f"{path}?{query}" if query else path


def operation_url(operation_id: str, back: str = "/", **more: object) -> str:
    return url(f"/operations/{quote(operation_id, safe='')}", more, back=back != "/" and back)


def run_url(run_id: str, back: str = "/") -> str:
    return url(f"/runs/{quote(run_id, safe='')}", back=back != "/" and back)


def address_of(request: Request) -> str:
    path: str = request.scope["raw_path"].decode("latin-1")
    query = request.scope["query_string"].decode("latin-1")
    return f"{path}?{query}" if query else path


def own_address(address: str | None) -> str:
    """Anything but one of our pages becomes the queue, so that no link leads to another site."""
    return address if address and address.startswith(_OWN_PAGES) else "/"
