//! A B-tree of long values stays within small budgets, and within Lance's 32-bit offsets.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, StringArray};
use datafusion::logical_expr::{ident, lit};
use futures::TryStreamExt;
use lance::dataset::WriteParams;
use lance_file::version::LanceFileVersion;
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};

use crate::btree::{assert_in_stable_order, config};
use crate::stages;
use crate::table::{Table, batch};

#[tokio::test(flavor = "multi_thread")]
async fn a_few_long_values_among_short_ones_pass_through_a_small_budget() {
    let random = &mut StdRng::seed_from_u64(7);
    // The long ones are neighbours both in the table and in the index.
    let value = |row: usize| match row {
        _ if row.is_multiple_of(97) => None,
        20_000..20_200 => Some(format!("5 {}{}", "lorem ".repeat(17_000), row * 7919 % 200)),
        _ => Some(random.random::<u32>().to_string()),
    };
    let values: ArrayRef = Arc::new(StringArray::from_iter((0..40_000).map(value)));
    for (version, zone_size) in [(LanceFileVersion::V2_0, 4096), (LanceFileVersion::V2_2, 3)] {
        let params = WriteParams {
            max_rows_per_file: 15_000,
            ..WriteParams::with_storage_version(version)
        };
        let table = Table::with_params(batch([("x", values.clone())]), params).await;
        let builder = table.builder().task_memory_budget(1 << 20);
        let config = config("x").option("build_partitions", 3);
        let plan = builder.plan(config.option("zone_size", zone_size)).await;
        let plan = plan.unwrap();
        for split in 0..plan.split_count() {
            let mut blocks = builder.split(&plan, split).await.unwrap();
            while let Some(block) = blocks.try_next().await.unwrap() {
                assert!(block.as_bytes().len() < 400_000);
            }
        }
        let built = stages::build(&builder, &plan, 0..3).await;
        let merged = stages::merge(&builder, plan, &built).await;
        stages::commit(&merged).await.unwrap();

        assert_in_stable_order(&table, &values, 15_000, &version.to_string()).await;
        assert_eq!(builder.verify("idx").await.unwrap().faults, [""; 0]);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn stock_lance_can_query_all_pages_of_more_than_2_gib() {
    const ROWS: usize = 8100;
    let padding = "lorem ".repeat(45_000);
    let value = |row: usize| format!("{:04} {padding}", row * 7919 % ROWS);
    let rows = |first: usize| {
        let values = StringArray::from_iter_values((first..first + ROWS / 9).map(value));
        batch([("x", Arc::new(values) as ArrayRef)])
    };
    let table = Table::new(rows(0), ROWS).await;
    for first in (0..ROWS).step_by(ROWS / 9).skip(1) {
        table.append(rows(first)).await;
    }
    let builder = table.builder().task_memory_budget(64 << 20);
    builder.execute(config("x")).await.unwrap();

    let zone_size = &builder.list().await.unwrap()[0].options["zone_size"];
    assert_eq!(zone_size, &((1 << 31) / 128 / value(0).len()).to_string());
    let dataset = table.open().await;
    let mut scan = dataset.scan();
    scan.project::<&str>(&[]).unwrap().with_row_address();
    scan.filter_expr(ident("x").gt(lit("0010")));
    assert!(
        scan.explain_plan(false)
            .await
            .unwrap()
            .contains("ScalarIndexQuery")
    );
    let found = scan.try_into_batch().await.unwrap();
    assert_eq!(found["_rowaddr"].len(), ROWS - 10);
}
