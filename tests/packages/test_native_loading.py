"""The published jar where its native library cannot be loaded, and the command line on the oldest Java."""

import os
import subprocess

import lance

from harness import maven
from harness.answers import assert_equals_scan
from harness.cli import FAILED, Cli, create_arguments, finish, isolated_environment
from harness.locations import DIST, oldest_jdk

# Mounts $0 without the right to execute, where only the command that follows can see it.
WITHOUT_EXECUTION = ["unshare", "--map-root-user", "--mount", "sh", "-c", 'mount -t tmpfs -o noexec none "$0" && "$@"']


def create(table, *options, within=(), expect=0):
    class_path = os.pathsep.join(map(str, [maven.published("java"), DIST / "lib" / "*"]))
    command = [*within, "java", *options, "-cp", class_path, "io.lanceindexer.cli.Main"]
    command += create_arguments(table, "by_id", "id", "btree")
    return finish(subprocess.Popen(command, env=isolated_environment(), stderr=subprocess.PIPE, text=True), expect)


def test_a_temporary_folder_that_forbids_execution_is_explained_and_the_advice_works(events, tmp_path):
    forbidden = tmp_path / "forbidden"
    forbidden.mkdir()
    within, temporary = [*WITHOUT_EXECUTION, forbidden], f"-Djava.io.tmpdir={forbidden}"

    error = create(events, temporary, within=within, expect=FAILED).stderr
    assert f"{forbidden} forbids execution" in error
    assert "Set the system property lanceindexer.tmpdir" in error

    create(events, temporary, f"-Dlanceindexer.tmpdir={tmp_path}", within=within)
    assert_equals_scan(lance.dataset(events), "by_id", "id")


def test_another_platform_is_named_and_the_advice_works(events):
    error = create(events, "-Dos.arch=riscv64", expect=FAILED).stderr
    assert "-riscv64" in error
    assert "Set the system property lanceindexer.library" in error

    (library,) = (DIST / "lib").glob("liblance_indexer_jni.*")
    create(events, "-Dos.arch=riscv64", f"-Dlanceindexer.library={library}")
    assert_equals_scan(lance.dataset(events), "by_id", "id")


def test_the_command_line_runs_on_java_11(events):
    Cli({"JAVA_HOME": str(oldest_jdk())}).create(events, "by_id", "id", "btree")
    assert_equals_scan(lance.dataset(events), "by_id", "id")
