//! Removes the data files of rewrites that are not committed, and never one that a version names.
//!
//! A commit reads a version, then sees all its receipts, and writes the next version or none. So once
//! a receipt is gone and one more version exists, no new manifest can name its files, however long
//! their writer stalls. Nor can one once all the rewritten fragments have left the table. The
//! versions that exist then tell whether the files were committed before.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use futures::TryStreamExt;
use lance::Dataset;
use object_store::path::Path;

use super::agenda::Agenda;
use super::receipts::{self, DROPPED, FOLDER, RECEIPT, RESERVED, Reserved, entry};
use super::rewrite::Rewritten;
use crate::base::concurrent::read_each;
use crate::base::error::Result;
use crate::build::clean::{self, ALIVE_FOR, Cleaned};
use crate::build::journal::{Journal, Listing, age};
use crate::build::planning::is_of_order;
use crate::format::output::remove_files;
use crate::job::Context;
use crate::table::{Table, history};

/// Removes the builds and compactions that have written nothing for `older_than`.
pub(crate) async fn clean(
    context: &Context,
    older_than: Duration,
    dry_run: bool,
) -> Result<Cleaned> {
    let table = context.table();
    let mut cleaned = clean::clean(context, older_than, dry_run).await?;
    let compactions = async {
        let latest = table.latest().await?;
        for journal in Journal::all_in(FOLDER, &latest).await? {
            let listing = journal.list().await?;
            if !is_abandoned(&latest, &journal, &listing, older_than.max(ALIVE_FOR)).await? {
                continue;
            }
            cleaned.builds.push("(compaction)".into());
            for rewritten in uncommitted(&latest, &journal, &listing).await? {
                cleaned.files += rewritten.files().count();
                cleaned.bytes += rewritten.counts.bytes_written;
            }
            if !dry_run {
                remove_listed(table, &latest, &journal, &listing).await?;
            }
        }
        Ok(cleaned)
    };
    table.reporting(compactions).await
}

async fn is_abandoned(
    latest: &Dataset,
    journal: &Journal,
    listing: &Listing,
    quiet_for: Duration,
) -> Result<bool> {
    let is_quiet = |listing: &Listing| listing.entries().all(|(_, file)| age(file) >= quiet_for);
    if listing.entries().next().is_none() || !is_quiet(listing) {
        return Ok(false);
    }
    let reserved: Reserved = journal.read(RESERVED).await?.unwrap_or_default();
    let builds = read_each(reserved.builds, |id| async move {
        Journal::open(latest, id).await?.list().await
    });
    Ok(builds.await?.iter().all(is_quiet))
}

/// Removes what earlier runs built for indexes that now have no work, or have been dropped. Without
/// `keeps_all`, an index that is not on the agenda may be another run's.
pub(super) async fn remove_idle_builds(
    table: &Table,
    agenda: &Agenda,
    keeps_all: bool,
) -> Result<()> {
    if agenda.settings.yields {
        return Ok(());
    }
    let latest = table.latest().await?;
    let mut journals = Journal::all(&latest).await?;
    journals.retain(|Journal { id, .. }| match keeps_all {
        true => is_of_order(*id) && !agenda.busy_journals.contains(id),
        false => agenda.idle_journals.contains(id),
    });
    read_each(&journals, |it| clean::close_journal(table, &latest, it)).await?;
    Ok(())
}

/// Empties the journal. `latest` may be out of date.
pub(super) async fn remove(table: &Table, latest: &Arc<Dataset>, journal: &Journal) -> Result<()> {
    let listing = journal.list().await?;
    if listing.entries().next().is_none() {
        return Ok(());
    }
    remove_listed(table, latest, journal, &listing).await
}

async fn remove_listed(
    table: &Table,
    latest: &Arc<Dataset>,
    journal: &Journal,
    listing: &Listing,
) -> Result<()> {
    let left = uncommitted(latest, journal, listing).await?;
    let mut spent: Vec<String> = listing.entries().map(|(name, _)| name.into()).collect();
    if let Some(since) = left.iter().map(|rewritten| rewritten.version).min() {
        read_each(&left, |rewritten| async move {
            journal.write(&entry(DROPPED, rewritten), rewritten).await
        })
        .await?;
        let receipts = Vec::from_iter(left.iter().map(|it| entry(RECEIPT, it)));
        journal.remove(receipts).await?;
        spent.extend(left.iter().map(|rewritten| entry(DROPPED, rewritten)));

        let mut latest = table.latest().await?;
        if left.iter().any(|it| it.has_source_in(&latest)) {
            latest = table.fence(latest.version_id() + 1).await?;
        }
        let files: HashSet<&str> = left.iter().flat_map(Rewritten::files).collect();
        let committed = history::data_files_since(table, &latest, since, &files).await?;
        let is_garbage = |it: &&Rewritten| !it.files().any(|name| committed.contains(name));
        let garbage = Vec::from_iter(left.iter().filter(is_garbage));
        read_each(garbage, |rewritten| remove_data(&latest, rewritten)).await?;
    }
    journal.remove(spent).await?;
    journal.remove_empty_directories().await
}

/// The listed rewrites that `latest` does not have.
async fn uncommitted(
    latest: &Dataset,
    journal: &Journal,
    listing: &Listing,
) -> Result<Vec<Rewritten>> {
    let mut rewrites = receipts::read_all(journal, listing, RECEIPT).await?;
    rewrites.extend(receipts::read_all(journal, listing, DROPPED).await?);
    rewrites.sort_by_key(|rewritten| rewritten.attempt);
    rewrites.dedup_by_key(|rewritten| rewritten.attempt);
    let named: HashSet<&str> = history::data_files_in(latest).collect();
    rewrites.retain(|rewritten| !rewritten.files().any(|name| named.contains(name)));
    Ok(rewrites)
}

/// A data file's large blobs lie in a folder of the same name.
async fn remove_data(dataset: &Dataset, rewritten: &Rewritten) -> Result<()> {
    let store = dataset.object_store(None).await?;
    let mut paths: Vec<Path> = rewritten.paths(dataset);
    let stems = Vec::from_iter(rewritten.files().filter_map(|it| it.strip_suffix(".lance")));
    for stem in stems {
        let blobs = store.list(Some(dataset.data_dir().join(stem)));
        let blobs: Vec<_> = blobs.try_collect().await?;
        paths.extend(blobs.into_iter().map(|blob| blob.location));
    }
    remove_files(&store, paths).await
}
