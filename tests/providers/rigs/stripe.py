"""localstripe, behind the two things that it lacks: idempotency keys and search."""

import json
import re
import socket
import subprocess
import sys
from contextlib import contextmanager
from importlib.util import find_spec

import pytest

from otel_effects.providers import StripeContract
from tests.providers.rigs.wire import HttpRig, Request, answer, forward

# Its own launcher listens on every interface, and saves its state under one fixed name.
LAUNCH = """
import socket, sys
from aiohttp import web
from localstripe import resources, server
resources.Store.dump_to_disk = lambda self: None
web.run_app(server.app, sock=socket.socket(fileno=int(sys.argv[1])), print=None)
"""
GOOD_CARD, DECLINED_CARD = "4242424242424242", "4000000000000341"


@contextmanager
def localstripe():
    if find_spec("localstripe") is None:
        pytest.skip("localstripe is not installed")
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port, number = listener.getsockname()[1], listener.fileno()
        process = subprocess.Popen([sys.executable, "-c", LAUNCH, str(number)], pass_fds=[number])
    try:
        yield port
    finally:
        process.kill()
        process.wait()


class StripeRig(HttpRig):
    def __init__(self, stack, request):
        self.sdk = stripe = pytest.importorskip("stripe")
        request.getfixturevalue("monkeypatch").setattr(stripe, "enable_telemetry", False)
        super().__init__(stack)
        self._port = request.getfixturevalue("stripe_port")
        # Tests repeat each other's operation ids.
        forward(self._port, Request("DELETE", "/_config/data", {}, b""))
        self.stored = {}
        self.indexed = []
        self.error = stripe.APIConnectionError
        self.client = self.connect(self.url)
        self.direct = self.connect(f"http://127.0.0.1:{self._port}")
        self.customer = self.new_customer(GOOD_CARD)

    def connect(self, url, retries=0):
        addresses = {"api": url}
        return self.sdk.StripeClient(
            "sk_test_1", base_addresses=addresses, max_network_retries=retries
        )

    def new_customer(self, number):
        card = {"number": number, "exp_month": 12, "exp_year": 2099, "cvc": "123"}
        token = self.direct.v1.tokens.create(params={"card": card})
        return self.direct.v1.customers.create(params={"source": token.id}).id

    def write(self, request):
        key = request.headers["Idempotency-Key"]
        if key not in self.stored:
            self.stored[key] = request.body, forward(self._port, request)
            return self.stored[key][1]
        sent, (status, headers, body) = self.stored[key]
        if sent != request.body:
            return answer({"error": {"type": "idempotency_error"}}, 400)
        return status, headers | {"Idempotent-Replayed": "true"}, body

    def write_again(self, request):
        return forward(self._port, request)

    def read(self, request):
        if request.path.endswith("/search"):
            key, value = re.fullmatch(
                r"metadata\['(.*)'\]:'(.*)'", request.fields["query"]
            ).groups()
            data = [found for found in self.indexed if found["metadata"].get(key) == value]
            return answer({"object": "search_result", "data": data, "has_more": False})
        if request.path.endswith("/payment_intents"):  # localstripe cannot filter these by date.
            request.target = request.path + "?limit=100"
        return forward(self._port, request)

    def charges(self, customer=None):
        listed = self.direct.v1.charges.list(params={"customer": customer or self.customer})
        return [json.loads(str(charge)) for charge in listed.auto_paging_iter()]

    def held(self):
        return [charge["description"] for charge in self.charges()]

    def tool(self, **options):
        self.contract = charges = StripeContract(
            self.client.v1.charges, identity=["text"], **options
        )

        @charges
        def write(text, customer=self.customer):
            params = {"customer": customer, "amount": 500, "currency": "eur", "description": text}
            return charges.receipt(self.client.v1.charges.create(**charges.stamp(params)))

        return write
