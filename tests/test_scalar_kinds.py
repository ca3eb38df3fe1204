"""Each kind that serves filters is used by stock Lance and equals a scan, whoever built its first segment."""

import json
from dataclasses import dataclass, field

import lance
import pyarrow as pa
import pytest
from lance.indices import IndexConfig
from lance.query import MinHashQuery

from harness import tables
from harness.answers import assert_covered, assert_filters_equal_scan, segment_ids
from harness.cli import BAD_INPUT, Cli


@dataclass
class Kind:
    name: str
    column: str
    filters: list[str]
    options: dict = field(default_factory=dict)


AMOUNTS = ["amount > 400", "amount = 17", "amount BETWEEN -3 AND 40", "amount != 0", "amount IS NULL"]
PIECES = ["contains(text, 'kenk')", "contains(text, 'lt ba')", "contains(text, 'absent')"]
KINDS = [
    Kind("btree", "amount", AMOUNTS),
    Kind("bitmap", "label", ["label = 'bank'", "label IN ('kelt', 'zox')", "label != 'bank'", "label IS NULL"]),
    Kind(
        "label_list",
        "tags",
        [
            "array_has_any(tags, ['kelt', 'zox'])",
            "array_has_all(tags, ['bank', 'barm'])",
            "NOT array_has(tags, 'bank')",
        ],
    ),
    Kind("ngram", "text", [*PIECES, "NOT contains(text, 'bax')"]),
    Kind("fm", "title", ["contains(title, 'kenk')", "contains(title, 'lt ba')", "NOT contains(title, 'bax')"]),
    Kind("zonemap", "amount", AMOUNTS, {"rows_per_zone": 8}),
    Kind("bloomfilter", "id", ["id = 1234", "id IN (5, 2100, 9999)", "id IS NULL"], {"number_of_items": 128}),
    Kind(
        "json",
        "document",
        [f"json_get_int(document, 'amount') {test}" for test in ("> 400", "= 17", "< -20")],
        {"path": "amount", "target_index_type": "btree"},
    ),
]


def rows(start, stop):
    events = tables.events(start, stop)
    documents = [json.dumps(row) for row in events.select(["amount", "label"]).to_pylist()]
    events = events.append_column("title", events["text"].fill_null(""))
    return events.append_column("document", pa.array(documents, pa.json_()))


@pytest.mark.parametrize("builder", ["ours", "stock"])
@pytest.mark.parametrize("kind", KINDS, ids=lambda kind: kind.name)
def test_filters_equal_a_scan_before_and_after_refresh(cli, tmp_path, kind, builder):
    path = tables.write(tmp_path, rows(0, 2000))
    lance.dataset(path).delete("id % 11 = 0")
    if builder == "ours":
        cli.create(path, "idx", kind.column, kind.name, "--workers", 3, **kind.options)
    else:
        config = IndexConfig(kind.name.replace("_", ""), kind.options)
        lance.dataset(path).create_scalar_index(kind.column, config, name="idx")
    table = lance.dataset(path)
    assert_covered(table, "idx")
    assert_filters_equal_scan(table, "idx", kind.filters)
    first_segments = segment_ids(table, "idx")
    table.insert(rows(2000, 2300))
    assert_filters_equal_scan(table, "idx", kind.filters)

    cli("refresh", path, "idx")

    table = lance.dataset(path)
    assert_covered(table, "idx")
    assert first_segments < segment_ids(table, "idx"), "refresh rebuilt rows that were indexed"
    assert_filters_equal_scan(table, "idx", kind.filters)
    if builder == "ours":
        cli("verify", path, "idx")


@pytest.mark.parametrize("builder", ["ours", "stock"])
def test_minhash_finds_what_a_one_node_index_finds(cli, events, builder):
    def similar(table):
        texts = [text for text in table.to_table(columns=["text"])["text"].to_pylist() if text and len(text) > 45]
        found = (
            table.to_table(columns=["id", "_distance"], nearest=MinHashQuery(text, "text"), limit=5000).sort_by("id")
            for text in texts[::20]
        )
        return [hits.to_pylist() for hits in found]

    def assert_equals_one_node():
        twin = tables.unindexed_copy(events)
        twin.create_scalar_index("text", "MINHASHLSH")
        assert_covered(lance.dataset(events), "idx")
        assert all(similar(twin))
        assert similar(lance.dataset(events)) == similar(twin)

    if builder == "ours":
        cli.create(events, "idx", "text", "minhash", "--workers", 3)
        assert_equals_one_node()
    else:
        lance.dataset(events).create_scalar_index("text", "MINHASHLSH", name="idx")
    lance.dataset(events).insert(tables.events(2000, 2300))
    cli("refresh", events, "idx")
    assert_equals_one_node()


@pytest.mark.parametrize(
    ("column", "kind", "options"),
    [("text", "ngram", {}), ("tags", "label_list", {}), ("document", "json", {"path": "amount"})],
)
def test_a_build_needs_no_temporary_folder_beside_its_spill_folder(tmp_path, column, kind, options):
    path = tables.write(tmp_path, rows(0, 4000))
    (tmp_path / "spill").mkdir()
    cli = Cli({"TMPDIR": str(tmp_path / "missing")})
    cli.create(path, "idx", column, kind, "--spill-folder", tmp_path / "spill", **options)
    cli("verify", path, "idx", "--spill-folder", tmp_path / "spill")


@pytest.mark.parametrize(("config", "missing"), [(None, "dict.txt"), ({"main": "words.txt"}, "words.txt")])
def test_a_missing_jieba_dictionary_is_named(tmp_path, events, config, missing):
    folder = tmp_path / "models" / "jieba" / "default"
    folder.mkdir(parents=True)
    if config:
        (folder / "config.json").write_text(json.dumps(config))
    cli = Cli({"LANCE_LANGUAGE_MODEL_HOME": str(tmp_path / "models")})
    refused = cli.create(events, "idx", "text", "fts", expect=BAD_INPUT, base_tokenizer="jieba/default")
    assert str(folder / missing) in refused.stderr
