"""A vector index built by several workers recalls as much as one that stock Lance builds on one node."""

import lance
import numpy as np
import pyarrow as pa
import pytest

from harness import tables
from harness.answers import assert_covered, recall, segment_ids
from harness.cli import FAILED, create_arguments
from test_wide_values import peak_mib

# Training is random, so two stock builds differ by a few points. Workers that disagree on the model lose 25 or more.
TRAINING_NOISE = 0.1


def assert_recalls_as_one_node(path, kind, options):
    twin = tables.unindexed_copy(path)
    twin.create_index("vector", kind.upper(), **options)
    table = lance.dataset(path)
    assert_covered(table, "idx")
    ours, stock = (recall(each, "vector", options["metric"], queries=60) for each in (table, twin))
    assert ours >= stock - TRAINING_NOISE


@pytest.mark.parametrize(
    ("builder", "kind", "metric"),
    [
        ("ours", "ivf_flat", "cosine"),
        ("ours", "ivf_pq", "dot"),
        ("ours", "ivf_sq", "l2"),
        ("ours", "ivf_rq", "l2"),
        ("ours", "ivf_hnsw_flat", "l2"),
        ("ours", "ivf_hnsw_pq", "cosine"),
        ("ours", "ivf_hnsw_sq", "dot"),
        ("stock", "ivf_pq", "l2"),
        ("stock", "ivf_rq", "cosine"),
        ("stock", "ivf_hnsw_sq", "l2"),
    ],
)
def test_recall_equals_one_node_before_and_after_refresh(cli, events, builder, kind, metric):
    options = {"metric": metric, "num_partitions": 4} | ({"num_sub_vectors": 8} if kind.endswith("pq") else {})
    if builder == "ours":
        cli.create(events, "idx", "vector", kind, "--workers", 4, **options)
        assert_covered(lance.dataset(events), "idx", segments=1)
        assert_recalls_as_one_node(events, kind, options)
    else:
        lance.dataset(events).create_index("vector", kind.upper(), name="idx", **options)
    first_segments = segment_ids(lance.dataset(events), "idx")
    lance.dataset(events).insert(tables.events(2000, 2400))

    cli("refresh", events, "idx")

    assert first_segments < segment_ids(lance.dataset(events), "idx")
    assert_recalls_as_one_node(events, kind, options)
    cli("verify", events, "idx")


@pytest.mark.parametrize(("element", "metric"), [("float16", "l2"), ("float64", "dot"), ("uint8", "hamming")])
def test_a_flat_index_is_exact_for_other_elements_and_skips_null_vectors(cli, tmp_path, element, metric):
    rng = np.random.default_rng(0)
    flat = pa.array(rng.uniform(0, 255 if element == "uint8" else 1, 1200 * 32).astype(element))
    vectors = pa.FixedSizeListArray.from_arrays(flat, 32, mask=pa.array(np.arange(1200) % 9 == 0))
    path = tables.write(tmp_path, pa.table({"vector": vectors}))

    cli.create(path, "idx", "vector", "ivf_flat", metric=metric, Num_Partitions=3)

    table = lance.dataset(path)
    assert table.stats.index_stats("idx")["indices"][0]["num_partitions"] == 3
    for row in (1, 500, 1199):
        search = {"column": "vector", "q": vectors[row].values, "k": 10, "metric": metric, "nprobes": 3}
        found, right = (
            table.to_table(columns=["_distance"], nearest=search | {"use_index": indexed})["_distance"].to_pylist()
            for indexed in (True, False)
        )
        assert found == pytest.approx(right, rel=1e-3, abs=1e-3)


def test_codes_past_the_budget_go_to_the_spill_folder(cli, tmp_path):
    flat = np.random.default_rng(0).random(20_000 * 64, "float32")
    path = tables.write(tmp_path, pa.table({"vector": pa.FixedSizeListArray.from_arrays(flat, 64)}))
    spill = tmp_path / "spill"
    create = (path, "idx", "vector", "ivf_flat", "--workers", 1, "--memory", "2M", "--spill-folder", spill)

    assert f"cannot spill sorted rows to {spill}" in cli.create(*create, expect=FAILED).stderr
    spill.mkdir()
    cli.create(*create)

    cli("verify", path, "idx")
    assert list(spill.iterdir()) == []


@pytest.fixture(scope="module")
def wide_vectors(tmp_path_factory):
    """295 MB, which is more than four budgets."""
    flat = np.random.default_rng(0).standard_normal(24_000 * 3072, "float32")
    rows = pa.table({"vector": pa.FixedSizeListArray.from_arrays(flat, 3072)})
    return tables.write(tmp_path_factory.mktemp("wide"), rows)


@pytest.mark.parametrize(
    ("kind", "options"),
    [("ivf_sq", {}), ("ivf_pq", {"max_iters": 2}), ("ivf_hnsw_flat", {"m": 4, "ef_construction": 4})],
)
def test_wide_vectors_are_built_and_verified_within_the_budget(wide_vectors, kind, options):
    create = create_arguments(wide_vectors, kind, "vector", kind, **options)
    peaks = [peak_mib(*command, "--workers", 2) for command in (create, ["verify", wide_vectors, kind])]
    # An idle JVM, the driver's sample twice over, and room for the allocator.
    assert max(peaks) <= 500
