"""The wheel, installed outside the checkout, on stock PySpark."""

import shlex
import shutil
import sys
import tomllib
from pathlib import Path

import lance
import pytest

from harness import manual
from harness.answers import assert_covered, assert_equals_scan, assert_finds_words
from harness.catalog import dir_catalog
from harness.cli import run
from harness.locations import CACHE, DIST, ROOT, distribution, required
from harness.s3 import LOOPBACK
from harness.spark import JAVA_OPTIONS

SETTINGS = {
    "spark.driver.extraJavaOptions": " ".join(JAVA_OPTIONS),
    "spark.ui.enabled": "false",
    "spark.connect.grpc.binding.address": LOOPBACK,
}


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    folder, (wheel,) = tmp_path_factory.mktemp("site"), DIST.glob("*.whl")
    run(sys.executable, "-m", "pip", "install", "--no-index", "--target", folder, wheel, cwd=folder)
    return folder


def test_the_wheel_is_typed_and_has_the_version_of_the_jars(installed):
    version = tomllib.loads((ROOT / "Cargo.toml").read_text())["workspace"]["package"]["version"]
    assert (installed / f"lance_indexer-{version}.dist-info").is_dir()
    assert (installed / "lance_indexer" / "py.typed").is_file()


@pytest.mark.parametrize(("line", "connect"), [("spark-3.5", False), ("spark-4", False), ("spark-4", True)])
def test_the_manuals_examples_and_what_it_promises(line, connect, installed, tmp_path):
    with dir_catalog(tmp_path / "lake") as catalog:
        catalog.write("db.docs", manual.rows(), max_rows_per_file=250)
        located = lance.write_dataset(manual.rows(), tmp_path / "events.lance")
        _model, *retrieval = manual.blocks("docs/retrieval.md", "python")
        (answer,) = manual.blocks("docs/retrieval.md", "text")
        examples = manual.blocks("docs/python.md", "python") + manual.blocks("README.md", "python")
        examples = "\n".join([*examples, "from python_checks import embed", *retrieval])
        examples = manual.located(examples, tmp_path).replace("/data/lake", catalog.options["root"])
        checks = Path(__file__).with_name("python_checks.py")
        shutil.copy(checks, tmp_path)
        (tmp_path / "program.py").write_text(f"{examples}\nimport python_checks\npython_checks.run(spark)\n")
        (tmp_path / "dist").symlink_to(DIST)
        settings = [word for name, value in SETTINGS.items() for word in ("--conf", f"{name}={value}")]
        packages = [installed, distribution(line).parent, *(distribution(line) / "python" / "lib").glob("py4j*.zip")]
        environment = {
            "PYTHONPATH": ":".join(map(str, [*packages, *[required(CACHE / "connect-packages")] * connect])),
            "PYSPARK_PYTHON": sys.executable,
            "PYSPARK_SUBMIT_ARGS": shlex.join([*settings, "pyspark-shell"]),
            "SPARK_HOME": distribution(line),
            "SPARK_LOCAL_IP": LOOPBACK,
        }
        # With SPARK_TESTING, the Connect server takes a free port.
        environment |= {"SPARK_REMOTE": "local[2]", "SPARK_TESTING": "true"} if connect else {"MASTER": "local[2]"}

        output = run(sys.executable, "program.py", cwd=tmp_path, environment=environment)

        assert f"checked, with Connect: {connect}" in output
        assert answer in output
        docs = catalog.open("db.docs")
    assert len(docs.get_fragments()) == 1
    assert_covered(docs, "near")
    assert_equals_scan(docs, "by_id", "id")
    assert_finds_words(docs, "text", ["fox", "owl"])
    assert_equals_scan(lance.dataset(located.uri), "by_id", "id")
