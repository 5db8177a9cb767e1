"""An HTTP proxy on loopback that puts faults between a client and a real storage server."""

import http.client
import threading
from contextlib import suppress
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote

from tests.sandbox import until


@dataclass
class Request:
    method: str
    path: str
    headers: dict  # with lower-case names
    body: bytes


class Server(ThreadingHTTPServer):
    """Answers each request with `answer(request)`: (status, headers, body), or None to hang up."""

    request_queue_size = 128

    def __init__(self, answer):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.answer = answer
        self.busy = set()
        self.url = f"http://127.0.0.1:{self.server_port}"

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def drain(self):
        """Wait for the requests that a killed client had sent."""
        until(lambda: not self.busy, "the last requests")

    def handle_error(self, request, client_address):
        """Clients get killed on purpose."""


class Proxy(Server):
    """Set `fault` to a function of a request and `forward`; it answers in the proxy's place."""

    def __init__(self, port):
        super().__init__(lambda request: self.fault(request, self.forward))
        self.port = port
        self.heal()

    def heal(self):
        self.fault = lambda request, forward: forward(request)

    def forward(self, request):
        connection = http.client.HTTPConnection("127.0.0.1", self.port)
        try:
            # The Host header stays, as the signature covers it.
            connection.request(request.method, request.path, request.body, request.headers)
            reply = connection.getresponse()
            return reply.status, dict(reply.getheaders()), reply.read()
        finally:
            connection.close()


def refusal(status, code, more=""):
    """An error as S3 words it."""
    return status, {}, f"<Error><Code>{code}</Code>{more}</Error>".encode()


def as_google(request, forward):
    """A stand-in for Google Cloud Storage, whose XML API is S3's but for a few headers."""
    if request.headers.pop("authorization", None) != "Bearer dummy-token":
        return 401, {}, b""
    if request.headers.pop("x-goog-if-generation-match", None) == "0":
        request.headers["if-none-match"] = "*"
    if original := request.headers.pop("x-goog-copy-source", None):
        request.headers["x-amz-copy-source"] = unquote(original).replace(" ", "%20")
    return forward(request)


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def _serve(self):
        headers = {name.lower(): value for name, value in self.headers.items()}
        length = int(headers.get("content-length", 0))
        body = self.rfile.read(length)
        whole = len(body) == length
        self.server.busy.add(self)
        try:
            reply = whole and self.server.answer(Request(self.command, self.path, headers, body))
        finally:
            self.server.busy.discard(self)
        if not reply:
            self.close_connection = True
            return
        status, headers, body = reply
        headers = {k.title(): v for k, v in headers.items() if k.lower() != "transfer-encoding"}
        if self.command != "HEAD":
            headers["Content-Length"] = len(body)
        with suppress(ConnectionError):
            self.send_response_only(status)
            for name, value in headers.items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(body)

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = _serve

    def log_message(self, *_):
        pass
