"""Long-lived processes that build indexes on request, so that start-up is not timed.

Each reads a line of JSON with `action`, `path`, `index` and, for `create`, `column`, `kind` and `options`. It answers
with a line that has the `seconds` that it took, those of its `stages` by name, and perhaps their `cpu` seconds.
"""

import json
import os
import re
import shlex
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from bench.frame import Settings
from harness.cli import isolated_environment
from harness.flink import jdk
from harness.locations import DIST, ROOT, connector_jar, distribution, required
from harness.s3 import LOOPBACK

INDEX = "timed"
CORES = sorted(os.sched_getaffinity(0))
SPARK_LINE = "spark-4"


@dataclass(frozen=True)
class Build:
    seconds: float
    peak_mib: int
    """The most memory that the builder's process had resident meanwhile."""
    stage_seconds: dict[str, float]
    stage_cpu_seconds: dict[str, float]


class Builder:
    def __init__(self, process: subprocess.Popen[str]) -> None:
        self._process = process

    def create(self, path: str, column: str, kind: str, **options: object) -> Build:
        return self._timed("create", path, column=column, kind=kind, options=options)

    def refresh(self, path: str) -> Build:
        return self._timed("refresh", path)

    def verify(self, path: str) -> None:
        """Requires an index that covers the table and is right. Only a thread pool answers this."""
        if faults := self._ask("verify", path)["faults"]:
            raise RuntimeError(f"the index of {path} is wrong: {faults}")

    def _timed(self, action: str, path: str, **details: object) -> Build:
        process = Path(f"/proc/{self._process.pid}")
        # What an earlier step wrote must not be flushed on this one's time.
        os.sync()
        # Linux takes this as a request to forget the earlier peak.
        (process / "clear_refs").write_text("5")
        answer = self._ask(action, path, **details)
        peak_kib = int(re.findall(r"VmHWM:\s*(\d+) kB", (process / "status").read_text())[0])
        return Build(answer["seconds"], peak_kib // 1024, answer["stages"], answer.get("cpu", {}))

    def _ask(self, action: str, path: str, **details: object) -> dict[str, Any]:
        return ask(self._process, {"action": action, "path": path, "index": INDEX, **details})


def ask(running: subprocess.Popen[str], request: Mapping[str, object]) -> dict[str, Any]:
    print(json.dumps(request), file=running.stdin, flush=True)
    if not (answer := running.stdout.readline()):
        raise RuntimeError(f"{shlex.join(map(str, running.args))} ended without an answer")
    return json.loads(answer)


def process(command: list[object], **environment: str) -> subprocess.Popen[str]:
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    return subprocess.Popen(command, env=isolated_environment(environment), text=True, **pipes)


@contextmanager
def _builder(command: list[object], **environment: str) -> Iterator[Builder]:
    with process(command, **environment) as running:
        yield Builder(running)


def library_options(settings: Settings) -> list[str]:
    """What makes a connector's jar load another library than its own, if one was named."""
    return [f"-Dlanceindexer.library={settings.library}"] if settings.library else []


def java(settings: Settings, main: str) -> list[object]:
    """The command that runs a class of the benchmark with the jars and the library in dist/lib."""
    lib, built = required(DIST / "lib"), ROOT / "tests/bench/build"
    classes = f"{required(built / 'classes/java/main')}:{lib}/*:{required(built / 'arrow')}/*"
    library = settings.library or next(lib.glob("liblance_indexer_jni.*"))
    options = [f"-Dlanceindexer.library={library}", "--add-opens=java.base/java.nio=ALL-UNNAMED"]
    return [jdk("java"), *options, "-cp", classes, f"io.lanceindexer.bench.{main}"]


def thread_pool(settings: Settings, **environment: str) -> AbstractContextManager[Builder]:
    """This project's Java API with its default settings: a worker for each core that the process may use."""
    return _builder(java(settings, "WarmBuilder"), **environment)


def stock_lance(way: str = "one-node") -> AbstractContextManager[Builder]:
    """pylance, allowed every core: by default its pool leaves two unused."""
    return _builder([sys.executable, "-m", "bench.stock_builder", way], LANCE_CPU_THREADS=str(len(CORES)))


@contextmanager
def spark(settings: Settings, master: str, storage: Mapping[str, str] | None = None) -> Iterator[Builder]:
    with spark_application(settings, master, "bench.spark_builder", storage) as running:
        yield Builder(running)


@contextmanager
def spark_application(
    settings: Settings, master: str, module: str, storage: Mapping[str, str] | None = None
) -> Iterator[subprocess.Popen[str]]:
    """A stock Spark distribution with the packaged jar, and default settings but for addresses and folders."""
    with tempfile.TemporaryDirectory(dir=settings.scratch) as folder:
        # A cluster's workers write below SPARK_HOME.
        for part in ("bin", "jars", "python"):
            Path(folder, part).symlink_to(distribution(SPARK_LINE) / part)
        java_options = " ".join(["-Djava.net.preferIPv4Stack=true", *library_options(settings)])
        configuration = {
            "spark.sql.catalog.lake": "io.lanceindexer.spark.LanceIndexerCatalog",
            "spark.sql.extensions": "io.lanceindexer.spark.LanceIndexerExtensions",
            **{f"spark.sql.catalog.lake.secret.{name}": value for name, value in (storage or {}).items()},
            "spark.driver.host": LOOPBACK,
            "spark.driver.extraJavaOptions": java_options,
            "spark.executor.extraJavaOptions": java_options,
            "spark.local.dir": folder,
            "spark.sql.warehouse.dir": folder,
            "spark.log.level": "ERROR",
            "spark.ui.enabled": "false",
            "spark.ui.showConsoleProgress": "false",
            "spark.master.rest.enabled": "false",
        }
        arguments = ["--master", master, "--jars", str(connector_jar(SPARK_LINE))]
        arguments += [word for name, value in configuration.items() for word in ("--conf", f"{name}={value}")]
        with process(
            [sys.executable, "-m", module],
            SPARK_HOME=folder,
            SPARK_LOCAL_IP=LOOPBACK,
            SPARK_LOCAL_HOSTNAME=LOOPBACK,
            PYTHONPATH=os.pathsep.join(map(str, [ROOT / "tests", *Path(folder, "python", "lib").glob("*.zip")])),
            PYSPARK_PYTHON=sys.executable,
            PYSPARK_SUBMIT_ARGS=shlex.join([*arguments, "pyspark-shell"]),
        ) as running:
            yield running
