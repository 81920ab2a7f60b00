"""An HTTP proxy on loopback that refuses every tunnel, as a company's does for a host that is not on its list."""

import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class _Handler(BaseHTTPRequestHandler):
    def do_CONNECT(self):
        self.server.requests.append(f"{self.requestline}\n{self.headers}")
        self.send_error(403)

    def log_message(self, *_):
        pass


class RefusingProxy(ThreadingHTTPServer):
    """Use it in a `with` block. `requests` has the first line and the headers of each request."""

    request_queue_size = 256

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.requests = []
        self.address = f"http://127.0.0.1:{self.server_port}"
        threading.Thread(target=self.serve_forever, kwargs={"poll_interval": 0.02}, daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()
