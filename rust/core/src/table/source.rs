//! Opens a table's versions.

use std::collections::VecDeque;
use std::future::Future;
use std::sync::Arc;

use lance::Dataset;
use lance::dataset::builder::DatasetBuilder;
use lance::session::Session;
use lance_io::object_store::{ObjectStoreParams, ObjectStoreRegistry};
use tokio::sync::Mutex;
use uuid::Uuid;

use crate::base::error::{Error, ErrorKind, Result};
use crate::table::location;
use crate::table::readers::Readers;
use crate::table::snapshots::{self, Snapshot, Snapshots};
use crate::table::storage::Storage;

const INDEX_CACHE_BYTES: usize = 256 << 20;
const METADATA_CACHE_BYTES: usize = 64 << 20;
const KEPT_VERSIONS: usize = 4;

pub(crate) struct Table {
    /// As the user wrote it.
    pub given: String,
    pub storage: Arc<Storage>,
    stores: Arc<ObjectStoreRegistry>,
    pinned: Mutex<VecDeque<(Uuid, Arc<Dataset>)>>,
    snapshots: Snapshots,
    pub readers: Arc<Readers>,
    /// The size of the index cache that searches and reads share.
    pub query_cache_bytes: usize,
}

impl Table {
    pub fn new(given: String, storage: Arc<Storage>, query_cache_bytes: usize) -> Self {
        Self {
            given,
            storage,
            snapshots: Snapshots::default(),
            readers: Arc::default(),
            query_cache_bytes,
            stores: Arc::default(),
            pinned: Mutex::default(),
        }
    }

    /// The one spelling of the table's location that means the same on every worker.
    pub fn uri(&self) -> Result<String> {
        location::canonical(&self.given)
    }

    pub fn store_params(&self) -> ObjectStoreParams {
        self.storage.params()
    }

    /// Each opening gets caches of its own, since a table can be deleted and written again.
    pub fn session(&self) -> Arc<Session> {
        Arc::new(Session::new(
            INDEX_CACHE_BYTES,
            METADATA_CACHE_BYTES,
            self.stores.clone(),
        ))
    }

    fn opener(&self) -> Result<DatasetBuilder> {
        Ok(DatasetBuilder::from_uri(self.uri()?)
            .with_store_params(self.store_params())
            .with_session(self.session()))
    }

    pub async fn latest(&self) -> Result<Arc<Dataset>> {
        match Box::pin(self.opener()?.load()).await {
            Ok(dataset) => Ok(Arc::new(dataset)),
            Err(error) if is_absent(&error) => Err(no_table()),
            Err(error) => Err(error.into()),
        }
    }

    /// The table at `version`, unless that has been cleaned up.
    pub async fn version(&self, version: u64) -> Result<Option<Arc<Dataset>>> {
        match Box::pin(self.opener()?.with_version(version).load()).await {
            Ok(dataset) => Ok(Some(Arc::new(dataset))),
            Err(error) if is_absent(&error) => Ok(None),
            Err(error) => Err(error.into()),
        }
    }

    /// A version to query, or else the latest. Its indexes stay in the cache for later queries.
    pub async fn snapshot(&self, wanted: Option<Snapshot>) -> Result<Arc<Dataset>> {
        Box::pin(self.snapshots.open(self, wanted)).await
    }

    pub async fn open_for_queries(&self, version: Option<u64>) -> Result<Dataset> {
        let stores = self.stores.clone();
        let session = Session::new(self.query_cache_bytes, METADATA_CACHE_BYTES, stores);
        let mut opener = self.opener()?.with_session(Arc::new(session));
        if let Some(version) = version {
            opener = opener.with_version(version);
        }
        match Box::pin(opener.load()).await {
            Err(error) if is_absent(&error) => Err(version.map_or_else(no_table, snapshots::gone)),
            opened => Ok(opened?),
        }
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
                Err(Error::stale(format!(
                    "{}: {error}",
                    snapshots::gone(version)
                )))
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
        Error::new(error.kind(), self.storage.scrub(&error.to_string()))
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
