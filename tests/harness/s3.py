"""A real S3 server, SeaweedFS, that listens on loopback only."""

import json
import socket
import subprocess
import tempfile
import time
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

import lance
import pyarrow as pa
from pyarrow import fs

from harness.locations import CACHE, required

LOOPBACK = "127.0.0.1"
BUCKET = "tables"
REGION = "us-east-1"
STARTS = 3


@dataclass(frozen=True)
class Key:
    id: str
    secret: str


KEY = Key("DUMMYFIRSTKEYID", "dummy-first-secret")
NEXT_KEY = Key("DUMMYSECONDKEYID", "dummy-second-secret")
VENDED_KEYS = [Key(f"DUMMYVENDEDKEYID{n:02}", f"dummy-vended-secret-{n:02}") for n in range(64)]


@dataclass(frozen=True)
class S3:
    """An address at which the bucket is served: the server's own, or a proxy's."""

    port: int

    @property
    def endpoint(self) -> str:
        return f"http://{LOOPBACK}:{self.port}"

    def storage_options(self, key: Key | None = KEY) -> dict[str, str]:
        place = {"aws_endpoint": self.endpoint, "aws_region": REGION, "aws_allow_http": "true"}
        return place | ({"aws_access_key_id": key.id, "aws_secret_access_key": key.secret} if key else {})

    def environment(self, key: Key | None = KEY) -> dict[str, str]:
        return {name.upper(): value for name, value in self.storage_options(key).items()}

    def new_uri(self) -> str:
        return f"s3://{BUCKET}/{uuid.uuid4().hex}.lance"

    def write(self, rows: pa.Table, **options: object) -> str:
        """Writes a new table with stock Lance, and returns its URI."""
        uri = self.new_uri()
        lance.write_dataset(rows, uri, storage_options=self.storage_options(), **options)
        return uri

    def open(self, uri: str) -> lance.LanceDataset:
        return lance.dataset(uri, storage_options=self.storage_options())

    def filesystem(self) -> fs.S3FileSystem:
        return fs.S3FileSystem(
            access_key=KEY.id,
            secret_key=KEY.secret,
            region=REGION,
            endpoint_override=self.endpoint,
            allow_bucket_creation=True,
            retry_strategy=fs.AwsStandardS3RetryStrategy(max_attempts=1),
        )

    def files(self, uri: str) -> dict[str, bytes]:
        """Every object below a URI, by its path from there."""
        store, root = self.filesystem(), uri.removeprefix("s3://")
        found = store.get_file_info(fs.FileSelector(root, recursive=True, allow_not_found=True))
        return {f.path.removeprefix(f"{root}/"): store.open_input_file(f.path).read() for f in found if f.is_file}


def free_ports(count: int) -> list[int]:
    """Ports for servers that start within a minute. Until then, Linux gives them only to one that asks by number."""
    with ExitStack() as held:
        servers = [held.enter_context(socket.create_server((LOOPBACK, 0))) for _ in range(count)]
        for server in servers:
            # The side that closes first keeps its port in TIME_WAIT.
            with socket.create_connection(server.getsockname()):
                server.accept()[0].close()
        return [server.getsockname()[1] for server in servers]


@contextmanager
def seaweedfs(folder: Path) -> Iterator[S3]:
    """Serves one empty bucket from `folder` to the holders of the keys above."""
    # Another process may take a port between its choice and the server's start.
    for attempt in range(1, STARTS + 1):
        with ExitStack() as running:
            try:
                s3 = running.enter_context(_server(Path(tempfile.mkdtemp(dir=folder))))
            except _PortTakenError:
                if attempt == STARTS:
                    raise
            else:
                yield s3
                return


class _PortTakenError(RuntimeError):
    pass


@contextmanager
def _server(folder: Path) -> Iterator[S3]:
    credentials = [{"accessKey": key.id, "secretKey": key.secret} for key in (KEY, NEXT_KEY, *VENDED_KEYS)]
    identity = {"name": "tests", "credentials": credentials, "actions": ["Admin", "Read", "Write", "List"]}
    (folder / "s3.json").write_text(json.dumps({"identities": [identity]}))
    listeners = [f"{part}.port{kind}" for part in ("master", "volume", "filer", "s3") for kind in ("", ".grpc")]
    ports = dict(zip(listeners, free_ports(len(listeners)), strict=True))
    flags = {
        **ports,
        "ip": LOOPBACK,
        "ip.bind": LOOPBACK,
        "dir": folder,
        "master.telemetry": "false",
        "master.peers": "none",
        "master.volumeSizeLimitMB": 256,
        "volume.max": 32,
        "volume.minFreeSpace": "100MiB",
        "filer.localSocket": "filer.sock",
        "s3": "true",
        "s3.config": "s3.json",
        "s3.localSocket": "s3.sock",
        "s3.port.iceberg": 0,
    }
    command = [required(CACHE / "seaweedfs" / "bin" / "weed"), "server", *(f"-{k}={v}" for k, v in flags.items())]
    log = folder / "seaweedfs.log"
    with log.open("w") as output, subprocess.Popen(command, cwd=folder, stdout=output, stderr=output) as server:
        try:
            s3 = S3(ports["s3.port"])
            _wait_until_writable(s3, server, log)
            yield s3
        finally:
            server.kill()
            for part in ("master", "volume", "filer", "s3"):
                # No flag moves these sockets.
                Path(f"/tmp/seaweedfs-{part}-grpc-{ports[f'{part}.port.grpc']}.sock").unlink(missing_ok=True)


def _wait_until_writable(s3: S3, server: subprocess.Popen, log: Path) -> None:
    deadline = time.monotonic() + 90
    store = s3.filesystem()
    while server.poll() is None and time.monotonic() < deadline:
        try:
            store.create_dir(BUCKET)
            with store.open_output_stream(f"{BUCKET}/ready") as probe:
                probe.write(b"ready")
        except OSError:
            time.sleep(0.2)
        else:
            return
    printed = log.read_text()
    error = _PortTakenError if "address already in use" in printed else RuntimeError
    raise error(f"SeaweedFS did not start:\n{printed[-3000:]}")
