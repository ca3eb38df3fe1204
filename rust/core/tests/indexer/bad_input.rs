//! Bad requests and bad partitions get an error that names the cause, and nothing is committed.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::*;
use futures::StreamExt;
use lance_indexer::ErrorKind::{AlreadyExists, InvalidInput, NotFound, Storage};
use lance_indexer::{
    DistributedIndexBuilder, Exchange, IndexConfig, Input, PartitionResult, Plan, Request, Result,
    Upkeep,
};

use crate::btree::config;
use crate::stages;
use crate::table::{Table, assert_refused, batch};

/// One fragment, so a row's address is its place.
const VALUES: [Option<i32>; 6] = [Some(4), Some(9), Some(-2), None, Some(7), Some(7)];

async fn table() -> Table {
    let numbers = || Arc::new(Int32Array::from(VALUES.to_vec())) as ArrayRef;
    let nothing = Arc::new(NullArray::new(6));
    let columns = [
        ("x", numbers()),
        ("Vec", numbers()),
        ("vec", numbers()),
        ("nothing", nothing),
    ];
    Table::new(batch(columns), 100).await
}

fn sorted(rows: &[(Option<i32>, u64)]) -> RecordBatch {
    let values = Int32Array::from_iter(rows.iter().map(|row| row.0));
    let addresses = UInt64Array::from_iter_values(rows.iter().map(|row| row.1));
    batch([
        ("x", Arc::new(values) as _),
        ("at", Arc::new(addresses) as _),
    ])
}

/// The table's rows at these addresses.
fn rows_at(addresses: &[u64]) -> RecordBatch {
    sorted(
        &addresses
            .iter()
            .map(|at| (VALUES[*at as usize], *at))
            .collect::<Vec<_>>(),
    )
}

async fn planned(table: &Table) -> (DistributedIndexBuilder, Plan) {
    let plan = table
        .builder()
        .plan(config("x").option("build_partitions", 2))
        .await;
    (table.builder(), plan.unwrap())
}

async fn merge_of(first: &[u64], second: &[u64]) -> Result<lance_indexer::SegmentResult> {
    let table = table().await;
    let (builder, plan) = planned(&table).await;
    let mut results = Vec::new();
    for (partition, addresses) in [first, second].into_iter().enumerate() {
        results.push(stages::build_sorted(&builder, &plan, partition, rows_at(addresses)).await?);
    }
    builder.merge_metadata(&plan, 0, &results).await
}

#[tokio::test(flavor = "multi_thread")]
async fn planning_names_what_is_wrong() {
    let table = table().await;
    let cases = [
        (config("y"), &["t.lance", "no column 'y'"][..]),
        (config("VEC"), &["ambiguous", "'Vec'", "'vec'"]),
        (config("nothing"), &["column nothing has type Null"]),
        (
            IndexConfig::new("idx", "x", "btre"),
            &["did you mean 'btree'"],
        ),
        (IndexConfig::new(" ", "x", "btree"), &["name is empty"]),
        (
            IndexConfig::new("n".repeat(2000), "x", "btree"),
            &["limit is 1024"],
        ),
        (
            config("x").option("zone_sise", 4),
            &["did you mean 'zone_size'"],
        ),
        (config("x").option("zone_size", 0), &["zone_size", "'0'"]),
        (config("x").option("sort", "quick"), &["native, engine"]),
        (
            config("x").option("build_partitions", 100_001),
            &["1 to 100000"],
        ),
        (config("x").option("num_segments", 10_001), &["1 to 10000"]),
        (
            config("x")
                .option("sort", "native")
                .option("Sort", "engine"),
            &["twice"],
        ),
        (
            IndexConfig::new("idx", "x", "bitmap").option("sort", "engine"),
            &["option sort"],
        ),
    ];
    for (config, words) in cases {
        assert_refused(table.builder().plan(config).await, InvalidInput, words);
    }
    let nowhere = DistributedIndexBuilder::new(format!("{}-not", table.uri));
    assert_refused(nowhere.plan(config("x")).await, NotFound, &["t.lance-not"]);
    assert_eq!(table.open().await.version_id(), 1);

    table
        .builder()
        .execute(config("x").option("Zone_Size", 2))
        .await
        .unwrap();
    assert_eq!(
        table.builder().list().await.unwrap()[0].options["zone_size"],
        "2"
    );
    assert_refused(
        table.builder().plan(config("x")).await,
        AlreadyExists,
        &["'idx'"],
    );
    let refresh = table
        .builder()
        .plan(Request::Refresh(Upkeep::new("idz")))
        .await;
    assert_refused(refresh, NotFound, &["did you mean 'idx'"]);
    assert_refused(
        table.builder().drop_index("other").await,
        NotFound,
        &["'other'"],
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn a_partition_out_of_order_is_refused_with_its_row() {
    let words = ["partition 1", "row 2 is out of order", "-2 follows 9"];
    assert_refused(merge_of(&[3], &[0, 1, 2]).await, InvalidInput, &words);
    let words = ["partition 0", "row 2 is out of order", "null follows 4"];
    assert_refused(merge_of(&[2, 0, 3], &[]).await, InvalidInput, &words);
}

#[tokio::test(flavor = "multi_thread")]
async fn disorder_between_batches_is_refused() {
    let values = Arc::new(Int32Array::from_iter_values(0..74));
    let table = Table::new(batch([("x", values)]), 100).await;
    let (builder, plan) = planned(&table).await;
    let rows: Vec<_> = (37..74).chain(0..37).map(|n| (Some(n), n as u64)).collect();
    let built = stages::build_sorted(&builder, &plan, 0, sorted(&rows)).await;
    assert_refused(built, InvalidInput, &["row 37 is out of order"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_merge_needs_one_order_with_each_row_once() {
    merge_of(&[3, 2, 0, 5], &[4, 1]).await.unwrap();
    merge_of(&[], &[3, 2, 0, 4, 5, 1]).await.unwrap();
    let cases = [
        (&[3, 2, 4][..], &[0, 5, 1][..], "partitions 0 and 1 overlap"),
        (&[2, 0], &[3, 4, 5, 1], "row 0 of partition 1 is null"),
        (&[3, 2, 0], &[4, 1], "5 rows of fragment 0, which has 6"),
        (&[3, 2, 0, 4], &[4, 1], "not the right ones"),
    ];
    for (first, second, words) in cases {
        assert_refused(merge_of(first, second).await, InvalidInput, &[words]);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn rows_that_are_not_the_tables_are_refused() {
    let table = table().await;
    let (builder, plan) = planned(&table).await;
    let text = Arc::new(StringArray::from(vec!["4"])) as ArrayRef;
    let address = |at| Arc::new(Int64Array::from(vec![at])) as ArrayRef;
    let four = || Arc::new(Int32Array::from(vec![4])) as ArrayRef;
    let cases = [
        (
            batch([("x", text.clone()), ("at", address(Some(0)))]),
            "x: Utf8",
        ),
        (
            batch([("x", text), ("at", address(Some(0)))]).slice(0, 0),
            "x: Utf8",
        ),
        (batch([("x", four())]), "needs two columns"),
        (
            batch([("x", four()), ("at", address(None))]),
            "null address",
        ),
        (
            sorted(&[(Some(4), 6)]),
            "row 6 of fragment 0, which is not in this segment",
        ),
        (sorted(&[(Some(4), 1 << 32)]), "fragment 1"),
        (
            sorted(&[(Some(5), 0)]),
            "has 5 for row 0 of fragment 0, but version 1 has 4",
        ),
    ];
    for (rows, words) in cases {
        let built = stages::build_sorted(&builder, &plan, 0, rows).await;
        assert_refused(built, InvalidInput, &["partition 0", words]);
    }
    let built = builder
        .build_distributed_index(&plan, 0, Input::Fragments)
        .await;
    assert_refused(built, InvalidInput, &["sorted stream"]);
    let built = builder
        .build_distributed_index(&plan, 2, Input::Fragments)
        .await;
    assert_refused(built, InvalidInput, &["no partition 2"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn results_must_be_the_plans_own_and_complete() {
    let table = table().await;
    let (builder, plan) = planned(&table).await;
    let (_, other) = planned(&table).await;
    let own = stages::build(&builder, &plan, 0..2).await;
    let foreign = stages::build(&builder, &other, 1..2).await;
    let cases: [(&[PartitionResult], _); 3] = [
        (&own[..1], "partition 1 is missing"),
        (
            &[own[0].clone(), own[0].clone(), own[1].clone()],
            "partition 0 is given twice",
        ),
        (
            &[own[0].clone(), foreign[0].clone()],
            "partition 1 comes from another plan",
        ),
    ];
    for (results, words) in cases {
        assert_refused(
            builder.merge_metadata(&plan, 0, results).await,
            InvalidInput,
            &[words],
        );
    }
    assert_refused(
        builder.commit_index(&plan, &[]).await,
        InvalidInput,
        &["segment 0 is missing"],
    );
    let elsewhere = self::table().await;
    let merged = elsewhere.builder().merge_metadata(&plan, 0, &own).await;
    assert_refused(merged, InvalidInput, &["another table"]);
    assert_eq!(table.open().await.version_id(), 1);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_build_whose_blocks_were_lost_starts_afresh() {
    let table = table().await;
    let (builder, plan) = planned(&table).await;
    let nothing = Exchange::new(0, None);
    let mut results = stages::build(&builder, &plan, 0..1).await;
    results.push(
        builder
            .build_distributed_index(&plan, 1, Input::Runs(&nothing))
            .await
            .unwrap(),
    );
    assert_refused(
        builder.merge_metadata(&plan, 0, &results).await,
        InvalidInput,
        &["fragment 0"],
    );

    builder
        .execute(config("x").option("build_partitions", 2))
        .await
        .unwrap();
    table.assert_verified("idx").await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_spill_folder_that_cannot_be_written_is_named() {
    let table = table().await;
    let (builder, plan) = planned(&table).await;
    let block = builder
        .split(&plan, 0)
        .await
        .unwrap()
        .next()
        .await
        .unwrap()
        .unwrap();
    let exchange = Exchange::new(0, Some(table.path("no such folder")));
    assert_refused(exchange.put(block), Storage, &["spill", "no such folder"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_value_past_the_limit_is_refused() {
    let value = Arc::new(StringArray::from(vec!["x".repeat((16 << 20) + 1)]));
    let table = Table::new(batch([("x", value)]), 1).await;
    assert_refused(
        table.builder().execute(config("x")).await,
        InvalidInput,
        &["the limit is"],
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn credentials_reach_no_plan_or_error() {
    let table = table().await;
    let secret = "dummy-secret-value";
    let options = HashMap::from([("aws_secret_access_key".to_string(), secret.to_string())]);
    let builder = table.builder().storage_options(options);
    let saved = stages::prepare(&builder, config("x"))
        .await
        .encode()
        .unwrap();
    let error = builder
        .plan(config(&format!("`{secret}`")))
        .await
        .unwrap_err();
    let in_uri = DistributedIndexBuilder::new(format!("s3://key:{secret}@bucket/t.lance"));
    let uri_error = in_uri.list().await.unwrap_err();
    let shown = format!(
        "{} {error} {uri_error} {builder:?} {in_uri:?}",
        String::from_utf8_lossy(&saved)
    );
    assert!(!shown.contains(secret), "{shown}");
}

#[test]
fn what_a_store_echoes_of_a_request_is_blanked() {
    let builder = DistributedIndexBuilder::new("t.lance");
    let reply = "<Code>Denied</Code><AWSAccessKeyId>id</AWSAccessKeyId> and <Token-0>cut sho";
    let blanked =
        "<Code>Denied</Code><AWSAccessKeyId>***</AWSAccessKeyId> and <Token-0>***</Token-0>";
    assert_eq!(builder.redact(reply), blanked);
}

#[tokio::test(flavor = "multi_thread")]
async fn spellings_of_a_path_name_one_table() {
    let table = table().await;
    let uri = &table.uri;
    for spelling in [
        format!("{uri}/"),
        format!("file://{uri}"),
        format!("file:{uri}/."),
    ] {
        let plan = DistributedIndexBuilder::new(spelling)
            .plan(config("x"))
            .await;
        assert_eq!(plan.unwrap().table_uri(), uri);
    }
}
