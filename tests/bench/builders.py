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


def process(command: list[object], **environment: str) -> subprocess.Popen[str]:
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    return subprocess.Popen(command, env=os.environ | environment, text=True, **pipes)


@contextmanager
def _builder(command: list[object], **environment: str) -> Iterator[Builder]:
    with process(command, **environment) as running:
        yield Builder(running)


def java(main: str) -> list[object]:
    """The command that runs a class of the benchmark with the jars and the library in dist/lib."""
    lib, built = required(DIST / "lib"), ROOT / "tests/bench/build"
    classes = f"{required(built / 'classes/java/main')}:{lib}/*:{required(built / 'arrow')}/*"
    library = f"-Dlanceindexer.library={next(lib.glob('liblance_indexer_jni.*'))}"
    program = Path(os.environ["JAVA_HOME"], "bin", "java") if "JAVA_HOME" in os.environ else "java"
    return [
        program,
        library,
        "--add-opens=java.base/java.nio=ALL-UNNAMED",
        "-cp",
        classes,
        f"io.lanceindexer.bench.{main}",
    ]


def thread_pool() -> AbstractContextManager[Builder]:
    """This project's Java API with its default settings."""
    return _builder(java("WarmBuilder"))


def stock_lance() -> AbstractContextManager[Builder]:
    """pylance's `create_scalar_index`, allowed every core: by default its pool leaves two unused."""
    return _builder([sys.executable, "-m", "bench.stock_builder"], LANCE_CPU_THREADS=str(os.cpu_count()))


def verify(path: str) -> None:
    assert_covered(lance.dataset(path), INDEX)
    Cli()("verify", path, INDEX)
