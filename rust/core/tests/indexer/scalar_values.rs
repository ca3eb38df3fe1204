//! The scalar kinds over values that are hard on them, and with too little memory.

use std::sync::Arc;

use arrow::array::{ArrayRef, DictionaryArray, Float64Array, ListArray, RecordBatch, StringArray};
use arrow::compute::{cast, concat_batches};
use arrow::datatypes::{DataType, Float64Type, Int32Type};
use datafusion::common::ScalarValue;
use datafusion::prelude::{Expr, ident, lit};
use lance_index::IndexType;
use lance_index::scalar::ScalarIndexParams;
use lance_index::scalar::bitmap::BITMAP_LOOKUP_NAME;
use lance_index::scalar::minhash_lsh::{BANDS_FILENAME, SIGNATURES_FILENAME};
use lance_index::scalar::ngram::POSTINGS_FILENAME;
use lance_indexer::{ErrorKind, IndexState, Input, Request, Upkeep};
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};

use crate::corpus::{INDEX, config, ids};
use crate::scalar::with_json;
use crate::table::{Table, assert_refused, batch};

const FLOATS: [Option<f64>; 8] = [
    None,
    Some(f64::NAN.copysign(1.0)),
    Some(f64::NAN.copysign(-1.0)),
    Some(f64::NEG_INFINITY),
    Some(-1.0),
    Some(-0.0),
    Some(0.0),
    Some(5.0),
];

/// Every pair of [`FLOATS`], so that each makes a zone of two rows.
fn float_pairs(data_type: &DataType) -> RecordBatch {
    let pairs = FLOATS
        .iter()
        .flat_map(|a| FLOATS.iter().flat_map(|b| [*a, *b]));
    let values = cast(&Float64Array::from_iter(pairs), data_type).unwrap();
    batch([("id", ids(0..values.len() as i64)), ("x", values)])
}

fn comparisons(data_type: &DataType) -> Vec<Expr> {
    let (x, mut filters) = (|| ident("x"), Vec::new());
    for value in [
        5.0,
        0.0,
        -1.0,
        f64::NEG_INFINITY,
        f64::INFINITY,
        f64::NAN.copysign(1.0),
    ] {
        let value = || lit(ScalarValue::from(value).cast_to(data_type).unwrap());
        filters.extend([x().lt(value()), x().lt_eq(value()), x().eq(value())]);
        filters.extend([x().gt(value()), x().gt_eq(value()), x().not_eq(value())]);
        filters.push(x().in_list(vec![value(); 5], false));
    }
    filters
}

#[tokio::test(flavor = "multi_thread")]
async fn a_zone_map_over_nan_equals_a_scan_through_refresh_and_optimize() {
    for data_type in [DataType::Float16, DataType::Float32, DataType::Float64] {
        let table = Table::new(float_pairs(&data_type), 32).await;
        table
            .create("x", "zonemap", &[("rows_per_zone", "2")])
            .await;
        table.append(float_pairs(&data_type)).await;
        table.delete("id % 13 = 0").await;
        table.refresh().await;
        table.assert_equals_scan(&comparisons(&data_type)).await;

        let optimize = Request::Optimize(Upkeep::new(INDEX).option("num_segments", 1));
        Box::pin(table.builder().execute(optimize)).await.unwrap();
        assert_eq!(table.segments(INDEX).await.len(), 1);
        table.assert_equals_scan(&comparisons(&data_type)).await;
        table.assert_verified(INDEX).await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn refresh_rebuilds_a_zone_map_over_nan_by_stock_lance() {
    let table = Table::new(float_pairs(&DataType::Float64), 32).await;
    let params = ScalarIndexParams::new("zonemap".into());
    let params = params.with_params(&serde_json::json!({"rows_per_zone": 2}));
    table.create_by_lance("x", IndexType::Scalar, &params).await;
    let state = async || table.builder().list().await.unwrap()[0].state;
    assert_eq!(state().await, IndexState::Damaged);

    table.refresh().await;
    assert_eq!(state().await, IndexState::Current);
    table
        .assert_equals_scan(&comparisons(&DataType::Float64))
        .await;
}

pub async fn assert_sql_equals_scan(table: &Table, filters: &[&str]) {
    let dataset = table.open().await;
    let parse = |filter: &&str| {
        let mut scan = dataset.scan();
        scan.filter(filter)
            .unwrap()
            .get_expr_filter()
            .unwrap()
            .unwrap()
    };
    table
        .assert_equals_scan(&Vec::from_iter(filters.iter().map(parse)))
        .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn json_values_under_zones_keep_their_type_and_their_nan() {
    let documents = |values: [&str; 4]| {
        let documents = values.map(|value| format!(r#"{{"a": {value}}}"#));
        with_json(0..4, StringArray::from_iter_values(documents))
    };
    for (wrapped, nested) in [
        ("zonemap", r#"{"rows_per_zone": 2}"#),
        ("bloomfilter", r#"{"number_of_items": 2}"#),
    ] {
        let table = Table::new(documents(["1.5", "2", "NaN", "null"]), 4).await;
        let options = [
            ("path", "a"),
            ("target_index_type", wrapped),
            ("target_index_parameters", nested),
        ];
        table.create("document", "json", &options).await;
        // Taken alone, these would be integers.
        table.append(documents(["2", "3", "4", "5"])).await;
        table.refresh().await;
        let filters = [
            "json_get_float(document, 'a') = 2.0",
            "json_get_float(document, 'a') > 1.5",
        ];
        assert_sql_equals_scan(&table, &filters).await;
        table.assert_verified(INDEX).await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn fm_refuses_the_values_over_which_it_would_answer_wrongly() {
    let rows = |text: Option<&str>| {
        let texts: ArrayRef = Arc::new(StringArray::from(vec![Some("red fox"), text]));
        batch([("s", texts)])
    };
    for (text, words) in [(None, "a null"), (Some("red\0fox"), "a NUL character")] {
        let table = Table::new(rows(Some("hen")), 2).await;
        table.create("s", "fm", &[]).await;
        table.append(rows(text)).await;
        for request in [
            Request::Refresh(Upkeep::new(INDEX)),
            config("s", "fm", &[]).into(),
        ] {
            let built = Box::pin(table.builder().execute(request)).await;
            let words = [words, "row 1 of fragment 1", "ngram"];
            assert_refused(built, ErrorKind::InvalidInput, &words);
        }
        assert_sql_equals_scan(&table, &["NOT contains(s, 'red fox')"]).await;
    }
}

/// A column for each kind that maps keys to rows, with enough keys to pass a small budget.
fn keyed_rows() -> RecordBatch {
    const ROWS: usize = 1500;
    let mut random = StdRng::seed_from_u64(0);
    let letters = Vec::from_iter("abcz09 ABÉßᴀ語İ-\0".chars());
    let mut text = |_| {
        let length = random.random_range(0..12);
        let text = String::from_iter((0..length).map(|_| *letters.choose(&mut random).unwrap()));
        (length != 5).then_some(text)
    };
    let texts = StringArray::from_iter((0..ROWS).map(&mut text));
    let float = |random: &mut StdRng| match random.random() {
        true => *FLOATS.choose(random).unwrap(),
        false => Some(f64::from(random.random_range(0..9000))),
    };
    let lists = (0..ROWS)
        .map(|row| (row % 9 > 0).then(|| Vec::from_iter((0..row % 4).map(|_| float(&mut random)))));
    let lists = ListArray::from_iter_primitive::<Float64Type, _, _>(Vec::from_iter(lists));
    let colours = (0..ROWS).map(|row| [Some("red"), None, Some("blue")][row % 3]);
    batch([
        ("id", ids(0..ROWS as i64)),
        ("text", Arc::new(texts)),
        ("lists", Arc::new(lists)),
        (
            "colour",
            Arc::new(DictionaryArray::<Int32Type>::from_iter(colours)),
        ),
    ])
}

#[tokio::test(flavor = "multi_thread")]
async fn keys_and_rows_equal_those_of_stock_lance_when_the_sort_spills() {
    async fn contents(table: &Table, file: &str) -> impl PartialEq + std::fmt::Debug + use<> {
        let file = table
            .index_file(&table.segments(INDEX).await[0], file)
            .await;
        let rows = file.read_range(0..file.num_rows(), None).await.unwrap();
        let keys = (0..rows.num_rows()).map(|row| ScalarValue::try_from_array(rows.column(0), row));
        let keys = Vec::from_iter(keys.map(Result::unwrap));
        let has_buffer = |key: &String| key.contains("nulls") || key.contains("buffer");
        let buffer = match file.schema().metadata.keys().any(has_buffer) {
            true => Some(file.read_global_buffer(1).await.unwrap()),
            false => None,
        };
        (rows.schema(), keys, rows.column(1).clone(), buffer)
    }
    for stable in [false, true] {
        let table = Table::with_row_ids(keyed_rows(), 500, stable).await;
        table.delete("id % 7 = 0").await;
        let kinds = [
            ("text", "bitmap", BITMAP_LOOKUP_NAME),
            ("colour", "bitmap", BITMAP_LOOKUP_NAME),
            ("lists", "label_list", BITMAP_LOOKUP_NAME),
            ("text", "ngram", POSTINGS_FILENAME),
            ("text", "minhash", SIGNATURES_FILENAME),
            ("text", "minhash", BANDS_FILENAME),
        ];
        for ((column, kind, file), partitions) in kinds.into_iter().flat_map(|k| [(k, 1), (k, 3)]) {
            let builder = table.builder().task_memory_budget(32 << 10);
            let request = config(column, kind, &[]).option("build_partitions", partitions);
            Box::pin(builder.execute(request)).await.unwrap();
            table.assert_verified(INDEX).await;
            let ours = contents(&table, file).await;
            let plugin = kind.replace("minhash", "minhashlsh").replace('_', "");
            let params = ScalarIndexParams::new(plugin);
            table
                .create_by_lance(column, IndexType::Scalar, &params)
                .await;
            assert!(ours == contents(&table, file).await, "{kind} on {column}");
            table.builder().drop_index(INDEX).await.unwrap();
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_sort_spills_into_the_spill_folder() {
    let table = Table::new(keyed_rows(), 1500).await;
    for (column, kind) in [
        ("text", "bitmap"),
        ("lists", "label_list"),
        ("text", "ngram"),
        ("text", "minhash"),
    ] {
        let builder = table.builder().task_memory_budget(32 << 10);
        let builder = builder.spill_folder("/no/such/folder".into());
        let built = Box::pin(builder.execute(config(column, kind, &[]))).await;
        assert_refused(
            built,
            ErrorKind::Storage,
            &["cannot spill", "to /no/such/folder"],
        );
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_merge_fails_if_a_partition_holds_the_rows_of_another() {
    let texts = ["red fox", "hen and egg", "the", "a fox again"];
    let half = batch([("text", Arc::new(StringArray::from_iter_values(texts)) as _)]);
    let rows = concat_batches(&half.schema(), [&half, &half, &half]).unwrap();
    for kind in ["fm", "zonemap", "bloomfilter", "minhash", "fts"] {
        let table = Table::new(rows.clone(), 4).await;
        let builder = table.builder();
        let request = config("text", kind, &[]).option("build_partitions", 3);
        let (plan, mut results) = (builder.plan(request).await.unwrap(), Vec::new());
        let mut files: Vec<Vec<std::path::PathBuf>> = Vec::new();
        for partition in 0..3 {
            let built = builder.build_distributed_index(&plan, partition, Input::Fragments);
            results.push(Box::pin(built).await.unwrap());
            let all = table.files("_indices").await.into_iter();
            let all = all.map(|file| format!("/{}", file.location).into());
            let mut own = Vec::from_iter(all.filter(|file| !files.concat().contains(file)));
            own.sort();
            files.push(own);
        }
        // The last two have files of the same sizes, so only their contents can tell.
        for (from, to) in files[1].iter().zip(&files[2]) {
            if !to.to_str().unwrap().contains("metadata") {
                std::fs::copy(from, to).unwrap();
            }
        }
        // Another builder, which has none of the files cached.
        let merged = Box::pin(table.builder().merge_metadata(&plan, 0, &results)).await;
        println!("{kind}");
        assert_refused(merged, ErrorKind::InvalidInput, &["so it is not committed"]);
    }
}
