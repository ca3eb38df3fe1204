"""A stock Spark distribution as a cluster on loopback, with the packaged jar and nothing else added."""

import json
import os
import shlex
import signal
import subprocess
import sys
import threading
from collections.abc import Iterator, Mapping
from concurrent.futures import Future
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import IO, Any

from harness.cli import isolated_environment
from harness.locations import connector_jar, distribution
from harness.s3 import LOOPBACK

JAVA_OPTIONS = ["-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-Djava.net.preferIPv4Stack=true"]


class Cluster:
    """A PySpark driver whose `local-cluster` master runs one executor process, and any executors added to it."""

    def __init__(self, line: str, folder: Path, settings: Mapping[str, object], processes: ExitStack) -> None:
        self.folder = folder
        self._processes = processes
        self._answers: list[Future[Any]] = []
        self._asking = threading.Lock()

        # The cluster's worker writes below SPARK_HOME.
        self._home = folder / "home"
        self._home.mkdir()
        for part in ("bin", "jars", "python"):
            (self._home / part).symlink_to(distribution(line) / part)
        (folder / "events").mkdir()
        settings = {
            "spark.driver.host": LOOPBACK,
            "spark.driver.extraJavaOptions": " ".join(JAVA_OPTIONS),
            "spark.executor.extraJavaOptions": " ".join(JAVA_OPTIONS),
            "spark.local.dir": folder,
            "spark.ui.enabled": "false",
            "spark.ui.showConsoleProgress": "false",
            "spark.master.rest.enabled": "false",
            "spark.eventLog.enabled": "true",
            "spark.eventLog.dir": folder / "events",
            "spark.eventLog.compress": "false",
            "spark.eventLog.rolling.enabled": "false",
            "spark.standalone.executorRemoveDelayOnDisconnection": "10ms",
            **settings,
        }
        arguments = ["--master", "local-cluster[1,1,1024]", "--jars", str(connector_jar(line))]
        arguments += [word for name, value in settings.items() for word in ("--conf", f"{name}={value}")]
        self._environment = isolated_environment(
            {
                "SPARK_HOME": str(self._home),
                "SPARK_LOCAL_IP": LOOPBACK,
                "SPARK_LOCAL_HOSTNAME": LOOPBACK,
                "PYTHONPATH": os.pathsep.join(map(str, (self._home / "python" / "lib").glob("*.zip"))),
                "PYSPARK_PYTHON": sys.executable,
                "PYSPARK_SUBMIT_ARGS": shlex.join([*arguments, "pyspark-shell"]),
            }
        )
        script = Path(__file__).with_name("spark_driver.py").read_text()
        self._driver = self._start("driver", sys.executable, "-c", script, stdout=subprocess.PIPE)
        threading.Thread(target=self._collect, args=(self._driver.stdout,), daemon=True).start()

    def _start(self, name: str, *command: object, stdout: int | None = None) -> subprocess.Popen[str]:
        with (self.folder / f"{name}.log").open("w") as log:
            process = subprocess.Popen(
                [*map(str, command)],
                cwd=self.folder,
                env=self._environment,
                stdin=subprocess.PIPE,
                stdout=stdout or log,
                stderr=log,
                text=True,
                start_new_session=True,
            )
        self._processes.enter_context(process)
        self._processes.callback(_kill_with_children, process)
        return process

    def _collect(self, output: IO[str]) -> None:
        for line in output:
            if line.startswith("answer "):
                number, value, failure = json.loads(line.removeprefix("answer "))
                if failure:
                    self._answers[number].set_exception(AssertionError(failure))
                else:
                    self._answers[number].set_result(value)
        for answer in self._answers:
            if not answer.done():
                answer.set_exception(AssertionError(f"the driver ended; see {self.folder}/driver.log"))

    def __call__(self, expression: str) -> Any:
        """Evaluates Python on the driver, where `spark` is the session. Threads may call at the same time."""
        answer: Future[Any] = Future()
        with self._asking:
            self._answers.append(answer)
            print(json.dumps([len(self._answers) - 1, expression]), file=self._driver.stdin, flush=True)
        return answer.result()

    def sql(self, statement: str) -> list[dict[str, Any]]:
        return self(f"[row.asDict() for row in spark.sql({statement!r}).collect()]")

    def add_executor(self, name: str) -> subprocess.Popen[str]:
        """Starts an executor under loopback's other name, because Spark speculates only on another host."""
        port, application = self("spark.conf.get('spark.driver.port'), spark.sparkContext.applicationId")
        # The driver's options hold those that Spark needs of a JVM.
        options = self("spark.conf.get('spark.driver.extraJavaOptions')")
        return self._start(
            name,
            *("java", "-Xmx1g", *options.split(), "-cp", self._home / "jars" / "*"),
            "org.apache.spark.executor.CoarseGrainedExecutorBackend",
            *("--driver-url", f"spark://CoarseGrainedScheduler@{LOOPBACK}:{port}", "--app-id", application),
            *("--executor-id", name, "--hostname", "localhost", "--bind-address", LOOPBACK, "--cores", 1),
        )

    def executors(self) -> int:
        return self("spark._jsc.sc().getExecutorIds().size()")

    def stop(self) -> None:
        """Ends the application, which completes its logs."""
        self._driver.stdin.close()
        assert self._driver.wait() == 0

    def events(self) -> list[dict[str, Any]]:
        """The event log, from which Spark's UI is drawn."""
        (log,) = (self.folder / "events").glob("app-*")
        return [json.loads(line) for line in log.read_text().splitlines()]

    def logs(self) -> str:
        files = [*self.folder.glob("*.log"), *self._home.glob("work/*/*/std*")]
        return "\n".join(file.read_text() for file in files)


def _kill_with_children(process: subprocess.Popen[str]) -> None:
    with suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGKILL)


@contextmanager
def cluster(line: str, folder: Path, settings: Mapping[str, object]) -> Iterator[Cluster]:
    with ExitStack() as processes:
        yield Cluster(line, folder, settings, processes)
