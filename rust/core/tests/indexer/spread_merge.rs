//! Tasks copy a large segment's pages side by side, in any order and any number of times.

use std::sync::Arc;
use std::time::Duration;

use arrow::array::{BinaryArray, FixedSizeListArray, Float32Array};
use lance::dataset::WriteParams;
use lance_arrow::FixedSizeListArrayExt;
use lance_file::version::LanceFileVersion::{self, V2_0, V2_1, V2_2};
use lance_indexer::{DistributedIndexBuilder, ErrorKind};
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};

use crate::btree::{assert_in_stable_order, config};
use crate::jobs::Running;
use crate::resume::age;
use crate::table::{Table, assert_refused, batch};
use crate::{corpus, stages};

const FRAGMENT_ROWS: usize = 1000;

/// With this budget, a segment of more than 1 MiB is large.
fn worker(table: &Table) -> DistributedIndexBuilder {
    table.builder().workers(4).task_memory_budget(4 << 20)
}

fn params(version: LanceFileVersion) -> WriteParams {
    WriteParams {
        max_rows_per_file: FRAGMENT_ROWS,
        data_storage_version: Some(version),
        ..WriteParams::default()
    }
}

/// About 1.5 MB that do not compress.
async fn keys(version: LanceFileVersion, random: &mut StdRng) -> (Table, BinaryArray) {
    let mut key = |_| {
        let mut key = vec![0_u8; random.random_range(0..1000)];
        random.fill(key.as_mut_slice());
        (key.len() > 20).then_some(key)
    };
    let keys = BinaryArray::from_iter((0..3000).map(&mut key));
    let rows = batch([("x", Arc::new(keys.clone()) as _)]);
    (Table::with_params(rows, params(version)).await, keys)
}

async fn until_the_copy(table: &Table, partitions: usize) -> Running {
    let config = config("x").option("build_partitions", partitions);
    let mut job = Running::build(&worker(table), config).await;
    while job.schedule.name != "copy" {
        let results = job.tasks(&worker(table)).await;
        job = job.advance(&worker(table), &results).await.unwrap();
    }
    job
}

async fn assert_only_the_segment_is_left(table: &Table) {
    let folders = table.list("_indices");
    assert_eq!(folders, [table.segments("idx").await[0].uuid.to_string()]);
    let files = table.list(&format!("_indices/{}", folders[0]));
    assert_eq!(files, ["page_data.lance", "page_lookup.lance"]);
    assert_eq!(table.list("_index_builds"), [""; 0]);
}

#[tokio::test(flavor = "multi_thread")]
async fn steps_that_run_twice_or_late_change_nothing() {
    let mut random = StdRng::seed_from_u64(0);
    for version in [V2_0, V2_1, V2_2] {
        let (table, keys) = keys(version, &mut random).await;
        let (worker, partitions) = (worker(&table), random.random_range(2..10));
        let copy = until_the_copy(&table, partitions).await;
        assert!((2..=2 * partitions).contains(&copy.schedule.tasks.len()));

        let (results, again) = (copy.tasks(&worker).await, copy.tasks(&worker).await);
        let lacking = copy.advance(&worker, &results[1..]).await;
        assert_refused(lacking, ErrorKind::InvalidInput, &["missing"]);
        let doubled = [results.as_slice(), &again[..1]].concat();
        let doubled = copy.advance(&worker, &doubled).await;
        assert_refused(doubled, ErrorKind::InvalidInput, &["twice"]);
        let last = copy.advance(&worker, &results).await.unwrap();
        copy.advance(&worker, &again).await.unwrap();
        assert_refused(copy.task(&worker, 0).await, ErrorKind::Stale, &["gone"]);
        last.complete(&table).await;
        assert_refused(copy.task(&worker, 0).await, ErrorKind::Stale, &["removed"]);

        assert_in_stable_order(&table, &keys, FRAGMENT_ROWS, &version.to_string()).await;
        assert_only_the_segment_is_left(&table).await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_small_segment_has_no_copy_round() {
    let (table, _) = keys(V2_1, &mut StdRng::seed_from_u64(1)).await;
    let config = config("x").option("build_partitions", 4);
    let job = Running::build(&table.builder(), config).await;
    assert_eq!(job.complete(&table).await.0, ["build", "merge"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn the_stage_method_merges_a_large_segment_by_itself() {
    let (table, keys) = keys(V2_1, &mut StdRng::seed_from_u64(2)).await;
    let config = config("x").option("build_partitions", 4);
    let config = config.option("sort", "engine").option("zone_size", 64);
    let build = stages::prepare(&worker(&table), config).await;
    stages::commit(&build).await.unwrap();
    assert_in_stable_order(&table, &keys, FRAGMENT_ROWS, "by stages").await;
    assert_only_the_segment_is_left(&table).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_build_that_died_in_the_copy_resumes_from_its_partitions() {
    let (table, keys) = keys(V2_1, &mut StdRng::seed_from_u64(3)).await;
    let dead = until_the_copy(&table, 4).await;
    dead.task(&worker(&table), 1).await.unwrap();

    let config = config("x").option("build_partitions", 4);
    let resumed = Running::build(&worker(&table), config.clone()).await;
    assert_eq!(resumed.schedule.resumed_tasks, 4);
    worker(&table).execute(config).await.unwrap();

    assert_in_stable_order(&table, &keys, FRAGMENT_ROWS, "resumed").await;
    assert_only_the_segment_is_left(&table).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_copy_that_was_cleaned_away_cannot_go_on() {
    let (table, _) = keys(V2_1, &mut StdRng::seed_from_u64(4)).await;
    let (worker, copy) = (worker(&table), until_the_copy(&table, 4).await);
    let results = copy.tasks(&worker).await;

    age(&table, Duration::from_secs(3600));
    let cleaned = worker.clean(Duration::ZERO, false).await.unwrap();
    assert_eq!(cleaned.builds, ["idx"]);
    assert_refused(copy.task(&worker, 0).await, ErrorKind::Stale, &["removed"]);
    let advanced = copy.advance(&worker, &results).await;
    assert_refused(advanced, ErrorKind::Stale, &["removed"]);
    assert_eq!(table.files("_indices").await, []);
    assert_eq!(table.files("_index_builds").await, []);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_partition_that_is_cut_short_after_the_merge_fails_the_copy() {
    let (table, _) = keys(V2_1, &mut StdRng::seed_from_u64(5)).await;
    let copy = until_the_copy(&table, 4).await;
    for file in table.files("_indices").await {
        if file.location.filename() == Some("page_data.lance") {
            std::fs::write(format!("/{}", file.location), [0; 100]).unwrap();
        }
    }
    let copied = copy.task(&worker(&table), 0).await;
    assert_refused(copied, ErrorKind::Stale, &["cut short"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn large_vector_segments_are_shuffled_and_copied() {
    const DIMENSION: usize = 256;
    let mut random = StdRng::seed_from_u64(6);
    let numbers = Float32Array::from_iter_values((0..8000 * DIMENSION).map(|_| random.random()));
    let vectors = FixedSizeListArray::try_new_from_values(numbers, DIMENSION as i32).unwrap();
    let rows = batch([("vector", Arc::new(vectors) as _)]);
    for (version, kind, option) in [
        (V2_0, "ivf_sq", ("metric", "l2")),
        (V2_1, "ivf_flat", ("metric", "cosine")),
        (V2_1, "ivf_rq", ("num_bits", "5")),
        (V2_2, "ivf_pq", ("num_sub_vectors", "256")),
        (V2_0, "ivf_hnsw_sq", ("ef_construction", "20")),
    ] {
        let table = Table::with_params(rows.clone(), params(version)).await;
        let options = [("num_partitions", "20"), ("max_iters", "2"), option];
        let config = corpus::config("vector", kind, &options);
        let (mut job, mut rounds) = (Running::build(&worker(&table), config).await, Vec::new());
        while !job.schedule.is_last {
            rounds.push((job.schedule.name, job.schedule.splits.len()));
            let results = job.tasks(&worker(&table)).await;
            job = job.advance(&worker(&table), &results).await.unwrap();
        }
        let last = [("build", 4), ("merge", 0), ("copy", 0)];
        assert!(rounds.ends_with(&last), "{kind}: {rounds:?}");
        job.complete(&table).await;
        table.assert_verified("idx").await;
    }
}
