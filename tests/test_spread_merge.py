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
    """Keys of 2 KiB that do not compress."""
    size = 2048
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


def steps(proxy, uri, *indexes):
    """By index and by kind of step, the bytes of indexes and journals that each step read and wrote."""
    lib = required(DIST / "lib")
    (library,) = lib.glob("liblance_indexer_jni.*")
    java = ["java", "-XX:TieredStopAtLevel=1", "-cp", f"{lib}/*", f"-Dlanceindexer.library={library}"]
    command = [*java, ROOT / "tests/harness/Steps.java", uri, *indexes]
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


def assert_spread(table, name, moved):
    size = described(table, name).total_size_bytes
    print(name, size, {step: (len(each), max(each)) for step, each in moved.items()})
    assert sum(map(sum, moved.values())) > size, "the count misses some requests"
    assert max(map(max, moved.values())) <= size / 8


def test_no_task_moves_more_than_an_eighth_of_a_large_btree(s3, proxy):
    column = keys(44_000)
    uri = s3.write(pa.table({"key": column}), max_rows_per_file=2750)
    moved = steps(proxy, uri, "idx,key,btree,zone_size=1024")
    assert_spread(s3.open(uri), "idx", moved["idx"])
    assert_finds_keys(s3.open(uri), "idx", column)
    assert not unfinished_uploads(proxy)


def test_no_task_moves_more_than_an_eighth_of_a_large_vector_segment(s3, proxy):
    numbers = np.random.default_rng(0).random(29_000 * 768, dtype="f4")
    uri = s3.write(pa.table({"v": pa.FixedSizeListArray.from_arrays(numbers, 768)}), max_rows_per_file=1813)
    moved = steps(proxy, uri, "idx,v,ivf_flat,num_partitions=64,sample_rate=8,max_iters=4")
    assert_spread(s3.open(uri), "idx", moved["idx"])
    assert recall(s3.open(uri), "v", queries=1) == 1


def test_no_task_moves_more_than_an_eighth_of_a_full_text_segment(s3, proxy):
    picks = np.random.default_rng(0).zipf(1.1, (16_000, 40)) % 50_000
    texts = [" ".join(f"w{pick}" for pick in row) for row in picks]
    uri = s3.write(pa.table({"text": texts}), max_rows_per_file=1000)
    moved = steps(proxy, uri, "idx,text,fts")
    assert_spread(s3.open(uri), "idx", moved["idx"])
    assert len(scores(s3.open(uri), "w99")) == (picks == 99).any(axis=1).sum()


@pytest.fixture(scope="module")
def column():
    """Three parts."""
    return keys(6000)


@pytest.fixture
def uri(s3, column):
    return s3.write(pa.table({"key": column}), max_rows_per_file=1500)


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


def test_a_refused_completion_has_only_the_repeated_task_run_again(s3, proxy):
    """That is what S3 does under a KMS key, where a part that is put again gets another tag."""
    column = keys(34_000)
    uri = s3.write(pa.table({"key": column}))
    proxy.at([UPLOAD_RECORD, is_completion], lambda: Fault.REFUSE)
    moved = steps(proxy, uri, "idx,key,btree,build_partitions=4")
    assert len(moved["idx"]["copy"]) == 4 + 1
    assert_finds_keys(s3.open(uri), "idx", column)
