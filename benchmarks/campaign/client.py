"""The provider's client, the same for every contender. It has no retry of its own."""

import json
from contextlib import closing
from dataclasses import dataclass
from http.client import HTTPConnection, HTTPException

from benchmarks.campaign.faults import CALL_TIMEOUT


class Transient(Exception):
    """A timeout, a broken connection or a 5xx: what one retries."""


class KeyReused(Exception):
    """The provider knows the key, from a request with other content."""


@dataclass(frozen=True)
class Client:
    port: int
    keys: bool

    def send(self, order, text, key):
        headers = {"Idempotency-Key": key} if self.keys else {}
        return self._request("POST", order, text.encode(), headers)["id"]

    def find(self, order):
        return self._request("GET", order, None, {})

    def _request(self, method, order, body, headers):
        try:
            with closing(HTTPConnection("127.0.0.1", self.port, CALL_TIMEOUT)) as connection:
                connection.request(method, f"/orders/{order}", body, headers)
                response = connection.getresponse()
                data = response.read()
        except (OSError, HTTPException) as error:
            raise Transient(type(error).__name__) from error
        if response.status == 422:
            raise KeyReused
        if response.status != 200:
            raise Transient(response.status)
        return json.loads(data)
