//! A commit lands only where the index is right, whatever happened to the table meanwhile.

use lance_indexer::ErrorKind::{Conflict, Stale};
use lance_indexer::{IndexConfig, Request, Upkeep};

use crate::events::Change::{self, *};
use crate::events::{SHIFT, assert_answers, assert_covered, indexes};
use crate::stages::{self, commit, prepare};
use crate::table::{Store, Table, assert_refused};

pub fn refresh(index: &str) -> Request {
    Request::Refresh(Upkeep::new(index))
}

fn btree() -> IndexConfig {
    indexes()[0].1.clone()
}

async fn apply(table: &Table, changes: &[Change]) {
    for change in changes {
        change.apply(table).await;
    }
}

/// Version 2, in which each build starts, has deleted rows.
async fn table_on(store: Store, stable_row_ids: bool) -> Table {
    let table = Table::of_events(store, stable_row_ids).await;
    Delete(55, 58).apply(&table).await;
    table
}

async fn table(stable_row_ids: bool) -> Table {
    table_on(Store::Disk, stable_row_ids).await
}

/// Each case on both stores, once with stable row ids and once without.
fn on_both_stores<C: Copy>(cases: impl IntoIterator<Item = C>) -> Vec<(C, Store, bool)> {
    let both = |(n, case)| {
        let odd = n % 2 == 1;
        [(case, Store::Disk, odd), (case, Store::Memory, !odd)]
    };
    cases.into_iter().enumerate().flat_map(both).collect()
}

#[tokio::test(flavor = "multi_thread")]
async fn everyday_changes_never_fail_a_commit() {
    let cases: [&[Change]; 9] = [
        &[Append(200, 210)],
        &[Delete(0, 20)],
        &[Delete(0, 50)],
        &[Delete(0, 50), Append(200, 210), CleanUp],
        &[Delete(58, 62), CleanUp],
        &[Update(0, 20)],
        &[Update(0, 50), UpdateOtherColumn(60, 70)],
        &[AddColumn, RenameColumns],
        &[Append(200, 210), Restore(2)],
    ];
    for (changes, store, stable) in on_both_stores(cases) {
        println!("{changes:?}, {store:?}, stable row ids {stable}");
        let table = table_on(store, stable).await;
        let mut builds = Vec::new();
        for (column, config) in indexes() {
            builds.push((column, prepare(&table.builder(), config).await));
        }
        apply(&table, changes).await;
        for (column, build) in builds {
            assert!(commit(&build).await.unwrap().changed);
            assert_answers(&table, column).await;
            table.builder().execute(refresh(column)).await.unwrap();
            assert_covered(&table, column).await;
            assert_answers(&table, column).await;
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_segment_that_no_longer_holds_is_refused_with_the_cause() {
    let cases: [(&[Change], &str); 10] = [
        (
            &[RewriteInPlace(0, 20, SHIFT)],
            "column x was rewritten in fragment 0",
        ),
        (
            &[RewriteInPlace(45, 55, SHIFT), CleanUp],
            "rewritten in fragments 0, 1",
        ),
        (&[Compact], "a compaction replaced fragments 0, 1"),
        (&[Compact, Append(200, 201), CleanUp], "fragments 0, 1"),
        (&[Overwrite], "fragments 0, 1, 2, 3"),
        (&[Restore(1)], "deleted rows back in fragment 1"),
        (
            &[Restore(1), Delete(60, 70), CleanUp],
            "deleted rows back in fragment 1",
        ),
        (&[CastColumn], "column x was cast"),
        (&[DropAndAddColumn], "dropped and added again"),
        (
            &[Append(200, 201), CleanUpUnverified],
            "page_data.lance is missing",
        ),
    ];
    for ((changes, cause), store, stable) in on_both_stores(cases) {
        println!("{changes:?}, {store:?}, stable row ids {stable}");
        let table = table_on(store, stable).await;
        let build = prepare(&table.builder(), btree()).await;
        apply(&table, changes).await;
        let version = table.open().await.version_id();
        assert_refused(commit(&build).await, Stale, &[cause]);
        assert_eq!(table.open().await.version_id(), version);

        table.builder().execute(btree()).await.unwrap();
        assert_covered(&table, "x").await;
        table.assert_verified("x").await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_deferred_compaction_is_refused_even_without_its_history() {
    let table = table(false).await;
    table
        .builder()
        .execute(indexes()[1].1.clone())
        .await
        .unwrap();
    let build = prepare(&table.builder(), btree()).await;
    apply(&table, &[CompactDeferred, Append(200, 201), CleanUp]).await;
    assert_refused(commit(&build).await, Stale, &["deferred compaction"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn only_the_spoilt_segment_is_built_again() {
    let table = table(false).await;
    let config = btree().option("num_segments", 2);
    let first = prepare(&table.builder(), config.clone()).await;
    RewriteInPlace(0, 20, SHIFT).apply(&table).await;
    assert_refused(commit(&first).await, Stale, &["fragment 0"]);

    let plan = table.builder().plan(config.clone()).await.unwrap();
    assert_eq!(
        table.builder().remaining(&plan).await.unwrap().segments,
        [0]
    );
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
    assert_covered(&table, "x").await;
    assert_answers(&table, "x").await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_cleanup_during_the_tasks_does_not_fail_them() {
    let table = table(false).await;
    let plan = table.builder().plan(btree()).await.unwrap();
    apply(&table, &[Append(200, 210), CleanUp]).await;
    let partitions = stages::build(&table.builder(), &plan, 0..plan.partition_count()).await;
    commit(&stages::merge(&table.builder(), plan, &partitions).await)
        .await
        .unwrap();
    assert_answers(&table, "x").await;

    let plan = table.builder().plan(btree().replace(true)).await.unwrap();
    apply(&table, &[Delete(0, 5), CleanUp]).await;
    assert_refused(
        table.builder().split(&plan, 0).await,
        Stale,
        &["cleaned up"],
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn a_repeated_commit_changes_nothing() {
    for later in [&[][..], &[Append(200, 210), CleanUp], &[Compact]] {
        let table = table(false).await;
        let build = prepare(&table.builder(), btree()).await;
        commit(&build).await.unwrap();
        apply(&table, later).await;
        let version = table.open().await.version_id();
        assert!(!commit(&build).await.unwrap().changed, "{later:?}");
        assert_eq!(table.open().await.version_id(), version);
        assert_answers(&table, "x").await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_dropped_index_stays_dropped() {
    let table = table(false).await;
    let created = prepare(&table.builder(), btree()).await;
    commit(&created).await.unwrap();
    Append(200, 210).apply(&table).await;
    let refreshed = prepare(&table.builder(), refresh("x")).await;
    let replaced = prepare(
        &table.builder(),
        btree().replace(true).option("num_segments", 1),
    )
    .await;
    table.builder().drop_index("x").await.unwrap();

    for build in [created, refreshed, replaced] {
        assert_refused(commit(&build).await, Conflict, &["dropped"]);
    }
    assert_eq!(table.segments("x").await, []);
}

#[tokio::test(flavor = "multi_thread")]
async fn the_old_index_answers_until_its_replacement_is_committed() {
    let table = table(false).await;
    let old = table.builder().execute(btree()).await.unwrap().segments;
    let config = btree().replace(true).option("build_partitions", 2);
    let plan = table.builder().plan(config.clone()).await.unwrap();
    let half = stages::build(&table.builder(), &plan, 0..1).await;
    table
        .builder()
        .merge_metadata(&plan, 0, &half)
        .await
        .unwrap_err();
    assert_eq!(table.segments("x").await[0].uuid, old[0]);
    assert_answers(&table, "x").await;

    let new = table.builder().execute(config).await.unwrap();
    assert_eq!(
        (new.replaced_segments, table.segments("x").await.len()),
        (1, 1)
    );
    assert_ne!(new.segments, old);
}

#[tokio::test(flavor = "multi_thread")]
async fn of_two_builds_under_one_name_the_second_is_refused() {
    let table = table(false).await;
    let first = prepare(&table.builder(), btree()).await;
    let second = prepare(&table.builder(), IndexConfig::new("x", "id", "btree")).await;
    commit(&first).await.unwrap();
    assert_refused(
        commit(&second).await,
        Conflict,
        &["created by someone else"],
    );

    Append(200, 210).apply(&table).await;
    let slow = prepare(&table.builder(), refresh("x")).await;
    let optimize = Request::Optimize(Upkeep::new("x").option("num_segments", 1));
    table.builder().execute(optimize).await.unwrap();
    assert_refused(
        commit(&slow).await,
        Stale,
        &["segments of index 'x' changed"],
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn builds_finish_beside_a_busy_writer() {
    let table = table(true).await;
    let writer = async {
        for n in 0..12 {
            apply(
                &table,
                &[Append(200 + n, 201 + n), Delete(100 + n, 101 + n)],
            )
            .await;
        }
    };
    let builder = table.builder();
    let builds = indexes().map(|(_, config)| builder.execute(config));
    let (_, built) = tokio::join!(writer, futures::future::try_join_all(builds));
    for index in built.unwrap() {
        assert_answers(&table, &index.name).await;
    }
}
