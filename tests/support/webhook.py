"""A webhook's receiver on loopback, which keeps what it is sent."""

import json
from http.server import BaseHTTPRequestHandler

from tests.support.loopback import LoopbackServer

SECRET = "s3cret-path"


class Webhook(LoopbackServer):
    def __init__(self):
        super().__init__(_Handler, f"/{SECRET}")
        self.received = []  # Every body, whatever the answer was.
        self.headers = []
        self.answers = []  # For each coming request: a status and headers, or None to hang up.
        self.before_answering = lambda: None


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        webhook = self.server.owner
        webhook.headers.append(self.headers)
        webhook.received.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
        webhook.before_answering()
        if answer := webhook.answers.pop(0) if webhook.answers else (200, {}):
            self.send_response(answer[0])
            for name, value in {**answer[1], "Content-Length": "0"}.items():
                self.send_header(name, value)
            self.end_headers()

    def log_message(self, *_):
        """Keep the access log out of the tests' output."""
