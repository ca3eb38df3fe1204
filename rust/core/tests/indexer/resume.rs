//! A build that is run again reuses finished work, and `clean` removes what nobody will.

use std::fs::File;
use std::path::Path;
use std::time::{Duration, SystemTime};

use lance_indexer::{ErrorKind, IndexConfig};

use crate::documents::sealed;
use crate::events::Change::*;
use crate::events::{self, SHIFT, assert_answers, assert_covered, indexes};
use crate::stages::{self, commit, prepare};
use crate::table::{Store, Table, assert_refused};

const DAY: Duration = Duration::from_secs(24 * 3600);

fn config(family: usize) -> IndexConfig {
    indexes()[family].1.clone().option("build_partitions", 4)
}

/// A run that dies after its first two partitions.
async fn half_built(store: Store, family: usize) -> Table {
    let table = Table::of_events(store, false).await;
    let plan = table.builder().plan(config(family)).await.unwrap();
    stages::build(&table.builder(), &plan, 0..2).await;
    table
}

async fn partitions_left(table: &Table, family: usize) -> Vec<usize> {
    let plan = table.builder().plan(config(family)).await.unwrap();
    table.builder().remaining(&plan).await.unwrap().partitions
}

fn each_file(folder: &Path, visit: &mut dyn FnMut(&Path)) {
    for entry in std::fs::read_dir(folder).unwrap() {
        match entry.unwrap().path() {
            path if path.is_dir() => each_file(&path, visit),
            path => visit(&path),
        }
    }
}

pub fn age(table: &Table, by: Duration) {
    let then = SystemTime::now() - by;
    each_file(&table.path(""), &mut |file| {
        File::open(file).unwrap().set_modified(then).unwrap()
    });
}

#[tokio::test(flavor = "multi_thread")]
async fn finished_partitions_are_not_built_again() {
    for store in Store::BOTH {
        for (family, (column, _)) in indexes().into_iter().enumerate() {
            let table = half_built(store, family).await;
            assert_eq!(partitions_left(&table, family).await, [2, 3]);
            table.builder().execute(config(family)).await.unwrap();
            assert_answers(&table, column).await;
            table.assert_verified(column).await;
            assert_eq!(table.list("_indices").len(), 1);
            assert_eq!(table.list("_index_builds"), [""; 0]);
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn rows_appended_since_are_indexed_too() {
    let table = half_built(Store::Memory, 0).await;
    Append(200, 210).apply(&table).await;
    assert_eq!(partitions_left(&table, 0).await[..2], [2, 3]);
    table.builder().execute(config(0)).await.unwrap();
    assert_covered(&table, "x").await;
    table.assert_verified("x").await;
}

#[tokio::test(flavor = "multi_thread")]
async fn work_that_no_longer_holds_is_done_again() {
    for store in Store::BOTH {
        let table = half_built(store, 0).await;
        RewriteInPlace(0, 5, SHIFT).apply(&table).await;
        assert_eq!(partitions_left(&table, 0).await, [0, 1, 2, 3]);

        let table = half_built(store, 0).await;
        table
            .overwrite_files("_indices", |size| vec![0; size])
            .await;
        assert_eq!(partitions_left(&table, 0).await, [0, 1, 2, 3]);

        let table = half_built(store, 0).await;
        table
            .overwrite_files("_index_builds", |_| b"{".to_vec())
            .await;
        table.builder().execute(config(0)).await.unwrap();
        table.assert_verified("x").await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn partitions_that_an_engine_sorted_are_not_mixed_across_runs() {
    let table = events::table(false).await;
    let plan = table
        .builder()
        .plan(config(0).option("sort", "engine"))
        .await
        .unwrap();
    stages::build_as_engine(&table.builder(), &plan).await;
    assert_eq!(
        table.builder().remaining(&plan).await.unwrap().partitions,
        [0, 1, 2, 3]
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn clean_removes_abandoned_builds_and_nothing_else() {
    let table = half_built(Store::Disk, 0).await;
    let committed = table.builder().execute(config(1)).await.unwrap().segments;
    let clean =
        async |older_than, dry_run| table.builder().clean(older_than, dry_run).await.unwrap();
    assert_eq!(
        clean(Duration::ZERO, false).await.files,
        0,
        "the build may be alive"
    );
    age(&table, DAY);
    assert_eq!(clean(2 * DAY, false).await.files, 0);

    let live = prepare(&table.builder(), config(2)).await;
    let before = table.list("_indices");
    let planned = clean(Duration::ZERO, true).await;
    assert_eq!(
        (planned.builds, table.list("_indices")),
        (vec!["x".to_string()], before.clone())
    );
    assert_eq!(clean(Duration::ZERO, false).await.bytes, planned.bytes);
    assert_eq!(table.list("_indices").len(), before.len() - 2);
    assert!(table.list("_indices").contains(&committed[0].to_string()));
    commit(&live).await.unwrap();
    assert_answers(&table, "t").await;
    assert_answers(&table, "v").await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_saved_build_that_was_cleaned_is_refused() {
    let table = events::table(false).await;
    let build = prepare(&table.builder(), config(0)).await;
    age(&table, 2 * DAY);
    table.builder().clean(DAY, false).await.unwrap();
    assert_refused(
        commit(&build).await,
        ErrorKind::Stale,
        &["is missing", "a clean"],
    );
    assert_eq!(table.list("_indices"), [""; 0]);
}

#[tokio::test(flavor = "multi_thread")]
async fn clean_spares_a_segment_that_release_0_1_0_committed_without_closing_its_journal() {
    let table = events::table(false).await;
    let build = prepare(&table.builder(), config(0)).await;
    let journal = table
        .path("_index_builds")
        .join(&table.list("_index_builds")[0]);
    let segments = commit(&build).await.unwrap().segments;
    table.builder().drop_index("x").await.unwrap();
    std::fs::create_dir(&journal).unwrap();
    std::fs::write(journal.join(format!("attempt-{}", segments[0])), "").unwrap();
    let marker = sealed("journal entry", &serde_json::json!(segments));
    std::fs::write(
        journal.join(format!("commit-2-{}.json", segments[0])),
        marker,
    )
    .unwrap();

    age(&table, 2 * DAY);
    table.builder().clean(DAY, false).await.unwrap();
    assert_eq!(table.list("_index_builds"), [""; 0]);
    Restore(2).apply(&table).await;
    table.assert_verified("x").await;
}
