//! Searches and reads answer rightly over segments that other tools have damaged.

use arrow::array::{AsArray, RecordBatch};
use arrow::datatypes::Int64Type;
use lance::dataset::optimize::{CompactionOptions, compact_files};
use lance::index::DatasetIndexExt;
use lance_index::IndexType;
use lance_index::scalar::InvertedIndexParams;
use lance_indexer::read::{Comparison, Literal, Predicate};
use lance_indexer::{ErrorKind, IndexConfig, Search};

use crate::events::Change::*;
use crate::events::{self, ROWS};
use crate::read::read;
use crate::table::{Table, assert_refused};

fn ids(found: &RecordBatch) -> Vec<i64> {
    found["id"].as_primitive::<Int64Type>().values().to_vec()
}

async fn found(table: &Table, search: Search) -> Vec<i64> {
    ids(&table.builder().search(search).await.unwrap())
}

async fn indexed(stable_row_ids: bool, vector_kind: &str) -> Table {
    let table = events::table(stable_row_ids).await;
    let [(_, x), (_, t), _] = events::indexes();
    let v = IndexConfig::new("v", "v", vector_kind).option("num_partitions", 1);
    for index in [x, t, v] {
        table.builder().execute(index).await.unwrap();
    }
    table
}

async fn compact_into_one(table: &Table) {
    let mut dataset = table.open().await;
    let compact = compact_files(&mut dataset, CompactionOptions::default(), None);
    Box::pin(compact).await.unwrap();
}

/// Row `id` has `x = id`, the vector `[id; 4]` and the word "common". `live` ascends.
async fn assert_finds(table: &Table, live: &[i64], fast_search: bool) {
    let from_60: Vec<i64> = live.iter().copied().filter(|id| *id >= 60).collect();
    for (filter, right) in [("true", live), ("x >= 60", &from_60)] {
        let tuned = |search: Search| search.filter(filter).option("fast_search", fast_search);
        let words = || tuned(Search::text("t", "common"));
        let mut all = found(table, words().limit(1000)).await;
        all.sort_unstable();
        assert_eq!(all, right, "{filter}");
        assert_eq!(found(table, words()).await.len(), 10, "{filter}");

        let near = found(table, tuned(Search::vector("v", [0.0; 4]))).await;
        assert_eq!(near, right[..10], "{filter}");
        let builder = table.builder().workers(1);
        let plan = builder.plan_search(tuned(Search::neighbours("v"))).await;
        let (plan, vectors) = (plan.unwrap(), vec![vec![0.0; 4]; 4]);
        let joined = builder.join_neighbours(&plan, &vectors).await.unwrap();
        assert_eq!(ids(&joined), right[..10].repeat(4), "{filter}");
    }
    let filter = Predicate::Compare(vec!["x".into()], Comparison::Ge, Literal::Integer(60));
    let mut rows = read(table, filter).await.1;
    rows.sort_unstable();
    assert_eq!(rows, from_60);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_deferred_and_then_a_plain_compaction_lose_no_rows() {
    let table = indexed(false, "ivf_flat").await;
    CompactDeferred.apply(&table).await;
    compact_into_one(&table).await;
    for fast_search in [false, true] {
        assert_finds(&table, &Vec::from_iter(0..ROWS), fast_search).await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_graph_with_deleted_nodes_still_gives_the_neighbours() {
    let table = indexed(false, "ivf_hnsw_flat").await;
    Delete(0, 5).apply(&table).await;
    CompactDeferred.apply(&table).await;
    assert_finds(&table, &Vec::from_iter(5..ROWS), false).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn dead_rows_take_no_places_and_a_fast_search_scans_only_their_segment() {
    let table = indexed(true, "ivf_flat").await;
    Delete(0, 30).apply(&table).await;
    compact_into_one(&table).await;
    assert_finds(&table, &Vec::from_iter(30..ROWS), false).await;
    assert_finds(&table, &Vec::from_iter(30..ROWS), true).await;

    Append(-20, 0).apply(&table).await;
    assert_finds(&table, &Vec::from_iter(30..ROWS), true).await;
    let near = found(&table, Search::vector("v", [-20.0; 4])).await;
    assert_eq!(near, Vec::from_iter(-20..-10));
}

#[tokio::test(flavor = "multi_thread")]
async fn segments_that_lance_refuses_beside_each_other_are_scanned() {
    let table = events::table(false).await;
    let mut segments = Vec::new();
    for (stem, fragments) in [(true, 0..2), (false, 2..4)] {
        let params = InvertedIndexParams::default().stem(stem);
        let segment = table.segment_by_lance("t", IndexType::Inverted, &params, fragments);
        segments.push(segment.await);
    }
    let mut dataset = table.open().await;
    let commit = dataset.commit_existing_index_segments("idx", "t", segments);
    Box::pin(commit).await.unwrap();
    let search = Search::text("idx", "w7 w150").option("fast_search", true);
    assert_eq!(found(&table, search).await, [7, 150]);
}

#[tokio::test(flavor = "multi_thread")]
async fn indexes_that_have_lost_their_files_are_scanned() {
    let table = indexed(false, "ivf_flat").await;
    let dataset = table.open().await;
    let store = dataset.object_store(None).await.unwrap();
    store.remove_dir_all(dataset.indices_dir()).await.unwrap();
    assert_finds(&table, &Vec::from_iter(0..ROWS), true).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_join_finds_rows_that_the_filters_index_does_not_cover() {
    let table = events::table(false).await;
    let [(_, x), _, (_, v)] = events::indexes();
    table.builder().execute(x).await.unwrap();
    Append(ROWS, ROWS + 50).apply(&table).await;
    let builder = table.builder().workers(1);
    builder.execute(v).await.unwrap();
    let search = Search::neighbours("v").filter("x >= 199").limit(3);
    let plan = builder.plan_search(search).await.unwrap();
    let joined = builder.join_neighbours(&plan, &vec![vec![0.0; 4]; 4]).await;
    assert_eq!(ids(&joined.unwrap()), [199, 200, 201].repeat(4));
}

#[tokio::test(flavor = "multi_thread")]
async fn missing_files_are_stale_only_once_a_newer_version_exists() {
    let table = indexed(false, "ivf_flat").await;
    let builder = table.builder().workers(1);
    let plan = builder.plan_search(Search::text("t", "w7")).await.unwrap();
    let hits = [builder.search_task(&plan, 0, &[]).await.unwrap()];
    let join = builder.plan_search(Search::neighbours("v")).await.unwrap();
    // As a cleanup does before it removes the manifest.
    let dataset = table.open().await;
    let store = dataset.object_store(None).await.unwrap();
    store.remove_dir_all(dataset.data_dir()).await.unwrap();

    let failure = builder.fetch_hits(&plan, &hits).await.unwrap_err();
    assert_ne!(failure.kind(), ErrorKind::Stale, "{failure}");
    Overwrite.apply(&table).await;
    assert_refused(
        builder.fetch_hits(&plan, &hits).await,
        ErrorKind::Stale,
        &[],
    );
    let joined = builder.join_neighbours(&join, &[vec![0.0; 4]]).await;
    assert_refused(joined, ErrorKind::Stale, &[]);
}
