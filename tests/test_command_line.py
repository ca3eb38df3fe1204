"""Bad input, odd paths, and the packaged folder itself."""

import shlex
import shutil
import subprocess
from pathlib import Path

import lance
import pytest

from harness import tables
from harness.answers import assert_equals_scan
from harness.cli import BAD_INPUT, create_arguments, isolated_environment
from harness.locations import DIST

BTREE = "create table.lance new --column amount --type btree"
VECTOR = "create table.lance new --column vector --type"
REFUSED = {
    "frobnicate table.lance": ["frobnicate"],
    "create table.lance new --type btree": ["--column"],
    "create absent.lance new --column amount --type btree": ["absent.lance"],
    "create table.lance new --column amuont --type btree": ["amuont", "amount"],
    "create table.lance new --column 'amount; DROP' --type btree": ["amount; DROP"],
    "create table.lance new --column amount --type betree": ["betree", "btree"],
    "create table.lance new --column tags --type btree": ["tags"],
    "create table.lance new --column amount --type fts": ["amount"],
    "create table.lance new --column text --type ivf_flat": ["text"],
    "create table.lance '' --column amount --type btree": ["name"],
    "create table.lance taken --column amount --type btree": ["taken", "replace"],
    f"{BTREE} --with zone_size=0": ["zone_size"],
    f"{BTREE} --with build_partitions=99999999999": ["build_partitions"],
    f"{BTREE} --workers 0": ["workers"],
    f"{BTREE} --no-commit absent/build.json": ["absent/build.json"],
    f"{VECTOR} ivf_flat --with num_partitons=4": ["num_partitons", "num_partitions"],
    f"{VECTOR} ivf_flat --with num_partitions=1000": ["rows"],
    f"{VECTOR} ivf_pq --with num_sub_vectors=5": ["num_sub_vectors", str(tables.DIMENSION)],
    "refresh table.lance absent": ["absent"],
    "verify table.lance absent": ["absent"],
    "drop table.lance absent": ["absent"],
    "commit absent.json": ["absent.json"],
}


@pytest.mark.parametrize("command", REFUSED)
def test_bad_input_exits_2_names_its_cause_and_writes_nothing(cli, tmp_path, command):
    lance.dataset(tables.write(tmp_path, tables.events(0, 300))).create_scalar_index("id", "BTREE", name="taken")
    before = set(tmp_path.rglob("*"))

    refused = cli(*shlex.split(command), cwd=tmp_path, expect=BAD_INPUT)

    assert refused.stdout == ""
    for word in REFUSED[command]:
        assert word in refused.stderr
    for noise in ("\tat ", "Exception", "panicked", ".rs:"):
        assert noise not in refused.stderr
    assert set(tmp_path.rglob("*")) == before


def test_the_thread_pool_refuses_a_sort_that_needs_an_engine(cli, events):
    assert "sort" in cli.create(events, "idx", "amount", "btree", sort="engine", expect=BAD_INPUT).stderr
    assert lance.dataset(events).version == 1


def test_a_build_on_a_relative_path_is_committed_from_another_folder(cli, tmp_path):
    path = tables.write(tmp_path / "año 100% #1?", tables.events(0, 300))
    name = "l'índice 索引"
    create = create_arguments(Path(path).relative_to(tmp_path), name, "amount", "btree")

    cli(*create, "--no-commit", "build.json", cwd=tmp_path)
    committed = cli("commit", tmp_path / "build.json", cwd="/")

    assert name in committed.stdout
    assert committed.stderr == "", "only a terminal gets progress"
    assert_equals_scan(lance.dataset(path), name, "amount")


def test_the_folder_can_be_moved_and_the_command_linked(events, tmp_path):
    moved = tmp_path / "moved dist"
    for part in ("bin", "lib"):
        shutil.copytree(DIST / part, moved / part)
    link = tmp_path / "lance-indexer"
    link.symlink_to(moved / "bin" / "lance-indexer")

    command = [link, *create_arguments(events, "idx", "amount", "btree")]
    subprocess.run(command, env=isolated_environment(), check=True)

    assert_equals_scan(lance.dataset(events), "idx", "amount")
    shutil.rmtree(moved)
