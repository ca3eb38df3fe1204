"""A loopback proxy in front of the S3 test server, which fails in the ways that object stores do."""

import http.client
import re
import socket
import struct
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from enum import Enum, auto
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from harness.s3 import LOOPBACK, S3


class Fault(Enum):
    THROTTLE = auto()
    """503 SlowDown."""
    REFUSE = auto()
    """403, as for a key that was withdrawn."""
    RESET = auto()
    """The connection is reset before the server sees the request."""
    DROP_REPLY = auto()
    """The server carries the request out, and the connection is reset in place of its reply."""


@dataclass(frozen=True)
class Request:
    method: str
    path: str
    key_id: str | None
    body: bytes


Matcher = Callable[[Request], bool]


def write_of(pattern: str) -> Matcher:
    return lambda request: request.method in ("PUT", "POST") and bool(re.search(pattern, request.path))


def read_of(pattern: str) -> Matcher:
    return lambda request: request.method == "GET" and bool(re.search(pattern, request.path))


DATA_READ = read_of("/data/")
INDEX_WRITE = write_of("/_indices/")
PARTITION_DONE = write_of("/_index_builds/.*/partition-")
SEGMENT_DONE = write_of("/_index_builds/.*/segment-")
COMMIT = write_of(r"/_versions/\d+\.manifest$")


class Proxy(ThreadingHTTPServer):
    """Asks `rule` about each request. A rule may sleep or act, and returns a fault, or None to pass it on."""

    request_queue_size = 256

    def __init__(self, upstream: S3) -> None:
        super().__init__((LOOPBACK, 0), Relay)
        self.upstream = upstream
        self.s3 = S3(self.server_port)
        self.rule: Callable[[Request], Fault | None] = lambda _: None
        self.seen: list[tuple[Request, Fault | None]] = []
        # The path of each request that reached the server, and the bytes of both bodies.
        self.traffic: list[tuple[str, int]] = []

    def at(self, steps: Iterable[Matcher], act: Callable[[], Fault | None], then: Fault | None = None) -> None:
        """Waits for requests that match the steps in turn, and acts while it holds the last of them.

        Requests that arrive meanwhile wait, and all later ones meet the fault `then`.
        """
        ahead, turn = deque(steps), threading.Lock()

        def rule(request: Request) -> Fault | None:
            with turn:
                if not ahead:
                    return then
                if ahead[0](request):
                    ahead.popleft()
                return None if ahead else act()

        self.rule = rule

    def passed(self, matches: Matcher) -> list[Request]:
        return list(filter(matches, self.faulted(None)))

    def faulted(self, fault: Fault | None) -> list[Request]:
        """The requests that met this fault; with None, those that were passed on."""
        return [request for request, met in self.seen if met is fault]


@contextmanager
def proxy_for(upstream: S3) -> Iterator[Proxy]:
    with Proxy(upstream) as proxy:
        threading.Thread(target=proxy.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield proxy
        finally:
            proxy.shutdown()


class Relay(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: Proxy

    def handle(self) -> None:
        # Tests kill clients in the middle of a request.
        with suppress(ConnectionError):
            super().handle()

    def log_message(self, *_: object) -> None:
        pass

    def relay(self) -> None:
        length = int(self.headers.get("Content-Length", 0))
        body = self.rfile.read(length)
        if len(body) < length:
            return self.reset()
        signer = re.search(r"Credential=([^/]+)/", self.headers.get("Authorization", ""))
        request = Request(self.command, self.path, signer and signer[1], body)
        fault = self.server.rule(request)
        self.server.seen.append((request, fault))
        match fault:
            case Fault.THROTTLE:
                self.fail(503, "<Code>SlowDown</Code>")
            case Fault.REFUSE:
                # Amazon's reply repeats the key's id too.
                self.fail(403, f"<Code>InvalidAccessKeyId</Code><AWSAccessKeyId>{request.key_id}</AWSAccessKeyId>")
            case Fault.RESET:
                self.reset()
            case Fault.DROP_REPLY:
                self.forward(body)
                self.reset()
            case None:
                self.reply(*self.forward(body))

    do_DELETE = do_GET = do_HEAD = do_POST = do_PUT = relay

    def forward(self, body: bytes) -> tuple[int, dict[str, str], bytes]:
        # The Host header goes on unchanged, because the signature covers it.
        with closing(http.client.HTTPConnection(LOOPBACK, self.server.upstream.port, timeout=60)) as upstream:
            upstream.request(self.command, self.path, body, dict(self.headers))
            response = upstream.getresponse()
            reply = response.read()
        self.server.traffic.append((self.path, len(body) + len(reply)))
        return response.status, dict(response.getheaders()), reply

    def fail(self, status: int, details: str) -> None:
        self.reply(status, {"Content-Type": "application/xml"}, f"<Error>{details}</Error>".encode())

    def reply(self, status: int, headers: dict[str, str], body: bytes) -> None:
        self.send_response_only(status)
        for name, value in {"Content-Length": str(len(body)), **headers}.items():
            if name not in ("Transfer-Encoding", "Connection"):
                self.send_header(name, value)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)

    def reset(self) -> None:
        # Closing with a zero linger time sends RST. The socket really closes once its two files do.
        self.connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        self.connection.close()
        self.close_connection = True
