"""A session cluster of a stock Flink distribution, and the programs that run on it."""

import json
import os
import re
import shutil
import subprocess
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from http.client import HTTPConnection
from pathlib import Path
from typing import Any

from harness.cli import isolated_environment
from harness.locations import ROOT, connector_jar, distribution
from harness.s3 import LOOPBACK, free_ports

JOBS = "io.lanceindexer.flink.jobs"


def jdk(tool: str) -> str:
    return str(Path(os.environ["JAVA_HOME"], "bin", tool)) if "JAVA_HOME" in os.environ else tool


def class_path(line: str) -> str:
    return f"{distribution(line)}/lib/*:{connector_jar(line)}"


def jvm_options(line: str) -> list[str]:
    """What the distribution's configuration passes to every JVM."""
    return re.findall(r"--add-\S+", (distribution(line) / "conf" / "config.yaml").read_text())


def compile_job(line: str, name: str, folder: Path) -> Path:
    """Compiles one of the connector's programs against the distribution, and returns its jar."""
    sources = ROOT / "flink-connector/src/jobs/java"
    source = sources / JOBS.replace(".", "/") / f"{name}.java"
    classes = folder / name
    quickly = ["-J-XX:TieredStopAtLevel=1", "-proc:none", "-nowarn"]
    paths = ["-cp", class_path(line), "-sourcepath", sources, "-d", classes]
    subprocess.run([jdk("javac"), *quickly, *paths, source], check=True)
    return Path(shutil.make_archive(str(classes), "zip", classes)).rename(folder / f"{name}.jar")


@dataclass(frozen=True)
class Session:
    line: str
    folder: Path
    environment: dict[str, str]
    rest_port: int

    def start_sql(self, statements: list[str]) -> subprocess.Popen[str]:
        """Starts a client that runs the statements in turn, with the connector as a jar of each job."""
        script = self.folder / "script.sql"
        script.write_text(";\n".join([f"ADD JAR '{connector_jar(self.line)}'", *statements]))
        program = self.folder / "RunSql.jar"
        if not program.exists():
            compile_job(self.line, "RunSql", self.folder)
        command = [distribution(self.line) / "bin" / "flink", "run", "-c", f"{JOBS}.RunSql", program, script]
        return subprocess.Popen(
            command, env=self.environment, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
        )

    def _request(self, path: str, body: object = None) -> Any:
        with closing(HTTPConnection(LOOPBACK, self.rest_port, timeout=60)) as connection:
            connection.request(*(("GET", path) if body is None else ("POST", path, json.dumps(body))))
            reply = connection.getresponse()
            assert reply.status < 300, reply.read()
            return json.load(reply)

    def drain(self) -> None:
        """Begins to stop the one running job, as `flink stop --drain` does."""
        (job,) = (job["id"] for job in self._request("/jobs")["jobs"] if job["status"] == "RUNNING")
        self._request(f"/jobs/{job}/stop", {"drain": True, "targetDirectory": self.folder.as_uri()})

    def log(self, process: str) -> str:
        return (self.folder / f"{process}.txt").read_text()

    def await_log(self, process: str, text: str) -> None:
        deadline = time.monotonic() + 120
        while text not in self.log(process):
            assert time.monotonic() < deadline, f"{process} never logged {text!r}:\n{self.log(process)[-3000:]}"
            time.sleep(0.1)


@contextmanager
def session_cluster(
    line: str, folder: Path, more_jars: Sequence[Path] = (), settings: dict[str, str] | None = None
) -> Iterator[Session]:
    """A job manager and a task manager on loopback. Jobs take checkpoints, and restart once.

    Its lib/ has `more_jars` beside the distribution's own, and its configuration has `settings` too.
    """
    home = distribution(line)
    conf = shutil.copytree(home / "conf", folder / "conf")
    lib = folder / "lib"
    lib.mkdir()
    for jar in [*(home / "lib").iterdir(), *more_jars]:
        (lib / jar.name).symlink_to(jar)
    rpc, rest = free_ports(2)
    hosts = ["jobmanager.bind-host", "jobmanager.rpc.address", "taskmanager.bind-host", "taskmanager.host"]
    options = {
        **dict.fromkeys([*hosts, "rest.address", "rest.bind-address"], LOOPBACK),
        "jobmanager.rpc.port": rpc,
        "rest.port": rest,
        "jobmanager.memory.process.size": "1600m",
        "taskmanager.memory.process.size": "1728m",
        "taskmanager.numberOfTaskSlots": 2,
        "parallelism.default": 2,
        "execution.checkpointing.interval": "500ms",
        "restart-strategy.type": "fixed-delay",
        "restart-strategy.fixed-delay.delay": "100ms",
        "io.tmp.dirs": folder,
        "env.java.opts.all": " ".join([*jvm_options(line), "-XX:TieredStopAtLevel=1"]),
        **(settings or {}),
    }
    (conf / "config.yaml").write_text("".join(f"{key}: {value}\n" for key, value in options.items()))
    places = {"FLINK_HOME": home, "FLINK_CONF_DIR": conf, "FLINK_LIB_DIR": lib}
    places |= {"FLINK_LOG_DIR": folder, "FLINK_PID_DIR": folder}
    # The scripts start several short JVMs to read the configuration.
    quickly = {"JAVA_TOOL_OPTIONS": "-XX:TieredStopAtLevel=1"}
    session = Session(line, folder, isolated_environment({k: str(v) for k, v in places.items()} | quickly), rest)
    with ExitStack() as running:
        for name in ("jobmanager", "taskmanager"):
            output = running.enter_context((folder / f"{name}.txt").open("w"))
            command = [home / "bin" / f"{name}.sh", "start-foreground"]
            process = subprocess.Popen(command, env=session.environment, stdout=output, stderr=output)
            running.enter_context(process)
            running.callback(process.kill)
        session.await_log("jobmanager", "Rest endpoint listening")
        yield session
