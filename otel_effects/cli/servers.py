"""The arguments with which a command names an MCP server."""

import re
from importlib.util import find_spec
from typing import TYPE_CHECKING, Annotated
from urllib.parse import urlsplit

import typer

from otel_effects.cli.output import BadUsage
from otel_effects.contracts.errors import ContractError, Inconclusive
from otel_effects.contracts.template import Placeholders, Template

if TYPE_CHECKING:
    from otel_effects.proxy.server import Server

CommandArgument = Annotated[
    list[str] | None,
    typer.Argument(metavar="[-- COMMAND...]", help="Starts the MCP server, on stdio."),
]
UrlOption = Annotated[
    str | None,
    typer.Option("--url", metavar="URL", help="The MCP server, on Streamable HTTP."),
]
HeaderOption = Annotated[
    list[str] | None,
    typer.Option(
        "--header",
        metavar="'NAME: VALUE'",
        help="Send it to --url. {env.NAME} is that variable's value. May be repeated.",
    ),
]


def named_server(
    command: list[str] | None,
    url: str | None,
    headers: list[str] | None,
    probe_headers: list[str] | None = None,
) -> "Server":
    from otel_effects.proxy.server import Server

    if bool(command) == bool(url):
        raise BadUsage("name one MCP server: its command after --, or its address with --url")
    if url is None and (headers or probe_headers):
        raise BadUsage("a header needs --url; a server on stdio gets this process's environment")
    return Server(
        command=command or (),
        url=url and _checked_url(url),
        headers=dict(_header("--header", text) for text in headers or ()),
        probe_headers=dict(_header("--probe-header", text) for text in probe_headers or ()) or None,
    )


def require_http() -> None:
    if find_spec("aiohttp") is None:
        raise BadUsage("Streamable HTTP needs aiohttp; install otel-effects with its extra `proxy`")


def _checked_url(url: str) -> str:
    """No message quotes the URL, because it may hold a secret."""
    require_http()
    try:
        parts = urlsplit(url.strip())
        if parts.scheme in ("http", "https") and parts.hostname and parts.port != 0:
            if parts.username is not None:
                raise BadUsage("--url must hold no user name; give credentials with --header")
            return parts.geturl()
    except ValueError:
        pass
    raise BadUsage("--url must begin with http://HOST or https://HOST")


def _header(flag: str, text: str) -> tuple[str, str]:
    name, colon, given = (part.strip() for part in text.partition(":"))
    try:
        value = Template(f"{flag} {name}", given).fill(Placeholders("", "", None, {})).strip()
    except (ContractError, Inconclusive) as error:
        raise BadUsage(f"{flag}: {error}") from None
    if not (colon and re.fullmatch(r"[\w-]+", name, re.ASCII) and re.fullmatch("[ -~]*", value)):
        raise BadUsage(f"{flag} must be written 'NAME: VALUE', in ASCII")
    return name.lower(), value
