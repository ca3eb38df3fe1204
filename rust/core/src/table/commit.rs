//! A commit that lands right after the version that was checked, or not at all.
//!
//! Lance rebases a transaction onto whatever has been committed meanwhile, even with no retries
//! allowed. Its commit handler is the one place that sees the version about to be written.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use lance::Dataset;
use lance::dataset::CommitBuilder;
use lance::dataset::transaction::Transaction;
use lance_io::object_store::ObjectStore;
use lance_table::format::{self, IndexMetadata, Manifest};
use lance_table::io::commit::{
    CommitError, CommitHandler, ManifestLocation, ManifestNamingScheme, ManifestWriter,
    commit_handler_from_url,
};
use object_store::path::Path;

use crate::base::error::{Error, ErrorKind, Result};

/// How many versions other writers may take from under a commit before it gives up.
const ATTEMPTS: u64 = 200;

type Edit = Arc<dyn Fn(&mut Manifest) + Send + Sync>;

/// Commits as the version after `dataset`'s. Gives `None` if another writer took that version.
pub(crate) async fn onto(
    dataset: Arc<Dataset>,
    transaction: Transaction,
) -> Result<Option<Dataset>> {
    onto_with(dataset, transaction, Arc::new(|_| ())).await
}

/// As [`onto`], and lets `edit` change the manifest before it is written.
pub(crate) async fn onto_with(
    dataset: Arc<Dataset>,
    transaction: Transaction,
    edit: Edit,
) -> Result<Option<Dataset>> {
    let handler = OnlyAs {
        version: dataset.version_id() + 1,
        edit,
        inner: commit_handler_from_url(dataset.uri(), &None).await?,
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
            ErrorKind::Storage => Err(Error::new(
                ErrorKind::CommitUnknown,
                format!("the commit may or may not have happened; commit again: {error}"),
            )),
            _ => Err(error),
        },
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
        tokio::time::sleep(Duration::from_millis(rand::random_range(0..=5 * lost))).await;
    }
    Err(Error::stale(format!(
        "conflict: other writers committed first {ATTEMPTS} times in a row"
    )))
}

struct OnlyAs {
    version: u64,
    edit: Edit,
    inner: Arc<dyn CommitHandler>,
}

impl fmt::Debug for OnlyAs {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?} as version {}", self.inner, self.version)
    }
}

#[async_trait]
impl CommitHandler for OnlyAs {
    fn is_version_not_found_definitive(&self) -> bool {
        self.inner.is_version_not_found_definitive()
    }

    /// Lance reads the version back after an error. If it is ours, the commit succeeded.
    fn propagate_commit_error_after_success(&self) -> bool {
        false
    }

    async fn commit(
        &self,
        manifest: &mut Manifest,
        indices: Option<Vec<IndexMetadata>>,
        base_path: &Path,
        object_store: &ObjectStore,
        manifest_writer: ManifestWriter,
        naming_scheme: ManifestNamingScheme,
        transaction: Option<format::Transaction>,
    ) -> Result<ManifestLocation, CommitError> {
        if manifest.version != self.version {
            return Err(CommitError::CommitConflict);
        }
        (self.edit)(manifest);
        let commit = self.inner.commit(
            manifest,
            indices,
            base_path,
            object_store,
            manifest_writer,
            naming_scheme,
            transaction,
        );
        commit.await
    }
}
