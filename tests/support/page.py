"""A person at the operator page, and a proxy to put in front of it."""

import http.client
import ssl
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import cycle

import trustme

from tests.support.processor import OPERATOR


class Person:
    """One tab. Controls are found by what a person reads on them."""

    def __init__(self, page, url, name="on-call"):
        self.page, self.url, self.name = page, url, name

    def open(self, address="/"):
        self.page.goto(self.url + address)
        return self

    def another_tab(self, name):
        return Person(self.page.context.new_page(), self.url, name)

    def sign_in(self, token=OPERATOR):
        self.page.get_by_label("Operator token").fill(token)
        self.press("Sign in")
        return self

    def press(self, name):
        with self.page.expect_navigation():
            self.page.get_by_role("button", name=name).click()

    def follow(self, name):
        with self.page.expect_navigation():
            self.page.get_by_role("link", name=name).first.click()

    def search(self, text):
        self.page.get_by_role("searchbox").fill(text)
        with self.page.expect_navigation():
            self.page.keyboard.press("Enter")

    def fill(self, act, note="looked at the provider", refs=()):
        """If somebody has decided already, this takes the further step to the form."""
        if self.page.locator(".steps").count():
            self.follow("ruling…")
        if not self.page.locator("#resolve form").is_visible():
            self.page.locator("#resolve summary").first.click()
        self.page.check(f"[name=act][value={act}]")
        for ref in refs:
            self.page.get_by_label(ref, exact=True).check()
        if self.page.locator("[name=by]").count():
            self.page.get_by_label("Who", exact=True).fill(self.name)
        self.page.locator("[name=note]").fill(note)

    def record(self, act, note="looked at the provider", refs=()):
        self.fill(act, note, refs)
        self.press("Record")

    def confirm(self):
        self.page.get_by_label("all the same").check()
        self.press("Record")

    def text(self, selector="main"):
        return self.page.inner_text(selector)

    def texts(self, selector):
        return self.page.locator(selector).all_inner_texts()

    @property
    def alert(self):
        return self.text("[role=alert]")

    @property
    def status(self):
        return self.text("[role=status]")

    @property
    def tools(self):
        return self.texts(".operations a.name")

    @property
    def offered(self):
        radios = self.page.locator("[type=radio]")
        return radios.evaluate_all("radios => radios.map(radio => radio.value)")

    @property
    def typed(self):
        act = self.page.locator("[name=act]:checked, [name=act][type=hidden]").input_value()
        return act, self.page.input_value("[name=by]"), self.page.input_value("[name=note]")

    @property
    def scrolls_sideways(self):
        return self.page.evaluate(
            "[document.documentElement, ...document.querySelectorAll('.scrolls')]"
            ".some(box => box.scrollWidth > box.clientWidth)"
        )


class _Forwarder(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_GET(self):
        proxy = self.server
        body = self.rfile.read(int(self.headers.get("content-length", 0)))
        headers = {name.lower(): value for name, value in self.headers.items()}
        headers |= {"x-forwarded-proto": "https", **proxy.added}
        replica = http.client.HTTPConnection(next(proxy.replicas), timeout=60)
        replica.request(self.command, self.path, body, headers)
        answer = replica.getresponse()
        content = answer.read()
        replica.close()
        self.send_response_only(answer.status)
        for name, value in answer.getheaders():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(content)

    do_POST = do_GET  # noqa: N815

    def log_message(self, *_):
        pass


class _Proxy(ThreadingHTTPServer):
    def handle_error(self, *_):
        """A browser hangs up on a request that it no longer wants."""


@contextmanager
def tls_proxy(*replicas, headers=None):
    """Gives its URL. It sends each request to the next replica, with `headers` set."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    trustme.CA().issue_cert("127.0.0.1").configure_cert(context)
    with _Proxy(("127.0.0.1", 0), _Forwarder) as proxy:
        proxy.socket = context.wrap_socket(
            proxy.socket, server_side=True, do_handshake_on_connect=False
        )
        proxy.replicas, proxy.added = cycle(r.http for r in replicas), headers or {}
        threading.Thread(target=proxy.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield f"https://127.0.0.1:{proxy.server_port}"
        finally:
            proxy.shutdown()
