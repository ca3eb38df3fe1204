//! The scalar kinds besides the B-tree answer as a scan does, whoever built their first segment.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use arrow::array::{
    ArrayRef, AsArray, Float64Array, Int64Array, RecordBatch, StringArray, StructArray,
};
use arrow::datatypes::{DataType, Field, Int64Type};
use lance::dataset::optimize::{CompactionOptions, compact_files};
use lance_arrow::RecordBatchExt;
use lance_index::IndexType;
use lance_index::scalar::ScalarIndexParams;
use lance_index::scalar::minhash_lsh::MinHashQuery;
use lance_indexer::ErrorKind;
use serde_json::{Value, json};

use crate::corpus::{INDEX, config, ids, sentences, word_lists, words};
use crate::table::{Table, assert_refused, batch};

fn extension(name: &str, data_type: &DataType, extension: &str) -> Field {
    let metadata = HashMap::from([("ARROW:extension:name".into(), extension.into())]);
    Field::new(name, data_type.clone(), true).with_metadata(metadata)
}

pub fn with_json(rows: Range<i64>, documents: StringArray) -> RecordBatch {
    let field = extension("document", &DataType::Utf8, "arrow.json");
    let rows = batch([("id", ids(rows))]);
    rows.try_with_column(field, Arc::new(documents)).unwrap()
}

fn rows(range: Range<i64>) -> RecordBatch {
    let amount = |row: i64| words(row).map(|_| row % 50 + row / 10);
    let documents = range
        .clone()
        .map(|row| Some(json!({"amount": amount(row)}).to_string()));
    let amounts: ArrayRef = Arc::new(Int64Array::from_iter(range.clone().map(amount)));
    let member = Arc::new(Field::new("Net amount", DataType::Int64, true));
    let axis = |name, step: i64| {
        let values = range.clone().map(|row| (row * step % 100) as f64);
        let values: ArrayRef = Arc::new(Float64Array::from_iter_values(values));
        (Arc::new(Field::new(name, DataType::Float64, false)), values)
    };
    let points: ArrayRef = Arc::new(StructArray::from(vec![axis("x", 7), axis("y", 13)]));
    let point = extension("point", points.data_type(), "geoarrow.point");
    let titles = (range.clone()).map(|row| words(row).unwrap_or_default().join(" "));
    let mut rows = with_json(range.clone(), StringArray::from_iter(documents));
    for (name, values) in [
        ("amount", amounts.clone()),
        ("sale", Arc::new(StructArray::from(vec![(member, amounts)]))),
        ("text", sentences(range.clone())),
        ("title", Arc::new(StringArray::from_iter_values(titles))),
        ("tags", word_lists(range)),
    ] {
        let field = Field::new(name, values.data_type().clone(), true);
        rows = rows.try_with_column(field, values).unwrap();
    }
    rows.try_with_column(point, points).unwrap()
}

struct Case {
    kind: &'static str,
    column: &'static str,
    options: &'static [(&'static str, &'static str)],
    filters: &'static [&'static str],
}

const AMOUNTS: &[&str] = &[
    "amount = 41",
    "amount > 60",
    "amount != 41",
    "amount IS NULL",
];
const PIECES: &[&str] = &[
    "contains(text, 'er ban')",
    "contains(text, 'zebr')",
    "contains(text, 'absent')",
];
const KEYS: &[&str] = &[
    "json_get_int(document, 'amount') = 41",
    "json_get_int(document, 'amount') > 60",
];

const fn case(
    kind: &'static str,
    column: &'static str,
    options: &'static [(&'static str, &'static str)],
    filters: &'static [&'static str],
) -> Case {
    Case {
        kind,
        column,
        options,
        filters,
    }
}

const CASES: &[Case] = &[
    case("bitmap", "amount", &[], AMOUNTS),
    case(
        "bitmap",
        "sale.`Net amount`",
        &[],
        &["sale.`Net amount` = 41"],
    ),
    case(
        "label_list",
        "tags",
        &[],
        &[
            "array_has_all(tags, ['bank', 'river'])",
            "NOT array_has(tags, 'bank')",
        ],
    ),
    case("ngram", "text", &[], PIECES),
    case(
        "fm",
        "title",
        &[],
        &["contains(title, 'er ban')", "NOT contains(title, 'zebr')"],
    ),
    case("zonemap", "amount", &[("rows_per_zone", "8")], AMOUNTS),
    case(
        "bloomfilter",
        "amount",
        &[("number_of_items", "16"), ("probability", "0.01")],
        AMOUNTS,
    ),
    case(
        "json",
        "document",
        &[("path", "amount"), ("target_index_type", "btree")],
        KEYS,
    ),
    case(
        "rtree",
        "point",
        &[("page_size", "16")],
        &["st_intersects(point, st_geomfromtext('POLYGON((0 0, 40 0, 40 40, 0 40, 0 0))'))"],
    ),
];

impl Case {
    async fn create_by_lance(&self, table: &Table) {
        let value = |text: &str| serde_json::from_str(text).unwrap_or(Value::from(text));
        let options = self.options.iter().map(|(n, v)| (n.to_string(), value(v)));
        let params = ScalarIndexParams::new(self.kind.replace('_', ""));
        let params = params.with_params(&Value::from_iter(options));
        (table.create_by_lance(self.column, IndexType::Scalar, &params)).await;
    }

    async fn assert_right(&self, table: &Table) {
        let dataset = table.open().await;
        let parse = |filter: &&str| {
            let mut scan = dataset.scan();
            scan.filter(filter)
                .unwrap()
                .get_expr_filter()
                .unwrap()
                .unwrap()
        };
        let filters: Vec<_> = self.filters.iter().map(parse).collect();
        table.assert_equals_scan(&filters).await;
        let verdict = table.builder().verify(INDEX).await.unwrap();
        assert!(verdict.faults.is_empty(), "{}: {verdict:?}", self.kind);
        let idle = verdict.notes.iter().any(|note| note.contains(" 0 queries"));
        assert!(!idle, "{}: {verdict:?}", self.kind);
    }

    async fn assert_right_after_refresh(&self, table: &Table) {
        let options = table.builder().list().await.unwrap().remove(0).options;
        for (name, value) in self.options {
            assert_eq!(options[*name], *value, "{}", self.kind);
        }
        table.append(rows(400..550)).await;
        table.refresh().await;
        self.assert_right(table).await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn each_kind_equals_a_scan_before_and_after_refresh() {
    for (case, stable) in CASES.iter().flat_map(|case| [(case, false), (case, true)]) {
        if case.kind == "json" && stable {
            continue;
        }
        let table = Table::with_row_ids(rows(0..400), 100, stable).await;
        table.delete("id % 7 = 0").await;
        table.create(case.column, case.kind, case.options).await;
        let expected = if case.kind == "json" { 4 } else { 1 };
        assert_eq!(table.segments(INDEX).await.len(), expected, "{}", case.kind);
        case.assert_right(&table).await;
        case.assert_right_after_refresh(&table).await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn refresh_extends_an_index_by_stock_lance_with_segments_like_its_own() {
    for case in CASES {
        let table = Table::new(rows(0..400), 100).await;
        case.create_by_lance(&table).await;
        let stock = table.segments(INDEX).await.remove(0);
        case.assert_right_after_refresh(&table).await;

        let segments = table.segments(INDEX).await;
        assert!(segments.iter().any(|segment| segment.uuid == stock.uuid));
        for segment in segments {
            assert_eq!(segment.index_details, stock.index_details, "{}", case.kind);
            assert_eq!(segment.index_version, stock.index_version, "{}", case.kind);
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn an_empty_index_keeps_its_options_for_a_refresh() {
    for case in CASES {
        let table = Table::new(rows(0..400), 200).await;
        let empty = config(case.column, case.kind, case.options).train(false);
        Box::pin(table.builder().execute(empty)).await.unwrap();
        case.assert_right_after_refresh(&table).await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn verify_finds_missing_rows() {
    let minhash = case("minhash", "text", &[], &[]);
    for case in CASES.iter().chain([&minhash]) {
        let table = Table::new(rows(0..100), 100).await;
        table.create(case.column, case.kind, case.options).await;
        table.append(rows(300..400)).await;
        table.overstate_coverage().await;
        let verdict = table.builder().verify(INDEX).await.unwrap();
        let named = verdict.faults.iter().any(|fault| fault.contains("row id"));
        assert!(named, "{}: {verdict:?}", case.kind);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_json_index_over_bitmaps_works_with_stable_row_ids() {
    let options = &[("path", "amount"), ("target_index_type", "bitmap")];
    let case = case("json", "document", options, KEYS);
    let table = Table::with_row_ids(rows(0..400), 100, true).await;
    table.create(case.column, case.kind, case.options).await;
    case.assert_right_after_refresh(&table).await;

    let builder = table.builder();
    let planned = builder
        .plan(config("document", "json", &options[..1]))
        .await;
    assert_refused(planned, ErrorKind::InvalidInput, &["stable row ids"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn minhash_finds_what_one_node_finds() {
    async fn similar(table: &Table) -> Vec<i64> {
        let text = (450..550).filter_map(words).max_by_key(Vec::len).unwrap();
        let mut scan = table.open().await.scan();
        (scan.minhash_search(MinHashQuery::new(text.join(" "), "text"))).unwrap();
        scan.limit(Some(1000), None).unwrap();
        let found = Box::pin(scan.try_into_batch()).await.unwrap();
        let mut found = found["id"].as_primitive::<Int64Type>().values().to_vec();
        found.sort_unstable();
        found
    }
    let options = &[("shingle_size", "1"), ("num_bands", "32")];
    let table = Table::new(rows(0..400), 100).await;
    table.create("text", "MinHashLSH", options).await;
    table.append(rows(400..550)).await;
    table.refresh().await;
    table.assert_verified(INDEX).await;
    let ours = similar(&table).await;

    (case("minhashlsh", "text", options, &[]).create_by_lance(&table)).await;
    assert!(ours.len() > 1);
    assert_eq!(ours, similar(&table).await);
}

#[tokio::test(flavor = "multi_thread")]
async fn wrong_columns_and_options_are_refused_at_planning() {
    let table = Table::new(rows(0..10), 100).await;
    let refusals: &[(_, _, &[_], _)] = &[
        ("bitmap", "tags", &[], "plain values"),
        ("bitmap", "amount", &[("zone_size", "8")], "unknown option"),
        ("label_list", "text", &[], "lists"),
        ("ngram", "amount", &[], "strings"),
        ("fm", "amount", &[], "strings or bytes"),
        (
            "zonemap",
            "amount",
            &[("rows_per_zones", "8")],
            "'rows_per_zone'",
        ),
        ("zonemap", "amount", &[("rows_per_zone", "0")], "from 1"),
        ("bloomfilter", "amount", &[("probability", "1")], "below 1"),
        (
            "minhash",
            "text",
            &[("num_bands", "7")],
            "multiple of num_bands",
        ),
        (
            "bloomfilter",
            "amount",
            &[("probability", "1e-15")],
            "at least 1e-9",
        ),
        (
            "bloomfilter",
            "amount",
            &[("number_of_items", "9000000"), ("probability", "1e-6")],
            "the limit is 16777216",
        ),
        ("zonemap", "sale", &[], "a member of a struct"),
        (
            "minhash",
            "text",
            &[("tokenizer", r#"{"min_ngram_length": 0}"#)],
            "from 1 to 1024",
        ),
        (
            "minhash",
            "text",
            &[("tokenizer", r#"{"stemm": true}"#)],
            "did you mean 'stem'",
        ),
        (
            "json",
            "document",
            &[
                ("path", "a"),
                ("target_index_parameters", r#"{"zone_size": 0}"#),
            ],
            "in option target_index_parameters: option zone_size",
        ),
        (
            "json",
            "document",
            &[
                ("path", "a"),
                ("target_index_parameters", r#"{"range_id": 1}"#),
            ],
            "unknown option 'range_id'",
        ),
        ("json", "document", &[], "path"),
        ("json", "document", &[("path", "$.a.b")], "top-level key"),
        ("json", "text", &[("path", "a")], "JSON"),
        ("rtree", "sale", &[], "GeoArrow"),
    ];
    for (kind, column, options, words) in refusals {
        let planned = table.builder().plan(config(column, kind, options)).await;
        assert_refused(planned, ErrorKind::InvalidInput, &[words]);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn verify_accepts_indexes_of_every_family_after_a_compaction() {
    let kinds = [
        ("text", "fts"),
        ("vector", "ivf_sq"),
        ("amount", "bitmap"),
        ("text", "minhash"),
    ];
    for ((column, kind), defer_index_remap) in kinds.iter().flat_map(|k| [(k, false), (k, true)]) {
        let rows = |range| {
            if *column == "vector" {
                crate::embeddings::rows(range)
            } else {
                rows(range)
            }
        };
        let table = Table::new(rows(0..400), 100).await;
        table.create(column, kind, &[]).await;
        table.delete("id % 7 = 0 OR id < 100").await;
        let options = CompactionOptions {
            defer_index_remap,
            ..CompactionOptions::default()
        };
        Box::pin(compact_files(&mut table.open().await, options, None))
            .await
            .unwrap();
        table.assert_verified(INDEX).await;

        table.append(rows(400..500)).await;
        table.refresh().await;
        table.assert_verified(INDEX).await;
    }
}
