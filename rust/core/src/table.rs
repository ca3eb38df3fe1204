//! Opens a table's versions, and reads which indexes they have.

use std::collections::VecDeque;
use std::future::Future;
use std::sync::Arc;

use lance::Dataset;
use lance::dataset::builder::DatasetBuilder;
use lance::index::DatasetIndexExt;
use lance::session::Session;
use lance_io::object_store::{ObjectStoreParams, ObjectStoreRegistry};
use lance_table::format::IndexMetadata;
use lance_table::io::manifest::read_manifest_indexes;
use lance_table::system_index::is_system_index;
use tokio::sync::Mutex;
use uuid::Uuid;

use crate::error::{Error, ErrorKind, Result};
use crate::location;
use crate::options::suggestion;
use crate::search::Readers;
use crate::snapshots::{self, Snapshot, Snapshots};
use crate::storage::Storage;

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

/// Every segment in the manifest, with those that this Lance cannot read and its own.
pub(crate) async fn stored_segments(dataset: &Dataset) -> Result<Vec<IndexMetadata>> {
    let store = dataset.object_store(None).await?;
    Ok(read_manifest_indexes(&store, dataset.manifest_location(), dataset.manifest()).await?)
}

/// The segments of users' indexes, with the coverage that a query sees. That is none for a segment
/// that Lance will not use.
pub(crate) async fn segments(dataset: &Dataset) -> Result<Vec<IndexMetadata>> {
    let usable = dataset.load_indices().await?;
    let stored = stored_segments(dataset).await?;
    let stored = stored.into_iter().filter(|s| !is_system_index(s));
    Ok(stored
        .map(|segment| {
            let same = |s: &&IndexMetadata| s.uuid == segment.uuid && s.name == segment.name;
            usable.iter().find(same).cloned().unwrap_or(IndexMetadata {
                fragment_bitmap: None,
                ..segment
            })
        })
        .collect())
}

/// The segments of the index called `name`. There are none if there is no such index.
pub(crate) async fn segments_named(dataset: &Dataset, name: &str) -> Result<Vec<IndexMetadata>> {
    let mut segments = segments(dataset).await?;
    segments.retain(|segment| segment.name == name);
    Ok(segments)
}

/// The segments of an index that must exist.
pub(crate) async fn existing_index(dataset: &Dataset, name: &str) -> Result<Vec<IndexMetadata>> {
    let (named, others): (Vec<_>, Vec<_>) = segments(dataset)
        .await?
        .into_iter()
        .partition(|segment| segment.name == name);
    if named.is_empty() {
        let others = others.iter().map(|segment| &segment.name);
        return Err(Error::new(
            ErrorKind::NotFound,
            format!("no index '{name}'{}", suggestion(name, "indexes", others)),
        ));
    }
    Ok(named)
}

/// The segments of an index that queries can use, from Lance's cache.
pub(crate) async fn usable_index(dataset: &Dataset, name: &str) -> Result<Vec<IndexMetadata>> {
    let usable = dataset.load_indices_by_name(name).await?;
    if usable.is_empty() {
        existing_index(dataset, name).await?;
        return Err(Error::invalid(format!("Lance cannot use index '{name}'")));
    }
    Ok(usable)
}
