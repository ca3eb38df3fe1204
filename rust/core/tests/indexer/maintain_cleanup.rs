//! Which old versions and files `maintain` removes.

use std::sync::Arc;
use std::time::Duration;

use lance::Dataset;
use lance_indexer::{DistributedIndexBuilder, Maintenance};
use object_store::ObjectStoreExt;

use crate::actor::{Actor, Verb};
use crate::events::Change::Delete;
use crate::maintain::Live;
use crate::table::Store;

fn keeping(age: &str) -> Maintenance {
    Maintenance::new().option("keep_versions", age)
}

async fn versions(live: &Live) -> Vec<u64> {
    let versions = live.table.open().await.versions().await.unwrap();
    versions.iter().map(|it| it.version).collect()
}

async fn count_rows(dataset: Dataset) -> usize {
    let scan = dataset.scan();
    Box::pin(scan.try_into_batch()).await.unwrap().num_rows()
}

#[tokio::test(flavor = "multi_thread")]
async fn versions_go_only_when_asked_and_when_old_enough() {
    for store in Store::BOTH {
        let mut live = Live::new(store, false, "xt").await;
        live.apply(&[Delete(0, 9)]).await;
        for request in [Maintenance::new(), keeping("1h")] {
            assert_eq!(live.maintain(request).await.cleanup.files_removed, 0);
        }
        let size = async || {
            live.table
                .files("")
                .await
                .iter()
                .map(|it| it.size)
                .sum::<u64>()
        };
        let before = size().await;

        let report = live.maintain(keeping("0")).await;

        assert_eq!(
            (report.changed, report.cleanup.versions_removed),
            (false, 4)
        );
        assert_eq!(report.cleanup.bytes_removed, before - size().await);
        assert_eq!(versions(&live).await, [5]);
        assert_eq!(live.leftovers().await, [""; 0]);
        assert_eq!(live.table.list("_indices").len(), 2);
        live.assert_healthy(keeping("0")).await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn tags_and_branches_keep_their_rows_however_the_table_is_named() {
    let mut live = Live::new(Store::Disk, false, "").await;
    live.table
        .open()
        .await
        .tags()
        .create("first", 1)
        .await
        .unwrap();
    live.append(5).await;
    let mut spelt = Dataset::open(&format!("file://{}", live.table.uri))
        .await
        .unwrap();
    Box::pin(spelt.create_branch("side", 2, None))
        .await
        .unwrap();
    live.append(5).await;

    live.maintain(keeping("0")).await;

    assert_eq!(versions(&live).await, [1, 2, 5]);
    let latest = live.table.open().await;
    assert_eq!(
        count_rows(latest.checkout_version("first").await.unwrap()).await,
        200
    );
    assert_eq!(
        count_rows(latest.checkout_branch("side").await.unwrap()).await,
        205
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn files_that_no_version_has_named_stay_however_old_they_are() {
    let mut live = Live::new(Store::Memory, false, "x").await;
    live.apply(&[Delete(0, 9)]).await;
    live.maintain(Maintenance::new()).await;
    let objects = live.table.objects();
    let mut pending = ["data/pending.lance", "_indices/pending/page_data.lance"]
        .map(|name| format!("t.lance/{name}"));
    for path in &pending {
        objects
            .put(&path.as_str().into(), "rows".into())
            .await
            .unwrap();
    }
    let clean_up = || {
        let run = |it: DistributedIndexBuilder| async move { it.maintain(keeping("0")).await };
        let a_month = Arc::new(|_: &str| Duration::from_secs(30 * 86_400));
        Actor::start(live.table.builder(), objects.clone(), a_month, run)
    };

    // One run is killed half way, and the next finds the rest.
    let mut killed = clean_up();
    let last = killed
        .run_until(|it| it.is(Verb::Delete, ".manifest"))
        .await;
    drop((killed, last));
    live.assert_right().await;
    clean_up().finish().await.unwrap();

    let mut left = live.leftovers().await;
    left.sort();
    pending.sort();
    assert_eq!(left, pending);
    assert_eq!(live.table.files("_transactions").await.len(), 1);
    live.assert_healthy(keeping("0")).await;
}
