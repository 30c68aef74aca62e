"""The config's key `notify`: where the processor says that operations need a person."""

import re
from collections.abc import Mapping
from fnmatch import fnmatchcase
from typing import Annotated, Literal

from pydantic import BeforeValidator, Field, PlainValidator

from otel_effects.contracts.durations import positive_seconds
from otel_effects.contracts.errors import ContractError
from otel_effects.contracts.template import Template
from otel_effects.contracts.validation import Names, Section, error_at, validate

_NAME = re.compile(r"[\w.-]{1,64}")
_ANY = ("*",)


def _secret(given: object) -> Template:
    """The text is not filled in here, since agents read the same file without the variables."""
    try:
        template = Template("", given)
    except ContractError:
        template = None
    if template is None or not all(name.startswith("env.") for name in template.names):
        raise ValueError('must be text in quotes, whose only placeholders are like "{env.NAME}"')
    return template


_Secret = Annotated[Template, PlainValidator(_secret)]


class Route(Section, frozen=True, arbitrary_types_allowed=True):
    """One entry of `notify`.

    Attributes:
        service: Names or shell patterns. An operation must match one of these and one of `tool`.
        every: The shortest time between two messages.
    """

    url: _Secret
    format: Literal["json", "slack"] = "json"
    service: Annotated[Names, Field(min_length=1)] = _ANY
    tool: Annotated[Names, Field(min_length=1)] = _ANY
    every: Annotated[float, BeforeValidator(positive_seconds)] = 60.0
    headers: dict[str, _Secret] = Field(default_factory=dict)

    @property
    def is_default(self) -> bool:
        return "*" in self.service and "*" in self.tool

    def matches(self, service: str, tool: str) -> bool:
        """The undo of a tool, `NAME.undo`, goes where the tool goes."""
        tools = tool, tool.removesuffix(".undo")
        return any(fnmatchcase(service, pattern) for pattern in self.service) and any(
            fnmatchcase(name, pattern) for name in tools for pattern in self.tool
        )


def route_for(routes: Mapping[str, Route], service: str, tool: str) -> str | None:
    """The name of the first route that matches."""
    return next((name for name, route in routes.items() if route.matches(service, tool)), None)


def checked_routes(section: object) -> dict[str, Route]:
    if not isinstance(section := section or {}, dict):
        raise ValueError("must map each route's name to its settings")
    routes: dict[str, Route] = {}
    for name, entry in ((str(key), entry) for key, entry in section.items()):
        if not _NAME.fullmatch(name):
            raise ValueError("a route's name is 1 to 64 letters, digits, dots, dashes or _")
        if default := next((other for other, route in routes.items() if route.is_default), None):
            raise error_at(name, f"is never reached, as {default} takes everything; put that last")
        try:
            routes[name] = validate(Route, entry)
        except ContractError as error:
            raise error_at(name, error) from None
    return routes
