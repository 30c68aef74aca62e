"""Signing in to the page, and out."""

from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import RedirectResponse, Response
from starlette.routing import Route

from otel_effects.store.errors import StoreError
from otel_effects_processor.auth import OPERATOR_TOKEN
from otel_effects_processor.log import log_failure
from otel_effects_processor.web.ui.forms import read_fields
from otel_effects_processor.web.ui.links import own_address
from otel_effects_processor.web.ui.session import Visitor, delete_cookies
from otel_effects_processor.web.ui.site import Site

_NOT_ENDED = (
    "this browser is signed out, but the store is unavailable, so a copy of its cookie would still "
    "be accepted until it expires"
)


class SignInPages:
    def __init__(self, site: Site) -> None:
        self._site = site
        self.routes = [
            Route("/sign-in", self._form),
            Route("/sign-in", self._sign_in, methods=["POST"]),
            Route("/sign-out", self._sign_out, methods=["POST"]),
        ]

    def _form(self, request: Request) -> Response:
        if self._site.access.operator_token is None:
            raise HTTPException(404, f"nobody signs in until the processor has {OPERATOR_TOKEN}")
        if self._site.visitor(request).is_operator:
            return RedirectResponse(own_address(request.query_params.get("back")), 303)
        return self._site.page(request, "sign_in", wrong=False)

    async def _sign_in(self, request: Request) -> Response:
        fields = await read_fields(request)
        back = own_address(fields.get("back"))
        if not self._site.access.is_operator(fields.get("token", "").strip()):
            return self._site.page(request, "sign_in", 401, back=back, wrong=True)
        response = RedirectResponse(back, 303)
        sessions = self._site.sessions
        sessions.set_cookie(request, response, sessions.new_visitor(request))
        return response

    async def _sign_out(self, request: Request) -> Response:
        await read_fields(request)
        response: Response = RedirectResponse("/", 303)
        try:
            await run_in_threadpool(self._site.sessions.end, request)
        except StoreError as error:
            log_failure("signing out", error)
            request.state.visitor = Visitor()
            response = self._site.problem(request, HTTPException(503, _NOT_ENDED))
        delete_cookies(response)
        return response
