"""Tables by name, commits through a catalog and through DynamoDB, vended keys, versions and branches."""

import json
import os
import socket
from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, timedelta
from pathlib import Path

import lance
import pyarrow as pa
import pytest

from harness import manual, tables
from harness.answers import assert_covered, assert_equals_scan, assert_finds_words, index_names, recall, segment_ids
from harness.catalog import CREATE_VERSION, TOKEN, dir_catalog, rest_catalog
from harness.cli import BAD_INPUT, CONFLICT, FAILED, Cli, run
from harness.dynamodb import moto, new_commit_table, recorded_versions
from harness.locations import DIST
from harness.proxy import Fault, Matcher, Proxy, proxy_for, write_of
from harness.s3 import LOOPBACK

VERBOSE = Cli({"LANCE_INDEXER_JAVA_OPTS": "-Dorg.slf4j.simpleLogger.defaultLogLevel=trace"})


@pytest.fixture
def catalog(tmp_path):
    with rest_catalog(tmp_path / "lake") as running:
        running.write("db.docs", tables.events(0, 1000), max_rows_per_file=250)
        yield running


@pytest.fixture(scope="module")
def dynamodb():
    with moto() as server:
        yield server


def test_a_named_table_is_indexed_maintained_and_searched_through_its_catalog(cli, catalog):
    catalog.front.at([write_of("/describe")], lambda: Fault.RESET)
    cli.create("db.docs", "words", "text", "fts", *catalog.flags)
    assert catalog.front.faulted(Fault.RESET)
    assert catalog.commits == 1
    catalog.open("db.docs").insert(tables.events(1000, 1200))
    catalog.open("db.docs").delete("id % 3 = 0")

    cli("maintain", "db.docs", *catalog.flags)

    table = catalog.open("db.docs")
    assert len(table.get_fragments()) < 5
    # Stock Lance made three of the versions.
    assert catalog.commits == table.version - 3 > 1
    assert_covered(table, "words")
    assert_finds_words(table, "text", tables.WORDS[:4])
    found = cli("search", "db.docs", "words", "--text", "kelt", "--limit", 2000, "--select", "id", *catalog.flags)
    rows = table.to_table(columns=["id", "text"]).to_pylist()
    right = {row["id"] for row in rows if "kelt" in (row["text"] or "").split()}
    assert {json.loads(line)["id"] for line in found.stdout.splitlines()} == right


@dataclass
class Guarded:
    """A table whose versions something other than its store decides."""

    name: str
    flags: list[str]
    open: Callable[[], lance.LanceDataset]
    proxy: Proxy
    is_commit: Matcher
    recorded: Callable[[], int]
    """How many of the product's commits it accepted."""


@pytest.fixture(params=["managed", "dynamodb"])
def guarded(request):
    if request.param == "managed":
        catalog = request.getfixturevalue("catalog")
        front = catalog.front
        yield Guarded(
            "db.docs", catalog.flags, lambda: catalog.open("db.docs"), front, CREATE_VERSION, lambda: catalog.commits
        )
        return
    server = request.getfixturevalue("dynamodb")
    commits = new_commit_table(server)
    uri = f"{server.new_uri().replace('s3:', 's3+ddb:')}?ddbTableName={commits}"
    direct = server.storage_options() | {"dynamodb_endpoint": server.endpoint}
    lance.write_dataset(tables.events(0, 1000), uri, max_rows_per_file=250, storage_options=direct)

    def opened():
        return lance.dataset(uri, storage_options=direct)

    def recorded():
        versions = recorded_versions(server, commits)
        assert versions == list(range(1, opened().version + 1))
        return sum(
            isinstance(opened().read_transaction(v).operation, lance.LanceOperation.CreateIndex) for v in versions
        )

    with proxy_for(server) as proxy:
        options = direct | {"dynamodb_endpoint": proxy.s3.endpoint}
        flags = [word for key, value in options.items() for word in ("--storage-option", f"{key}={value}")]
        yield Guarded(uri, flags, opened, proxy, lambda request: b"attribute_not_exists" in request.body, recorded)


def rewrite_amounts(table):
    update = table.merge_insert("id").when_matched_update_all().write_mode("rewrite_columns")
    update.execute(tables.events(500, 600, seed=1).select(["id", "amount"]))


def test_a_writer_that_takes_the_checked_version_is_seen_by_the_guard(cli, guarded, tmp_path):
    saved = tmp_path / "build.json"
    cli.create(guarded.name, "idx", "amount", "btree", "--no-commit", saved, *guarded.flags)
    guarded.proxy.at([guarded.is_commit], lambda: rewrite_amounts(guarded.open()))

    assert "fragment" in cli("commit", saved, *guarded.flags, expect=CONFLICT).stderr
    assert (guarded.open().version, guarded.recorded()) == (2, 0)

    guarded.proxy.at([guarded.is_commit], lambda: guarded.open().insert(tables.events(1000, 1100)))
    cli.create(guarded.name, "idx", "amount", "btree", *guarded.flags)
    assert (guarded.open().version, guarded.recorded()) == (4, 1)
    assert_equals_scan(guarded.open(), "idx", "amount")


def test_maintenance_keeps_a_delete_that_takes_its_version_and_removes_old_versions(cli, guarded):
    guarded.open().create_scalar_index("amount", "BTREE", name="idx")

    def delete():
        guarded.open().delete("id % 7 = 0")

    # The first commit only reserves fragment ids.
    guarded.proxy.at([guarded.is_commit] * 2, delete)

    cli("maintain", guarded.name, "--with", "keep_versions=0", *guarded.flags)

    table = guarded.open()
    assert (len(table.get_fragments()), len(table.versions())) == (1, 1)
    assert sorted(table.to_table(columns=["id"])["id"].to_pylist()) == [row for row in range(1000) if row % 7]
    assert_covered(table, "idx")
    assert_equals_scan(table, "idx", "amount")
    assert "version 2 was cleaned up" in cli("list", guarded.name, "--at", 2, *guarded.flags, expect=BAD_INPUT).stderr


def test_a_commit_whose_reply_is_lost_lands_once(cli, guarded):
    guarded.proxy.at([guarded.is_commit], lambda: Fault.DROP_REPLY)

    cli.create(guarded.name, "idx", "amount", "btree", *guarded.flags)

    assert guarded.proxy.faulted(Fault.DROP_REPLY)
    assert (guarded.open().version, guarded.recorded()) == (2, 1)
    assert_equals_scan(guarded.open(), "idx", "amount")


def test_a_build_outlives_its_keys_and_shows_none_of_them(s3, tmp_path):
    with rest_catalog(tmp_path, s3, key_seconds=2) as catalog:
        catalog.write("db.docs", tables.events(0, 1000), max_rows_per_file=250)
        saved = tmp_path / "build.json"
        # The key with which a task reads has expired by the time it writes.
        catalog.read_delay = 2

        built = VERBOSE.create(
            "db.docs", "idx", "amount", "bitmap", "--no-commit", saved, "--workers", 1, *catalog.flags
        )

        assert catalog.keys_used > 1
        round_the_catalog = VERBOSE("commit", saved, expect=BAD_INPUT)
        assert "--namespace" in round_the_catalog.stderr
        committed = VERBOSE("commit", saved, *catalog.flags)
        assert catalog.commits == 1
        assert_equals_scan(catalog.open("db.docs"), "idx", "amount")

        catalog.vends_expired_keys = True
        expired = VERBOSE("list", "db.docs", *catalog.flags, expect=FAILED)
        assert "credentials expired at" in expired.stderr
        shown = saved.read_text() + "".join(ran.stdout + ran.stderr for ran in (built, committed, expired))
        assert [secret for secret in catalog.secrets if secret in shown] == []


def test_a_name_is_never_a_path_and_a_silent_catalog_is_given_up(cli, catalog, events):
    folder = Path(events).parent
    assert "no namespace table" in cli("list", "table.lance", *catalog.flags, cwd=folder, expect=BAD_INPUT).stderr
    with socket.create_server((LOOPBACK, 0)) as silent:
        address = f"http://{LOOPBACK}:{silent.getsockname()[1]}"
        options = ("--namespace-option", f"uri={address}", "--namespace-option", "timeout_seconds=1")
        error = cli("list", "db.docs", "--namespace", "rest", *options, expect=FAILED).stderr
    assert f"the catalog at {address} did not answer" in error


def files_outside_branches(table):
    root = Path(table.uri.removeprefix("file://"))
    return {file for file in root.rglob("*") if file.is_file() and root / "tree" not in file.parents}


def test_a_branch_keeps_its_parents_indexes_and_leaves_its_parent_alone(cli, catalog):
    main = catalog.open("db.docs")
    main.create_scalar_index("amount", "BTREE", name="by_amount")
    main.create_scalar_index("text", "INVERTED", name="words")
    main.create_index("vector", "IVF_FLAT", name="near", num_partitions=2)
    main.create_branch("try/a").insert(tables.events(1000, 1100))
    files, on_branch = files_outside_branches(main), ("--branch", "try/a", *catalog.flags)

    def branch():
        return catalog.open("db.docs").checkout_version(("try/a", None))

    cli("refresh", "db.docs", "words", *on_branch)
    assert catalog.commits == 1
    assert segment_ids(main, "words") < segment_ids(branch(), "words")
    assert_finds_words(branch(), "text", tables.WORDS[:4])

    branch().delete("id % 3 = 0")
    cli("maintain", "db.docs", *on_branch)

    table = branch()
    assert len(table.get_fragments()) < 5
    for name in index_names(main):
        assert_covered(table, name)
    assert_equals_scan(table, "by_amount", "amount")
    assert_finds_words(table, "text", tables.WORDS[:4])
    assert recall(table, "vector", queries=5) == 1
    assert files_outside_branches(main) == files


def test_an_earlier_version_is_read_with_the_indexes_that_it_had(cli, events):
    cli.create(events, "words", "text", "fts")
    table = lance.dataset(events)
    table.tags.create("train", 2)
    then = table.versions()[1]["timestamp"].astimezone(UTC) + timedelta(milliseconds=1)
    table.delete("id >= 100")
    table.drop_index("words")
    table.cleanup_old_versions(timedelta(0), error_if_tagged_old_versions=False)

    found = cli("search", events, "words", "--text", "kelt", "--limit", 2000, "--at", "train").stdout
    assert max(json.loads(line)["id"] for line in found.splitlines()) > 100
    assert json.loads(cli("verify", events, "words", "--at", 2, "--json").stdout)["version"] == 2
    assert "between 2 and 4 were cleaned up" in cli("list", events, "--at", then.isoformat(), expect=BAD_INPUT).stderr


def test_a_list_of_any_length_is_told_how_to_become_a_vector(cli, tmp_path):
    rows = tables.events(0, 300)
    path = tables.write(tmp_path, pa.table({"v": rows["vector"].cast(pa.list_(pa.float64()))}))

    advice = cli.create(path, "near", "v", "ivf_flat", expect=BAD_INPUT).stderr.partition("with pylance: ")[2]

    exec(advice, {"dataset": lance.dataset(path), "pyarrow": pa, "N": tables.DIMENSION})
    cli.create(path, "near", "v", "ivf_flat")
    assert recall(lance.dataset(path), "v", queries=3) == 1


def test_the_manuals_commands_run(tmp_path):
    with dir_catalog(tmp_path / "lake") as folder, rest_catalog(tmp_path / "other") as served:
        folder.write("db.docs", manual.rows())
        served.write("db.docs", manual.rows()).create_scalar_index("id", "BTREE", name="by_id")
        (tmp_path / "token.txt").write_text(f"Bearer {TOKEN}\n")
        script = "".join(manual.blocks("docs/catalogs.md", "sh"))
        script = script.replace("/data/lake", "lake").replace("https://catalog.example.com", served.options["uri"])

        run("sh", "-ec", script, cwd=tmp_path, environment={"PATH": f"{DIST / 'bin'}{os.pathsep}{os.environ['PATH']}"})

        assert index_names(folder.open("db.docs")) == ["by_id"]
        assert_equals_scan(folder.open("db.docs"), "by_id", "id")
