"""Posts one route's notices to its webhook, at least once. The address is never logged."""

import logging

import requests

from otel_effects.config.notify import Route
from otel_effects.contracts.errors import Inconclusive
from otel_effects.contracts.template import Placeholders, Template
from otel_effects.telemetry.diagnostics import warn
from otel_effects_processor.dependencies import Dependencies
from otel_effects_processor.options import SetupError, checked_url
from otel_effects_processor.storage import notices
from otel_effects_processor.workers.messages import FORMATS
from otel_effects_processor.workers.otlp_client import TIMEOUT, seconds_to_wait

LEASE = 6 * TIMEOUT
_SHORTEST_PAUSE, _LONGEST_PAUSE = 5.0, 300.0
_LONGEST_RETRY_AFTER = 3600.0


class Notifier:
    def __init__(self, deps: Dependencies, name: str, route: Route, page_url: str) -> None:
        """Raises `SetupError` if the route's variables are missing or wrong."""
        self._deps, self._name, self._route, self._page_url = deps, name, route, page_url
        key = f"notify.{name}.url"
        self._url = checked_url(key, _filled(key, route.url), "http", "https")
        self._headers = {
            header: _filled(f"notify.{name}.headers.{header}", text).strip()
            for header, text in route.headers.items()
        }
        # urllib3 quotes the whole address when it warns of an answer with malformed headers.
        logging.getLogger("urllib3").setLevel(logging.ERROR)

    def notify(self) -> bool:
        """Send the message that is due, if any. The next one never follows at once."""
        store, clock = self._deps.store, self._deps.clock
        if (message := notices.claim(store, self._name, clock(), LEASE)) is None:
            return False
        failure, retry_after = self._post(message)
        pause = self._route.every
        if failure:
            warn(f"notify.{self._name} failed with {failure}; the message will be sent again")
            backoff = min(_SHORTEST_PAUSE * 2 ** min(message.failures, 10), _LONGEST_PAUSE)
            pause = max(backoff, min(retry_after, _LONGEST_RETRY_AFTER))
        notices.release(store, self._name, message, delivered=not failure, next_at=clock() + pause)
        return False

    def _post(self, message: notices.Message) -> tuple[str | None, float]:
        """Why it failed, if it did, and how long the receiver asks us to wait."""
        try:
            with requests.post(
                self._url,
                json=FORMATS[self._route.format](message, self._name, self._page_url),
                headers={"Idempotency-Key": message.id, **self._headers},
                timeout=TIMEOUT,
                allow_redirects=False,  # The 200 of a GET would pass for a delivery.
                stream=True,  # The answer's body is not read.
            ) as response:
                status, retry_after = response.status_code, response.headers.get("retry-after")
        except (OSError, ValueError) as error:  # Its text may quote the address or a header.
            return type(error).__name__, 0.0
        return None if 200 <= status < 300 else f"HTTP {status}", seconds_to_wait(retry_after)


def _filled(key: str, template: Template) -> str:
    try:
        return template.fill(Placeholders("", "", None, {}))
    except Inconclusive:
        variables = ", ".join(name.removeprefix("env.") for name in template.names)
        raise SetupError(f"{key}: set {variables} in the processor's environment") from None
