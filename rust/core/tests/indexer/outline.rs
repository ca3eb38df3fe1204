//! Segments whose samples take many reads are laid out in a task each.

use std::sync::Arc;

use arrow::array::Int64Array;
use lance_indexer::{ErrorKind, IndexConfig, Plan};
use serde_json::Value;

use crate::btree::config;
use crate::jobs::Running;
use crate::stages;
use crate::table::{Table, assert_refused, batch};

const ROWS: i64 = 20_000;
const PARTITIONS: usize = 64;

async fn table() -> Table {
    let values = Int64Array::from_iter_values((0..ROWS).map(|row| row * 7919 % ROWS));
    Table::new(batch([("x", Arc::new(values) as _)]), 2500).await
}

fn cut_into(segments: usize, partitions: usize) -> IndexConfig {
    let config = config("x").option("num_segments", segments);
    config.option("build_partitions", partitions)
}

fn in_two_segments() -> IndexConfig {
    cut_into(2, PARTITIONS)
}

fn layouts(plan: &Plan) -> [Value; 2] {
    let plan = serde_json::to_value(plan).unwrap();
    [0, 1].map(|segment| plan["segments"][segment].get("layout").unwrap().clone())
}

#[tokio::test(flavor = "multi_thread")]
async fn tasks_find_the_bounds_that_the_driver_would() {
    let table = table().await;
    let by_driver = table.builder().workers(1).plan(in_two_segments()).await;
    let builder = table.builder();

    let job = Running::build(&builder, in_two_segments()).await;
    assert_eq!((job.schedule.name, job.schedule.tasks.len()), ("train", 2));
    table.delete("x < 100").await;
    let results = job.tasks(&table.builder()).await;
    let too_few = job.advance(&builder, &results[1..]).await.map(drop);
    assert_refused(too_few, ErrorKind::InvalidInput, &["task"]);
    let plan = job.advance(&builder, &results).await.unwrap().plan();

    assert_eq!(layouts(&plan), layouts(&by_driver.unwrap()));
    assert_eq!(plan.rows(), ROWS as u64);
    let partitions = stages::build(&builder, &plan, 0..PARTITIONS).await;
    let build = stages::merge(&builder, plan, &partitions).await;
    stages::commit(&build).await.unwrap();
    table.assert_verified("idx").await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_plan_from_tasks_is_resumed() {
    let table = table().await;
    let builder = table.builder();
    let plan = builder.plan(in_two_segments()).await.unwrap();
    stages::build(&builder, &plan, 0..2).await;

    let plan = builder.plan(in_two_segments()).await.unwrap();

    let left = builder.remaining(&plan).await.unwrap().partitions;
    assert_eq!(left, Vec::from_iter(2..PARTITIONS));
}

#[tokio::test(flavor = "multi_thread")]
async fn the_driver_lays_out_what_tasks_would_not_speed_up() {
    let table = table().await;
    for config in [
        cut_into(1, PARTITIONS),
        cut_into(2, 8),
        in_two_segments().option("sort", "engine"),
    ] {
        let job = Running::build(&table.builder(), config).await;
        assert_eq!(job.schedule.name, "build");
    }
}
