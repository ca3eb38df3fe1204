//! Removes what abandoned builds left behind.

use std::sync::Arc;
use std::time::Duration;

use lance::Dataset;
use object_store::ObjectMeta;
use serde::Serialize;

use crate::base::concurrent::read_each;
use crate::base::error::{ErrorKind, Result};
use crate::build::commit::chosen_uuid;
use crate::build::decision::{Decisions, Fate};
use crate::build::journal::{HEARTBEAT_PERIOD, Journal, PLAN, age, subject_of};
use crate::build::plan::Plan;
use crate::format::output::files_in;
use crate::job::Context;
use crate::table::Table;

/// A build that wrote anything this recently is running, whatever age the caller asks for.
pub(crate) const ALIVE_FOR: Duration = HEARTBEAT_PERIOD.saturating_mul(6);

/// What a clean removed, or would remove.
#[derive(Debug, Clone, Default, Serialize)]
#[non_exhaustive]
pub struct Cleaned {
    /// The index names of the abandoned builds.
    pub builds: Vec<String>,
    /// How many files they had.
    pub files: usize,
    /// The size of those files.
    pub bytes: u64,
}

impl Cleaned {
    fn count(&mut self, files: &[ObjectMeta]) {
        self.files += files.len();
        self.bytes += files.iter().map(|file| file.size).sum::<u64>();
    }
}

/// Removes the builds that have written nothing for `older_than`, and for a minute at least.
pub(crate) async fn clean(
    context: &Context,
    older_than: Duration,
    dry_run: bool,
) -> Result<Cleaned> {
    let table = context.table();
    let clean = async {
        let mut clean = Clean {
            table,
            latest: table.latest().await?,
            quiet_for: older_than.max(ALIVE_FOR),
            dry_run,
            cleaned: Cleaned::default(),
        };
        for journal in Journal::all(&clean.latest).await? {
            clean.visit(&journal).await?;
        }
        Ok(clean.cleaned)
    };
    table.reporting(clean).await
}

/// Removes what one request has left, however recently.
pub(crate) async fn close_journal(
    table: &Table,
    latest: &Arc<Dataset>,
    journal: &Journal,
) -> Result<()> {
    Decisions::read(table, latest, journal).await?.close().await
}

struct Clean<'a> {
    table: &'a Table,
    latest: Arc<Dataset>,
    quiet_for: Duration,
    dry_run: bool,
    cleaned: Cleaned,
}

impl Clean<'_> {
    async fn visit(&mut self, journal: &Journal) -> Result<()> {
        let decisions = Decisions::read(self.table, &self.latest, journal).await?;
        let entries = decisions.listing.entries();
        let entries: Vec<ObjectMeta> = entries.map(|(_, file)| file.clone()).collect();
        if entries.is_empty() || !self.is_quiet(&entries) {
            return Ok(());
        }
        if !chosen_uuid::is_reservation(&decisions.listing) {
            return self.remove_build(journal, decisions).await;
        }
        let listing = &decisions.listing;
        let remove = chosen_uuid::remove_abandoned(self.table, journal, listing, self.dry_run);
        self.cleaned.count(&remove.await?);
        Ok(())
    }

    fn is_quiet(&self, files: &[ObjectMeta]) -> bool {
        files.iter().all(|file| age(file) >= self.quiet_for)
    }

    async fn remove_build(
        &mut self,
        journal: &Journal,
        mut decisions: Decisions<'_>,
    ) -> Result<()> {
        let mut fates = decisions.fates().await?;
        fates.retain(|(_, fate)| *fate != Fate::Committed);
        let files = read_each(&fates, |(folder, _)| files_in(&self.latest, *folder));
        let mut files = files.await?.concat();
        if !self.is_quiet(&files) {
            return Ok(());
        }
        for (name, file) in decisions.listing.entries() {
            if subject_of(name).is_none_or(|folder| !decisions.listing.is_running(folder)) {
                files.push(file.clone());
            }
        }
        if !files.is_empty() {
            let plan = journal.read::<Plan>(PLAN).await?;
            let name = plan.as_ref().map_or("(unknown)", Plan::index_name);
            self.cleaned.builds.push(name.to_string());
            self.cleaned.count(&files);
        }
        if self.dry_run {
            return Ok(());
        }
        let claims = fates.iter().filter_map(|(_, fate)| match fate {
            Fate::Claimed(version) => Some(*version),
            _ => None,
        });
        if let Some(version) = claims.max() {
            match decisions.fence(version).await {
                Err(error) if error.kind() == ErrorKind::InvalidInput => {
                    log::warn!("an unfinished commit stays until the next version: {error}");
                }
                fenced => fenced?,
            }
        }
        decisions.close().await
    }
}
