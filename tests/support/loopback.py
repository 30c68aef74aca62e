"""An HTTP server on loopback, which runs on a thread for the length of a `with` block."""

import threading
from http.server import ThreadingHTTPServer


class LoopbackServer:
    """A handler finds this object as `self.server.owner`."""

    def __init__(self, handler, path=""):
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), handler)
        self._server.owner = self
        self.url = f"http://127.0.0.1:{self._server.server_port}{path}"

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=[0.02], daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()
