"""A payments API. Charges honour `Idempotency-Key` and can be looked up; `/refunds` does neither.

The refunds of one charge can be looked up. They take no key, so only the guard stops a second.
"""

import json
import re
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any
from urllib.parse import parse_qs, urlsplit

from otel_effects.demo.script import Fault, ServerState, task_of

_REFUNDS_OF_A_CHARGE = re.compile(r"/charges/(\w+)/refunds")


class _Server(ThreadingHTTPServer):
    def __init__(self, state: ServerState) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.state = state
        self.payments: list[dict[str, Any]] = []
        self.by_key: dict[str, dict[str, Any]] = {}
        self.refunds: list[dict[str, Any]] = []


class _Handler(BaseHTTPRequestHandler):
    server: _Server

    def do_GET(self) -> None:
        if charge := _REFUNDS_OF_A_CHARGE.fullmatch(self.path):
            self._answer(
                HTTPStatus.OK, [r for r in self.server.refunds if r["charge"] == charge[1]]
            )
            return
        (order,) = parse_qs(urlsplit(self.path).query)["order"]
        if task_of(order).lookup_down:
            self._answer(HTTPStatus.SERVICE_UNAVAILABLE, {})
        else:
            self._answer(HTTPStatus.OK, [p for p in self.server.payments if p["order"] == order])

    def do_POST(self) -> None:
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if charge := _REFUNDS_OF_A_CHARGE.fullmatch(self.path):
            self._refund(charge[1], request)
            return
        state = self.server.state
        fault = state.receive(request["order"])
        if fault is Fault.DECLINE:
            self._answer(HTTPStatus.PAYMENT_REQUIRED, {})
            return

        key = self.headers.get("Idempotency-Key") if self.path == "/charges" else None
        with state.lock:
            payment = earlier = self.server.by_key.get(key or "")
            if payment is None:
                payment = {**request, "id": f"pay_{len(self.server.payments) + 1}"}
                self.server.payments.append(payment)
                state.commit(request["order"])
                if key:
                    self.server.by_key[key] = payment

        if fault is Fault.KILL_CALLER:
            state.kill_caller()
        elif fault is not Fault.LOSE_RESPONSE:  # Else the connection closes with no answer.
            self._answer(HTTPStatus.OK, {**payment, "replayed": earlier is not None})

    def _refund(self, charge: str, request: dict[str, Any]) -> None:
        with self.server.state.lock:
            refund = {**request, "id": f"re_{len(self.server.refunds) + 1}", "charge": charge}
            self.server.refunds.append(refund)
        self.server.state.say(f"the payments server has refunded {charge}, as {refund['id']}")
        self._answer(HTTPStatus.OK, refund)

    def _answer(self, status: HTTPStatus, content: object) -> None:
        body = json.dumps(content).encode()
        self.send_response(status)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_: object, **__: object) -> None:
        """Silences the request log, which would clutter the demo's output."""


@contextmanager
def serve_payments(state: ServerState) -> Iterator[int]:
    """Yields the port."""
    with _Server(state) as server:
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield server.server_port
        finally:
            server.shutdown()
