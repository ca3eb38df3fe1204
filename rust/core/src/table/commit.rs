//! A commit that lands right after the version that was checked, or not at all.
//!
//! Lance rebases a transaction onto whatever has been committed meanwhile, even with no retries
//! allowed. Its commit handler is the one place that sees the version about to be written.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use lance::Dataset;
use lance::dataset::CommitBuilder;
use lance::dataset::transaction::{Operation, Transaction};

use crate::base::error::{Error, ErrorKind, Result};
use crate::table::commit_handler::{Edit, ExactVersion};
use crate::table::{Table, check_writable};

/// How many versions other writers may take from under a commit before it gives up.
const ATTEMPTS: u64 = 200;
/// How often to commit again after a lost reply. The pause doubles, so all take 6.3 seconds.
const FOLLOW_UPS: u32 = 6;
const FIRST_PAUSE: Duration = Duration::from_millis(100);

impl Table {
    /// Commits as the version after `dataset`'s. Gives `None` if another writer took that version.
    pub async fn commit_onto(
        &self,
        dataset: Arc<Dataset>,
        transaction: Transaction,
    ) -> Result<Option<Dataset>> {
        let unchanged: Edit = Arc::new(|_, _| ());
        self.commit_onto_with(dataset, transaction, unchanged).await
    }

    /// As [`Table::commit_onto`], and lets `edit` change the manifest before it is written.
    pub async fn commit_onto_with(
        &self,
        dataset: Arc<Dataset>,
        transaction: Transaction,
        edit: Edit,
    ) -> Result<Option<Dataset>> {
        let handler = ExactVersion {
            version: dataset.version_id() + 1,
            edit,
            inner: self.commit_handler().await?,
        };
        let commit = CommitBuilder::new(dataset)
            .with_commit_handler(Arc::new(handler))
            .with_max_retries(1)
            .execute(transaction);
        match Box::pin(commit).await.map_err(Error::from) {
            Ok(committed) => Ok(Some(committed)),
            Err(error) => match error.kind() {
                ErrorKind::Stale => Ok(None),
                // A write that timed out may still arrive, so a failed one proves nothing.
                ErrorKind::Storage => Err(error
                    .at("the commit may or may not have happened; commit again")
                    .with_kind(ErrorKind::CommitUnknown)),
                _ => Err(error),
            },
        }
    }

    /// Sees to it that `version` is taken, so that a stalled writer can no longer commit as it. If
    /// no other writer takes it, a commit that changes nothing does. Gives the latest version.
    pub async fn fence(&self, version: u64) -> Result<Arc<Dataset>> {
        let attempt = || async {
            let latest = self.latest().await?;
            if latest.version_id() >= version {
                return Ok(Some(latest));
            }
            check_writable(latest.manifest())?;
            let nothing = Operation::UpdateConfig {
                config_updates: None,
                table_metadata_updates: None,
                schema_metadata_updates: None,
                field_metadata_updates: HashMap::new(),
            };
            let transaction = Transaction::new(latest.version_id(), nothing, None);
            self.commit_onto(latest, transaction).await?;
            Ok(None)
        };
        until_known(|| until_won(attempt)).await
    }
}

/// Repeats a check and commit for as long as other writers take its version.
pub(crate) async fn until_won<T, F>(attempt: impl Fn() -> F) -> Result<T>
where
    F: Future<Output = Result<Option<T>>>,
{
    for lost in 0..ATTEMPTS {
        if let Some(won) = Box::pin(attempt()).await? {
            return Ok(won);
        }
        if lost > 0 {
            tokio::time::sleep(Duration::from_millis(rand::random_range(0..=5 * lost))).await;
        }
    }
    Err(Error::stale(format!(
        "conflict: other writers committed first {ATTEMPTS} times in a row"
    )))
}

/// Finds out what became of a commit whose reply was lost, by running it again. `commit` must
/// change nothing if it has landed before.
pub(crate) async fn until_known<T, F>(commit: impl Fn() -> F) -> Result<T>
where
    F: Future<Output = Result<T>>,
{
    let unknown = match Box::pin(commit()).await {
        Err(error) if error.kind() == ErrorKind::CommitUnknown => error,
        known => return known,
    };
    for attempt in 0..FOLLOW_UPS {
        tokio::time::sleep(FIRST_PAUSE * (1 << attempt)).await;
        match Box::pin(commit()).await {
            // These say nothing about the first attempt, so they must not pass for a failed commit.
            Err(error) if matches!(error.kind(), ErrorKind::CommitUnknown | ErrorKind::Storage) => {
            }
            known => return known,
        }
    }
    Err(unknown)
}
