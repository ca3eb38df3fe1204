//! Searches of `minhash` indexes, against Lance's own.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{AsArray, RecordBatch, StringArray};
use arrow::datatypes::{Float32Type, Int64Type};
use lance_index::scalar::minhash_lsh::MinHashQuery;
use lance_indexer::{ErrorKind, Search};
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};

use crate::corpus::{INDEX, ids};
use crate::table::{Table, assert_refused, batch};

const FAMILIES: i64 = 20;

/// The rows of a family have the same 60 words, but for up to three.
fn text(row: i64) -> String {
    let mut family = StdRng::seed_from_u64((row % FAMILIES) as u64);
    let mut words = Vec::from_iter((0..60).map(|_| format!("w{}", family.random_range(0..5000))));
    let mut own = StdRng::seed_from_u64(1000 + row as u64);
    for _ in 0..own.random_range(0..4) {
        words[own.random_range(0..60)] = format!("x{row}");
    }
    words.join(" ")
}

fn rows(range: Range<i64>) -> RecordBatch {
    let texts = range.clone().map(|row| (row % 37 != 36).then(|| text(row)));
    let texts = Arc::new(StringArray::from_iter(texts));
    batch([("id", ids(range)), ("text", texts)])
}

fn pairs(found: &RecordBatch) -> Vec<(i64, f32)> {
    let ids = found["id"].as_primitive::<Int64Type>().values();
    let distances = found["_distance"].as_primitive::<Float32Type>().values();
    ids.iter().copied().zip(distances.to_vec()).collect()
}

async fn by_lance(table: &Table, text: &str, filter: Option<&str>) -> Vec<(i64, f32)> {
    let mut scanner = table.open().await.scan();
    scanner
        .minhash_search(MinHashQuery::new(text, "text"))
        .unwrap();
    scanner.limit(Some(1000), None).unwrap();
    scanner.project(&["id", "_distance"]).unwrap();
    if let Some(filter) = filter {
        scanner.prefilter(true).filter(filter).unwrap();
    }
    pairs(&Box::pin(scanner.try_into_batch()).await.unwrap())
}

#[tokio::test(flavor = "multi_thread")]
async fn indexed_and_new_rows_are_found_as_lance_finds_them() {
    for stable_row_ids in [false, true] {
        let table = Table::with_row_ids(rows(0..300), 50, stable_row_ids).await;
        (table.create("text", "minhash", &[("num_segments", "3")])).await;
        table.append(rows(300..400)).await;
        table.delete("id % 7 = 0 OR (id >= 50 AND id < 100)").await;
        let builder = table.builder().workers(3);
        for (row, filter) in [(3, None), (307, None), (999, None), (4, Some("id % 3 = 1"))] {
            let expected = by_lance(&table, &text(row), filter).await;
            assert!(
                expected.len() > 2 && expected.iter().all(|(id, _)| (id - row) % FAMILIES == 0)
            );
            let mut search = Search::text(INDEX, text(row)).select(["id"]);
            if let Some(filter) = filter {
                search = search.filter(filter);
            }
            let found = builder.search(search.clone().limit(1000)).await.unwrap();
            assert_eq!(pairs(&found), expected);

            let (least, most) = (expected[expected.len() / 2].1, 0.3);
            let within =
                (search.limit(2).option("min_distance", least)).option("max_distance", most);
            let found = pairs(&builder.search(within).await.unwrap());
            let distances = expected.iter().map(|(_, distance)| *distance);
            let distances = distances.filter(|distance| (least..=most).contains(distance));
            assert!(found.iter().map(|pair| pair.1).eq(distances.take(2)));
            assert!(found.iter().all(|pair| expected.contains(pair)));
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_text_without_words_finds_nothing_and_other_queries_are_refused() {
    let table = Table::new(rows(0..40), 20).await;
    table.create("text", "minhash", &[]).await;
    table.append(rows(40..60)).await;
    let builder = table.builder();
    let found = builder.search(Search::text(INDEX, " ?! ")).await.unwrap();
    assert_eq!(found.num_rows(), 0);
    for (search, words) in [
        (Search::vector(INDEX, [1.0]), "not a vector"),
        (Search::structured(INDEX, "{}"), "not a structured query"),
        (Search::text(INDEX, "a").option("nprobes", 1), "nprobes"),
    ] {
        let refused = builder.search(search).await;
        assert_refused(refused, ErrorKind::InvalidInput, &["minhash", words]);
    }
}
