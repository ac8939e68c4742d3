"""A receiver of messages on loopback, which the test can take down."""

import json
import threading
from dataclasses import dataclass
from email.message import Message
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

TOKEN = "s3cretT0ken"


@dataclass
class Received:
    method: str
    path: str
    headers: Message
    body: dict | None
    status: int


class Receiver:
    def __init__(self):
        self.requests = []
        self.status, self.headers = 200, {}
        receiver = self

        class Handler(BaseHTTPRequestHandler):
            def answer(self):
                body, status = self.rfile.read(int(self.headers.get("Content-Length", 0))), receiver.status
                receiver.requests.append(
                    Received(self.command, self.path, self.headers, json.loads(body or "null"), status)
                )
                self.send_response(status, f"about {self.path}")
                for header in receiver.headers.items():
                    self.send_header(*header)
                self.end_headers()
                self.wfile.write(self.path.encode())  # A real one may quote the token too.

            do_GET = do_POST = answer  # noqa: N815

            def log_message(self, *_):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.address = f"127.0.0.1:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, args=[0.01], daemon=True).start()

    def url(self, scheme="http"):
        return f"{scheme}://{self.address}/{TOKEN}"

    @property
    def taken(self):
        return [each.body for each in self.requests if each.status == 200]

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()
