//! Builds and `maintain` beside a stream of upserts: they land, and their work follows the changes.

use std::sync::Arc;

use arrow::array::Int64Array;
use lance::dataset::optimize::{CompactionOptions, compact_files};
use lance_indexer::write::{self, Append, FragmentWriter, Match, Ticket};
use lance_indexer::{IndexConfig, Maintained, Maintenance};
use serde_json::json;
use uuid::Uuid;

use crate::events::{self, ROWS, SHIFT};
use crate::jobs::Running;
use crate::maintain::with_target;
use crate::mirror::{Mirror, keyed, upserts};
use crate::stages;
use crate::table::{Store, Table, batch};

/// The rows that a run wrote into fragments, or into one of its indexes if those are more.
fn work(report: &Maintained) -> u64 {
    let indexed = report.indexes.iter().map(|index| index.rows);
    indexed.fold(report.compaction.rows_written, u64::max)
}

#[tokio::test(flavor = "multi_thread")]
async fn maintain_lands_at_its_first_try_while_every_checkpoint_replaces_the_one_before() {
    for (stable_row_ids, upserts_from_stage) in [(false, 0), (true, 0), (false, 2), (true, 2)] {
        let mut mirror = Mirror::new(Store::Memory, stable_row_ids)
            .await
            .with_indexes()
            .await;
        // The fragment of the hot keys is a rewrite of its own, for its superseded rows.
        let hot = |shift| [upserts(0..60, 1), upserts(0..60, shift)].concat();
        mirror.change(hot(SHIFT)).await;
        let request = json!({"options": [["target_rows_per_fragment", "100"]]});
        let mut run = Running::start(&mirror.table.builder(), "maintain", request).await;

        let mut stage = 0;
        while !run.schedule.is_last {
            if stage >= upserts_from_stage {
                mirror
                    .change([hot(stage), upserts([100 + stage], 1)].concat())
                    .await;
            }
            run.step(&mirror.table).await.unwrap();
            stage += 1;
        }
        mirror.change(hot(SHIFT)).await;
        let report = run.step(&mirror.table).await.unwrap().expect("a restart");

        assert!(
            report["compaction"]["fragments_removed"].as_u64() >= Some(2),
            "{report}"
        );
        mirror.assert_answers().await;
        mirror.change(hot(0)).await;
        mirror.job.builder.maintain(with_target(100)).await.unwrap();
        mirror.assert_answers().await;
        assert_eq!(mirror.table.list("_compactions"), [""; 0]);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn an_index_is_created_although_upserts_replace_every_row_meanwhile() {
    for stable_row_ids in [false, true] {
        let mut mirror = Mirror::new(Store::Memory, stable_row_ids).await;
        let mut builds = Vec::new();
        for (_, index) in events::indexes() {
            builds.push(stages::prepare(&mirror.table.builder(), index).await);
        }
        mirror.change(upserts(0..ROWS, SHIFT)).await;
        for build in builds {
            assert!(stages::commit(&build).await.unwrap().changed);
        }
        mirror.assert_answers().await;
        mirror
            .job
            .builder
            .maintain(Maintenance::new())
            .await
            .unwrap();
        mirror.assert_answers().await;
        events::assert_covered(&mirror.table, "v").await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn another_maintain_compacts_the_older_part_beside_a_sink_that_updates_it() {
    let mut mirror = Mirror::new(Store::Memory, true).await.with_indexes().await;
    let request = json!({"options": [["target_rows_per_fragment", "100"]]});
    let mut run = Running::start(&mirror.table.builder(), "maintain", request).await;

    let mut id = 10;
    let report = loop {
        if run.schedule.is_last {
            mirror.change(upserts([id, id + 100], SHIFT)).await;
            let own = Maintenance::new().option("compact", false);
            mirror.job.builder.maintain(own).await.unwrap();
            id += 1;
        }
        if let Some(report) = run.step(&mirror.table).await.unwrap() {
            break report;
        }
    };

    assert_eq!(report["compaction"]["fragments_removed"], 4);
    mirror.assert_answers().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_foreign_compaction_fails_only_if_its_fragments_lose_a_row_while_it_runs() {
    let mut mirror = Mirror::new(Store::Memory, false).await;
    for (id, lands) in [(0, false), (ROWS, true)] {
        let mut before = mirror.table.open().await;
        mirror.change(upserts([id], 1)).await;
        let compact = compact_files(&mut before, CompactionOptions::default(), None);
        assert_eq!(Box::pin(compact).await.is_ok(), lands);
        mirror.model.assert_in(&mirror.table.open().await).await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_few_updates_leave_the_fragments_and_the_segments_of_all_kinds() {
    for stable_row_ids in [false, true] {
        let table = Table::with_row_ids(events::rows(0..2000, 0), 1000, stable_row_ids).await;
        let mut mirror = Mirror::of(table, 2000, &["id"]).await.with_indexes().await;
        for round in 0..6 {
            mirror
                .change(upserts((round..2000).step_by(100), SHIFT))
                .await;
            let report = mirror.job.builder.maintain(with_target(1000)).await;
            assert!(work(&report.unwrap()) <= 20 * (round as u64 + 1));
        }
        mirror.assert_answers().await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn updates_that_empty_a_fragment_of_a_large_segment_do_not_rebuild_it() {
    const FRAGMENT_ROWS: i64 = 40_000;
    let ids = |ids: std::ops::Range<i64>| {
        keyed(
            &batch([("id", Arc::new(Int64Array::from_iter_values(ids)))]),
            &["id"],
        )
    };
    let table = Table::new(ids(0..30 * FRAGMENT_ROWS), FRAGMENT_ROWS as usize).await;
    let builder = table.builder();
    builder
        .execute(IndexConfig::new("id", "id", "btree"))
        .await
        .unwrap();
    let (large, series) = (table.segments("id").await[0].uuid, Uuid::new_v4());

    let (changes, mut written) = (FRAGMENT_ROWS / 4, 0);
    for number in 0..5 {
        let rows = ids(number * changes..(number + 1) * changes);
        let mut writer = FragmentWriter::start(builder.context(), rows.schema())
            .await
            .unwrap();
        writer.write(&rows).await.unwrap();
        let number = number as u64;
        let append = Append {
            ticket: Ticket { series, number },
            checkpoint: None,
            parts: vec![writer.finish().await.unwrap()],
        };
        write::commit(builder.context(), &append, Match::NotAhead)
            .await
            .unwrap();
        let target = Maintenance::new().option("target_rows_per_fragment", FRAGMENT_ROWS);
        written += work(&builder.maintain(target).await.unwrap());
    }

    assert!(written <= 3 * 5 * changes as u64, "{written}");
    assert!(table.segments("id").await.iter().any(|it| it.uuid == large));
    let rows = table.open().await.count_rows(None).await.unwrap();
    assert_eq!(rows as i64, 30 * FRAGMENT_ROWS);
}
