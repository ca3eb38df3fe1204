"""Runs the packaged `lance-indexer` command."""

import os
import subprocess
from collections.abc import Mapping
from dataclasses import dataclass, field

from harness.locations import DIST, required

FAILED = 1
BAD_INPUT = 2
CONFLICT = 3


def isolated_environment(extra: Mapping[str, str] | None = None) -> dict[str, str]:
    """This process's environment, without any way to find the developer's own cloud account."""
    inherited = {k: v for k, v in os.environ.items() if not k.startswith(("AWS_", "AZURE_", "GOOGLE_"))}
    closed = {
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_CONFIG_FILE": os.devnull,
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
    }
    return {**inherited, **closed, **(extra or {})}


def create_arguments(table: object, name: str, column: str, kind: str, **options: object) -> list[object]:
    settings = [word for key, value in options.items() for word in ("--with", f"{key}={value}")]
    return ["create", table, name, "--column", column, "--type", kind, *settings]


@dataclass(frozen=True)
class Cli:
    """The command, with the environment variables that it gets on top of an isolated environment."""

    environment: Mapping[str, str] = field(default_factory=dict)

    def start(self, *arguments: object, **popen: object) -> subprocess.Popen[str]:
        return subprocess.Popen(
            [required(DIST / "bin" / "lance-indexer"), *map(str, arguments)],
            env=isolated_environment(self.environment),
            stdin=subprocess.DEVNULL,
            encoding="utf-8",
            **{"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, **popen},
        )

    def __call__(
        self, *arguments: object, expect: int | tuple[int, ...] = 0, **popen: object
    ) -> subprocess.CompletedProcess[str]:
        """Runs the command to its end, and requires one of the expected exit codes."""
        return finish(self.start(*arguments, **popen), expect)

    def create(
        self, table: object, name: str, column: str, kind: str, *flags: object, expect: int = 0, **options: object
    ) -> subprocess.CompletedProcess[str]:
        """`create`, with each keyword as a `--with` option."""
        return self(*create_arguments(table, name, column, kind, **options), *flags, expect=expect)


def finish(process: subprocess.Popen[str], expect: int | tuple[int, ...] = 0) -> subprocess.CompletedProcess[str]:
    with process:
        try:
            stdout, stderr = process.communicate()
        finally:
            process.kill()
    allowed = expect if isinstance(expect, tuple) else (expect,)
    assert process.returncode in allowed, f"{process.args[1:]} exited {process.returncode}:\n{stdout}\n{stderr}"
    return subprocess.CompletedProcess(process.args, process.returncode, stdout, stderr)


def run(*command: object, cwd: object, environment: Mapping[str, object] | None = None) -> str:
    """Runs any program in an isolated environment, requires success, and returns its standard output."""
    variables = isolated_environment({name: str(value) for name, value in (environment or {}).items()})
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    return finish(subprocess.Popen([*map(str, command)], cwd=cwd, env=variables, encoding="utf-8", **pipes)).stdout
