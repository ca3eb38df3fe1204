"""Stock Flink's SQL client, on a session cluster with one jar added to lib/."""

import lance
import pytest

from harness import answers, maven
from harness.cli import run
from harness.flink import session_cluster
from harness.locations import FLINK_LINES, connector_jar, distribution, oldest_jdk

# The client needs the gateway's jar. Flink's tarball has it in opt/, and its PyPI package leaves it out.
GATEWAYS = dict(zip(FLINK_LINES, ["1.20.3", "2.3.0"], strict=True))


@pytest.mark.parametrize("line", FLINK_LINES)
def test_an_insert_creates_a_table_and_its_index(line, tmp_path, monkeypatch):
    table, script, opt = tmp_path / "events.lance", tmp_path / "script.sql", tmp_path / "opt"
    opt.mkdir()
    gateway = maven.download("org.apache.flink", "flink-sql-gateway", GATEWAYS[line])
    for jar in [*(distribution(line) / "opt").iterdir(), gateway]:
        (opt / jar.name).symlink_to(jar)
    script.write_text(f"""
        SET 'table.dml-sync' = 'true';
        CREATE TABLE numbers (id BIGINT) WITH ('connector' = 'datagen',
            'fields.id.kind' = 'sequence', 'fields.id.start' = '0', 'fields.id.end' = '999');
        CREATE TABLE events (id BIGINT) WITH ('connector' = 'lance-indexer', 'path' = '{table}',
            'index.by_id.type' = 'btree', 'index.by_id.column' = 'id');
        INSERT INTO events SELECT id FROM numbers;
    """)
    if line == "flink-1.20":
        monkeypatch.setenv("JAVA_HOME", str(oldest_jdk()))

    with session_cluster(line, tmp_path, [connector_jar(line)]) as cluster:
        client = [distribution(line) / "bin" / "sql-client.sh", "--history", tmp_path / "history", "--file", script]
        output = run(*client, cwd=tmp_path, environment=cluster.environment | {"FLINK_OPT_DIR": opt})

    assert "[ERROR]" not in output
    written = lance.dataset(table)
    assert sorted(written.to_table()["id"].to_pylist()) == list(range(1000))
    answers.assert_covered(written, "by_id")
    answers.assert_equals_scan(written, "by_id", "id")
