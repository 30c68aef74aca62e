"""What every address of the page needs: who is asking, what they may do, and a page drawn."""

from http import HTTPStatus

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response

from otel_effects_processor.auth import Access
from otel_effects_processor.web.queries import OperationQueries
from otel_effects_processor.web.ui.forms import ActForm, Refusal
from otel_effects_processor.web.ui.links import address_of, own_address
from otel_effects_processor.web.ui.render import Renderer
from otel_effects_processor.web.ui.session import Sessions, Visitor, remember_name


class Site:
    def __init__(self, queries: OperationQueries, access: Access, trace_url: str | None) -> None:
        self.queries = queries
        self.access = access
        self.sessions = Sessions(access, queries.deps)
        self._render = Renderer(trace_url)

    def visitor(self, request: Request, form: ActForm | None = None) -> Visitor:
        """The right token in `form` begins a session, whose cookie `with_cookies` then sets."""
        if not hasattr(request.state, "visitor"):
            signs_in = form is not None and self.access.is_operator(form.token)
            find = self.sessions.new_visitor if signs_in else self.sessions.visitor
            request.state.visitor = find(request)
        visitor: Visitor = request.state.visitor
        return visitor

    def with_cookies(self, request: Request, form: ActForm, response: Response) -> Response:
        if self.access.is_operator(form.token):
            self.sessions.set_cookie(request, response, self.visitor(request, form))
        if response.status_code < HTTPStatus.BAD_REQUEST and not self.access.user_header:
            remember_name(request, response, form.by.strip())
        return response

    def require_reader(self, request: Request) -> None:
        if not (self.visitor(request).is_operator or self.access.open_reads):
            raise HTTPException(401)

    def page(self, request: Request, name: str, status: int = 200, **values: object) -> Response:
        """It does not use the store, so that it can say when the store has failed."""
        visitor = getattr(request.state, "visitor", None) or self.sessions.apparent_visitor(request)
        shared = {
            "now": self.queries.deps.clock(),
            "visitor": visitor,
            "may_read": visitor.is_operator or self.access.open_reads,
            "acts_are_on": self.access.operator_token is not None,
            "user_header": self.access.user_header,
            "here": address_of(request),
            "back": own_address(request.query_params.get("back")),
            "q": "",
        }
        return self._render(name, status, **shared | values)

    def kept_form(self, request: Request, form: ActForm, refusal: Refusal) -> Response:
        """The form alone, for when its page cannot be drawn or may not be shown."""
        return self.page(request, "kept_form", refusal.status, form=form, refusal=refusal)

    def problem(self, request: Request, error: HTTPException) -> Response:
        if error.status_code == 401:
            return self.page(request, "sign_in", 401, back=address_of(request), wrong=False)
        return self.page(request, "problem", error.status_code, message=error.detail)
