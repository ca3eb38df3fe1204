"""Long values stay within the budget in the scalar and full-text kinds, however a table stores them."""

import json
import subprocess
import sys

import lance
import pyarrow as pa
import pytest

from harness.answers import assert_covered
from harness.cli import create_arguments, isolated_environment
from harness.locations import DIST, required

# The budget of 64 MiB, as much again, and what an idle JVM takes.
MOST_MIB = 400
SHORT_ROWS = 20_000


def peak_mib(*arguments):
    """Measured from a small process, because a child's peak starts from its parent's."""
    code = "import resource as r, subprocess as s, sys; s.run(sys.argv[1:], stdout=s.DEVNULL, check=True)\n"
    code += "print(r.getrusage(r.RUSAGE_CHILDREN).ru_maxrss // 1024)"
    command = [required(DIST / "bin" / "lance-indexer"), *map(str, arguments), "--memory", "64M"]
    return int(subprocess.check_output([sys.executable, "-c", code, *command], env=isolated_environment()))


def write(path, rows, width, distinct):
    """Short values, and then long ones in the same fragment, which compress to almost nothing."""

    def batch(texts):
        documents = pa.array([json.dumps({"n": len(text), "text": text}) for text in texts], pa.json_())
        return pa.record_batch({"text": texts, "tags": [[text] for text in texts], "document": documents})

    def batches():
        yield batch([f"short{n % distinct}" for n in range(SHORT_ROWS)])
        for start in range(0, rows, 200):
            yield batch([f"long{n % distinct} " + " " * width for n in range(start, start + 200)])

    lance.write_dataset(batches(), path, schema=batch(["a"]).schema)
    return path


@pytest.fixture(scope="module")
def skewed(tmp_path_factory):
    return write(tmp_path_factory.mktemp("skewed") / "table.lance", 5000, 100_000, 50)


@pytest.mark.parametrize(
    ("column", "kind", "options"),
    [
        ("text", "bitmap", {}),
        ("text", "zonemap", {}),
        ("text", "bloomfilter", {}),
        ("text", "minhash", {}),
        ("text", "fts", {}),
        ("tags", "fts", {}),
        ("tags", "label_list", {}),
        ("document", "json", {"path": "n"}),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_create_and_verify_keep_to_the_budget(skewed, column, kind, options):
    name = f"{column}_{kind}"
    peaks = peak_mib(*create_arguments(skewed, name, column, kind, **options)), peak_mib("verify", skewed, name)
    assert max(peaks) <= MOST_MIB
    assert_covered(lance.dataset(skewed), name)


def test_a_zone_of_values_may_pass_two_gibibytes(tmp_path):
    def batches():
        for start in range(0, 8200, 200):
            yield pa.record_batch({"text": [f"{n:05}" + " " * 270_000 for n in range(start, start + 200)]})
        yield pa.record_batch({"text": ["short"]})

    path = tmp_path / "table.lance"
    lance.write_dataset(batches(), path, schema=pa.schema({"text": pa.string()}))
    assert peak_mib(*create_arguments(path, "idx", "text", "zonemap")) <= MOST_MIB
    assert lance.dataset(path).to_table(filter="text = 'short'", batch_size=100).num_rows == 1
