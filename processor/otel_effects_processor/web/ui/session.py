"""Who is at the page. The cookie is signed with the operator token, so any replica can check it,
and a new token signs everyone out."""

import hmac
import secrets
from dataclasses import dataclass
from urllib.parse import quote, unquote

from starlette.requests import Request
from starlette.responses import Response

from otel_effects_processor.auth import Access, bearer, same_secret
from otel_effects_processor.dependencies import Dependencies
from otel_effects_processor.storage import signed_out
from otel_effects_processor.web.parsing import name_from_proxy

LIFETIME = 12 * 3600
_COOKIE, _NAME_COOKIE = "otel_effects_session", "otel_effects_name"


@dataclass(frozen=True, slots=True, kw_only=True)
class Visitor:
    session_id: str | None = None
    form_key: str | None = None  # The CSRF token that a session's forms must carry.
    has_bearer: bool = False
    name: str | None = None  # From the sign-in proxy if there is one, and else as last typed.

    @property
    def is_operator(self) -> bool:
        return self.has_bearer or self.form_key is not None


class Sessions:
    def __init__(self, access: Access, deps: Dependencies) -> None:
        self._access = access
        self._deps = deps

    def new_visitor(self, request: Request) -> Visitor:
        """Begins a session. Call it only for someone who has given the operator token."""
        expires = int(self._deps.clock()) + LIFETIME
        return self._visitor(request, f"{expires}-{secrets.token_hex(8)}")

    def set_cookie(self, request: Request, response: Response, visitor: Visitor) -> None:
        assert visitor.session_id is not None
        value = f"{visitor.session_id}.{self._sign(visitor.session_id)}"
        _set_cookie(request, response, _COOKIE, value)

    def end(self, request: Request) -> None:
        """Refuse every copy of the request's cookie, on every replica. Raises `StoreError`."""
        if session_id := self._session_id(request):
            with self._deps.store.write(durable=True) as session:
                signed_out.add(session, session_id, _expiry(session_id))

    def visitor(self, request: Request) -> Visitor:
        """Raises `StoreError` if it cannot tell whether the session has ended."""
        if session_id := self._session_id(request):
            with self._deps.store.read() as session:
                session_id = None if signed_out.holds(session, session_id) else session_id
        return self._visitor(request, session_id)

    def apparent_visitor(self, request: Request) -> Visitor:
        """For drawing a page while the store fails. It must allow nothing."""
        return self._visitor(request, self._session_id(request))

    def _visitor(self, request: Request, session_id: str | None) -> Visitor:
        header, typed = self._access.user_header, unquote(request.cookies.get(_NAME_COOKIE, ""))
        return Visitor(
            session_id=session_id,
            form_key=session_id and self._sign(f"form {session_id}"),
            has_bearer=self._access.is_operator(bearer(request.headers.get("authorization"))),
            name=name_from_proxy(request, header) if header else typed,
        )

    def _session_id(self, request: Request) -> str | None:
        session_id, _, signature = request.cookies.get(_COOKIE, "").partition(".")
        if self._access.operator_token is None or not session_id[:1].isdecimal():
            return None
        if not same_secret(signature, self._sign(session_id)):
            return None
        return session_id if _expiry(session_id) > self._deps.clock() else None

    def _sign(self, text: str) -> str:
        assert self._access.operator_token is not None
        return hmac.new(self._access.operator_token.encode(), text.encode(), "sha256").hexdigest()


def remember_name(request: Request, response: Response, name: str) -> None:
    _set_cookie(request, response, _NAME_COOKIE, quote(name, safe=""))


def delete_cookies(response: Response) -> None:
    response.delete_cookie(_COOKIE)
    response.delete_cookie(_NAME_COOKIE)


def is_cross_site(request: Request) -> bool:
    """Whether the browser reports another origin. A second defence, beside the form key."""
    if site := request.headers.get("sec-fetch-site"):
        return site not in ("same-origin", "none")
    origin = request.headers.get("origin")
    return origin is not None and origin.partition("://")[2] != request.headers.get("host")


def _set_cookie(request: Request, response: Response, name: str, value: str) -> None:
    https = "https" in (request.url.scheme, request.headers.get("x-forwarded-proto"))
    # Lax, since a link from a dashboard or an alert must arrive signed in.
    response.set_cookie(name, value, LIFETIME, secure=https, httponly=True, samesite="lax")


def _expiry(session_id: str) -> int:
    return int(session_id.partition("-")[0])
