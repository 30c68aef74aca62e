"""A webhook's receiver on loopback, which keeps what it is sent."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

SECRET = "s3cret-path"


class Webhook:
    def __init__(self):
        self.received = []  # Every body, whatever the answer was.
        self.headers = []
        self.answers = []  # For each coming request: a status and headers, or None to hang up.
        self.before_answering = lambda: None
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._server.webhook = self
        self.url = f"http://127.0.0.1:{self._server.server_port}/{SECRET}"

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=[0.02], daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        webhook = self.server.webhook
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
