"""Where `./dev` puts what it builds and installs."""

import os
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
DIST = Path(os.environ.get("LANCE_INDEXER_DIST", ROOT / "dist"))
CACHE = Path(os.environ.get("LANCE_INDEXER_CACHE", Path.home() / ".cache" / "lance-indexer"))
REPOSITORY = ROOT / "build" / "repository"

SPARK_LINES = ("spark-3.5", "spark-4")
FLINK_LINES = ("flink-1.20", "flink-2")


def required(path: Path) -> Path:
    """A missing part fails the test that needs it: a skip would hide that nothing ran."""
    if not path.exists():
        raise FileNotFoundError(f"{path} is missing; ./dev builds and installs what each suite of tests needs")
    return path


def distribution(line: str) -> Path:
    """The stock SPARK_HOME or FLINK_HOME of an engine line. Other tests share it, so never write into it."""
    return required(CACHE / "stock" / line).resolve()


def connector_jar(line: str) -> Path:
    return required(DIST / f"lance-indexer-{line}.jar")


def oldest_jdk() -> Path:
    """The JAVA_HOME of the oldest Java that the jars support."""
    return required(CACHE / "openjdk" / "lib" / "jvm")
