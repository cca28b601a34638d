"""A small HTTP server on the loopback address, which stands in for a remote service."""

import json
import threading
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from email.message import Message
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

DROP = object()
"""Returned by a handler to close the connection with no reply."""


@dataclass
class Request:
    method: str
    path: str
    headers: Message
    body: bytes

    def json(self):
        return json.loads(self.body)


@contextmanager
def serve(respond):
    """Yield the address of a server. `respond(request)` gives (status, body[, headers]) or DROP."""

    class Handler(BaseHTTPRequestHandler):
        def answer(self):
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            reply = respond(
                Request(self.command, unquote(urlsplit(self.path).path), self.headers, body)
            )
            if reply is DROP:
                return
            status, content, *extra = reply
            content = content if isinstance(content, bytes) else json.dumps(content).encode()
            headers = {"Content-Type": "application/json", "Content-Length": len(content)}
            # A client that timed out has gone by now.
            with suppress(ConnectionError):
                self.send_response(status)
                for name, value in {**headers, **dict(*extra)}.items():
                    self.send_header(name, str(value))
                self.end_headers()
                self.wfile.write(b"" if self.command == "HEAD" else content)

        do_GET = do_HEAD = do_POST = do_PUT = answer

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()
