"""A Rust program that takes the crate from this repository's git URL, at its last commit."""

import os
import re
import shutil
import signal
import subprocess
from pathlib import Path

import lance
import pytest

from harness import answers, tables
from harness.cli import run
from harness.locations import CACHE, ROOT

PROGRAM = "lance-indexer-user"
TARGET = Path(os.environ.get("CARGO_TARGET_DIR", CACHE / "target"))


def write_project(folder):
    """Gives the program the workspace's versions, features and profile, so that Lance is not compiled again.

    The crate itself has its default features and no optimisation, which takes the most stack.
    """
    workspace, lock = (run("git", "show", f"HEAD:{name}", cwd=ROOT) for name in ("Cargo.toml", "Cargo.lock"))
    dependencies = re.search(r"(?ms)^\[workspace\.dependencies\]\n(.*?)^\[", workspace)[1]
    profile = re.sub(r"(?m)^lance-indexer.*\n", "", workspace[workspace.index("[profile.release]") :])
    (folder / "Cargo.toml").write_text(f"""
[package]
name = "{PROGRAM}"
edition = "2024"

[dependencies]
lance-indexer = {{ git = "{ROOT.as_uri()}" }}
{dependencies}

[features]
default = ["lance/geo"]

{profile}
lance-indexer.opt-level = 0
{PROGRAM}.opt-level = 0
""")
    (folder / "Cargo.lock").write_text(lock)
    (folder / "src").mkdir()
    shutil.copy(Path(__file__).parent / "crate" / "main.rs", folder / "src")


def build(folder):
    command = ["cargo", "build", "--release", "--color", "never", "--target-dir", TARGET]
    with subprocess.Popen(command, cwd=folder, stderr=subprocess.PIPE, text=True, start_new_session=True) as cargo:
        for line in cargo.stderr:
            print(line, end="")
            if re.match(r" *Compiling (?!lance-indexer)", line):
                os.killpg(cargo.pid, signal.SIGKILL)
                pytest.fail(f"the program does not share the workspace's compiled crates: {line}")
    assert cargo.returncode == 0
    return TARGET / "release" / PROGRAM


@pytest.mark.timeout(1800)
def test_a_program_builds_indexes_without_the_workspaces_settings(events, tmp_path, monkeypatch):
    monkeypatch.delenv("RUST_MIN_STACK", raising=False)
    write_project(tmp_path)

    printed = run(build(tmp_path), events, cwd=tmp_path)

    assert printed.splitlines() == [f"{name} 2000" for name in ("by_id", "by_label", "words", "near")]
    table = lance.dataset(events)
    answers.assert_equals_scan(table, "by_id", "id")
    answers.assert_equals_scan(table, "by_label", "label")
    answers.assert_finds_words(table, "text", tables.WORDS[:3])
    assert answers.recall(table, "vector") > 0.5
