//! Refresh builds only what it must, and optimize keeps segments few.

use lance::index::DatasetIndexExt;
use lance_index::IndexType;
use lance_index::scalar::ScalarIndexParams;
use lance_indexer::{IndexConfig, Request, Upkeep};

use crate::events::Change::{self, *};
use crate::events::{self, ROWS, SHIFT, assert_answers, assert_covered, indexes};
use crate::guard::refresh;
use crate::table::Table;

async fn indexed_table(stable_row_ids: bool) -> Table {
    let table = events::table(stable_row_ids).await;
    for (_, config) in indexes() {
        table.builder().execute(config).await.unwrap();
    }
    table
}

/// How many rows the refresh of each index builds after `changes`.
async fn rows_refreshed(stable_row_ids: bool, changes: &[Change]) -> Vec<u64> {
    println!("{changes:?}, stable row ids {stable_row_ids}");
    let table = indexed_table(stable_row_ids).await;
    for change in changes {
        change.apply(&table).await;
    }
    let mut rows = Vec::new();
    for (column, _) in indexes() {
        rows.push(table.builder().execute(refresh(column)).await.unwrap().rows);
        assert_covered(&table, column).await;
        assert_answers(&table, column).await;
        assert!(
            !table
                .builder()
                .execute(refresh(column))
                .await
                .unwrap()
                .changed
        );
    }
    table.assert_verified("x").await;
    rows
}

#[tokio::test(flavor = "multi_thread")]
async fn refresh_builds_only_what_is_uncovered() {
    for stable in [false, true] {
        assert_eq!(rows_refreshed(stable, &[]).await, [0; 3]);
        for before in [&[][..], &[Delete(0, 60), RenameColumns], &[Compact]] {
            for after in [&[][..], &[CleanUp]] {
                let changes = [before, &[Append(200, 210)], after].concat();
                let rows = rows_refreshed(stable, &changes).await;
                assert_eq!(rows, [10; 3]);
            }
        }
    }
    assert_eq!(rows_refreshed(false, &[Update(0, 20)]).await, [20; 3]);
}

#[tokio::test(flavor = "multi_thread")]
async fn refresh_rebuilds_a_segment_with_superseded_rows() {
    let all = ROWS as u64;
    for stable in [false, true] {
        for after in [
            &[][..],
            &[CleanUp],
            &[Delete(30, 31), Compact, Append(200, 201)],
        ] {
            let changes = [&[RewriteInPlace(0, 20, SHIFT)], after].concat();
            assert_eq!(rows_refreshed(stable, &changes).await, [all; 3]);
        }
    }
    // A B-tree holds addresses, which an update leaves behind as deleted.
    assert_eq!(rows_refreshed(true, &[Update(0, 20)]).await, [20, all, all]);
}

#[tokio::test(flavor = "multi_thread")]
async fn refresh_rebuilds_a_segment_whose_deleted_rows_lance_no_longer_masks() {
    let left = ROWS as u64 - 15;
    let changes = [Delete(0, 15), Compact];
    assert_eq!(rows_refreshed(true, &changes).await, [0, left, left]);
}

#[tokio::test(flavor = "multi_thread")]
async fn refresh_extends_a_btree_of_stock_lance() {
    let table = events::table(false).await;
    let params = ScalarIndexParams::default().with_params(&serde_json::json!({"zone_size": 32}));
    let mut dataset = table.open().await;
    let create = dataset.create_index(&["x"], IndexType::BTree, Some("x".into()), &params, false);
    let stock = create.await.unwrap();
    Append(200, 230).apply(&table).await;
    table.builder().execute(refresh("x")).await.unwrap();

    let index = &table.builder().list().await.unwrap()[0];
    let segments: Vec<_> = index
        .segments
        .iter()
        .map(|s| (s.uuid == stock.uuid, s.rows))
        .collect();
    assert_eq!(segments, [(true, 200), (false, 30)]);
    assert_eq!(
        (
            index.index_type.as_str(),
            index.options["zone_size"].as_str()
        ),
        ("btree", "32")
    );
    assert_answers(&table, "x").await;
    table.assert_verified("x").await;
}

#[tokio::test(flavor = "multi_thread")]
async fn optimize_keeps_segments_few_and_leaves_the_large_one_alone() {
    let table = events::table(false).await;
    let first = table
        .builder()
        .execute(indexes()[0].1.clone())
        .await
        .unwrap();
    for n in 0..40 {
        Append(ROWS + n, ROWS + n + 1).apply(&table).await;
        table
            .builder()
            .execute(Request::Optimize(Upkeep::new("x")))
            .await
            .unwrap();
        let segments = table.segments("x").await;
        assert!(segments.len() <= 6, "{} segments", segments.len());
        assert_eq!(segments[0].uuid, first.segments[0]);
    }
    assert_covered(&table, "x").await;
    assert_answers(&table, "x").await;
}

#[tokio::test(flavor = "multi_thread")]
async fn auto_retraining_waits_until_every_segment_is_rebuilt() {
    let table = events::table(false).await;
    let config = IndexConfig::new("v", "v", "ivf_flat").option("target_partition_size", 100);
    table.builder().execute(config).await.unwrap();
    let partitions_after = async |change: Change| {
        change.apply(&table).await;
        let optimize = Request::Optimize(Upkeep::new("v").option("retrain", "auto"));
        table.builder().execute(optimize).await.unwrap();
        let statistics = table.open().await.index_statistics("v").await.unwrap();
        let statistics: serde_json::Value = serde_json::from_str(&statistics).unwrap();
        let segments = statistics["indices"].as_array().unwrap().iter();
        segments
            .map(|s| s["num_partitions"].as_u64().unwrap())
            .collect::<Vec<_>>()
    };
    assert_eq!(partitions_after(Append(200, 250)).await, [2, 2]);
    assert_eq!(partitions_after(Append(250, 400)).await, [4]);
}

#[tokio::test(flavor = "multi_thread")]
async fn uneven_fragments_in_two_segments_still_compact() {
    let table = Table::new(events::rows(0..3, 0), 50).await;
    for (from, to) in [
        (3, 40),
        (40, 42),
        (42, 60),
        (60, 61),
        (61, 100),
        (100, 105),
        (105, 125),
    ] {
        Append(from, to).apply(&table).await;
    }
    let config = IndexConfig::new("x", "x", "btree").option("num_segments", 2);
    assert_eq!(
        table
            .builder()
            .execute(config)
            .await
            .unwrap()
            .segments
            .len(),
        2
    );
    Compact.apply(&table).await;
    assert_eq!(table.open().await.count_fragments(), 2);
    assert_answers(&table, "x").await;
    table.assert_verified("x").await;
}
