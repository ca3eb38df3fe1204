"""The merge of large segments on a real S3 server: what each task moves, and what a failure leaves."""

import re
import signal
import subprocess
from collections import defaultdict

import numpy as np
import pyarrow as pa
import pytest

from harness.answers import assert_filters_equal_scan, described, recall, scores, segment_ids
from harness.cli import create_arguments, isolated_environment
from harness.locations import DIST, ROOT, required
from harness.proxy import PARTITION_DONE, Fault, write_of
from test_interruption import signal_at

PART = write_of(r"\?partNumber=")
UPLOAD_RECORD = write_of("/_index_builds/.*/upload-")


def is_completion(request):
    return request.method == "POST" and "uploadId=" in request.path


def keys(rows):
    """Keys of 3 KiB that do not compress."""
    size = 3072
    random = pa.py_buffer(np.random.default_rng(0).bytes(rows * size))
    return pa.FixedSizeBinaryArray.from_buffers(pa.binary(size), rows, [None, random]).cast(pa.binary())


def assert_finds_keys(table, name, column):
    first, middle, last = (f"X'{column[row].as_py().hex()}'" for row in (0, len(column) // 2, len(column) - 1))
    assert_filters_equal_scan(table, name, [f"key IN ({first}, {middle}, {last})"])


def unfinished_uploads(proxy):
    """Those that got a part, and were neither completed nor aborted."""
    begun, ended = set(), set()
    for request in proxy.faulted(None) + proxy.faulted(Fault.DROP_REPLY):
        if upload := re.search("uploadId=([^&]+)", request.path):
            (begun if request.method == "PUT" else ended).add(upload[1])
    assert begun
    return begun - ended


def steps(proxy, uri, budget_mib, *indexes):
    """By index and by kind of step, the bytes of indexes and journals that each step read and wrote."""
    lib = required(DIST / "lib")
    (library,) = lib.glob("liblance_indexer_jni.*")
    java = ["java", "-XX:TieredStopAtLevel=1", "-cp", f"{lib}/*", f"-Dlanceindexer.library={library}"]
    command = [*java, ROOT / "tests/harness/Steps.java", uri, str(budget_mib), *indexes]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    moved = defaultdict(lambda: defaultdict(list))
    with subprocess.Popen(command, env=isolated_environment(proxy.s3.environment()), **pipes) as driver:
        for line in driver.stdout:
            index, step = line.split()
            moved[index][step].append(sum(size for path, size in proxy.traffic if "/data/" not in path))
            proxy.traffic.clear()
            print(file=driver.stdin, flush=True)
    assert driver.returncode == 0
    return moved


def test_with_16_workers_no_step_moves_more_than_an_eighth_of_a_segment(s3, proxy):
    rows, random = 29_000, np.random.default_rng(0)
    topics = random.random((500, 768), dtype="f4")
    vectors = topics[random.integers(0, len(topics), rows)] + random.random((rows, 768), dtype="f4") / 2
    words = random.zipf(1.1, (rows, 20)) % 50_000
    columns = {
        "key": keys(rows),
        "v": pa.FixedSizeListArray.from_arrays(vectors.ravel(), 768),
        "text": [" ".join(f"w{word}" for word in row) for row in words],
    }
    uri = s3.write(pa.table(columns), max_rows_per_file=-(-rows // 16))
    indexes = [
        "tree,key,btree",
        "bits,key,bitmap",
        "vectors,v,ivf_flat,num_partitions=128,sample_rate=16,max_iters=4",
        "words,text,fts",
    ]

    moved = steps(proxy, uri, 256, *indexes)

    table = s3.open(uri)
    assert list(moved) == ["tree", "bits", "vectors", "words"]
    for name, by_step in moved.items():
        size = described(table, name).total_size_bytes
        print(name, size, {step: (len(each), max(each)) for step, each in by_step.items()})
        assert sum(map(sum, by_step.values())) > size, f"the count misses requests of {name}"
        assert max(map(max, by_step.values())) <= size / 8, name
    assert not unfinished_uploads(proxy)
    assert recall(table, "v", queries=1) == 1
    assert len(scores(table, "w99")) == (words == 99).any(axis=1).sum()
    for name in ("tree", "bits"):
        # Stock Lance asks the first index of a column.
        assert_finds_keys(s3.open(uri), name, columns["key"])
        s3.open(uri).drop_index(name)


@pytest.fixture(scope="module")
def column():
    """Three parts."""
    return keys(4000)


@pytest.fixture
def uri(s3, column):
    return s3.write(pa.table({"key": column}), max_rows_per_file=1000)


def create(uri):
    return [*create_arguments(uri, "idx", "key", "btree", build_partitions=4), "--workers", 1, "--memory", "32M"]


@pytest.mark.parametrize("steps", [[PART, PART], [is_completion]], ids=["copy", "completion"])
def test_a_killed_copy_resumes_and_leaves_no_upload(s3, proxy, cli_through_proxy, uri, column, steps):
    signal_at(proxy, [UPLOAD_RECORD, *steps], create(uri), signal.SIGKILL)
    assert s3.open(uri).version == 1

    cli_through_proxy(*create(uri))

    assert len(proxy.passed(PARTITION_DONE)) == 4, "a finished partition was built again"
    assert_finds_keys(s3.open(uri), "idx", column)
    (folder,) = segment_ids(s3.open(uri), "idx")
    assert s3.files(f"{uri}/_indices").keys() == {f"{folder}/page_data.lance", f"{folder}/page_lookup.lance"}
    assert not unfinished_uploads(proxy)


def test_a_completion_whose_reply_is_lost_counts(s3, proxy, cli_through_proxy, uri, column):
    proxy.at([UPLOAD_RECORD, is_completion], lambda: Fault.DROP_REPLY)
    cli_through_proxy(*create(uri))
    assert len(proxy.passed(UPLOAD_RECORD)) == 1
    assert_finds_keys(s3.open(uri), "idx", column)


def test_a_refused_completion_has_only_the_repeated_task_run_again(s3, proxy, uri, column):
    """That is what S3 does under a KMS key, where a part that is put again gets another tag."""
    proxy.at([UPLOAD_RECORD, is_completion], lambda: Fault.REFUSE)
    moved = steps(proxy, uri, 32, "idx,key,btree,build_partitions=4")
    assert len(moved["idx"]["copy"]) == 3 + 1
    assert_finds_keys(s3.open(uri), "idx", column)
