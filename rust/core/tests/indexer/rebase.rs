//! A build whose fragments someone else compacted keeps what holds, and indexes the difference.

use lance::dataset::WriteParams;
use lance_indexer::{ErrorKind, IndexConfig, IndexState, Request};

use crate::events::Change::{self, *};
use crate::events::{self, SHIFT, assert_answers, assert_covered, indexes};
use crate::guard::refresh;
use crate::jobs::Running;
use crate::stages::prepare;
use crate::table::{Store, Table};

/// Four fragments that `Compact` leaves alone, and a tail of two that it joins.
async fn table(stable_row_ids: bool) -> Table {
    let params = WriteParams {
        max_rows_per_file: 120,
        enable_stable_row_ids: stable_row_ids,
        ..WriteParams::default()
    };
    let table = Table::on(Store::Memory, events::rows(0..480, 0), params).await;
    apply(&table, &[Append(480, 490), Append(490, 500)]).await;
    table
}

async fn apply(table: &Table, changes: &[Change]) {
    for change in changes {
        change.apply(table).await;
    }
}

/// The rows of the segments that a new run has any partition to build of.
async fn rows_to_build(table: &Table, request: impl Into<Request>) -> u64 {
    let plan = table.builder().plan(request).await.unwrap();
    let left = table.builder().remaining(&plan).await.unwrap().partitions;
    let contents = serde_json::to_value(&plan).unwrap();
    let is_left = |segment: &usize| plan.partitions_of(*segment).any(|it| left.contains(&it));
    let stamps = |segment: usize| {
        contents["segments"][segment]["fragments"]
            .as_array()
            .unwrap()
    };
    let stamps = (0..plan.segment_count()).filter(is_left).flat_map(stamps);
    stamps.map(|stamp| stamp["rows"].as_u64().unwrap()).sum()
}

async fn assert_right(table: &Table, index: &str) {
    if indexes().iter().any(|(column, _)| *column == index) {
        assert_answers(table, index).await;
    }
    table.assert_verified(index).await;
    let listed = table.builder().list().await.unwrap();
    assert!(listed.iter().all(|it| it.state != IndexState::Damaged));
}

#[tokio::test(flavor = "multi_thread")]
async fn only_the_compacted_tail_is_indexed_again() {
    let cases: [(&[Change], u64); 3] = [
        (&[Compact], 20),
        (&[Append(500, 505), Delete(485, 487), Compact, CleanUp], 23),
        (&[Update(470, 472), Delete(475, 476), Compact], 22),
    ];
    for ((changes, tail), stable) in cases.into_iter().flat_map(|it| [(it, false), (it, true)]) {
        let table = table(stable).await;
        for (_, config) in indexes() {
            prepare(&table.builder(), config).await;
        }
        apply(&table, changes).await;
        let rows = table.open().await.count_rows(None).await.unwrap() as u64;
        for (column, config) in indexes() {
            println!("{column} after {changes:?}, stable row ids {stable}");
            // Stable row ids of a full-text segment would be found twice, so it keeps a partition.
            let (kept, expected) = match stable && column == "t" {
                true => (240, rows - 240),
                false => (480, tail),
            };
            assert_eq!(rows_to_build(&table, config.clone()).await, expected);
            let committed = table.builder().execute(config).await.unwrap();
            assert_eq!(committed.rows, kept + expected);
            assert_covered(&table, column).await;
            assert_right(&table, column).await;
        }
        // The moved rows change again, and the segments that once had them must stay silent.
        apply(&table, &[Update(480, 483), RewriteInPlace(490, 495, SHIFT)]).await;
        for (column, _) in indexes() {
            table.builder().execute(refresh(column)).await.unwrap();
            assert_right(&table, column).await;
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn other_kinds_answer_rightly_after_a_rebase() {
    let kinds = [
        ("x", "bitmap"),
        ("x", "zonemap"),
        ("x", "bloomfilter"),
        ("t", "ngram"),
        ("t", "fm"),
        ("v", "ivf_hnsw_sq"),
    ];
    for stable in [false, true] {
        let table = table(stable).await;
        let configs = kinds.map(|(column, kind)| IndexConfig::new(kind, column, kind));
        for config in configs.clone() {
            prepare(&table.builder(), config).await;
        }
        apply(&table, &[Append(500, 505), Update(0, 3), Compact]).await;
        table.builder().execute_all(configs).await.unwrap();
        for (_, kind) in kinds {
            println!("{kind}, stable row ids {stable}");
            assert_covered(&table, kind).await;
            assert_right(&table, kind).await;
        }
        assert_answers(&table, "x").await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_deferred_compaction_or_a_rewrite_keeps_only_untouched_partitions() {
    for changes in [
        &[CompactDeferred][..],
        &[RewriteInPlace(400, 405, SHIFT), Compact],
    ] {
        let table = table(false).await;
        let committed = IndexConfig::new("id", "id", "bitmap");
        table.builder().execute(committed).await.unwrap();
        for (_, config) in indexes() {
            prepare(&table.builder(), config).await;
        }
        apply(&table, changes).await;
        for ((column, config), expected) in indexes().into_iter().zip([500, 260, 260]) {
            assert_eq!(rows_to_build(&table, config.clone()).await, expected);
            table.builder().execute(config).await.unwrap();
            assert_covered(&table, column).await;
            assert_right(&table, column).await;
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_refresh_keeps_its_work_when_a_compaction_remaps_the_index() {
    let table = events::table(false).await;
    let (column, config) = indexes()[0].clone();
    table.builder().execute(config).await.unwrap();
    Append(200, 210).apply(&table).await;
    prepare(&table.builder(), refresh(column)).await;

    Compact.apply(&table).await;

    assert_eq!(rows_to_build(&table, refresh(column)).await, 0);
    table.builder().execute(refresh(column)).await.unwrap();
    assert_covered(&table, column).await;
    assert_right(&table, column).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_writer_that_compacts_its_tail_before_every_commit_does_not_starve_a_build() {
    for stable in [false, true] {
        for (column, config) in indexes() {
            println!("{column}, stable row ids {stable}");
            let table = table(stable).await;
            let mut job = Running::build(&table.builder(), config).await;
            let mut next = 500;
            let committed = loop {
                job = job.until_last(&table).await;
                apply(&table, &[Append(next, next + 1), Compact]).await;
                next += 1;
                match job.finish(&table).await {
                    Ok(committed) => break committed,
                    Err(error) => {
                        assert_eq!(error.kind(), ErrorKind::Stale, "{error}");
                        job = job.restarted(&table, &error).await;
                    }
                }
            };
            assert_eq!((next, committed["rows"].as_u64()), (503, Some(480)));
            assert_right(&table, column).await;
            assert_eq!(table.list("_index_builds"), [""; 0]);

            table.builder().execute(refresh(column)).await.unwrap();
            assert_covered(&table, column).await;
            assert_right(&table, column).await;
        }
    }
}
