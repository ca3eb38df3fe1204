//! Commits written fragments, once.

use std::collections::HashSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use lance::Dataset;
use lance::dataset::transaction::{Operation, Transaction};
use lance_table::format::Manifest;

use super::ledger::{self, Ledger, Standing, Ticket};
use super::written::Written;
use crate::base::error::{Error, ErrorKind, Result};
use crate::job::Context;
use crate::table::Table;
use crate::table::commit::until_won;

/// Attempts that ended without an answer. The next one finds out from the ledger.
const UNKNOWN_OUTCOMES: usize = 3;

/// Appends `parts` in one version, and returns whether this call is known to have made it.
///
/// Nothing happens if the table has them already, or if there are none. The future must not be
/// dropped half way.
pub async fn commit(context: &Context, ticket: Ticket, parts: &[Written]) -> Result<bool> {
    if parts.is_empty() {
        return Ok(false);
    }
    let table = context.table();
    let unknown = AtomicUsize::new(0);
    let attempt = || async {
        let dataset = table.latest().await?;
        let ledger = Ledger::of(&dataset.manifest)?;
        if is_committed(&dataset, &ledger, ticket, parts)? {
            return Ok(Some(false));
        }
        match Box::pin(append(table, dataset, ledger, ticket, parts)).await {
            Err(error)
                if error.kind() == ErrorKind::CommitUnknown
                    && unknown.fetch_add(1, Ordering::Relaxed) < UNKNOWN_OUTCOMES =>
            {
                Ok(None)
            }
            outcome => Ok(outcome?.map(|_| true)),
        }
    };
    table.reporting(until_won(attempt)).await
}

fn is_committed(
    dataset: &Dataset,
    ledger: &Ledger,
    ticket: Ticket,
    parts: &[Written],
) -> Result<bool> {
    // The files answer until a compaction, even if someone has replaced the table's metadata.
    let ours = parts.iter().flat_map(Written::files);
    let ours: HashSet<&str> = ours.map(|file| file.path.as_str()).collect();
    let mut theirs = dataset.manifest.fragments.iter().flat_map(|f| &f.files);
    if theirs.any(|file| ours.contains(file.path.as_str())) {
        return Ok(true);
    }
    let read_version = parts.iter().map(|part| part.read_version).max();
    match ledger.standing(ticket, read_version.unwrap_or_default()) {
        Standing::Committed => Ok(true),
        Standing::Pending => Ok(false),
        Standing::Forgotten => Err(Error::new(
            ErrorKind::Conflict,
            "these rows were written so many job starts ago that the table no longer records \
             whether they were committed; start from a newer checkpoint or savepoint",
        )),
    }
}

/// Commits onto exactly the version that was checked, or returns `None`.
async fn append(
    table: &Table,
    dataset: Arc<Dataset>,
    mut ledger: Ledger,
    ticket: Ticket,
    parts: &[Written],
) -> Result<Option<Dataset>> {
    let mut fragments = Vec::new();
    let mut looks = Vec::new();
    for part in parts {
        part.check_schema(dataset.schema())?;
        looks.push(part.check_files(&dataset));
        fragments.extend_from_slice(&part.fragments);
    }
    futures::future::try_join_all(looks).await?;

    let version = dataset.manifest.version;
    ledger.record(ticket, version + 1);
    let record = ledger.encode()?;
    let edit = move |manifest: &mut Manifest| {
        let metadata = manifest.table_metadata_mut();
        metadata.insert(ledger::KEY.to_string(), record.clone());
    };
    let transaction = Transaction::new(version, Operation::Append { fragments }, None);
    table
        .commit_onto_with(dataset, transaction, Arc::new(edit))
        .await
}
