//! The stored forms of appending, and its races with a cleanup. The Flink connector's tests cover
//! the rest.

use std::sync::Arc;
use std::time::Duration;

use arrow::array::{Int64Array, RecordBatch};
use lance::dataset::WriteParams;
use lance_indexer::write::{
    self, Append, Checkpoint, FragmentWriter, Match, Outcome, Ticket, Written,
};
use lance_indexer::{DistributedIndexBuilder, ErrorKind, Result};
use serde_json::{Map, Value, json};
use uuid::Uuid;
use xxhash_rust::xxh3::xxh3_64;

use crate::actor::{Actor, Reply};
use crate::table::{Store, Table, assert_refused, batch};

const LEDGER: &str = "lance_indexer.appends";
const CHECKPOINTS: &str = "lance_indexer.checkpoints";

fn row(id: i64) -> RecordBatch {
    batch([("id", Arc::new(Int64Array::from(vec![id])))])
}

fn ticket(series: u128, number: u64) -> Ticket {
    let series = Uuid::from_u128(series);
    Ticket { series, number }
}

async fn write(table: &Table, id: i64) -> [Written; 1] {
    let writer = FragmentWriter::start(table.builder().context(), row(id).schema()).await;
    let mut writer = writer.unwrap();
    writer.write(&row(id)).await.unwrap();
    [writer.finish().await.unwrap()]
}

/// Whether the call made a version.
async fn commit(table: &Table, ticket: Ticket, parts: &[Written]) -> Result<bool> {
    let append = Append {
        ticket,
        checkpoint: None,
        parts: parts.to_vec(),
    };
    let outcome = write::commit(table.builder().context(), &append, Match::NotAhead).await?;
    Ok(outcome == Outcome::Committed)
}

/// Stores a document of version 1, which tables hold and every release must read.
async fn store(table: &Table, key: &str, format: &str, body: Value) {
    let document = json!({
        "format": format,
        "version": 1,
        "checksum": format!("{:016x}", xxh3_64(body.to_string().as_bytes())),
        "body": body,
    });
    let entry = (key.to_string(), document.to_string());
    table.open().await.update_metadata([entry]).await.unwrap();
}

async fn store_ledger(table: &Table, series: Map<String, Value>) {
    let body = json!({"series": series, "forgotten_through": 0});
    store(table, LEDGER, "lance-indexer append ledger", body).await;
}

#[tokio::test]
async fn a_full_ledger_drops_its_oldest_series_and_refuses_what_it_can_no_longer_tell() {
    let table = Table::new(row(0), 10).await;
    let old = write(&table, 1).await;
    let last = |series: u128| json!({"number": 5, "version": if series == 0 { 2 } else { 3 }});
    let full = (0..1000).map(|series| (Uuid::from_u128(series).to_string(), last(series)));
    store_ledger(&table, full.collect()).await;
    table.append(row(2)).await;
    assert!(!commit(&table, ticket(0, 5), &old).await.unwrap());

    let newcomer = write(&table, 3).await;
    let committed = commit(&table, ticket(1000, 1), &newcomer).await;
    assert!(committed.unwrap());

    let stored = table.open().await.manifest.table_metadata[LEDGER].clone();
    let stored: Value = serde_json::from_str(&stored).unwrap();
    assert_eq!(stored["body"]["series"].as_object().unwrap().len(), 1000);
    assert!(!commit(&table, ticket(1, 5), &old).await.unwrap());
    let replay = commit(&table, ticket(0, 5), &old).await;
    assert_refused(replay, ErrorKind::Conflict, &["no longer records"]);

    // A job that was only idle goes on under its dropped series.
    let fresh = write(&table, 4).await;
    let committed = commit(&table, ticket(0, 6), &fresh).await;
    assert!(committed.unwrap());
    assert_eq!(table.open().await.count_rows(None).await.unwrap(), 4);
}

#[tokio::test]
async fn a_ledger_that_was_edited_stops_commits() {
    let table = Table::new(row(0), 10).await;
    let mut dataset = table.open().await;
    dataset.update_metadata([(LEDGER, "{}")]).await.unwrap();

    let parts = write(&table, 1).await;
    let result = commit(&table, ticket(0, 1), &parts).await;
    assert_refused(result, ErrorKind::InvalidInput, &["append ledger"]);
}

#[tokio::test]
async fn a_full_checkpoint_record_evicts_its_oldest_job_which_can_run_on_but_not_be_restored() {
    let table = Table::new(row(0), 10).await;
    let last = |job: u128| {
        let ticket = json!({"series": Uuid::from_u128(job), "number": 5});
        json!({"ticket": ticket, "checkpoint": 9, "version": if job == 0 { 1 } else { 2 }})
    };
    let full = (0..1000).map(|job| (Uuid::from_u128(job).to_string(), last(job)));
    let body = json!({"jobs": full.collect::<Map<_, _>>()});
    store(&table, CHECKPOINTS, "lance-indexer checkpoint record", body).await;
    let builder = table.builder();
    let sixth = async |job: u128, parts: &[Written], required| {
        let checkpoint = Checkpoint {
            job: Uuid::from_u128(job),
            id: 10,
            previous: Some(ticket(job, 5)),
        };
        let append = Append {
            ticket: ticket(job, 6),
            checkpoint: Some(checkpoint),
            parts: parts.to_vec(),
        };
        let outcome = write::commit(builder.context(), &append, required).await;
        outcome.unwrap()
    };
    assert_eq!(sixth(0, &[], Match::Exact).await, Outcome::AlreadyCommitted);

    let newcomer = write(&table, 1).await;
    assert_eq!(
        sixth(1000, &newcomer, Match::NotAhead).await,
        Outcome::Committed
    );

    assert_eq!(sixth(1, &[], Match::Exact).await, Outcome::AlreadyCommitted);
    let restored = sixth(0, &[], Match::Exact).await;
    assert!(matches!(restored, Outcome::Mismatch(why) if why.contains("version 2 matches")));
    let fresh = write(&table, 2).await;
    assert_eq!(sixth(0, &fresh, Match::NotAhead).await, Outcome::Committed);
}

#[tokio::test]
async fn an_append_lands_once_wherever_it_stalls_while_its_version_is_taken_and_cleaned_up() {
    for stall in 0.. {
        let table = Table::on(Store::Memory, row(0), WriteParams::default()).await;
        let append = Append {
            ticket: ticket(0, 1),
            checkpoint: None,
            parts: write(&table, 1).await.to_vec(),
        };
        let as_they_are = Arc::new(|_: &str| Duration::ZERO);
        let commit = |builder: DistributedIndexBuilder| async move {
            write::commit(builder.context(), &append, Match::NotAhead).await
        };
        let mut committer = Actor::start(table.builder(), table.objects(), as_they_are, commit);
        for _ in 0..stall {
            if let Some(request) = committer.next(0).await {
                request.answer(Reply::Pass).await;
            }
        }
        let Some(stalled) = committer.next(0).await else {
            assert!(stall > 3, "the commit made only {stall} requests");
            return;
        };

        table.append(row(2)).await;
        table.append(row(3)).await;
        let latest = table.open().await;
        let cleanup = latest.cleanup_old_versions(chrono::Duration::zero(), None, None);
        assert!(cleanup.await.unwrap().old_versions > 1);
        stalled.answer(Reply::Pass).await;
        committer.finish().await.unwrap();

        let rows = table.open().await.count_rows(None).await.unwrap();
        assert_eq!(rows, 4, "after a stall at request {stall}");
    }
}
