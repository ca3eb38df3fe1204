//! The options that `tune` reports, judged by brute force on vectors that the table does not have.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::{AsArray, FixedSizeListArray, Float32Array};
use arrow::datatypes::{Field, Int64Type};
use lance_indexer::{DistributedIndexBuilder, ErrorKind, Search, Tuning};
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};

use crate::corpus::{INDEX, ids};
use crate::table::{Table, assert_refused, batch};

const ROWS: i64 = 2000;
const DIMENSION: usize = 16;

fn vector(seed: i64) -> Vec<f32> {
    let mut random = StdRng::seed_from_u64(seed as u64);
    Vec::from_iter((0..DIMENSION).map(|_| random.random_range(-1.0..1.0)))
}

async fn table_of(rows: i64, vector: fn(i64) -> Vec<f32>) -> Table {
    let values = Float32Array::from_iter_values((0..rows).flat_map(vector));
    let item = Field::new_list_field(arrow::datatypes::DataType::Float32, true);
    let vectors = FixedSizeListArray::new(item.into(), DIMENSION as i32, Arc::new(values), None);
    let rows = batch([("id", ids(0..rows)), ("vector", Arc::new(vectors))]);
    Table::with_row_ids(rows, 500, true).await
}

/// On unseen queries, of a table whose rows with an id below 100 are deleted.
async fn recall(builder: &DistributedIndexBuilder, options: &BTreeMap<String, usize>) -> f64 {
    const QUERIES: i64 = 60;
    let rows = Vec::from_iter((100..ROWS).map(|id| (id, vector(id))));
    let mut found = 0;
    for query in (ROWS..ROWS + QUERIES).map(vector) {
        let distance =
            |row: &[f32]| -> f32 { row.iter().zip(&query).map(|(a, b)| (a - b).powi(2)).sum() };
        let mut nearest = Vec::from_iter(rows.iter().map(|(id, row)| (distance(row), *id)));
        nearest.sort_by(|a, b| a.0.total_cmp(&b.0));
        let mut search = Search::vector(INDEX, query.clone()).select(["id"]);
        for (name, value) in options {
            search = search.option(name, value);
        }
        let hits = builder.search(search).await.unwrap();
        let hits = hits["id"].as_primitive::<Int64Type>().values();
        found += (nearest[..10].iter())
            .filter(|(_, id)| hits.contains(id))
            .count();
    }
    found as f64 / (10 * QUERIES) as f64
}

#[tokio::test(flavor = "multi_thread")]
async fn the_options_reach_the_recall_and_half_of_them_do_not() {
    let table = table_of(ROWS, vector).await;
    for (kind, partitions) in [
        ("ivf_flat", "32"),
        ("ivf_pq", "16"),
        ("ivf_rq", "16"),
        ("ivf_hnsw_sq", "1"),
        ("ivf_hnsw_pq", "2"),
    ] {
        let mut options = vec![("num_partitions", partitions), ("max_iters", "4")];
        options.extend((kind == "ivf_pq").then_some(("num_sub_vectors", "2")));
        options.extend((kind == "ivf_rq").then_some(("num_bits", "1")));
        options.extend((kind == "ivf_hnsw_pq").then_some(("num_sub_vectors", "4")));
        options.extend(kind.contains("hnsw").then_some(("m", "4")));
        table.create("vector", kind, &options).await;
        table.delete("id < 100").await;
        let builder = table.builder();

        let tuned = builder.tune(Tuning::new(INDEX, 0.9).queries(100));
        let tuned = tuned.await.unwrap();
        assert!(tuned.reached && tuned.recall >= 0.9, "{kind}: {tuned:?}");
        assert_eq!((tuned.limit, tuned.queries), (10, 100));
        let is_coarse = matches!(kind, "ivf_pq" | "ivf_rq" | "ivf_hnsw_pq");
        assert_eq!(tuned.options.contains_key("refine_factor"), is_coarse);
        assert_eq!(tuned.options.contains_key("ef"), kind.contains("hnsw"));

        let unseen = recall(&builder, &tuned.options).await;
        assert!((unseen - tuned.recall).abs() < 0.06, "{unseen}: {tuned:?}");
        let mut halved = tuned.options.clone();
        for (name, value) in &mut halved {
            *value = (*value / 2).max(if name == "ef" { 10 } else { 1 });
        }
        assert!(recall(&builder, &halved).await < 0.9, "{kind}: {tuned:?}");
        builder.drop_index(INDEX).await.unwrap();
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_graph_gains_nothing_from_holding_the_queries() {
    let table = table_of(ROWS, vector).await;
    let options = [("num_partitions", "1"), ("m", "6")];
    table.create("vector", "ivf_hnsw_flat", &options).await;
    table.delete("id < 100").await;
    let builder = table.builder();
    let tuned = builder.tune(Tuning::new(INDEX, 0.1)).await.unwrap();
    assert_eq!(tuned.options["ef"], 10);
    let unseen = recall(&builder, &tuned.options).await;
    // The edges that a missing node had made needless are missing too, so the error is on the safe side.
    let error = unseen - tuned.recall;
    assert!((-0.03..0.12).contains(&error), "{unseen}: {tuned:?}");
}

#[tokio::test(flavor = "multi_thread")]
async fn the_answer_does_not_depend_on_the_workers() {
    let table = table_of(ROWS, vector).await;
    let options = [("num_partitions", "8"), ("num_segments", "2")];
    table.create("vector", "ivf_sq", &options).await;
    let mut answers = Vec::new();
    for workers in [1, 7] {
        let builder = table.builder().workers(workers);
        let tuned = builder.tune(Tuning::new(INDEX, 0.8).limit(4).queries(48));
        let tuned = tuned.await.unwrap();
        answers.push((tuned.options, tuned.recall));
    }
    assert_eq!(answers[0], answers[1]);
}

#[tokio::test(flavor = "multi_thread")]
async fn rows_that_tie_are_no_misses() {
    let table = table_of(600, |row| vector(row % 20)).await;
    let options = [("num_partitions", "4"), ("metric", "cosine")];
    table.create("vector", "ivf_flat", &options).await;
    let tuned = table.builder().tune(Tuning::new(INDEX, 1.0)).await.unwrap();
    assert_eq!((tuned.reached, tuned.recall), (true, 1.0));
    assert_eq!(tuned.options, BTreeMap::from([("nprobes".into(), 1)]));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_recall_out_of_reach_gives_the_best_options() {
    let table = table_of(ROWS, vector).await;
    let options = [("num_partitions", "1"), ("num_sub_vectors", "1")];
    table.create("vector", "ivf_pq", &options).await;
    let request = Tuning::new(INDEX, 1.0).limit(1);
    let tuned = table.builder().tune(request).await.unwrap();
    assert!(!tuned.reached && tuned.recall < 1.0, "{tuned:?}");
    assert_eq!(tuned.options["refine_factor"], 96);
}

#[tokio::test(flavor = "multi_thread")]
async fn bad_requests_are_refused_by_name() {
    let table = table_of(1200, |_| vector(0)).await;
    let builder = table.builder();
    let refused = async |request, words: &[&str]| {
        assert_refused(builder.tune(request).await, ErrorKind::InvalidInput, words);
    };
    for recall in [0.0, 95.0, f64::NAN] {
        refused(Tuning::new(INDEX, recall), &["recall", "at most 1"]).await;
    }
    refused(Tuning::new(INDEX, 0.9).limit(0), &["limit", "1000"]).await;
    refused(Tuning::new(INDEX, 0.9).queries(1001), &["queries"]).await;
    let missing = builder.tune(Tuning::new(INDEX, 0.9)).await;
    assert_refused(missing, ErrorKind::NotFound, &[INDEX]);

    table.create("id", "btree", &[]).await;
    refused(Tuning::new(INDEX, 0.9), &["btree", "vector index"]).await;
    builder.drop_index(INDEX).await.unwrap();
    (table.create("vector", "ivf_flat", &[("num_partitions", "1")])).await;
    refused(Tuning::new(INDEX, 0.9).queries(4), &["distinct"]).await;
    table.delete("true").await;
    refused(Tuning::new(INDEX, 0.9), &["no rows"]).await;
}
