//! The files of a full-text part hold what stock Lance writes for the same texts.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::{RecordBatch, StringArray};
use lance::dataset::index::LanceIndexStoreExt;
use lance_index::IndexType;
use lance_index::scalar::inverted::{DOCS_FILE, INVERT_LIST_FILE, TOKENS_FILE};
use lance_index::scalar::lance_format::LanceIndexStore;
use lance_index::scalar::{IndexStore, InvertedIndexParams};
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};
use serde_json::{Value, json};

use crate::corpus::INDEX;
use crate::table::{Table, batch};

/// Lengths of lists on both sides of a block's 128 postings, and of a group's 32 blocks.
const EDGES: [usize; 9] = [1, 127, 128, 129, 256, 4095, 4096, 4097, 8192];

/// Words by Zipf's law in texts whose lengths span many magnitudes, among them stop words.
fn texts(rows: usize, seed: u64) -> StringArray {
    let mut random = StdRng::seed_from_u64(seed);
    let text = |row: usize| {
        let longest: f64 = if row % 500 == 7 { 40_000.0 } else { 30.0 };
        let length = longest.powf(random.random()) as usize;
        let word = |_| match 50_000_f64.powf(random.random::<f64>().powi(2)) as usize {
            2 => "the".to_string(),
            rank => format!("w{rank}"),
        };
        let edges = EDGES.iter().filter(|edge| rows - row <= **edge);
        let words = (1..length).map(word).chain(edges.map(|e| format!("e{e}")));
        Vec::from_iter(words).join(" ")
    };
    StringArray::from_iter_values((0..rows).map(text))
}

/// The rows and the metadata of one file of the index's only part.
async fn contents(table: &Table, file: &str) -> (RecordBatch, HashMap<String, String>) {
    let (dataset, segment) = (table.open().await, &table.segments(INDEX).await[0]);
    let store = LanceIndexStore::from_dataset_for_existing(&dataset, segment);
    let store = store.await.unwrap();
    let mut files = segment.files.clone().unwrap();
    files.retain(|found| found.path.ends_with(file));
    assert_eq!(files.len(), 1, "{files:?}");
    let reader = store.open_index_file(&files[0].path).await.unwrap();
    let rows = reader.read_range(0..reader.num_rows(), None).await.unwrap();
    (rows, reader.schema().metadata.clone())
}

fn text_of(value: &Value) -> String {
    value
        .as_str()
        .map_or_else(|| value.to_string(), String::from)
}

async fn assert_as_stock(texts: StringArray, mut options: Value) {
    let rows = batch([("text", Arc::new(texts))]);
    let count = rows.num_rows();
    let ours = Table::new(rows.clone(), count).await;
    let given = options.as_object().unwrap().iter();
    let given: Vec<_> = given.map(|(name, v)| (name, text_of(v))).collect();
    let given: Vec<_> = given.iter().map(|(n, v)| (&n[..], &v[..])).collect();
    ours.create("text", "fts", &given).await;
    options["num_workers"] = 1.into();
    let params: InvertedIndexParams = serde_json::from_value(options.clone()).unwrap();
    let stock = Table::new(rows, count).await;
    (stock.create_by_lance("text", IndexType::Inverted, &params)).await;

    for file in [TOKENS_FILE, DOCS_FILE, INVERT_LIST_FILE] {
        let (found, metadata) = contents(&ours, file).await;
        let (right, right_metadata) = contents(&stock, file).await;
        assert_eq!(metadata, right_metadata, "{file}, {options}");
        assert_eq!(found.schema(), right.schema(), "{file}, {options}");
        assert_eq!(found.num_rows(), right.num_rows(), "{file}, {options}");
        if found != right {
            for row in 0..right.num_rows() {
                let (found, right) = (found.slice(row, 1), right.slice(row, 1));
                assert_eq!(found, right, "row {row} of {file}, {options}");
            }
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn every_layout_equals_stock() {
    let layouts = [(2, 128), (3, 128), (3, 256), (1, 128)];
    for (seed, (version, block_size)) in (0..).zip(layouts) {
        for with_position in [false, true] {
            let options = json!({
                "format_version": version,
                "block_size": block_size,
                "with_position": with_position,
            });
            assert_as_stock(texts(20_000, seed), options).await;
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn tiny_parts_equal_stock() {
    for rows in [1, 2, 128, 129] {
        for options in [json!({}), json!({"with_position": true})] {
            assert_as_stock(texts(rows, rows as u64), options).await;
        }
    }
}

/// New words keep coming. Some share a stem or their first eight bytes, and some are too long.
#[tokio::test(flavor = "multi_thread")]
async fn a_growing_vocabulary_equals_stock() {
    let pieces = "a,ing,s,Ed,7,é,İ,ß,ς,ж,語,𝒳,internation, , ,-,the, the ,\u{301}".split(',');
    let (pieces, mut random) = (Vec::from_iter(pieces), StdRng::seed_from_u64(0));
    let mut text = |_| String::from_iter((0..60).map(|_| *pieces.choose(&mut random).unwrap()));
    for options in [
        json!({"with_position": true}),
        json!({"max_token_length": 500, "ascii_folding": false}),
        json!({"stem": false, "lower_case": false, "block_size": 256}),
    ] {
        let texts = StringArray::from_iter_values((0..8000).map(&mut text));
        assert_as_stock(texts, options).await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn the_icu_tokenizers_equal_stock() {
    let pieces =
        "a|Running|der|the|3|.|'|,|_| | | |\n|\0|é|’|и|東京|の|ภาษา|\u{93e}|\u{301}".split('|');
    let (pieces, mut random) = (Vec::from_iter(pieces), StdRng::seed_from_u64(0));
    let mut text = |_| String::from_iter((0..30).map(|_| *pieces.choose(&mut random).unwrap()));
    for options in [
        json!({"base_tokenizer": "icu", "with_position": true}),
        json!({"base_tokenizer": "icu/split", "with_position": true, "language": "German"}),
        json!({"base_tokenizer": "icu", "custom_stop_words": ["a"], "max_token_length": 9}),
        json!({"base_tokenizer": "icu", "stem": false, "remove_stop_words": false}),
        json!({"base_tokenizer": "icu", "lower_case": false, "ascii_folding": false}),
    ] {
        let texts = StringArray::from_iter_values((0..2000).map(&mut text));
        assert_as_stock(texts, options).await;
    }
}
