//! A vector index is trained again once new rows crowd into a few of its partitions.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{FixedSizeListArray, RecordBatch};
use arrow::datatypes::Float32Type;
use lance_index::IndexType;
use lance_index::vector::ivf::IvfBuildParams;
use lance_indexer::{Committed, Maintenance, Request, Upkeep};
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};
use serde_json::json;

use crate::corpus::{INDEX, ids};
use crate::embeddings::{lance_params, opened};
use crate::table::{Table, batch};

const PARTITIONS: usize = 64;
const FIRST_ROWS: i64 = 3000;

/// Points of a cube with sides of `size`, whose least corner is at `origin` on every axis.
fn cube(rows: Range<i64>, origin: f32, size: f32) -> RecordBatch {
    let mut random = StdRng::seed_from_u64(rows.start as u64);
    let point = |_| Some([(); 4].map(|()| Some(origin + size * random.random::<f32>())));
    let points = rows.clone().map(point);
    let points = FixedSizeListArray::from_iter_primitive::<Float32Type, _, _>(points, 4);
    batch([("id", ids(rows)), ("vector", Arc::new(points))])
}

async fn indexed(rows: RecordBatch) -> Table {
    let table = Table::new(rows, 10_000).await;
    let options = [("num_partitions", &*PARTITIONS.to_string())];
    table.create("vector", "ivf_flat", &options).await;
    table
}

async fn optimize(table: &Table) -> Committed {
    let request = Request::Optimize(Upkeep::new(INDEX).option("retrain", "auto"));
    Box::pin(table.builder().execute(request)).await.unwrap()
}

async fn largest_partition(table: &Table) -> usize {
    let segments = opened(table).await;
    let size = |partition| segments.iter().map(|it| it.partition_size(partition)).sum();
    (0..PARTITIONS).map(size).max().unwrap()
}

#[tokio::test(flavor = "multi_thread")]
async fn rows_of_another_kind_bring_a_new_model_whether_or_not_they_are_indexed_yet() {
    for is_refreshed in [false, true] {
        let table = indexed(cube(0..FIRST_ROWS, 0.0, 1.0)).await;
        table.append(cube(FIRST_ROWS..4400, 3.0, 1.0)).await;
        if is_refreshed {
            table.refresh().await;
            assert!(largest_partition(&table).await > 700);
        }

        assert_eq!(optimize(&table).await.rows, 4400);

        assert!(largest_partition(&table).await < 350);
        assert!(!optimize(&table).await.changed);
        table.assert_verified(INDEX).await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn more_rows_of_the_same_kind_keep_the_model() {
    let table = indexed(cube(0..FIRST_ROWS, 0.0, 1.0)).await;
    table.append(cube(FIRST_ROWS..4400, 0.0, 1.0)).await;

    assert_eq!(optimize(&table).await.rows, 1400);
    assert!(!optimize(&table).await.changed);
}

#[tokio::test(flavor = "multi_thread")]
async fn an_imbalance_that_no_model_can_mend_is_retrained_once() {
    let table = indexed(cube(0..FIRST_ROWS, 0.0, 1.0)).await;
    table.append(cube(FIRST_ROWS..4400, 0.5, 0.0)).await;

    assert_eq!(optimize(&table).await.rows, 4400);

    assert!(largest_partition(&table).await >= 1400);
    assert!(!optimize(&table).await.changed);
}

#[tokio::test(flavor = "multi_thread")]
async fn maintenance_replaces_a_drifted_model_of_stock_lance_but_not_a_given_one() {
    for is_given in [false, true] {
        let table = Table::new(cube(0..FIRST_ROWS, 0.0, 1.0), 10_000).await;
        if is_given {
            let on_diagonal = |nth| [nth as f32 / PARTITIONS as f32; 4];
            let centroids = json!(Vec::from_iter((0..PARTITIONS).map(on_diagonal)));
            let options = [("ivf_centroids", &*centroids.to_string())];
            table.create("vector", "ivf_flat", &options).await;
        } else {
            let params = lance_params("ivf_flat", "l2", IvfBuildParams::new(PARTITIONS));
            (table.create_by_lance("vector", IndexType::Vector, &params)).await;
        }
        table.append(cube(FIRST_ROWS..4400, 3.0, 1.0)).await;
        let builder = table.builder();
        let maintain = async || {
            Box::pin(builder.maintain(Maintenance::new()))
                .await
                .unwrap()
        };

        maintain().await;

        assert_eq!(largest_partition(&table).await >= 350, is_given);
        assert!(!maintain().await.changed);
        table.assert_verified(INDEX).await;
    }
}
