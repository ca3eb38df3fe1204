//! Segments, tasks and their messages follow the size of the work.

use std::sync::Arc;

use arrow::array::{FixedSizeListArray, Int64Array, RecordBatch};
use arrow::datatypes::Float32Type;
use futures::TryStreamExt;
use lance::dataset::CommitBuilder;
use lance::dataset::transaction::{Operation, Transaction};
use lance_indexer::IndexConfig;
use lance_table::format::Fragment;

use crate::events::{self, indexes};
use crate::jobs::Running;
use crate::stages;
use crate::table::{Table, batch};

/// Flink's default limit on a message. Spark's is 128 MiB.
const MESSAGE_BYTES: usize = 10 << 20;
/// Ten thousand executors of four cores.
const HUGE_CLUSTER: usize = 40_000;

/// The manifest of a billion rows in 50,000 fragments. None of them can be read.
async fn billion_rows() -> Table {
    let vector = [Some([Some(1.0); 768])];
    let vector = FixedSizeListArray::from_iter_primitive::<Float32Type, _, _>(vector, 768);
    let row = batch([
        ("x", Arc::new(Int64Array::from(vec![1])) as _),
        ("v", Arc::new(vector) as _),
    ]);
    let table = Table::new(row, 1).await;
    let dataset = Arc::new(table.open().await);
    let fragment = Fragment {
        physical_rows: Some(20_000),
        ..dataset.fragments()[0].clone()
    };
    let fragments = vec![fragment; 49_999];
    let append = Transaction::new(1, Operation::Append { fragments }, None);
    let commit = CommitBuilder::new(dataset).execute(append);
    Box::pin(commit).await.unwrap();
    table
}

#[tokio::test(flavor = "multi_thread")]
async fn a_billion_rows_are_cut_by_bytes_and_fit_the_engines_messages() {
    let table = billion_rows().await;
    let builder = table.builder().workers(HUGE_CLUSTER);
    // 8 GB of keys, 768 GB of codes and 3 TB of vectors, in segments of 256 GiB.
    for (column, kind, segments) in [("x", "btree", 1), ("v", "ivf_sq", 3), ("v", "ivf_flat", 12)] {
        let estimate = builder.estimate(IndexConfig::new("idx", column, kind));
        let estimate = estimate.await.unwrap();
        assert_eq!(estimate.segments, segments, "{kind}");
        assert!((900..=1024).contains(&(estimate.workers / segments)));
    }
    assert_eq!(table.list("_index_builds"), [""; 0]);

    let builder = table.builder().workers(1000);
    let config = IndexConfig::new("idx", "x", "btree").option("sort", "engine");
    let job = Running::build(&builder, config).await;
    assert!(job.bytes() < MESSAGE_BYTES, "{}", job.bytes());
    let plan = job.plan();
    assert!(plan.partition_count() >= 1000);
    // A partition counts its rows of every fragment, and the merge gets the results of them all.
    let no_rows = RecordBatch::new_empty(builder.key_schema(&plan).await.unwrap());
    let result = stages::build_sorted(&builder, &plan, 0, no_rows).await;
    let merge_input = result.unwrap().encode().unwrap().len() * plan.partition_count();
    assert!(merge_input < MESSAGE_BYTES / 4, "{merge_input}");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_small_table_gets_few_tasks_on_a_huge_cluster() {
    let cores = std::thread::available_parallelism().unwrap().get();
    let table = Table::new(events::rows(0..300, 0), 1).await;
    for (column, config) in indexes() {
        let plan = table.builder().workers(HUGE_CLUSTER).plan(config).await;
        let plan = plan.unwrap();
        let tasks = plan.split_count().max(plan.partition_count());
        assert!(tasks <= cores.max(16), "{column}: {tasks}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_merge_finds_the_notes_that_were_too_long_for_a_message() {
    let table = Table::new(events::rows(0..800, 0).project(&[1]).unwrap(), 1).await;
    let config = indexes()[0].1.clone().option("build_partitions", 2);
    let plan = table.builder().plan(config.clone()).await.unwrap();
    let results = stages::build(&table.builder(), &plan, 0..1).await;
    assert!(results[0].encode().unwrap().len() < 800);
    // The stored form, which later releases must read.
    let output = &serde_json::to_value(&results[0]).unwrap()["output"];
    assert_eq!(output["note"], "in the journal");
    let journal = table.list("_index_builds").remove(0);
    let folder = output["uuid"].as_str().unwrap();
    let note = table.path(&format!("_index_builds/{journal}/note-{folder}.json"));
    let note = std::fs::read_to_string(note).unwrap();
    assert!(note.starts_with(r#"{"format":"lance-indexer journal entry","version":1,"#));

    table.builder().execute(config).await.unwrap();

    events::assert_answers(&table, "x").await;
    assert_eq!(table.list("_index_builds"), [""; 0]);
}

#[tokio::test(flavor = "multi_thread")]
async fn no_two_splits_write_the_same_heartbeat() {
    let table = events::table(false).await;
    let builder = table.builder().workers(4);
    let config = indexes()[0].1.clone().option("build_partitions", 4);
    let plan = builder.plan(config).await.unwrap();
    for split in 0..4 {
        let blocks = builder.split(&plan, split).await.unwrap();
        blocks.try_collect::<Vec<_>>().await.unwrap();
    }
    let entries = table.files("_index_builds").await.into_iter();
    let heartbeats = entries.filter(|it| it.location.as_ref().contains("heartbeat"));
    assert_eq!(heartbeats.count(), 4);
}
