"""A shop that honours `Idempotency-Key`, and lists a customer's orders."""

from urllib.parse import unquote

import pytest

from otel_effects.providers import HttpContract
from tests.providers.rigs.wire import HttpRig, answer


class ShopRig(HttpRig):
    def __init__(self, stack, request):
        httpx = pytest.importorskip("httpx")
        super().__init__(stack)
        self.orders = []
        self.error = httpx.RemoteProtocolError
        self.client = stack.enter_context(httpx.Client(base_url=self.url, verify=False))
        monkeypatch = request.getfixturevalue("monkeypatch")
        monkeypatch.setenv("SHOP_URL", self.url)
        monkeypatch.setenv("SHOP_TOKEN", "s3cret")

    def write(self, request):
        key = request.headers["Idempotency-Key"]
        known = [order for order in self.orders if key and order["key"] == key]
        return answer(known[0]) if known else self.write_again(request)

    def write_again(self, request):
        key = request.headers["Idempotency-Key"]
        self.orders.append({"id": len(self.orders) + 1, "key": key, **request.fields})
        return answer(self.orders[-1])

    def read(self, request):
        """It ignores the filter in the query, as many do."""
        if request.headers["Authorization"] != "Bearer s3cret":
            return answer({"error": {"code": "not_found"}}, 404)
        customer = unquote(request.path.split("/")[2])
        data = [order for order in self.orders if order["customer"] == customer]
        return answer({"data": data, "has_more": False, "next": None, "total": len(data)})

    def held(self):
        return [order["sku"] for order in self.orders]

    def tool(self, **options):
        settings = {
            "lookup": "{env.SHOP_URL}/customers/{customer}/orders?key={op.key}&sku={text}",
            "headers": {"Authorization": "Bearer {env.SHOP_TOKEN}"},
            "items": "data",
            "match": {"key": "{op.key}"},
            "key_window": "24h",
        }
        self.contract = orders = HttpContract(identity=["text"], **settings | options)

        @orders
        def write(text, customer="ada"):
            order = {"customer": customer, "sku": text}
            return self.client.post("/orders", json=order, headers=orders.stamp()).json()

        return write
