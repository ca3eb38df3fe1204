"""What `./dev dist` writes: the folder away from the checkout, and what its jars hold."""

import re
import shutil
from zipfile import ZipFile

import lance
import pytest

from harness.answers import assert_equals_scan
from harness.cli import create_arguments, run
from harness.locations import DIST, FLINK_LINES, ROOT, SPARK_LINES, connector_jar

NATIVE = re.compile(r"io/lanceindexer/native/(linux|macos)-(x86_64|aarch64)/liblance_indexer_jni\.(so|dylib)")


def test_the_folder_works_from_a_path_with_a_space_and_through_a_link(events, tmp_path):
    bundles = shutil.ignore_patterns(*(jar.name for jar in DIST.glob("*.jar")))
    moved = shutil.copytree(DIST, tmp_path / "my tools" / "lance indexer", ignore=bundles)
    link = tmp_path / "linked"
    link.symlink_to(moved / "bin" / "lance-indexer")
    loaded = tmp_path / "classes.log"
    log = {"LANCE_INDEXER_JAVA_OPTS": f"-Xlog:class+load:file={loaded}"}

    run(link, *create_arguments("table.lance", "by_id", "id", "btree"), cwd=tmp_path, environment=log)

    assert_equals_scan(lance.dataset(events), "by_id", "id")
    assert "my%20tools" in loaded.read_text()
    assert f"file:{DIST}" not in loaded.read_text()
    assert (moved / "licenses" / "LICENSE").read_text() == (ROOT / "LICENSE").read_text()
    assert "info.picocli:picocli" in (moved / "licenses" / "THIRD-PARTY-JAVA.txt").read_text()


def test_the_library_has_no_local_symbols(tmp_path):
    (library,) = (DIST / "lib").glob("liblance_indexer_jni.*")
    assert run("nm", library, cwd=tmp_path).count(" t ") == 0


@pytest.mark.parametrize("module", ["java", *SPARK_LINES, *FLINK_LINES])
def test_a_bundle_has_the_library_and_its_notices_and_nothing_of_an_engine(module):
    with ZipFile(connector_jar(module)) as jar:
        names = jar.namelist()
        own = {name: jar.read(f"META-INF/{name}") for name in ("LICENSE", "NOTICE")}
        rust, java = (jar.read(f"META-INF/THIRD-PARTY-{side}.txt").decode() for side in ("RUST", "JAVA"))

    assert any(map(NATIVE.fullmatch, names))
    assert [name for name in names if name.startswith(("org/apache/spark", "org/apache/flink", "scala/"))] == []
    assert own == {name: (ROOT / name).read_bytes() for name in own}
    for crate in ("lance", "arrow", "zstd-sys", "jni"):
        assert re.search(rf"(?m)^{crate} \d", rust)
    # Most libraries leave their coordinates in the jar.
    libraries = [":".join(name.split("/")[2:4]) for name in names if name.endswith("/pom.properties")]
    assert libraries
    assert [library for library in libraries if f"\n{library}:" not in java] == []
