"""Bad input, odd paths, a terminal, a shell, and the manual's commands."""

import contextlib
import json
import os
import re
import shlex
from pathlib import Path

import lance
import pytest

from harness import manual, tables
from harness.answers import assert_equals_scan
from harness.cli import BAD_INPUT, Cli, create_arguments, finish, run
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


def test_s3_and_s3a_name_one_table_with_a_space_in_its_key(s3):
    uri = s3.new_uri().replace(".lance", "/my events.lance")
    lance.write_dataset(tables.events(0, 300), uri, storage_options=s3.storage_options())
    cli = Cli(s3.environment())

    cli.create(uri.replace("s3://", "s3a://") + "/", "idx", "amount", "btree")

    assert "idx" in cli("list", uri).stdout
    assert_equals_scan(s3.open(uri), "idx", "amount")


def test_a_terminal_gets_progress_and_standard_output_stays_json(events):
    screen, terminal = os.openpty()
    with os.fdopen(screen, "rb", buffering=0) as shown:
        create = create_arguments(events, "idx", "amount", "btree", build_partitions=2)
        process = Cli({"TERM": "xterm"}).start(*create, "--json", stderr=terminal)
        os.close(terminal)
        drawn = b""
        # Linux ends a terminal that nobody holds with an error.
        with contextlib.suppress(OSError):
            while chunk := shown.read(4096):
                drawn += chunk

    assert json.loads(finish(process).stdout)["rows"] == 2000
    assert re.search(rb"build  \[#+\.+\] 1/2  [\d,.]+ rows/", drawn)
    assert drawn.endswith(b"\r\x1b[K\r")


def test_bash_completes_commands_and_options(cli, tmp_path):
    (tmp_path / "completion").write_text(cli("completion").stdout)
    script = """
        source completion
        read -ra registered < <(complete -p lance-indexer)
        for COMP_LINE in "lance-indexer ver" "lance-indexer create events.lance by_id --col"; do
            read -ra COMP_WORDS <<<"$COMP_LINE"
            COMP_CWORD=$((${#COMP_WORDS[@]} - 1))
            "${registered[-2]}"
            echo "${COMPREPLY[@]}"
        done
    """
    assert run("bash", "-c", script, cwd=tmp_path).split() == ["verify", "--column"]


def test_the_manuals_commands_run(tmp_path):
    (tmp_path / "dist").symlink_to(DIST)
    path = {"PATH": f"{DIST / 'bin'}{os.pathsep}{os.environ['PATH']}"}

    def run_page(page):
        examples = (example for example in manual.blocks(page, "sh") if "./dev " not in example)
        return run("sh", "-ec", manual.located("".join(examples), "."), cwd=tmp_path, environment=path)

    table = tmp_path / "events.lance"
    lance.write_dataset(manual.rows(), table)
    run_page("README.md")
    assert_equals_scan(lance.dataset(table), "by_id", "id")

    lance.dataset(table).drop_index("by_id")
    assert run_page("docs/command-line.md").count('"_score"') == 3

    lance.dataset(table).create_index("embedding", "IVF_FLAT", name="near", num_partitions=1)
    found = run_page("docs/search.md")
    assert [found.count(f'"{name}"') for name in ("_score", "_distance", "_relevance_score")] == [12, 5, 2]
    assert "--with nprobes=1\nRecall@10 is 1.000" in run_page("docs/tuning.md")

    lance.write_dataset(manual.rows(), table, mode="append")
    run_page("docs/maintenance.md")
    assert len(lance.dataset(table).get_fragments()) == 1
