//! Removes what abandoned builds left behind.

use std::time::Duration;

use futures::TryStreamExt;
use serde::Serialize;

use crate::base::error::Result;
use crate::build::journal::{HEARTBEAT_PERIOD, Journal, PLAN};
use crate::build::plan::Plan;
use crate::job::Context;

/// A build that wrote anything this recently is running, whatever age the caller asks for.
const ALIVE_FOR: Duration = HEARTBEAT_PERIOD.saturating_mul(6);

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

/// Removes the builds that have written nothing for `older_than`, and for a minute at least.
pub(crate) async fn clean(
    context: &Context,
    older_than: Duration,
    dry_run: bool,
) -> Result<Cleaned> {
    let clean = clean_builds(context, older_than.max(ALIVE_FOR), dry_run);
    context.table().reporting(clean).await
}

async fn clean_builds(context: &Context, quiet_for: Duration, dry_run: bool) -> Result<Cleaned> {
    let dataset = context.table().latest().await?;
    let store = dataset.object_store(None).await?;
    let mut cleaned = Cleaned::default();
    for journal in Journal::all(&dataset).await? {
        let landed = journal.landed(context.table()).await?;
        let mut files = journal.files().await?;
        for folder in journal.attempts(&landed).await? {
            files.extend(store.list(Some(folder)).try_collect::<Vec<_>>().await?);
        }
        let newest = files.iter().map(|file| file.last_modified).max();
        let age = newest.and_then(|time| (chrono::Utc::now() - time).to_std().ok());
        if age.is_none_or(|age| age < quiet_for) {
            continue;
        }
        let plan = journal.read::<Plan>(PLAN).await?;
        let name = plan.as_ref().map_or("(unknown)", Plan::index_name);
        cleaned.builds.push(name.to_string());
        cleaned.files += files.len();
        cleaned.bytes += files.iter().map(|file| file.size).sum::<u64>();
        if !dry_run {
            journal.forget_failed_commits(&landed).await?;
            journal.close().await?;
        }
    }
    Ok(cleaned)
}
