//! Commits written fragments, once.

use std::collections::HashMap;
use std::sync::Arc;

use futures::FutureExt;
use lance::Dataset;
use lance::dataset::transaction::{Operation, Transaction};
use lance_table::format::Manifest;
use serde::{Deserialize, Serialize};
use tokio::sync::Mutex;

use super::checkpoints::{self, Checkpoint, Checkpoints, appends_through, matching_version};
use super::files;
use super::ledger::{self, Ledger, Status, Ticket};
use super::prepare::existing;
use super::upsert::Upsert;
use super::written::Written;
use crate::base::error::{Error, ErrorKind, Result};
use crate::job::Context;
use crate::table::Table;
use crate::table::commit::{until_known, until_won};
use crate::table::departures::UPSERT_PROPERTY;

/// The transaction property that shows users which checkpoint made a version.
const CHECKPOINT_PROPERTY: &str = "lance_indexer.checkpoint";

/// What the writers finished for one commit.
#[derive(Debug, Clone)]
pub struct Append {
    /// Its identity.
    pub ticket: Ticket,
    /// Its place in its job, if the job can be restored.
    pub checkpoint: Option<Checkpoint>,
    /// Its rows. There are none if a checkpoint had none. Of several changes to a key, that of the
    /// last part wins.
    pub parts: Vec<Written>,
}

/// How closely the table must match the job's state.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
pub enum Match {
    /// Not at all.
    Unchecked,
    /// For a running job: no other run of the job has committed in this append's place. Someone may
    /// have taken the table back meanwhile, or replaced its metadata.
    NotAhead,
    /// For the earlier appends of a restored checkpoint: the table has this append, or it is next.
    Contiguous,
    /// For the last append of a restored checkpoint: as `Contiguous`, and none has followed it.
    Exact,
}

/// How a commit ended.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[serde(tag = "outcome", content = "reason", rename_all = "snake_case")]
pub enum Outcome {
    /// This call made a version.
    Committed,
    /// The table has the rows, or there are none. An attempt whose reply was lost also ends so.
    AlreadyCommitted,
    /// The table does not match the job's state, for this reason. Nothing was committed.
    Mismatch(String),
}

/// Appends rows in one version, unless the table has them already. The same version deletes the rows
/// whose keys they change.
///
/// The future must not be dropped half way.
pub async fn commit(context: &Context, append: &Append, required: Match) -> Result<Outcome> {
    let (table, upsert) = (context.table(), Mutex::new(None));
    let attempt =
        || async { try_commit(context, append, required, &mut *upsert.lock().await).await };
    table.reporting(until_known(|| until_won(attempt))).await
}

/// Commits onto exactly the version that was checked, or returns `None`.
async fn try_commit(
    context: &Context,
    append: &Append,
    required: Match,
    upsert: &mut Option<Upsert>,
) -> Result<Option<Outcome>> {
    let (table, parts) = (context.table(), append.parts.as_slice());
    if parts.is_empty() {
        let reason = match required {
            Match::Exact => mismatch(table, existing(table).await?, append, true, required).await?,
            _ => None,
        };
        return Ok(Some(
            reason.map_or(Outcome::AlreadyCommitted, Outcome::Mismatch),
        ));
    }
    let dataset = table.latest_writable().await?;
    let committed = is_committed(&dataset, append)?;
    if let Some(reason) =
        mismatch(table, Some(dataset.clone()), append, committed, required).await?
    {
        return Ok(Some(Outcome::Mismatch(reason)));
    }
    if committed {
        files::check_committed(table, &dataset, parts).await?;
        return Ok(Some(Outcome::AlreadyCommitted));
    }
    for part in parts {
        part.check_schema(dataset.schema())?;
    }
    files::check_uncommitted(&dataset, parts).await?;
    let checked = dataset.version_id();
    let written = write_version(context, dataset, append, upsert)
        .boxed()
        .await;
    let dataset = match table.stale_if_gone(checked, written).await {
        Ok(Some(dataset)) => dataset,
        Err(error) if error.kind() != ErrorKind::Stale => return Err(error),
        _ => return Ok(None),
    };
    // A cleanup frees the numbers of the versions that it removes. A commit that stalled meanwhile
    // can take one, and then no later version has its rows.
    if dataset.is_stale().await? && !is_committed(&*table.latest().await?, append)? {
        return Ok(None);
    }
    files::check_committed(table, &dataset, parts).await?;
    if let Some(upsert) = upsert
        && let Err(error) = upsert.tidy(&dataset).await
    {
        log::warn!("unused deletion files remain: {}", table.report(error));
    }
    Ok(Some(Outcome::Committed))
}

fn is_committed(dataset: &Dataset, append: &Append) -> Result<bool> {
    let ledger = Ledger::of(&dataset.manifest)?;
    // The files answer until a compaction, even if someone has replaced the table's metadata.
    if files::any_committed(dataset, &append.parts) {
        return Ok(true);
    }
    let read_version = append.parts.iter().map(|part| part.read_version).max();
    match ledger.status(append.ticket, read_version.unwrap_or_default()) {
        Status::Committed => Ok(true),
        Status::Pending => Ok(false),
        Status::Evicted => Err(Error::new(
            ErrorKind::Conflict,
            "these rows were written so many job starts ago that the table no longer records \
             whether they were committed; start from a newer checkpoint or savepoint",
        )),
    }
}

/// Says why the table, if there is one, does not match the job's state, and which version does.
async fn mismatch(
    table: &Table,
    dataset: Option<Arc<Dataset>>,
    append: &Append,
    committed: bool,
    required: Match,
) -> Result<Option<String>> {
    let Some(Checkpoint { job, id, previous }) = append.checkpoint else {
        return Ok(None);
    };
    let last = match &dataset {
        Some(dataset) => Checkpoints::of(&dataset.manifest)?.last_commit(job),
        None => None,
    };
    let found = last.map(|last| last.ticket);
    let own = (!append.parts.is_empty()).then_some(append.ticket);
    let wanted = [previous, own.or(previous)];
    let ahead = appends_through(found) >= appends_through(previous);
    let checked = match required {
        Match::Unchecked => false,
        Match::NotAhead => !committed && ahead,
        Match::Contiguous => !committed,
        Match::Exact => true,
    };
    if !checked || wanted.contains(&found) {
        return Ok(None);
    }
    let cause = match last {
        Some(last) if ahead => format!(
            "it has rows that the job committed later or in another run, last from checkpoint {} \
             in version {}, and they would be appended again",
            last.checkpoint, last.version
        ),
        Some(last) => format!(
            "it has the job's rows only up to checkpoint {}, and those in between would be lost",
            last.checkpoint
        ),
        None => "it records none of the job's earlier commits, whose rows would be lost".into(),
    };
    let version = match &dataset {
        Some(dataset) => matching_version(table, dataset, job, wanted).await?,
        None => None,
    };
    let remedy = match version {
        Some(version) => format!("version {version} matches, so restore the table to it"),
        None => "no remaining version matches, so start from another savepoint".into(),
    };
    let uri = table.uri()?;
    Ok(Some(format!(
        "table {uri} does not match checkpoint {id}: {cause}; {remedy}"
    )))
}

/// Adds the rows and their records in one manifest.
async fn write_version(
    context: &Context,
    dataset: Arc<Dataset>,
    append: &Append,
    upsert: &mut Option<Upsert>,
) -> Result<Option<Dataset>> {
    let (table, version) = (context.table(), dataset.manifest.version);
    if upsert.is_none() {
        *upsert = Upsert::of(table, &dataset, &append.parts).await?;
    }
    let mut properties = HashMap::new();
    let operation = match upsert {
        Some(upsert) => {
            properties.insert(UPSERT_PROPERTY.to_string(), true.to_string());
            upsert.operation(context, &dataset).await?
        }
        None => {
            let fragments = append.parts.iter().flat_map(|part| &part.fragments);
            let fragments = fragments.cloned().collect();
            Operation::Append { fragments }
        }
    };

    let mut ledger = Ledger::of(&dataset.manifest)?;
    ledger.record(append.ticket, version + 1);
    let mut records = vec![(ledger::KEY.to_string(), ledger.encode()?)];
    if let Some(checkpoint) = append.checkpoint {
        let mut jobs = Checkpoints::of(&dataset.manifest)?;
        jobs.record(checkpoint, append.ticket, version + 1);
        records.push((checkpoints::KEY.to_string(), jobs.encode()?));
        properties.insert(CHECKPOINT_PROPERTY.to_string(), checkpoint.id.to_string());
    }
    let mut transaction = Transaction::new(version, operation, None);
    transaction.transaction_properties = (!properties.is_empty()).then(|| Arc::new(properties));
    let edit = move |manifest: &mut Manifest, _: &mut Vec<_>| {
        manifest.table_metadata_mut().extend(records.clone());
    };
    table
        .commit_onto_with(dataset, transaction, Arc::new(edit))
        .await
}
