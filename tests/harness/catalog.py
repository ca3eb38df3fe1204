"""Stock Lance's namespaces on loopback. Each has the namespace `db`.

The product reaches a REST catalog through a front that requires a token, counts, vends keys and fails on demand.
Stock Lance goes straight to the catalog and to the store.
"""

import atexit
import functools
import json
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path

import lance
import pyarrow as pa
from lance.namespace import CreateNamespaceRequest, DirectoryNamespace, LanceNamespace, RestAdapter, RestNamespace

from harness.dynamodb import moto
from harness.proxy import DATA_READ, Fault, Proxy, Relay, Request, proxy_for, write_of
from harness.s3 import BUCKET, LOOPBACK, S3, VENDED_KEYS

TOKEN = "dummy-catalog-token"
CREATE_VERSION = write_of("/version/create")
_PERMISSION_DENIED, _UNAUTHENTICATED = 15, 16


@dataclass
class Catalog:
    implementation: str
    options: dict[str, str]
    client: LanceNamespace
    """Stock Lance's."""
    front: Proxy | None = None
    """Its rule is asked about each of the product's requests to a REST catalog."""
    commits: int = 0
    """The versions that the product created through a REST catalog."""
    refusing: bool = False
    vends_expired_keys: bool = False
    read_delay: float = 0
    """Seconds for which the store holds each read of a data file."""
    accepted_keys: set[str] = field(default_factory=set)
    secrets = (TOKEN, "dummy-vended-secret", "DUMMYVENDEDKEYID")

    @property
    def flags(self) -> list[str]:
        options = [word for key, value in self.options.items() for word in ("--namespace-option", f"{key}={value}")]
        return ["--namespace", self.implementation, *options]

    @property
    def requests(self) -> int:
        return len(self.front.seen)

    @property
    def keys_used(self) -> int:
        return len(self.accepted_keys)

    def write(self, name: str, rows: pa.Table, **options: object) -> lance.LanceDataset:
        return lance.write_dataset(rows, namespace_client=self.client, table_id=name.split("."), **options)

    def open(self, name: str, **options: object) -> lance.LanceDataset:
        return lance.dataset(namespace_client=self.client, table_id=name.split("."), **options)


@contextmanager
def dir_catalog(folder: Path) -> Iterator[Catalog]:
    client = DirectoryNamespace(root=str(folder))
    client.create_namespace(CreateNamespaceRequest(id=["db"]))
    yield Catalog("dir", {"root": str(folder)}, client)


@contextmanager
def rest_catalog(folder: Path, s3: S3 | None = None, key_seconds: float = 3600) -> Iterator[Catalog]:
    """It manages versions. Its tables are in `folder`, or else on `s3` behind keys that expire."""
    served = {"root": str(folder), "table_version_tracking_enabled": "true"}
    if s3:
        served |= {f"storage.{key}": value for key, value in s3.storage_options().items()}
        served |= {"root": f"s3://{BUCKET}/{uuid.uuid4().hex}", "vend_input_storage_options": "true"}
    with ExitStack() as running:
        adapter = running.enter_context(RestAdapter("dir", served, host=LOOPBACK, port=0))
        client = RestNamespace(uri=f"http://{LOOPBACK}:{adapter.port}")
        client.create_namespace(CreateNamespaceRequest(id=["db"]))
        front = running.enter_context(proxy_for(S3(adapter.port)))
        catalog = Catalog("rest", {"uri": front.s3.endpoint, "headers.Authorization": f"Bearer {TOKEN}"}, client, front)
        vend = _vendor(catalog, running.enter_context(proxy_for(s3)), key_seconds) if s3 else None
        front.RequestHandlerClass = _front_of(catalog, vend)
        yield catalog


def _vendor(catalog: Catalog, gate: Proxy, seconds: float) -> Callable[[], dict[str, str]]:
    """Has `gate` refuse every key but those vended that still hold, and returns what vends one."""
    expiries: dict[str | None, float] = {}

    def rule(request: Request) -> Fault | None:
        if time.time() > expiries.get(request.key_id, 0):
            return Fault.REFUSE
        catalog.accepted_keys.add(request.key_id)
        if DATA_READ(request):
            time.sleep(catalog.read_delay)
        return None

    def vend() -> dict[str, str]:
        # A new key for each eighth of a lifetime.
        period = int(time.time() / seconds * 8) - 16 * catalog.vends_expired_keys
        key = VENDED_KEYS[period % len(VENDED_KEYS)]
        expiries[key.id] = expiry = (period / 8 + 1) * seconds
        return gate.s3.storage_options(key) | {"expires_at_millis": str(int(expiry * 1000))}

    gate.rule = rule
    return vend


def _front_of(catalog: Catalog, vend: Callable[[], dict[str, str]] | None) -> type[Relay]:
    class Front(Relay):
        def forward(self, body: bytes) -> tuple[int, dict[str, str], bytes]:
            given = self.headers.get("Authorization")
            if given != f"Bearer {TOKEN}":
                return self.json(401, {"code": _UNAUTHENTICATED, "error": f"{given} is no valid token"})
            if catalog.refusing:
                return self.json(403, {"code": _PERMISSION_DENIED, "error": f"{given} may not do this"})
            status, _, reply = super().forward(body)
            if status >= 300 or not reply:
                return self.json(status, json.loads(reply) if reply else None)
            answer = json.loads(reply)
            catalog.commits += "/version/create" in self.path
            if answer.pop("storage_options", None) and json.loads(body).get("vend_credentials"):
                answer["storage_options"] = vend()
            return self.json(status, answer)

        def json(self, status: int, answer: object) -> tuple[int, dict[str, str], bytes]:
            return status, {"Content-Type": "application/json"}, json.dumps(answer).encode() if answer else b""

        def fail(self, status: int, details: str) -> None:
            self.reply(*self.json(status, {"code": _PERMISSION_DENIED, "error": "not with this token"}))

    return Front


@dataclass(frozen=True)
class Kept:
    catalog: Catalog
    stop: Callable[[], None]


RUNNING: dict[str, Kept] = {}
"""The catalogs of Java's `TestCatalog`, which outlive the script that started them."""


def keep(catalog: AbstractContextManager[Catalog]) -> Kept:
    running = ExitStack()
    return Kept(running.enter_context(catalog), running.close)


@functools.cache
def shared_moto() -> S3:
    running = ExitStack()
    atexit.register(running.close)
    return running.enter_context(moto())
