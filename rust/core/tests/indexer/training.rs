//! A vector model and its graphs are made in tasks, and are as good as those of one node.

use std::sync::Arc;

use arrow::array::{Array, AsArray, FixedSizeListArray, Float32Array};
use arrow::datatypes::Float32Type;
use futures::TryStreamExt;
use lance_arrow::FixedSizeListArrayExt;
use lance_index::IndexType;
use lance_index::vector::ivf::IvfBuildParams;
use lance_index::vector::quantizer::Quantizer;
use lance_indexer::{
    Block, DistributedIndexBuilder, ErrorKind, Exchange, IndexConfig, Input, Search,
};
use lance_linalg::distance::DistanceType;

use crate::corpus::{INDEX, config, ids};
use crate::embeddings::{DIMENSION, lance_params, opened, options, recall, rows, vector};
use crate::jobs::Running;
use crate::stages;
use crate::table::{Table, assert_refused, batch};

fn in_300_partitions(kind: &str) -> IndexConfig {
    config(
        "vector",
        kind,
        &[("num_partitions", "300"), ("max_iters", "4")],
    )
}

/// A sample of the whole table does not fit one of its tasks.
fn with_little_memory(table: &Table) -> DistributedIndexBuilder {
    table.builder().task_memory_budget(256 << 10)
}

/// The mean distance from vectors that are not in the table to their nearest centroid.
async fn loss(table: &Table) -> f32 {
    let centroids = opened(table).await[0]
        .ivf_model()
        .centroids
        .clone()
        .unwrap();
    assert_eq!(centroids.len(), 300);
    let nearest = (10_000..10_500).map(|row| {
        let query = Float32Array::from(vector(row));
        let distances = DistanceType::L2.arrow_batch_func()(&query, &centroids).unwrap();
        arrow::compute::min(distances.as_ref()).unwrap()
    });
    nearest.sum::<f32>() / 500.0
}

#[tokio::test(flavor = "multi_thread")]
async fn centroids_from_two_rounds_of_tasks_are_as_near_as_lances() {
    let table = Table::new(rows(0..6000), 1000).await;
    table.delete("id % 7 = 0").await;
    let builder = with_little_memory(&table);

    let mut job = Running::build(&builder, in_300_partitions("ivf_flat")).await;
    for round in 0..2 {
        assert_eq!(job.schedule.name, "train");
        assert!(job.schedule.tasks.len() >= 2);
        let results = job.tasks(&table.builder()).await;
        let too_few = job.advance(&builder, &results[1..]).await.map(drop);
        assert_refused(too_few, ErrorKind::InvalidInput, &["task"]);
        table.append(rows(6000 + round..6001 + round)).await;
        job = job.advance(&builder, &results).await.unwrap();
    }
    assert_eq!(job.complete(&table).await.0, ["build", "merge"]);

    table.assert_verified(INDEX).await;
    let ours = loss(&table).await;
    let params = lance_params("ivf_flat", "l2", IvfBuildParams::new(300));
    (table.create_by_lance("vector", IndexType::Vector, &params)).await;
    let lances = loss(&table).await;
    assert!(ours < 1.05 * lances, "{ours} against {lances}");
}

#[tokio::test(flavor = "multi_thread")]
async fn one_node_runs_the_rounds_and_trains_the_same_model_each_time() {
    let table = Table::new(rows(0..3000), 1000).await;
    let mut models = Vec::new();
    for workers in [1, 3] {
        let builder = with_little_memory(&table).workers(workers);
        builder.execute(in_300_partitions("ivf_sq")).await.unwrap();
        table.assert_verified(INDEX).await;
        models.push(opened(&table).await[0].ivf_model().centroids.clone());
    }
    assert_eq!(models[0], models[1]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_repeated_vector_has_one_centroid_and_one_probe_finds_it() {
    let seed = |row: i64| if row % 3 == 0 { 0 } else { row };
    let vectors = (0..3000).map(|row| Some(vector(seed(row)).into_iter().map(Some)));
    let vectors =
        FixedSizeListArray::from_iter_primitive::<Float32Type, _, _>(vectors, DIMENSION as i32);
    let table = Table::new(batch([("vector", Arc::new(vectors) as _)]), 1000).await;
    for builder in [table.builder(), with_little_memory(&table)] {
        builder
            .execute(in_300_partitions("ivf_flat"))
            .await
            .unwrap();

        let index = opened(&table).await.remove(0);
        let centroids = index.ivf_model().centroids.clone().unwrap();
        let repeated = Float32Array::from(vector(0));
        let distances = DistanceType::L2.arrow_batch_func()(&repeated, &centroids).unwrap();
        assert!(distances.values().iter().filter(|d| **d == 0.0).count() <= 1);
        let search = Search::vector(INDEX, vector(0)).option("nprobes", 1);
        let found = builder.search(search).await.unwrap();
        let found = found["_distance"].as_primitive::<Float32Type>();
        assert_eq!(found.values().to_vec(), [0.0; 10]);
    }
}

/// Two centroids from a sample of sixteen, of a table whose vectors repeat their row's number.
async fn centroids_of_a_line(kind: &str, dimension: usize) -> [usize; 2] {
    let vectors = (0..3000).map(|row| Some(vec![Some(row as f32); dimension]));
    let vectors =
        FixedSizeListArray::from_iter_primitive::<Float32Type, _, _>(vectors, dimension as i32);
    let columns = [("id", ids(0..3000)), ("vector", Arc::new(vectors) as _)];
    let table = Table::new(batch(columns), 1000).await;
    table.delete("id % 3 = 1 OR id < 200").await;

    let options = [("num_partitions", "2"), ("sample_rate", "8")];
    let request = config("vector", kind, &options);
    table.builder().execute(request).await.unwrap();

    let index = opened(&table).await.remove(0);
    let centroids = index.ivf_model().centroids.clone().unwrap();
    let numbers = centroids.values().as_primitive::<Float32Type>();
    let mut rows = [0, dimension].map(|at| numbers.value(at) as usize);
    rows.sort_unstable();
    rows
}

#[tokio::test(flavor = "multi_thread")]
async fn centroids_from_a_small_sample_span_a_sorted_table() {
    let [low, high] = centroids_of_a_line("ivf_sq", DIMENSION).await;
    assert!(low < 1200 && high > 2000, "{low} and {high}");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_scan_of_narrow_vectors_samples_the_rows_that_are_taken_of_wide_ones() {
    assert_eq!(
        centroids_of_a_line("ivf_flat", 4).await,
        centroids_of_a_line("ivf_flat", 60).await
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn each_worker_builds_the_graphs_of_its_own_ivf_partitions() {
    let table = Table::new(rows(0..900), 100).await;
    let builder = table.builder().task_memory_budget(16 << 10);
    let request = config("vector", "ivf_hnsw_flat", &options("ivf_hnsw_flat", "l2"));

    let build = stages::prepare(&builder, request).await;
    stages::commit(&build).await.unwrap();

    assert_eq!(
        (build.plan.split_count(), build.plan.partition_count()),
        (2, 3)
    );
    table.assert_verified(INDEX).await;
    assert_eq!(recall(&table, "l2").await, 1.0);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_lost_block_of_codes_fails_its_build() {
    let table = Table::new(rows(0..900), 100).await;
    let builder = table.builder();
    let request = config("vector", "ivf_hnsw_sq", &[("num_partitions", "1")]);
    let plan = builder.plan(request).await.unwrap();
    let mut blocks: Vec<Block> = Vec::new();
    for split in 0..plan.split_count() {
        let cut = builder.split(&plan, split).await.unwrap();
        blocks.extend(cut.try_collect::<Vec<_>>().await.unwrap());
    }

    for lost in 0..blocks.len() {
        let exchange = Exchange::new(1 << 20, None);
        for (_, block) in blocks.iter().enumerate().filter(|(nth, _)| *nth != lost) {
            exchange.put(block.clone()).unwrap();
        }
        let built = builder.build_distributed_index(&plan, 0, Input::Runs(&exchange));
        assert_refused(
            built.await,
            ErrorKind::InvalidInput,
            &["partition 0", "blocks"],
        );
    }
    assert_eq!(blocks.len(), 4);
}

#[tokio::test(flavor = "multi_thread")]
async fn the_least_sample_and_no_memory_still_index_every_vector() {
    let table = Table::new(rows(0..900), 100).await;
    let options = [("num_partitions", "100"), ("sample_rate", "1")];
    let builder = table.builder().task_memory_budget(0);

    (builder
        .execute(config("vector", "ivf_flat", &options))
        .await)
        .unwrap();

    table.assert_verified(INDEX).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_model_is_trained_on_the_few_rows_that_are_not_null() {
    let vectors =
        (0..20_000).map(|row| (row % 500 == 7).then(|| vector(row).into_iter().map(Some)));
    let vectors =
        FixedSizeListArray::from_iter_primitive::<Float32Type, _, _>(vectors, DIMENSION as i32);
    let table = Table::new(batch([("vector", Arc::new(vectors) as _)]), 5000).await;
    let options = [("num_partitions", "30"), ("sample_rate", "2")];
    table.create("vector", "ivf_sq", &options).await;

    let index = opened(&table).await.remove(0);
    assert_eq!((index.total_partitions(), index.num_rows()), (30, 40));
    table.assert_verified(INDEX).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_sample_that_does_not_fit_the_driver_trains_each_sub_vector_on_its_own_columns() {
    // 75 MB. A sub-vector has 16 values, and no other has any of them.
    const WIDE: usize = 18_432;
    let numbers = (0..1024 * WIDE).map(|at| (at % WIDE / 2304 * 1000 + at / WIDE % 16) as f32);
    let numbers = Float32Array::from(numbers.collect::<Vec<_>>());
    let vectors = FixedSizeListArray::try_new_from_values(numbers, WIDE as i32).unwrap();
    let table = Table::new(batch([("vector", Arc::new(vectors) as _)]), 512).await;
    let options = [
        ("metric", "dot"),
        ("num_bits", "4"),
        ("num_sub_vectors", "8"),
        ("max_iters", "2"),
    ];
    let builder = table.builder().task_memory_budget(16 << 20);
    (builder.execute(config("vector", "ivf_pq", &options)).await).unwrap();

    let Quantizer::Product(pq) = opened(&table).await[0].quantizer() else {
        panic!("no product quantizer");
    };
    let codewords = pq.codebook.values().as_primitive::<Float32Type>().values();
    assert_eq!(codewords.len(), 16 * WIDE);
    for (nth, own) in codewords.chunks(16 * 2304).enumerate() {
        assert!(own.iter().all(|number| *number as usize / 1000 == nth));
    }

    // By their rows they would be one IVF partition, which a graph's build holds whole.
    (builder
        .execute(config(
            "vector",
            "ivf_hnsw_flat",
            &[("m", "4"), ("ef_construction", "4")],
        ))
        .await)
        .unwrap();
    assert_eq!(opened(&table).await[0].total_partitions(), 5);
}
