"""Builds on a real S3 server that is slow, throttles, loses connections and changes its keys."""

import itertools
import json
import shlex
import sys
import threading
import time

import pytest

from harness import tables
from harness.answers import assert_covered, assert_equals_scan, assert_finds_words, recall
from harness.cli import BAD_INPUT, FAILED, Cli
from harness.proxy import COMMIT, PARTITION_DONE, Fault
from harness.s3 import KEY, NEXT_KEY, Key

VERBOSE = {"LANCE_INDEXER_JAVA_OPTS": "-Dorg.slf4j.simpleLogger.defaultLogLevel=trace"}


@pytest.fixture
def uri(s3):
    return s3.write(tables.events(0, 2000), max_rows_per_file=500)


def assert_btree_committed_once(table):
    assert table.version == 2
    assert_covered(table, "idx", segments=1)
    assert_equals_scan(table, "idx", "amount")


def test_every_family_builds_through_delays_throttling_and_resets(s3, proxy, cli_through_proxy, uri):
    faults = itertools.cycle([Fault.THROTTLE, *[None] * 5, Fault.RESET, *[None] * 5])
    already_failed = set()

    def rule(request):
        time.sleep(0.005)
        fault = next(faults)
        # No request fails twice, so the run cannot use up the client's retries by bad luck.
        if fault is None or (request.method, request.path) in already_failed:
            return None
        already_failed.add((request.method, request.path))
        return fault

    proxy.rule = rule
    cli_through_proxy.create(uri, "by_amount", "amount", "btree", build_partitions=3, zone_size=64)
    cli_through_proxy.create(uri, "by_text", "text", "fts")
    cli_through_proxy.create(uri, "by_vector", "vector", "ivf_flat", num_partitions=2)

    assert proxy.faulted(Fault.THROTTLE)
    assert proxy.faulted(Fault.RESET)
    table = s3.open(uri)
    assert table.version == 4
    assert_equals_scan(table, "by_amount", "amount")
    assert_finds_words(table, "text", tables.WORDS[:4])
    assert recall(table, "vector", queries=5) == 1


@pytest.mark.parametrize("fault", [Fault.DROP_REPLY, Fault.RESET, Fault.THROTTLE], ids=lambda fault: fault.name)
def test_a_commit_that_meets_a_fault_lands_once(s3, proxy, cli_through_proxy, uri, fault):
    proxy.at([COMMIT], lambda: fault)
    cli_through_proxy.create(uri, "idx", "amount", "btree")
    assert len(proxy.faulted(fault)) == 1
    assert_btree_committed_once(s3.open(uri))


def test_a_commit_whose_outcome_cannot_be_learnt_deletes_nothing(s3, proxy, cli_through_proxy, uri, tmp_path):
    saved = tmp_path / "build.json"
    cli_through_proxy.create(uri, "idx", "amount", "btree", "--no-commit", saved)

    proxy.at([COMMIT], lambda: Fault.DROP_REPLY, then=Fault.REFUSE)
    cli_through_proxy("commit", saved, expect=FAILED)
    assert_btree_committed_once(s3.open(uri))

    proxy.rule = lambda _: None
    assert json.loads(cli_through_proxy("commit", saved, "--json").stdout)["changed"] is False
    assert_btree_committed_once(s3.open(uri))


ISSUER = """
import json, pathlib, sys, time
key = json.loads(pathlib.Path(sys.argv[1]).read_text())
expiry = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(time.time() + key.pop("seconds")))
print(json.dumps({"Version": 1, "Expiration": expiry, **key}))
"""


def test_keys_that_rotate_during_a_build_are_picked_up(s3, proxy, uri, tmp_path):
    lifetime, withdrawn = 3, threading.Event()
    issuer, current, config = (tmp_path / name for name in ("issuer.py", "key.json", "config"))

    def issue(key, seconds):
        draft = tmp_path / "draft.json"
        draft.write_text(json.dumps({"AccessKeyId": key.id, "SecretAccessKey": key.secret, "seconds": seconds}))
        draft.replace(current)

    def rule(request):
        if withdrawn.is_set():
            return Fault.REFUSE if request.key_id == KEY.id else None
        if PARTITION_DONE(request):
            issue(NEXT_KEY, 3600)
            # The old key is refused only once every copy that was handed out has expired.
            time.sleep(lifetime)
            withdrawn.set()
        return None

    issue(KEY, lifetime)
    issuer.write_text(ISSUER)
    command = shlex.join(map(str, [sys.executable, "-IS", issuer, current]))
    config.write_text(f"[default]\ncredential_process = {command}\n")
    proxy.rule = rule
    cli = Cli(proxy.s3.environment(key=None) | {"AWS_CONFIG_FILE": str(config)})

    cli.create(uri, "idx", "amount", "btree", "--workers", 1, build_partitions=2, zone_size=64)

    assert [request.key_id for request in proxy.passed(PARTITION_DONE)] == [KEY.id, NEXT_KEY.id]
    assert_btree_committed_once(s3.open(uri))


def with_credentials(s3, key, given_by):
    """A command that logs all it can, and the flags that it needs."""
    if given_by == "environment":
        return Cli(s3.environment(key) | VERBOSE), []
    return Cli(VERBOSE), [f"--storage-option={name}={value}" for name, value in s3.storage_options(key).items()]


def assert_no_credential(text, key=KEY):
    assert key.secret not in text
    assert key.id not in text


@pytest.mark.parametrize("given_by", ["environment", "options"])
def test_no_credential_is_saved_logged_or_shown_in_an_error(s3, proxy, uri, tmp_path, given_by):
    saved = tmp_path / "build.json"
    cli, flags = with_credentials(proxy.s3, KEY, given_by)

    built = cli.create(uri, "idx", "amount", "btree", "--no-commit", saved, *flags)
    assert_no_credential(built.stdout + built.stderr + saved.read_text())
    journal = s3.files(f"{uri}/_index_builds")
    assert journal
    assert_no_credential(b"".join(journal.values()).decode())

    proxy.rule = lambda _: Fault.REFUSE
    refused = cli("commit", saved, *flags, expect=FAILED)
    assert "403" in refused.stderr
    assert_no_credential(refused.stdout + refused.stderr)


def test_a_wrong_secret_fails_without_being_shown(s3, uri):
    wrong = Key(KEY.id, "dummy-wrong-secret")
    cli, flags = with_credentials(s3, wrong, "options")
    error = cli("list", uri, *flags, expect=FAILED).stderr
    assert "SignatureDoesNotMatch" in error
    assert_no_credential(error, wrong)


def test_a_missing_table_is_bad_input(s3):
    uri = s3.new_uri()
    assert uri in Cli(s3.environment())("list", uri, expect=BAD_INPUT).stderr
