//! A commit beside other drivers, a clean, and a store that fails.

use std::collections::HashMap;
use std::error::Error;
use std::sync::Arc;
use std::time::{Duration, Instant};

use lance::dataset::CommitBuilder;
use lance::dataset::transaction::{Operation, Transaction};
use lance_indexer::ErrorKind::{CommitUnknown, Conflict, InvalidInput, Stale, Storage};
use lance_indexer::{
    Committed, DistributedIndexBuilder, IndexConfig, Request, Result, SavedBuild, Upkeep,
};
use lance_table::format::{self, IndexMetadata, Manifest};
use lance_table::io::commit::{
    CommitError, CommitHandler, ConditionalPutCommitHandler, ManifestLocation,
    ManifestNamingScheme, ManifestWriter,
};
use object_store::ObjectStoreExt;
use object_store::path::Path;
use uuid::Uuid;

use crate::actor::{Actor, Reply, Verb};
use crate::events::Change::*;
use crate::events::{assert_answers, indexes};
use crate::stages::{self, commit, prepare};
use crate::table::{Store, Table, assert_refused};

const HOUR: Duration = Duration::from_secs(3600);
const CHOSEN: Uuid = Uuid::from_u128(7);
const DOWN: Reply = Reply::Refuse("the store is down");

async fn table() -> Table {
    Table::of_events(Store::Memory, false).await
}

fn btree() -> IndexConfig {
    indexes()[0].1.clone()
}

fn actor<T, F>(table: &Table, run: impl FnOnce(DistributedIndexBuilder) -> F) -> Actor<T>
where
    T: Send + 'static,
    F: Future<Output = T> + Send + 'static,
{
    let ages = Arc::new(|_: &str| Duration::ZERO);
    Actor::start(table.builder().workers(1), table.objects(), ages, run)
}

fn building(table: &Table, config: IndexConfig) -> Actor<Result<Committed>> {
    actor(table, |it| async move { it.execute(config).await })
}

fn committing(table: &Table, build: &SavedBuild) -> Actor<Result<Committed>> {
    let SavedBuild { plan, segments } = build.clone();
    actor(table, |it| async move {
        it.commit_index(&plan, &segments).await
    })
}

/// A clean that runs so much later.
async fn clean_after(table: &Table, time: Duration) {
    let run = |it: DistributedIndexBuilder| async move { it.clean(Duration::ZERO, false).await };
    let clean = Actor::start(
        table.builder(),
        table.objects(),
        Arc::new(move |_: &str| time),
        run,
    );
    clean.finish().await.unwrap();
}

#[track_caller]
fn assert_leaves(table: &Table, segments: usize) {
    assert_eq!(table.list("_indices").len(), segments);
    assert_eq!(table.list("_index_builds"), [""; 0]);
}

#[tokio::test]
async fn the_tidying_after_one_replacement_spares_another_that_commits_meanwhile() {
    let (table, config) = (table().await, btree().replace(true));
    let mut second = building(&table, config.clone());
    let receipt = second.run_until(|it| it.is(Verb::Put, "/segment-")).await;
    let mut first = building(&table, config);
    first
        .run_until(|it| it.is_commit())
        .await
        .answer(Reply::Pass)
        .await;
    let tidying = first.run_until(|it| it.is(Verb::Create, "decision-")).await;

    receipt.answer(Reply::Pass).await;
    let second = second.finish().await.unwrap();
    tidying.answer(Reply::Pass).await;
    assert_ne!(first.finish().await.unwrap().segments, second.segments);

    assert_eq!(table.segments("x").await[0].uuid, second.segments[0]);
    table.assert_verified("x").await;
    assert_leaves(&table, 2);
}

#[tokio::test]
async fn a_driver_whose_partitions_another_has_tidied_away_builds_again() {
    let (table, config) = (table().await, btree().replace(true));
    let mut slow = building(&table, config.clone());
    slow.run_until(|it| it.is(Verb::Put, "/partition-"))
        .await
        .answer(Reply::Pass)
        .await;
    let merging = slow.run_until(|it| it.is(Verb::Put, "/running-")).await;
    table.builder().execute(config).await.unwrap();

    merging.answer(Reply::Pass).await;
    assert!(slow.finish().await.unwrap().changed);
    table.assert_verified("x").await;
    assert_leaves(&table, 2);
}

#[tokio::test]
async fn of_two_commits_of_one_build_the_slower_finds_it_committed() {
    for config in [btree(), btree().index_uuid(CHOSEN)] {
        for stalls_at in ["_index_builds", "_indices", "_transactions"] {
            let table = table().await;
            let build = prepare(&table.builder(), config.clone()).await;
            let mut slow = committing(&table, &build);
            let stalled = slow.run_until(|it| it.path.contains(stalls_at)).await;
            assert!(commit(&build).await.unwrap().changed);

            stalled.answer(Reply::Pass).await;
            assert!(!slow.finish().await.unwrap().changed, "{stalls_at}");
            table.assert_verified("x").await;
            assert_leaves(&table, 1);
        }
    }
}

#[tokio::test]
async fn a_commit_that_stalls_through_a_whole_clean_is_refused() {
    for (config, stalls_at) in [
        (btree(), "decision-"),
        (btree(), ".manifest"),
        (btree().index_uuid(CHOSEN), ".manifest"),
    ] {
        let table = table().await;
        let mut stalled = committing(&table, &prepare(&table.builder(), config).await);
        let late = stalled.run_until(|it| it.is(Verb::Create, stalls_at)).await;
        clean_after(&table, 48 * HOUR).await;
        assert_leaves(&table, 0);

        late.answer(Reply::Pass).await;
        assert_refused(stalled.finish().await, Stale, &["a clean"]);
        assert_eq!(table.segments("x").await, []);
        assert_leaves(&table, 0);
    }
}

#[tokio::test]
async fn a_commit_that_died_is_made_again_even_after_its_version_was_cleaned_up() {
    for config in [btree(), btree().index_uuid(CHOSEN)] {
        for later in [&[][..], &[Append(200, 201), Append(201, 202), CleanUp]] {
            let table = table().await;
            let build = prepare(&table.builder(), config.clone()).await;
            committing(&table, &build)
                .run_until(|it| it.is_commit())
                .await;
            for change in later {
                change.apply(&table).await;
            }
            assert!(commit(&build).await.unwrap().changed);
            table.assert_verified("x").await;
            assert_leaves(&table, 1);
        }
    }
}

#[tokio::test]
async fn clean_spares_a_segment_that_only_an_old_version_has() {
    let table = table().await;
    let build = prepare(&table.builder(), btree()).await;
    let mut dying = committing(&table, &build);
    dying
        .run_until(|it| it.is_commit())
        .await
        .answer(Reply::Pass)
        .await;
    drop(dying);
    Append(200, 201).apply(&table).await;
    table.builder().drop_index("x").await.unwrap();
    let own_version = table.open().await.checkout_version(2).await.unwrap();
    let manifest = &own_version.manifest_location().path;
    table.objects().delete(manifest).await.unwrap();

    assert_refused(commit(&build).await, Conflict, &["committed before"]);
    clean_after(&table, 48 * HOUR).await;
    assert_leaves(&table, 1);
    Restore(3).apply(&table).await;
    table.assert_verified("x").await;
}

#[tokio::test]
async fn clean_finds_what_a_task_wrote_after_its_journal_was_closed() {
    let table = table().await;
    let mut slow = building(&table, btree());
    let late = slow.run_until(|it| it.is(Verb::Put, "_indices")).await;
    table.builder().execute(btree()).await.unwrap();
    clean_after(&table, HOUR).await;
    late.answer(Reply::Pass).await;
    drop(slow);
    assert_eq!(table.list("_indices").len(), 2);

    clean_after(&table, 48 * HOUR).await;
    assert_leaves(&table, 1);
    table.assert_verified("x").await;
}

#[tokio::test]
async fn a_chosen_uuid_is_copied_once_however_many_races_are_lost() {
    let table = table().await;
    let build = prepare(&table.builder(), btree().index_uuid(CHOSEN)).await;
    let (mut slow, mut lost, mut copies) = (committing(&table, &build), 0, 0);
    while let Some(request) = slow.next(0).await {
        copies += usize::from(request.verb == Verb::Copy);
        if request.is_commit() && lost < 3 {
            Append(200 + lost, 201 + lost).apply(&table).await;
            lost += 1;
        }
        request.answer(Reply::Pass).await;
    }
    assert_eq!(slow.finish().await.unwrap().segments, [CHOSEN]);
    assert_eq!(copies, table.list(&format!("_indices/{CHOSEN}")).len());
    assert_answers(&table, "x").await;
}

#[tokio::test]
async fn a_chosen_uuid_goes_to_one_of_two_indexes() {
    let table = table().await;
    let [x, t, _] = indexes().map(|(_, config)| config.index_uuid(CHOSEN));
    let (x, t) = (
        prepare(&table.builder(), x).await,
        prepare(&table.builder(), t).await,
    );
    let mut first = committing(&table, &x);
    let copying = first.run_until(|it| it.verb == Verb::Copy).await;
    assert_refused(commit(&t).await, Conflict, &["is being committed"]);
    copying.answer(Reply::Pass).await;
    first.finish().await.unwrap();
    assert_refused(commit(&t).await, Conflict, &["is in use"]);
    table.assert_verified("x").await;
}

#[tokio::test]
async fn a_chosen_uuid_is_free_again_after_a_stale_commit() {
    let table = table().await;
    let mut driver = building(&table, btree().index_uuid(CHOSEN));
    let overtaken = driver.run_until(|it| it.is_commit()).await;
    RewriteInPlace(0, 20, 5000).apply(&table).await;
    overtaken.answer(Reply::Pass).await;
    assert_eq!(driver.finish().await.unwrap().segments, [CHOSEN]);
    table.assert_verified("x").await;
    assert_leaves(&table, 1);
}

/// The commit lands, its reply is lost, and the store is then down for some time.
async fn through_an_outage<T: Send + 'static>(mut actor: Actor<T>, outage: Duration) -> T {
    actor
        .run_until(|it| it.is_commit())
        .await
        .answer(Reply::Lose)
        .await;
    let start = Instant::now();
    let rule = |_: &_| {
        if start.elapsed() < outage {
            DOWN
        } else {
            Reply::Pass
        }
    };
    actor.finish_with(rule).await
}

#[tokio::test]
async fn a_lost_reply_is_followed_up_through_an_outage() {
    let (table, outage) = (table().await, Duration::from_millis(700));
    let committed = through_an_outage(building(&table, btree()), outage).await;
    assert_eq!(committed.unwrap().version, 2);
    table.assert_verified("x").await;
    assert_leaves(&table, 1);

    let dropping = actor(&table, |it| async move { it.drop_index("x").await });
    through_an_outage(dropping, outage).await.unwrap();
    assert_eq!(table.open().await.version_id(), 3);
}

#[tokio::test]
async fn a_commit_whose_outcome_cannot_be_learnt_says_so_and_deletes_nothing() {
    let table = table().await;
    let unknown = through_an_outage(building(&table, btree()), HOUR).await;
    assert_refused(unknown, CommitUnknown, &[]);
    table.assert_verified("x").await;
}

#[tokio::test]
async fn a_delete_that_fails_once_is_repeated() {
    let table = table().await;
    let mut deleted = std::collections::HashSet::new();
    let built = building(&table, btree()).finish_with(|it| {
        let is_partition = it.path.contains("/page_data.lance");
        let is_marker = it.path.contains("/running-");
        match it.verb == Verb::Delete
            && (is_partition || is_marker)
            && deleted.insert(it.path.clone())
        {
            true => DOWN,
            false => Reply::Pass,
        }
    });
    built.await.unwrap();
    assert_leaves(&table, 1);
}

#[tokio::test]
async fn a_decision_whose_request_or_reply_is_lost_is_repeated() {
    for fault in [DOWN, Reply::Lose] {
        let table = table().await;
        let mut seen = std::collections::HashSet::new();
        let built = building(&table, btree()).finish_with(|it| {
            match it.is(Verb::Create, "decision-") && seen.insert(it.path.clone()) {
                true => fault,
                false => Reply::Pass,
            }
        });
        assert!(built.await.unwrap().changed);
        assert_leaves(&table, 1);
    }
}

#[tokio::test]
async fn a_copy_counts_only_once_its_bytes_have_arrived() {
    let table = table().await;
    let build = prepare(&table.builder(), btree().index_uuid(CHOSEN)).await;
    let never = |it: &crate::actor::Request| match it.verb {
        Verb::Copy => Reply::Pending,
        _ => Reply::Pass,
    };
    let refused = committing(&table, &build).finish_with(never).await;
    assert_refused(refused, Storage, &["has 0 bytes where its source has"]);
    assert_eq!(table.segments("x").await, []);

    let mut waiting = committing(&table, &build);
    let copy = waiting.run_until(|it| it.verb == Verb::Copy).await;
    let to = Path::from(copy.path.as_str());
    copy.answer(Reply::Pending).await;
    let look = waiting.run_until(|it| it.is(Verb::Get, to.as_ref())).await;
    look.answer(Reply::Pass).await;
    let saved: serde_json::Value = serde_json::to_value(&build.segments[0]).unwrap();
    let source = saved["output"]["uuid"].as_str().unwrap();
    let from = Path::from(to.as_ref().replace(&CHOSEN.to_string(), source));
    table.objects().copy(&from, &to).await.unwrap();
    waiting.finish().await.unwrap();
    table.assert_verified("x").await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_saved_build_whose_file_was_changed_is_refused_and_built_again() {
    for store in Store::BOTH {
        let table = Table::of_events(store, false).await;
        let build = prepare(&table.builder(), btree()).await;
        table
            .overwrite_files("_indices", |size| vec![0; size])
            .await;
        assert_refused(
            commit(&build).await,
            Stale,
            &["was changed after the merge"],
        );
        table.builder().execute(btree()).await.unwrap();
        table.assert_verified("x").await;
    }
}

#[tokio::test]
async fn an_error_keeps_its_sources_without_their_credentials() {
    const SECRET: &str = "dummy-secret";
    let table = table().await;
    let options = HashMap::from([("secret_access_key".to_string(), SECRET.to_string())]);
    let builder = table.builder().storage_options(options);
    let ages = Arc::new(|_: &str| Duration::ZERO);
    let run = |it: DistributedIndexBuilder| async move { it.execute(btree()).await };
    let failing =
        Actor::start(builder, table.objects(), ages, run).finish_with(|it| match it.verb {
            Verb::Put => Reply::Refuse("denied to dummy-secret <Token>other-secret</Token>"),
            _ => Reply::Pass,
        });
    let error = failing.await.unwrap_err();
    let chain = std::iter::successors(Some(&error as &dyn Error), |error| (*error).source());
    let chain: Vec<_> = chain.collect();
    assert_eq!(
        chain.last().unwrap().to_string(),
        "denied to *** <Token>***</Token>"
    );
    for error in chain {
        assert!(
            !format!("{error} {error:?}").contains("-secret"),
            "{error:?}"
        );
    }
}

/// Writes manifests as another release of Lance would.
#[derive(Debug)]
struct OtherRelease(fn(&mut Manifest));

#[async_trait::async_trait]
impl CommitHandler for OtherRelease {
    async fn commit(
        &self,
        manifest: &mut Manifest,
        indices: Option<Vec<IndexMetadata>>,
        base: &Path,
        store: &lance_io::object_store::ObjectStore,
        writer: ManifestWriter,
        naming: ManifestNamingScheme,
        transaction: Option<format::Transaction>,
    ) -> Result<ManifestLocation, CommitError> {
        self.0(manifest);
        ConditionalPutCommitHandler
            .commit(manifest, indices, base, store, writer, naming, transaction)
            .await
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_table_of_a_too_new_or_too_old_release_is_refused_before_any_write() {
    const MIGRATE: &str = "dataset.delete(\"false\")";
    let releases: [(OtherRelease, &str); 5] = [
        (
            OtherRelease(|it| it.writer_feature_flags |= 1 << 40),
            "upgrade lance-indexer",
        ),
        (OtherRelease(|it| it.writer_version = None), MIGRATE),
        (
            OtherRelease(|it| it.writer_version.as_mut().unwrap().version = "0.8.14".into()),
            MIGRATE,
        ),
        (
            OtherRelease(|it| Arc::make_mut(&mut it.fragments)[0].physical_rows = None),
            MIGRATE,
        ),
        (
            OtherRelease(|it| {
                let files = &mut Arc::make_mut(&mut it.fragments)[0].files;
                files.push(files[0].clone());
            }),
            "field ids",
        ),
    ];
    for (release, way_out) in releases {
        let table = table().await;
        let builder = table.builder();
        builder.execute(btree()).await.unwrap();
        let saved = stages::prepare(&builder, btree().replace(true)).await;
        let reserve = Transaction::new(2, Operation::ReserveFragments { num_fragments: 1 }, None);
        let other = CommitBuilder::new(Arc::new(table.open().await));
        let other = other.with_commit_handler(Arc::new(release));
        Box::pin(other.execute(reserve)).await.unwrap();

        let before = table.files("").await;
        for request in [
            indexes()[1].1.clone().into(),
            Request::Refresh(Upkeep::new("x")),
            Request::Optimize(Upkeep::new("x")),
        ] {
            assert_refused(builder.execute(request).await, InvalidInput, &[way_out]);
        }
        assert_refused(builder.drop_index("x").await, InvalidInput, &[way_out]);
        assert_refused(commit(&saved).await, InvalidInput, &[way_out]);
        assert_eq!(table.files("").await, before);

        if way_out == MIGRATE {
            table.delete("false").await;
            builder.execute(btree().replace(true)).await.unwrap();
            table.assert_verified("x").await;
        }
    }
}
