//! One request builds several indexes, from one read of each column and with one commit.

use std::sync::Arc;
use std::time::Duration;

use lance_indexer::ErrorKind::{AlreadyExists, Conflict, InvalidInput};
use lance_indexer::{IndexConfig, Request, Upkeep};
use serde_json::json;
use uuid::Uuid;

use crate::actor::{Actor, Reply, Verb};
use crate::events::Change::*;
use crate::events::{self, ROWS, assert_answers, assert_covered, indexes};
use crate::guard::refresh;
use crate::jobs::Running;
use crate::table::{Store, Table, assert_refused};

fn one_of_each_family() -> Vec<IndexConfig> {
    indexes().into_iter().map(|(_, config)| config).collect()
}

/// With and without splits, on each column.
const OTHERS: [(&str, &str); 5] = [
    ("x", "bitmap"),
    ("x", "zonemap"),
    ("t", "ngram"),
    ("t", "btree"),
    ("v", "ivf_hnsw_flat"),
];

fn other((column, kind): (&str, &str)) -> IndexConfig {
    IndexConfig::new(format!("{column}_{kind}"), column, kind)
}

async fn start(table: &Table, configs: Vec<IndexConfig>) -> Running {
    let requests = Vec::from_iter(configs.into_iter().map(Request::from));
    Running::start(&table.builder(), "build_all", json!({"requests": requests})).await
}

#[tokio::test(flavor = "multi_thread")]
async fn indexes_of_every_family_are_created_in_one_version() {
    for stable in [false, true] {
        let table = events::table(stable).await;
        Delete(45, 58).apply(&table).await;
        let configs = [one_of_each_family(), OTHERS.map(other).to_vec()].concat();

        let (rounds, report) = start(&table, configs).await.complete(&table).await;

        assert_eq!(rounds, ["build", "merge"]);
        assert_eq!(table.open().await.version_id(), 3);
        let committed = report["indexes"].as_array().unwrap();
        assert_eq!(committed.len(), 8);
        for index in committed {
            assert_eq!(index["version"], 3);
            assert_eq!(index["rows"], ROWS - 13);
            table.assert_verified(index["name"].as_str().unwrap()).await;
        }
        for (column, _) in indexes() {
            assert_answers(&table, column).await;
        }
        assert_eq!(table.list("_indices").len(), 8);
        assert_eq!(table.list("_index_builds"), [""; 0]);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn one_request_creates_refreshes_and_joins() {
    let table = events::table(false).await;
    let [x, t, v] = indexes().map(|(_, config)| config);
    table.builder().execute_all([x, t]).await.unwrap();
    Append(200, 400).apply(&table).await;
    let upkeep = [refresh("x"), Request::Optimize(Upkeep::new("t"))];

    let requests = [&upkeep[..], &[v.into()]].concat();
    let committed = table.builder().execute_all(requests).await.unwrap();

    let done = committed
        .iter()
        .map(|it| (it.version, it.rows, it.replaced_segments));
    assert_eq!(
        Vec::from_iter(done),
        [(4, 200, 0), (4, 400, 1), (4, 400, 0)]
    );
    for (column, _) in indexes() {
        assert_covered(&table, column).await;
        assert_answers(&table, column).await;
    }
    let again = table.builder().execute_all(upkeep).await.unwrap();
    assert!(again.iter().all(|it| !it.changed && it.version == 4));
}

async fn reads_of_data_files(configs: Vec<IndexConfig>) -> usize {
    let table = Table::of_events(Store::Memory, false).await;
    let ages = Arc::new(|_: &str| Duration::ZERO);
    let actor = Actor::start(
        table.builder(),
        table.objects(),
        ages,
        |builder| async move { builder.execute_all(configs).await.map(drop) },
    );
    let mut reads = 0;
    let counting = actor.finish_with(|request| {
        reads += usize::from(request.is(Verb::Get, "/data/"));
        Reply::Pass
    });
    counting.await.unwrap();
    reads
}

#[tokio::test(flavor = "multi_thread")]
async fn indexes_of_one_column_read_it_once() {
    let [zones, tree, bloom] = ["zonemap", "btree", "bloomfilter"].map(|kind| other(("x", kind)));

    let alone = reads_of_data_files(vec![zones.clone()]).await;
    let together = reads_of_data_files(vec![zones, tree, bloom]).await;

    assert!(alone >= 4, "each fragment is read");
    assert_eq!(together, alone);
}

#[tokio::test(flavor = "multi_thread")]
async fn one_bad_request_is_refused_before_any_work() {
    let table = events::table(false).await;
    let builder = table.builder();
    builder.execute(other(("id", "btree"))).await.unwrap();
    let sorted = other(("x", "btree")).option("sort", "engine");
    for (last, kind, cause) in [
        (other(("nowhere", "btree")), InvalidInput, "'nowhere_btree'"),
        (other(("id", "btree")), AlreadyExists, "'id_btree'"),
        (indexes()[0].1.clone(), InvalidInput, "'x' is named twice"),
        (sorted, InvalidInput, "one index"),
        (
            other(("x", "btree")).index_uuid(Uuid::new_v4()),
            InvalidInput,
            "by itself",
        ),
    ] {
        let configs = [one_of_each_family(), vec![last]].concat();
        assert_refused(builder.execute_all(configs).await, kind, &[cause]);
        assert_eq!(table.list("_index_builds"), [""; 0]);
    }
    let none = builder.execute_all(Vec::<Request>::new()).await;
    assert_refused(none, InvalidInput, &["no index"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_conflict_of_one_index_commits_none_and_the_others_resume() {
    let table = events::table(false).await;
    let job = start(&table, one_of_each_family()).await;
    let job = job.until_last(&table).await;
    let rival = IndexConfig::new("v", "id", "btree");
    table.builder().execute(rival).await.unwrap();

    assert_refused(job.finish(&table).await, Conflict, &["'v'"]);
    assert_eq!(table.builder().list().await.unwrap().len(), 1);

    let rest = start(&table, one_of_each_family()[..2].to_vec()).await;
    assert!(rest.schedule.tasks.is_empty() && rest.schedule.splits.is_empty());
    rest.complete(&table).await;
    assert_answers(&table, "x").await;
    assert_answers(&table, "t").await;
}
