//! The table source: the one place that knows how a table is identified, opened and committed to.
//!
//! Nothing else builds a dataset or a commit handler from the URI.

use std::collections::VecDeque;
use std::future::Future;
use std::sync::Arc;

use arrow::array::{RecordBatchIterator, RecordBatchReader};
use arrow::datatypes::SchemaRef;
use lance::Dataset;
use lance::dataset::builder::DatasetBuilder;
use lance::dataset::{CommitBuilder, InsertBuilder, WriteMode, WriteParams};
use lance::session::Session;
use lance_io::object_store::ObjectStoreRegistry;
use lance_table::io::commit::{CommitHandler, commit_handler_from_url};
use tokio::sync::Mutex;
use uuid::Uuid;

use crate::base::error::{Error, ErrorKind, Result};
use crate::table::snapshots::{self, Snapshot, Snapshots};
use crate::table::storage::Storage;
use crate::table::{check_writable, location};

const INDEX_CACHE_BYTES: usize = 256 << 20;
const METADATA_CACHE_BYTES: usize = 64 << 20;
const KEPT_VERSIONS: usize = 4;

pub(crate) struct Table {
    /// As the user wrote it.
    pub given: String,
    pub storage: Arc<Storage>,
    /// The object store of each URI scheme.
    pub stores: Arc<ObjectStoreRegistry>,
    pinned: Mutex<VecDeque<(Uuid, Arc<Dataset>)>>,
    snapshots: Snapshots,
    /// The size of the index cache that searches and reads share.
    pub query_cache_bytes: usize,
}

impl Table {
    pub fn new(given: String, storage: Arc<Storage>, query_cache_bytes: usize) -> Self {
        Self {
            given,
            storage,
            snapshots: Snapshots::default(),
            query_cache_bytes,
            stores: Arc::default(),
            pinned: Mutex::default(),
        }
    }

    /// The one spelling of the table's location that means the same on every worker.
    pub fn uri(&self) -> Result<String> {
        location::canonical(&self.given)
    }

    /// Decides what the table's versions are, for readers and writers alike.
    pub(super) async fn commit_handler(&self) -> Result<Arc<dyn CommitHandler>> {
        let params = Some(self.storage.params());
        Ok(commit_handler_from_url(&self.uri()?, &params).await?)
    }

    /// Each opening gets caches of its own, since a table can be deleted and written again.
    fn session(&self, index_cache_bytes: usize) -> Arc<Session> {
        let stores = self.stores.clone();
        Arc::new(Session::new(
            index_cache_bytes,
            METADATA_CACHE_BYTES,
            stores,
        ))
    }

    /// The given version or else the latest, if it exists.
    async fn open(&self, version: Option<u64>, cache_bytes: usize) -> Result<Option<Dataset>> {
        self.storage.check_identity(&self.uri()?)?;
        let mut opener = DatasetBuilder::from_uri(self.uri()?)
            .with_store_params(self.storage.params())
            .with_commit_handler(self.commit_handler().await?)
            .with_session(self.session(cache_bytes));
        if let Some(version) = version {
            opener = opener.with_version(version);
        }
        match Box::pin(opener.load()).await {
            Err(error) if is_absent(&error) => Ok(None),
            opened => Ok(Some(opened?)),
        }
    }

    pub async fn latest(&self) -> Result<Arc<Dataset>> {
        let latest = self.open(None, INDEX_CACHE_BYTES).await?;
        latest.map(Arc::new).ok_or_else(no_table)
    }

    /// The latest version, for work that ends in a commit. Refuses, as bad input, a table that this
    /// release cannot safely write.
    pub async fn latest_writable(&self) -> Result<Arc<Dataset>> {
        let latest = self.latest().await?;
        check_writable(latest.manifest())?;
        Ok(latest)
    }

    /// The table at `version`, unless that has been cleaned up.
    pub async fn version(&self, version: u64) -> Result<Option<Arc<Dataset>>> {
        self.version_with_cache(version, INDEX_CACHE_BYTES).await
    }

    /// As [`Table::version`], keeping at most `index_cache_bytes` of the indexes that it opens.
    pub async fn version_with_cache(
        &self,
        version: u64,
        index_cache_bytes: usize,
    ) -> Result<Option<Arc<Dataset>>> {
        let dataset = self.open(Some(version), index_cache_bytes).await?;
        Ok(dataset.map(Arc::new))
    }

    /// Creates the table without rows. Fails if there is one.
    pub async fn create(&self, schema: SchemaRef) -> Result<Dataset> {
        let (uri, handler) = (self.uri()?, self.commit_handler().await?);
        let params = WriteParams {
            mode: WriteMode::Create,
            store_params: Some(self.storage.params()),
            commit_handler: Some(handler.clone()),
            session: Some(self.session(INDEX_CACHE_BYTES)),
            ..WriteParams::default()
        };
        let no_rows: Box<dyn RecordBatchReader + Send> =
            Box::new(RecordBatchIterator::new(Vec::new(), schema));
        let insert = InsertBuilder::new(&uri).with_params(&params);
        let transaction = Box::pin(insert.execute_uncommitted_stream(no_rows)).await?;
        // Lance creates a table by an overwrite, which it would rebase onto a table that has
        // appeared since. With no retries, it commits as the first version or not at all.
        let commit = CommitBuilder::new(&uri)
            .with_store_params(self.storage.params())
            .with_commit_handler(handler)
            .with_session(self.session(INDEX_CACHE_BYTES))
            .with_max_retries(0);
        Ok(Box::pin(commit.execute(transaction)).await?)
    }

    /// A version to query, or else the latest. Its indexes stay in the cache for later queries.
    pub async fn snapshot(&self, wanted: Option<Snapshot>) -> Result<Arc<Dataset>> {
        Box::pin(self.snapshots.open(self, wanted)).await
    }

    pub async fn open_for_queries(&self, version: Option<u64>) -> Result<Dataset> {
        let dataset = self.open(version, self.query_cache_bytes).await?;
        dataset.ok_or_else(|| version.map_or_else(no_table, snapshots::gone))
    }

    /// Opens a version once for all tasks that name the same `key`.
    pub async fn pinned(
        &self,
        key: Uuid,
        open: impl Future<Output = Result<Arc<Dataset>>>,
    ) -> Result<Arc<Dataset>> {
        let mut pinned = self.pinned.lock().await;
        if let Some((_, dataset)) = pinned.iter().find(|(known, _)| *known == key) {
            return Ok(dataset.clone());
        }
        let dataset = open.await?;
        pinned.truncate(KEPT_VERSIONS - 1);
        pinned.push_front((key, dataset.clone()));
        Ok(dataset)
    }

    /// Refuses a plan that was made for another table.
    pub fn check_is(&self, planned: &str) -> Result<()> {
        if self.uri()? == planned {
            return Ok(());
        }
        Err(Error::invalid(format!(
            "the plan is for another table, {planned}"
        )))
    }

    /// A read that fails because a cleanup took the version's files is a reason to plan again.
    pub async fn stale_if_gone<T>(&self, version: u64, result: Result<T>) -> Result<T> {
        match result {
            Err(error)
                if matches!(error.kind(), ErrorKind::Storage | ErrorKind::NotFound)
                    && matches!(self.version(version).await, Ok(None)) =>
            {
                Err(error
                    .at(snapshots::gone(version))
                    .with_kind(ErrorKind::Stale))
            }
            other => other,
        }
    }

    /// Runs an operation, so that its error names the table and no credential.
    pub fn reporting<T>(
        &self,
        operation: impl Future<Output = Result<T>>,
    ) -> impl Future<Output = Result<T>> {
        // On the heap, or the caller's future would be as large as Lance's.
        let operation = Box::pin(operation);
        async move { operation.await.map_err(|error| self.report(error)) }
    }

    pub fn report(&self, error: Error) -> Error {
        let error = match self.uri() {
            Ok(uri) => error.at(format_args!("table {uri}")),
            Err(_) => error,
        };
        error.map_messages(&|message| self.storage.scrub(message))
    }
}

fn no_table() -> Error {
    let message = "not found: there is no Lance table at this path";
    Error::new(ErrorKind::NotFound, message)
}

pub(crate) fn is_absent(error: &lance::Error) -> bool {
    use lance::Error::{DatasetNotFound, NotFound, VersionNotFound};
    matches!(
        error,
        DatasetNotFound { .. } | NotFound { .. } | VersionNotFound { .. }
    )
}
