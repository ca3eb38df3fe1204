"""Maven, with the repository that `./dev test packages` publishes."""

import os
import shutil
import tomllib
from functools import cache
from pathlib import Path

from harness.cli import run
from harness.locations import CACHE, REPOSITORY, ROOT, required

RELEASE = tomllib.loads((ROOT / "Cargo.toml").read_text())["workspace"]["package"]["version"]
ARTIFACTS = {
    "java": "lance-indexer",
    "test-kit": "lance-indexer-test-kit",
    "spark-3.5": "lance-indexer-spark-3.5_2.12",
    "spark-4": "lance-indexer-spark-4_2.13",
    "flink-1.20": "lance-indexer-flink-1.20",
    "flink-2": "lance-indexer-flink-2",
}
DEPENDENCY_PLUGIN = "org.apache.maven.plugins:maven-dependency-plugin:3.8.1"


def published(module: str, ending: str = ".jar") -> Path:
    artifact = ARTIFACTS[module]
    return required(REPOSITORY / "io" / "lanceindexer" / artifact / RELEASE / f"{artifact}-{RELEASE}{ending}")


@cache
def _downloads() -> Path:
    """Maven's cache, without an earlier run's jars of the same version."""
    folder = CACHE / "maven-downloads"
    shutil.rmtree(folder / "io" / "lanceindexer", ignore_errors=True)
    return folder


def mvn(project: Path, *goals: str) -> str:
    properties = {"maven.repo.local": _downloads(), "release": RELEASE, "repository": required(REPOSITORY).as_uri()}
    flags = ["--batch-mode", "--no-transfer-progress", *(f"-D{name}={value}" for name, value in properties.items())]
    quickly = {"MAVEN_OPTS": f"{os.environ.get('MAVEN_OPTS', '')} -XX:TieredStopAtLevel=1"}
    return run(required(CACHE / "maven" / "bin" / "mvn"), *flags, *goals, cwd=project, environment=quickly)


def class_path(project: Path) -> list[Path]:
    """The jars that a project needs at run time."""
    mvn(project, f"{DEPENDENCY_PLUGIN}:build-classpath", "-DincludeScope=runtime", "-Dmdep.outputFile=class-path")
    return [*map(Path, (project / "class-path").read_text().split(os.pathsep))]


def resolve(module: str, folder: Path) -> list[Path]:
    """The jars that a project gets by depending on one published module."""
    (folder / "pom.xml").write_text(f"""
        <project>
          <modelVersion>4.0.0</modelVersion>
          <groupId>com.example</groupId><artifactId>user</artifactId><version>1</version>
          <repositories><repository><id>lance-indexer</id><url>${{repository}}</url></repository></repositories>
          <dependencies><dependency>
            <groupId>io.lanceindexer</groupId><artifactId>{ARTIFACTS[module]}</artifactId><version>{RELEASE}</version>
          </dependency></dependencies>
        </project>""")
    return class_path(folder)


def download(group: str, artifact: str, version: str) -> Path:
    """One jar from Maven Central."""
    jar = _downloads().joinpath(*group.split("."), artifact, version, f"{artifact}-{version}.jar")
    if not jar.exists():
        mvn(CACHE, f"{DEPENDENCY_PLUGIN}:get", "-Dtransitive=false", f"-Dartifact={group}:{artifact}:{version}")
    return jar
