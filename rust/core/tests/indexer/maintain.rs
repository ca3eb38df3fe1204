//! What `maintain` does to a table that nobody else writes.

use std::collections::BTreeSet;

use datafusion::logical_expr::{ident, lit};
use lance::index::DatasetIndexExt;
use lance_indexer::IndexAction::{self, Join, Mend, Rebuild, Refresh, Skip};
use lance_indexer::{ErrorKind, IndexConfig, IndexState, Maintained, Maintenance};
use serde_json::json;

use crate::events::Change::{self, *};
use crate::events::{ROWS, SHIFT, assert_answers, indexes};
use crate::jobs::Running;
use crate::rows::Rows;
use crate::table::{Store, Table, assert_refused};

/// A table, and the rows that it must have.
pub struct Live {
    pub table: Table,
    rows: Rows,
    next_id: i64,
}

impl Live {
    /// With an index on each of the columns.
    pub async fn new(store: Store, stable_row_ids: bool, columns: &str) -> Self {
        let table = Table::of_events(store, stable_row_ids).await;
        let wanted = indexes().into_iter().filter(|it| columns.contains(it.0));
        let configs = Vec::from_iter(wanted.map(|(_, config)| config));
        if !configs.is_empty() {
            table.builder().execute_all(configs).await.unwrap();
        }
        Self {
            table,
            rows: Rows::at_first(),
            next_id: ROWS,
        }
    }

    pub async fn apply(&mut self, changes: &[Change]) {
        for change in changes {
            change.apply(&self.table).await;
            self.rows.apply(*change);
        }
    }

    pub async fn append(&mut self, rows: i64) {
        self.next_id += rows;
        self.apply(&[Append(self.next_id - rows, self.next_id)])
            .await;
    }

    pub async fn maintain(&self, request: Maintenance) -> Maintained {
        self.table.builder().maintain(request).await.unwrap()
    }

    pub async fn version(&self) -> u64 {
        self.table.open().await.version_id()
    }

    /// Requires the right rows, and right answers from every index.
    pub async fn assert_right(&self) {
        let dataset = self.table.open().await;
        self.rows.assert_in(&dataset).await;
        Box::pin(dataset.validate()).await.unwrap();
        for index in self.table.builder().list().await.unwrap() {
            assert_ne!(index.state, IndexState::Damaged, "{index:?}");
            assert_answers(&self.table, &index.column).await;
        }
    }

    /// Requires that too, that every row is indexed, and that another run makes no version.
    pub async fn assert_healthy(&self, request: Maintenance) {
        self.assert_right().await;
        for index in self.table.builder().list().await.unwrap() {
            assert_eq!(index.state, IndexState::Current, "{index:?}");
        }
        let version = self.version().await;
        let again = self.maintain(request).await;
        assert!(!again.changed, "{again:?}");
        assert_eq!((again.version, self.version().await), (version, version));
    }

    /// The files that no version names.
    pub async fn leftovers(&self) -> Vec<String> {
        let (latest, mut named) = (self.table.open().await, BTreeSet::new());
        for version in latest.versions().await.unwrap() {
            let dataset = latest.checkout_version(version.version).await.unwrap();
            for fragment in dataset.fragments().iter() {
                named.extend(fragment.files.iter().map(|file| file.path.clone()));
                named.extend(fragment.deletion_file.iter().map(|it| it.id.to_string()));
            }
            let segments = dataset.load_indices().await.unwrap();
            named.extend(segments.iter().map(|segment| segment.uuid.to_string()));
        }
        let mut left = Vec::new();
        for folder in [
            "data",
            "_deletions",
            "_indices",
            "_index_builds",
            "_compactions",
        ] {
            let files = self.table.files(folder).await.into_iter();
            left.extend(files.map(|file| file.location.to_string()));
        }
        left.retain(|path| !named.iter().any(|name| path.contains(name)));
        left
    }
}

pub fn with_target(rows: usize) -> Maintenance {
    Maintenance::new().option("target_rows_per_fragment", rows)
}

fn actions(report: &Maintained) -> Vec<IndexAction> {
    report.indexes.iter().map(|index| index.action).collect()
}

#[tokio::test(flavor = "multi_thread")]
async fn rows_and_all_indexes_change_in_one_version() {
    for (store, stable) in [(Store::Disk, false), (Store::Memory, true)] {
        let mut live = Live::new(store, stable, "xtv").await;
        live.apply(&[Delete(10, 30), Update(60, 70)]).await;
        live.append(7).await;
        let before = live.version().await;

        let report = live.maintain(Maintenance::new()).await;

        assert_eq!((report.fragments_before, report.fragments_after), (6, 1));
        let moved = &report.compaction;
        assert_eq!((moved.rows_read, moved.rows_written), (217, 187));
        assert_eq!(report.version, before + 2, "one reserves the ids");
        let dataset = live.table.open().await;
        let file = &dataset.fragments()[0].files[0];
        assert_eq!(
            file.file_size_bytes.get().unwrap().get(),
            moved.bytes_written
        );
        assert_eq!(
            dataset.load_indices().await.unwrap().len(),
            3,
            "no remap is deferred"
        );
        assert_eq!(live.leftovers().await, [""; 0]);
        live.assert_healthy(Maintenance::new()).await;
        live.table
            .assert_equals_scan(&[ident("x").lt(lit(40_i64))])
            .await;
        for name in ["x", "t", "v"] {
            live.table.assert_verified(name).await;
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn each_way_of_holding_rows_is_rebuilt_on_the_new_fragments() {
    for stable in [false, true] {
        let mut live = Live::new(Store::Memory, stable, "").await;
        let kinds = [
            ("x", "bitmap"),
            ("other", "zonemap"),
            ("id", "bloomfilter"),
            ("t", "ngram"),
            ("v", "ivf_hnsw_sq"),
        ];
        let configs = kinds.map(|(column, kind)| IndexConfig::new(kind, column, kind));
        live.table.builder().execute_all(configs).await.unwrap();
        live.apply(&[Delete(0, 20)]).await;

        let report = live.maintain(with_target(100)).await;

        assert_eq!(actions(&report), [Rebuild; 5]);
        for (_, kind) in kinds {
            live.table.assert_verified(kind).await;
        }
        assert!(!live.maintain(with_target(100)).await.changed);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn new_rows_leave_large_fragments_and_their_segments_alone() {
    let mut live = Live::new(Store::Memory, false, "x").await;
    live.maintain(Maintenance::new()).await;
    let large = live.table.segments("x").await[0].uuid;
    let mut seen = Vec::new();
    for _ in 0..3 {
        live.append(5).await;
        live.append(5).await;
        // As in a sink that keeps no history.
        let report = live
            .maintain(Maintenance::new().option("keep_versions", 0))
            .await;
        seen.push((report.compaction.rows_written, report.indexes[0].rows));
    }

    assert_eq!(seen, [(10, 10), (20, 20), (30, 30)]);
    assert!(
        live.table
            .segments("x")
            .await
            .iter()
            .any(|it| it.uuid == large)
    );
    live.assert_healthy(Maintenance::new()).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_kind_that_cannot_list_its_rows_is_not_rebuilt_for_want_of_history() {
    let mut live = Live::new(Store::Memory, true, "").await;
    let config = IndexConfig::new("t", "t", "ngram");
    live.table.builder().execute(config).await.unwrap();
    live.maintain(Maintenance::new().option("keep_versions", 0))
        .await;
    live.append(5).await;

    let report = live.maintain(Maintenance::new()).await;

    assert_eq!(
        (actions(&report), report.indexes[0].rows),
        (vec![Refresh], 5)
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn full_fragments_are_rewritten_only_for_many_deleted_rows() {
    for stable in [false, true] {
        let mut live = Live::new(Store::Memory, stable, "xt").await;
        live.apply(&[Delete(50, 53), Delete(100, 110)]).await;

        let report = live.maintain(with_target(50)).await;

        assert_eq!(report.compaction.rows_written, 40);
        let dataset = live.table.open().await;
        let ids = Vec::from_iter(dataset.fragments().iter().map(|it| it.id));
        assert_eq!(ids, [0, 1, 3, 4]);
        live.assert_healthy(with_target(50)).await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn without_compaction_it_refreshes_and_joins() {
    let request = || Maintenance::new().option("compact", false);
    let mut live = Live::new(Store::Memory, false, "x").await;
    for action in [Refresh, Join] {
        live.append(10).await;
        let before = live.version().await;
        let report = live.maintain(request()).await;
        assert_eq!(
            (actions(&report), report.version),
            (vec![action], before + 1)
        );
        assert_eq!(report.fragments_after, report.fragments_before);
    }
    live.assert_healthy(request()).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn it_mends_what_the_compactions_of_others_have_damaged() {
    let with_stable_ids = [Delete(5, 25), Compact];
    let deferred = [CompactDeferred, Delete(5, 25), Compact];
    for (stable, changes) in [(true, &with_stable_ids[..]), (false, &deferred)] {
        let mut live = Live::new(Store::Memory, stable, "t").await;
        live.apply(changes).await;

        let report = live.maintain(Maintenance::new()).await;

        assert_eq!(report.indexes[0].state, IndexState::Damaged);
        assert_eq!(actions(&report), [Mend]);
        live.assert_healthy(Maintenance::new()).await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_table_without_indexes_or_without_rows_is_no_error() {
    let mut live = Live::new(Store::Memory, false, "").await;
    assert_eq!(live.maintain(Maintenance::new()).await.fragments_after, 1);
    live.assert_healthy(Maintenance::new()).await;

    live.table
        .builder()
        .execute(indexes()[0].1.clone())
        .await
        .unwrap();
    live.apply(&[Delete(0, ROWS)]).await;
    assert!(!live.maintain(Maintenance::new()).await.changed);
    assert_eq!(live.table.builder().list().await.unwrap().len(), 1);
}

#[tokio::test(flavor = "multi_thread")]
async fn an_index_that_waits_for_rows_holds_nothing_up() {
    let live = Live::new(Store::Memory, false, "x").await;
    let waiting = IndexConfig::new("v", "v", "ivf_pq").option("num_sub_vectors", 2);
    live.table
        .builder()
        .execute(waiting.train(false))
        .await
        .unwrap();

    let report = live.maintain(Maintenance::new()).await;

    assert_eq!(
        (actions(&report), report.fragments_after),
        (vec![Skip, Rebuild], 1)
    );
    assert!(
        report.indexes[0]
            .reason
            .as_ref()
            .unwrap()
            .contains("too few rows")
    );
    assert!(!live.maintain(Maintenance::new()).await.changed);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_dry_run_writes_nothing_and_foretells_the_run() {
    let mut live = Live::new(Store::Disk, false, "xt").await;
    live.apply(&[Delete(10, 30)]).await;
    live.append(7).await;
    let request = Maintenance::new().option("keep_versions", "0s");
    let files = live.table.files("").await;

    let dry = live.maintain(request.clone().dry_run(true)).await;

    assert_eq!(live.table.files("").await, files);
    assert!(dry.dry_run && !dry.changed);
    assert_eq!(dry.cleanup.versions_removed, 3);
    let foretold = |it: &Maintained| {
        let indexes = Vec::from_iter(it.indexes.iter().map(|it| (it.state, it.action, it.rows)));
        let moved = &it.compaction;
        (
            it.fragments_after,
            moved.bytes_read,
            moved.rows_written,
            indexes,
        )
    };
    assert_eq!(foretold(&dry), foretold(&live.maintain(request).await));
    assert_eq!(dry.indexes[0].state, IndexState::Behind);
}

#[tokio::test(flavor = "multi_thread")]
async fn it_runs_as_rounds_whose_tasks_count_their_rows() {
    let live = Live::new(Store::Memory, false, "xv").await;
    let request = json!({"options": [["target_rows_per_fragment", "100"]]});
    let run = Running::start(&live.table.builder(), "maintain", request).await;
    let worker = live.table.builder();

    // Each task runs twice, as one that an engine takes for lost does.
    assert_eq!(run.tasks(&worker).await.len(), 2);
    let (rounds, report) = run.complete(&live.table).await;

    assert_eq!(rounds, ["compact", "build", "merge"]);
    let usage = worker.context().usage();
    assert_eq!((usage.rows_read, usage.rows_written), (200, 200));
    assert_eq!(report["compaction"]["bytes_read"], usage.bytes_read);
    assert_eq!(live.leftovers().await, [""; 0]);
    live.assert_healthy(with_target(100)).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn fragments_under_an_index_that_it_does_not_keep_are_left_alone() {
    let mut live = Live::new(Store::Memory, false, "xt").await;
    live.append(5).await;
    live.append(5).await;
    let words = live.table.segments("t").await;

    let report = live.maintain(Maintenance::new().indexes(["x"])).await;

    assert_eq!(
        (actions(&report), report.fragments_after),
        (vec![Skip, Refresh], 5)
    );
    assert_eq!(live.table.segments("t").await, words);
    live.assert_right().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn so_are_fragments_whose_old_values_such_an_index_still_holds() {
    let mut live = Live::new(Store::Memory, false, "xt").await;
    live.apply(&[RewriteInPlace(0, 60, SHIFT), Delete(150, 151)])
        .await;

    let report = live.maintain(Maintenance::new().indexes(["x"])).await;

    assert_eq!(report.fragments_after, 4);
    live.assert_right().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn an_index_of_a_newer_release_is_reported_and_keeps_its_fragments() {
    let table = Table::frozen("pylance-15.0.0.lance");
    let fragments = table.open().await.fragments().clone();
    let request = with_target(1000).option("materialize_deletions_threshold", 0);

    let report = table.builder().maintain(request).await.unwrap();

    let index = report.indexes.iter().find(|it| it.name == "x").unwrap();
    assert_eq!((index.state, index.action), (IndexState::Unsupported, Skip));
    assert!(index.reason.as_ref().unwrap().contains("newer release"));
    assert_eq!(table.open().await.fragments(), &fragments);
}

#[tokio::test(flavor = "multi_thread")]
async fn bad_requests_are_refused_before_any_work() {
    let live = Live::new(Store::Memory, false, "x").await;
    let (builder, files) = (live.table.builder(), live.table.files("").await);
    for (name, value, words) in [
        ("keep_version", "1d", "did you mean 'keep_versions'"),
        ("keep_versions", "7", "an age with its unit"),
        ("keep_versions", "-1s", "an age with its unit"),
        (
            "keep_versions",
            "99999999999999999d",
            "an age with its unit",
        ),
        ("target_rows_per_fragment", "0", "a number from 1"),
        ("materialize_deletions_threshold", "NaN", "a number from 0"),
        ("compact", "yes", "true or false"),
        ("retrain", "true", "one of auto, false"),
    ] {
        let refused = builder.maintain(Maintenance::new().option(name, value));
        assert_refused(refused.await, ErrorKind::InvalidInput, &[name, words]);
    }
    let refused = builder.maintain(Maintenance::new().indexes(["y"])).await;
    assert_refused(refused, ErrorKind::NotFound, &["no index 'y'"]);
    assert_eq!(live.table.files("").await, files);
}

/// The sample has an `ngram` index, no history of its build, and a rewrite of two new fragments with its ids.
#[tokio::test(flavor = "multi_thread")]
async fn a_stored_journal_is_resumed_and_a_stored_record_of_segments_is_trusted() {
    let table = Table::frozen("unfinished-compaction.lance");
    let version = table.open().await.version_id();
    let request = json!({"options": [["target_rows_per_fragment", "50"]]});

    let run = Running::start(&table.builder(), "maintain", request).await;
    let (rounds, report) = run.complete(&table).await;

    assert_eq!(rounds, ["build", "merge"]);
    assert_eq!(report["version"], version + 1);
    assert_eq!(report["compaction"]["fragments_removed"], 2);
    assert_eq!(report["indexes"][0]["rows"], 10);
    table.assert_verified("t").await;
}
