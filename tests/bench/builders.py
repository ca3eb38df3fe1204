"""Long-lived processes that build indexes on request, so that start-up is not timed."""

import os
import re
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path

import lance

from harness.answers import assert_covered
from harness.cli import Cli
from harness.locations import DIST, ROOT, required

INDEX = "timed"
WARM_UP_ROWS = 20_000


class Builder:
    def __init__(self, process: subprocess.Popen[str]) -> None:
        self._process = process

    def create(self, path: str, column: str, kind: str, **options: object) -> float:
        return self._seconds(path, INDEX, column, kind, *(f"{key}={value}" for key, value in options.items()))

    def refresh(self, path: str) -> float:
        return self._seconds(path, INDEX)

    def peak_mib(self) -> int:
        """The most memory that the process has ever had resident. Needs Linux."""
        status = Path(f"/proc/{self._process.pid}/status").read_text()
        return int(re.findall(r"VmHWM:\s*(\d+) kB", status)[0]) // 1024

    def _seconds(self, *fields: str) -> float:
        # What an earlier step wrote must not be flushed on this one's time.
        os.sync()
        began = time.perf_counter()
        print(*fields, sep="\t", file=self._process.stdin, flush=True)
        if self._process.stdout.readline() != "done\n":
            raise RuntimeError(f"the build failed: {fields}")
        return time.perf_counter() - began


@contextmanager
def _builder(command: list[object], **environment: str) -> Iterator[Builder]:
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(command, env=os.environ | environment, text=True, **pipes) as process:
        yield Builder(process)


def thread_pool() -> AbstractContextManager[Builder]:
    """This project's Java API with its default settings, from the jars and the library in dist/lib."""
    lib = required(DIST / "lib")
    classes = required(ROOT / "tests/bench/build/classes/java/main")
    library = f"-Dlanceindexer.library={next(lib.glob('liblance_indexer_jni.*'))}"
    java = Path(os.environ["JAVA_HOME"], "bin", "java") if "JAVA_HOME" in os.environ else "java"
    return _builder([java, library, "-cp", f"{classes}:{lib}/*", "io.lanceindexer.bench.WarmBuilder"])


def stock_lance() -> AbstractContextManager[Builder]:
    """pylance's `create_scalar_index`, allowed every core: by default its pool leaves two unused."""
    return _builder([sys.executable, "-m", "bench.stock_builder"], LANCE_CPU_THREADS=str(os.cpu_count()))


def verify(path: str) -> None:
    assert_covered(lance.dataset(path), INDEX)
    Cli()("verify", path, INDEX)
