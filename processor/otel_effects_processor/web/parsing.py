"""What the API and the page share: reading a request, and saying what is wrong with it."""

from collections.abc import Mapping
from typing import TypeVar

from pydantic import BaseModel, ValidationError
from starlette.convertors import PathConvertor, register_url_convertor
from starlette.exceptions import HTTPException
from starlette.requests import Request

from otel_effects_processor.receiver.http import read_body

MAX_BODY = 64 * 1024

_Model = TypeVar("_Model", bound=BaseModel)


class _AnyText(PathConvertor):
    regex = "(?s:.*)"  # An id may hold a line break, which `path` would not match, or would drop.


register_url_convertor("any_text", _AnyText())
ID = "{id:any_text}"


def parse(model: type[_Model], given: Mapping[str, str] | bytes) -> _Model:
    """An empty field, as a form sends one, is the same as none."""
    try:
        if isinstance(given, bytes):
            return model.model_validate_json(given)
        return model.model_validate({name: value for name, value in given.items() if value})
    except ValidationError as error:
        problem = error.errors()[0]
        field = ".".join(map(str, problem["loc"])) or "the body"
        raise HTTPException(400, f"{field}: {problem['msg']}") from None


async def small_body(request: Request, limit: int = MAX_BODY) -> bytes:
    if (body := await read_body(request, limit)) is None:
        raise HTTPException(413, f"the body is over the limit of {limit} bytes")
    return body


def name_from_proxy(request: Request, header: str) -> str | None:
    """None unless there is one such header. A proxy that appends leaves the client's in place."""
    values = request.headers.getlist(header)
    if len(values) != 1:
        return None
    try:
        return values[0].encode("latin-1").decode().strip() or None
    except UnicodeDecodeError:
        return values[0].strip()


def no_name_in(header: str) -> str:
    return f"the request has no single {header} header; send it through the sign-in proxy"
