"""The published artifacts, and a Maven project that depends on them."""

import os
import shutil
from pathlib import Path
from xml.etree import ElementTree
from zipfile import ZipFile

import lance
import pytest

from harness import maven
from harness.answers import assert_equals_scan
from harness.cli import run
from harness.locations import CACHE, ROOT, oldest_jdk, required


def test_a_project_passes_a_test_with_the_kit_and_builds_an_index_on_java_11(events, tmp_path):
    project = shutil.copytree(Path(__file__).with_name("maven"), tmp_path / "my project")

    assert "Tests run: 1, Failures: 0, Errors: 0, Skipped: 0" in maven.mvn(project, "test")

    jars = maven.class_path(project)
    assert {"lance-indexer", "nanojson", "slf4j-api", "arrow-vector"} <= {jar.parts[-3] for jar in jars}
    assert "arrow-c-data" not in {jar.parts[-3] for jar in jars}
    class_path = os.pathsep.join(map(str, [project / "target" / "classes", *jars]))
    run(oldest_jdk() / "bin" / "java", "-cp", class_path, "com.example.IndexIds", events, cwd=project)
    assert_equals_scan(lance.dataset(events), "by_id", "id")


def names_in(jar):
    with ZipFile(jar) as archive:
        return set(archive.namelist())


@pytest.mark.parametrize("module", maven.ARTIFACTS)
def test_an_artifact_has_only_its_own_classes_with_their_sources_and_javadoc(module):
    main, sources, javadoc = (names_in(maven.published(module, f"{e}.jar")) for e in ("", "-sources", "-javadoc"))
    classes = {name.removesuffix(".class") for name in main if name.endswith(".class") and "$" not in name}
    pages = {name for name in javadoc if name.startswith("io/lanceindexer/") and name.endswith(".html")}

    assert classes
    assert {f"{name}.java" for name in classes} <= sources
    assert pages
    assert [page for page in pages if "/internal/" in page] == []
    assert all({"META-INF/LICENSE", "META-INF/NOTICE"} <= names for names in (main, sources, javadoc))
    assert any(name.endswith((".so", ".dylib")) for name in main) == (module == "java")
    assert ("META-INF/THIRD-PARTY-RUST.txt" in main) == (module == "java")

    pom = ElementTree.parse(maven.published(module, ".pom"))
    assert pom.findtext("{*}description")
    assert pom.findtext("{*}licenses/{*}license/{*}name") == "Apache-2.0"
    groups = {group.text for group in pom.iterfind(".//{*}dependency/{*}groupId")}
    assert not groups & {"org.apache.spark", "org.apache.flink"}


def test_a_clone_packs_the_libraries_of_several_platforms(tmp_path):
    libraries = {"linux-aarch64/liblance_indexer_jni.so": b"one", "macos-x86_64/liblance_indexer_jni.dylib": b"two"}
    for name, content in libraries.items():
        (tmp_path / "gathered" / name).parent.mkdir(parents=True)
        (tmp_path / "gathered" / name).write_bytes(content)
    run("git", "clone", "--quiet", ROOT.as_uri(), "clone", cwd=tmp_path)

    properties = ["-PnativeLibraries=../gathered", f"-Prepository={tmp_path / 'my repository'}"]
    run(required(CACHE / "gradle" / "bin" / "gradle"), ":java:publish", *properties, cwd=tmp_path / "clone")

    for ending in (f"-{maven.RELEASE}.jar", "-bundle.jar"):
        (published,) = (tmp_path / "my repository").rglob(f"*{ending}")
        with ZipFile(published) as jar:
            names = [name for name in jar.namelist() if name.endswith((".so", ".dylib"))]
            assert {name.removeprefix("io/lanceindexer/native/"): jar.read(name) for name in names} == libraries
