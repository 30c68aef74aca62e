"""Templates, and the small pieces of wording that they call on."""

import re
import shlex

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup, escape
from starlette.responses import HTMLResponse

from otel_effects.core.evidence import SpanId
from otel_effects.core.explain import next_in_words, reason_in_words, timestamp
from otel_effects.ledger.acts import MAX_NOTE
from otel_effects_processor.web.ui import links, wording
from otel_effects_processor.web.ui.forms import escaped

# Were some text ever to escape its quoting, it could still run no script and load nothing.
_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; style-src 'self'; img-src 'self'; "
    "form-action 'self'; frame-ancestors 'none'; base-uri 'none'",
    "Cache-Control": "no-store",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}
_UNITS = ((86400, "d"), (3600, "h"), (60, "min"))


class Renderer:
    def __init__(self, trace_url: str | None) -> None:
        self._trace_url = trace_url
        self._templates = Environment(
            loader=PackageLoader(__package__),
            autoescape=True,
            undefined=StrictUndefined,
            trim_blocks=True,
            lstrip_blocks=True,
        )
        self._templates.filters |= {
            "duration": duration,
            "escaped": escaped,
            "number": "{:,}".format,
            "why": wording.why,
            "with_code": with_code,
            "moment": lambda seconds: timestamp(seconds)[:19].replace("T", " "),
            "next_in_words": next_in_words,
            "reason_in_words": reason_in_words,
            "shell": shlex.quote,
            "trace_url": self._link_to,
        }
        self._templates.globals |= {
            "url": links.url,
            "operation_url": links.operation_url,
            "run_url": links.run_url,
            "acts": wording.ACTS,
            "remedies": wording.REMEDIES,
            "max_note": MAX_NOTE,
        }

    def __call__(self, name: str, status: int = 200, **values: object) -> HTMLResponse:
        page = self._templates.get_template(f"{name}.html").render(values)
        return HTMLResponse(page, status, _HEADERS)

    def _link_to(self, ids: SpanId) -> str | None:
        url = self._trace_url
        return url and url.replace("{trace_id}", ids.trace).replace("{span_id}", ids.span)


def with_code(sentence: str) -> Markup:
    """For our own sentences, in which backticks mark code."""
    return Markup(re.sub("`([^`]+)`", r"<code>\1</code>", str(escape(sentence))))


def duration(seconds: float) -> str:
    for size, unit in _UNITS:
        if seconds >= 2 * size:
            return f"{seconds // size:.0f} {unit}"
    if 0 < seconds < 1:
        return f"{seconds * 1000:.0f} ms"
    return f"{max(0, round(seconds, 1 if seconds < 10 else 0)):g} s"
