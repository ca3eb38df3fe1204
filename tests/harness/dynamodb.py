"""moto on loopback: DynamoDB, and an S3 that starts faster than SeaweedFS and takes any key."""

import json
import socket
import subprocess
import sys
import time
import urllib.request
import uuid
from collections.abc import Iterator
from contextlib import contextmanager

from harness.cli import isolated_environment
from harness.s3 import BUCKET, KEY, LOOPBACK, REGION, S3, free_ports

# It ends with its parent, whose end closes its input.
_SERVER = """
import logging, sys
from moto.server import ThreadedMotoServer
logging.getLogger("werkzeug").setLevel(logging.ERROR)
ThreadedMotoServer(sys.argv[1], int(sys.argv[2]), verbose=False).start()
sys.stdin.read()
"""


@contextmanager
def moto() -> Iterator[S3]:
    """Serves one empty bucket, and DynamoDB on the same port."""
    (port,) = free_ports(1)
    command = [sys.executable, "-c", _SERVER, LOOPBACK, str(port)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, env=isolated_environment()) as server:
        try:
            _wait_for(port, server)
            _send(port, "s3", "PUT", f"/{BUCKET}")
            yield S3(port)
        finally:
            server.kill()


def new_commit_table(server: S3) -> str:
    """Creates a DynamoDB table of the shape that Lance requires, and returns its name."""
    name = f"commits-{uuid.uuid4().hex}"
    keys = [("base_uri", "S", "HASH"), ("version", "N", "RANGE")]
    _call(
        server,
        "CreateTable",
        TableName=name,
        KeySchema=[{"AttributeName": key, "KeyType": role} for key, _, role in keys],
        AttributeDefinitions=[{"AttributeName": key, "AttributeType": kind} for key, kind, _ in keys],
        BillingMode="PAY_PER_REQUEST",
    )
    return name


def recorded_versions(server: S3, name: str) -> list[int]:
    return sorted(int(item["version"]["N"]) for item in _call(server, "Scan", TableName=name)["Items"])


def _call(server: S3, operation: str, **request):
    headers = {"X-Amz-Target": f"DynamoDB_20120810.{operation}", "Content-Type": "application/x-amz-json-1.0"}
    return json.loads(_send(server.port, "dynamodb", "POST", "/", json.dumps(request).encode(), **headers))


def _send(port: int, service: str, method: str, path: str, body: bytes | None = None, **headers: str) -> bytes:
    # moto checks no signature, but takes the service and the region from it.
    scope = f"{KEY.id}/20260101/{REGION}/{service}/aws4_request"
    headers["Authorization"] = f"AWS4-HMAC-SHA256 Credential={scope}, SignedHeaders=host, Signature=0"
    request = urllib.request.Request(f"http://{LOOPBACK}:{port}{path}", body, headers, method=method)
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request) as reply:
        return reply.read()


def _wait_for(port: int, server: subprocess.Popen) -> None:
    deadline = time.monotonic() + 90
    while server.poll() is None and time.monotonic() < deadline:
        with socket.socket() as probe:
            if probe.connect_ex((LOOPBACK, port)) == 0:
                return
        time.sleep(0.1)
    raise RuntimeError("moto did not start")
