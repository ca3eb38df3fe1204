//! `bitmap`, `label_list` and `ngram`, whose partitions are ranges of keys.

use std::sync::Arc;

use arrow::array::{ArrayRef, BooleanArray, Int64Array, ListArray, RecordBatch, StringArray};
use arrow::datatypes::Int64Type;
use datafusion::prelude::{ident, lit};
use futures::TryStreamExt;
use lance::dataset::WriteParams;
use lance::dataset::optimize::{CompactionOptions, compact_files};
use lance_file::version::LanceFileVersion;
use lance_indexer::{Block, ErrorKind, Exchange, Input, PartitionResult, Plan};
use serde_json::{Value, json};

use crate::corpus::{INDEX, config, ids, sentences, word_lists};
use crate::documents::{body_of, sealed};
use crate::scalar_values::assert_sql_equals_scan;
use crate::stages;
use crate::table::{Table, assert_refused, batch};

const KINDS: [(&str, &str, &[&str]); 3] = [
    ("x", "bitmap", &["x = 7", "x > 40", "x IS NULL"]),
    (
        "tags",
        "label_list",
        &["array_has(tags, 'zebra')", "NOT array_has(tags, 'bank')"],
    ),
    (
        "text",
        "ngram",
        &["contains(text, 'zebr')", "NOT contains(text, 'ban')"],
    ),
];

fn rows(count: i64) -> RecordBatch {
    let x = Int64Array::from_iter((0..count).map(|row| (row % 11 > 0).then_some(row % 53)));
    batch([
        ("id", ids(0..count)),
        ("x", Arc::new(x)),
        ("tags", word_lists(0..count)),
        ("text", sentences(0..count)),
    ])
}

async fn plan(table: &Table, column: &str, kind: &str, partitions: usize) -> Plan {
    let request = config(column, kind, &[]).option("build_partitions", partitions);
    table.builder().plan(request).await.unwrap()
}

async fn finish(table: &Table, plan: Plan) {
    let builder = table.builder();
    let results = stages::build(&builder, &plan, 0..plan.partition_count()).await;
    let merged = stages::merge(&builder, plan, &results).await;
    stages::commit(&merged).await.unwrap();
    table.assert_verified(INDEX).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn ranges_of_keys_equal_a_scan_in_every_file_format_and_after_a_compaction() {
    use LanceFileVersion::{V2_0, V2_1, V2_2};
    for version in [V2_0, V2_1, V2_2] {
        let params = WriteParams {
            max_rows_per_file: 300,
            data_storage_version: Some(version),
            ..WriteParams::default()
        };
        for (column, kind, filters) in KINDS {
            let table = Table::with_params(rows(900), params.clone()).await;
            table.delete("id % 7 = 0").await;
            let plan = plan(&table, column, kind, 5).await;
            assert_eq!((plan.split_count(), plan.partition_count()), (2, 5));
            finish(&table, plan).await;
            assert_sql_equals_scan(&table, filters).await;

            let mut dataset = table.open().await;
            let compact = compact_files(&mut dataset, CompactionOptions::default(), None);
            Box::pin(compact).await.unwrap();
            assert_sql_equals_scan(&table, filters).await;
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn hot_keys_are_read_by_all_workers_and_joined_from_many_blocks() {
    let flags = BooleanArray::from_iter((0..150_000).map(|row| Some(row % 40 > 0)));
    let table = Table::new(batch([("flag", Arc::new(flags))]), 100_000).await;
    let builder = table.builder().workers(4).task_memory_budget(32 << 10);
    let request = config("flag", "bitmap", &[]).option("build_partitions", 4);
    let build = stages::prepare(&builder, request).await;
    assert_eq!(build.plan.split_count(), 4);
    assert_eq!(build.plan.partition_count(), 2);
    stages::commit(&build).await.unwrap();
    let filters = [false, true].map(|flag| ident("flag").eq(lit(flag)));
    table.assert_equals_scan(&filters).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn stable_row_ids_may_come_in_any_order() {
    let table = Table::with_row_ids(rows(900), 300, true).await;
    for filter in ["id % 3 = 2", "id % 3 = 0"] {
        let update = lance::dataset::UpdateBuilder::new(Arc::new(table.open().await));
        let update = update.update_where(filter).unwrap().set("x", "x + 1");
        (Box::pin(update.unwrap().build().unwrap().execute()).await).unwrap();
    }
    for (column, kind, filters) in KINDS {
        finish(&table, plan(&table, column, kind, 3).await).await;
        assert_sql_equals_scan(&table, filters).await;
        table.builder().drop_index(INDEX).await.unwrap();
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_column_without_keys_makes_an_index() {
    let lists = (0..40).map(|row| (row % 2 == 0).then(Vec::<Option<i64>>::new));
    let lists = ListArray::from_iter_primitive::<Int64Type, _, _>(lists);
    let texts: ArrayRef = Arc::new(StringArray::from(vec!["a b"; 40]));
    let table = Table::new(batch([("tags", Arc::new(lists)), ("text", texts)]), 10).await;
    for (column, kind, filter) in [
        ("tags", "label_list", "NOT array_has(tags, 1)"),
        ("text", "ngram", "contains(text, 'abc')"),
    ] {
        finish(&table, plan(&table, column, kind, 3).await).await;
        assert_sql_equals_scan(&table, &[filter]).await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_partition_that_lacks_any_block_fails() {
    let table = Table::new(rows(300), 100).await;
    let builder = table.builder().task_memory_budget(32 << 10);
    for (column, kind, _) in KINDS {
        let (plan, mut blocks) = (plan(&table, column, kind, 2).await, Vec::<Block>::new());
        for split in 0..plan.split_count() {
            let cut = builder.split(&plan, split).await.unwrap();
            blocks.extend(cut.try_collect::<Vec<_>>().await.unwrap());
        }
        for (lost, block) in blocks.iter().enumerate() {
            let exchange = Exchange::new(1 << 20, None);
            for other in blocks[..lost].iter().chain(&blocks[lost + 1..]) {
                exchange.put(other.clone()).unwrap();
            }
            let input = Input::Runs(&exchange);
            let built = builder.build_distributed_index(&plan, block.partition(), input);
            assert_refused(Box::pin(built).await, ErrorKind::InvalidInput, &["splits"]);
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_merge_fails_if_a_partition_holds_the_keys_of_another() {
    let table = Table::new(rows(300), 100).await;
    let builder = table.builder();
    for (column, kind, _) in KINDS {
        let plan = plan(&table, column, kind, 2).await;
        let mut results = stages::build(&builder, &plan, 0..2).await;
        let mut twin = body_of(&results[0].encode().unwrap());
        twin["partition"] = json!(1);
        results[1] = PartitionResult::decode(&sealed("partition result", &twin)).unwrap();
        let merged = Box::pin(builder.merge_metadata(&plan, 0, &results)).await;
        assert_refused(merged, ErrorKind::InvalidInput, &["is not committed"]);
    }
}

/// Release 0.1.0 gave each partition some fragments, and its results had no note.
#[tokio::test(flavor = "multi_thread")]
async fn a_plan_of_runs_of_fragments_still_finishes() {
    for runs in [json!([[0], [1, 2]]), json!([[0, 1, 2]])] {
        for (column, kind, filters) in KINDS {
            let table = Table::new(rows(300), 100).await;
            let mut body = body_of(&plan(&table, column, kind, 2).await.encode().unwrap());
            let runs = runs.as_array().unwrap().iter();
            let partitions = Value::from_iter(runs.map(|run| json!({"fragments": run})));
            body["segments"][0]["layout"] = json!({"splits": [], "partitions": partitions});
            let (builder, plan) = (
                table.builder(),
                Plan::decode(&sealed("plan", &body)).unwrap(),
            );
            let mut results = stages::build(&builder, &plan, 0..plan.partition_count()).await;
            for result in &mut results {
                let mut body = body_of(&result.encode().unwrap());
                body["output"]["note"] = Value::Null;
                *result = PartitionResult::decode(&sealed("partition result", &body)).unwrap();
            }
            let merged = stages::merge(&builder, plan, &results).await;
            stages::commit(&merged).await.unwrap();
            table.assert_verified(INDEX).await;
            assert_sql_equals_scan(&table, filters).await;
        }
    }
}
