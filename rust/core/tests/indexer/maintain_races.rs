//! `maintain` beside other writers, and when it is killed.

use std::sync::Arc;
use std::time::Duration;

use lance::dataset::CommitBuilder;
use lance::dataset::transaction::{Operation, Transaction};
use lance_indexer::{DistributedIndexBuilder, Maintained, Maintenance, Result};
use serde_json::{Value, json};

use crate::actor::{Actor, Reply, Request, Verb};
use crate::events::Change::{self, *};
use crate::events::{SHIFT, indexes};
use crate::guard::refresh;
use crate::jobs::Running;
use crate::maintain::{Live, with_target};
use crate::stages;
use crate::table::Store;

/// Its rewrites are fragments 0 and 1, and 2 and 3.
async fn start(live: &Live) -> Running {
    let request = json!({"options": [["target_rows_per_fragment", "100"]]});
    Running::start(&live.table.builder(), "maintain", request).await
}

async fn until_commit(live: &Live) -> Running {
    start(live).await.until_last(&live.table).await
}

async fn drive(mut run: Running, live: &Live) -> Value {
    loop {
        if let Some(report) = run.step(&live.table).await.unwrap() {
            return report;
        }
    }
}

fn actor(live: &Live) -> Actor<Result<Maintained>> {
    let run = |it: DistributedIndexBuilder| async move { it.maintain(with_target(100)).await };
    let (builder, ages) = (live.table.builder(), Arc::new(|_: &str| Duration::ZERO));
    Actor::start(builder.workers(1), live.table.objects(), ages, run)
}

#[tokio::test(flavor = "multi_thread")]
async fn deletions_and_updates_during_the_rewrite_are_carried_over() {
    for stable in [false, true] {
        let mut live = Live::new(Store::Memory, stable, "xtv").await;
        live.apply(&[Delete(3, 6), Delete(55, 57)]).await;
        let run = until_commit(&live).await;
        let meanwhile = [
            Delete(0, 10),
            Update(58, 63),
            Delete(100, 150),
            Delete(199, 200),
        ];
        live.apply(&meanwhile).await;
        live.append(5).await;

        let report = run.finish(&live.table).await.unwrap();

        assert_eq!(report["compaction"]["fragments_removed"], 4);
        live.assert_right().await;
        for index in live.table.builder().list().await.unwrap() {
            assert_eq!(index.unindexed_rows, 10, "{index:?}");
        }
        assert_eq!(live.leftovers().await, [""; 0]);
        live.maintain(with_target(100)).await;
        live.assert_healthy(with_target(100)).await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_rewrite_in_place_costs_only_its_own_group() {
    for is_late in [false, true] {
        let mut live = Live::new(Store::Memory, is_late, "xt").await;
        let run = match is_late {
            true => until_commit(&live).await,
            false => start(&live).await,
        };
        live.apply(&[RewriteInPlace(55, 60, SHIFT)]).await;

        let report = drive(run, &live).await;

        assert_eq!(report["compaction"]["fragments_removed"], 2);
        assert_eq!(report["compaction"]["fragments_skipped"], 2);
        live.assert_right().await;
        assert_eq!(live.leftovers().await, [""; 0]);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn whatever_else_happens_meanwhile_no_row_is_lost_or_revived() {
    let cases: [&[Change]; 6] = [
        &[Compact],
        &[Compact, CleanUp],
        &[AddColumn],
        &[Overwrite],
        &[Delete(0, 100), CleanUp],
        &[Append(200, 205), CleanUpUnverified],
    ];
    for (nth, changes) in cases.into_iter().enumerate() {
        println!("{changes:?}");
        let mut live = Live::new(Store::Memory, nth % 2 == 1, "x").await;
        let run = until_commit(&live).await;
        live.apply(changes).await;

        drive(run, &live).await;

        live.assert_right().await;
        assert_eq!(live.leftovers().await, [""; 0]);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_restore_that_revives_deleted_rows_keeps_them() {
    let live = Live::new(Store::Memory, false, "x").await;
    Delete(0, 20).apply(&live.table).await;
    let run = until_commit(&live).await;
    Restore(2).apply(&live.table).await;

    drive(run, &live).await;

    live.assert_right().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn an_index_that_is_created_or_dropped_meanwhile_is_respected() {
    let live = Live::new(Store::Memory, false, "xv").await;
    let (run, builder) = (until_commit(&live).await, live.table.builder());
    builder.execute(indexes()[1].1.clone()).await.unwrap();
    builder.drop_index("v").await.unwrap();

    let report = drive(run, &live).await;

    assert_eq!(report["fragments_after"], 2);
    let names = Vec::from_iter(builder.list().await.unwrap().into_iter().map(|it| it.name));
    assert_eq!(names, ["t", "x"]);
    assert_eq!(live.leftovers().await, [""; 0]);
    live.assert_healthy(with_target(100)).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn stock_lance_cannot_commit_a_segment_over_fragments_that_changed_theirs() {
    let mut live = Live::new(Store::Memory, false, "x").await;
    let (earlier, theirs) = (live.table.open().await, live.table.segments("x").await);
    live.apply(&[Delete(100, 120)]).await;
    live.maintain(with_target(50)).await;

    let mut segment = theirs[0].clone();
    segment.fragment_bitmap = Some([0].into());
    let operation = Operation::CreateIndex {
        new_indices: vec![segment],
        removed_indices: theirs,
    };
    let transaction = Transaction::new(earlier.version_id(), operation, None);
    let late = CommitBuilder::new(Arc::new(earlier)).execute(transaction);

    let refused = Box::pin(late).await.map(drop).unwrap_err();
    assert!(refused.to_string().contains("Retryable"), "{refused}");
}

#[tokio::test(flavor = "multi_thread")]
async fn it_lands_beside_a_writer_that_appends_and_deletes_before_every_try() {
    let mut live = Live::new(Store::Memory, false, "x").await;
    let (mut run, mut commits) = (actor(&live), 0);
    while let Some(request) = run.next(0).await {
        commits += i64::from(request.is_commit());
        // The third try reserves the ids, and the seventh commits.
        if request.is_commit() && ![3, 7].contains(&commits) {
            live.apply(&[Delete(commits * 20, commits * 20 + 1)]).await;
            live.append(1).await;
        }
        request.answer(Reply::Pass).await;
    }

    let report = run.outcome.take().unwrap().unwrap();

    assert_eq!((commits, report.compaction.fragments_removed), (7, 4));
    live.assert_right().await;
    assert_eq!(live.leftovers().await, [""; 0]);
}

#[tokio::test(flavor = "multi_thread")]
async fn it_compacts_the_older_part_beside_a_sink_that_keeps_the_same_index() {
    let mut live = Live::new(Store::Memory, false, "x").await;
    live.append(2).await;
    let mut run = start(&live).await;

    let report = loop {
        if run.schedule.is_last {
            live.append(2).await;
            live.maintain(Maintenance::new().option("compact", false))
                .await;
        }
        if let Some(report) = run.step(&live.table).await.unwrap() {
            break report;
        }
    };

    assert_eq!(report["compaction"]["fragments_removed"], 4);
    live.assert_healthy(Maintenance::new().option("compact", false))
        .await;
    assert_eq!(live.leftovers().await, [""; 0]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_build_that_it_overtakes_is_refused_and_leaves_the_index_right() {
    let mut live = Live::new(Store::Memory, false, "x").await;
    live.append(10).await;
    let overtaken = stages::prepare(&live.table.builder(), refresh("x")).await;
    live.maintain(Maintenance::new()).await;

    assert!(stages::commit(&overtaken).await.is_err());
    live.assert_healthy(Maintenance::new()).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_commit_whose_reply_is_lost_lands_once() {
    let live = Live::new(Store::Memory, false, "x").await;
    let lose = |it: &Request| {
        if it.is_commit() {
            Reply::Lose
        } else {
            Reply::Pass
        }
    };

    let report = actor(&live).finish_with(lose).await.unwrap();

    assert_eq!(report.fragments_after, 2);
    live.assert_healthy(with_target(100)).await;
    assert_eq!(live.leftovers().await, [""; 0]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_second_run_keeps_the_rewrites_and_segments_of_a_killed_one() {
    let live = Live::new(Store::Memory, false, "x").await;
    let mut first = start(&live).await;
    first.schedule.tasks.truncate(1);
    first.tasks(&live.table.builder()).await;

    let second = start(&live).await;
    assert_eq!(
        (second.schedule.tasks.len(), second.schedule.resumed_tasks),
        (1, 1)
    );
    second.until_last(&live.table).await;
    let version = live.version().await;

    let third = start(&live).await;
    assert!(third.schedule.tasks.is_empty() && third.schedule.splits.is_empty());
    assert_eq!(drive(third, &live).await["version"], version + 1);
    live.assert_healthy(with_target(100)).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_kill_in_any_stage_loses_nothing() {
    // It dies before the nth such request takes effect.
    for (verb, path, nth) in [
        (Verb::Put, "/rewrite-", 2),
        (Verb::Create, ".manifest", 1),
        (Verb::Put, "/reserved", 1),
        (Verb::Put, "/partition-", 1),
        (Verb::Put, "/segment-", 1),
        (Verb::Create, ".manifest", 2),
        (Verb::Delete, "/attempt-", 1),
        (Verb::Delete, "/rewrite-", 1),
    ] {
        println!("{verb:?} {path} {nth}");
        let mut live = Live::new(Store::Memory, nth == 2, "x").await;
        live.apply(&[Delete(3, 6)]).await;
        let mut run = actor(&live);
        for _ in 1..nth {
            let earlier = run.run_until(|it| it.is(verb, path)).await;
            earlier.answer(Reply::Pass).await;
        }
        let last = run.run_until(|it| it.is(verb, path)).await;
        drop((run, last));
        live.assert_right().await;

        live.maintain(with_target(100)).await;

        live.assert_healthy(with_target(100)).await;
        assert_eq!(live.table.open().await.count_fragments(), 2);
        // Nothing tells a data file without its receipt from another writer's.
        let unrecorded = usize::from(verb == Verb::Put && path == "/rewrite-");
        let left = live.leftovers().await;
        assert_eq!(left.len(), unrecorded, "{left:?}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn clean_removes_an_abandoned_compaction_which_then_cannot_land() {
    let live = Live::new(Store::Memory, false, "").await;
    let mut stalled = actor(&live);
    let reservation = stalled.run_until(Request::is_commit).await;
    reservation.answer(Reply::Pass).await;
    let commit = stalled.run_until(Request::is_commit).await;
    let clean = async |age: Duration| {
        let run =
            |it: DistributedIndexBuilder| async move { it.clean(Duration::ZERO, false).await };
        let ages = Arc::new(move |_: &str| age);
        let clean = Actor::start(live.table.builder(), live.table.objects(), ages, run);
        clean.finish().await.unwrap().files
    };

    assert_eq!(clean(Duration::ZERO).await, 0);
    assert_eq!(clean(Duration::from_secs(3600)).await, 2);
    assert_eq!(live.leftovers().await, [""; 0]);

    commit.answer(Reply::Pass).await;
    stalled.finish().await.unwrap();
    live.assert_healthy(with_target(100)).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_rewrite_that_was_committed_outlives_its_receipt_in_old_versions() {
    let live = Live::new(Store::Memory, false, "").await;
    let mut killed = actor(&live);
    let tidying = killed
        .run_until(|it| it.is(Verb::Delete, "/rewrite-"))
        .await;
    drop((killed, tidying));
    let compacted = live.version().await;
    live.maintain(Maintenance::new()).await;

    live.maintain(with_target(100)).await;

    let then = live.table.open().await.checkout_version(compacted).await;
    let scan = then.unwrap().scan();
    let rows = Box::pin(scan.try_into_batch()).await;
    assert_eq!(rows.unwrap().num_rows(), 200);
    assert_eq!(live.leftovers().await, [""; 0]);
}
