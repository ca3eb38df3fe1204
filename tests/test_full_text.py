"""A full-text index gives the documents and BM25 scores of one that stock Lance builds on one node."""

import lance
import pytest
from lance.query import BooleanQuery, MatchQuery, Occur, PhraseQuery

from harness import tables
from harness.answers import assert_covered, assert_finds_words, scores


def assert_scores_as_one_node(path, column, options):
    twin = tables.unindexed_copy(path)
    twin.create_scalar_index(column, "INVERTED", **options)
    queries = [
        MatchQuery("bank", column),
        MatchQuery("kelt zox misp", column),
        MatchQuery("kenc", column, fuzziness=1),
        BooleanQuery([(Occur.MUST, MatchQuery("barm", column)), (Occur.MUST_NOT, MatchQuery("basp", column))]),
    ]
    if options.get("with_position"):
        queries.append(PhraseQuery("bank barm", column))
    table = lance.dataset(path)
    assert_covered(table, "idx")
    for query in queries:
        right = scores(twin, query)
        assert right, f"{query} proves nothing"
        assert scores(table, query) == pytest.approx(right, rel=1e-4), query


@pytest.mark.parametrize(
    ("builder", "column", "options"),
    [
        ("ours", "text", {"with_position": True}),
        ("ours", "tags", {}),
        ("ours", "text", {"base_tokenizer": "ngram", "min_ngram_length": 2, "max_ngram_length": 4}),
        ("stock", "text", {"with_position": True, "base_tokenizer": "whitespace", "stem": False}),
    ],
    ids=["positions", "lists of strings", "ngram tokenizer", "built by stock Lance"],
)
def test_scores_equal_one_node_before_and_after_refresh(cli, events, builder, column, options):
    lance.dataset(events).delete("id % 11 = 0")
    if builder == "ours":
        cli.create(events, "idx", column, "fts", "--workers", 4, **options)
        assert_covered(lance.dataset(events), "idx", segments=1)
        assert_scores_as_one_node(events, column, options)
    else:
        lance.dataset(events).create_scalar_index(column, "INVERTED", name="idx", **options)
    lance.dataset(events).insert(tables.events(2000, 2300))

    cli("refresh", events, "idx")

    assert_scores_as_one_node(events, column, options)
    cli("verify", events, "idx")


def test_refresh_does_not_revive_the_old_text_of_an_updated_row(cli, tmp_path):
    path = tables.write(tmp_path, tables.events(0, 2000), enable_stable_row_ids=True)
    cli.create(path, "idx", "text", "inverted")
    lance.dataset(path).update({"text": "'zox'"}, "id < 200")

    cli("refresh", path, "idx")

    assert_covered(lance.dataset(path), "idx")
    assert_finds_words(lance.dataset(path), "text", tables.WORDS)
