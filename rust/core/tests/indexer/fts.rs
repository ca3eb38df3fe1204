//! A full-text index gives the documents and scores of one that stock Lance builds on one node.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, ListArray, RecordBatch, StringArray, StructArray};
use arrow::datatypes::{DataType, Field, Float32Type, Int64Type};
use lance::Dataset;
use lance::index::DatasetIndexExt;
use lance_index::IndexType;
use lance_index::scalar::inverted::query::{
    BooleanQuery, FtsQuery, MatchQuery, Occur, Operator, PhraseQuery,
};
use lance_index::scalar::{FullTextSearchQuery, InvertedIndexParams};
use lance_indexer::ErrorKind;
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};
use serde_json::{Value, json};

use crate::corpus::{INDEX, config, ids, sentences, word_lists, words};
use crate::table::{Table, assert_refused, batch};

fn rows(range: Range<i64>) -> RecordBatch {
    let lists = word_lists(range.clone());
    let (_, offsets, strings, nulls) = lists.as_list::<i32>().clone().into_parts();
    let member = Arc::new(Field::new("text", DataType::Utf8, true));
    let notes = StructArray::from(vec![(member, strings)]);
    let item = Arc::new(Field::new("item", notes.data_type().clone(), true));
    let notes: ArrayRef = Arc::new(ListArray::new(item, offsets, Arc::new(notes), nulls));
    batch([
        ("id", ids(range.clone())),
        ("Body text", sentences(range)),
        ("tags", lists),
        ("notes", notes),
    ])
}

const TEXT: &str = "`Body text`";

fn lance_params(options: &Value) -> InvertedIndexParams {
    serde_json::from_value(options.clone()).unwrap()
}

async fn create(table: &Table, column: &str, options: &Value) {
    let text = |value: &Value| value.as_str().map_or(value.to_string(), String::from);
    let options = options.as_object().unwrap().iter();
    let options: Vec<_> = options.map(|(name, value)| (name, text(value))).collect();
    let options: Vec<_> = options.iter().map(|(n, v)| (&n[..], &v[..])).collect();
    table.create(column, "fts", &options).await;
}

fn queries(column: &str, with_position: bool) -> Vec<FtsQuery> {
    let column = Some(column.to_string());
    let matching = |text: &str| MatchQuery::new(text.into()).with_column(column.clone());
    let mut queries: Vec<FtsQuery> = vec![
        matching("bank").into(),
        matching("river running café").into(),
        matching("river bank").with_operator(Operator::And).into(),
        matching("stone").with_fuzziness(Some(1)).into(),
        BooleanQuery::new([
            (Occur::Must, matching("bank").into()),
            (Occur::Should, matching("light").into()),
            (Occur::MustNot, matching("runs").into()),
        ])
        .into(),
    ];
    if with_position {
        let phrase = PhraseQuery::new("river bank".into());
        queries.push(phrase.with_column(column).into());
    }
    queries
}

async fn scores(dataset: &Dataset, query: &FtsQuery) -> Vec<(i64, f32)> {
    let mut scan = dataset.scan();
    let query = FullTextSearchQuery::new_query(query.clone());
    scan.full_text_search(query).unwrap();
    scan.project(&["id", "_score"]).unwrap();
    let found = Box::pin(scan.try_into_batch()).await.unwrap();
    let ids = found["id"].as_primitive::<Int64Type>().values().iter();
    let scores = found["_score"].as_primitive::<Float32Type>().values();
    let mut found: Vec<_> = ids.copied().zip(scores.iter().copied()).collect();
    found.sort_by(|a, b| a.0.cmp(&b.0).then(a.1.total_cmp(&b.1)));
    found
}

/// Returns how many rows both find.
async fn assert_same_scores(ours: &Dataset, stock: &Dataset, query: &FtsQuery) -> usize {
    let (found, right) = (scores(ours, query).await, scores(stock, query).await);
    assert_eq!(found.len(), right.len(), "{query}");
    for (found, right) in found.iter().zip(&right) {
        let same = found.0 == right.0 && (found.1 - right.1).abs() <= right.1 * 1e-4;
        assert!(same, "{query}: {found:?}, not {right:?}");
    }
    right.len()
}

/// Has stock Lance index the same rows on one node, and compares. Then puts our index back.
async fn assert_as_one_node(table: &Table, column: &str, options: &Value) {
    table.assert_verified(INDEX).await;
    let (ours, segments) = (table.open().await, table.segments(INDEX).await);
    let params = lance_params(options);
    (table.create_by_lance(column, IndexType::Inverted, &params)).await;
    let (stock, twin) = (table.open().await, &table.segments(INDEX).await[0]);
    for segment in &segments {
        assert_eq!(segment.index_details, twin.index_details, "{options}");
        assert_eq!(segment.index_version, twin.index_version, "{options}");
    }
    let mut hits = 0;
    for query in queries(column, params.has_positions()) {
        hits += assert_same_scores(&ours, &stock, &query).await;
    }
    assert!(hits > 0, "{options} finds nothing");
    Box::pin(ours.clone().restore()).await.unwrap();
}

#[tokio::test(flavor = "multi_thread")]
async fn scores_equal_one_node_before_and_after_refresh() {
    for (column, options) in [
        (TEXT, json!({})),
        (TEXT, json!({"with_position": true, "block_size": 256})),
        (
            TEXT,
            json!({"custom_stop_words": ["light"], "language": "French"}),
        ),
        (
            TEXT,
            json!({"base_tokenizer": "ngram", "min_ngram_length": 2, "max_ngram_length": 4}),
        ),
        (TEXT, json!({"analyzer": "code", "split_identifiers": true})),
        (
            TEXT,
            json!({"base_tokenizer": "icu", "stem": false, "lower_case": false, "format_version": "v1"}),
        ),
        (
            "tags",
            json!({"with_position": true, "max_token_length": 6}),
        ),
        ("tags", json!({"document_granularity": "list_element"})),
        (
            "notes.text",
            json!({"document_granularity": "list_element"}),
        ),
        (
            "notes.text",
            json!({"base_tokenizer": "whitespace", "ascii_folding": false}),
        ),
    ] {
        let table = Table::new(rows(0..400), 100).await;
        table.delete("id % 7 = 0").await;
        create(&table, column, &options).await;
        assert_eq!(table.segments(INDEX).await.len(), 1);
        assert_as_one_node(&table, column, &options).await;

        table.append(rows(400..550)).await;
        table.refresh().await;
        assert_as_one_node(&table, column, &options).await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn odd_words_in_several_parts_score_as_on_one_node() {
    const PIECES: [&str; 14] = [
        "river", "bank", "the", "É", "ß", "İ", "東京", "7", "abcdefgh", "'", "\0", " ", " ",
        "\u{301}",
    ];
    let mut random = StdRng::seed_from_u64(0);
    let mut text = |row| {
        let pieces = (0..30).map(|_| PIECES[random.random_range(0..PIECES.len())]);
        format!("{} w{row}", pieces.collect::<String>())
    };
    let texts: Vec<String> = (0..3000).map(&mut text).collect();
    let column = Arc::new(StringArray::from(texts.clone()));
    let table = Table::new(batch([("id", ids(0..3000)), ("Body text", column)]), 500).await;
    let options = [
        ("with_position", "true"),
        ("memory_limit", "1"),
        ("build_partitions", "1"),
    ];

    table.create(TEXT, "fts", &options).await;

    let (ours, files) = (
        table.open().await,
        table.segments(INDEX).await[0].files.clone(),
    );
    assert!(files.unwrap().len() > 4, "one part");
    let params = lance_params(&json!({"with_position": true}));
    (table.create_by_lance(TEXT, IndexType::Inverted, &params)).await;
    let stock = table.open().await;
    for text in texts.iter().step_by(300) {
        let words = MatchQuery::new(text.clone()).with_column(Some(TEXT.into()));
        let phrase = PhraseQuery::new(text.clone()).with_column(Some(TEXT.into()));
        for query in [words.into(), phrase.into()] {
            assert_same_scores(&ours, &stock, &query).await;
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn long_texts_among_short_ones_score_as_on_one_node() {
    // With this memory limit a few thousand words wait for their lists, fewer than a long text has.
    let text = |row| {
        let words = words(row)?.join(" ") + " ";
        Some(words.repeat(if row % 500 == 1 { 8000 } else { 3 }))
    };
    let column = Arc::new(StringArray::from_iter((0..3000).map(text)));
    let table = Table::new(batch([("id", ids(0..3000)), ("Body text", column)]), 1500).await;
    for with_position in [false, true] {
        let options = json!({"with_position": with_position, "memory_limit": 1});
        create(&table, TEXT, &options).await;
        assert_as_one_node(&table, TEXT, &json!({"with_position": with_position})).await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn many_small_partitions_are_joined() {
    let table = Table::with_row_ids(rows(0..400), 20, true).await;
    let options = [("build_partitions", "20"), ("With_Position", "TRUE")];
    table.create(TEXT, "Inverted", &options).await;

    let files = table.segments(INDEX).await[0].files.clone().unwrap();
    assert!(files.len() < 20, "{files:?}");
    assert_as_one_node(&table, TEXT, &json!({"with_position": true})).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn refresh_keeps_the_options_of_an_index_by_stock_lance() {
    let options =
        json!({"with_position": true, "custom_stop_words": ["light"], "max_token_length": null});
    let table = Table::new(rows(0..300), 100).await;
    (table.create_by_lance(TEXT, IndexType::Inverted, &lance_params(&options))).await;
    table.append(rows(300..500)).await;

    table.refresh().await;

    assert_eq!(table.segments(INDEX).await.len(), 2);
    assert_as_one_node(&table, TEXT, &options).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn an_empty_index_keeps_its_options_for_a_refresh() {
    let table = Table::new(rows(0..300), 100).await;
    let options = [("document_granularity", "list_element"), ("stem", "false")];
    let empty = config("tags", "fts", &options).train(false);
    Box::pin(table.builder().execute(empty)).await.unwrap();

    table.refresh().await;

    let options = json!({"document_granularity": "list_element", "stem": false});
    assert_as_one_node(&table, "tags", &options).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn json_documents_are_searched_by_path() {
    let first_word = |row| words(row).and_then(|words| words.first().copied());
    let documents = (0..400).map(|row| first_word(row).map(|w| json!({"w": w}).to_string()));
    let table = Table::new(
        crate::scalar::with_json(0..400, StringArray::from_iter(documents)),
        100,
    )
    .await;
    table.create("document", "fts", &[]).await;

    let query = MatchQuery::new("w,str,bank".into()).with_column(Some("document".into()));
    let found = scores(&table.open().await, &query.into()).await;
    let right = (0..400).filter(|&row| first_word(row) == Some("bank"));
    assert_eq!(
        Vec::from_iter(found.iter().map(|hit| hit.0)),
        Vec::from_iter(right)
    );
    table.assert_verified(INDEX).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn wrong_columns_and_options_are_refused_at_planning() {
    let table = Table::new(rows(0..10), 100).await;
    for (column, option, words) in [
        ("id", ("stem", "true"), "Int64"),
        ("notes", ("stem", "true"), "needs strings"),
        (
            TEXT,
            ("with_positions", "true"),
            "did you mean 'with_position'",
        ),
        (TEXT, ("base_tokenizer", "simpel"), "simpel"),
        (TEXT, ("language", "Klingon"), "Klingon"),
        (TEXT, ("block_size", "200"), "128 or 256"),
        (TEXT, ("format_version", "v4"), "v1, v2 or v3"),
        (TEXT, ("split_identifiers", "true"), "code"),
        (TEXT, ("document_granularity", "list_element"), "a list"),
    ] {
        let planned = table.builder().plan(config(column, "fts", &[option])).await;
        assert_refused(planned, ErrorKind::InvalidInput, &[words]);
    }
    let ngrams = [("base_tokenizer", "ngram"), ("max_ngram_length", "1000")];
    let planned = table.builder().plan(config(TEXT, "fts", &ngrams)).await;
    assert_refused(planned, ErrorKind::InvalidInput, &["the limit is 32"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn verify_asks_no_more_queries_of_many_fragments_than_of_a_few() {
    let table = Table::new(rows(200..800), 2).await;
    table.create(TEXT, "fts", &[]).await;
    let verdict = table.builder().workers(1).verify(INDEX).await.unwrap();
    let counts = verdict
        .notes
        .iter()
        .find_map(|note| note.strip_prefix("compared "));
    let (queries, rest) = counts.unwrap().split_once(' ').unwrap();
    assert!(
        (1..=32).contains(&queries.parse::<u32>().unwrap()),
        "{verdict:?}"
    );
    assert!(
        rest.ends_with("600 rows") && verdict.faults.is_empty(),
        "{verdict:?}"
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn verify_finds_segments_with_different_tokenizers() {
    let table = Table::new(rows(200..400), 100).await;
    let mut segments = Vec::new();
    for (fragments, stem) in [(0..1, true), (1..2, false)] {
        let params = InvertedIndexParams::default().stem(stem);
        segments
            .push((table.segment_by_lance(TEXT, IndexType::Inverted, &params, fragments)).await);
    }
    let mut dataset = table.open().await;
    (dataset.commit_existing_index_segments(INDEX, TEXT, segments))
        .await
        .unwrap();

    table
        .assert_fault("different tokenizer options: stem")
        .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn verify_finds_missing_rows() {
    let table = Table::new(rows(0..300), 100).await;
    table.create(TEXT, "fts", &[]).await;
    table.append(rows(300..320)).await;
    table.overstate_coverage().await;

    table.assert_fault("lacks").await;
    table.assert_fault("the index misses").await;
}

#[tokio::test(flavor = "multi_thread")]
async fn verify_finds_old_text_that_a_second_segment_revives() {
    let table = Table::with_row_ids(rows(200..400), 100, true).await;
    table.create(TEXT, "fts", &[]).await;
    let update = lance::dataset::UpdateBuilder::new(Arc::new(table.open().await));
    let update = update.update_where("id % 2 = 0").unwrap();
    let update = update
        .set("Body text", "'zebra quiet'")
        .unwrap()
        .build()
        .unwrap();
    Box::pin(update.execute()).await.unwrap();
    table.append(rows(400..500)).await;
    let (mut dataset, params) = (table.open().await, InvertedIndexParams::default());
    let builder = dataset.create_index_builder(&[TEXT], IndexType::Inverted, &params);
    let mut builder = builder.name("new".into()).fragments(vec![2, 3]);
    let added = builder.execute_uncommitted().await.unwrap();
    (dataset.commit_existing_index_segments(INDEX, TEXT, vec![added]))
        .await
        .unwrap();

    table
        .assert_fault("the index finds and a scan does not")
        .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn verify_finds_a_dead_fragment_that_empties_top_searches() {
    let texts = (0..200).map(|row| Some(if row < 100 { "bank" } else { "bank of stone" }));
    let texts: ArrayRef = Arc::new(StringArray::from_iter(texts));
    let table = Table::new(batch([("id", ids(0..200)), ("text", texts)]), 100).await;
    let params = InvertedIndexParams::default();
    let segment = (table.segment_by_lance("text", IndexType::Inverted, &params, 0..2)).await;
    table.delete("id < 100").await;
    let mut dataset = table.open().await;
    (dataset.commit_existing_index_segments(INDEX, "text", vec![segment]))
        .await
        .unwrap();

    table
        .assert_fault("100 rows that have left the table")
        .await;
}
