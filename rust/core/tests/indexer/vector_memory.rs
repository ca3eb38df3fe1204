//! A vector build's default sizes follow its memory, and a choice that cannot fit is refused.

use std::sync::Arc;

use arrow::array::{FixedSizeListArray, Float32Array};
use arrow::buffer::NullBuffer;
use lance_arrow::FixedSizeListArrayExt;
use lance_index::vector::quantizer::Quantizer;
use lance_indexer::ErrorKind;
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};

use crate::corpus::{INDEX, config};
use crate::embeddings::opened;
use crate::jobs::Running;
use crate::table::{Table, assert_refused, batch};

/// Every `step`th row has a vector.
async fn table(rows: usize, dimension: usize, step: usize) -> Table {
    let mut random = StdRng::seed_from_u64(0);
    let numbers = Float32Array::from_iter_values((0..rows * dimension).map(|_| random.random()));
    let vectors = FixedSizeListArray::try_new_from_values(numbers, dimension as i32).unwrap();
    let (item, size, numbers, _) = vectors.into_parts();
    let valid = NullBuffer::from_iter((0..rows).map(|row| row % step == 0));
    let vectors = FixedSizeListArray::new(item, size, numbers, Some(valid));
    Table::new(batch([("vector", Arc::new(vectors) as _)]), rows / 4).await
}

#[tokio::test(flavor = "multi_thread")]
async fn graphs_that_cannot_fit_a_task_are_refused_at_planning() {
    // With so many links, 4,000 nodes need 30 MiB.
    let plan = async |table: &Table, budget: usize, more: &[(&str, &str)]| {
        let options = [&[("m", "256")], more].concat();
        let builder = table.builder().workers(1).task_memory_budget(budget << 20);
        builder
            .plan(config("vector", "ivf_hnsw_sq", &options))
            .await
    };
    let (full, one) = (table(4000, 4, 1).await, ("num_partitions", "1"));
    for choice in [
        one,
        ("target_partition_size", "4000"),
        ("ivf_centroids", "[[0,0,0,0]]"),
    ] {
        let words = ["4000 vectors", "16 MiB", "num_partitions to 2"];
        assert_refused(
            plan(&full, 16, &[choice]).await,
            ErrorKind::InvalidInput,
            &words,
        );
    }
    plan(&full, 16, &[("num_partitions", "2")]).await.unwrap();
    plan(&full, 16, &[one, ("num_segments", "2")])
        .await
        .unwrap();
    plan(&full, 32, &[one]).await.unwrap();
    plan(&table(4000, 4, 10).await, 16, &[one]).await.unwrap();
    assert_eq!(plan(&full, 16, &[]).await.unwrap().partition_count(), 2);
}

#[tokio::test(flavor = "multi_thread")]
async fn centroids_that_cannot_fit_a_task_are_refused_at_planning() {
    let table = table(100, 1024, 1).await;
    let builder = table.builder().workers(1).task_memory_budget(64 << 20);
    let request = config("vector", "ivf_sq", &[("num_partitions", "4097")]);
    let words = ["num_partitions=4097", "64 MiB", "at most 4096"];
    assert_refused(builder.plan(request).await, ErrorKind::InvalidInput, &words);
}

#[tokio::test(flavor = "multi_thread")]
async fn auto_passes_4096_partitions() {
    let table = table(10_000, 4, 1).await;
    let options = [("target_partition_size", "2"), ("max_iters", "2")];
    table.create("vector", "ivf_sq", &options).await;
    assert_eq!(opened(&table).await[0].total_partitions(), 5000);
    table.assert_verified(INDEX).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn tasks_train_the_codebook_that_the_driver_would() {
    let table = table(4096, 64, 1).await;
    let options = [
        ("num_partitions", "2"),
        ("kmeans_redos", "64"),
        ("max_iters", "1"),
    ];
    let request = || config("vector", "ivf_pq", &options);
    let codebook = async || match opened(&table).await[0].quantizer() {
        Quantizer::Product(pq) => pq.codebook,
        _ => panic!("no product quantizer"),
    };

    let job = Running::build(&table.builder().workers(3), request()).await;
    assert_eq!((job.schedule.name, job.schedule.tasks.len()), ("train", 3));
    job.complete(&table).await;
    table.assert_verified(INDEX).await;

    let by_tasks = codebook().await;
    table.builder().workers(1).execute(request()).await.unwrap();
    assert!(by_tasks == codebook().await);
}
