"""Stock Spark's own launchers, given the jar as the manual says."""

import sys
from pathlib import Path

import lance
import pytest

from harness import manual, maven
from harness.answers import assert_equals_scan
from harness.cli import run
from harness.locations import SPARK_LINES, connector_jar, distribution, oldest_jdk
from harness.s3 import LOOPBACK
from harness.spark import JAVA_OPTIONS

SETTINGS = {
    "spark.sql.catalog.lake": "io.lanceindexer.spark.LanceIndexerCatalog",
    "spark.driver.extraJavaOptions": " ".join(JAVA_OPTIONS),
    "spark.ui.enabled": "false",
}


def launch(line, launcher, jars, *arguments, cwd, **environment):
    home = distribution(line)
    settings = [word for name, value in SETTINGS.items() for word in ("--conf", f"{name}={value}")]
    environment |= {"SPARK_HOME": home, "SPARK_LOCAL_IP": LOOPBACK, "PYSPARK_PYTHON": sys.executable}
    # Where pip would have put the package.
    environment["PYTHONPATH"] = home.parent
    command = [home / "bin" / launcher, "--master", "local[2]", "--jars", ",".join(map(str, jars)), *settings]
    return run(*command, *arguments, cwd=cwd, environment=environment)


def statements(table):
    return [
        f"CREATE INDEX by_id ON lake.`{table}` USING btree (id)",
        f"SELECT concat('found ', sum(id)) FROM lake.`{table}` WHERE id IN (7, 1200)",
    ]


def write_program(table, folder, before="", after=""):
    program = Path(folder, "program.py")
    create, look_up = statements(table)
    start = "from pyspark.sql import SparkSession\nspark = SparkSession.builder.getOrCreate()"
    lines = [start, before, f"spark.sql({create!r})", f"print(spark.sql({look_up!r}).first()[0])", after]
    program.write_text("\n".join(lines))
    return program


def assert_built_and_read(table, output):
    assert "found 1207" in output
    assert_equals_scan(lance.dataset(table), "by_id", "id")


@pytest.mark.parametrize("line", SPARK_LINES)
def test_spark_sql_with_one_jar(line, events, tmp_path):
    output = launch(line, "spark-sql", [connector_jar(line)], "-e", ";".join(statements(events)), cwd=tmp_path)
    assert_built_and_read(events, output)


@pytest.mark.parametrize("line", SPARK_LINES)
def test_the_pyspark_shell_with_one_jar(line, events, tmp_path):
    # The launcher's own start-up file makes the session, and then runs this one.
    shell = {"PYTHONSTARTUP": write_program(events, tmp_path), "PYSPARK_DRIVER_PYTHON_OPTS": "-i"}
    assert_built_and_read(events, launch(line, "pyspark", [connector_jar(line)], cwd=tmp_path, **shell))


@pytest.mark.parametrize("line", SPARK_LINES)
def test_spark_submit_with_the_published_bundle(line, events, tmp_path):
    java = {"JAVA_HOME": oldest_jdk()} if line == "spark-3.5" else {}
    jars, program = [maven.published(line, "-bundle.jar")], write_program(events, tmp_path)
    assert_built_and_read(events, launch(line, "spark-submit", jars, program, cwd=tmp_path, **java))


@pytest.mark.parametrize("line", SPARK_LINES)
def test_spark_submit_with_the_jars_that_the_pom_names(line, events, tmp_path):
    jars, program = maven.resolve(line, tmp_path), write_program(events, tmp_path)
    assert_built_and_read(events, launch(line, "spark-submit", jars, program, cwd=tmp_path))


@pytest.mark.parametrize(("line", "other"), [SPARK_LINES, SPARK_LINES[::-1]])
def test_the_jar_of_the_other_line_says_so_as_the_session_starts(line, other, tmp_path):
    program = tmp_path / "program.py"
    program.write_text(
        "from pyspark.sql import SparkSession\n"
        "try: SparkSession.builder.config('spark.sql.extensions', 'io.lanceindexer.spark.LanceIndexerExtensions')"
        ".getOrCreate()\n"
        "except Exception as error: print(error)"
    )
    output = launch(line, "spark-submit", [connector_jar(other)], program, cwd=tmp_path)
    assert f"lance-indexer-{other}.jar is for Spark" in output


@pytest.mark.parametrize(("release", "has_nearest_by"), [("spark-4.0", False), ("spark-4.2", True)])
def test_the_extension_on_older_releases_of_spark_4(release, has_nearest_by, events, tmp_path):
    """Catalyst's classes change between releases, and the other tests run on the newest."""
    docs = lance.write_dataset(manual.rows(), tmp_path / "docs.lance")
    vector = [0.5, -1, 2]
    nearest = docs.to_table(columns=["id"], nearest={"column": "embedding", "q": vector, "k": 1})["id"][0]
    table, query = f"lake.`{docs.uri}`", f"CAST(array{tuple(vector)} AS array<float>)"
    script = [
        *statements(events),
        f"CREATE INDEX near ON {table} USING ivf_flat (embedding) OPTIONS (num_partitions = 1)",
        f"CREATE TEMPORARY VIEW asked AS SELECT 7L AS key, {query} AS v",
        f"SELECT concat('joined ', id) FROM lake.`{events}` JOIN asked ON id = key",
        f"SELECT concat('searched ', id) FROM lance_search('{table}', index => 'near', vector => {query}, k => 1)",
        f"SELECT concat('paired ', neighbour.id) FROM lance_neighbours('{table}', index => 'near', "
        "queries => 'asked', vector_column => 'v', k => 1)",
    ]
    expected = {"joined 7", f"searched {nearest}", f"paired {nearest}"}
    if has_nearest_by:
        join = f"FROM asked JOIN {table} APPROX NEAREST 1 BY DISTANCE vector_l2_distance(v, embedding)"
        script += [f"SELECT concat('ranked ', id) {join}", f"EXPLAIN SELECT id {join}"]
        expected.add(f"ranked {nearest}")
    extension = ["--conf", "spark.sql.extensions=io.lanceindexer.spark.LanceIndexerExtensions"]

    output = launch(release, "spark-sql", [connector_jar("spark-4")], *extension, "-e", ";".join(script), cwd=tmp_path)

    assert_built_and_read(events, output)
    assert expected <= set(output.splitlines())
    assert ("Lance index near: join neighbours" in output) == has_nearest_by


@pytest.mark.parametrize("order", [1, -1], ids=["ours first", "theirs first"])
def test_lance_spark_writes_and_reads_the_table_in_the_same_session(order, tmp_path):
    jars = [connector_jar("spark-3.5"), maven.download("com.lancedb", "lance-spark-bundle-3.5_2.12", "0.0.14")]
    table = tmp_path / "theirs.lance"
    write = "spark.conf.set('spark.sql.catalog.lance', 'com.lancedb.lance.spark.LanceCatalog')\n"
    write += f"spark.range(2000).write.format('lance').option('path', '{table}').save()"
    read = f"print('they read', spark.read.format('lance').option('path', '{table}').load().where('id < 9').count())"
    program = write_program(table, tmp_path, write, read)

    output = launch("spark-3.5", "spark-submit", jars[::order], program, cwd=tmp_path)

    assert_built_and_read(table, output)
    assert "they read 9" in output
