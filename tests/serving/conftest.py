import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from tests.serving.stream import Stream


@pytest.fixture
def stream(tmp_path):
    """Sixteen calm days, and no version yet."""
    stream = Stream(tmp_path)
    stream.arrive(range(16))
    return stream


@pytest.fixture
def webhook():
    """A server that keeps what it is sent in `.received`, after failing as often as `.failures` says."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            server.failures -= 1
            server.received += [body] * (server.failures < 0)
            self.send_response(204 if server.failures < 0 else 503)
            self.end_headers()

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.received, server.failures = [], 0
        server.url = f"http://127.0.0.1:{server.server_port}/hook/s3cr3t-token"
        threading.Thread(target=server.serve_forever, args=[0.02]).start()
        yield server
        server.shutdown()
